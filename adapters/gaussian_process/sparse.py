"""The same process for more examples than can all be landmarks: they are fitted through some of them.

This is Nyström regression, with the landmarks (inducing points) chosen by a randomly pivoted Cholesky
factorisation. With every example a landmark it would be the exact process, so accuracy has no step.
"""

import numpy as np

from fewclip.adapters.gaussian_process import kernel
from fewclip.adapters.gaussian_process.exact import ExactRegression
from fewclip.adapters.gaussian_process.kernel import Landmarks, gaussian, groups_by_size, whitener
from fewclip.adapters.gaussian_process.metric import Metric, fit_metric
from fewclip.adapters.gaussian_process.regression import (
    GUESS_NOISE,
    Evidence,
    Fit,
    Regression,
    class_sums,
    one_hot,
)
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import squared_lengths
from fewclip.base.arrays import Array

EXACT_UP_TO = 2500  # rows; the kernel's matrix grows with their square, and its inverse with their cube
_THINNING = 0.25  # past that, the landmarks fall with this power of the rows, to keep a fit in seconds
_LEAST_LANDMARKS = 0.4  # of the most
_WORK = 2e11  # multiply-adds for a fit; past them, the largest classes give a sample of their examples
_ROUNDS = 8  # in each, landmarks are drawn from among the rows that the earlier ones explain least


def _landmark_count(rows: int, classes: int) -> int:
    thinned = EXACT_UP_TO * max((EXACT_UP_TO / rows) ** _THINNING, _LEAST_LANDMARKS)
    return int(np.clip(2 * classes, thinned, EXACT_UP_TO))


def _choose_landmarks(points: Array, odds: Array, count: int) -> tuple[Landmarks, Array, Array]:
    """The landmarks, their places among the (n, D) points, and the (m, n) coordinates of all the points."""
    rng, lengths = np.random.default_rng(0), squared_lengths(points)
    coordinates, unexplained = np.empty((count, len(points)), np.float32), np.ones(len(points))
    landmarks, chosen = None, np.zeros(0, int)
    for places in np.array_split(np.arange(count), min(_ROUNDS, count)):
        waits = rng.exponential(size=len(points)) / (odds * np.maximum(unexplained, 1e-6))
        waits[chosen] = np.inf
        new, old = np.argsort(waits)[: len(places)], len(chosen)
        landmarks = Landmarks.of(points[new]) if landmarks is None else landmarks.extended(points[new])
        rest = gaussian(points[new], points, lengths)
        rest -= coordinates[:old, new].T @ coordinates[:old]
        block = np.matmul(landmarks.whitener[old:, old:], rest, out=coordinates[old : len(landmarks)])
        unexplained -= np.einsum("ij,ij->j", block, block)
        chosen = np.concatenate([chosen, new])
    assert landmarks is not None
    return landmarks, chosen, coordinates


def _capped(counts: Array, total: int) -> Array:
    """The counts, with the largest cut to one level so that they sum to `total` at most."""
    ordered = np.sort(counts)
    level = ((total - np.cumsum(ordered) + ordered) / np.arange(len(counts), 0, -1)).max()
    capped: Array = np.minimum(counts, max(level, 1))
    return capped


class SparseRegression(Regression):
    def __init__(self, task: Task, metric: Metric) -> None:
        count = _landmark_count(len(task.vectors) * task.rows_each, int(np.count_nonzero(task.counts)))
        most = int(_WORK / (count * (task.width + count) * task.rows_each))
        used = task.even_sample(np.arange(len(task.vectors)), max(most, 2 * task.classes))
        self._is_used = np.isin(np.arange(len(task.vectors)), used)
        examples = used.repeat(task.rows_each)
        targets = task.targets[examples]
        sizes = np.maximum(np.bincount(targets, minlength=task.classes), 1)
        points = metric.whiten(task.taught_rows(used))
        landmarks, chosen, coordinates = _choose_landmarks(points, 1 / sizes[targets], count)
        del points
        self._landmark_groups = task.groups[examples[chosen]]
        # Least squares would take a class's size for its prior, so a large class's rows each weigh less.
        counts = _capped(task.distinct, count)
        self._weights = (counts / sizes * len(targets) / counts.sum()).astype(np.float32)
        coordinates *= np.sqrt(self._weights[targets])
        self._products = coordinates @ coordinates.T
        self._sums = np.stack([np.bincount(targets, row, task.classes) for row in coordinates])
        self._sums = (self._sums * np.sqrt(self._weights)).astype(np.float32)
        self._inverse_root, self._solution = self._solve(self._products, self._sums)
        labels = class_sums(landmarks.whitener.T, targets[chosen], task.classes)
        super().__init__(
            task, metric, Fit(landmarks, landmarks.whitener.T @ self._solution, labels @ labels.T, counts)
        )

    @staticmethod
    def _solve(products: Array, sums: Array) -> tuple[Array, Array]:
        """Ridge regression in the landmarks' coordinates: a root of its inverse, and its (m, k) solution."""
        root = whitener(products + np.float32(kernel.NOISE) * np.eye(len(products), dtype=np.float32))
        return root, root.T @ (root @ sums)

    def _fit_guesses(self, points: Array, targets: Array) -> Fit:
        landmarks = self.fit.landmarks
        coordinates = landmarks.explain(landmarks.kernel(points))
        weighted = coordinates * (kernel.NOISE / GUESS_NOISE) ** 0.5
        sums = self._sums + class_sums(coordinates, targets, self.task.classes).T * kernel.NOISE / GUESS_NOISE
        solution = self._solve(self._products + weighted.T @ weighted, sums)[1]
        return self.fit._replace(coefficients=landmarks.whitener.T @ solution)

    def _leave_out(self, indices: Array) -> Evidence:
        task = self.task
        votes = np.zeros((len(indices), task.classes), np.float32)
        variance = np.zeros(len(indices), np.float32)
        mates = np.flatnonzero(np.isin(task.groups, task.groups[indices]))
        for groups in groups_by_size(task.groups[mates]):
            for part in np.array_split(mates[groups], min(len(groups), groups.size // 1024 + 1)):
                order, found = np.argsort(part, axis=None), self._leave_out_groups(part)
                asked = np.isin(indices, part)
                places = order[np.searchsorted(part.ravel()[order], indices[asked])] * task.rows_each
                votes[asked], variance[asked] = found.votes[places], found.variance[places]
        return Evidence(votes, variance)

    def _leave_out_groups(self, groups: Array) -> Evidence:
        """Of every row of these (g, s) examples."""
        task, landmarks = self.task, self.fit.landmarks
        examples = groups.repeat(task.rows_each, axis=1)
        targets = task.targets[examples]
        flat = landmarks.explain(landmarks.kernel(self.metric.whiten(task.taught_rows(groups.ravel()))))
        labels = one_hot(targets.ravel(), task.classes)
        errors = (labels - flat @ self._solution).reshape(*examples.shape, -1)
        levers = (flat @ self._inverse_root.T).reshape(*examples.shape, -1)
        pulls = (
            levers @ levers.transpose(0, 2, 1) * (self._weights[targets] * self._is_used[examples])[:, None]
        )
        errors = np.linalg.solve(np.eye(examples.shape[1], dtype=np.float32) - pulls, errors)
        # What a group's own landmarks explain of it is given back to its variance.
        variances = (1 + kernel.NOISE - squared_lengths(flat)).reshape(examples.shape)
        coordinates = flat.reshape(levers.shape)
        for place in np.flatnonzero(np.isin(task.groups[groups[:, 0]], self._landmark_groups)):
            columns = landmarks.whitener[:, self._landmark_groups == task.groups[groups[place, 0]]]
            shares = coordinates[place] @ columns
            variances[place] += (shares * np.linalg.solve(columns.T @ columns, shares.T).T).sum(axis=1)
        return Evidence(labels - errors.reshape(labels.shape), np.maximum(variances.ravel(), kernel.NOISE))


def fit_regression(task: Task, earlier: Regression | None = None) -> Regression:
    """The task must have an example. `earlier` changes no result, and may save most of the work."""
    if len(task.vectors) * task.rows_each <= EXACT_UP_TO:
        return ExactRegression(task, fit_metric(task), earlier)
    return SparseRegression(task, fit_metric(task))
