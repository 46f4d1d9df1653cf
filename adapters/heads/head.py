"""The one interface that every fitted adapter offers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np

from fewclip.adapters.gaussian_process.regression import Evidence, Voter
from fewclip.adapters.gaussian_process.task import Task
from fewclip.base.arrays import Array


class QueryShare(NamedTuple):
    """What one learned query adds to an answer."""

    words: tuple[str, ...]  # the nearest word to each of its embeddings
    owner: int  # the class whose name ends it, or -1
    share: float  # of the winner's score, beyond the mean class's
    direction: Array  # (d,)


Node = Any  # a node's output in the graph, which has a row an image


class Builder(Protocol):
    """The ONNX graph that a head freezes into."""

    vectors: Node  # (q, d)

    @property
    def strangeness(self) -> Node:
        """(q, 1): `Novelty.by_photos`."""

    @property
    def whitened(self) -> Node:
        """(q, D): the whole rows, in the regression's metric."""

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Node:
        """Any ONNX operator. Arrays and numbers become constants."""

    def multi(self, kind: str, count: int, *operands: Any, **attributes: Any) -> list[Node]:
        """An operator with `count` outputs."""

    def linear(self, weights: Array, bias: Any = 0.0) -> Node:
        """(q, k): the vectors times (k, d) weights."""

    def reduce(self, kind: str, x: Node, among: Array | None = None) -> Node:
        """(q, 1): the "Max", "Mean" or the like of the columns that `among` marks."""

    def squared_distances(self, x: Node, points: Array) -> Node:
        """(q, m), to (m, width) points."""

    def votes(self, voter: Voter) -> Node:
        """(q, k): `Regression.votes`."""


class Head(ABC):
    """A fitted adapter. Scores are (queries, classes); the greatest wins."""

    task: Task
    #: Whether its queries are whole rows, (q, D). Otherwise they are the vectors alone, (q, d).
    reads_pooled: bool = False
    sharpness: float = 1.0  # multiplies scores into logits until examples say better
    #: Whether some images score widely on every class, so that a wide spread is no sign of being right.
    spread_misleads: bool = False
    #: Why `held_out` is too good, if it is. It then gives no accuracy, and may only lower the sharpness.
    why_optimistic: str | None = None

    @abstractmethod
    def parts(self, queries: Array) -> tuple[Array, Array]:
        """What the names and what the photos add to each score."""

    @abstractmethod
    def held_out(self, indices: Array) -> Array:
        """Scores of these testable examples, each as if its group had never been shown."""

    def prior(self, spread: float) -> tuple[float, float]:
        """The logits' expected spread, where the scores' is `spread`, and its logarithm's deviation."""
        return self.sharpness * spread, 0.7

    def scores(self, queries: Array) -> Array:
        """(q, k)."""
        names, photos = self.parts(queries)
        total: Array = names + photos
        return total

    def scores_given(self, queries: Array, known: Evidence | None) -> Array:
        """`scores`, where the regression has already been asked about these queries."""
        return self.scores(queries)

    def frozen(self, graph: Builder) -> Node | None:
        """`scores` as nodes of the graph, or None if this head cannot be frozen."""
        return None

    def query_shares(self, vector: Array, winner: int) -> list[QueryShare]:
        """For a head with learned queries, what each adds to the winner's score for a (d,) vector."""
        return []


class LinearHead(Head):
    """It predicts with one matrix product. The rows of `weights` are the names' k, then the photos' k."""

    weights: Array
    bias: Array

    def set_weights(self, names: tuple[Array, Array], photos: tuple[Array, Array]) -> None:
        """Each part is (k, d) weights and (k,) biases."""
        self.weights = np.concatenate([names[0], photos[0]], dtype=np.float32)
        self.bias = np.concatenate([names[1], photos[1]], dtype=np.float32)

    def frozen(self, graph: Builder) -> Node:
        return graph.linear(np.add(*np.split(self.weights, 2)), np.add(*np.split(self.bias, 2)))

    def parts(self, queries: Array) -> tuple[Array, Array]:
        both = queries @ self.weights.T + self.bias
        return both[:, : self.task.classes], both[:, self.task.classes :]
