"""Turn a head's scores into logits that mean what they say, without changing their order."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fewclip.base.arrays import Array

_GRID = np.linspace(-4, 4, 33)  # in deviations of the prior


class Scorer(Protocol):
    """What calibration needs to know of a head."""

    sharpness: float
    spread_misleads: bool
    why_optimistic: str | None

    def prior(self, spread: float) -> tuple[float, float]: ...


@dataclass(frozen=True)
class Calibration:
    """An image's scores are multiplied by sharpness / sqrt(floor + share * their variance).

    Under some heads, some images score widely on every class. The division keeps them from looking surest.
    """

    sharpness: float
    floor: float = 1.0
    share: float = 0.0

    def factors(self, scores: Array) -> Array:
        """(q, 1), all positive."""
        factors: Array = self.sharpness / np.sqrt(self.floor + self.share * scores.var(axis=1, keepdims=True))
        return factors


def _fit_sharpness(scores: Array, targets: Array, weights: Array, prior: float, deviation: float) -> float:
    """The posterior mean of its logarithm, under a log-normal prior.

    The likelihood is that of the winner being right or wrong, since that is what `confidence` promises.
    The prior keeps the factor finite when every example is right.
    """
    gaps = (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)
    right = scores.argmax(axis=1) == targets
    centre, step = 0.0, deviation
    for _ in range(2):  # a coarse grid, then one that resolves the peak
        logs = centre + step * _GRID
        confidence = np.stack([1 / np.exp(gaps * np.float32(prior * np.exp(x))).sum(axis=1) for x in logs])
        likelihood = np.log(np.where(right, confidence, 1 - confidence) + 1e-4) @ weights
        posterior = likelihood - (logs / deviation) ** 2 / 2
        posterior = np.exp(posterior - posterior.max())
        centre, step = float(posterior @ logs / posterior.sum()), step / 3
    return prior * float(np.exp(centre))


def calibrate(head: Scorer, scores: Array, targets: Array, weights: Array) -> Calibration:
    """From (n, k) scores of examples that were held out."""
    usual = float(np.median(scores.var(axis=1)))
    if usual < 1e-20:  # the head cannot tell the classes apart
        return Calibration(head.sharpness)
    # The fewer the classes, the more the spread is just the winner's lead, which has to keep counting.
    fixed = max(0.1, 1 / (scores.shape[1] - 1)) if head.spread_misleads else 1.0
    standard = scores * Calibration(1.0, fixed * usual, 1 - fixed).factors(scores)
    prior, deviation = head.prior(usual**0.5)
    sharpness = _fit_sharpness(standard, targets, weights, prior, deviation)
    return Calibration(min(sharpness, prior) if head.why_optimistic else sharpness, fixed * usual, 1 - fixed)
