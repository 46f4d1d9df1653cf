"""Find near-duplicates. Left in, they vote for each other, and every estimate reads 100%."""

from collections.abc import Iterator

import numpy as np

from fewclip.base.arrays import Array

# All of these are squared distances, or ratios of them.
_SAME = 1e-3  # what sensor noise and compression make of a still scene
# A shallow cut's vectors all lie close together, so beside a second class that is at most this share of the
# spread of all the examples.
_SAME_SHARE = 0.01
_ROUNDING = 2e-6  # what float32 makes of no distance at all
_NEAR = 0.3  # of the distance between two photos of a class
# A class may be one burst, so its own spread is no yardstick below this share of that of all the examples.
_LEAST_SPREAD = 0.5
# A class may have several looks, so its spread is no yardstick above this, which is about that of one look.
# More finds shakier bursts, and takes a tight look for one.
_WIDEST = 0.2
_GAP = 1.6  # a burst lies this much farther from the rest of its class than its frames from each other
_STEP = 0.15  # or it is a trail, such as a video's, whose mean step is this share of its spread
_WINDOW = 1024  # examples of a class that are compared with each other


def _spread(vectors: Array) -> float:
    """The mean squared distance between two of these unit vectors."""
    mean = vectors.mean(axis=0)
    return float(2 * (1 - mean @ mean) * len(vectors) / max(len(vectors) - 1, 1))


def _walk(squares: Array) -> tuple[Array, Array]:
    """Prim's order of the points, and the link that reaches each. A single-link cluster is a slice of it."""
    order, links = np.zeros(len(squares), int), np.zeros(len(squares))
    reach, done = np.full(len(squares), np.inf, squares.dtype), np.zeros(len(squares), squares.dtype)
    last = 0
    for place in range(1, len(squares)):
        done[last] = reach[last] = np.inf
        order[place] = last = int(np.minimum(reach, squares[last] + done, out=reach).argmin())
        links[place] = reach[last]
    return order, links


def _bursts_among(vectors: Array, same: float, near: float) -> Iterator[Array]:
    """Near frames are a burst if they stand apart from all the rest, or form a trail.

    Nearness alone would chain a large class of distinct photos into one.
    """
    squares = vectors @ vectors.T
    squares *= -2
    squares += 2
    np.fill_diagonal(squares, np.inf)
    is_close = squares.min(axis=1) <= near
    if not len(close := np.flatnonzero(is_close)):
        return
    order, links = _walk(squares[close][:, close])
    order = close[order]
    to_the_rest = squares[~is_close].min(axis=0, initial=np.inf)[order]
    clusters = [(0, len(order), np.inf)]
    while clusters:
        start, end, apart = clusters.pop()
        steps = links[start + 1 : end]
        weakest = start + 1 + int(steps.argmax())
        link = links[weakest]
        if link <= same or (
            link <= near
            and (
                _GAP * link <= min(apart, to_the_rest[start:end].min())
                or steps.mean() <= _STEP * squares[order[start], order[start + 1 : end]].mean()
            )
        ):
            yield order[start:end]
        else:
            clusters += [(a, b, link) for a, b in ((start, weakest), (weakest, end)) if b - a > 1]


def _windows(vectors: Array, indices: Array) -> Iterator[Array]:
    """A large class in parts of alike photos, each around one of its first examples."""
    if len(indices) <= _WINDOW:
        yield indices
        return
    hubs = vectors[indices[: min(4 * len(indices) // _WINDOW, 64)]]
    hubs = hubs - hubs.mean(axis=0)
    parts = np.array_split(indices, len(indices) // 4096 + 1)
    lean = (hubs @ vectors[indices[:_WINDOW]].mean(axis=0))[None]
    nearest = np.concatenate([(vectors[part] @ hubs.T - lean).argmax(axis=1) for part in parts])
    if np.bincount(nearest).max() > 0.9 * len(indices):  # nearly all are the same
        nearest = np.arange(len(indices)) // _WINDOW
    for hub in np.unique(nearest):
        yield from _windows(vectors, indices[nearest == hub])


def find_bursts(vectors: Array, members: list[Array], lots: Array) -> Array:
    """(n,): for each vector, the one of its burst with the least lot. `members` lists each class's."""
    leaders = np.arange(len(vectors))
    spread = _spread(vectors) if len(vectors) else 0
    several = sum(len(indices) > 0 for indices in members) > 1
    least = _LEAST_SPREAD * spread
    same = float(np.clip(_SAME_SHARE * spread, _ROUNDING, _SAME)) if several else _SAME
    for indices in members:
        if len(indices) > 1:
            indices = indices[np.argsort(lots[indices], kind="stable")]
            near = max(same, _NEAR * min(max(_spread(vectors[indices[:256]]), least), _WIDEST))
            for window in _windows(vectors, indices):
                for burst in _bursts_among(vectors[window], same, near):
                    leaders[window[burst]] = window[burst.min()]
    return leaders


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
