"""What every adapter learns from: the classes' text vectors and the examples' vectors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process.bursts import find_bursts
from fewclip.adapters.gaussian_process.scenes import Origins, find_groups, find_scenes
from fewclip.adapters.sphere import softmax
from fewclip.base.arrays import Array

#: The background ends with this many prompts for images that show nothing, such as a blank or noise.
FEATURELESS = 4
NAMES_SAMPLE = 512  # examples that the names are judged on
_LOT_WAVES = 40  # more mixes alike photos better, and lets rounding errors move a lot farther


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
    origins: Origins | None = None  # without them, every burst is a scene of its own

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

    def subset(self, kept: Array | slice) -> "Task":
        """With only the examples that these indices, or this mask, choose."""
        return replace(
            self,
            vectors=self.vectors[kept],
            targets=self.targets[kept],
            pooled=tuple(group[kept] for group in self.pooled),
            views=None if self.views is None else self.views[kept],
            origins=self.origins and self.origins.taking(kept),
        )

    def features(self, chosen: Array | slice) -> Array:
        """(m, D): the vector and the groups of these examples, side by side."""
        return side_by_side(self.vectors, self.pooled, chosen)

    @property
    def rows_each(self) -> int:
        """The rows that an example teaches: itself and its views."""
        return 1 if self.views is None else 1 + self.views.shape[1]

    def taught_rows(self, chosen: Array | slice) -> Array:
        """(m * rows_each, D): each of these examples, followed by its views."""
        rows = self.features(chosen)
        if self.views is None:
            return rows
        return np.concatenate([rows[:, None], self.views[chosen]], axis=1, dtype=np.float32).reshape(
            -1, self.width
        )

    def extends(self, earlier: "Task") -> bool:
        """Whether its first examples are those of `earlier`, whatever their labels."""
        ours, theirs = (
            [t.vectors, *t.pooled, *([] if t.views is None else [t.views])] for t in (self, earlier)
        )
        return len(ours) == len(theirs) and all(
            _equal(new[: len(old)], old) for new, old in zip(ours, theirs, strict=True)
        )

    def equals(self, other: "Task") -> bool:
        """Whether both have the same examples, with the same labels and names."""
        return (
            (self.origins is None) == (other.origins is None)
            and np.array_equal(self.text, other.text)
            and np.array_equal(self.targets, other.targets)
            and self.extends(other)
        )

    def continuing(self, first: "Task") -> "Task":
        """With the bursts, scenes and groups of its first examples. The few later ones each stand alone."""
        task, later = replace(self), np.arange(len(first.vectors), len(self.vectors))
        vars(task).update(
            bursts=np.append(first.bursts, later),
            scenes=np.append(first.scenes, later),
            groups=np.append(first.groups, later + first.groups.max()),
        )
        return task

    @cached_property
    def lots(self) -> Array:
        """(n,): for each example, a number from 0 to 1 that looks random but follows from its vector."""
        return draw_lots(self.vectors)

    def sample(self, indices: Array, most: int) -> Array:
        """At most `most` of these examples, by lot, so the order of adding has no say.

        One more example seldom changes the sample, and a smaller sample is the start of a larger one.
        """
        sample: Array = indices[np.argsort(self.lots[indices], kind="stable")[:most]]
        return sample

    def even_sample(self, indices: Array, most: int) -> Array:
        """Like `sample`, but the classes take turns, so a small class is never left out for a large one."""
        indices = indices[np.lexsort((self.lots[indices], self.targets[indices]))]
        targets = self.targets[indices]
        turns = np.arange(len(indices)) - np.searchsorted(targets, targets)
        sample: Array = indices[np.argsort(turns + self.lots[indices], kind="stable")[:most]]
        return sample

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
        """(n,): for each example, the one that stands for its class's near-duplicates, often itself."""
        return find_bursts(self.vectors, self.members, self.lots)

    @cached_property
    def scenes(self) -> Array:
        """(n,): a number that the examples of one background share, whatever their classes."""
        if self.origins is None:
            return self.bursts
        return find_scenes(self.origins, self.bursts, np.argsort(self.lots, kind="stable"))

    @cached_property
    def groups(self) -> Array:
        """(n,): a number that the examples share which are held out together."""
        if self.origins is None:
            return self.bursts
        order = np.argsort(self.lots, kind="stable")
        return find_groups(self.origins, self.scenes, self.bursts, self.targets, order)

    @property
    def has_scenes(self) -> bool:
        """Whether some group is more than one burst."""
        return len(np.unique(self.groups)) < len(np.unique(self.bursts))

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

    def weights_within(self, sample: Array) -> Array:
        """`even_weights` for a sample: its classes count alike. They sum to its number of bursts."""
        _, bursts, frames = np.unique(self.bursts[sample], return_inverse=True, return_counts=True)
        distinct = np.bincount(self.targets[sample], 1 / frames[bursts])
        weights: Array = distinct[distinct > 0].mean() / distinct[self.targets[sample]] / frames[bursts]
        return weights

    @cached_property
    def testable(self) -> Array:
        """The examples that can be left out, because their class keeps another."""
        return np.flatnonzero(self.distinct[self.targets] > 1)

    def folds(self, count: int) -> Array:
        """(n,): groups dealt in turn to `count` folds. An example that cannot be left out gets `count`."""
        folds, dealt = np.full(len(self.vectors), count), dict[int, int]()
        for c in sorted(np.flatnonzero(self.distinct > 1), key=lambda c: self.lots[self.members[c]].min()):
            members = self.members[c][np.argsort(self.lots[self.bursts[self.members[c]]], kind="stable")]
            folds[members] = [dealt.setdefault(g, len(dealt) % count) for g in self.groups[members].tolist()]
        return folds


def _equal(one: Array, other: Array) -> bool:
    """Two views of the same memory need no look at their gigabytes."""
    return one.__array_interface__ == other.__array_interface__ or np.array_equal(one, other)


def text_weights(task: Task) -> Array:
    """(k, d): each class's text vector at the model's scale. A class without a name scores as the average."""
    neutral = task.text[task.named].mean(axis=0) if task.named.any() else 0
    weights: Array = task.logit_scale * np.where(task.named[:, None], task.text, neutral)
    return weights


def name_accuracy(task: Task) -> float:
    """The mean probability that the names give to an example's label, drawn towards a half."""
    sample = task.even_sample(np.arange(len(task.vectors)), NAMES_SAMPLE)
    own = softmax(task.vectors[sample] @ text_weights(task).T)[np.arange(len(sample)), task.targets[sample]]
    weights = task.weights_within(sample)
    return float((weights @ own + 1) / (weights.sum() + 2))


def name_skill(task: Task) -> float:
    """That accuracy on a scale from 0, for a guess, to 1."""
    return max(0.0, name_accuracy(task) - 1 / task.classes) / max(1 - 1 / task.classes, 0.5)


def side_by_side(vectors: Array, pooled: tuple[Array, ...], chosen: Array | slice) -> Array:
    """(m, D), a new array."""
    return np.concatenate([part[chosen] for part in (vectors, *pooled)], axis=1, dtype=np.float32)


def draw_lots(vectors: Array) -> Array:
    """A fast wave along one fixed direction. Unlike a hash, it does not jump when a last digit changes."""
    direction = np.random.default_rng(0).standard_normal(vectors.shape[1], np.float32)
    phases = _LOT_WAVES * (vectors @ direction).astype(np.float64) + 0.37
    lots: Array = 2 * np.abs(phases - np.round(phases))
    return lots


def spread_sample(indices: Array, most: int) -> Array:
    """At most `most` of these indices, evenly spaced."""
    sample: Array = indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(int)]
    return sample
