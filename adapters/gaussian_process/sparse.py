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
_LARGE_GROUP = 32  # examples; a larger group is asked about again and again, so its evidence is kept
_RECENT = 32  # examples that may come between two whole fits; more leave more bursts and scenes unseen
_FIRST_FEW = 8  # of a class: each of these brings a whole fit, which gives the class its landmarks and weight
_STIFFNESS = 0.2  # the ridge along such an example's own landmark; with less it sways its neighbours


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
        sums = np.stack([np.bincount(targets, row, task.classes) for row in coordinates])
        # Ridge regression in the landmarks' coordinates: a root of its inverse, and its (m, k) solution.
        root = whitener(
            coordinates @ coordinates.T + np.float32(kernel.NOISE) * np.eye(count, dtype=np.float32)
        )
        self._inverse_root = root
        self._solution = root.T @ (root @ (sums * np.sqrt(self._weights)).astype(np.float32))
        self._large_groups: dict[int, Evidence] = {}
        labels = class_sums(landmarks.whitener.T, targets[chosen], task.classes)
        super().__init__(
            task, metric, Fit(landmarks, landmarks.whitener.T @ self._solution, labels @ labels.T, counts)
        )

    def fit_with(self, landmarks: Landmarks, points: Array, targets: Array, guesses: int) -> Fit:
        """The fit with a few more whitened rows, of which the last are `guesses`, by Woodbury's identity.

        `landmarks` start with this fit's own. Its examples are taken to have no part along any others.
        """
        flat, more = landmarks.explain(landmarks.kernel(points)), len(landmarks) - len(self._solution)
        old, new = np.split(flat, [len(self._solution)], axis=1)
        levers, weights = old @ self._inverse_root.T, self._weights[targets]
        weights[len(targets) - guesses :] = kernel.NOISE / GUESS_NOISE
        pulls = levers @ levers.T + new @ new.T / _STIFFNESS + np.diag(1 / weights)
        errors = np.linalg.solve(pulls, one_hot(targets, self.task.classes) - old @ self._solution)
        change = np.vstack([self._inverse_root.T @ levers.T, new.T / _STIFFNESS])
        coefficients = (
            np.pad(self.fit.coefficients, ((0, more), (0, 0))) + landmarks.whitener.T @ change @ errors
        )
        return self.fit._replace(landmarks=landmarks, coefficients=coefficients)

    def _fit_guesses(self, points: Array, targets: Array) -> Fit:
        return self.fit_with(self.fit.landmarks, points, targets, len(targets))

    def _leave_out(self, indices: Array) -> Evidence:
        task = self.task
        votes = np.zeros((len(indices), task.classes), np.float32)
        variance = np.zeros(len(indices), np.float32)
        mates = np.flatnonzero(np.isin(task.groups, task.groups[indices]))
        for groups in groups_by_size(task.groups[mates]):
            is_large = groups.shape[1] > _LARGE_GROUP
            for part in np.array_split(mates[groups], len(groups) if is_large else groups.size // 1024 + 1):
                found = self._large_groups.get(part[0, 0]) or self._leave_out_groups(part)
                if is_large:
                    self._large_groups[part[0, 0]] = found
                order, asked = np.argsort(part, axis=None), np.isin(indices, part)
                places = order[np.searchsorted(part.ravel()[order], indices[asked])] * task.rows_each
                votes[asked], variance[asked] = found.votes[places], found.variance[places]
        return Evidence(votes, variance)

    def _leave_out_groups(self, groups: Array) -> Evidence:
        """Of every row of these (g, s) examples."""
        task, landmarks = self.task, self.fit.landmarks
        examples = groups.repeat(task.rows_each, axis=1)
        targets = task.targets[examples]
        rows = (task.taught_rows(part) for part in np.array_split(groups.ravel(), groups.size // 4096 + 1))
        flat = np.concatenate([landmarks.explain(landmarks.kernel(self.metric.whiten(x))) for x in rows])
        labels = one_hot(targets.ravel(), task.classes)
        errors = (labels - flat @ self._solution).reshape(*examples.shape, -1)
        levers = (flat @ self._inverse_root.T).reshape(*examples.shape, -1)
        pulls = levers.transpose(0, 2, 1) * (self._weights[targets] * self._is_used[examples])[:, None]
        identity = np.eye(min(levers.shape[1:]), dtype=np.float32)
        if examples.shape[1] <= len(landmarks):
            errors = np.linalg.solve(identity - levers @ pulls, errors)
        else:  # the same, in the smaller space
            errors += levers @ np.linalg.solve(identity - pulls @ levers, pulls @ errors)
        # What a group's own landmarks explain of it is given back to its variance.
        variances = (1 + kernel.NOISE - squared_lengths(flat)).reshape(examples.shape)
        coordinates = flat.reshape(levers.shape)
        for place in np.flatnonzero(np.isin(task.groups[groups[:, 0]], self._landmark_groups)):
            columns = landmarks.whitener[:, self._landmark_groups == task.groups[groups[place, 0]]]
            shares = coordinates[place] @ columns
            variances[place] += (shares * np.linalg.solve(columns.T @ columns, shares.T).T).sum(axis=1)
        return Evidence(labels - errors.reshape(labels.shape), np.maximum(variances.ravel(), kernel.NOISE))


class GrownRegression(Regression):
    """A whole fit, and the few examples that came after it. They are landmarks, so each counts at once."""

    def __init__(self, task: Task, settled: SparseRegression) -> None:
        self.settled, self._count = settled, len(settled.task.vectors)
        self._points = settled.metric.whiten(task.taught_rows(slice(self._count, None)))
        self._targets = task.targets[self._count :].repeat(task.rows_each)
        landmarks = settled.fit.landmarks.extended(self._points)
        fit = settled.fit_with(landmarks, self._points, self._targets, 0)
        super().__init__(task.continuing(settled.task), settled.metric, fit)

    def _fit_guesses(self, points: Array, targets: Array) -> Fit:
        together = np.concatenate([self._points, points]), np.concatenate([self._targets, targets])
        return self.settled.fit_with(self.fit.landmarks, *together, len(targets))

    def _leave_out(self, indices: Array) -> Evidence:
        """By the whole fit, which has seen none of the later examples."""
        fit, later = self.settled.fit, indices >= self._count
        found = Evidence(*(np.empty((len(indices), *k), np.float32) for k in ([self.task.classes], [])))
        found.votes[~later], found.variance[~later] = self.settled.raw_held_out(indices[~later])
        kernels = fit.landmarks.kernel(self._points[(indices[later] - self._count) * self.task.rows_each])
        found.votes[later] = kernels @ fit.coefficients
        found.variance[later] = fit.landmarks.variances(fit.landmarks.explain(kernels))
        return found


def _settled_count(task: Task) -> int:
    """How many of the first examples get a whole fit. The task alone says, so loading changes nothing."""
    count, least = len(task.vectors), EXACT_UP_TO // task.rows_each + 1
    early = max(int(members[:_FIRST_FEW][-1]) for members in task.members if len(members))
    return max(count - count % _RECENT, least, early + 1)


def fit_regression(task: Task, earlier: Regression | None = None) -> Regression:
    """The task must have an example. `earlier` changes no result, and may save most of the work."""
    if len(task.vectors) * task.rows_each <= EXACT_UP_TO:
        return ExactRegression(task, fit_metric(task), earlier)
    if (count := _settled_count(task)) == len(task.vectors):
        return SparseRegression(task, fit_metric(task))
    first, settled = (
        task.subset(slice(count)),
        earlier.settled if isinstance(earlier, GrownRegression) else earlier,
    )
    if not (isinstance(settled, SparseRegression) and first.equals(settled.task)):
        settled = SparseRegression(first, fit_metric(first))
    return GrownRegression(task, settled)
