"""What the heads that train share: Adam, and logistic regression for a last linear layer."""

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import softmax
from fewclip.base.arrays import Array

ITERATIONS = 100  # enough for a firm penalty; a weak one needs more to reach its optimum


class Adam:
    """Kingma and Ba, 2015: the moments of one array's gradient. `memories` are beta 1 and beta 2."""

    def __init__(self, like: Array, memories: tuple[float, float]) -> None:
        self._mean, self._square = np.zeros_like(like), np.zeros_like(like)
        self._memories, self._steps = memories, 0

    def direction(self, gradient: Array) -> Array:
        """What to subtract, for a learning rate of 1."""
        first, second = self._memories
        self._steps += 1
        self._mean += (1 - first) * (gradient - self._mean)
        self._square += (1 - second) * (gradient**2 - self._square)
        root = np.sqrt(self._square / (1 - second**self._steps))
        direction: Array = self._mean / (1 - first**self._steps) / (root + 1e-8)
        return direction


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
