import numpy as np
import pytest
from PIL import Image

from fewclip.base.errors import FewclipError
from fewclip.runtime.views.regions import (
    GREEN,
    MAX_REGIONS,
    Mark,
    check_regions,
    class_colour,
    draw_boxes,
    region_named,
)

BOX = (0.25, 0.5, 0.5, 0.25)


def test_regions_keep_their_order_and_get_clean_names():
    regions = check_regions({" z ": ["0.25", "0.5", "0.5", "0.25"], "cafe\u0301": BOX})
    assert list(regions.items()) == [("z", BOX), ("caf\xe9", BOX)]
    assert region_named(regions, "cafe\u0301 ") == "caf\xe9"
    assert len(check_regions({f"bay {n}": BOX for n in range(300)})) == 300


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ([BOX], "give each a name"),
        ({"a": None}, "in the region 'a'"),
        ({"a": (10, 10, 50, 50)}, "fractions"),
        ({"a": (0, 0, float("nan"), 1)}, "inside the frame"),
        ({"a": BOX, " a": BOX}, "two regions"),
        ({str(n): BOX for n in range(MAX_REGIONS + 1)}, "past the limit"),
    ],
)
def test_bad_regions_are_refused(regions, message):
    with pytest.raises(FewclipError, match=message):
        check_regions(regions)


def test_a_region_that_is_not_there_is_named_with_those_that_are():
    with pytest.raises(FewclipError, match="no region 'b'; name one of 'a'"):
        region_named({"a": BOX}, "b")
    with pytest.raises(FewclipError, match="has no regions"):
        region_named({}, "b")


def test_boxes_are_drawn_on_a_copy_where_they_lie():
    image = Image.new("RGB", (400, 200))
    shown = np.asarray(draw_boxes(image, [Mark(BOX, "bay 1\nempty", GREEN)]))
    rows, columns = np.nonzero(shown.any(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (100, 100, 299, 149)
    assert tuple(shown[149, 299]) == GREEN and shown[100:125, 100:140, 0].max() > 200  # white letters
    assert not np.asarray(image).any()
    assert draw_boxes(Image.new("L", (1, 1)), [Mark(BOX, "x" * 999)]).size == (1, 1)
    assert len({class_colour(n) for n in range(20)}) == 20
