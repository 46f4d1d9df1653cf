from pathlib import Path

import numpy as np
import pytest

from fewclip.runtime import Classifier, Encoder
from tests.cli.running import ok, run

pytestmark = pytest.mark.usefixtures("place")


def test_sort_says_where_each_photo_goes_and_goes_on_past_a_bad_one():
    Path("test/bad.jpg").touch()
    planned = run("sort", "bundle", "test", "-o", "out", "--move", "--dry-run", "--json")
    assert not Path("out").exists() and "would move 12 to out" in planned.err
    bad, *good = planned.json_lines()
    assert set(bad) == {"path", "error"}
    for line, answer in zip(
        good, Classifier.load("bundle").predict([line["path"] for line in good]), strict=True
    ):
        assert Path(line["to"]).parent.name == (answer.label if answer.confidence >= 0.7 else "unsure")
    done = run("sort", "bundle", "test", "-o", "out", "--move")
    assert done.out.splitlines() == [f"{line['path']}\t{line['to']}" for line in good]
    assert done.status == 1 and "bad.jpg is empty" in done.err and "1 unreadable" in done.err
    assert len(list(Path("out").glob("*/*.png"))) == 12 and not list(Path("test").glob("*/*.png"))


def test_sort_again_and_its_options():
    assert (
        "linked 12 to out (unsure 12)"
        in ok("sort", "bundle", "test", "-o", "out", "--link", "--unsure", 1).err
    )
    assert "12 already there" in ok("sort", "bundle", "test", "-o", "out", "--link").err
    assert run("sort", "bundle", "test", "-o", "out", "--link", "--move").status == 2
    assert "is a bundle" in run("sort", "bundle", "test", "-o", "bundle", "--move").err


def test_embed_writes_a_row_for_each_image_that_can_be_read():
    done = run("embed", "encoder", "yellow", "gone.png", "photo.png", "-o", "v.npz")
    assert done.status == 1 and "gone.png does not exist" in done.err
    saved = np.load("v.npz")
    assert saved["paths"].tolist() == ["yellow/0.png", "yellow/1.png", "yellow/2.png", "photo.png"]
    np.testing.assert_allclose(saved["vectors"], Encoder("encoder").encode_image(saved["paths"]), atol=1e-6)


def test_embed_reads_as_a_bundle_does(tiny):
    classifier = Classifier(tiny, crop=(0, 0, 0.5, 0.5), depth=2).fit("shots")
    classifier.save("cut")
    for flags in ([], ["--features"]):
        ok("embed", "cut", "photo.png", "-o", "v.npz", *flags)
        rows, expected = np.load("v.npz")["vectors"], classifier.encode("photo.png")
        np.testing.assert_allclose(rows, expected[:, : rows.shape[1]], atol=1e-6)
        assert (rows.shape == expected.shape) == bool(flags)


@pytest.mark.parametrize(
    ("photo", "output", "message"),
    [
        ("photo.png", "photo.png", "end in .npz"),
        ("photo.png", "mine.npz", "holds something else"),
        ("photo.png", "nodir/v.npz", "nodir does not exist"),
        ("gone.png", "v.npz", "no image could be read"),
    ],
)
def test_embed_loses_nothing_to_a_slip(photo, output, message):
    np.savez("mine.npz", weights=[1])
    done = run("embed", "encoder", photo, "-o", output)
    assert done.status == 1 and message in done.err
    assert list(np.load("mine.npz")) == ["weights"] and not Path("v.npz").exists()
