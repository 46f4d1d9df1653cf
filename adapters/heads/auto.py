"""`auto`: the names' logits, as far as the examples bear them out, plus the photos' votes.

docs/methods.md gives the formulas, and how the constants were chosen.
"""

import numpy as np

from fewclip.adapters.gaussian_process.regression import Evidence, Regression
from fewclip.adapters.gaussian_process.task import (
    NAMES_SAMPLE,
    Task,
    draw_lots,
    name_skill,
    side_by_side,
    text_weights,
)
from fewclip.adapters.heads.adapter import Adapter
from fewclip.adapters.heads.head import Builder, Head, Node
from fewclip.adapters.sphere import log_softmax, softmax
from fewclip.adapters.trust.novelty import Novelty
from fewclip.base.arrays import Array

# The names' weight, and how much is taken from a name for its mean logit and for how often it wins.
NAMES, CENTRING, BALANCING = 1.15, 0.3, 1.5
# The votes' weight against the names, and its power of the number of photos.
PHOTOS_IF_NAMES_RIGHT, PHOTOS_IF_NAMES_WRONG, GROWTH = 3.5, 22.0, 0.25
PHOTOS_WITHOUT_NAMES = 14.0  # where it sets only how sure the first answers are
DOUBT = 0.45  # among scenes, the prior deviation of the logarithm of either part's factor
_FACTORS = np.linspace(-1.2, 1.2, 7, dtype=np.float32)  # the logarithms that are tried
_WEIGHED = 256  # examples that they are tried on
# A class without photos gains this vote for each unit of novelty, and draws level at `STRANGER_EDGE`.
STRANGER_VOTE, STRANGER_EDGE = 0.1, 0.65
# The scores' factor before any example is held out, and the power of the shots that it falls with.
SHARPNESS, SHARPNESS_FADE = 0.85, 0.13
_MANY_GROUPS = 500  # among so many, one that is held out hardly changes its class's share
_GUESSES, _ALL_GUESSES, _UNLABELLED = 32, 1024, 4096  # at most: for a class, in all, and images looked at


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
    sample = task.even_sample(np.arange(len(task.vectors)), max(NAMES_SAMPLE, task.classes))
    text, taught, weights = text_weights(task), task.counts > 0, task.weights_within(sample)
    logits, shares = task.vectors[sample] @ text.T, weights / weights.sum()
    lean = CENTRING * (shares @ logits)
    lean = (lean - lean[taught].mean()) * taught
    factor = _trust(logits - lean, task.targets[sample], weights)
    popularity = np.log(shares @ softmax(factor * (logits - lean)[:, taught]) + 0.2 / taught.sum())
    bias = -NAMES * factor * lean
    bias[taught] -= BALANCING * (popularity - popularity.mean())
    return NAMES * factor * text, bias


def _handicaps(task: Task, indices: Array) -> Array | float:
    """(q, k): the votes that each class loses just by its share of the examples, when these are held out.

    Among few groups, that alone would put the held-out class behind, and the estimate too low.
    """
    _, numbers, sizes = np.unique(task.groups, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < _MANY_GROUPS:
        return 0.0
    shares = np.zeros((len(sizes), task.classes), np.float32)
    np.add.at(shares, (numbers, task.targets), 1 / sizes[numbers])
    lost: Array = (shares[numbers[indices]] - shares.mean(axis=0)) / (len(sizes) - 1)
    return lost


class Auto(Head):
    reads_pooled = True

    def __init__(self, task: Task, regression: Regression, novelty: Novelty) -> None:
        self.task, self.regression, self.novelty = task, regression, novelty
        self.text, self.bias = _fit_names(task)
        weight = PHOTOS_IF_NAMES_WRONG * (PHOTOS_IF_NAMES_RIGHT / PHOTOS_IF_NAMES_WRONG) ** name_skill(task)
        weight = weight if task.named.any() else PHOTOS_WITHOUT_NAMES
        self.shots = min(float(np.exp(np.log(task.distinct[task.counts > 0]).mean())), 64)
        self.weight = float(weight * self.shots**GROWTH)
        if task.has_scenes and task.named.any() and len(probes := regression.probes[:_WEIGHED]):
            self.weight *= self._correction(probes)
        # The estimates and the novelty never use the guesses, through which an example could vote for itself.
        self.voter = regression.voter
        if len(task.unlabelled) and len((guesses := self._guesses())[1]):
            self.voter = regression.with_guesses(*guesses)

    def prior(self, spread: float) -> tuple[float, float]:
        return SHARPNESS * spread / self.shots**SHARPNESS_FADE, 0.3

    def _correction(self, probes: Array) -> float:
        """Of the votes' weight, by how they and the names fare on these examples when held out.

        Votes that have learned a background fail on another scene, and so lose weight. Among tidy photos
        the usual weight is better than what so few can tell.
        """
        taught, sharpness = self.task.counts > 0, self.prior(1)[0]
        own = np.arange(len(probes)), (np.cumsum(taught) - 1)[self.task.targets[probes]]
        names, photos = ((sharpness * x[:, taught]).astype(np.float32) for x in self._held_out_parts(probes))
        a, b = (grid.ravel() for grid in np.meshgrid(_FACTORS, _FACTORS))
        fits = [
            log_softmax(np.exp(x) * names + np.exp(y) * photos)[own].sum() for x, y in zip(a, b, strict=True)
        ]
        return float(np.exp(softmax(np.array(fits) - (a**2 + b**2) / (2 * DOUBT**2)) @ (b - a)))

    def _guesses(self) -> tuple[Array, Array]:
        """Self-training: the surer half of the unlabelled images that each taught class wins."""
        task, taught = self.task, np.flatnonzero(self.task.counts)
        looked_at = np.argsort(draw_lots(task.unlabelled), kind="stable")[:_UNLABELLED]
        rows = side_by_side(task.unlabelled, task.unlabelled_pooled, looked_at)
        probabilities = softmax(self.scores(rows))
        order, answers = np.argsort(-probabilities.max(axis=1), kind="stable"), probabilities.argmax(axis=1)
        most = int(np.clip(_ALL_GUESSES // len(taught), 1, _GUESSES))
        won = [order[answers[order] == c] for c in taught]
        chosen = np.concatenate([indices[: min(len(indices) // 2, most)] for indices in won])
        return rows[chosen], answers[chosen]

    def _parts(self, vectors: Array, votes: Array, known: Evidence | None) -> tuple[Array, Array]:
        taught = self.task.counts > 0
        if known is not None and not taught.all():
            # A class without photos gains as the image looks less like all that have some.
            gain = STRANGER_VOTE * (self.novelty.by_photos(known) - STRANGER_EDGE)
            votes = np.where(taught, votes, (votes[:, taught].max(axis=1) + gain)[:, None])
        return vectors @ self.text.T + self.bias, self.weight * votes

    def _parts_given(self, rows: Array, known: Evidence | None) -> tuple[Array, Array]:
        at_hand = known is not None and self.voter is self.regression.voter
        votes = known.votes if known and at_hand else self.regression.votes(rows, self.voter)
        return self._parts(rows[:, : self.task.dim], votes, known)

    def parts(self, queries: Array) -> tuple[Array, Array]:
        return self._parts_given(
            queries, None if self.task.counts.all() else self.regression.evidence(queries)
        )

    def scores_given(self, queries: Array, known: Evidence | None) -> Array:
        scores: Array = np.add(*self._parts_given(queries, known))
        return scores

    def _held_out_parts(self, indices: Array) -> tuple[Array, Array]:
        known = self.regression.held_out(indices)
        return self._parts(self.task.vectors[indices], known.votes + _handicaps(self.task, indices), known)

    def held_out(self, indices: Array) -> Array:
        scores: Array = np.add(*self._held_out_parts(indices))
        return scores

    def frozen(self, graph: Builder) -> Node:
        op, taught, votes = graph.op, self.task.counts > 0, graph.votes(self.voter)
        if not taught.all():
            gain = op("Mul", op("Sub", graph.strangeness, STRANGER_EDGE), STRANGER_VOTE)
            votes = op("Where", taught, votes, op("Add", graph.reduce("Max", votes, taught), gain))
        return op("Add", graph.linear(self.text, self.bias), op("Mul", votes, self.weight))


AUTO = Adapter(
    "auto",
    "Weighs your photos and any names by how well each fits. The usual choice.",
    lambda given: Auto(given.task, given.regression, given.novelty) if given.regression else None,
    works_without_text=True,
)
