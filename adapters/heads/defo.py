"""DeFo: Wang et al., "Learning to Decompose Visual Features with Latent Textual Prompts" (ICLR 2023).

n queries give an (n, d) projection, and a linear layer maps the n similarities to k classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fewclip.adapters.evidence.task import Task
from fewclip.adapters.heads.head import LinearHead, QueryShare
from fewclip.adapters.sphere import softmax
from fewclip.base.arrays import Array

PENALTY, _ITERATIONS, _FOLDS = 2.0, 100, 4


@dataclass(frozen=True)
class DefoOptions:
    """None stands for the recipe's own value."""

    form: str = field(default="few-shot", metadata={"choices": ("few-shot", "free")})
    recipe: str = field(default="quick", metadata={"choices": ("quick", "paper")})
    queries: int | None = field(default=None, metadata={"range": (1, 16384)})
    length: int = field(default=4, metadata={"range": (1, 256)})
    steps: int | None = field(default=None, metadata={"range": (0, 1_000_000)})
    rate: float | None = field(default=None, metadata={"range": (1e-9, 100.0)})
    views: int | None = field(default=None, metadata={"range": (0, 64)})

    @property
    def view_count(self) -> int:
        return self.views if self.views is not None else 8 * (self.recipe == "paper")


@dataclass(frozen=True, eq=False)
class Queries:
    """What DeFo's training leaves."""

    prompts: Array  # (n, m, width): the learned embeddings
    projection: Array  # (n, d): what the text tower makes of them
    owners: Array  # (n,): the class whose name ends each query, or -1
    words: tuple[tuple[str, ...], ...]  # the nearest word to each embedding
    layer: Array | None  # (n + 1, k), biases last; None once the examples have changed

    @property
    def is_current(self) -> bool:
        return self.layer is not None

    def following(self, places: Array) -> "Queries":
        """The queries follow their classes to their new places, and the layer has to be fitted again."""
        return replace(self, owners=np.append(places, -1)[self.owners], layer=None)

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {"prompts": self.prompts, "projection": self.projection, "owners": self.owners}
        return {"words": self.words}, arrays if self.layer is None else {**arrays, "layer": self.layer}

    @staticmethod
    def restore(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Queries | None":
        if "words" not in header:
            return None
        words = tuple(map(tuple, header["words"]))
        return Queries(arrays["prompts"], arrays["projection"], arrays["owners"], words, arrays.get("layer"))


def features(task: Task, vectors: Array, projection: Array) -> Array:
    """Similarities of centred vectors at the model's scale, and a column of ones for the biases."""
    similarities = task.logit_scale * (vectors @ projection.T - projection @ task.centre)
    return np.column_stack([similarities, np.ones(len(vectors), np.float32)])


def initial_layer(owners: Array, classes: int) -> tuple[Array, Array]:
    """The layer with its identity block, and which of its entries may change."""
    layer = (np.append(owners, -1)[:, None] == np.arange(classes)).astype(np.float32)
    return layer, ~np.outer(layer.any(axis=1), layer.any(axis=0))


def loss_gradient(task: Task, logits: Array, targets: Array) -> Array:
    """Of the cross-entropy, by the logits. A class without photos is left out, or it would only ever lose."""
    gradient = softmax(np.where(task.counts > 0, logits, -np.inf))
    gradient[np.arange(len(targets)), targets] -= 1
    return gradient


def fit_layer(task: Task, inputs: Array, targets: Array, owners: Array) -> Array:
    """L2 logistic regression, by Nesterov steps under Böhning's bound on the Hessian."""
    start, free = initial_layer(owners, task.classes)
    bound = (inputs.T @ inputs).astype(np.float64) / 2 + PENALTY * np.eye(len(start))
    groups = []
    for rows in np.unique(free, axis=1).T:  # classes with a query of their own, and classes without
        inverse = np.linalg.inv(bound[np.ix_(rows, rows)]).astype(np.float32)
        groups.append((np.ix_(rows, (rows == free.T).all(axis=1)), inverse))
    layer, ahead = start, start.copy()
    for step in range(_ITERATIONS):
        gradient = inputs.T @ loss_gradient(task, inputs @ ahead, targets) + PENALTY * (ahead - start)
        for cells, inverse in groups:
            ahead[cells] -= inverse @ gradient[cells]
        layer, ahead = ahead, ahead + step / (step + 3) * (ahead - layer)
    return layer


class Defo(LinearHead):
    """Until queries have been trained, the classes' own text vectors stand in for them."""

    def __init__(self, task: Task, queries: Queries | None) -> None:
        self.task, self.queries = task, queries
        if queries:
            self.why_optimistic = (
                "DeFo's prompts have seen every example, so leaving one out would flatter it"
            )
        # Logistic regression is too sure of itself on few examples, and right on many.
        self.sharpness = 1 - 0.3 / (1 + float(task.distinct.mean()) / 32)
        named = np.flatnonzero(task.named)
        self.projection: Array = queries.projection if queries else task.text[named]
        self.owners: Array = queries.owners if queries else named
        self._inputs = features(task, task.vectors, self.projection)
        if queries and queries.layer is not None:
            self.layer = queries.layer
        else:
            self.layer = fit_layer(task, self._inputs, task.targets, self.owners)
        identity = initial_layer(self.owners, task.classes)[0]
        self.set_weights(self._fold(identity), self._fold(self.layer - identity))

    def _fold(self, layer: Array) -> tuple[Array, Array]:
        weights = self.task.logit_scale * layer[:-1].T @ self.projection
        return weights, layer[-1] - weights @ self.task.centre

    def query_shares(self, vector: Array, winner: int) -> list[QueryShare]:
        """The paper's section 4.3."""
        if self.queries is None:
            return []
        shares = self.layer[:-1].T * features(self.task, vector[None], self.projection)[0, :-1]
        leads = (shares[winner] - shares.mean(axis=0)).tolist()
        return list(map(QueryShare, self.queries.words, self.owners.tolist(), leads, self.projection))

    @cached_property
    def _fold_scores(self) -> Array:
        task = self.task
        folds, scores = task.folds(_FOLDS), np.zeros((len(task.vectors), task.classes), np.float32)
        for fold in np.unique(folds[task.testable]):
            out = folds == fold
            layer = fit_layer(task, self._inputs[~out], task.targets[~out], self.owners)
            scores[out] = self._inputs[out] @ layer
        return scores

    def held_out(self, indices: Array) -> Array:
        scores: Array = self._fold_scores[indices]
        return scores
