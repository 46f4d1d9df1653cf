"""The commands around a bundle's labels and its tower, and the options of `fit` that they lead to."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Classifier, Encoder
from tests.cli.running import data, ok, run
from tests.conftest import picture, write_photos

pytestmark = pytest.mark.usefixtures("place")


def refused(*arguments):
    done = run(*arguments)
    assert done.status != 0 and "Traceback" not in done.err
    return " ".join(done.err.split())


@pytest.mark.slow
def test_compare_picks_a_choice_whose_command_works(tiny, plain):
    write_photos(Path("my photos"), 10)
    result = data("compare", "my photos", tiny, plain)
    choices, best = result["choices"], max(choice["accuracy"] for choice in result["choices"])
    assert {(c["encoder"], c["depth"]) for c in choices} >= {
        (str(tiny), 1),
        (str(tiny), 3),
        (str(plain), None),
    }
    assert all(c["low"] < c["accuracy"] <= c["high"] and c["milliseconds"] > 0 for c in choices)
    (pick,) = (choice for choice in choices if choice["picked"])
    assert pick["accuracy"] >= best - 0.05
    shutil.rmtree("bundle")  # or its history would count towards the size
    ok(*shlex.split(result["command"])[1:], "--slim")
    assert Classifier.load("bundle").depth == pick["depth"]
    assert Classifier.load("bundle").evaluate().accuracy == pytest.approx(pick["accuracy"])
    size = sum(path.stat().st_size for path in Path("bundle").rglob("*") if path.is_file())
    assert size / 1e6 == pytest.approx(pick["megabytes"], abs=0.03)


@pytest.mark.slow
def test_compare_trusts_no_cut_on_few_photos_and_refuses_one_a_class(tiny):
    done = ok("compare", "shots", tiny)
    assert "rough" in done.err and "--depth" not in done.out and done.out.count("\n*") == 2
    assert "no estimate of accuracy" in refused("compare", write_photos(Path("one"), 1), tiny)
    assert "slip does not exist" in refused("compare", "shots", tiny, "slip")


def test_fit_cuts_a_bundle_without_its_photos_but_needs_them_to_go_deeper(tiny):
    ok("fit", tiny, "shots", "-o", "cut")
    assert "stopping after block 2" in ok("fit", "cut", "-o", "cut", "--depth", 2).err
    assert data("predict", "cut", "photo.png")["label"] == "red"
    assert "give the photos again" in refused("fit", "cut", "-o", "cut", "--depth", 3)
    assert "cannot use class names" in refused("fit", "cut", "-o", "cut", "--label", "fox")
    ok("fit", "cut", "shots", "-o", "cut", "--depth", 3, "--label", "fox", "--force")
    assert Classifier.load("cut").names.keys() == {"red", "green", "blue", "fox"}


def test_fit_moves_a_bundle_of_format_1_to_a_new_export(tiny):
    ok("fit", "bundle", "-o", "bundle", "--reject", 0.1, "--label", "fox")
    ok("fit", "bundle", "shots", "--encoder", tiny, "-o", "moved")
    moved = Classifier.load("moved")
    assert moved.reject == 0.1 and "fox" in moved.labels and len(moved.fitted.model.task.pooled) == 2


@pytest.mark.slow
def test_fit_takes_the_photos_to_another_model_and_keeps_the_settings():
    from fewclip.export import export
    from tests import checkpoints

    export(
        checkpoints.write_transformers_clip(Path("checkpoint").absolute()), output="other", precision="fp32"
    )
    ok(
        "fit",
        "encoder",
        "shots",
        "-o",
        "old",
        "--adapter",
        "mater",
        "--crop",
        "0,0,0.9,0.9",
        "--label",
        "fox",
    )
    assert "fit again from the photos" in refused("fit", "old", "--encoder", "other", "-o", "new")
    ok("fit", "old", "shots", "--encoder", "other", "-o", "new")
    old, new = Classifier.load("old"), Classifier.load("new")
    assert (new.settings, new.names) == (old.settings, old.names)
    assert new.encoder.dim == Encoder("other").dim != old.encoder.dim and len(new.examples) == 18


def test_the_range_and_the_views_are_settings_that_need_the_photos(tiny):
    for seed in range(4):
        Path(f"deep/{seed % 2}").mkdir(parents=True, exist_ok=True)
        values = 3000 + 500 * (seed % 2) + np.asarray(picture("red", seed).convert("L"), np.uint16)
        Image.fromarray(values.astype(np.uint16)).save(f"deep/{seed % 2}/{seed}.png")
    assert "--range" in ok("fit", tiny, "deep", "-o", "thermal").err
    measured = data("info", "thermal")["range"]
    for flags in (["--range", "0,4095"], ["--views"]):
        assert "give the photos again" in refused("fit", "thermal", "-o", "thermal", *flags)
    ok("fit", "thermal", "deep", "-o", "thermal", "--range", "0,5000", "--views", "--force")
    ok("fit", "thermal", "-o", "thermal", "--no-views")
    assert (data("info", "thermal")["range"], data("info", "thermal")["views"]) == ([0, 5000], False)
    ok("fit", "thermal", "deep", "-o", "thermal", "--range", "auto", "--force")
    assert data("info", "thermal")["range"] == measured


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit encoder shots -o new --crop 0,0,1,1 --crop 0,0,.5,.5", "takes one value"),
        ("fit encoder shots -o new --range 0,1 --range 0,2", "takes one value"),
        ("fit encoder shots -o new --size 300", "needs --inspect"),
        ("fit encoder yellow -o new --inspect --adapter mater", "no use for it"),
        ("add bundle yellow --label a --label b", "takes one value"),
        ("add bundle yellow", "yellow holds photos but no class folders"),
        ("add bundle photo.png", "the label is missing; give one (--label)"),
        ("evaluate bundle --report nodir/r.html", "no folder nodir; make it first"),
        ("relabel bundle --to red", "either examples or --label"),
        ("merge bundle -o new", "two bundles"),
        ("merge bundle encoder -o new", "is an encoder"),
        ("update bundle photo.png", "no whole state file"),
        ("suggest bundle yellow -n 0", "n is 0"),
    ],
)
def test_a_slip_is_named_and_writes_nothing(arguments, message):
    before = data("info", "bundle", "--examples")
    assert message in refused(*arguments.split())
    assert not Path("new").exists() and data("info", "bundle", "--examples") == before


@pytest.mark.parametrize(
    ("lines", "classes", "warning"),
    [
        ("0 red\n1 green\n2 blue\n", 3, ""),
        ("Colours\nred\ngreen\nblue\n", 4, "title line"),
        ("rot\ngrün\nblau\n", 6, "no label is a class of the photos"),
        ("Red\n", 4, "looks like"),
    ],
)
def test_a_labels_file_is_held_against_the_folders(lines, classes, warning):
    Path("labels.txt").write_text(lines)
    done = ok("fit", "encoder", "shots", "--labels", "labels.txt", "-o", "new")
    assert len(data("info", "new")["classes"]) == classes
    assert warning in done.err and ("warning" in done.err) == bool(warning)


def test_add_takes_class_folders_and_relabel_corrects_them():
    ids = ok("add", "bundle", "test").out.split()
    assert data("info", "bundle")["classes"] == {"blue": 10, "green": 10, "red": 10}
    shutil.rmtree("test")
    ok("relabel", "bundle", "test/red/0.png", ids[0], "--id", ids[1], "--to", "odd")
    ok("relabel", "bundle", "--label", "green", "--to", "red")
    assert data("info", "bundle")["classes"] == {"blue": 8, "red": 19, "odd": 3}


@pytest.mark.parametrize("output", ["new", "bundle", "door"])
def test_merge_writes_anywhere_and_adds_nothing_the_second_time(output):
    shutil.copytree("bundle", "door")
    ok("add", "door", "yellow", "--label", "yellow")
    ok("add", "bundle", "photo.png", "--label", "red")
    for _ in range(2):
        ok("merge", "bundle", "door", "-o", output, *["--force"] * (output == "new"))
        assert data("info", output)["classes"] == {"blue": 6, "green": 6, "red": 7, "yellow": 3}


def test_update_takes_a_state_file_alone():
    ok("fit", "bundle", "-o", "device", "--slim")
    ok("add", "device", "photo.png", "--label", "red")
    ok("add", "bundle", "yellow", "--label", "yellow")
    assert (
        "kept 1 example "
        in ok("update", "device", shutil.copy(next(Path("bundle").glob("state-*")), "s")).err
    )
    assert data("info", "device")["classes"] == {"blue": 6, "green": 6, "red": 7, "yellow": 3}


def test_suggest_starts_from_an_encoder_and_goes_on_from_a_bundle():
    Path("test/broken.png").write_text("no picture")
    done = ok("suggest", "encoder", "test", "-n", 3)
    assert {Path(line).parent.name for line in done.out.splitlines()} == {"red", "green", "blue"}
    assert "broken.png" in done.err
    shutil.copytree("yellow", "test/yellow")
    assert Path(data("suggest", "bundle", "test", "-n", 1)["path"]).parent.name == "yellow"
