"""The Gaussian kernel against some stored points, and the factor of their own kernel matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fewclip.adapters.sphere import products, squared_distances, squared_lengths
from fewclip.base.arrays import Array

DECAY = 0.15  # per unit of the examples' own spread; more follows each class's outline more closely
NOISE = 0.006  # of a label; more forgives a wrong one, and blurs the finest differences
LEAST_EXPLAINED = 1e-3  # less of an image than this is lost in rounding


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


def gaussian(a: Array, b: Array, b_lengths: Array | None = None) -> Array:
    """(n, D) and (m, D) whitened rows to (n, m)."""
    kernel = squared_distances(a, b, b_lengths)
    kernel *= -DECAY
    return np.exp(kernel, out=kernel)


def log_distances(variances: Array) -> Array:
    """A variance has a ceiling. This is the logarithm of the squared distance that would give it, scaled."""
    distances: Array = np.log(-np.log(np.maximum(1 - variances / (1 + NOISE), LEAST_EXPLAINED)))
    return distances


def groups_by_size(groups: Array) -> Iterator[Array]:
    """For each size s that occurs, a (g, s) array whose rows list the places that share a value."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(numbers, kind="stable")
    for size in np.unique(sizes):
        yield order[sizes[numbers[order]] == size].reshape(-1, size)


def held_out_errors(whitener: Array, coefficients: Array, groups: Array) -> tuple[Array, Array]:
    """Each row's (m, k) errors and (m,) variance without its group, from blocks of the kernel's inverse."""
    variances = 1 / np.einsum("ij,ij->j", whitener, whitener)
    errors = coefficients * variances[:, None]
    for rows in groups_by_size(groups):
        if rows.shape[1] > 1:
            columns = np.ascontiguousarray(whitener.take(rows, axis=1).transpose(1, 2, 0))
            covariances = np.linalg.inv(columns @ columns.transpose(0, 2, 1))
            errors[rows] = covariances @ coefficients[rows]
            variances[rows] = np.diagonal(covariances, axis1=1, axis2=2)
    return errors, variances


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The m points that every query is compared with."""

    blocks: tuple[Array, ...]  # the (m, D) points in at most two parts, so that one more copies few of them
    lengths: Array  # (m,), squared
    whitener: Array  # (m, m): the inverse of the Cholesky factor of their kernel matrix, noise included

    @classmethod
    def of(cls, points: Array) -> "Landmarks":
        lengths = squared_lengths(points)
        kernel = gaussian(points, points, lengths)
        np.fill_diagonal(kernel, 1 + NOISE)
        return cls((points,), lengths, whitener(kernel))

    def __len__(self) -> int:
        return len(self.lengths)

    def extended(self, points: Array, noise: float | None = None) -> "Landmarks":
        """With more points, in time m * m for each: the factor only gains rows."""
        old, explained = len(self), self.explain(self.kernel(points))
        own = gaussian(points, points)
        np.fill_diagonal(own, 1 + (noise or NOISE))
        grown = np.zeros((old + len(points), old + len(points)), np.float32)
        grown[:old, :old] = self.whitener
        grown[old:, old:] = corner = whitener(own - explained @ explained.T)
        grown[old:, :old] = -corner @ explained @ self.whitener
        blocks = self.blocks[0], np.concatenate([*self.blocks[1:], points])
        return Landmarks(blocks, np.concatenate([self.lengths, squared_lengths(points)]), grown)

    def kernel(self, points: Array) -> Array:
        """(q, D) whitened rows to (q, m)."""
        lengths = np.split(self.lengths, [len(self.blocks[0])])
        return np.hstack([gaussian(points, *block) for block in zip(self.blocks, lengths, strict=False)])

    def explain(self, kernel: Array) -> Array:
        """(q, m) coordinates whose squared length is the share of each query that the landmarks explain."""
        half = len(self) // 2  # the factor's upper right quarter is zeros
        top = products(kernel[:, :half], self.whitener[:half, :half])
        return np.hstack([top, products(kernel, self.whitener[half:])])

    def variances(self, explained: Array) -> Array:
        """(q,): what is left to a Gaussian process on these points."""
        variances: Array = np.maximum(1 + NOISE - squared_lengths(explained), NOISE)
        return variances
