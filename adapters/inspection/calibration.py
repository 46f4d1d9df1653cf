"""The scale of the scores, and the threshold, from good photos alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewclip.adapters.inspection.bank import Bank, HeldOut, cell_squares, reference, worst_mean
from fewclip.adapters.inspection.memory import Memory
from fewclip.adapters.inspection.scales import COLOURS, PALETTE, SCALES, TEXTURE, joint_cells
from fewclip.base.arrays import Array

#: A scale's distance is the mean of its worst rows: this share of those of a square frame. More forgives
#: one odd patch, and dilutes a small defect. A long strip takes no more rows, and so dilutes nothing.
_WORST = 0.01
_LEAST_DISTANCE = 1e-4  # of a usual photo, where all are the same to the last bit
_LEAST_JOINT, _AMPLE_JOINT = 4, 16  # distinct photos, from which a joint scale counts: see `_measured`
_LEAST_NEAREST = 8  # the same, for one that has no mixtures to fill the gaps between them
# These are logarithms of scores.
_LEAST_TAIL = 0.06  # how much the threshold rises as the rate falls by a factor of e
_BLIND_TAIL = 0.1  # the same, where the photos are too few to show it
_LONE_ALLOWANCE = 0.17  # for nudged parts, which one photo cannot show
_LEAST_DEVIATION, _FENCE = 0.12, 5  # a photo is odd if it scores this many deviations above the usual
_LONG_TAIL = 2 / 3  # of it counts there, for a scale of a few numbers, where good photos stray further
_NUDGED_TAIL, _MOST_NUDGED_TAIL = 0.4, 0.2  # the tail for nudged parts, as a share of what a nudge adds
#: The amounts move with the light and the sensor's noise. So they do not lift the threshold for nudged
#: parts, and are dulled where such a part would score more than this.
_NUDGED_AMOUNTS = 1.65
_SURE = 1.3  # the pixels' own scales are not dulled beyond this score by what lifts the threshold
_ROOM = 1.4, 1.2  # but each may always reach this many times its worst good score, and its worst nudged one
_EVIDENT = 5  # where so many photos lie above the threshold, they set it without a fitted tail


def worst_counts(side: int) -> tuple[int, ...]:
    """For each scale, the rows or cells that decide its distance. `side` is the working size in patches."""
    cells = max(1, joint_cells(side) ** 2 // 32)
    return max(1, round(_WORST * side**2)), 1, cells, cells, 1, 1, 1


def cell_counts(side: int) -> tuple[int, ...]:
    """For each joint scale, its cells along a side."""
    return 0, 0, joint_cells(side), joint_cells(side), 1, 1, 1


def left_out(memory: Memory, shot: int) -> Array:
    """(shots,): a shot's near-duplicates and their nudged copies or, if that is all there is, itself."""
    group: Array = np.repeat(memory.groups == memory.groups[shot // 2], 2)
    return np.arange(len(group)) == shot if group.all() else group


def _held_out(memory: Memory, bank: Bank, worst: int, cells: int) -> Iterator[tuple[int, float]]:
    held_out = HeldOut(bank)
    for shot in np.unique(bank.shots).tolist():
        without = left_out(memory, shot)
        if not bank.scale.joint:
            found = held_out.measure(shot, without, worst)[1]
        elif len(others := bank.rows[~without[bank.shots]]):
            found = cell_squares(
                reference(bank.scale, others).residual(bank.rows[bank.shots == shot][0]), cells
            )
            found = found[1:-1, 1:-1] if shot % 2 and cells > 2 else found  # a nudged copy's rim is made up
        else:
            continue
        if len(found):
            yield shot, worst_mean(found, worst)


def hold_out(memory: Memory, side: int) -> Array:
    """(shots, regions, scales): each shot's distance from the rest, and NaN where it has no rows."""
    distances = np.full((2 * len(memory), len(memory.banks), len(SCALES)), np.nan, np.float32)
    for r, region in enumerate(memory.banks):
        for s, (bank, worst, cells) in enumerate(
            zip(region, worst_counts(side), cell_counts(side), strict=True)
        ):
            for shot, distance in _held_out(memory, bank, worst, cells):
                distances[shot, r, s] = distance
    return distances


def photos_needed(reject: float) -> int:
    """The distinct photos that can bear out a threshold for this rate."""
    return max(2, math.ceil(1 / reject - 1 - 1e-9))


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the held-out distances say."""

    memory: Memory
    distances: Array  # from `hold_out`

    @cached_property
    def firsts(self) -> Array:
        """One photo of each set of near-duplicates, among those that still have rows to be measured by."""
        firsts: Array = np.unique(self.memory.groups)
        return (
            firsts[np.isfinite(self.distances[2 * firsts, :, 0]).all(axis=1)] if len(firsts) > 1 else firsts
        )

    @cached_property
    def _measured(self) -> Array:
        """(regions, scales): whether it counts. A few photos do not show how good parts vary together."""
        known = np.isfinite(self.distances[2 * self.firsts]).sum(axis=0)
        least = [_LEAST_JOINT if scale.mixes else _LEAST_NEAREST for scale in SCALES]
        enough = known >= np.clip(len(self.firsts) / 2, least, _AMPLE_JOINT)
        measured: Array = enough | [not scale.joint for scale in SCALES]
        return measured

    @cached_property
    def gains(self) -> Array:
        """(regions, scales): the factor on a distance, whose scale's power is then its score."""
        if len(self.firsts) > 1:
            ranked = np.sort(np.nan_to_num(self.distances[2 * self.firsts], nan=np.inf), axis=0)
            places = (np.isfinite(ranked).sum(axis=0) - 1) * [0.8 if scale.joint else 0.5 for scale in SCALES]
            pair = np.take_along_axis(ranked, np.array([np.floor(places), np.ceil(places)], int), 0)
            usual = np.nan_to_num(pair.mean(axis=0), posinf=0)
        elif len(self.memory) == 1:  # its nudged copy stands for another part, and each for the other
            usual = np.sqrt(np.nan_to_num(self.distances).prod(axis=0))
        else:  # near-duplicates are too near each other to say, so the farthest shot does
            usual = np.nan_to_num(self.distances).max(axis=0)
        detail = np.maximum(usual[:, :1], _LEAST_DISTANCE)
        usual = np.maximum(usual, detail * [scale.floor for scale in SCALES])
        usual = np.maximum(usual, [scale.least for scale in SCALES])
        lit = np.nan_to_num(self.distances[2 * np.flatnonzero(self.memory.nudged) + 1, :, -1])
        usual[:, -1] = np.maximum(
            usual[:, -1], np.median(lit, axis=0) * SCALES[-1].weight / _NUDGED_AMOUNTS if len(lit) else 0
        )
        weights = [scale.weight ** (1 / scale.power) for scale in SCALES]
        return np.array(self._measured * weights / usual, np.float32)

    @cached_property
    def _by_scale(self) -> Array:
        """(shots, scales): the worst region's score."""
        scores: Array = np.nan_to_num(self.distances * self.gains).max(axis=1) ** [s.power for s in SCALES]
        scores[1::2, -1] = 0
        return scores

    @property
    def scores(self) -> Array:
        """(photos,): each one's score with its near-duplicates held out, over all its regions."""
        return np.asarray(self._by_scale[::2].max(axis=1))

    def _logs(self, shots: Array) -> Array:
        logs: Array = np.log(self._by_scale[shots].max(axis=1, initial=0.1))
        return logs

    @cached_property
    def fence(self) -> float:
        """The score past which a photo is odd: so far out that it says nothing of the usual good part."""
        if len(logs := self._logs(2 * self.firsts)) < 3:
            return math.inf
        middle = float(np.median(logs))
        deviation = max(_LEAST_DEVIATION, 1.48 * float(np.median(abs(logs - middle))))
        return math.exp(middle + _FENCE * deviation * math.sqrt(1 + 8 / len(logs)))

    @cached_property
    def outliers(self) -> Array:
        """(photos,): those that lie beyond the fence."""
        damped = self._by_scale[::2] ** [1 if scale.mixes else _LONG_TAIL for scale in SCALES]
        return np.asarray(damped.max(axis=1) > self.fence)

    @cached_property
    def counted(self) -> Array:
        """The photos that set the threshold, however and whenever they came."""
        counted: Array = self.firsts[~self.outliers[self.firsts]]
        return counted

    def _nudged_level(self) -> float:
        """The logarithm of a nudged part's usual score."""
        nudged = np.intersect1d(np.flatnonzero(self.memory.nudged), self.counted)
        if len(self.firsts) < 2 or not len(nudged):
            return _LONE_ALLOWANCE * (len(self.memory) == 1)
        return float(self._logs(2 * nudged + 1).mean())

    def _level(self, reject: float) -> float:
        """The score that this share of good parts exceed, as they were photographed.

        Above their median, the scores' logarithms are taken to fall off exponentially. The mean excess gives
        the slope, with no one photo counting for more than a few.
        """
        logs = self._logs(2 * self.counted) if len(self.firsts) > 1 else np.zeros(1)
        excess, rarity = np.sort(logs - np.median(logs))[len(logs) // 2 :], math.log(0.5 / reject)
        seen = np.minimum(excess, 3 * np.median(excess) + _LEAST_TAIL).sum()
        tail = max(_LEAST_TAIL, (seen + 2 * _BLIND_TAIL) / (len(excess) + 1))
        level = np.median(logs) + tail * rarity
        if reject * len(logs) >= _EVIDENT:
            level = np.quantile(logs, 1 - reject, method="weibull")
        return math.exp(level)

    def threshold(self, reject: float) -> float:
        """It holds the rate even for parts that are a little moved and relit."""
        nudged = self._nudged_level()
        tail = min(max(_LEAST_TAIL, _NUDGED_TAIL * nudged), _MOST_NUDGED_TAIL)
        return max(self._level(reject), math.exp(nudged + tail * math.log(0.5 / reject)))

    @cached_property
    def final_gains(self) -> Array:
        """For new parts: `gains`, with the pixels' own scales making up for what lifts a usual threshold.

        They are dulled instead where a good photo came near it.
        """
        gains, threshold = self.gains.copy(), self.threshold(0.1)
        held_out = np.nan_to_num(self.distances[2 * self.counted[:, None] + [0, 1]]).max(axis=0)
        for scale in (COLOURS, PALETTE, TEXTURE):
            s = SCALES.index(scale)
            worst = (held_out[..., s] * gains[:, s]) ** scale.power * np.array(_ROOM)[:, None]
            room = worst.max(axis=0, initial=min(_SURE, threshold))
            gains[:, s] *= (threshold / room) ** (1 / scale.power)
        return gains
