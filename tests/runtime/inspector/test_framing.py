"""Parts on a belt, ignored areas, other resolutions and many regions."""

import copy
import json

import numpy as np
import pytest

from fewclip.runtime import FewclipError, Inspector, edit, load
from fewclip.runtime.inspector.reader import evened
from tests.drawn_parts import on_belt, scattered
from tests.parts import SIZE, good_parts, part, peak_of, quiet

pytestmark = quiet


@pytest.fixture(scope="module")
def aligned(tiny):
    return Inspector(tiny, size=SIZE).fit([scattered(seed) for seed in range(10)])


def test_a_part_is_inspected_at_any_pose_and_its_defect_is_shown_in_the_frame(aligned, tmp_path):
    aligned.save(tmp_path / "key", slim=True)
    good, bad = load(tmp_path / "key").predict([on_belt(0.4, 0.5, 90, 50, stained) for stained in (0, 1)])
    assert (good.verdict, good.reason, bad.verdict) == ("pass", None, "fail") and good.score < bad.score / 2
    assert peak_of(bad.heatmap) == pytest.approx((0.4, 0.5 + 15 / 240), abs=0.07)
    x, y, width, height = bad.boxes[0]
    assert x < 0.4 < x + width < x + 0.3 and y < 0.56 < y + height
    assert bad.heatmap.max() == pytest.approx(bad.score) and bad.heatmap[0, -1] == 0
    pose = json.loads(json.dumps(good.as_json()))["pose"]
    assert (pose["x"], pose["y"]) == pytest.approx((0.4, 0.5), abs=0.04) and len(pose["corners"]) == 4


def test_the_bare_belt_beside_a_part_adds_nothing_to_its_score(aligned):
    state = aligned.fitted
    (view,) = state.reader.views(state.reader.open(on_belt(0.4, 0.5, 70, 50)))
    distances, _ = state.scorer.indexes[0][0].search(view.detail)
    template, (rows, columns) = state.framing.template, distances.shape
    bare = template.outside(columns, rows) > template.extent[0] / columns / 2
    assert bare.any() and distances[bare].max() < 1e-4 < distances[~bare].max()


@pytest.mark.parametrize(("zoom", "changed"), [(0.9, False), (1.1, True)])
def test_a_part_is_evened_out_only_if_it_is_enlarged_past_a_substreams_pixels(aligned, zoom, changed):
    frame = aligned.fitted.reader.open(on_belt(0.4, 0.5, 70, 50))
    canvas, quarter = frame.canvas, (0, 0, 0.5, 0.5)
    scale = zoom * 480 / canvas.template.size[1] / 2
    upright = canvas.picture(frame.picture, tuple(round(scale * s) for s in canvas.template.extent))
    assert np.array_equal(evened(upright, canvas), upright)
    assert np.array_equal(evened(upright, canvas, quarter), upright) != changed


@pytest.mark.parametrize(("x", "reason"), [(3, "empty"), (0.1, "partly outside")])
def test_a_frame_without_a_whole_part_never_passes_and_cannot_be_taught(aligned, x, reason):
    lenient, frame = copy.copy(aligned), on_belt(x, 0.5, 0)
    lenient.threshold = 1e6
    result = lenient.predict(frame)
    assert (result.verdict, result.as_json()["reason"]) == ("fail", reason) and reason in result.as_text()
    assert result.draw(frame).size == frame.size
    with pytest.raises(FewclipError, match="check the camera"):
        lenient.add(frame)


@pytest.mark.slow
def test_photos_that_come_one_at_a_time_teach_the_pose_too(tiny, tmp_path):
    Inspector(tiny, size=SIZE).fit([scattered(0)]).save(tmp_path / "key")
    for seed, label in ((1, "good"), (9, "stain"), (2, "good")):
        with edit(tmp_path / "key") as inspector:
            inspector.add(scattered(seed, stained=label == "stain"), label)
    assert [example.label for example in inspector.examples] == ["good", "good", "stain", "good"]
    result = inspector.predict(scattered(20, stained=True))
    assert result.pose and result.defect == "stain"
    inspector.add([scattered(seed) for seed in range(3, 7)])
    inspector.save(tmp_path / "key")
    assert len(list((tmp_path / "key" / "thumbnails").iterdir())) == 8  # the whole frames have gone


@pytest.mark.slow
def test_regions_are_drawn_on_the_first_photo_and_follow_the_part(tiny, aligned):
    regions = {"bow": (0.3, 0.38, 0.18, 0.24), "blade": (0.5, 0.42, 0.22, 0.2)}
    photos = [on_belt(0.5, 0.5, 0), *(scattered(seed) for seed in range(7))]
    inspector = Inspector(tiny, regions=regions).fit(photos)
    result = inspector.predict(on_belt(0.5, 0.5, 180, 50, stained=True))
    assert result.regions["blade"].verdict == "fail" and result.regions["bow"].score < result.score / 2
    assert result.regions["bow"].corners[0] == pytest.approx((0.7, 0.62), abs=0.02)
    assert Inspector(tiny, align=False).fit(photos[:4]).predict(photos[5]).pose is None
    with pytest.raises(FewclipError, match="its own way to frame"):
        Inspector(tiny, size=SIZE).fit(photos[:4]).merge(aligned)


def test_what_lies_in_an_ignored_area_changes_nothing(tiny):
    inspector = Inspector(tiny, size=SIZE, ignore=[(0.55, 0.15, 0.3, 0.3)]).fit(good_parts(8))
    assert inspector.predict(part(50, "stain")) == inspector.predict(part(50))
    assert inspector.predict(part(50, "stain", (0.3, 0.7))).verdict == "fail"
    with pytest.raises(FewclipError, match="read with another ignore"):
        inspector.configure(ignore=[])


def test_one_view_gets_one_score_in_any_pixel_shape(tiny):
    inspector = Inspector(tiny, size=SIZE).fit(good_parts(8, size=(256, 144)))
    still = part(50, size=(256, 144))
    first, *others = inspector.predict([still, still.resize((160, 120)), still.resize((144, 144))])
    assert [other.heatmap.shape for other in others] == [first.heatmap.shape] * 2
    assert [other.score for other in others] == pytest.approx([first.score] * 2, rel=0.15)


@pytest.mark.slow
def test_many_small_regions_share_the_towers_passes(tiny, monkeypatch):
    regions = {f"{x} {y}": (x / 10, y / 7, 1 / 10, 1 / 7) for x in range(10) for y in range(7)}
    inspector = Inspector(tiny, regions=regions, size=96).fit(good_parts(3, size=(160, 112)))
    tower, pixels = inspector.encoder.towers.patches, []
    monkeypatch.setattr(tower, "run", lambda x, run=tower.run: pixels.append(np.prod(x.shape[:3])) or run(x))
    result = inspector.predict(part(50, "stain", (0.75, 2.5 / 7), (160, 112)))
    assert max(result.regions, key=lambda name: result.regions[name].score) in {
        "7 2",
        "6 2",
        "8 2",
        "7 1",
        "7 3",
    }
    assert result.regions["7 2"].score > 3 * result.regions["1 5"].score
    assert sum(pixels) < len(regions) * 96**2 / 5
