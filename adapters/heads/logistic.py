"""Logistic regression, for the heads that end in a linear layer."""

import numpy as np

from fewclip.adapters.evidence.names import text_weights
from fewclip.adapters.evidence.task import Task
from fewclip.adapters.sphere import softmax
from fewclip.base.arrays import Array

ITERATIONS = 100  # enough for a firm penalty; a weak one needs more to reach its optimum


def loss_gradient(task: Task, logits: Array, targets: Array) -> Array:
    """Of the cross-entropy, by the logits. A class without photos is left out, or it would only ever lose."""
    gradient = softmax(np.where(task.counts > 0, logits, -np.inf))
    gradient[np.arange(len(targets)), targets] -= 1
    return gradient


def fit_logistic(
    task: Task,
    inputs: Array,
    targets: Array,
    start: Array,
    free: Array,
    penalty: float,
    iterations: int = ITERATIONS,
) -> Array:
    """The (f, k) layer on (n, f) inputs, by Nesterov steps under Böhning's bound on the Hessian.

    Only the `free` entries change, and an L2 `penalty` draws them towards `start`.
    """
    bound = (inputs.T @ inputs).astype(np.float64) / 2 + penalty * np.eye(len(start))
    groups = []
    for rows in np.unique(free, axis=1).T:  # classes with the same free inputs share an inverse
        inverse = np.linalg.inv(bound[np.ix_(rows, rows)]).astype(np.float32)
        groups.append((np.ix_(rows, (rows == free.T).all(axis=1)), inverse))
    layer, ahead = start, start.copy()
    for step in range(iterations):
        gradient = inputs.T @ loss_gradient(task, inputs @ ahead, targets) + penalty * (ahead - start)
        for cells, inverse in groups:
            ahead[cells] -= inverse @ gradient[cells]
        layer, ahead = ahead, ahead + step / (step + 3) * (ahead - layer)
    return layer


def sharpness_of_logistic(task: Task) -> float:
    """Logistic regression is too sure of itself on few examples, and right on many."""
    return 1 - 0.3 / (1 + float(task.distinct.mean()) / 32)


def name_leads(task: Task) -> Array:
    """(k, d): weights that give each name's zero-shot logit, less the mean of the classes with photos.

    A layer learns nothing of a class without photos. Such a class scores as the mean class, plus this lead.
    """
    weights = text_weights(task)
    leads: Array = weights - weights[task.counts > 0].mean(axis=0)
    return leads
