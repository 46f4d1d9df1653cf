"""Where a defect is: heat maps, boxes, tiles and regions."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewclip.runtime import FewclipError, Inspector
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.views.tiles import tiles_of, working_shape
from tests.parts import SIZE, good_parts, part, peak_of, quiet

pytestmark = quiet


def holds(box, point):
    return box[0] <= point[0] <= box[0] + box[2] and box[1] <= point[1] <= box[1] + box[3]


@pytest.mark.parametrize("at", [(0.25, 0.25), (0.75, 0.25), (0.42, 0.9)])
def test_the_peak_and_the_box_lie_on_the_defect(inspector, at):
    result = inspector.predict(part(50, "stain", at))
    assert result.verdict == "fail" and result.score > result.threshold == inspector.threshold
    assert result.heatmap.shape == (6, 6) and result.heatmap.max() == pytest.approx(result.score)
    assert peak_of(result.heatmap) == pytest.approx(at, abs=0.1)
    assert holds(result.boxes[0], at) and result.boxes[0][2] * result.boxes[0][3] < 0.2


def test_two_defects_get_a_box_each(inspector):
    image = part(50, "stain", (0.25, 0.25))
    image.paste(part(50, "chip", (0.75, 0.75)).crop((48, 48, 96, 96)), (48, 48))
    boxes = inspector.predict(image).boxes
    assert sorted([holds(box, (x, x)) for x in (0.25, 0.75)] for box in boxes[:2]) == [[0, 1], [1, 0]]


def test_a_good_part_looks_calm_on_the_scale_of_a_bad_one(inspector):
    good, bad = inspector.predict([part(50), part(50, "stain")])
    assert (good.verdict, good.boxes, good.defect) == ("pass", (), None)
    assert good.heatmap.max() <= good.threshold < bad.heatmap.max() / 2
    assert np.asarray(good.overlay(48, 48))[..., 3].mean() < 10
    red, green, _ = bad.draw(part(50, "chip")).getpixel((67, 29))
    assert red > 140 and green < 60


def test_a_sideways_photo_gets_the_upright_map(tiny):
    inspector = Inspector(tiny, size=SIZE).fit(good_parts(8, size=(128, 64)))
    upright, exif = part(50, "stain", (0.85, 0.25), (128, 64)), Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(file := io.BytesIO(), "PNG", exif=exif)
    heatmap = inspector.predict(file.getvalue()).heatmap
    assert heatmap.shape == (4, 8)
    np.testing.assert_array_equal(heatmap, inspector.predict(upright).heatmap)


def test_a_greater_size_gives_a_finer_map(tiny):
    result = Inspector(tiny, size=96).fit(good_parts(4)).predict(part(50, "stain"))
    assert result.heatmap.shape == (12, 12) and peak_of(result.heatmap) == pytest.approx((0.7, 0.3), abs=0.1)


@given(st.integers(1, 9000), st.integers(1, 900), st.sampled_from([(14, 14, 448), (8, 16, 320), (8, 8, 32)]))
def test_the_tiles_of_any_frame_cover_each_patch_once(width, height, numbers):
    rules = PatchRules(*numbers, [1], [])
    across, down = working_shape(width + 100, height + 100, 2 * rules.side, rules.multiple)
    assert across / down == pytest.approx((width + 100) / (height + 100), rel=0.15)
    total = np.zeros((down // rules.stride, across // rules.stride))
    for tile in tiles_of(across, down, rules):
        top, bottom, left, right = np.array([tile.top, tile.bottom, tile.left, tile.right]) // rules.stride
        assert (tile.bottom - tile.top) * (tile.right - tile.left) <= 2.25 * rules.side**2
        total[top:bottom, left:right] += tile.weights[..., 0]
    np.testing.assert_allclose(total, 1, atol=1e-5)


@pytest.mark.slow
def test_a_strip_keeps_its_detail_and_shows_no_seam(tiny):
    frame = (1280, 64)
    inspector = Inspector(tiny, size=SIZE).fit(good_parts(8, size=frame))
    columns = np.mean([r.heatmap for r in inspector.predict(good_parts(8, 50, size=frame))], axis=(0, 1))
    assert len(columns) > 75 and columns[2:-2].max() < 1.5 * np.median(columns)
    for x in np.linspace(0.4, 0.5, 9):  # across several tiles and their overlaps
        result = inspector.predict(part(60, "stain", (x, 0.5), frame))
        assert result.verdict == "fail" and peak_of(result.heatmap)[0] == pytest.approx(x, abs=0.015)


def test_a_frame_past_the_limit_is_refused(inspector, monkeypatch):
    monkeypatch.setattr("fewclip.runtime.encoder.patch_grid.MAX_PATCHES", 100)
    with pytest.raises(FewclipError, match="past the limit of 100; cut it"):
        inspector.predict(part(0, size=(960, 64)))


def test_regions_are_judged_apart_and_the_rest_is_ignored(tiny):
    regions = {"cap": (0.5, 0, 0.5, 0.5), "foot": (0, 0.5, 1, 0.5)}
    inspector = Inspector(tiny, regions=regions).fit(good_parts())
    result = inspector.predict(part(50, "stain", (0.8, 0.2)))
    assert {name: r.verdict for name, r in result.regions.items()} == {"cap": "fail", "foot": "pass"}
    assert (result.verdict, result.score) == ("fail", result.regions["cap"].score)
    assert peak_of(result.heatmap) == pytest.approx((0.8, 0.2), abs=0.1) and holds(
        result.boxes[0], (0.8, 0.2)
    )
    assert not result.heatmap[: len(result.heatmap) // 2, : result.heatmap.shape[1] // 2].any()
    assert inspector.predict(part(50, "stain", (0.2, 0.2))) == inspector.predict(part(50))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reject": 5}, "reject is 5"),
        ({"reject": 0}, "above 0"),
        ({"reject": float("nan")}, "reject is nan"),
        ({"size": 3}, "from 16 to 4096"),
        ({"regions": [(0, 0, 1, 1)]}, "give each a name"),
        ({"regions": {"cap": (10, 10, 200, 200)}}, "in the region 'cap'"),
        ({"regions": {"cap": (0, 0, 1, 1), "cap ": (0, 0, 1, 1)}}, "two regions are named"),
        ({"regions": {str(i): (0, 0, 1, 1) for i in range(301)}}, "limit of 300"),
        ({"threshold": 0}, "threshold is 0"),
        ({"ignore": (0, 0, 0.5, 0.5)}, "the ignored area 0 is not"),
        ({"align": "no"}, "True or False"),
    ],
)
def test_a_bad_setting_is_named(tiny, keywords, message):
    with pytest.raises(FewclipError, match=message):
        Inspector(tiny, **keywords)
