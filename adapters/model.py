"""An adapter's head with its calibration and its novelty: rows in, answers out."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fewclip.adapters.gaussian_process.regression import Regression
from fewclip.adapters.gaussian_process.sparse import fit_regression
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.adapter import Given, Learned
from fewclip.adapters.heads.head import Head
from fewclip.adapters.heads.registry import find_adapter
from fewclip.adapters.heads.zero_shot import ZeroShot
from fewclip.adapters.sphere import softmax
from fewclip.adapters.trust.calibration import Calibration, calibrate
from fewclip.adapters.trust.novelty import Novelty
from fewclip.base.arrays import Array

_CALIBRATION_SAMPLE, _CHUNK = 320, 256


def _chunks(rows: Array) -> Iterator[Array]:
    """Bounds the (rows, examples) arrays that a head makes."""
    return (rows[i : i + _CHUNK] for i in range(0, len(rows), _CHUNK))


def in_chunks(function: Callable[[Array], Array], rows: Array) -> Array:
    return np.concatenate([function(chunk) for chunk in _chunks(rows)])


class Model:
    """Immutable once made, so threads may share it.

    A query is a (d,) vector, or a (D,) row of the vector and its pooled features. `earlier` is a model of
    the same classifier before a change: it alters no answer, and makes adding examples quick.
    """

    regression: Regression | None  # None without examples

    def __init__(
        self,
        task: Task,
        adapter: str = "auto",
        options: Mapping[str, Any] | None = None,
        learned: Learned | None = None,
        gpu: bool = False,
        earlier: "Model | None" = None,
    ) -> None:
        if len(task.unlabelled) and len(task.unlabelled_pooled) != len(task.pooled):
            task = task.narrowed()
        before = earlier.regression if earlier else None
        regression = fit_regression(task, before) if len(task.vectors) else None
        task = regression.task if regression else task
        self.task, self.adapter, self._arguments = task, adapter, (options, learned, gpu)
        self.regression, self.novelty = regression, Novelty(task, regression)
        chosen = find_adapter(adapter)
        given = Given(task, chosen.options(**options or {}), learned, regression, self.novelty, gpu)
        self.head: Head = chosen.fit(given) or ZeroShot(task)
        self.calibration = Calibration(self.head.sharpness)
        if regression and len(sample := regression.probes[:_CALIBRATION_SAMPLE]) and task.classes > 1:
            scores = self.held_out(sample).astype(np.float64)
            self.calibration = calibrate(self.head, scores, task.targets[sample], np.ones(len(sample)))

    @cached_property
    def _narrow(self) -> "Model":
        return Model(self.task.narrowed(), self.adapter, *self._arguments)

    def for_rows(self, queries: Array) -> "Model":
        """The model that answers rows of this width. Its calibration and threshold are the ones to use."""
        return self._narrow if queries.shape[1] < self.task.width and self.regression else self

    def _for_head(self, queries: Array) -> Array:
        return queries[:, : self.task.width if self.head.reads_pooled else self.task.dim]

    def parts(self, queries: Array) -> tuple[Array, Array]:
        """What the names and what the photos add to each score of (q, d) or (q, D) rows."""
        model = self.for_rows(queries)
        return model.head.parts(model._for_head(queries))

    def scores(self, queries: Array) -> Array:
        """(q, d) or (q, D) to (q, k)."""
        model = self.for_rows(queries)
        return in_chunks(model.head.scores, model._for_head(queries))

    def novelty_of(self, queries: Array) -> Array:
        """(q, d) or (q, D) to (q,)."""
        model = self.for_rows(queries)
        return in_chunks(model.novelty.score, queries[:, : model.task.width])

    def held_out(self, indices: Array) -> Array:
        """(m, k) scores of one or more of `task.testable`, each as if its group had never been shown."""
        return in_chunks(self.head.held_out, indices)

    def whitened(self, queries: Array) -> Array:
        """Rows in the metric of `auto`, where the examples lie at a mean square of 1 from 0.

        Without examples there is no metric, and these are the vectors.
        """
        model = self.for_rows(queries)
        if model.regression is None:
            return queries[:, : self.task.dim]
        return model.regression.metric.whiten(queries[:, : model.task.width])

    def probabilities(self, scores: Array) -> Array:
        scores = scores.astype(np.float64)
        return softmax(scores * self.calibration.factors(scores))

    def answers(self, queries: Array) -> Iterator[tuple[Array, float]]:
        """Each query's probabilities and novelty, from one pass over the examples."""
        model = self.for_rows(queries)
        for chunk in _chunks(queries[:, : model.task.width]):
            evidence = model.regression.evidence(chunk) if model.regression else None
            probabilities = model.probabilities(model.head.scores_given(model._for_head(chunk), evidence))
            yield from zip(probabilities, model.novelty.given(chunk, evidence).tolist(), strict=True)

    def threshold(self, reject: float | None) -> float:
        """The novelty that a share `reject` of true members exceed, or fewer if the examples are few."""
        return np.inf if reject is None else self.novelty.members.threshold(reject)

    def threshold_caveat(self, reject: float) -> str | None:
        """A warning, if the examples are too few to set this rate."""
        return self.novelty.members.caveat(reject)
