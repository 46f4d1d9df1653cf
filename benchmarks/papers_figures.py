"""Accuracies with their sampling error, and the papers' own figures to put beside them."""

from dataclasses import dataclass

import numpy as np

ENCODERS = {"RN50": "rn50-int8", "B/32": "b32-int8", "SigLIP": "siglip-int8"}
#: CLIP's published prompts, where a set's own differ. The sets' class names are CLIP's already.
CLIP_TEMPLATES = {"eurosat": [f"a centered satellite photo of {the}{{}}." for the in ("", "a ", "the ")]}

# MATeR's paper, on RN50 at one shot. Table 3 is by set, and Table 1 the mean of 29 sets.
MATER_SETS = ("eurosat", "mnist", "pets")
MATER_TABLE_3 = {
    "Zero-shot (U)": (40.06, 57.86, 83.42),
    "Nearest photo (Z)": (47.45, 38.67, 33.23),
    "Shifted text (U')": (40.01, 60.84, 75.00),
    "U' and Z": (49.21, 57.40, 57.66),
    "Ensemble of Z and U": (52.49, 52.41, 59.92),
}
MATER_TABLE_1 = {
    "Zero-shot": 40.18,
    "Mean shift, L2": 35.62,
    "Mean shift, cosine": 33.71,
    "Rotation": 32.41,
    "Relative representations": 33.82,
    "MATeR": 41.89,
}
# Label-only MATeR's gain over zero-shot. Table 5 is by set, on B/16, and Table 4 the mean of 29 on RN50.
MATER_TABLE_5, MATER_TABLE_4 = (6.39, 16.51, -6.20), 40.657 - 40.205
# Fréchet and Euclidean means of the prompts, and none, over the sets that have several prompts.
MATER_TABLE_2 = {"RN50": (41.35, 41.31, 40.46), "B/32": (45.38, 45.39, 45.18)}

# DeFo's paper: the mean of 11 sets, on RN50 and B/32.
DEFO_TABLE_4 = {
    "zero-shot": (58.9, 61.6),
    "linear-probe": (79.2, 74.7),
    "coop": (73.7, 75.5),
    "target-optimization": (76.1, 76.3),
    "clip-adapter": (74.6, np.nan),
    "defo": (79.9, 80.8),
}


@dataclass(frozen=True)
class Figure:
    """An accuracy in %, as a mean over sets. Each set has a (draws, test photos) array of 1 for right.

    A difference pairs the photos and the draws, so its error is smaller than the two errors suggest.
    """

    outcomes: tuple[np.ndarray, ...]

    @staticmethod
    def of(sets, scores, draws=1):
        """`scores(set, seed)` gives the (m, k) scores of a set's test photos."""
        return Figure(
            tuple(
                np.array([scores(s, seed).argmax(axis=1) == s.test_targets for seed in range(draws)], float)
                for s in sets
            )
        )

    def __sub__(self, other):
        return Figure(tuple(a - b for a, b in zip(self.outcomes, other.outcomes, strict=True)))

    def by_set(self):
        return [Figure((outcomes,)) for outcomes in self.outcomes]

    @property
    def mean(self):
        return 100 * float(np.mean([outcomes.mean() for outcomes in self.outcomes]))

    @property
    def error(self):
        """Half of the 95% interval, for the choice of test photos and, given several, of draws."""
        means = [outcomes.mean(axis=axis) for outcomes in self.outcomes for axis in (0, 1)]
        return 196 * sum(x.var(ddof=1) / len(x) for x in means if len(x) > 1) ** 0.5 / len(self.outcomes)

    def __str__(self):
        return f"{self.mean:.1f} ± {self.error:.1f}"

    def signed(self):
        return f"{self.mean:+.1f} ± {self.error:.1f}"
