"""MATeR's image affinity for the examples themselves, each without its own group."""

from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.held_out import ClassColumns
from fewclip.adapters.heads.mater_index import Points, class_moments, distances_of
from fewclip.adapters.sphere import squared_distances, squared_lengths
from fewclip.base.arrays import Array

SAMPLE = 1000  # examples whose distances the inverse mean takes; more are nearer to exact, and slower
_DISTANCES_AT_ONCE = 8_000_000


class _Tangents:
    """The tangent vectors of some of the examples, in the order of their classes."""

    def __init__(self, task: Task, points: Points, most: int | None) -> None:
        self.columns = ClassColumns(task, most)
        self._vectors = points.of_examples(self.columns.examples)
        self._lengths = squared_lengths(self._vectors)

    def squares(self, tangents: Array) -> Array:
        """(q, columns) squared distances."""
        return squared_distances(tangents, self._vectors, self._lengths)


class HeldOutAffinity:
    """Every example against every other costs n squared, so a large set's inverse mean is estimated."""

    def __init__(self, task: Task, points: Points, power: float) -> None:
        self.task, self.points, self.power = task, points, power

    @cached_property
    def _all(self) -> _Tangents:
        return _Tangents(self.task, self.points, None)

    @cached_property
    def _sample(self) -> _Tangents:
        return _Tangents(self.task, self.points, max(2, SAMPLE // int(np.count_nonzero(self.task.counts))))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return class_moments(self.task, self.points)

    def _inverse_mean(self, columns: ClassColumns, distances: Array, kept: Array) -> Array:
        mean: Array = columns.mean(distances**-self.power, kept) ** (1 / self.power)
        return mean

    def _estimate(self, examples: Array, tangents: Array) -> Array:
        """A class's root mean square distance has a closed form. A sample says how far 1 / it is too low."""
        task, (means, spreads), columns = self.task, self._moments, self._sample.columns
        exact, own = squared_distances(tangents, means) + spreads, task.targets[examples]
        # The burst that is left out lies at a distance of nearly 0, and so added nothing to the sum.
        exact[np.arange(len(own)), own] *= task.counts[own] / (task.counts[own] - task.burst_sizes[examples])
        distances, kept = distances_of(self._sample.squares(tangents)), columns.outside(examples)
        ratios = self._inverse_mean(columns, distances, kept) * np.sqrt(columns.mean(distances**2, kept))
        affinity: Array = np.maximum(ratios, 1) / distances_of(exact)
        return affinity

    def _part(self, examples: Array, reduction: str) -> Array:
        tangents = self.points.of_examples(examples)
        if reduction == "inverse-mean" and len(self.task.vectors) > SAMPLE:
            return self._estimate(examples, tangents)
        columns, squares = self._all.columns, self._all.squares(tangents)
        if reduction == "inverse-mean":
            return self._inverse_mean(columns, distances_of(squares), columns.outside(examples))
        nearest = distances_of(columns.least(squares, columns.outside(examples)))
        return 1 / nearest if reduction == "inverse-min" else -nearest

    def affinity(self, examples: Array, reduction: str) -> Array:
        """(q, k), for testable examples. The column of a class without photos means nothing."""
        columns = SAMPLE if reduction == "inverse-mean" else len(self.task.vectors)
        parts = np.array_split(examples, len(examples) * columns // _DISTANCES_AT_ONCE + 1)
        return np.concatenate([self._part(part, reduction) for part in parts], dtype=np.float64)
