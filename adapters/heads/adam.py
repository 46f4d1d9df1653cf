"""Adam (Kingma and Ba, 2015), for the heads that train."""

import numpy as np

from fewclip.base.arrays import Array


class Adam:
    """The running moments of one array's gradient. `memories` are beta 1 and beta 2."""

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
