"""An adapter's head with its calibration and its novelty: vectors in, answers out."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fewclip.adapters.evidence.regression import fit_regression
from fewclip.adapters.evidence.task import Task, spread_sample
from fewclip.adapters.heads.adapter import Given, Learned
from fewclip.adapters.heads.head import Head
from fewclip.adapters.heads.registry import find_adapter
from fewclip.adapters.heads.zero_shot import ZeroShot
from fewclip.adapters.sphere import softmax
from fewclip.adapters.trust.calibration import Calibration, calibrate
from fewclip.adapters.trust.novelty import EDGE, Novelty
from fewclip.base.arrays import Array

_CALIBRATION_SAMPLE, _THRESHOLD_SAMPLE, _CHUNK = 320, 4000, 256


def _chunks(rows: Array) -> Iterator[Array]:
    """Bounds the (rows, examples) arrays that a head makes."""
    return (rows[i : i + _CHUNK] for i in range(0, len(rows), _CHUNK))


def in_chunks(function: Callable[[Array], Array], rows: Array) -> Array:
    return np.concatenate([function(chunk) for chunk in _chunks(rows)])


class Model:
    """Immutable once made, so threads may share it."""

    def __init__(
        self,
        task: Task,
        adapter: str = "auto",
        options: Mapping[str, Any] | None = None,
        learned: Learned | None = None,
        gpu: bool = False,
        earlier: "Model | None" = None,
    ) -> None:
        self.task = task
        regression = fit_regression(task) if len(task.vectors) else None
        self.novelty = Novelty(task, regression)
        chosen = find_adapter(adapter)
        given = Given(task, chosen.options(**options or {}), learned, regression, self.novelty, gpu)
        self.head: Head = chosen.fit(given) or ZeroShot(task)
        self.calibration = Calibration(self.head.sharpness)
        if len(sample := spread_sample(task.testable, _CALIBRATION_SAMPLE)) and task.classes > 1:
            # A burst is one observation, however many frames it has.
            weights = 1 / np.bincount(task.bursts[sample])[task.bursts[sample]]
            scores = in_chunks(self.head.held_out, sample).astype(np.float64)
            self.calibration = calibrate(self.head, scores, task.targets[sample], weights)

    def for_rows(self, queries: Array) -> "Model":
        """The model that answers rows of this width. Its calibration and threshold are the ones to use."""
        return self

    def parts(self, queries: Array) -> tuple[Array, Array]:
        """What the names and what the photos add to each score of (q, d) or (q, D) rows."""
        return self.head.parts(queries[:, : self.task.dim])

    def scores(self, queries: Array) -> Array:
        """(q, d) or (q, D) to (q, k)."""
        return self.head.scores(queries[:, : self.task.dim])

    def probabilities(self, scores: Array) -> Array:
        scores = scores.astype(np.float64)
        return softmax(scores * self.calibration.factors(scores))

    def answers(self, queries: Array) -> Iterator[tuple[Array, float]]:
        """Each query's probabilities and novelty, from one pass over the examples."""
        regression = self.novelty.regression
        for chunk in _chunks(queries[:, : self.task.dim]):
            evidence = regression.evidence(chunk) if regression else None
            probabilities = self.probabilities(self.head.scores_given(chunk, evidence))
            yield from zip(probabilities, self.novelty.given(chunk, evidence).tolist(), strict=True)

    @cached_property
    def member_novelties(self) -> Array:
        """How novel true members look when they are left out, one value for each burst."""
        firsts = np.intersect1d(self.task.testable, self.task.bursts)
        sample = spread_sample(firsts, _THRESHOLD_SAMPLE)
        return np.sort(in_chunks(self.novelty.held_out, sample)) if len(sample) else np.zeros(0)

    def threshold(self, reject: float | None) -> float:
        """The novelty that a share `reject` of true members exceed."""
        if reject is None:
            return np.inf
        if not len(self.member_novelties):
            return EDGE
        # At this position among n values, a new one lies above with a chance of `reject`.
        return float(np.quantile(self.member_novelties, 1 - reject, method="weibull"))
