"""Labels and file names stay text in a spreadsheet and in a terminal."""

import contextlib
import csv
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.running import data, ok, run
from tests.conftest import fewclip

pytestmark = [
    pytest.mark.usefixtures("place"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs a terminal device and any byte in a file name"),
]

NAME = "[bold]a[\\b]\x1b[2J\x9b\x07\u202e\nb\tc"
SHOWN = r"[bold]a[\b]\x1b[2J\x9b\x07\u202e\nb\tc"


def is_inert(text):
    return all(c in "\n\t" or unicodedata.category(c) not in ("Cc", "Cf") for c in text)


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "＝1", '=A1&",b"'])
def test_no_csv_cell_is_a_formula_and_json_keeps_the_text(name):
    ok("rename", "bundle", "red", "--", name)
    shutil.copy("photo.png", f" {name}.png")
    _, good, bad = csv.reader(run("predict", "bundle", "--csv", "--", f" {name}.png", name).out.splitlines())
    assert good[:2] == [f"' {name}.png", f"'{name}"]
    assert bad[0] == f"'{name}" and bad[-1].startswith(f"'{name} does not exist")
    assert data("predict", "bundle", "photo.png")["label"] == name


def test_a_negative_number_stays_a_number_in_csv():
    (row,) = csv.DictReader(ok("predict", "bundle", "shots/red/0.png", "--csv").out.splitlines())
    assert float(row["novelty"]) < 0


def test_every_command_shows_control_characters_as_escapes():
    Path("shots/red").rename(f"shots/{NAME}")
    photo = shutil.copy("photo.png", f"{NAME}.png")
    for command in (
        ["fit", "encoder", "shots", "-o", NAME],
        ["predict", NAME, photo],
        ["predict", NAME, photo, "--csv"],
        ["predict", NAME, f"{NAME}.absent"],
        ["predict", NAME, photo, "--label", "cat"],
        ["explain", NAME, photo],
        ["evaluate", NAME],
        ["info", NAME, "--examples"],
        ["add", NAME, photo, photo, "--label", NAME],
        ["rename", NAME, "absent", "new"],
    ):
        done = run(*command)
        assert is_inert(done.out + done.err) and SHOWN[:8] in done.out + done.err, command
    assert ok("predict", NAME, photo).out.split("\t")[:2] == [f"{SHOWN}.png", SHOWN]
    done = ok("predict", NAME, photo, "--json")
    assert is_inert(done.out) and [done.json_lines()[0][key] for key in ("path", "label")] == [photo, NAME]


@pytest.mark.parametrize("surplus", [NAME, f"--{NAME}"])
def test_a_usage_error_shows_them_as_escapes_too(surplus):
    done = run("explain", "bundle", "photo.png", surplus.replace("\u202e", ""))  # Typer escapes the rest
    assert done.status == 2 and is_inert(done.err) and r"\x1b[2J" in done.err


def test_an_ascii_terminal_and_a_name_that_is_no_text_get_escapes():
    ok("rename", "bundle", "red", "猫")
    photo = shutil.copy("photo.png", os.fsdecode(b"caf\xe9.png"))
    done = fewclip("predict", "bundle", photo, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout.split("\t")[:2] == [r"caf\udce9.png", r"\u732b"]


def test_a_terminal_gets_progress_bars_and_warnings_as_text_and_stdout_only_results():
    photo = shutil.copy("shots/red/0.png", f"{NAME}.png")
    screen, device = os.openpty()
    command = [sys.executable, "-m", "fewclip.cli", "add", "bundle", photo, "--label", "red"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "500"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device, env=environment) as process:
        os.close(device)
        shown = b""
        with contextlib.suppress(OSError):  # the end of a terminal's output
            while block := os.read(screen, 4096):
                shown += block
        os.close(screen)
        assert process.stdout.read().decode().split() == [
            data("info", "bundle", "--examples")["examples"][-1]["id"]
        ]
    assert b"encoding images" in shown and f"warning: {SHOWN}.png is a duplicate".encode() in shown


@pytest.mark.parametrize("name", ["x;=1+1;y", "x; +1", 'x;"=1+1"', "x|@A1", ";-1;=2"])
@pytest.mark.parametrize("separator", ",;|")
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_on(name, separator):
    ok("rename", "bundle", "red", name)
    _, row = csv.reader(ok("predict", "bundle", "photo.png", "--csv").out.splitlines(), delimiter=separator)
    texts = row[:2] if separator == "," else row
    assert not any(cell.strip('" ').startswith(tuple("=+-@")) for cell in texts)


def test_a_latin_1_name_comes_back_in_json_as_a_path_that_exists():
    photo = shutil.copy("photo.png", os.fsdecode(b"caf\xe9.png"))
    assert data("predict", "bundle", photo)["path"] == photo
    ok("add", "bundle", photo, "--label", "red")
    assert data("info", "bundle", "--examples")["examples"][-1]["source"] == photo
    literal = shutil.copy("photo.png", r"x\udce9.png")
    assert data("predict", "bundle", literal)["path"] == literal


def test_a_folder_of_deep_frames_gives_a_few_warnings():
    Path("frames").mkdir()
    for number in range(9):
        Image.fromarray(np.arange(4000, dtype=np.uint16).reshape(50, 80)).save(f"frames/{number}.png")
    lines = ok("predict", "bundle", "frames").err.splitlines()
    assert len(lines) == 6 and ".png states no bit depth" in lines[0] and "more images" in lines[-1]
