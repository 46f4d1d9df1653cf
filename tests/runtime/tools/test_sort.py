import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fewclip.runtime import Cancelled, Classifier, FewclipError, Prediction, sort_photos
from fewclip.runtime.datasets.file_tree import is_passed_over
from fewclip.runtime.tools.shelf import folder_names

# Each file's text is its answer, so that every outcome can be had.
CARD = {
    "100/IMG_1.JPG": "fox 0.9",
    "100/IMG_2.JPG": "deer 0.5",
    "101/IMG_1.JPG": "fox 0.8",
    "101/IMG_3.JPG": "deer 0.9 unknown",
    "101/IMG_4.JPG": "deer 0.7",
}
SORTED = {
    "fox": ["fox 0.8", "fox 0.9"],
    "unsure": ["deer 0.5"],
    "unknown": ["deer 0.9 unknown"],
    "deer": ["deer 0.7"],
}
WAYS = pytest.mark.parametrize("how", ["copy", "link", "move"])


def answer(path):
    label, confidence, *unknown = path.read_text().split() or (None, None)
    return (
        Prediction(label, float(confidence), {}, bool(unknown), 0)
        if label
        else FewclipError(f"{path} is empty")
    )


READER = SimpleNamespace(labels=["fox", "deer"], predict_iter=lambda paths: map(answer, paths))


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in CARD.items():
        Path("card", name).parent.mkdir(parents=True, exist_ok=True)
        Path("card", name).write_text(text)
        os.utime(Path("card", name), (1e9, 1e9))


def held(root="out"):
    return {folder.name: sorted(p.read_text() for p in folder.iterdir()) for folder in Path(root).iterdir()}


def left():
    return sorted(path.read_text() for path in Path("card").glob("1*/*"))


@WAYS
@pytest.mark.parametrize("links", [True, False], ids=["one disk", "a disk without hard links"])
def test_each_photo_goes_to_its_folder_once(how, links, monkeypatch):
    if not links:
        monkeypatch.setattr(
            os, "link", lambda *_: (_ for _ in ()).throw(OSError(errno.EXDEV, "another disk"))
        )
    planned = sort_photos(READER, "card", "out", how=how, dry_run=True)
    assert not Path("out").exists() and len(left()) == 5
    assert sort_photos(READER, "card", "out", how=how) == planned
    assert all(p.to.is_symlink() == (how == "link") and p.to.stat().st_mtime == 1e9 for p in planned)
    assert (planned[0].to, held()) == (Path("out/fox/IMG_1.JPG"), SORTED)
    assert len(left()) == (0 if how == "move" else 5)
    assert not any(photo.prediction for photo in sort_photos(READER, "card", "out", how=how))
    assert held() == SORTED


@WAYS
def test_nothing_is_overwritten(how):
    Path("out/fox").mkdir(parents=True)
    Path("out/fox/IMG_1.JPG").write_text("fox 0.1")  # of the same length and date
    os.utime("out/fox/IMG_1.JPG", (1e9, 1e9))
    Path("card/102").mkdir()
    shutil.copy("card/100/IMG_1.JPG", "card/102")
    for _ in range(2):
        sort_photos(READER, "card", "out", how=how)
        assert held()["fox"] == ["fox 0.1", "fox 0.8", "fox 0.9", "fox 0.9"]
    assert Path("out/fox/IMG_1.JPG").read_text() == "fox 0.1"


def test_a_correction_stays():
    sort_photos(READER, "card", "out")
    Path("out/unsure/IMG_2.JPG").rename("out/fox/IMG_2.JPG")
    sort_photos(READER, "card", "out")
    assert held()["unsure"] == []


@pytest.mark.parametrize("how", ["copy", "move"])
def test_a_link_is_not_taken_for_a_copy(how):
    sort_photos(READER, "card", "out", how="link")
    sort_photos(READER, "card", "out", how=how)
    shutil.rmtree("card")
    assert held() == SORTED


def test_the_output_may_lie_inside_and_a_folder_of_it_can_be_sorted_again():
    for _ in range(2):
        sort_photos(READER, "card", "card/sorted")
    assert held("card/sorted") == SORTED
    sort_photos(READER, "card/sorted/unsure", "card/sorted", how="move")
    assert held("card/sorted") == SORTED
    sort_photos(READER, "card/sorted/unsure", "card/sorted", how="move", unsure=0)
    assert held("card/sorted") == SORTED | {"unsure": [], "deer": ["deer 0.5", "deer 0.7"]}


def test_a_link_into_the_output_does_not_move_a_photo_onto_itself():
    sort_photos(READER, "card", "out", how="move")
    Path("card/foxes").symlink_to("../out/fox")
    sort_photos(READER, "card", "out", how="move")
    assert held() == SORTED


def test_an_unreadable_photo_stays_with_its_error():
    Path("card/100/IMG_0.JPG").touch()
    first, *_ = sort_photos(READER, "card", "out", how="move")
    assert first.as_json() == {"path": "card/100/IMG_0.JPG", "error": "card/100/IMG_0.JPG is empty"}
    assert (held(), left()) == (SORTED, [""])


def test_a_full_disk_or_a_cancellation_loses_nothing(monkeypatch):
    with pytest.raises(Cancelled, match="run it again"):
        sort_photos(READER, "card", "out", progress=lambda stage, done, total: done < 1)
    with monkeypatch.context() as patch, pytest.raises(FewclipError, match="cannot copy .*No space left"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space left")))
        sort_photos(READER, "card", "out")
    assert held() == {"fox": ["fox 0.9"], "unsure": []}


KILLED = """
import os, sys
from tests.runtime.tools.test_sort import READER, sort_photos
how, step = sys.argv[1], 0
while True:  # Each child gets one step further than the last, on a card of its own.
    step += 1
    if os.system(f"mkdir {step} && cp -r card {step}") or os.fork() == 0:
        os.chdir(str(step))
        left = iter(range(step - 1, -1, -1))
        writes = ("os.link", "os.remove", "os.rename", "os.utime", "os.mkdir", "os.symlink")
        sys.addaudithook(lambda event, _: event in writes and not next(left) and os.kill(os.getpid(), 9))
        sort_photos(READER, "card", "out", how=how)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


@WAYS
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills")
def test_a_run_that_is_killed_at_any_step_can_be_finished(how, tmp_path, monkeypatch):
    paths = os.pathsep.join([str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH", "")])
    subprocess.run([sys.executable, "-c", KILLED, how], check=True, env=os.environ | {"PYTHONPATH": paths})
    attempts = list(tmp_path.glob("[0-9]*"))
    assert len(attempts) > 10
    for attempt in attempts:
        monkeypatch.chdir(attempt)
        sort_photos(READER, "card", "out", how=how)
        assert (held(), len(left())) == (SORTED, 0 if how == "move" else 5)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("card", "card"), {}, "is the output too"),
        (("gone", "out"), {}, "does not exist"),
        (("card", "card/100/IMG_1.JPG"), {}, "not a folder"),
        (("card", ""), {}, "as a path"),
        (("card", "out"), {"how": "cut"}, "copy, link or move"),
        (("card", "out"), {"unsure": 70}, "from 0 to 1"),
    ],
)
def test_a_slip_is_refused(arguments, keywords, message):
    with pytest.raises(FewclipError, match=message):
        sort_photos(READER, *arguments, **keywords)
    assert not Path("out").exists()


@given(st.lists(st.text(min_size=1).filter(lambda text: text == text.strip()), unique=True))
@example(
    ["..", ".", "../x", "/etc", "a/b", "a_b", "a\\b", "C:", "nul.txt", "x.", "#recycle", "a\0", "\x1b[2J"]
)
@example(["Cat", "cat", "unknown", "Unsure", "猫" * 300, "猫" * 301])
def test_every_label_gets_a_safe_folder_of_its_own(labels):
    names = folder_names(labels, ["unknown", "unsure"]).values()
    assert len({*map(str.casefold, names), "unknown", "unsure"}) == len(labels) + 2
    for name in names:
        assert not set(name) & set('/\\:*?"<>|\0\x1b') and name[-1] not in ". " and len(name.encode()) < 256
        assert not name.startswith("nul.") and (not is_passed_over(name) or name[1].isdigit())


def test_an_ordinary_label_is_its_folder():
    labels = ["a_b", "roe deer", "猫", ".22 calibre", "50% off"]
    assert list(folder_names(["a/b", *labels], []).values())[:5] == labels


def test_with_a_real_classifier(tiny, shots, other_photos):
    classifier = Classifier(tiny).fit(shots)
    classifier.rename("red", "../red")
    photos = sort_photos(classifier, other_photos, "out", unsure=0)
    assert [p.prediction.label for p in photos] == [classifier.predict(p.path).label for p in photos]
    assert {p.to.parent for p in photos} == {Path("out", name) for name in ("_._red", "green", "blue")}
    assert all(p.to.read_bytes() == p.path.read_bytes() for p in photos)
