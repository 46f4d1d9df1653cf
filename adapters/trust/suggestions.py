"""Choose which photos of a pool to label next: those that leave every other photo near a labelled one.

This is greedy facility location. A squared distance lets a small, distant group outweigh the spread of a
large one, which is what finds the rare classes.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fewclip.adapters.sphere import squared_distances
from fewclip.base.arrays import Array

MOST_COMPARED = 3000  # photos of a pool: their distances take the square of this in memory
_COPY = 1e-3  # the squared distance within which a photo is the same photo, where the pool's spread is 1
_CHUNK = 1000


def _evener(pool: Array, widths: Sequence[int]) -> Callable[[Array], Array]:
    """Centres rows on the pool and evens their variances. The vector and the groups each get half."""
    scales = []
    for place, variances in enumerate(np.split(pool.var(axis=0), np.cumsum(widths)[:-1])):
        weights = 1 / (variances + np.median(variances) + 1e-12)
        share = 1 if len(widths) == 1 else 0.5 / (len(widths) - 1 if place else 1)
        scales.append(np.sqrt(share * weights / max(float(weights @ variances), 1e-6)))
    centre, scale = pool.mean(axis=0), np.concatenate(scales)
    return lambda rows: (rows - centre) * scale


def suggest(pool: Array, known: Array, widths: Sequence[int], count: int) -> list[int]:
    """Indices of the (n, D) pool's rows, best first, and never a copy of a `known` row or of each other.

    `widths` are those of the vector and of each group.
    """
    if not len(pool):
        return []
    even = _evener(pool, widths)
    rows = even(pool)
    distances = squared_distances(rows, rows)
    gaps = np.full(len(rows), distances.max() + 1)  # from each row to the nearest labelled one
    for start in range(0, len(known), _CHUNK):
        gaps = np.minimum(gaps, squared_distances(rows, even(known[start : start + _CHUNK])).min(axis=1))
    picks: list[int] = []
    while len(picks) < count and (wanted := gaps > _COPY).any():
        picks.append(int(np.where(wanted, np.maximum(gaps - distances, 0).sum(axis=1), -1).argmax()))
        gaps = np.minimum(gaps, distances[picks[-1]])
        gaps[picks[-1]] = 0
    return picks
