"""What random weights cannot show, on drawn boards."""

import pytest
from PIL import ImageChops, ImageEnhance

from benchmarks.inspection_scenes import FAULTS, board, substream
from fewclip.runtime import Inspector
from tests.parts import quiet

pytestmark = [quiet, pytest.mark.real]


def verdicts(inspector, images):
    return [result.verdict for result in inspector.predict(images)]


def test_a_wrong_arrangement_fails_and_a_slight_shift_and_change_of_light_pass(real):
    inspector = Inspector(real).fit([board([0, i]) for i in range(8)])
    assert verdicts(inspector, [board([1, i], fault) for i, fault in enumerate(FAULTS)]) == ["fail"] * 4
    moved = [ImageChops.offset(board([2, i]), 5 * sign, -4 * sign) for i, sign in enumerate((1, -1))]
    relit = [ImageEnhance.Brightness(image).enhance(light) for image in moved for light in (0.9, 1.1)]
    assert verdicts(inspector, relit) == ["pass"] * 4


def test_a_substream_gives_the_verdicts_of_the_stills(real):
    inspector = Inspector(real).fit([board([0, i]).resize((1280, 720)) for i in range(8)])
    stills = [board([1, i], fault).resize((1280, 720)) for i, fault in enumerate([None] * 4 + [*FAULTS])]
    assert verdicts(inspector, [substream(still) for still in stills]) == ["pass"] * 4 + ["fail"] * 4


def test_one_photo_is_enough_to_start(real):
    inspector, stained = Inspector(real, 0.1).fit([board(0)]), board(1)
    stained.paste("red", (150, 150, 200, 200))
    assert verdicts(inspector, [board(1), stained]) == ["pass", "fail"]
