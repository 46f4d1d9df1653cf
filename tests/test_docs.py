"""The README, docs/ and each release's program, run as a reader would, on the tiny encoder."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from fewclip.cli import app
from tests.cameras import write_frames
from tests.cli.running import ok
from tests.conftest import picture
from tests.shapes import tray, write_coco
from tests.videos import write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs" / "recipes.md"  # tests/serve/test_recipes.py runs it, with a broker and a camera
PROGRAMS = sorted((ROOT / "tests" / "released").glob("*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
COMMANDS = typer.main.get_command(app).commands


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run_line(line):
    program, *arguments = shlex.split(line, comments=True) or [""]
    if program == "make":
        assert re.search(f"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    elif program.endswith("fewclip"):
        endless = arguments[0] == "watch" and not Path(arguments[2]).is_file()
        if endless or arguments[0] in ("demo", "serve") or "--mqtt" in arguments:
            COMMANDS[arguments[0]].make_context(
                arguments[0], arguments[1:]
            )  # it would never end: only parse it
        else:
            ok(*arguments)


@pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES + PROGRAMS if blocks(p) and p != RECIPES], ids=lambda page: page.name
)
def test_the_code_runs(page, tiny, shots, other_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # tests/export runs real exports. Here one only has to leave an encoder, and so needs no torch.
    pipeline = SimpleNamespace(
        write_encoder=lambda _, output, *__: shutil.copytree(tiny, output, dirs_exist_ok=True)
    )
    monkeypatch.setitem(sys.modules, "fewclip.export.pipeline", pipeline)
    ok("export", "-o", "siglip")
    shutil.copytree("siglip", "build/siglip-int8")
    shutil.copytree(shots, "shots")
    shutil.copytree(other_photos, "test")
    shutil.copytree(shots / "red", "good")
    for seed, name in enumerate(("photo.jpg", "fox1.jpg", "fox2.jpg")):
        picture((220, 120, 20), seed).save(name)
    write_coco(Path("trays"), range(2))
    Path("frames").mkdir()
    tray(9)[0].save("frames/new.png")
    write_frames(Path("lot"), 6, 4, range(2))
    write_video(Path("clip.mp4"), [picture("red", 0)] * 2, "mpeg4", "yuv420p")
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            for line in code.splitlines():
                run_line(line)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


@each_page
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_every_page_command_and_flag_is_listed():
    assert all(f"docs/{page.name}" in PAGES[0].read_text("utf-8") for page in PAGES[1:])
    listed = set(re.findall(r"[\w-]+", (ROOT / "docs" / "cli.md").read_text("utf-8")))
    flags = {flag for c in COMMANDS.values() for p in c.params for flag in p.opts if flag.startswith("-")}
    assert {*COMMANDS, *flags} <= listed
