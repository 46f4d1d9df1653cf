"""Arithmetic on (n, 4) arrays of boxes, each x, y, width and height."""

from collections.abc import Sequence

import numpy as np

from fewclip.base.arrays import Array

Boxes = Sequence[Sequence[float]] | Array
RIGHT = 0.5  # a found box is right from this overlap with a true one
SAME = 0.45  # two found boxes that overlap by more are one object


def overlaps(first: Boxes, second: Boxes) -> Array:
    """(n, m): the intersection over the union of each pair of boxes."""
    a, b = np.reshape(first, (-1, 4)).T[..., None], np.reshape(second, (-1, 4)).T[:, None]
    across, down = np.maximum(np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shares: Array = across * down / np.maximum(a[2] * a[3] + b[2] * b[3] - across * down, 1e-12)
    return shares


def centres(boxes: Array) -> Array:
    middles: Array = boxes[:, :2] + boxes[:, 2:] / 2
    return middles


def distinct(boxes: Array, scores: Array) -> Array:
    """The indices of the boxes that no better one covers, the best first: non-maximum suppression."""
    order = np.argsort(-scores, kind="stable")
    covers, kept = np.triu(overlaps(boxes[order], boxes[order]) > SAME, 1), np.ones(len(order), bool)
    for index in np.flatnonzero(covers.any(axis=1)):
        if kept[index]:
            kept &= ~covers[index]
    return order[kept]


def matches(shares: Array) -> Array:
    """For each found box, the index of its true one or -1, as COCO matches them.

    `shares` are the overlaps of the found boxes, the surest first, with the true ones. Each counts once.
    """
    matched, free = np.full(len(shares), -1), np.ones(shares.shape[1], bool)
    for index in np.flatnonzero((shares >= RIGHT).any(axis=1)):
        best = (shares[index] * free).argmax()
        if free[best] and shares[index, best] >= RIGHT:
            matched[index], free[best] = best, False
    return matched


def average_precision(confidences: Array, right: Array, total: int) -> float:
    """COCO's: the best precision that reaches each of 101 recalls, of `total` true boxes."""
    hits = np.cumsum(right[np.argsort(-confidences, kind="stable")])
    best = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best, 0)[np.searchsorted(hits / total, np.linspace(0, 1, 101))].mean())
