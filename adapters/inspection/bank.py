"""The rows that are kept of the good photos at one scale, within a budget.

A row's novelty is its distance from all the rows that came before its own shot. The most novel rows cover
the rest, as the coreset of PatchCore does (Roth et al., CVPR 2022), and yet can be chosen a photo at a time.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fewclip.adapters.faiss_library import load_faiss, one_thread
from fewclip.adapters.inspection.scales import RIM, TINY, Scale, places_of, with_places
from fewclip.base.arrays import Array
from fewclip.base.threads import ordered_map

#: The index holds the rows of this many photos, so an answer takes no longer after more have been taught.
INDEX_PHOTOS = 12
_LEAST_INDEX = 1024  # rows, which take no time to search
#: The bank holds more than the index, to set the threshold by and to fall back on when photos are removed.
_BANK_PHOTOS, _LEAST_BANK = 48, 12_288
_JOINT_SHOTS, _RIDGE = 64, 0.05  # that a joint scale keeps; and of their mean square, what is noise
_MOST_SHARES = 4  # a budget is split between at most this many regions
#: The most rows of the first shot that are kept whatever comes, which leaves room beside a strip.
_SEEDS = 2048
_BLOCK = 128  # rows that are compared at once
#: With fewer numbers in a query, a FAISS search does without BLAS and takes five times as long for each row.
_LEAST_SEARCH = 128_000
#: A search is shared between threads of at least this many multiply-adds, which is about 2 ms. Past a few,
#: they would crowd a folder's photos, which have a core each.
_THREAD_WORK, _MOST_THREADS = 50_000_000, 4
ROW_ARRAYS = ("rows", "places", "shots", "novelty", "doubts")  # a bank's, with an entry for each row


def distances_between(points: Array, others: Array) -> Array:
    """(n, m): half the squared distance of each pair."""
    with one_thread():
        halves: Array = np.maximum(load_faiss().pairwise_distances(points, others), 0) / 2
    return halves


def _nearest(points: Array, others: Array, index: Any = None) -> tuple[Array, Array]:
    """(n,): half the squared distance from each point to the nearest of the others, and which that is."""
    with one_thread():
        if points.size <= _LEAST_SEARCH:
            table = load_faiss().pairwise_distances(points, others)
            nearest = table.argmin(axis=1)[:, None]
            squares = np.take_along_axis(table, nearest, 1)
        else:
            squares, nearest = index.search(points, 1) if index else load_faiss().knn(points, others, 1)
    return np.maximum(squares[:, 0], 0) / 2, nearest[:, 0]


def _lifted(points: Array, doubts: Array | float = 0.0) -> Array:
    """With one more coordinate, which adds each one's doubt to its distance from a point that has none."""
    heights = np.broadcast_to(np.sqrt(2 * doubts), len(points))
    return np.concatenate([points, heights[:, None]], axis=1, dtype=np.float32)


def _novelty(points: Array, earlier: Array) -> Array:
    """`earlier` are lifted."""
    points = _lifted(points)
    if len(earlier):
        return _nearest(points, earlier)[0]
    seeds = np.random.RandomState(0).permutation(len(points))[:_SEEDS]
    novelty = _nearest(points, points[seeds])[0]
    novelty[seeds] = np.inf
    return novelty


@dataclass(frozen=True, eq=False)
class Bank:
    """Immutable. Rows lie in the order of their shots, each of which is one pass of a photo."""

    scale: Scale
    regions: int  # that share the scale's budget
    shot_rows: int  # the rows of the first shot, by which the budgets are set
    rows: Array  # (m, width) float16
    places: Array  # (m, 2) float16
    shots: Array  # (m,) int32
    novelty: Array  # (m,) float32
    doubts: Array  # (m,) float32: added to a new row's distance from this one; see doubts.py

    @classmethod
    def empty(cls, scale: Scale, regions: int, shot_rows: int) -> "Bank":
        rows, places = np.zeros((0, 0), np.float16), np.zeros((0, 2), np.float16)
        none = np.zeros(0, np.float32)
        return cls(scale, regions, shot_rows, rows, places, np.zeros(0, np.int32), none, none)

    @property
    def capacity(self) -> int:
        affordable = self.scale.budget // min(self.regions, _MOST_SHARES) // (2 * self.rows.shape[1])
        if self.scale.joint:
            return min(_JOINT_SHOTS, max(affordable, _JOINT_SHOTS // 2))
        return min(affordable, max(_LEAST_BANK // self.regions, _BANK_PHOTOS * self.shot_rows))

    @property
    def index_size(self) -> int:
        return min(self.capacity, max(_LEAST_INDEX, INDEX_PHOTOS * self.shot_rows))

    def points(self, chosen: Array | slice = slice(None)) -> Array:
        return with_places(self.rows[chosen], self.places[chosen], self.scale)

    def doubted_points(self, chosen: Array | slice = slice(None)) -> Array:
        return _lifted(self.points(chosen), self.doubts[chosen])

    @cached_property
    def ranking(self) -> Array:
        """(m,): the rows, the most novel first."""
        return np.argsort(-self.novelty, kind="stable")

    def _taking(self, chosen: Array) -> "Bank":
        return replace(self, **{name: getattr(self, name)[chosen] for name in ROW_ARRAYS})

    def adding(self, grid: Array, shot: int) -> "Bank":
        """With the rows of a later shot, and thinned if it is then too large."""
        grid = grid.reshape(1, 1, -1) if self.scale.joint else grid
        rows, places = grid.reshape(-1, grid.shape[2]), places_of(grid.shape)
        return self._with_rows(rows.astype(np.float16), places.astype(np.float16), np.zeros(len(rows)), shot)

    def joined(self, other: "Bank", first: int) -> "Bank":
        """With the other's shots, numbered from `first`."""
        bank = self
        for shot in np.unique(other.shots).tolist():
            own = other.shots == shot
            bank = bank._with_rows(other.rows[own], other.places[own], other.doubts[own], first + shot)
        return bank

    def _with_rows(self, rows: Array, places: Array, doubts: Array, shot: int) -> "Bank":
        novelty = _novelty(with_places(rows, places, self.scale), self.doubted_points())
        grown = replace(
            self,
            rows=np.concatenate([self.rows.reshape(-1, rows.shape[1]), rows]),
            places=np.concatenate([self.places, places]),
            shots=np.concatenate([self.shots, np.full(len(rows), shot, np.int32)]),
            novelty=np.concatenate([self.novelty, novelty]),
            doubts=np.concatenate([self.doubts, doubts], dtype=np.float32),
        )
        return grown._thinned() if len(grown.rows) > grown.capacity else grown

    def _thinned(self) -> "Bank":
        """Half of the room is shared evenly, so that each shot keeps the rows that decide its own score."""
        _, starts, counts = np.unique(self.shots, return_index=True, return_counts=True)
        by_shot = np.lexsort((-self.novelty, self.shots))
        ranks = np.arange(len(by_shot)) - np.repeat(starts, counts)
        priority = self.novelty.copy()
        priority[by_shot[ranks < self.capacity // 2 // len(counts)]] = np.inf
        priority[: self.capacity // 6] = np.inf  # plain rows, by which to measure the first shot
        return self._taking(np.sort(np.argsort(-priority, kind="stable")[: self.capacity]))

    def renumbered(self, numbers: Array) -> "Bank":
        """Each shot takes its new number, or goes if that is negative. What they covered is novel again."""
        kept, gone = numbers[self.shots] >= 0, np.flatnonzero(numbers < 0)
        bank = self._taking(np.flatnonzero(kept))
        points, novelty = bank.doubted_points(), bank.novelty.copy()
        for shot, start, count in zip(
            *np.unique(bank.shots, return_index=True, return_counts=True), strict=True
        ):
            if len(gone) and shot > gone[0]:
                novelty[start : start + count] = _novelty(points[start : start + count, :-1], points[:start])
        return replace(bank, shots=numbers[bank.shots].astype(np.int32), novelty=novelty)


class Index:
    """A bank's most novel rows, in a FAISS index. Threads may search it together.

    The last coordinate of its `points` stands for their doubts, and is 0 in a query.
    """

    def __init__(self, bank: Bank, threads: int = 1) -> None:
        self.scale, self.points = bank.scale, bank.doubted_points(bank.ranking[: bank.index_size])
        self._threads = min(threads, _MOST_THREADS)
        self._index = load_faiss().IndexFlatL2(self.points.shape[1])
        self._index.add(self.points)

    def search(self, grid: Array) -> tuple[Array, Array]:
        """For a (rows, columns, width) grid: each distance to the nearest point, and which that is."""
        points = _lifted(with_places(grid.reshape(-1, grid.shape[2]), places_of(grid.shape), self.scale))
        count = int(np.clip(len(points) * self.points.size // _THREAD_WORK, 1, self._threads))
        search, parts = (
            partial(_nearest, others=self.points, index=self._index),
            np.array_split(points, count),
        )
        # FAISS's own threads would spin on, and slow the tower's next pass.
        found = ordered_map(search, parts, count, count) if count > 1 else [search(points)]
        distances, nearest = map(np.concatenate, zip(*found, strict=True))
        return distances.reshape(grid.shape[:2]), nearest.reshape(grid.shape[:2])


class Span:
    """Every mixture of a joint scale's rows. What ridge regression on them leaves of a grid is new."""

    def __init__(self, rows: Array) -> None:
        self.mean = rows.mean(axis=0, dtype=np.float32)
        centred = rows - self.mean
        squares, axes = np.linalg.eigh(centred @ centred.T)
        #: (m, width): a centred row x leaves x - x @ basis.T @ basis.
        self.basis = (axes / np.sqrt(abs(squares) + _RIDGE * abs(squares).mean() + TINY)).T @ centred

    def residual(self, row: Array) -> Array:
        """By einsum, as a product would wake BLAS's threads, which then spin on the tower's cores."""
        centred = row - self.mean
        left: Array = centred - np.einsum("i,ij", np.einsum("ij,j", self.basis, centred), self.basis)
        return left


class Nearest:
    """A joint scale's rows as they are. What the nearest one leaves of a grid is new."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows.astype(np.float32)

    def residual(self, row: Array) -> Array:
        apart = row - self.rows
        left: Array = apart[np.square(apart).sum(axis=1).argmin()]
        return left


def reference(scale: Scale, rows: Array) -> Span | Nearest:
    """What a joint scale is held against."""
    return Span(rows) if scale.mixes else Nearest(rows)


def cell_squares(residual: Array, cells: int) -> Array:
    """(cells, cells): the distance in each, from a joint scale's residual."""
    squares: Array = np.square(residual.reshape(cells, cells, -1)).sum(axis=2)
    return squares


def worst_mean(distances: Array, count: int) -> float:
    """The mean of the `count` greatest."""
    count = min(count, distances.size)
    return float(np.partition(distances, -count, axis=None)[-count:].mean())


class HeldOut:
    """Measures a bank's own shots against the index that it would have without some of them."""

    def __init__(self, bank: Bank) -> None:
        self._bank, self._points = bank, bank.points(bank.ranking)
        self._shots, self._novelty = bank.shots[bank.ranking], bank.novelty[bank.ranking]
        self._halves = np.einsum("ij,ij->i", self._points, self._points) / 2

    def measure(self, shot: int, without: Array, worst: int | None = None) -> tuple[Array, Array]:
        """Rows of the bank that belong to `shot`, and their distances. `without` marks the shots left out.

        With `worst`, it stops once it has that many of the farthest: a row is no farther than its novelty.
        """
        own, others = np.flatnonzero(self._shots == shot), np.flatnonzero(~without[self._shots])
        if shot % 2:  # a nudged copy's rim is made up
            own = own[abs(self._bank.places[self._bank.ranking[own]] - 0.5).max(axis=1) < 0.5 - RIM]
        distances = np.zeros(0, np.float32)
        # The first shot stands for all that is plain, so its like are outside the index.
        if len(others := others if without[self._bank.shots[0]] else others[: self._bank.index_size]):
            halves = np.full(others[-1] + 1, np.inf, np.float32)
            halves[others] = self._halves[others]
            for block in np.split(own, range(_BLOCK, len(own), _BLOCK)):
                if worst and len(block) and np.count_nonzero(distances >= self._novelty[block[0]]) >= worst:
                    break
                nearest = (halves - self._points[block] @ self._points[: len(halves)].T).min(axis=1)
                distances = np.concatenate([distances, np.maximum(nearest + self._halves[block], 0)])
        return self._bank.ranking[own[: len(distances)]], distances
