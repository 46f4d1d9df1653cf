"""A frame's working shape, and the overlapping tiles in which a large one goes through the tower."""

import math
from dataclasses import dataclass

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.bundle.manifest import PatchRules

#: A frame up to this many times as long as it is wide has the area of size x size. A longer one keeps that
#: one's shorter side, and so its detail.
LONGEST_ASPECT = 2
# In the tower's default sides. Attention costs the square of a pass's area, and an overlap is run twice.
_ONE_PASS, _TILE, _OVERLAP = 2.25, 1.5, 0.5


def working_shape(width: int, height: int, size: int, multiple: int) -> tuple[int, int]:
    """The (width, height) at which a frame is inspected."""
    scale = size / min(math.sqrt(width * height), min(width, height) * math.sqrt(LONGEST_ASPECT))
    across, down = (max(1, math.floor(side * scale / multiple + 0.5)) * multiple for side in (width, height))
    return across, down


@dataclass(frozen=True, eq=False)
class Tile:
    """Its edges are in pixels."""

    top: int
    bottom: int
    left: int
    right: int
    weights: Array  # (rows, columns, 1): its share of each of its patches


def _spans(length: int, rules: PatchRules) -> list[tuple[int, int, Array]]:
    """Along one axis: each tile's start, end and weights. A patch near a cut has lost its surroundings, so
    the outer quarter of an overlap counts for nothing, and its middle fades from one tile to the next."""
    step, overlap = rules.multiple, _OVERLAP * rules.side
    longest = max(step, int(_TILE * rules.side) // step * step)
    count = max(1, math.ceil((length - overlap) / (longest - overlap)))
    tile = min(length, math.ceil((length + (count - 1) * overlap) / count / step) * step)
    starts = [round(place) * step for place in np.linspace(0, (length - tile) // step, count).tolist()]
    centres, total, spans = np.arange(tile // rules.stride) + 0.5, np.zeros(length // rules.stride), []
    for start in starts:
        before = centres if start else np.inf
        after = centres[::-1] if start + tile < length else np.inf
        inside = np.minimum(before, after) * rules.stride / overlap * np.ones_like(centres)
        weights = np.clip(2 * inside - 0.5, 1e-6, 1)
        total[start // rules.stride :][: len(weights)] += weights
        spans.append((start, start + tile, weights))
    return [(start, end, w / total[start // rules.stride : end // rules.stride]) for start, end, w in spans]


def tiles_of(width: int, height: int, rules: PatchRules) -> list[Tile]:
    """Tiles of one shape, whose weights add up to 1 on each patch of a frame at its working shape."""
    if max(width, height) <= _ONE_PASS * rules.side and width * height <= _ONE_PASS * rules.side**2:
        return [
            Tile(0, height, 0, width, np.ones((height // rules.stride, width // rules.stride, 1), np.float32))
        ]
    return [
        Tile(top, bottom, left, right, np.outer(down, across).astype(np.float32)[..., None])
        for top, bottom, down in _spans(height, rules)
        for left, right, across in _spans(width, rules)
    ]
