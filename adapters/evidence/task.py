"""What every adapter learns from: the classes' text vectors and the examples' vectors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fewclip.adapters.evidence.bursts import find_bursts
from fewclip.base.arrays import Array


@dataclass(frozen=True, eq=False)
class Task:
    """All vectors are float32 and of unit length, but for the zero text vector of a class without a name."""

    text: Array  # (k, d)
    vectors: Array  # (n, d)
    targets: Array  # (n,) indices of classes
    unlabelled: Array  # (u, d)
    background: Array  # (b, d) prompts for "something else"
    logit_scale: float
    #: An (n, width) array for each group of middle features, shallowest first. They have any length.
    pooled: tuple[Array, ...] = ()
    unlabelled_pooled: tuple[Array, ...] = ()  # (u, width) likewise
    #: (n, v, D): each example's mirrored and cropped views, as rows of the vector and then the groups.
    views: Array | None = None

    @property
    def dim(self) -> int:
        """d, the width of a vector."""
        return int(self.vectors.shape[1])

    @property
    def width(self) -> int:
        """D, the width of a vector and its groups side by side."""
        return self.dim + sum(group.shape[1] for group in self.pooled)

    def narrowed(self) -> "Task":
        """With the vectors alone."""
        views = None if self.views is None else self.views[..., : self.dim]
        return replace(self, pooled=(), unlabelled_pooled=(), views=views)

    def subset(self, kept: Array) -> "Task":
        """With only the examples that these indices, or this mask, choose."""
        return replace(
            self,
            vectors=self.vectors[kept],
            targets=self.targets[kept],
            pooled=tuple(group[kept] for group in self.pooled),
            views=None if self.views is None else self.views[kept],
        )

    @property
    def classes(self) -> int:
        """k, the number of classes."""
        return len(self.text)

    @cached_property
    def named(self) -> Array:
        """(k,): whether each class has a text vector."""
        return np.asarray(self.text.any(axis=1))

    @cached_property
    def centre(self) -> Array:
        """(d,): the mean of the examples."""
        centre: Array = self.vectors.mean(axis=0)
        return centre

    @cached_property
    def counts(self) -> Array:
        """(k,): the number of examples of each class."""
        return np.bincount(self.targets, minlength=self.classes)

    @cached_property
    def members(self) -> list[Array]:
        """For each class, the indices of its examples."""
        return np.split(np.argsort(self.targets, kind="stable"), np.cumsum(self.counts)[:-1])

    @cached_property
    def bursts(self) -> Array:
        """(n,): for each example, the index of the first of its class's near-duplicates, often itself."""
        return find_bursts(self.vectors, self.members)

    @cached_property
    def burst_sizes(self) -> Array:
        """(n,): the size of each example's burst."""
        sizes: Array = np.bincount(self.bursts)[self.bursts]
        return sizes

    @cached_property
    def distinct(self) -> Array:
        """(k,): the number of examples of each class, with a burst counted once."""
        return np.bincount(self.targets[np.unique(self.bursts)], minlength=self.classes)

    @cached_property
    def even_weights(self) -> Array:
        """(n,): every class counts alike, and a burst as one photo. They sum to the number of bursts."""
        weights: Array = (
            self.distinct[self.counts > 0].mean() / self.distinct[self.targets] / self.burst_sizes
        )
        return weights

    @cached_property
    def testable(self) -> Array:
        """The examples that can be left out, because their class keeps another."""
        return np.flatnonzero(self.distinct[self.targets] > 1)

    def folds(self, count: int) -> Array:
        """(n,): bursts dealt in turn to `count` folds. An example that cannot be left out gets `count`."""
        folds, dealt = np.full(len(self.vectors), count), 0
        for c in np.flatnonzero(self.distinct > 1):
            places = np.unique(self.bursts[self.members[c]], return_inverse=True)[1]
            folds[self.members[c]], dealt = (dealt + places) % count, dealt + self.distinct[c]
        return folds


def spread_sample(indices: Array, most: int) -> Array:
    """At most `most` of these indices, evenly spaced."""
    sample: Array = indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(int)]
    return sample
