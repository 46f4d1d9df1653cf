"""`fewclip info` on a labelled set, and reading `predict --csv` back."""

import re
import shutil
from pathlib import Path

import pytest

from fewclip.runtime import labelled_images
from tests.cli.running import data, ok, run
from tests.runtime.datasets.test_data_sets import SCENE, ULTRALYTICS, lay_out

pytestmark = pytest.mark.usefixtures("place")


@pytest.fixture
def parts():
    names = "train: images/train\nval: images/val\ntest: images/val\nnames: [<b>red, 'no']"
    return lay_out(Path("parts"), ULTRALYTICS | {"images/train/3.png": SCENE, "data.yaml": names})


def test_info_shows_what_was_understood(parts):
    assert [" ".join(line.split()) for line in ok("info", parts).out.splitlines()] == [
        "format YOLO",
        "splits train: 2 photos, 2 boxes, 1 empty",
        "val: 1 photos, 1 boxes",
        "test: not read; pass its own folder or file",
        "notes left out photos without a file of boxes: '3.png'",
        "",
        "class train val",
        "<b>red 1 1",
        "no 1 0",
    ]
    train = data("info", parts / "data.yaml")["splits"]["train"]
    assert train["classes"] == {"<b>red": 1, "no": 1}
    assert train["left_out"] == {"photos without a file of boxes": [str(parts / "images/train/3.png")]}
    assert data("info", "shots")["format"] == "class folders"


def test_the_page_draws_each_box_and_names_a_damaged_photo(parts):
    (parts / "images/train/3.png").write_bytes(b"")
    ok("info", parts, "--report", "set.html")
    page = Path("set.html").read_text("utf-8")
    red, blue = "16.0,8.0 40.0,8.0 40.0,24.0 16.0,24.0", "48.0,16.0 80.0,16.0 80.0,40.0 48.0,40.0"
    assert re.findall('points="(.*?)"', page) == [red, blue, red]
    assert "3.png is empty" in page and "&lt;b&gt;red" in page and "<b>red" not in page


def test_a_flag_of_the_other_kind_is_refused(parts):
    assert "for a labelled set" in run("info", "bundle", "--report", "set.html").err
    assert "for a bundle" in run("info", parts, "--examples").err


def test_predicts_csv_reads_back_whatever_the_names():
    names = ["two\nlines.png", "a\r\tb\x1b\u2028.png", "back\\n.png"]
    ok("rename", "bundle", "red", "dark\nred")
    for name in names:
        shutil.copy("shots/red/0.png", name)
    Path("answers.csv").write_text(ok("predict", "bundle", *names, "--csv").out, "utf-8")
    assert labelled_images("answers.csv") == (list(map(Path, names)), ["dark\nred"] * 3)
