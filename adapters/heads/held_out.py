"""Score examples as if they were absent, and choose among settings by those scores."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from fewclip.adapters.gaussian_process.task import Task, spread_sample
from fewclip.base.arrays import Array

Setting = TypeVar("Setting")

_FOLDS = 4  # more leave more examples in each fit, and cost a fit each
_TRIAL_SIZE = 640  # examples that settings are tried on; more choose better, and slow every change
# A lead of this share of the scores' spread counts as 73% right. Less is noisier, and more rewards wide
# leads over right answers.
_SOFTNESS = 0.15
_HEAD_START = 1.0  # in examples; more keeps a poor default for longer


def neutral(values: Array, known: Array) -> Array:
    """(q, k) values, where a class that is not `known`, having no name or no photo, gets the others' mean."""
    if known.all() or not known.any():
        return values * known
    return np.where(known, values, values[:, known].mean(axis=1, keepdims=True))


class ClassColumns:
    """Examples in the order of their classes, so that (q, examples) values reduce to (q, k) in one pass.

    A class with more than `most` examples gives an even sample of them.
    """

    def __init__(self, task: Task, most: int | None = None) -> None:
        members = [spread_sample(indices, most or len(indices)) for indices in task.members if len(indices)]
        self.task, self.examples = task, np.concatenate(members)
        self._sizes = np.array([len(indices) for indices in members])
        self._starts = np.cumsum(self._sizes) - self._sizes

    def outside(self, left_out: Array) -> Array:
        """(q, examples): whether each column is outside the group of each of these q examples."""
        kept: Array = self.task.groups[left_out, None] != self.task.groups[self.examples]
        return kept

    def _for_every_class(self, values: Array) -> Array:
        taught = self.task.counts > 0
        return neutral(values[:, np.cumsum(taught) - 1], taught)

    def mean(self, values: Array, kept: Array | None = None) -> Array:
        """Each class's mean over its `kept` columns, or 0 if it has none left."""
        sums = np.add.reduceat(values if kept is None else values * kept, self._starts, axis=1)
        counts = self._sizes if kept is None else np.add.reduceat(kept, self._starts, axis=1, dtype=np.int32)
        return self._for_every_class(sums / np.maximum(counts, 1))

    def least(self, values: Array, kept: Array) -> Array:
        """Each class's least value among its `kept` columns."""
        least = np.minimum.reduceat(np.where(kept, values, np.inf), self._starts, axis=1)
        return self._for_every_class(least)


def fold_scores(task: Task, score: Callable[[Array], Array]) -> Array:
    """(n, k) cross-validated scores. `score` fits without the examples of an (n,) mask, and scores those."""
    folds, scores = task.folds(_FOLDS), np.zeros((len(task.vectors), task.classes), np.float32)
    for fold in np.unique(folds[task.testable]):
        scores[folds == fold] = score(folds == fold)
    return scores


def trial_examples(task: Task) -> Array:
    """The examples to try settings on. There are none if no class has two photos, or there is one class."""
    by_class = task.testable[np.argsort(task.targets[task.testable], kind="stable")]
    return spread_sample(by_class, _TRIAL_SIZE if task.classes > 1 else 0)


def soft_accuracy(task: Task, examples: Array, scores: Array) -> float:
    """The accuracy of these examples' (q, k) scores at any scale, with a narrow win counted as half."""
    own = task.targets[examples, None] == np.arange(task.classes)
    leads = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    width = 2 * _SOFTNESS * np.abs(leads).mean() + 1e-30
    return float(np.average((1 + np.tanh(leads / width)) / 2, weights=task.even_weights[examples]))


def best_setting(task: Task, examples: Array, trials: Iterable[tuple[Setting, Array]]) -> Setting:
    """Of settings, each with the (q, k) held-out scores that it gives these examples, the most accurate.

    The first is the default, and has a head start, since among many settings one wins by chance.
    """
    settings, accuracies = zip(
        *((setting, soft_accuracy(task, examples, x)) for setting, x in trials), strict=True
    )
    best = int(np.argmax(accuracies))
    chosen: Setting = settings[best if accuracies[best] > accuracies[0] + _HEAD_START / len(examples) else 0]
    return chosen
