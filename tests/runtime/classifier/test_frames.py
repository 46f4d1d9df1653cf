"""A classifier on a camera's frames: all of each, and each region."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import xxhash
from PIL import Image

from fewclip.runtime import Classifier, Encoder, FewclipError, FewclipWarning
from fewclip.runtime.bundle.manifest import MANIFEST
from fewclip.runtime.images.image import Region
from tests.cameras import frame_of, grid, write_frames
from tests.cli.running import data, ok
from tests.conftest import RELEASED, picture

FEW, MANY = (2, 1), (6, 4)
pytestmark = pytest.mark.filterwarnings("ignore:too few examples")


@pytest.fixture(scope="module", params=[FEW, MANY], ids=["crops", "one pass"])
def lot(request, tiny, tmp_path_factory):
    """A layout, its labelled frames, and a classifier that was taught them. Do not change them."""
    frames = write_frames(tmp_path_factory.mktemp("lot") / "train", *request.param, range(4))
    return request.param, frames, Classifier(tiny, regions=grid(*request.param)).fit(frames)


def centring(folder, copy):
    """A copy of an encoder or bundle, whose checkpoint cuts out the centre."""
    shutil.copytree(folder, copy)
    body = json.loads((copy / MANIFEST).read_text())
    del body["checksum"]
    body["image"]["shortest_edge"] = body["image"]["width"]
    checksum = xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())
    (copy / MANIFEST).write_text(json.dumps(body | {"checksum": checksum}))
    return copy


def with_edge(colour):
    """A wide frame that differs from the others only at its left edge."""
    frame = picture("green", 0, (160, 48))
    frame.paste(picture(colour, 1, (40, 48)))
    return frame


def sees_the_edges(classifier):
    return not np.allclose(*classifier.encode([with_edge("red"), with_edge("blue")]), atol=1e-4)


def test_the_whole_frame_is_seen_unless_the_centre_is_asked_for(tiny, shots, tmp_path):
    encoder, frames = Encoder(centring(tiny, tmp_path / "encoder")), [with_edge("red"), with_edge("blue")]
    whole, centre = Classifier(encoder).fit(shots), Classifier(encoder, centre_crop=True).fit(shots)
    assert sees_the_edges(whole) and not sees_the_edges(centre)
    assert np.array_equal(whole.encode(frames), encoder.encode_features(frames))
    assert np.array_equal(centre.encode(frames)[:, : encoder.dim], encoder.encode_image(frames))
    with pytest.raises(FewclipError, match="centre-crop False and True"):
        whole.merge(centre)
    with pytest.raises(FewclipError, match="another centre crop"):
        whole.configure(centre_crop=True)
    with pytest.warns(FewclipWarning, match="encode_image sees each photo's centre"):
        whole.predict_embeddings(encoder.encode_image(frames))
    assert not sees_the_edges(Classifier(encoder).fit_embeddings(encoder.encode_image(frames[0]), "a"))


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_an_earlier_bundle_keeps_the_centre_until_it_is_taught_anew(shots, tmp_path, release):
    with Classifier.edit(bundle := centring(RELEASED / release / "whole", tmp_path / "old")) as old:
        old.add(shots / "red", "red")
    old = Classifier.load(bundle)
    assert old.settings["centre_crop"] and not sees_the_edges(old)
    assert not sees_the_edges(old.fit(shots))  # its unlabelled photos are still of the centre
    assert sees_the_edges(old.fit(shots, unlabelled=shots))


def test_an_earlier_bundle_knows_the_rows_that_it_made(shots, tmp_path, recwarn):
    old = Classifier.load(centring(RELEASED / "v2" / "whole", tmp_path / "old"))
    photos = sorted(shots.glob("*/*"))
    rows, labels = old.encode(photos), [photo.parent.name for photo in photos]
    old.predict_embeddings(np.concatenate([rows[3:], old.vectors]))
    assert not [warning for warning in recwarn if "centre" in str(warning.message)]
    with pytest.warns(FewclipWarning, match="this classifier sees each photo's centre"):
        old.predict_embeddings(old.encoder.encode_features(with_edge("red")))
    assert not sees_the_edges(old.fit_embeddings(rows, labels, unlabelled=[]))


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


def test_adding_one_region_at_a_time_is_fitting(lot, tiny):
    layout, _, _ = lot
    (frame, labels), regions = frame_of(*layout, 0), grid(*layout)
    added = Classifier(tiny, regions=regions)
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
    assert classifier.evaluate().regions["bay 1"].count == 4
    (frame, labels), regions = frame_of(*layout, 0), grid(*layout)
    labels[1] = "red" if labels[1] == "blue" else "blue"
    wrong = classifier.evaluate([Region(frame, box) for box in regions.values()], labels)
    assert [(name, r.accuracy) for name, r in wrong.regions.items()][:2] == [("bay 1", 0), ("bay 0", 1)]
    assert wrong.mistakes[0].source.endswith("#bay 1") and "Accuracy by region" in wrong.html()


def test_regions_can_move_but_not_go(lot, tiny):
    layout, frames, _ = lot
    classifier = Classifier(tiny, regions=grid(*layout)).fit(frames)
    before = scores(classifier.predict(frames / "0.png"))[1]
    classifier.configure(regions={"gate": grid(*layout)["bay 1"]})
    assert scores(classifier.predict(frames / "0.png")) == pytest.approx([before], abs=1e-3)
    with pytest.raises(FewclipError, match="give the photos again"):
        classifier.configure(regions=None)


def test_examples_that_were_read_otherwise_are_not_merged(lot, tiny, shots):
    layout, frames, classifier = lot
    other = MANY if layout == FEW else FEW
    for stranger in (Classifier(tiny).fit(shots), Classifier(tiny, regions=grid(*other)).fit(frames)):
        with pytest.raises(FewclipError, match="read with different settings"):
            stranger.merge(classifier)
    twin = Classifier(tiny, regions=grid(*layout))
    twin.merge(classifier)
    assert scores(twin.predict(frames / "0.png")) == pytest.approx(
        scores(classifier.predict(frames / "0.png"))
    )


def test_a_class_without_photos_keeps_the_crops(tiny, tmp_path):
    frames = write_frames(tmp_path / "train", *MANY, [0])
    named = Classifier(tiny, ["dog"], regions=grid(*MANY), reject=0.1)
    assert list(named.predict(frames / "0.png").counts) == ["dog", "unknown"]
    assert "one pass" not in named.fit(frames).summary()
    swept = Classifier(tiny, ["red", "blue"], regions=grid(*MANY)).fit(frames)
    with pytest.raises(FewclipError, match="one pass cannot use class names"):
        swept.declare(["dog"])


def test_class_folders_teach_one_region_as_they_do_a_crop(tiny, shots):
    box = (0.25, 0, 0.5, 0.75)
    one, cropped = Classifier(tiny, regions={"door": box}).fit(shots), Classifier(tiny, crop=box).fit(shots)
    assert np.array_equal(one.vectors, cropped.vectors)
    assert one.predict(shots / "red" / "0.png").label == "red"
    with pytest.raises(FewclipError, match="has one label, and there are 2 regions"):
        Classifier(tiny, regions=grid(*FEW)).fit(shots)
    with pytest.raises(FewclipError, match="has no regions"):
        cropped.add(shots / "red" / "0.png", "red", region="door")
    with pytest.raises(FewclipError, match="both a crop and regions"):
        Classifier(tiny, crop=box, regions={"door": box})


def test_suggestions_are_frames(lot):
    layout, _, classifier = lot
    picks = classifier.suggest([frame_of(*layout, seed)[0] for seed in (7, 8, 9)], 2)
    assert len(set(picks)) == 2 and set(picks) <= {0, 1, 2}


def test_the_commands(tiny, tmp_path):
    frames, bundle = write_frames(tmp_path / "train", *MANY, [0, 1]), tmp_path / "lot"
    ok("fit", tiny, frames, "--regions", frames / "_annotations.coco.json", "-o", bundle)
    Image.new("RGB", (240, 160), "white").save(snow := tmp_path / "snow.png")
    ok("add", bundle, snow, "--label", "snow", "--region", "7")
    answer = data("predict", bundle, snow)
    assert answer["regions"]["7"]["label"] == "snow" and sum(answer["counts"].values()) == 24
    (row,) = csv.DictReader(ok("predict", bundle, snow, "--csv").out.splitlines())
    assert row["region 7"] == "snow"
    ok("embed", bundle, snow, "-o", tmp_path / "rows.npz")
    assert np.load(tmp_path / "rows.npz")["paths"][6] == f"{snow}#7"
