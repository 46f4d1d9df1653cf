"""The threshold, and what `add` and `remove` change."""

import threading
import warnings

import numpy as np
import pytest

from benchmarks.inspection_scenes import disturbed
from fewclip.runtime import FewclipError, FewclipWarning, Inspector
from tests.parts import SIZE, good_parts, part, quiet, write_parts

pytestmark = quiet
QUARTERS = {f"{x} {y}": (x, y, 0.5, 0.5) for x in (0, 0.5) for y in (0, 0.5)}


def failing(inspector, images):
    return np.mean([result.verdict == "fail" for result in inspector.predict(images)])


def scores(inspector, images):
    return [(result.verdict, result.score, result.threshold) for result in inspector.predict(images)]


def mixed():
    return [*good_parts(4, 50), part(60, "stain"), part(61, "chip")]


@pytest.mark.slow
@pytest.mark.parametrize("regions", [None, QUARTERS], ids=["whole", "four regions"])
def test_the_rate_holds_for_the_whole_part_and_changes_without_a_refit(tiny, regions):
    light = np.random.default_rng(0).uniform(-0.1, 0.1, 180)
    images = [disturbed(image, 0, light=amount) for image, amount in zip(good_parts(180), light, strict=True)]
    verdicts = []
    for start in (120, 60, 0):  # one fit's rate strays by about 0.08
        inspector = Inspector(tiny, 0.3, regions).fit(images[start : start + 60])
        results = inspector.predict(images[:start] + images[start + 60 :])
        verdicts += [result.verdict == "fail" for result in results]
    assert 0.2 < np.mean(verdicts) < 0.4
    inspector.reject = 0.05
    assert np.mean([result.score > inspector.threshold for result in results]) < 0.1
    assert inspector.predict(images[60]).score == results[0].score


@pytest.mark.slow
def test_near_duplicates_do_not_vouch_for_each_other(tiny, inspector):
    noise = np.random.default_rng(0)
    frames = [
        np.uint8(image + noise.integers(0, 2, (96, 96, 3))) for image in good_parts(24) for _ in range(3)
    ]
    with_copies = Inspector(tiny, size=SIZE).fit(frames)
    usual = [1 / each.fitted.calibration.gains[0, :3] for each in (with_copies, inspector)]
    assert usual[0] == pytest.approx(usual[1], rel=0.2)
    assert failing(with_copies, good_parts(30, 50)) < 0.2


def test_it_says_when_there_are_too_few_photos_for_the_rate(tiny):
    with pytest.warns(FewclipWarning, match="reject=0.05: it needs 19 distinct ones and has 9,"):
        inspector = Inspector(tiny).fit(good_parts(9))
    with pytest.warns(FewclipWarning, match="has 1 among its 20"):
        Inspector(tiny).fit([part(0)] * 20)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        inspector.reject = 0.1
    with pytest.warns(FewclipWarning, match="needs 99"):
        inspector.reject = 0.01


def test_a_false_reject_can_be_taught_and_untaught(inspector):
    before, threshold = scores(inspector, mixed()), inspector.threshold
    ids = inspector.add(part(30, "stain"))
    assert inspector.predict(part(31, "stain")).verdict == "pass"
    assert inspector.predict(part(31, "chip")).verdict == "fail" and inspector.threshold < 1.2 * threshold
    inspector.remove(ids)
    assert scores(inspector, mixed()) == before


def test_named_defects_name_later_ones_and_leave_good_parts_alone(inspector):
    before = scores(inspector, mixed())
    assert inspector.predict(part(60, "stain")).defect is None
    inspector.add([part(30, "stain", (0.25, 0.75)), part(31, "stain", (0.42, 0.42))], "stain")
    ids = inspector.add(part(32, "chip", (0.25, 0.25)), "chip")
    assert inspector.labels == ["good", "stain", "chip"] and scores(inspector, mixed())[:4] == before[:4]
    assert [result.defect for result in inspector.predict(mixed())] == [None] * 4 + ["stain", "chip"]
    inspector.rename("stain", "rust")
    inspector.remove(ids)
    assert inspector.labels == ["good", "rust"] and inspector.predict(part(60, "stain")).defect == "rust"
    inspector.remove(label="rust")
    assert inspector.predict(part(60, "stain")).defect is None and scores(inspector, mixed()) == before


def test_a_missed_defect_fails_once_it_is_taught_and_so_does_its_like(inspector):
    taught, other, new_kind = part(30, "stain"), part(31, "stain", (0.25, 0.75)), part(32, "chip")
    inspector.threshold = 1.1 * max(result.score for result in inspector.predict([taught, other]))
    ids = inspector.add(taught, "stain")
    assert [(r.verdict, r.defect) for r in inspector.predict([taught, other])] == [("fail", "stain")] * 2
    inspector.remove(ids)
    assert failing(inspector, [taught, other]) == 0
    inspector.threshold = None
    inspector.add(taught, "stain")
    assert (inspector.predict(new_kind).verdict, inspector.predict(new_kind).defect) == ("fail", None)


def test_a_defect_that_teaching_cannot_make_fail_is_said_to_pass(inspector):
    inspector.threshold = 10
    with pytest.warns(FewclipWarning, match="will still pass"):
        inspector.add(part(0), "scratch")


def test_a_threshold_that_is_set_holds_until_a_rate_is(inspector):
    learned, inspector.threshold = inspector.threshold, 50
    inspector.add(part(30))
    assert inspector.predict(part(50)).threshold == inspector.settings["threshold"] == 50
    inspector.reject = 0.05
    assert inspector.threshold == pytest.approx(learned, rel=0.1)


@pytest.mark.slow
def test_the_threshold_is_the_same_however_the_photos_came(tiny):
    photos, halves = [*good_parts(15), part(20, "stain")], {"a": (0, 0, 0.5, 1), "b": (0.5, 0, 0.5, 1)}
    fitted = Inspector(tiny, regions=halves).fit(photos)
    for order in (photos, photos[::-1]):
        added = Inspector(tiny, regions=halves)
        for some in (order[:1], order[1:2], order[2:-1], order[-1:]):
            added.add(some)
        assert added.threshold == pytest.approx(fitted.threshold, rel=0.2)


def test_a_slip_in_a_label_is_caught(inspector):
    inspector.add(part(30), "Good")
    assert inspector.labels == ["good"]
    with pytest.raises(FewclipError, match="cannot be moved between"):
        inspector.rename("good", "fine")
    with pytest.raises(FewclipError, match="no class 'stain'"):
        inspector.remove(label="stain")
    with pytest.raises(FewclipError, match="no example with id"):
        inspector.remove("nothing")


def test_odd_and_blank_photos_are_set_aside_and_only_an_odd_one_can_be_added(tiny, tmp_path):
    folder = write_parts(tmp_path / "good", [*good_parts(), part(20, "stain"), part(0).point(lambda _: 3)])
    with pytest.warns(FewclipWarning, match=r"20\.png scores"):
        inspector = Inspector(tiny).fit(folder)
    assert sorted(inspector.set_aside) == [str(folder / "20.png"), str(folder / "21.png")]
    assert len(inspector.examples) == 20 and inspector.predict(part(50, "stain")).verdict == "fail"
    with pytest.warns(FewclipWarning, match="its like now passes"):
        inspector.add(folder / "20.png")
    with pytest.raises(FewclipError, match="21.png shows no part"):
        inspector.add(folder / "21.png")


def test_a_defect_that_is_added_to_one_burst_is_pointed_out(tiny):
    inspector = Inspector(tiny, size=SIZE).fit([part(0)] * 5)
    with pytest.warns(FewclipWarning, match="times as plain to fail"):
        inspector.add(part(0, "chip"))


def test_an_unreadable_photo_is_never_a_pass_and_teaches_nothing(inspector):
    with pytest.raises(FewclipError):
        inspector.predict(b"no photo")
    good, bad = inspector.predict_iter([part(50), b"no photo"])
    assert good.verdict == "pass" and isinstance(bad, FewclipError)
    with pytest.raises(FewclipError):
        inspector.add([part(30), b"no photo"])
    assert len(inspector.examples) == 24


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_fails(inspector, level):
    result = inspector.predict(np.full((96, 96, 3), level, np.uint8))
    assert (result.verdict, result.reason) == ("fail", "empty") and result.score > result.threshold


def test_without_good_photos_it_says_so(inspector):
    inspector.remove(label="good")
    assert inspector.threshold is None
    with pytest.raises(FewclipError, match="no good photos"):
        inspector.predict(part(0))
    with pytest.raises(FewclipError, match="add good photos first"):
        inspector.add(part(0, "stain"), "stain")
    inspector.add(good_parts(3))
    assert inspector.predict(part(50, "stain")).verdict == "fail"


def test_threads_predict_while_another_teaches(inspector):
    teacher = threading.Thread(target=lambda: [inspector.add(image) for image in good_parts(5, 30)])
    teacher.start()
    verdicts = {inspector.predict(part(50, "stain")).verdict for _ in range(20)}
    teacher.join()
    assert verdicts == {"fail"} and len(inspector.examples) == 29
