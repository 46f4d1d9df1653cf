"""Choose which photos of a pool to label next."""

from collections.abc import Sequence

import numpy as np

from fewclip.adapters.evidence.task import spread_sample
from fewclip.base.arrays import Array

_MOST_COMPARED = 3000  # photos of the pool: their similarities take the square of this in memory


def _evened(rows: Array, pool: Array, widths: Sequence[int]) -> Array:
    parts = []
    edges = np.cumsum(widths)[:-1]
    for part, whole in zip(np.split(rows, edges, axis=1), np.split(pool, edges, axis=1), strict=True):
        centred = part - whole.mean(axis=0)
        parts.append(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9))
    return np.concatenate(parts, axis=1) / np.sqrt(np.float32(len(widths)))


def suggest(pool: Array, known: Array, widths: Sequence[int], count: int) -> list[int]:
    """Indices of the (n, D) pool's rows, best first. `known` rows have labels already."""
    if not len(pool):
        return []
    places = spread_sample(np.arange(len(pool)), _MOST_COMPARED)
    rows, taught = _evened(pool[places], pool, widths), _evened(known, pool, widths)
    similarity = rows @ rows.T
    covered = (rows @ taught.T).max(axis=1, initial=-1)
    picks: list[int] = []
    for _ in range(min(count, len(rows))):
        gains = np.maximum(similarity - covered, 0).sum(axis=1)
        if gains.max() < 1e-4:
            break
        picks.append(int(gains.argmax()))
        covered = np.maximum(covered, similarity[picks[-1]])
    return [int(places[pick]) for pick in picks]
