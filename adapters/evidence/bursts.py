"""Find near-duplicates. Left in, they vote for each other, and every estimate reads 100%."""

import numpy as np

from fewclip.base.arrays import Array

# All of these are squared distances, or ratios of them.
_SAME = 1e-3  # what sensor noise and compression make of a still scene
_NEAR = 0.3  # of the distance between two photos of a class
# A class may be one burst, so its own spread is no yardstick below this share of that of all the examples.
_LEAST_SPREAD = 0.5
_WIDE = 0.4  # classes that lie farther apart than this do not make a burst any wider
_GAP = 1.6  # a burst lies this much farther from the rest of its class than its frames from each other
_WINDOW = 1024  # examples of a class that are compared with each other


def _spread(vectors: Array) -> float:
    """The mean squared distance between two of these unit vectors."""
    mean = vectors.mean(axis=0)
    return float(2 * (1 - mean @ mean) * len(vectors) / max(len(vectors) - 1, 1))


def _walk(squares: Array) -> tuple[Array, Array]:
    """Prim's order of the points, and the link that reaches each. A single-link cluster is a slice of it."""
    order, links = np.zeros(len(squares), int), np.zeros(len(squares))
    reach = np.full(len(squares), np.inf, squares.dtype)
    for place in range(1, len(squares)):
        squares[:, order[place - 1]] = reach[order[place - 1]] = np.inf
        order[place] = np.minimum(reach, squares[order[place - 1]], out=reach).argmin()
        links[place] = reach[order[place]]
    return order, links


def _firsts(vectors: Array, near: float) -> Array:
    """Near frames are a burst if they came one after the other, or if they stand apart from all the rest.

    Nearness alone would chain a large class of distinct photos into one.
    """
    firsts, squares = np.arange(len(vectors)), 2 - 2 * vectors @ vectors.T
    run = np.flatnonzero(np.diagonal(squares, 1) < near)
    squares[run, run + 1] = squares[run + 1, run] = 0
    if np.count_nonzero(squares < near) <= len(vectors):
        return firsts
    order, links = _walk(squares)
    clusters = [(0, len(order), np.inf)]
    while clusters:
        start, end, apart = clusters.pop()
        if end - start > 1:
            weakest = start + 1 + int(links[start + 1 : end].argmax())
            if links[weakest] <= max(_SAME, min(near, apart / _GAP)):
                firsts[order[start:end]] = order[start:end].min()
            else:
                clusters += [(start, weakest, links[weakest]), (weakest, end, links[weakest])]
    return firsts


def find_bursts(vectors: Array, members: list[Array]) -> Array:
    """(n,): for each vector, the first of its burst. `members` lists the indices of each class, in order."""
    firsts = np.arange(len(vectors))
    least = _LEAST_SPREAD * min(_spread(vectors), _WIDE) if len(vectors) else 0
    for indices in members:
        if len(indices) > 1:
            near = max(_SAME, _NEAR * max(_spread(vectors[indices]), least))
            for part in np.array_split(indices, len(indices) // _WINDOW + 1):
                firsts[part] = part[_firsts(vectors[part], near)]
    return firsts


def find_copies(vectors: Array) -> list[tuple[int, int]]:
    """Pairs (earlier, later) of the same photo. Sorting along one direction puts them side by side."""
    order = np.argsort(
        vectors @ np.random.default_rng(0).standard_normal(vectors.shape[1], np.float32), kind="stable"
    )
    pairs = []
    for start in range(0, len(order), 4096):
        part = order[start : start + 4097]
        same = np.flatnonzero(np.abs(np.diff(vectors[part], axis=0)).max(axis=1) < 1e-4)
        pairs += [
            (min(pair), max(pair)) for pair in zip(part[same].tolist(), part[same + 1].tolist(), strict=True)
        ]
    return sorted(pairs, key=lambda pair: pair[1])
