"""How far apart two photos are: the scale of each feature, as the examples set it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fewclip.adapters.gaussian_process import kernel
from fewclip.adapters.gaussian_process.task import Task, name_skill
from fewclip.adapters.sphere import softmax, squared_distances
from fewclip.base.arrays import Array

# The examples that set the metric. With more it is steadier, but a new example more often falls among
# them, and then nothing of the last fit can be used again.
SAMPLE = 128
EVEN_VARIANCE = 1.5  # how far each coordinate's variance is drawn towards the mean of its group's
# The pooled groups' likeliest share of the squared distance. They see texture, layout and backgrounds, and
# the vector sees things, as names do.
SHARE_IF_NAMES_WRONG, SHARE_IF_NAMES_RIGHT, SHARE_WITHOUT_NAMES = 0.94, 0.35, 0.5
SHARE_GROWTH = 0.6  # with names, its odds grow by this power of the shots, as the groups need more photos
EVIDENCE = 0.6  # the held-out errors' weight against that prior; more follows a few photos' luck
_SHARES = np.array([0.1, 0.3, 0.55, 0.8, 0.92], np.float32)  # that are tried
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


def _stretch(rows: Array, spread_shows: bool) -> Array:
    """Evens out the coordinates of one group, and gives it a variance of 1."""
    usual = _USUAL_SPREAD * max(float(rows[0] @ rows[0]), 1e-12)
    variances = rows.var(axis=0, ddof=1) if spread_shows else np.zeros_like(rows[0])
    if variances.sum() < 1e-5 * usual:
        variances[:] = usual / len(variances)
    squares = 1 / (variances + EVEN_VARIANCE * variances.mean())
    stretch: Array = np.sqrt(squares / (squares @ variances))
    return stretch


def _log_odds(shares: ArrayLike) -> Array:
    odds: Array = np.log(shares) - np.log1p(np.negative(shares))
    return odds


def _pooled_share(task: Task, groups: list[Array]) -> float:
    """Its posterior mean: the names give the prior, and each tried share's held-out errors the evidence.

    `groups` are the task's vectors and then its pooled groups, each centred and stretched.
    """
    by_names = np.interp(name_skill(task), (0, 1), _log_odds([SHARE_IF_NAMES_WRONG, SHARE_IF_NAMES_RIGHT]))
    by_names += SHARE_GROWTH * np.log(task.distinct[task.counts > 0].mean())
    odds = by_names if task.named.sum() > 1 else _log_odds(SHARE_WITHOUT_NAMES)
    if len(tested := task.testable) and np.count_nonzero(task.counts) > 1:
        own, *pooled = (squared_distances(rows, rows) for rows in groups)
        labels = np.eye(task.classes, dtype=np.float32)[task.targets][:, task.counts > 0]
        labels -= 1 / labels.shape[1]
        weights, losses = 1 / task.burst_sizes[tested], []
        for share in _SHARES:
            matrix = np.exp(-kernel.DECAY * ((1 - share) * own + share * np.mean(pooled, axis=0)))
            np.fill_diagonal(matrix, 1 + kernel.NOISE)
            root = kernel.whitener(matrix)
            errors = kernel.held_out_errors(root, root.T @ (root @ labels), task.groups)[0][tested]
            losses.append(weights.sum() * np.log(weights @ (errors**2).sum(axis=1) + 1e-12))
        tried = _log_odds(_SHARES)
        odds = softmax(-((tried - odds) ** 2 + EVIDENCE * np.array(losses)) / 2) @ tried
    return float(1 / (1 + np.exp(-odds)))


def fit_metric(task: Task) -> Metric:
    """The task must have an example."""
    spread_shows = task.distinct.sum() > 1
    task = task.subset(task.sample(np.arange(len(task.vectors)), SAMPLE))
    groups = [part.astype(np.float32, copy=False) for part in (task.vectors, *task.pooled)]
    metrics = [Metric(rows.mean(axis=0), _stretch(rows, spread_shows)) for rows in groups]
    share = _pooled_share(task, list(map(Metric.whiten, metrics, groups))) if task.pooled else 0
    shares = [1 - share, *(share / len(task.pooled) for _ in task.pooled)]
    return Metric(
        np.concatenate([metric.centre for metric in metrics]),
        np.concatenate([metric.stretch * part**0.5 for metric, part in zip(metrics, shares, strict=True)]),
    )
