"""Many small regions from one pass of the tower: each is the mean of the patches in its middle."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fewclip.adapters.sphere import normalise
from fewclip.base.arrays import Array
from fewclip.runtime.bundle.manifest import ImageRules, PatchRules
from fewclip.runtime.views.regions import WHOLE_FRAME, Box, cut, squashed

_MANY = 10  # regions. Fewer are cheap enough as crops, which see more detail and can use class names.
_ACROSS = (3.5, 2.5)  # of the tower's coarsest patches, across a middling region: wanted, and the least
_LEAST_COST, _MOST_COST = 1 / 7, 1 / 2  # of the pixels that a crop for each region would take
_MIDDLE = 0.7  # of a box's sides. Its rim shows its neighbours.
# A tile's longest side, in the tower's own. Attention costs the square of the area, and does worse far from
# the size at which it was trained. Convolutions only lose by each seam.
_LONGEST_FOR_ATTENTION, _LONGEST_FOR_CONVOLUTIONS = 1.15, 2.5

#: A part of the frame, and each region's weights for its (n, rows) and its (n, columns) of patches.
Tile = tuple[Box, Array, Array]


@dataclass(frozen=True)
class Sweep:
    """A grid of cells over the frame. Those that hold a region go through the tower, as tiles of one size.

    The first examples fix it, so a box is read alike whichever others are asked about with it.
    """

    cell: Box  # any one of them
    width: int  # of a tile, in pixels
    height: int
    stride: int  # pixels from one patch to the next

    def tiles(self, boxes: Sequence[Box | None]) -> list[Tile]:
        """Those that the boxes touch."""
        (x, y, across, down), given = self.cell, np.array([box or WHOLE_FRAME for box in boxes])
        columns = _spans(x, across, self.width // self.stride, given[:, 0], given[:, 2])
        rows = _spans(y, down, self.height // self.stride, given[:, 1], given[:, 3])
        return [
            ((left, top, across, down), by_row, by_column)
            for top, by_row in rows
            for left, by_column in columns
            if (by_row.any(axis=1) & by_column.any(axis=1)).any()
        ]

    def pixels(self, frame: Image.Image, boxes: Sequence[Box | None]) -> Array:
        """uint8 (tiles, height, width, 3)."""
        return np.stack(
            [squashed(cut(frame, box), self.width, self.height) for box, _, _ in self.tiles(boxes)]
        )


def _spans(
    origin: float, side: float, count: int, starts: Array, lengths: Array
) -> list[tuple[float, Array]]:
    """Along one axis: where each tile starts, and the share of each box's middle in its `count` patches."""
    low = (starts + lengths * (1 - _MIDDLE) / 2)[:, None]
    high, spans = low + np.maximum(_MIDDLE * lengths[:, None], 1e-9), []
    for cell in range(math.floor((low.min() - origin) / side), math.floor((high.max() - origin) / side) + 1):
        first = origin + cell * side
        start = min(max(first, 0.0), 1 - side)  # a cell may overhang the frame, and its tile may not
        edges = np.clip(start + side * np.arange(count + 1) / count, first, first + side)
        shared = np.maximum(np.minimum(edges[1:], high) - np.maximum(edges[:-1], low), 0)
        spans.append((start, (shared / (high - low)).astype(np.float32)))
    return spans


def plan_sweep(boxes: Sequence[Box], aspect: float, crop: ImageRules, patches: PatchRules) -> Sweep | None:
    """For these regions in frames of this width over height. None if a crop for each is the better way."""
    if len(boxes) < _MANY:
        return None
    given, step = np.array(boxes), patches.multiple
    margin = np.median(given[:, 2:], axis=0) / 4  # what lies around a region tells about it too
    low = np.maximum(given[:, :2].min(axis=0) - margin, 0)
    hull = np.minimum((given[:, :2] + given[:, 2:]).max(axis=0) + margin, 1) - low
    as_crops = len(boxes) * crop.width * crop.height
    convolves = patches.stride < step
    longest = patches.side / step * (_LONGEST_FOR_CONVOLUTIONS if convolves else _LONGEST_FOR_ATTENTION)
    for across in _ACROSS:
        wanted = (across * step) ** 2 / np.median(given[:, 2:].prod(axis=1))  # pixels in the whole frame
        area = max(wanted, _LEAST_COST * as_crops / hull.prod())
        lengths = hull * np.sqrt([area * aspect, area / aspect]) / step  # in patches
        if (counts := np.ceil(lengths / longest)).prod() > len(boxes):
            continue
        width, height = (step * max(2, round(length)) for length in (lengths / counts).tolist())
        sweep = Sweep((*low.tolist(), *(hull / counts).tolist()), width, height, patches.stride)
        if len(sweep.tiles(boxes)) * width * height <= _MOST_COST * as_crops:
            return sweep
    return None


def patch_weights(tile: Tile) -> Array:
    """(n, rows * columns): each region's weight for each patch of a tile."""
    _, by_row, by_column = tile
    weights: Array = (by_row[:, :, None] * by_column[:, None]).reshape(len(by_row), -1)
    return weights


def region_vectors(tiles: Sequence[Tile], grids: Iterable[Array]) -> Array:
    """(n, width) unit vectors, from each tile's (rows, columns, width) patches."""
    units = (
        (tile, normalise(grid.reshape(-1, grid.shape[2]))) for tile, grid in zip(tiles, grids, strict=True)
    )
    return normalise(np.sum([patch_weights(tile) @ patches for tile, patches in units], axis=0))
