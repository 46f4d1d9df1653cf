"""`auto`: the names' logits, as far as the examples bear them out, plus the photos' votes.

docs/methods.md gives the formulas, and how the constants were chosen.
"""

import numpy as np

from fewclip.adapters.evidence.names import name_accuracy, text_weights
from fewclip.adapters.evidence.regression import EXACT_UP_TO, Evidence, KernelRegression, Regression
from fewclip.adapters.evidence.task import Task, spread_sample
from fewclip.adapters.heads.adapter import Adapter
from fewclip.adapters.heads.head import Head
from fewclip.adapters.sphere import softmax
from fewclip.adapters.trust.novelty import EDGE, Novelty
from fewclip.base.arrays import Array

_NAMES, _CENTRING, _BALANCING = 1.15, 0.3, 1.5
_PHOTOS_IF_NAMES_RIGHT, _PHOTOS_IF_NAMES_WRONG, _GROWTH = 4.5, 13.5, 0.2
_HALF_COVER = 8  # this many photos win about half of the vote that their class could
STRANGER_VOTE = 0.1  # for each unit of novelty, to a class without photos
_GUESSES = 32  # for each class, at most


def _trust(logits: Array, targets: Array, weights: Array) -> float:
    """The likeliest factor on the names' logits, under a prior of 1 +/- 0.5. Useless names fade to 0."""
    own, low, high = logits[np.arange(len(targets)), targets], 0.0, 4.0
    for _ in range(12):
        factor = (low + high) / 2
        slope = weights @ (own - (softmax(factor * logits) * logits).sum(axis=1)) - (factor - 1) / 0.5**2
        low, high = (factor, high) if slope > 0 else (low, factor)
    return low


def _fit_names(task: Task) -> tuple[Array, Array]:
    """Weights and biases. Some names fit every image of a domain; the biases take that advantage away."""
    sample = spread_sample(np.argsort(task.targets, kind="stable"), 1024)
    text, taught, weights = text_weights(task), task.counts > 0, task.even_weights[sample]
    logits, shares = task.vectors[sample] @ text.T, weights / weights.sum()
    lean = _CENTRING * (shares @ logits)
    lean = (lean - lean[taught].mean()) * taught
    factor = _trust(logits - lean, task.targets[sample], weights)
    popularity = np.log(shares @ softmax(factor * (logits - lean)[:, taught]) + 0.2 / taught.sum())
    bias = -_NAMES * factor * lean
    bias[taught] -= _BALANCING * (popularity - popularity.mean())
    return _NAMES * factor * text, bias


class Auto(Head):
    def __init__(self, task: Task, regression: Regression, novelty: Novelty) -> None:
        self.task, self.regression, self.novelty = task, regression, novelty
        self.text, self.bias = _fit_names(task)
        weight = np.interp(name_accuracy(task), (0, 1), (_PHOTOS_IF_NAMES_WRONG, _PHOTOS_IF_NAMES_RIGHT))
        self.shots = min(float(task.distinct[task.counts > 0].mean()), 64)
        self.weight = float(weight * self.shots**_GROWTH)
        # The estimates and the novelty never use the guesses, through which an example could vote for itself.
        self.voters, self.counts = regression, task.distinct
        if len(task.unlabelled) and (guesses := self._guesses()):
            self.voters = KernelRegression(task, guesses)
            self.counts = task.distinct + np.bincount(guesses[1], minlength=task.classes) / 2

    def prior(self, spread: float) -> tuple[float, float]:
        return 0.85 * spread / self.shots**0.13, 0.3

    def _guesses(self) -> tuple[Array, Array] | None:
        """Self-training: the surer half of the unlabelled images that each taught class wins."""
        task = self.task
        most = min(_GUESSES, (EXACT_UP_TO - len(task.vectors)) // task.classes)
        if most < 1:
            return None
        vectors = task.unlabelled[spread_sample(np.arange(len(task.unlabelled)), 4096)]
        probabilities = softmax(self.scores(vectors))
        order, answers = np.argsort(-probabilities.max(axis=1), kind="stable"), probabilities.argmax(axis=1)
        won = [order[answers[order] == c] for c in np.flatnonzero(task.counts)]
        chosen = np.concatenate([indices[: min(len(indices) // 2, most)] for indices in won])
        return vectors[chosen], answers[chosen]

    def gains(self, counts: Array) -> Array:
        """Few photos cover little of their class and win small votes, so these are scaled up."""
        taught = self.task.counts > 0
        if not isinstance(self.voters, KernelRegression):
            return np.ones(counts.shape)
        gains = np.log1p(_HALF_COVER / np.maximum(counts, 1))
        scaled: Array = np.exp(gains - gains[..., taught].mean(axis=-1, keepdims=True))
        return scaled

    def _parts(
        self, queries: Array, votes: Array, counts: Array, known: Evidence | None
    ) -> tuple[Array, Array]:
        votes, taught = votes * self.gains(counts), self.task.counts > 0
        if known is not None and not taught.all():
            # A class without photos gains as the image looks less like all that have some.
            stranger = votes[:, taught].max(axis=1) + STRANGER_VOTE * (self.novelty.by_photos(known) - EDGE)
            votes = np.where(taught, votes, stranger[:, None])
        return queries @ self.text.T + self.bias, self.weight * votes

    def parts(self, queries: Array) -> tuple[Array, Array]:
        known = None if self.task.counts.all() else self.regression.evidence(queries)
        return self._parts(queries, self.voters.votes(queries), self.counts, known)

    def scores_given(self, queries: Array, known: Evidence | None) -> Array:
        votes = known.votes if known and self.voters is self.regression else self.voters.votes(queries)
        scores: Array = np.add(*self._parts(queries, votes, self.counts, known))
        return scores

    def held_out(self, indices: Array) -> Array:
        task, known = self.task, self.regression.held_out(indices)
        counts = task.distinct - (task.targets[indices, None] == np.arange(task.classes))
        scores: Array = np.add(*self._parts(task.vectors[indices], known.votes, counts, known))
        return scores


AUTO = Adapter(
    lambda given: Auto(given.task, given.regression, given.novelty) if given.regression else None,
    works_without_text=True,
)
