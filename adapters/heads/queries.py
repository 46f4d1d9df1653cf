"""Learned text queries and the head on them, which DeFo, CoOp and Target Optimization share.

n queries give an (n, d) projection, and a linear layer maps the n similarities to k classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.adapter import Given
from fewclip.adapters.heads.head import Head, LinearHead, QueryShare
from fewclip.adapters.heads.held_out import fold_scores
from fewclip.adapters.heads.named_classes import with_named_classes
from fewclip.adapters.heads.optimisers import fit_logistic, sharpness_of_logistic
from fewclip.adapters.heads.query_span import SpanRule, fit_span_layer
from fewclip.base.arrays import Array

PENALTY = 2.0  # on the layer; less fits few photos too closely, and more leaves wrong names uncorrected


@dataclass(frozen=True, eq=False)
class Queries:
    """What a training of prompts leaves."""

    prompts: Array  # (n, m, width): the learned embeddings, or (1, m, width) if all queries share them
    projection: Array  # (n, d): what the text tower makes of the queries
    owners: Array  # (n,): the class that each query stands for, or -1
    words: tuple[tuple[str, ...], ...]  # for each query, the words that describe it, if any do
    layer: Array | None  # (n + 1, k), biases last; None once the examples have changed
    grown: SpanRule | None = None  # if DeFo's `grow` recipe made them, which has a layer of its own

    @property
    def is_current(self) -> bool:
        return self.layer is not None

    def following(self, places: Array) -> "Queries":
        """The queries follow their classes to their new places, and the layer has to be fitted again."""
        return replace(self, owners=np.append(places, -1)[self.owners], layer=None)

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {"prompts": self.prompts, "projection": self.projection, "owners": self.owners}
        header = {"words": self.words, "grown": self.grown}
        return header, arrays if self.layer is None else {**arrays, "layer": self.layer}

    @staticmethod
    def restore(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Queries | None":
        """The reverse of `stored`, or None for a bundle that was never trained."""
        if "words" not in header:
            return None
        words, grown = tuple(map(tuple, header["words"])), header["grown"] and SpanRule(*header["grown"])
        return Queries(
            arrays["prompts"], arrays["projection"], arrays["owners"], words, arrays.get("layer"), grown
        )


def features(task: Task, vectors: Array, projection: Array) -> Array:
    """(q, n + 1): similarities of centred vectors at the model's scale, and ones for the biases."""
    similarities = task.logit_scale * (vectors @ projection.T - projection @ task.centre)
    return np.column_stack([similarities, np.ones(len(vectors), np.float32)])


def initial_layer(owners: Array, classes: int) -> tuple[Array, Array]:
    """The (n + 1, k) layer with its identity block, and which of its entries may change."""
    layer = (np.append(owners, -1)[:, None] == np.arange(classes)).astype(np.float32)
    return layer, ~np.outer(layer.any(axis=1), layer.any(axis=0))


def fit_layer(task: Task, inputs: Array, targets: Array, owners: Array) -> Array:
    """The (n + 1, k) layer for these `features`, around its fixed identity block."""
    return fit_logistic(task, inputs, targets, *initial_layer(owners, task.classes), PENALTY)


def fit_grown_layer(
    task: Task, inputs: Array, targets: Array, projection: Array, owners: Array, rule: SpanRule
) -> Array:
    """`fit_layer` for the `grow` recipe."""
    return fit_span_layer(task, inputs, targets, projection, initial_layer(owners, task.classes)[0], rule)


class QueryHead(LinearHead):
    """Until queries have been trained, the classes' own text vectors stand in for them."""

    def __init__(self, task: Task, queries: Queries | None) -> None:
        self.task, self.queries, self.sharpness = task, queries, sharpness_of_logistic(task)
        if queries:
            self.why_optimistic = "the prompts have seen every example, so leaving one out would flatter them"
            self.sharpness *= queries.grown.sharpness if queries.grown else 1
        named = np.flatnonzero(task.named)
        self.projection: Array = queries.projection if queries else task.text[named]
        self.owners: Array = queries.owners if queries else named
        self._inputs = features(task, task.vectors, self.projection)
        if queries and queries.layer is not None:
            self.layer = queries.layer
        else:
            self.layer = self._fit(np.ones(len(task.vectors), bool))
        identity = initial_layer(self.owners, task.classes)[0]
        #: The classes with neither a photo nor a query, such as one declared after the training.
        self.by_name = (task.counts == 0) & ~identity.any(axis=0)
        self.set_weights(self._fold(identity), self._fold(self.layer - identity))

    def _fit(self, chosen: Array) -> Array:
        inputs, targets = self._inputs[chosen], self.task.targets[chosen]
        if self.queries and self.queries.grown:
            return fit_grown_layer(
                self.task, inputs, targets, self.projection, self.owners, self.queries.grown
            )
        return fit_layer(self.task, inputs, targets, self.owners)

    def _fold(self, layer: Array) -> tuple[Array, Array]:
        """The (k, d) weights and (k,) biases that do what the projection and this layer do."""
        weights = self.task.logit_scale * layer[:-1].T @ self.projection
        return weights, layer[-1] - weights @ self.task.centre

    def query_shares(self, vector: Array, winner: int) -> list[QueryShare]:
        """Section 4.3 of DeFo's paper."""
        if self.queries is None:
            return []
        shares = self.layer[:-1].T * features(self.task, vector[None], self.projection)[0, :-1]
        leads = (shares[winner] - shares.mean(axis=0)).tolist()
        return list(map(QueryShare, self.queries.words, self.owners.tolist(), leads, self.projection))

    @cached_property
    def _fold_scores(self) -> Array:
        return fold_scores(self.task, lambda out: self._inputs[out] @ self._fit(~out))

    def held_out(self, indices: Array) -> Array:
        scores: Array = self._fold_scores[indices]
        return scores


def fit_query_head(given: Given) -> Head | None:
    """The `fit` of an adapter that trains queries."""
    if not len(given.task.vectors):
        return None
    head = QueryHead(given.task, given.learned)
    return with_named_classes(head, given, head.by_name)
