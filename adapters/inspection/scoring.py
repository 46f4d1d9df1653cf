"""A view's score, its heat map, and what its defect looks like."""

from dataclasses import dataclass

import numpy as np

from fewclip.adapters.inspection.bank import HeldOut, Index, worst_mean
from fewclip.adapters.inspection.calibration import Calibration, left_out, worst_counts
from fewclip.adapters.inspection.scales import TINY, View, unit
from fewclip.base.arrays import Array

SHARPNESS = 4  # the power of its distance by which a patch counts in the look of a defect


@dataclass(frozen=True, eq=False)
class Finding:
    """One region of one photo."""

    score: float
    heat: Array  # (rows, columns) in the score's units; its peak is the score
    view: View
    nearest: Array  # (rows, columns): the index's nearest point to each patch


def _stretched_rows(grid: Array, count: int) -> Array:
    at = np.clip((np.arange(count) + 0.5) * len(grid) / count - 0.5, 0, len(grid) - 1)
    below = at.astype(int)
    share = (at - below).astype(np.float32)[:, None]
    rows: Array = grid[below] * (1 - share) + grid[np.minimum(below + 1, len(grid) - 1)] * share
    return rows


def stretched(grid: Array, shape: tuple[int, ...]) -> Array:
    """A 2-D grid at another shape, by linear interpolation between the centres of its cells."""
    return _stretched_rows(_stretched_rows(grid, shape[0]).T, shape[1]).T


def stretching(before: int, after: int) -> Array:
    """(after, before): what `stretched` does along one axis, as a matrix."""
    return _stretched_rows(np.eye(before, dtype=np.float32), after)


def peaking_at(heat: Array, score: float, worst: int) -> Array:
    """The map with its peak at the score, so that a part fails exactly where its map passes the threshold.

    A score is a mean over the worst patches, so only those are lowered. Where the whole is what is wrong, all
    of the map rises.
    """
    count = min(worst, heat.size)
    peak, knee = float(heat.max()), min(float(np.partition(heat, -count, axis=None)[-count]), score)
    lowered = knee + (heat - knee) * min(1.0, (score - knee) / (peak - knee + TINY))
    matched: Array = np.minimum(heat, lowered) + max(0.0, score - peak)
    return matched.astype(np.float32)


class Scorer:
    """The indexes of all regions and scales."""

    def __init__(self, calibration: Calibration, side: int, threads: int = 1) -> None:
        self.calibration, self.worst = calibration, worst_counts(side)
        self.looked_at = 4 * self.worst[0]  # the patches that make up the look of a defect
        self.indexes = [[Index(bank, threads) for bank in region] for region in calibration.memory.banks]

    def find(self, region: int, view: View) -> Finding:
        found = [index.search(grid) for index, grid in zip(self.indexes[region], view, strict=True)]
        maps = [
            distances * gain
            for (distances, _), gain in zip(found, self.calibration.gains[region], strict=True)
        ]
        score = max(map(worst_mean, maps, self.worst))
        heat = np.maximum(maps[0], stretched(maps[1], maps[0].shape))
        return Finding(score, peaking_at(heat, score, self.worst[0]), view, found[0][1])

    def look(self, region: int, finding: Finding) -> Array:
        """A unit vector of a defect: its worst patches, and how they differ from the nearest good ones."""
        worst = np.argsort(-finding.heat, axis=None)[: self.looked_at]
        weights = (finding.heat.ravel()[worst] / (finding.score + TINY))[:, None] ** SHARPNESS
        patches = finding.view.detail.reshape(finding.heat.size, -1)[worst]
        nearest = self.indexes[region][0].points[finding.nearest.ravel()[worst]]
        parts = [unit((weights * rows).sum(axis=0)) for rows in (patches, patches - nearest)]
        return unit(np.concatenate(parts))

    def held_out_heat(self, region: int, photo: int) -> Array:
        """A good photo's map against the other photos, from those of its patches that were kept."""
        memory = self.calibration.memory
        heat = np.zeros(shape := memory.shapes[photo, region], np.float32)
        for bank, gain in zip(memory.banks[region][:2], self.calibration.gains[region], strict=False):
            rows, distances = HeldOut(bank).measure(2 * photo, left_out(memory, 2 * photo))
            cells = np.minimum((bank.places[rows] * shape).astype(int), shape - 1)
            np.maximum.at(heat, tuple(cells.T), distances * gain)
        return heat


def mean_looks(looks: Array, names: list[str]) -> tuple[list[str], Array]:
    """Each distinct name, and the unit mean of its looks. `looks` has a row for each of `names`."""
    distinct = list(dict.fromkeys(names))
    sums = [looks[[name == other for other in names]].sum(axis=0) for name in distinct]
    return distinct, unit(np.stack(sums))
