"""Geometry on the unit sphere, where CLIP's vectors live, and the softmax."""

import numpy as np

from fewclip.base.arrays import Array


def normalise(vectors: Array) -> Array:
    """Scale the last axis to unit length. A zero vector stays zero."""
    unit: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return unit


def squared_lengths(vectors: Array) -> Array:
    """(n, d) to (n,)."""
    lengths: Array = np.einsum("ij,ij->i", vectors, vectors)
    return lengths


def products(a: Array, b: Array) -> Array:
    """(n, d) and (m, d) to (n, m). One row is multiplied by each of `b` in turn, which stays on one thread.

    As one product it would wake BLAS's threads. They spin for 0.1 s after it, on the next image's cores.
    """
    result: Array = (b[:, None] @ a.T)[:, 0].T if len(a) == 1 else a @ b.T
    return result


def squared_distances(a: Array, b: Array, b_lengths: Array | None = None) -> Array:
    """(n, d) and (m, d) to (n, m). For one row of `a`, `b_lengths` saves more than the product costs."""
    squares = products(a, b)
    squares *= -2
    squares += squared_lengths(a)[:, None]
    squares += squared_lengths(b) if b_lengths is None else b_lengths
    return squares


def _stretch(cosines: Array) -> Array:
    """angle / sin(angle), which turns the part of a point that is normal to the base into its log map."""
    angles = np.arccos(np.clip(cosines, -1 + 1e-6, 1))
    stretch: Array = 1 / np.sinc(angles / np.pi)
    return stretch


def log_map(base: Array, points: Array) -> Array:
    """(n, d) points as tangent vectors at `base`, each as long as its geodesic."""
    cosines = (points @ base)[:, None]
    tangents: Array = points - cosines * base
    tangents *= _stretch(cosines)
    return tangents


def exp_map(base: Array, tangent: Array) -> Array:
    """The (d,) point that a (d,) tangent vector at `base` leads to."""
    angle = np.linalg.norm(tangent)
    point: Array = np.cos(angle) * base + np.sinc(angle / np.pi) * tangent
    return point


def frechet_mean(points: Array) -> Array:
    """The point with the least sum of squared geodesics to (n, d) points: MATeR's equation 1."""
    mean = normalise(points.mean(axis=0))
    if not mean.any():  # opposite points have no single mean
        mean = points[0]
    for _ in range(100):
        cosines = points @ mean
        weights = _stretch(cosines) / len(points)
        step = weights @ points - (weights @ cosines) * mean  # the mean log map, without an (n, d) copy
        mean = normalise(exp_map(mean, step))
        if np.linalg.norm(step) < 1e-6:
            break
    return mean.astype(points.dtype)


def log_softmax(logits: Array) -> Array:
    """Along the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    logs: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logs


def softmax(logits: Array) -> Array:
    """Along the last axis."""
    probabilities: Array = np.exp(log_softmax(logits))
    return probabilities
