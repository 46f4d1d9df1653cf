"""How far apart two photos are: the scale of each feature, as the examples set it."""

from dataclasses import dataclass

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.base.arrays import Array

# The examples that set the metric. With more it is steadier, but a new example more often falls among
# them, and then nothing of the last fit can be used again.
SAMPLE = 128
EVEN_VARIANCE = 1.5  # how far each coordinate's variance is drawn towards the mean of its group's
POOLED_SHARE = 0.8  # of the squared distance; the groups see texture and layout, the vector sees things
_USUAL_SPREAD = 0.15  # of one class of photos, over their squared length; stands in where they show none


@dataclass(frozen=True, eq=False)
class Metric:
    """It puts the examples at a mean square of 1 from 0."""

    centre: Array  # (D,)
    stretch: Array  # (D,)

    def whiten(self, rows: Array) -> Array:
        """(q, D) to (q, D)."""
        points: Array = rows - self.centre
        points *= self.stretch
        return points

    def equals(self, other: "Metric") -> bool:
        return np.array_equal(self.centre, other.centre) and np.array_equal(self.stretch, other.stretch)


def _stretch(rows: Array, share: float, spread_shows: bool) -> Array:
    """Evens out the coordinates of one group, and gives it this share of the squared distance."""
    usual = _USUAL_SPREAD * max(float(rows[0] @ rows[0]), 1e-12)
    variances = rows.var(axis=0, ddof=1) if spread_shows else np.zeros_like(rows[0])
    if variances.sum() < 1e-5 * usual:
        variances[:] = usual / len(variances)
    squares = 1 / (variances + EVEN_VARIANCE * variances.mean())
    stretch: Array = np.sqrt(share * squares / (squares @ variances))
    return stretch


def fit_metric(task: Task) -> Metric:
    """The task must have an example."""
    sample = task.sample(np.arange(len(task.vectors)), SAMPLE)
    groups = [part[sample].astype(np.float32, copy=False) for part in (task.vectors, *task.pooled)]
    pooled = [POOLED_SHARE / len(task.pooled) for _ in task.pooled]
    spread_shows = task.distinct.sum() > 1
    return Metric(
        np.concatenate([rows.mean(axis=0) for rows in groups]),
        np.concatenate(
            [
                _stretch(rows, share, spread_shows)
                for rows, share in zip(groups, [1 - sum(pooled), *pooled], strict=True)
            ]
        ),
    )
