"""Classes of which a trained head knows only the names, such as one that is declared after the training."""

import numpy as np

from fewclip.adapters.gaussian_process.task import NAMES_SAMPLE, text_weights
from fewclip.adapters.heads.adapter import Given
from fewclip.adapters.heads.head import Builder, Head, Node, QueryShare
from fewclip.base.arrays import Array

_TAKEN = 0.005  # the share of the examples that such a class may win; later photos lose about thrice that
_LOGITS = 2.0  # for each deviation past the bar, so that a usual example keeps its confidence
_STRANGENESS = 0.5  # its weight against the name's lead, each in units of its spread among the examples


class WithNamedClasses(Head):
    """A trained layer's scores say nothing of a class that it never saw, so that class is judged apart.

    It wins where its name leads the taught names, and the image is unlike the examples, by more than is
    so for any but a few of the examples themselves.
    """

    reads_pooled = True

    def __init__(self, head: Head, given: Given, late: Array) -> None:
        assert given.regression is not None
        self.task, self.head, self.late = given.task, head, late
        self.regression, self.novelty, self.text = given.regression, given.novelty, text_weights(given.task)
        self.sharpness, self.why_optimistic = head.sharpness, head.why_optimistic
        tested = len(probes := self.regression.probes) > 1
        sample = probes if tested else self.task.even_sample(np.arange(len(self.task.vectors)), NAMES_SAMPLE)
        leads, strangeness = self._leads(self.task.vectors[sample]), np.zeros((len(sample), 1))
        if tested:
            strangeness = self.novelty.by_photos(self.regression.held_out(sample))[:, None]
        self.weights = _STRANGENESS * leads.std(axis=0) / max(float(strangeness.std()), 1e-3) * tested
        evidence = leads + self.weights * strangeness
        self.bars = np.maximum(np.quantile(evidence, 1 - _TAKEN, axis=0), 0)
        spreads = evidence.std(axis=0)
        self.factors = _LOGITS / np.where(spreads > 1e-6, spreads, _LOGITS) / self.sharpness

    def _leads(self, vectors: Array) -> Array:
        """(q, k): each name's zero-shot logit, less the best of the other classes'."""
        logits = vectors @ self.text.T
        leads: Array = logits - logits[:, ~self.late].max(axis=1, keepdims=True)
        return leads

    def _parts(self, names: Array, photos: Array, vectors: Array, strangeness: Array) -> tuple[Array, Array]:
        best = (names + photos)[:, ~self.late].max(axis=1, keepdims=True)
        lead = (self._leads(vectors) - self.bars) * self.factors
        unlike = best + self.weights * strangeness[:, None] * self.factors
        return np.where(self.late, lead, names), np.where(self.late, unlike, photos)

    def parts(self, queries: Array) -> tuple[Array, Array]:
        vectors, evidence = queries[:, : self.task.dim], self.regression.evidence(queries)
        return self._parts(*self.head.parts(vectors), vectors, self.novelty.by_photos(evidence))

    def held_out(self, indices: Array) -> Array:
        scores, strangeness = (
            self.head.held_out(indices),
            self.novelty.by_photos(self.regression.held_out(indices)),
        )
        total: Array = np.add(*self._parts(0 * scores, scores, self.task.vectors[indices], strangeness))
        return total

    def frozen(self, graph: Builder) -> Node | None:
        op, logits = graph.op, graph.linear(self.text)
        if (scores := self.head.frozen(graph)) is None:
            return None
        lead = op("Sub", logits, op("Add", graph.reduce("Max", logits, ~self.late), self.bars))
        gate = op("Mul", op("Add", lead, op("Mul", graph.strangeness, self.weights)), self.factors)
        return op("Where", self.late, op("Add", graph.reduce("Max", scores, ~self.late), gate), scores)

    def query_shares(self, vector: Array, winner: int) -> list[QueryShare]:
        return self.head.query_shares(vector, winner)


def with_named_classes(head: Head, given: Given, late: Array) -> Head:
    """The head, which also answers the classes that the (k,) mask `late` marks."""
    return WithNamedClasses(head, given, late) if late.any() else head
