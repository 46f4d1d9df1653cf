"""What the photos alone say of an image: a vote for each class, and how far it lies from all of them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewclip.adapters.evidence.task import Task
from fewclip.adapters.sphere import squared_distances, squared_lengths
from fewclip.base.arrays import Array

EXACT_UP_TO = 2500  # examples; the kernel's matrix grows with their square, and its inverse with their cube
DECAY, NOISE = 0.15, 0.006  # of the kernel, in units of the examples' own spread
_GUESS_NOISE = 0.1  # of a label that was guessed
_EVEN_VARIANCE = 1.5  # how far each coordinate's variance is drawn towards the mean of all
_USUAL_SPREAD = 0.15  # of one class of photos; stands in where one photo shows none
_SHRINKAGE, _BETWEEN, _FOLDS = 0.3, 0.05, 8


class Evidence(NamedTuple):
    """What the regression on the photos says of some queries."""

    votes: Array  # (q, k): about 1 for a class's own photos and 0 for those of other classes
    distance: Array  # (q,): a logarithm


def whitener(matrix: Array) -> Array:
    """The inverse of a Cholesky factor. By halves it is all matrix products, several times numpy's speed."""
    if len(matrix) <= 64:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    half = len(matrix) // 2
    result = np.zeros_like(matrix)
    result[:half, :half] = top = whitener(matrix[:half, :half])
    corner = matrix[half:, :half] @ top.T
    result[half:, half:] = bottom = whitener(matrix[half:, half:] - corner @ corner.T)
    result[half:, :half] = -bottom @ (corner @ top)
    return result


def _stretch(task: Task) -> Array:
    """(d,): evens out the coordinates, and puts the examples at a mean square of 1 from their centre."""
    variances = np.zeros(len(task.centre), np.float32)
    if task.distinct.sum() > 1:
        for part in np.array_split(task.vectors, len(task.vectors) // 4096 + 1):
            variances += ((part - task.centre) ** 2).sum(axis=0) / (len(task.vectors) - 1)
    if variances.sum() < 1e-6:
        variances[:] = _USUAL_SPREAD / len(variances)
    squares = 1 / (variances + _EVEN_VARIANCE * variances.mean())
    stretch: Array = np.sqrt(squares / (squares @ variances))
    return stretch


class KernelRegression:
    """A Gaussian process on one-hot labels. `guesses` are more vectors, and targets that may be wrong."""

    def __init__(self, task: Task, guesses: tuple[Array, Array] | None = None) -> None:
        self.task, self.stretch = task, _stretch(task)
        vectors, targets = task.vectors, task.targets
        if guesses:
            vectors, targets = np.concatenate([vectors, guesses[0]]), np.concatenate([targets, guesses[1]])
        self.points = (vectors - task.centre) * self.stretch
        self._lengths = squared_lengths(self.points)
        self.prior = ((task.counts > 0) / np.count_nonzero(task.counts)).astype(np.float32)
        kernel = self._kernel(self.points)
        np.fill_diagonal(
            kernel, np.where(np.arange(len(kernel)) < len(task.vectors), 1 + NOISE, 1 + _GUESS_NOISE)
        )
        self.whitener = whitener(kernel)
        labels = (targets[:, None] == np.arange(task.classes)) - self.prior
        self.weights = self.whitener.T @ (self.whitener @ labels)

    def _kernel(self, points: Array) -> Array:
        kernel = squared_distances(points, self.points, self._lengths)
        kernel *= -DECAY
        return np.exp(kernel, out=kernel)

    def votes(self, queries: Array) -> Array:
        votes: Array = self._kernel((queries - self.task.centre) * self.stretch) @ self.weights + self.prior
        return votes

    def evidence(self, queries: Array) -> Evidence:
        kernel = self._kernel((queries - self.task.centre) * self.stretch)
        variances = 1 + NOISE - ((kernel @ self.whitener.T) ** 2).sum(axis=1)
        return Evidence(kernel @ self.weights + self.prior, np.log(np.maximum(variances, NOISE)))

    def held_out(self, indices: Array) -> Evidence:
        return Evidence(*(part[indices] for part in self._held_out))

    @cached_property
    def _held_out(self) -> Evidence:
        """Of each example without its burst, from the blocks of the kernel's inverse. Nothing is refitted."""
        task = self.task
        errors, variances = np.zeros_like(self.weights), np.zeros(len(self.weights), np.float32)
        order, transposed = np.argsort(task.bursts, kind="stable"), np.ascontiguousarray(self.whitener.T)
        for size in np.unique(task.burst_sizes):
            bursts = order[task.burst_sizes[order] == size].reshape(-1, size)
            columns = transposed[bursts]
            covariances = np.linalg.inv(columns @ columns.transpose(0, 2, 1))
            errors[bursts] = covariances @ self.weights[bursts]
            variances[bursts] = np.diagonal(covariances, axis1=1, axis2=2)
        return Evidence((task.targets[:, None] == np.arange(task.classes)) - errors, np.log(variances))


class Discriminant:
    """For large sets: Gaussian classes with one shrunk covariance. No array grows with examples squared."""

    def __init__(self, task: Task) -> None:
        self.task, self.stretch = task, _stretch(task)
        self._folds = task.folds(_FOLDS)
        dim = len(task.centre)
        self._products = np.zeros((_FOLDS + 1, dim, dim), np.float32)  # the last: what is never left out
        self._sums = np.zeros((_FOLDS + 1, task.classes, dim), np.float32)
        for fold in np.unique(self._folds):
            chosen = np.flatnonzero(self._folds == fold)
            for part in np.array_split(chosen, len(chosen) // 8192 + 1):
                points = (task.vectors[part] - task.centre) * self.stretch
                self._products[fold] += points.T @ points
                np.add.at(self._sums[fold], task.targets[part], points)
        self.whitener, self.means = self._fit(None)
        # Scaled so that a class's mean gives its nearest rival a vote of about 0.
        some = self.means[task.counts > 0][:256]
        rivals = np.sort(squared_distances(some, self.means[task.counts > 0]), axis=1)[:, :2]
        self.gap = max(float(np.median(rivals[:, -1])), 1.0)

    def _fit(self, left_out: int | None) -> tuple[Array, Array]:
        kept = np.arange(_FOLDS + 1) != left_out
        counts = np.bincount(self.task.targets[kept[self._folds]], minlength=self.task.classes)
        sums = self._sums[kept].sum(axis=0)
        means = sums / np.maximum(counts, 1).astype(np.float32)[:, None]
        scatter = self._products[kept].sum(axis=0) - (1 - _BETWEEN) * means.T @ sums
        spread = max(np.trace(scatter) / counts.sum(), 1e-4)
        scatter[np.diag_indices_from(scatter)] += spread * (_SHRINKAGE + 1e-4 * counts.sum())
        white = whitener(scatter / int(counts.sum()))
        return white, means @ white.T

    def _evidence(self, queries: Array, white: Array, means: Array) -> Evidence:
        squares = squared_distances((queries - self.task.centre) * self.stretch @ white.T, means)
        nearest = squares[:, self.task.counts > 0].min(axis=1, keepdims=True)
        votes = (1 - (squares - nearest) / self.gap) * (self.task.counts > 0)
        return Evidence(votes, np.log(np.maximum(nearest[:, 0], 1e-6)))

    def votes(self, queries: Array) -> Array:
        return self.evidence(queries).votes

    def evidence(self, queries: Array) -> Evidence:
        return self._evidence(queries, self.whitener, self.means)

    @cached_property
    def _fold_fits(self) -> dict[int, tuple[Array, Array]]:
        return {fold: self._fit(fold) for fold in np.unique(self._folds[self.task.testable]).tolist()}

    def held_out(self, indices: Array) -> Evidence:
        """Each example without its fold, which holds its whole burst."""
        votes, distance = np.zeros((len(indices), self.task.classes), np.float32), np.zeros(len(indices))
        for fold, fit in self._fold_fits.items():
            chosen = self._folds[indices] == fold
            votes[chosen], distance[chosen] = self._evidence(self.task.vectors[indices[chosen]], *fit)
        return Evidence(votes, distance)


Regression = KernelRegression | Discriminant


def fit_regression(task: Task) -> Regression:
    return KernelRegression(task) if len(task.vectors) <= EXACT_UP_TO else Discriminant(task)
