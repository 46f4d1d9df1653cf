"""The layer of DeFo's `grow` recipe, whose queries are too alike to be penalised one by one.

A penalty on each query's weight favours whatever many queries have in common. This one is on the weights that
the layer gives to the image vector, as a linear probe's is, so only the queries' span matters.
"""

from typing import NamedTuple

import numpy as np

from fewclip.adapters.gaussian_process.task import Task, spread_sample
from fewclip.adapters.heads.optimisers import fit_logistic
from fewclip.adapters.sphere import log_softmax
from fewclip.base.arrays import Array

_PENALTY = 0.02  # at unit variance; less fits few photos too closely, and more leans on the names
_NAMES_SHARE = 0.5  # of the names' likeliest factor, since the photos say much of the same again
_TRUSTS, _TRUST_DEVIATION, _TRUST_SAMPLE = np.linspace(0, 2.5, 26), 0.5, 1024


class SpanRule(NamedTuple):
    """Kept with the queries, so that a saved bundle's layer is always fitted as it first was."""

    whitening: float = 1000.0  # the penalty doubles where the variance within classes is 1 / this of all
    ridge: float = 0.01  # a direction that the queries barely reach is damped, or its weights would be huge
    sharpness: float = 2.5  # a whitened layer is less sure than it should be, by this factor


def _trust_in_names(logits: Array, targets: Array) -> float:
    """The likeliest factor on the names' (n, k) logits, under a normal prior about 1."""
    rows = spread_sample(np.arange(len(targets)), _TRUST_SAMPLE)
    own = log_softmax(_TRUSTS[:, None, None] * logits[rows])[:, np.arange(len(rows)), targets[rows]]
    return float(_TRUSTS[np.argmax(own.sum(axis=1) - ((_TRUSTS - 1) / _TRUST_DEVIATION) ** 2 / 2)])


def _basis(task: Task, projection: Array, similarities: Array, targets: Array, rule: SpanRule) -> Array:
    """(n, n): it turns similarities into coordinates in the span, of unit variance and partly whitened."""
    sizes, axes = np.linalg.eigh((projection @ projection.T).astype(np.float64))
    basis = axes / np.sqrt(sizes + rule.ridge) / task.logit_scale
    basis /= np.sqrt(max(1 - float(task.centre @ task.centre), 1e-6))  # the variance of unit vectors
    coordinates = similarities @ basis
    for c in np.unique(targets):
        coordinates[targets == c] -= coordinates[targets == c].mean(axis=0)
    shares, axes = np.linalg.eigh(coordinates.T @ coordinates / len(coordinates))
    whitened: Array = basis @ axes / np.sqrt(1 + rule.whitening * shares)
    return whitened


def fit_span_layer(
    task: Task, inputs: Array, targets: Array, projection: Array, identity: Array, rule: SpanRule
) -> Array:
    """The (n + 1, k) layer for `queries.features`: a multiple of the `identity`, and a correction."""
    names, basis = inputs @ identity, _basis(task, projection, inputs[:, :-1], targets, rule)
    trust, k = _NAMES_SHARE * _trust_in_names(names, targets), task.classes
    columns = np.hstack([names, inputs[:, :-1] @ basis, inputs[:, -1:]], dtype=np.float32)
    start = trust * np.eye(columns.shape[1], k, dtype=np.float32)
    free = np.broadcast_to(np.arange(len(start))[:, None] >= k, start.shape)
    correction = fit_logistic(task, columns, targets, start, free, _PENALTY)[k:]
    layer: Array = trust * identity + np.vstack([basis @ correction[:-1], correction[-1:]], dtype=np.float32)
    return layer
