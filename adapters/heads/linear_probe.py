"""The linear probe of CLIP's paper (Radford et al., 2021): logistic regression on the image vectors."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.adapter import Adapter, Given
from fewclip.adapters.heads.head import Head, LinearHead
from fewclip.adapters.heads.held_out import fold_scores
from fewclip.adapters.heads.named_classes import with_named_classes
from fewclip.adapters.heads.optimisers import ITERATIONS, fit_logistic
from fewclip.base.arrays import Array

_BIAS_INPUT = 100.0  # so large that the biases escape the penalty, as in scikit-learn


@dataclass(frozen=True)
class ProbeOptions:
    """`c` is scikit-learn's C, the inverse of the L2 penalty."""

    c: float = field(default=1000.0, metadata={"range": (1e-3, 1e6)})


class LinearProbe(LinearHead):
    """softmax(W z + b). Names count only for a class that has no photos."""

    def __init__(self, task: Task, options: ProbeOptions) -> None:
        self.task, self.options = task, options
        centred = task.vectors - task.centre
        # The best weights lie in the examples' span, which is the smaller space while they are few.
        basis = np.linalg.qr(centred.T)[0] if len(centred) < centred.shape[1] else np.eye(centred.shape[1])
        self._inputs = np.pad(
            centred @ basis.astype(np.float32), ((0, 0), (0, 1)), constant_values=_BIAS_INPUT
        )
        layer = self._fit(np.ones(len(centred), bool), 5 * ITERATIONS)
        self._size = np.linalg.norm(layer[:-1])
        weights = (basis @ layer[:-1]).T
        names = np.zeros_like(weights), np.zeros(task.classes)
        photos = weights, _BIAS_INPUT * layer[-1] - weights @ task.centre
        self.set_weights(names, photos)

    def _fit(self, chosen: Array, iterations: int = ITERATIONS) -> Array:
        task, start = self.task, np.zeros((self._inputs.shape[1], self.task.classes), np.float32)
        return fit_logistic(
            task,
            self._inputs[chosen],
            task.targets[chosen],
            start,
            start == 0,
            1 / self.options.c,
            iterations,
        )

    @cached_property
    def _fold_scores(self) -> Array:
        """Fewer examples give smaller weights. At the whole layer's size, the folds calibrate it rightly."""

        def score(out: Array) -> Array:
            layer = self._fit(~out)
            scores: Array = self._inputs[out] @ layer * (self._size / (np.linalg.norm(layer[:-1]) + 1e-12))
            return scores

        return fold_scores(self.task, score)

    def held_out(self, indices: Array) -> Array:
        scores: Array = self._fold_scores[indices]
        return scores


def _fit(given: Given) -> Head | None:
    task = given.task
    return (
        with_named_classes(LinearProbe(task, given.options), given, task.counts == 0)
        if len(task.vectors)
        else None
    )


LINEAR_PROBE = Adapter(
    "Linear probe",
    "Draws straight borders between your photos, and ignores the names.",
    _fit,
    ProbeOptions,
    works_without_text=True,
)
