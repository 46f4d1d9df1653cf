"""A detector as its users meet it. The contract's tests cover what it shares with the other kinds."""

import copy
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.datasets import encoder_folder
from benchmarks.detection import camera, fitted, unboxed
from benchmarks.detection_scenes import scene
from fewclip.adapters.objects import sights
from fewclip.runtime import Detector, Encoder, FewclipError, FewclipWarning, as_coco, labelled_frames, load
from tests.cli.running import data as printed
from tests.cli.running import ok, run
from tests.shapes import KIT, tray, trays, write_coco

pytestmark = pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")
FRAME, BOXES = tray(50)


@pytest.fixture(scope="module")
def taught(tiny):
    return Detector(tiny).fit(*trays(range(4)))


@pytest.fixture
def detector(taught):
    return copy.copy(taught)


def test_it_finds_names_and_counts_the_surest_first(detector):
    result = detector.predict(FRAME)
    assert (
        result.counts == {"nut": 3, "bolt": 2}
        and result.verdict is None
        and "verdict" not in result.as_json()
    )
    assert [o.confidence for o in result.objects] == sorted(
        (o.confidence for o in result.objects), reverse=True
    )
    for label, box in BOXES:
        assert [o.label for o in result.objects if o.box == pytest.approx(box, abs=0.05)] == [label]
    empty = detector.predict(tray(1, ())[0])
    assert (empty.objects, empty.counts, empty.outcome) == ((), {"nut": 0, "bolt": 0}, "empty")
    assert detector.size == 144  # at which 24 pixels of 160 x 120 are about three patches of 8


def test_a_verdict_names_what_is_missing_and_extra_and_follows_a_rename(detector):
    detector.configure(expect={"nut": 4})
    detector.rename("nut", "M6")
    result = detector.predict(FRAME)
    assert (result.verdict, result.missing, result.extra) == ("fail", {"M6": 1}, {"bolt": 2})
    assert result.as_text() == ["fail", "3 M6, 2 bolt", "missing 1 M6", "extra 2 bolt"]
    detector.configure(expect={"M6": 3, "bolt": None})
    assert detector.predict(FRAME).outcome == "pass"
    assert detector.failure(FewclipError("cut short", "copy it"))["verdict"] == "fail"


def test_only_objects_in_regions_count(detector):
    detector.configure(regions={"left": (0, 0, 0.25, 1), "half": (0, 0, 0.5, 1)})
    result = detector.predict(FRAME)
    for name, edge in (("left", 0.25), ("half", 0.5)):
        inside = [label for label, box in BOXES if box[0] < edge]
        assert result.regions[name].counts == {label: inside.count(label) for label in ("nut", "bolt")}
    assert result.counts == result.regions["half"].counts and 0 < len(result.objects) < len(BOXES)
    assert detector.evaluate(FRAME, BOXES).recall == 1


def test_a_new_class_a_correction_and_a_removed_class_apply_at_once(detector):
    frame, boxes = tray(7, ("clip", "clip", "clip", "nut"))
    asked = tray(51, ("clip", "clip", "nut", "bolt"))[0]
    detector.add(frame, [("peg" if label == "clip" else label, box) for label, box in boxes])
    assert detector.predict(asked).counts == {"nut": 1, "bolt": 1, "peg": 2}
    (key,) = detector.add(frame, boxes)
    assert detector.labels == ["nut", "bolt", "clip"] and len(detector.examples) == 5
    key = detector.correct(key, boxes[3:])
    assert detector.predict(asked).counts == {"nut": 1, "bolt": 1} and len(detector.boxes(key)) == 1
    office = copy.copy(detector)
    detector.remove(label="bolt")
    assert detector.predict(asked).counts == {"nut": 1} and len(detector.examples) == 5
    other = copy.copy(office)
    assert len(other.merge(detector)) == 4 and len(other.examples) == 5 and other.labels == ["nut"]
    office.add(*tray(8, ("nut",)))
    detector.update(office)
    assert detector.labels == ["nut"] and len(detector.examples) == 6


def test_objects_without_a_box_teach_little_and_their_frames_are_named(detector):
    frame, boxes = tray(9, ("nut",) * 8)
    with pytest.warns(FewclipWarning, match="seem to have no box"):
        (key,) = detector.add(frame, boxes[:1])
    assert list(detector.unboxed) == [key] and detector.predict(frame).counts["nut"] >= 7
    assert [doubtful.id for doubtful in detector.evaluate(FRAME, BOXES).unboxed] == [key]
    key = detector.correct(key, detector.boxes(key))
    assert detector.unboxed == {} and detector.predict(frame).counts["nut"] < 7


def test_it_may_start_from_an_empty_frame_and_from_one_box(tiny):
    detector = Detector(tiny)
    detector.add(*tray(0, ()))
    with pytest.raises(FewclipError, match="no boxes"):
        detector.predict(FRAME)
    detector.add(*(one := tray(1, ("nut",))))
    assert (
        detector.predict(one[0]).counts == {"nut": 1} and "cannot be held out" in detector.evaluate().reason
    )


def test_past_its_budget_it_still_counts(detector, monkeypatch, tmp_path):
    monkeypatch.setattr(sights, "BUDGET", 500_000)
    detector.add(*trays(range(10, 20)))
    detector.save(tmp_path / "bundle")
    frames = load(tmp_path / "bundle").fitted.frames
    assert frames[0].sights[0].window != (0, 0, 1, 1) and all(len(frame.sights) == 1 for frame in frames)
    assert detector.predict(FRAME).counts == {"nut": 3, "bolt": 2}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda d, shots: d.fit(shots), "no boxes.*COCO, YOLO or Pascal VOC"),
        (lambda d, shots: d.add(shots / "red"), "COCO, YOLO or Pascal VOC"),
        (lambda d, shots: d.add(shots / "red" / "0.png"), "came without boxes"),
        (lambda d, _: d.add(FRAME, "nut"), "in place of a frame's boxes"),
        (lambda d, _: d.add(FRAME, [(0.1, 0.1, 0.2, 0.2)]), "not a label and a box"),
        (lambda d, _: d.add(FRAME, [("nut", (10, 10, 24, 24))]), "outside the frame.*fractions"),
        (lambda d, _: d.add(FRAME, [("nut", (0.9, 0.1, 0.3, 0.2))]), "outside the frame.*fractions"),
        (lambda d, _: d.add([FRAME, FRAME], [BOXES]), "2 frames came with 1"),
        (lambda d, _: d.fit([FRAME], [[]]), "no boxes"),
        (lambda d, _: d.relabel(d.examples[0].id, "nut"), "several classes"),
        (lambda d, _: d.correct("nothing", []), "no example with id"),
        (lambda d, _: d.configure(expect={"nuts": 4}), "no class 'nuts'"),
        (lambda d, _: d.configure(expect={"nut": -1}), "whole number"),
        (lambda d, _: d.configure(size=64), "another size"),
        (lambda d, _: d.merge(Detector(d.encoder, size=64).fit(FRAME, BOXES)), "different sizes"),
    ],
)
def test_a_slip_says_what_is_wanted_and_changes_nothing(detector, taught, shots, slip, message):
    with pytest.raises(FewclipError, match=message):
        slip(detector, shots)
    assert detector.fitted is taught.fitted


def _coco(content):
    reference = COCO()
    reference.dataset = content
    reference.createIndex()
    return reference


def test_the_figures_are_those_of_pycocotools(detector):
    rng, (frames, truths) = np.random.default_rng(0), trays(range(60, 68))
    for boxes in truths:  # One label is wrong, one box is far off, and one is missing.
        boxes[rng.integers(3)] = ("bolt", boxes[rng.integers(3)][1])
        boxes[3] = ("bolt", (boxes[3][1][0] * 0.8, *boxes[3][1][1:]))
        del boxes[rng.integers(5)]
    report, answers = detector.evaluate(frames, truths), detector.predict(frames)
    files = (
        as_coco(detector.labels, [("", 160, 120, b) for b in side])
        for side in (truths, [a.objects for a in answers])
    )
    scorer = COCOeval(*map(_coco, files), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    precisions, recalls = (
        scorer.eval["precision"][0, :, :, 0, -1].mean(axis=0),
        scorer.eval["recall"][0, :, 0, -1],
    )
    assert [own.average_precision for own in report.classes.values()] == pytest.approx(precisions)
    assert [own.recall for own in report.classes.values()] == pytest.approx(recalls)
    assert (
        0.2 < report.average_precision == pytest.approx(precisions.mean()) and report.average_precision < 0.8
    )
    assert report.count_error == np.mean([abs(len(answer.objects) - 4) for answer in answers])
    assert report.html().count("data:image/jpeg") == len(report.mistakes) == 8


@pytest.mark.slow
def test_the_commands_teach_check_and_write_boxes_that_can_be_taught_back(tiny, tmp_path):
    train, bundle, new = write_coco(tmp_path / "train", range(3)), tmp_path / "counter", tmp_path / "new"
    ok("fit", tiny, train, "-o", bundle, "--detect", "--expect", "nut=3", "--expect", "bolt=any")
    new.mkdir()
    FRAME.save(new / "full.png")
    tray(52, KIT[1:])[0].save(new / "short.png")
    lines = ok("predict", bundle, new, "--json", "--coco", new / "found.json").json_lines()
    assert [(line["verdict"], line["missing"]) for line in lines] == [("pass", {}), ("fail", {"nut": 1})]
    written = np.array([box.box for box in labelled_frames(new)[0].boxes])
    assert written == pytest.approx(np.array([found["box"] for found in lines[0]["objects"]]), abs=1e-3)
    before = json.loads((new / "found.json").read_text())
    assert run("predict", bundle, new / "full.png", "--coco", new / "found.json").status == 1
    assert json.loads((new / "found.json").read_text()) == before
    ok("add", bundle, new)
    assert printed("info", bundle)["classes"] == {"nut": 14, "bolt": 10}
    report = printed("evaluate", bundle)
    assert report["held_out"] and report["boxes"] == 24 and report["f1"] > 0.9
    assert "--detect" in run("fit", tiny, train, "-o", tmp_path / "other", "--expect", "nut=3").err


@pytest.mark.real
def test_real_weights_name_chess_pieces_despite_missing_boxes_and_count_300_touching_pills(data):
    encoder = Encoder(encoder_folder("resnet18-int8"))
    taught, test = (camera(data / "cameras" / "chess" / part) for part in ("train", "test"))
    report = fitted(encoder, unboxed(taught[:4], 0.3)).evaluate(*zip(*test[:10], strict=True))
    assert report.f1_any_class > 0.93 and report.f1 > 0.7
    crowds = [scene("pills", seed, 300, 14, (800, 600)) for seed in range(2)]
    report = fitted(encoder, crowds[:1]).evaluate(*crowds[1])
    assert report.f1 > 0.97 and report.count_error <= 4
