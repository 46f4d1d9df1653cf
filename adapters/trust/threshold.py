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

    novelties: Array  # one for each burst of a sample
    groups: Array  # the group that each was held out with
    distinct: Array  # (k,): each class's distinct photos

    @property
    def worth(self) -> float:
        """How many even examples they are worth. All classes count alike, so a small one costs most."""
        counts = np.where(self.distinct == 1, _UNTESTED, self.distinct)[self.distinct > 0]
        return min(len(self.novelties), len(counts) ** 2 / float((1 / counts).sum())) if len(counts) else 0

    def _drift(self) -> float:
        """The deviation of a whole group's novelty, beyond what the spread within groups explains."""
        _, numbers, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        if not 1 < len(sizes) < len(numbers):
            return 0.0
        means = np.bincount(numbers, self.novelties) / sizes
        within = ((self.novelties - means[numbers]) ** 2).sum() / (len(numbers) - len(sizes))
        return math.sqrt(max(0.0, means.var(ddof=1) - within * (1 / sizes).mean()))

    def threshold(self, reject: float) -> float:
        """The novelty that a share `reject` of true members exceed, or fewer."""
        if not len(self.novelties):
            return DEVIATION * NormalDist().inv_cdf(1 - reject)
        # At this position among n values, a new one lies above with a chance of `reject`, or 1 / (n + 1).
        quantile = float(np.quantile(self.novelties, 1 - reject, method="weibull"))
        # Few photos, or few scenes that differ, may not show how novel a member can be.
        photos, scenes = (
            max(0.0, -math.log(reject * (n + 1))) for n in (self.worth, len(set(self.groups.tolist())))
        )
        margin = TAIL * photos + self._drift() * max(0.0, scenes - photos)
        return quantile + margin + _FIRST_DOUBT / len(self.novelties) ** 3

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
