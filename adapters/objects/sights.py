"""The grids of patches that are kept of the taught frames, and how they keep to a budget."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewclip.adapters.objects.boxes import Boxes, centres
from fewclip.base.arrays import Array

BUDGET = 28_000_000  # bytes, for all frames
#: A unit vector's coordinates are kept as int8, in steps of one over this. Few of them reach a half.
STEPS = 254
_LEAST = 16 * 16  # patches, which every frame keeps
_NEWEST, _FAVOUR = 8, 8  # so many frames keep so many times as much, as they are the latest corrections


class Sight(NamedTuple):
    """The patches of a frame, or of a part of it."""

    grid: Array  # int8 (rows, columns, width)
    window: tuple[float, ...]  # x, y, width and height in fractions of the frame. A negative width mirrors

    @classmethod
    def of(cls, patches: Array, window: tuple[float, ...] = (0, 0, 1, 1)) -> "Sight":
        """From unit vectors."""
        return cls(np.clip(np.rint(patches * STEPS), -127, 127).astype(np.int8), window)

    def placed(self, boxes: Boxes) -> Array:
        """(n, 4): the frame's boxes, in this grid's patches."""
        boxes, scale = np.reshape(boxes, (-1, 4)), np.divide(self.grid.shape[1::-1], self.window[2:])
        sizes = boxes[:, 2:] * abs(scale)
        return np.concatenate([(centres(boxes) - self.window[:2]) * scale - sizes / 2, sizes], axis=1)

    def in_frame(self, boxes: Array) -> Array:
        """The reverse of `placed`, for a sight that is not mirrored."""
        scale = np.tile(np.divide(self.window[2:], self.grid.shape[1::-1]), 2)
        fractions: Array = boxes * scale + (*self.window[:2], 0, 0)
        return fractions

    def cropped(self, patches: float, boxes: Boxes) -> "Sight":
        """The part of so many patches with the most objects or, without any, with the most to see."""
        rows, columns, _ = self.grid.shape
        if rows * columns <= patches:
            return self
        down = min(rows, max(int(math.sqrt(patches)), int(patches / columns)))
        across = min(columns, int(patches / down))
        worth = abs(self.grid - self.grid.mean(axis=(0, 1), dtype=np.float32)).mean(axis=2)
        worth /= worth.sum() + 1
        x, y = centres(self.placed(boxes)).T
        worth += np.histogram2d(y, x, (np.arange(rows + 1), np.arange(columns + 1)))[0]
        sums = sliding_window_view(sliding_window_view(worth, down, 0).sum(axis=2), across, 1).sum(axis=2)
        top, left = np.unravel_index(sums.argmax(), sums.shape)
        window = self.in_frame(np.array([[left, top, across, down]]))[0].tolist()
        return Sight(self.grid[top : top + down, left : left + across].copy(), tuple(window))


def thinned(frames: Sequence[tuple[tuple[Sight, ...], Boxes]]) -> list[tuple[Sight, ...]]:
    """From each frame's sights and boxes. Past the budget the oldest copies go, and then frames shrink."""
    kept = [sights for sights, _ in frames]
    excess = sum(sight.grid.size for sights in kept for sight in sights) - BUDGET
    for index, (first, *copies) in enumerate(kept):
        if excess <= 0:
            return kept
        kept[index], excess = (first,), excess - sum(copy.grid.size for copy in copies)
    width = kept[0][0].grid.shape[2]
    counts = np.array([sights[0].grid.size // width for sights in kept])
    shares, most = np.where(np.arange(len(kept)) < len(kept) - _NEWEST, 1, _FAVOUR), float(2**20)
    while most > _LEAST and np.minimum(counts, shares * most).sum() * width > BUDGET:
        most = max(_LEAST, most * 0.8)
    pairs = zip(frames, shares.tolist(), strict=True)
    return [(sights[0].cropped(share * most, boxes),) for (sights, boxes), share in pairs]
