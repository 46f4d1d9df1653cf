"""Ridge regression, linear and with a Gaussian kernel. Each also gives its weights without each fold."""

import numpy as np

from fewclip.adapters.objects.lessons import FOLDS
from fewclip.adapters.sphere import squared_distances
from fewclip.base.arrays import Array

_LINEAR_RIDGE, _KERNEL_RIDGE = 0.1, 0.03
_ROUNDS = 6


def _whitener(matrix: Array) -> Array:
    """The inverse of a Cholesky factor, by halves. numpy's own solvers are slow, as they work in float64."""
    if (half := len(matrix) // 2) < 48:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    first = _whitener(matrix[:half, :half])
    link = matrix[half:, :half] @ first.T
    second = _whitener(matrix[half:, half:] - link @ link.T)
    return np.block([[first, np.zeros_like(link.T)], [-second @ link @ first, second]])


def _ridged(matrix: Array, ridge: float) -> Array:
    return _whitener(matrix + np.eye(len(matrix), dtype=np.float32) * np.float32(ridge))


def linear_weights(rows: Array, target: Array, folds: Array) -> Array:
    """(FOLDS + 1, width + 1) weights and a bias: without each fold, and then with all."""
    table = np.column_stack([rows, np.ones(len(rows), np.float32), target.astype(np.float32)])
    grams = [part.T @ part for part in (table[folds == fold] for fold in range(FOLDS))]
    whole = np.sum(grams, axis=0)
    whitener = _ridged(whole[:-1, :-1], _LINEAR_RIDGE * np.trace(whole[:-2, :-2]) / len(whole) + 1e-4)
    everything = whitener @ whole[:-1, -1] @ whitener
    # Without a fold, the weights are those with all if its targets are its own answers. Iterating on that
    # from zero needs no other factor, and leaves at zero what only that fold could teach.
    weights = np.zeros((FOLDS, len(everything)), np.float32)
    for _ in range(_ROUNDS):
        gaps = [gram[:-1, :-1] @ own - gram[:-1, -1] for gram, own in zip(grams, weights, strict=True)]
        weights = everything + np.stack(gaps) @ whitener.T @ whitener
    return np.vstack([weights, everything])


def kernel(a: Array, b: Array) -> Array:
    near: Array = np.exp(-squared_distances(a, b))
    return near


def kernel_weights(matrix: Array, targets: Array, folds: Array | None = None) -> Array:
    """(FOLDS + 1, m, outputs), in the same order. Without folds, only those with all."""
    whitener = _ridged(matrix, _KERNEL_RIDGE)
    weights = whitener.T @ (whitener @ targets)
    held_out = []
    for fold in range(0 if folds is None else FOLDS):
        columns = whitener[:, folds == fold]
        inner = _whitener(columns.T @ columns)
        held_out.append(weights - whitener.T @ (columns @ (inner.T @ (inner @ weights[folds == fold]))))
    return np.stack([*held_out, weights])
