"""A view's score and its heat map, and what taught defects add to both."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fewclip.adapters.inspection.bank import (
    HeldOut,
    Index,
    cell_squares,
    distances_between,
    reference,
    worst_mean,
)
from fewclip.adapters.inspection.calibration import Calibration, cell_counts, left_out, worst_counts
from fewclip.adapters.inspection.scales import SCALES, TINY, View, unit
from fewclip.base.arrays import Array

SHARPNESS = 4  # the power of its distance by which a patch or a scale counts in the look of a defect
#: A patch that lies d from a taught defect's and g from the good ones counts REACH / (d / g + SPREAD) times.
#: So however plain the defect was, it does not lift a patch that is much nearer to the good ones.
REACH, SPREAD = 1.25, 0.1
#: A defect is taught at the scales where it scores this share of its most. At the rest it looks like a good
#: part, and would make good parts fail.
_SHOWING = 0.75
#: Few photos show few of a good surface's looks. With fewer than this, a patch is forgiven this share of its
#: distance from them by recurring elsewhere in its own frame, which a local defect does not.
_FEW_PHOTOS, RECURRING = 4, 0.5
_MOST_RECURRING = 4096  # patches, all of whose pairs are compared
_JOINT = [s for s, scale in enumerate(SCALES) if scale.joint]
_STRESSED = [0, *_JOINT]  # the scales that a taught defect can stress: all but the layout
#: The scales whose faults show in no patch, and which so have their own part of a look.
UNSEEN = [s for s, scale in enumerate(SCALES) if not scale.mixes]


@dataclass(frozen=True, eq=False)
class Defect:
    """What is kept of a defective photo: the region that was worst."""

    region: int
    score: float  # before it was taught
    shows: Array  # (scales,) bool: those at which its like is stressed
    look: Array  # by which it is named
    patches: Array  # (k, width) float16: the worst ones, which count in every region
    joint: Array  # float16: its joint scales' rows, end to end


@dataclass(frozen=True, eq=False)
class Finding:
    """One region of one photo."""

    score: float
    heat: Array  # (rows, columns) in the score's units; its peak is the score
    view: View
    nearest: Array  # (rows, columns): the index's nearest point to each patch
    scores: dict[int, float]  # by scale, of those that count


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


def _emphasis(shares: Array) -> Array:
    """From d / g. It is at least 1, so that what is unlike every taught defect scores as before."""
    factors: Array = np.maximum(1, REACH / (shares + SPREAD))
    return factors


@lru_cache(4)
def neighbours(rows: int, columns: int, side: int) -> Array:
    """(patches, patches): the pairs that lie so near that one defect may cover both."""
    down, across = (
        abs(np.arange(count)[:, None] - np.arange(count)) <= max(1, side // 5) for count in (rows, columns)
    )
    return np.kron(down, across)


class Scorer:
    """For each region and scale, what stands for the good rows, and the taught defects' rows."""

    def __init__(self, calibration: Calibration, side: int, threads: int = 1) -> None:
        self.calibration, self.worst, self.cells = calibration, worst_counts(side), cell_counts(side)
        self.looked_at = 4 * self.worst[0]  # the patches that make up the look of a defect
        banks, gains = calibration.memory.banks, calibration.gains
        self.indexes = [[Index(bank, threads) for bank in region[: _JOINT[0]]] for region in banks]
        self.references = [
            {s: reference(SCALES[s], region[s].rows) for s in _JOINT if gains[r, s]}
            for r, region in enumerate(banks)
        ]
        self.side, self.bad_patches = side, np.zeros(0)
        #: By region and scale: the residuals of the defects that were taught there.
        self.bad_residuals: dict[tuple[int, int], list[Array]] = {}

    def knowing(self, defects: Iterable[Defect]) -> "Scorer":
        """A twin that stresses whatever is like these defects."""
        twin, taught = copy.copy(self), [defect for defect in defects if defect.shows.any()]
        if patches := [defect.patches for defect in taught if defect.shows[0]]:
            twin.bad_patches = np.concatenate(patches, dtype=np.float32)
        twin.bad_residuals = {}
        for defect in taught:
            widths = [bank.rows.shape[1] for bank in self.calibration.memory.banks[defect.region]]
            rows = dict(zip(_JOINT, np.split(defect.joint, np.cumsum(widths[_JOINT[0] : -1])), strict=True))
            for s, good in self.references[defect.region].items():
                if defect.shows[s]:
                    twin.bad_residuals.setdefault((defect.region, s), []).append(good.residual(rows[s]))
        return twin

    def _joint_distances(self, region: int, s: int, grid: Array) -> Array:
        residual = self.references[region][s].residual(grid.ravel())
        apart = [np.square(residual - bad).sum() for bad in self.bad_residuals.get((region, s), ())]
        emphasis = _emphasis(min(apart, default=np.inf) / (np.square(residual).sum() + TINY))
        distances: Array = cell_squares(residual, self.cells[s]) * emphasis
        return distances

    def forgives(self, patches: int) -> bool:
        """Whether, in a grid of so many, those that recur count for less."""
        return len(self.calibration.firsts) < _FEW_PHOTOS and patches <= _MOST_RECURRING

    def find(self, region: int, view: View) -> Finding:
        (detail, nearest), (layout, _) = map(Index.search, self.indexes[region], view)
        patches, factors = view.detail.reshape(detail.size, -1), np.ones(detail.size, np.float32)
        if len(self.bad_patches):
            apart = distances_between(patches, self.bad_patches).min(axis=1)
            factors = _emphasis(apart / (detail.ravel() + TINY))
        if self.forgives(detail.size):
            own = np.where(neighbours(*detail.shape, self.side), 2, distances_between(patches, patches))
            detail = detail - RECURRING * np.maximum(detail - own.min(axis=1).reshape(detail.shape), 0)
        detail = detail * factors.reshape(detail.shape)
        distances = {0: detail, 1: layout} | {
            s: self._joint_distances(region, s, view[s]) for s in self.references[region]
        }
        maps = {s: grid * self.calibration.final_gains[region, s] for s, grid in distances.items()}
        scores = {s: worst_mean(grid, self.worst[s]) ** SCALES[s].power for s, grid in maps.items()}
        heats = [
            stretched(grid ** SCALES[s].power, detail.shape) for s, grid in maps.items() if self.cells[s] != 1
        ]
        score = max(scores.values())
        return Finding(score, peaking_at(np.max(heats, axis=0), score, self.worst[0]), view, nearest, scores)

    def defect(self, region: int, finding: Finding) -> Defect:
        """What to keep, so that parts like this one fail and get its name."""
        distances, view = self.indexes[region][0].search(finding.view.detail)[0], finding.view
        worst = np.argsort(-distances, axis=None)[: max(1, self.worst[0] // 2)]
        patches = view.detail.reshape(distances.size, -1)[worst]
        joint = np.concatenate([view[s].ravel() for s in _JOINT], dtype=np.float16)
        scores = np.array([finding.scores.get(s, 0) * (s in _STRESSED) for s in range(len(SCALES))])
        shows, look = scores >= _SHOWING * scores.max(), self.look(region, finding)
        return Defect(region, finding.score, shows, look, patches.astype(np.float16), joint)

    def look(self, region: int, finding: Finding) -> Array:
        """A unit vector of a defect: its worst patches, and how they differ from the nearest good ones.

        A fault of the palette or the texture has its worst patches anywhere. It is known by its residual.
        """
        worst = np.argsort(-finding.heat, axis=None)[: self.looked_at]
        weights = (finding.heat.ravel()[worst] / (finding.score + TINY))[:, None] ** SHARPNESS
        patches = finding.view.detail.reshape(finding.heat.size, -1)[worst]
        nearest = self.indexes[region][0].points[finding.nearest.ravel()[worst], :-1]
        parts = [unit((weights * rows).sum(axis=0)) for rows in (patches, patches - nearest)]
        shares = {s: (score / (finding.score + TINY)) ** SHARPNESS for s, score in finding.scores.items()}
        parts = [unit(np.concatenate(parts)) * max(share for s, share in shares.items() if s not in UNSEEN)]
        for s in UNSEEN:
            row, good = finding.view[s].ravel(), self.references[region].get(s)
            parts.append(unit(good.residual(row)) * shares[s] if good else 0 * row)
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
