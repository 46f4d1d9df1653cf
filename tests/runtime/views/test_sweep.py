from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime.bundle.manifest import ImageRules, PatchRules
from fewclip.runtime.views.sweep import patch_weights, plan_sweep
from tests.cameras import grid

CROP = ImageRules(224, 224, None, "down", "bicubic", [], [])
VIT = PatchRules(stride=16, multiple=16, side=224, widths=[8], reference=[])
RESNET = replace(VIT, stride=8, side=320)
CORNER = [(x / 3, 0.6 + y / 3, w / 3, h / 3) for x, y, w, h in grid(8, 5).values()]


@pytest.mark.parametrize("patches", [VIT, RESNET], ids=["vit", "resnet"])
@pytest.mark.parametrize("boxes", [CORNER, list(grid(20, 15).values())], ids=["40 in a corner", "300"])
def test_a_region_is_the_mean_of_its_middle_in_a_fraction_of_the_pixels(patches, boxes):
    sweep = plan_sweep(boxes, 16 / 9, CROP, patches)
    assert len(sweep.tiles(boxes)) * sweep.width * sweep.height < len(boxes) * 224**2 / 5
    # Each pixel's colour is its place, so a mean is a centre. The last boxes lie outside the first cells.
    y, x = np.mgrid[:720, :1280]
    frame = Image.fromarray(np.dstack([x / 5, y / 3, 0 * x]).astype(np.uint8))
    asked = [*boxes, (0.9, 0, 0.1, 0.1), (0.2, 0.3, 0.7, 0.4), (0.5, 0.5, 1e-30, 1e-30)]
    shape = sweep.height // patches.stride, patches.stride, sweep.width // patches.stride, patches.stride, 3
    grids = [pixels.reshape(shape).mean(axis=(1, 3)).reshape(-1, 3) for pixels in sweep.pixels(frame, asked)]
    means = sum(patch_weights(tile) @ grid for tile, grid in zip(sweep.tiles(asked), grids, strict=True))
    centres = [(x + w / 2, y + h / 2) for x, y, w, h in asked]
    np.testing.assert_allclose(means[:, :2] / (256, 240), centres, atol=0.015)


def test_few_or_scattered_regions_are_read_as_crops():
    assert plan_sweep(list(grid(3, 3).values()), 16 / 9, CROP, RESNET) is None
    specks = [(x, y, 0.01, 0.01) for x, y, _, _ in grid(4, 3).values()]
    assert plan_sweep(specks, 16 / 9, CROP, RESNET) is None
