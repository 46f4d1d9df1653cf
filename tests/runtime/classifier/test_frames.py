"""A classifier on a camera's frames: all of each, and each region."""

import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Classifier, FewclipError
from tests.cameras import frame_of, grid, write_frames
from tests.cli.running import data, ok

FEW, MANY = (2, 1), (6, 4)
pytestmark = pytest.mark.filterwarnings("ignore:too few examples")


@pytest.fixture(scope="module", params=[FEW, MANY], ids=["crops", "one pass"])
def lot(request, tiny2, tmp_path_factory):
    """A layout, its labelled frames, and a classifier that was taught them. Do not change them."""
    frames = write_frames(tmp_path_factory.mktemp("lot") / "train", *request.param, range(4))
    return request.param, frames, Classifier(tiny2, regions=grid(*request.param)).fit(frames)


def scores(answer):
    return [part.scores["red"] for part in answer.regions.values()]


def test_each_region_gets_its_own_answer(lot):
    layout, _, classifier = lot
    frame, labels = frame_of(*layout, 9)
    answer = classifier.predict(frame)
    found = [part.label for part in answer.regions.values()]
    assert list(answer.regions) == list(grid(*layout)) and np.mean(np.equal(found, labels)) > 0.85
    assert answer.counts == Counter(found) and answer.confidence == min(
        p.confidence for p in answer.regions.values()
    )
    assert answer.as_json()["regions"]["bay 1"]["label"] == answer.as_row()["region bay 1"] == found[1]
    assert ("one pass" in classifier.summary()) == (layout == MANY)
    assert classifier.explain(frame, region="bay 1").prediction.label == found[1]
    assert answer.draw(frame).size == frame.size


def test_a_box_is_read_alike_alone_and_among_the_regions(lot):
    layout, frames, classifier = lot
    (alone,) = classifier.predict(frames / "0.png", boxes=[classifier.regions["bay 1"]])
    assert alone.scores["red"] == pytest.approx(scores(classifier.predict(frames / "0.png"))[1], abs=1e-3)
    rows = classifier.encode([frames / "0.png", frames / "1.png"])
    np.testing.assert_allclose(rows, classifier.vectors[: len(rows)], atol=5e-3)
    assert len(rows) == 2 * np.prod(layout) and len(classifier.predict_embeddings(rows)) == len(rows)


def test_adding_one_region_at_a_time_is_fitting(lot, tiny2):
    layout, _, _ = lot
    (frame, labels), regions = frame_of(*layout, 0), grid(*layout)
    added = Classifier(tiny2, regions=regions)
    for name, label in zip(regions, labels, strict=True):
        added.add(frame, label, region=name)
    assert [example.region for example in added.examples] == list(regions)
    np.testing.assert_allclose(added.vectors, lot[2].vectors[: len(regions)], atol=5e-3)


@pytest.mark.parametrize("slim", [False, True])
def test_a_bundle_keeps_its_regions_and_learns_on(lot, tmp_path, slim):
    layout, frames, classifier = lot
    classifier.save(tmp_path / "lot", slim=slim, force=True)
    loaded, frame = Classifier.load(tmp_path / "lot"), frame_of(*layout, 9)[0]
    assert scores(loaded.predict(frame)) == pytest.approx(scores(classifier.predict(frame)), abs=1e-4)
    loaded.add(frame, "green", region="bay 0")
    assert loaded.predict(frame).regions["bay 0"].label == "green"
    assert loaded.fit(frames).summary() == classifier.summary()


def test_evaluation_scores_each_region(lot, tmp_path):
    layout, _, classifier = lot
    report = classifier.evaluate(write_frames(tmp_path / "test", *layout, [7, 8]))
    assert report.count == 2 * np.prod(layout) and report.accuracy > 0.85


def test_regions_can_move_but_not_go(lot, tiny2):
    layout, frames, _ = lot
    classifier = Classifier(tiny2, regions=grid(*layout)).fit(frames)
    before = scores(classifier.predict(frames / "0.png"))[1]
    classifier.configure(regions={"gate": grid(*layout)["bay 1"]})
    assert scores(classifier.predict(frames / "0.png")) == pytest.approx([before], abs=1e-3)
    with pytest.raises(FewclipError, match="give the photos again"):
        classifier.configure(regions=None)


def test_examples_that_were_read_otherwise_are_not_merged(lot, tiny2, shots):
    layout, frames, classifier = lot
    other = MANY if layout == FEW else FEW
    for stranger in (Classifier(tiny2).fit(shots), Classifier(tiny2, regions=grid(*other)).fit(frames)):
        with pytest.raises(FewclipError, match="read with different settings"):
            stranger.merge(classifier)
    twin = Classifier(tiny2, regions=grid(*layout))
    twin.merge(classifier)
    assert scores(twin.predict(frames / "0.png")) == pytest.approx(
        scores(classifier.predict(frames / "0.png"))
    )


def test_a_class_without_photos_keeps_the_crops(tiny2, tmp_path):
    frames = write_frames(tmp_path / "train", *MANY, [0])
    named = Classifier(tiny2, ["dog"], regions=grid(*MANY), reject=0.1)
    assert list(named.predict(frames / "0.png").counts) == ["dog", "unknown"]
    assert "one pass" not in named.fit(frames).summary()
    swept = Classifier(tiny2, ["red", "blue"], regions=grid(*MANY)).fit(frames)
    with pytest.raises(FewclipError, match="one pass cannot use class names"):
        swept.declare(["dog"])


def test_class_folders_teach_one_region_as_they_do_a_crop(tiny2, shots):
    box = (0.25, 0, 0.5, 0.75)
    one, cropped = Classifier(tiny2, regions={"door": box}).fit(shots), Classifier(tiny2, crop=box).fit(shots)
    assert np.array_equal(one.vectors, cropped.vectors)
    assert one.predict(shots / "red" / "0.png").label == "red"
    with pytest.raises(FewclipError, match="has one label, and there are 2 regions"):
        Classifier(tiny2, regions=grid(*FEW)).fit(shots)
    with pytest.raises(FewclipError, match="has no regions"):
        cropped.add(shots / "red" / "0.png", "red", region="door")
    with pytest.raises(FewclipError, match="both a crop and regions"):
        Classifier(tiny2, crop=box, regions={"door": box})


def test_suggestions_are_frames(lot):
    layout, _, classifier = lot
    picks = classifier.suggest([frame_of(*layout, seed)[0] for seed in (7, 8, 9)], 2)
    assert len(set(picks)) == 2 and set(picks) <= {0, 1, 2}


def test_the_commands(tiny2, tmp_path):
    frames, bundle = write_frames(tmp_path / "train", *MANY, [0, 1]), tmp_path / "lot"
    ok("fit", tiny2, frames, "--regions", frames / "_annotations.coco.json", "-o", bundle)
    Image.new("RGB", (240, 160), "white").save(snow := tmp_path / "snow.png")
    ok("add", bundle, snow, "--label", "snow", "--region", "7")
    answer = data("predict", bundle, snow)
    assert answer["regions"]["7"]["label"] == "snow" and sum(answer["counts"].values()) == 24
    (row,) = csv.DictReader(ok("predict", bundle, snow, "--csv").out.splitlines())
    assert row["region 7"] == "snow"
    ok("embed", bundle, snow, "-o", tmp_path / "rows.npz")
    assert np.load(tmp_path / "rows.npz")["paths"][6] == f"{snow}#7"
