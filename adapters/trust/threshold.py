"""The novelty past which an image is unknown. Where the examples cannot set it, it leans to accepting."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fewclip.base.arrays import Array

USUAL_RATE = 0.05
# Each of these makes a rough threshold safer for members, and lets in more strangers.
DEVIATION = 0.45  # of members' novelties, where none can be measured
TAIL = 0.45  # members grow e times rarer for each such step past the most novel example
_FIRST_DOUBT = 6.0  # over the cube of their number: the first few examples also set the metric
_UNTESTED = 0.25  # what a class of one photo counts for, though it gives no novelty of its own


@dataclass(frozen=True, eq=False)
class Members:
    """How novel true members look when they are left out."""

    novelties: Array  # one for each burst of a sample, least first
    distinct: Array  # (k,): each class's distinct photos

    @property
    def worth(self) -> float:
        """How many even examples they are worth. All classes count alike, so a small one costs most."""
        counts = np.where(self.distinct == 1, _UNTESTED, self.distinct)[self.distinct > 0]
        return min(len(self.novelties), len(counts) ** 2 / float((1 / counts).sum())) if len(counts) else 0

    def threshold(self, reject: float) -> float:
        """The novelty that a share `reject` of true members exceed, or fewer."""
        if not len(self.novelties):
            return DEVIATION * NormalDist().inv_cdf(1 - reject)
        # At this position among n values, a new one lies above with a chance of `reject`, or 1 / (n + 1).
        quantile = float(np.quantile(self.novelties, 1 - reject, method="weibull"))
        shortfall = max(0.0, -math.log(reject * (self.worth + 1)))
        return quantile + TAIL * shortfall + _FIRST_DOUBT / len(self.novelties) ** 3

    def caveat(self, reject: float) -> str | None:
        """What to tell a user whose examples are too few to set this rate."""
        needed, count = math.ceil(1 / reject - 1 - 1e-9), len(self.novelties)
        if count < needed:
            lack = f"it needs {needed} distinct photos, in classes of two or more, and has {count}"
        elif self.worth < needed - 1e-6:
            lack = f"the smallest class has only {self.distinct[self.distinct > 0].min()} distinct"
        else:
            return None
        return (
            f"too few examples for reject={reject:g}: {lack}, "
            "so it leans towards accepting and may miss strangers; add photos"
        )
