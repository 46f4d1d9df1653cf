"""Estimate accuracy from the examples alone, and tell whether one set of features is as good as another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.model import Model
from fewclip.base.arrays import Array

#: Distinct photos in each class, below which a tie between two towers says too little.
ENOUGH_PHOTOS = 8
_TOLERANCE = 0.01  # of accuracy that a quicker tower may give up
_MOST_TESTED = 2000  # time, against a sampling error of about a point
_Z = 1.96  # a 95% interval


@dataclass(frozen=True)
class Estimate:
    """From holding each example out, with its scene. Every class counts alike."""

    accuracy: float
    low: float
    high: float
    expected: float  # the mean probability of the true class, which moves before the accuracy does
    enough: bool  # whether each class has `ENOUGH_PHOTOS`

    @property
    def merit(self) -> float:
        """What choices are ranked by. A few photos' accuracy alone ties too often."""
        return (self.accuracy + self.expected) / 2


def interval(right: Array, weights: Array, bursts: Array, groups: Array) -> tuple[float, float]:
    """Wilson's 95% interval for the weighted share that is `right`. It stays wide where a few are all right.

    A burst counts once. Where groups differ more than their bursts explain, they count for less again.
    """
    weights = weights / weights.sum()
    share, count = min(1.0, float(weights @ right)), 1 / float((np.bincount(bursts, weights) ** 2).sum())
    within, between = ((np.bincount(x, weights * (right - share)) ** 2).sum() for x in (bursts, groups))
    count *= within / between if between > within + 1e-12 else 1
    middle, scale = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    half = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max(0.0, float((middle - half) / scale)), min(1.0, float((middle + half) / scale))


def estimate(model: Model) -> Estimate | None:
    """None if nothing can be left out."""
    task: Task = model.task
    if task.classes < 2 or not len(tested := task.even_sample(task.testable, _MOST_TESTED)):
        return None
    probabilities, truths = model.probabilities(model.held_out(tested)), task.targets[tested]
    weights: Array = task.weights_within(tested)
    weights /= weights.sum()
    right = probabilities.argmax(axis=1) == truths
    return Estimate(
        min(1.0, float(weights @ right)),
        *interval(right, weights, task.bursts[tested], task.groups[tested]),
        float(weights @ probabilities[np.arange(len(tested)), truths]),
        bool(task.distinct.min() >= ENOUGH_PHOTOS),
    )


def first_as_good(estimates: Sequence[Estimate]) -> int:
    """The index of the first that is as good as the best. List them from the quickest."""
    merits = np.array([each.merit for each in estimates])
    return int(np.argmax(merits >= merits.max() - _TOLERANCE))
