"""The scale of the scores, and the threshold, from good photos alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewclip.adapters.inspection.bank import HeldOut, worst_mean
from fewclip.adapters.inspection.memory import Memory
from fewclip.adapters.inspection.scales import SCALES
from fewclip.base.arrays import Array

#: A scale's distance is the mean of its worst rows: this share of those of a square frame. More forgives
#: one odd patch, and dilutes a small defect. A long strip takes no more rows, and so dilutes nothing.
_WORST = 0.01
_LEAST_DISTANCE = 1e-4  # of a usual photo, where all are the same to the last bit
_LEAST_TAIL = 0.1  # how much the threshold rises for each factor of e that the rate lies beyond the photos
#: Nudged parts may fail this many times as often. Less passes more of them, and more defects.
_NUDGED_RATE = 2.5
_LONE_ALLOWANCE = 0.25  # one photo cannot show it. Less fails good parts, and more passes defects.
_LEAST_OUTLIER = 1.25  # times the usual score


def worst_counts(side: int) -> tuple[int, ...]:
    """For each scale, the rows that decide its distance. `side` is the working size in patches."""
    return max(1, round(_WORST * side**2)), 1, 1


def left_out(memory: Memory, shot: int) -> Array:
    """(shots,): a shot's near-duplicates and their nudged copies or, if that is all there is, itself."""
    group: Array = np.repeat(memory.groups == memory.groups[shot // 2], 2)
    return np.arange(len(group)) == shot if group.all() else group


def hold_out(memory: Memory, side: int) -> Array:
    """(shots, regions, scales): each shot's distance from the rest, and NaN where there is no such shot."""
    distances = np.full((2 * len(memory), len(memory.banks), len(SCALES)), np.nan, np.float32)
    for r, region in enumerate(memory.banks):
        for s, (bank, worst) in enumerate(zip(region, worst_counts(side), strict=True)):
            held_out = HeldOut(bank)
            for shot in np.unique(bank.shots).tolist():
                if len(found := held_out.measure(shot, left_out(memory, shot), worst)[1]):
                    distances[shot, r, s] = worst_mean(found, worst)
    return distances


def photos_needed(reject: float) -> int:
    """The distinct photos from which a threshold for this rate can be read, and not extrapolated."""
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
    def gains(self) -> Array:
        """(regions, scales): the factor from a distance to a score, which is 1 for usual patches."""
        if len(self.firsts) > 1:
            finite = np.ma.masked_invalid(self.distances[2 * self.firsts])
            usual = np.ma.median(finite, axis=0).filled(0)  # type: ignore[no-untyped-call, unused-ignore]
        elif len(self.memory) == 1:  # its nudged copy stands for another part, and each for the other
            usual = np.sqrt(np.nan_to_num(self.distances).prod(axis=0))
        else:  # near-duplicates are too near each other to say, so the farthest shot does
            usual = np.nan_to_num(self.distances).max(axis=0)
        detail = np.maximum(usual[:, :1], _LEAST_DISTANCE)
        usual = np.maximum(usual, detail * [scale.floor for scale in SCALES])
        return np.array([scale.weight for scale in SCALES] / usual, np.float32)

    @cached_property
    def _shot_scores(self) -> Array:
        scores: Array = np.nan_to_num(self.distances * self.gains).max(axis=(1, 2)).astype(float)
        return scores

    @property
    def scores(self) -> Array:
        """(photos,): each one's score with its near-duplicates held out, over all its regions."""
        return self._shot_scores[::2]

    @cached_property
    def fence(self) -> float:
        """Tukey's: the score past which a good photo looks defective."""
        if len(self.firsts) < 3:
            return math.inf
        low, middle, high = np.quantile(self.scores[self.firsts], [0.25, 0.5, 0.75], method="lower")
        return float(max(high + 1.5 * (high - low), _LEAST_OUTLIER * middle))

    @cached_property
    def outliers(self) -> Array:
        """(photos,): those that lie beyond the fence."""
        return self.scores > self.fence

    @cached_property
    def counted(self) -> Array:
        """The photos that set the threshold.

        An outlier that was added after the fit is a correction, and no sample of the line. Counted, it would
        lift the threshold to its own score, and defects would pass.
        """
        fitted = self.scores[~self.memory.added].max(initial=0)
        corrections = self.memory.added & self.outliers & (self.scores > fitted)
        counted: Array = self.firsts[~corrections[self.firsts]]
        return counted

    @cached_property
    def allowance(self) -> float:
        """What a slight shift and change of light add to a score, if the photos themselves show none."""
        nudged = np.intersect1d(np.flatnonzero(self.memory.nudged), self.counted)
        if len(self.memory) == 1:
            return _LONE_ALLOWANCE
        if len(self.firsts) < 2 or not len(nudged):
            return 0.0
        return max(0.0, float(np.median(self._shot_scores[2 * nudged + 1] - self.scores[nudged])))

    def _level(self, rate: float) -> float:
        """The k-th greatest of n held-out scores fails k / (n + 1) of good parts.

        Past the greatest, their tail is taken to be exponential.
        """
        scores = self.scores[self.counted] if len(self.firsts) > 1 else np.ones(1)
        tail = max(_LEAST_TAIL, float(np.mean(scores[scores >= np.median(scores)] - np.median(scores))))
        beyond = max(0.0, -math.log(rate * (len(scores) + 1)))
        quantile = float(np.quantile(scores, max(0.0, 1 - rate), method="weibull"))
        return max(quantile, _LEAST_TAIL) + tail * beyond

    def threshold(self, reject: float) -> float:
        """It holds the rate for parts as they were photographed, and a looser one for nudged parts."""
        return max(self._level(reject), self._level(_NUDGED_RATE * reject) + self.allowance)
