"""The process in which every example is a landmark. More examples only add rows to its factor."""

from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process.kernel import Landmarks, held_out_errors
from fewclip.adapters.gaussian_process.metric import Metric
from fewclip.adapters.gaussian_process.regression import (
    GUESS_NOISE,
    Evidence,
    Fit,
    Regression,
    class_sums,
    one_hot,
)
from fewclip.adapters.gaussian_process.task import Task
from fewclip.base.arrays import Array


def _grown(coefficients: Array, landmarks: Landmarks, labels: Array) -> Array:
    """K^-1 Y for (m, k) labels, from what it was for the first landmarks and the first classes."""
    rows = landmarks.whitener[len(coefficients) :]
    grown: Array = rows.T @ (rows @ labels)
    grown[: len(coefficients), : coefficients.shape[1]] += coefficients
    return grown


class ExactRegression(Regression):
    """If `earlier` was fitted in this metric to the first of these examples, its factor is used again."""

    def __init__(self, task: Task, metric: Metric, earlier: Regression | None = None) -> None:
        self._targets = task.targets.repeat(task.rows_each)
        coefficients = np.zeros((0, 0), np.float32)
        if (
            isinstance(earlier, ExactRegression)
            and metric.equals(earlier.metric)
            and task.extends(earlier.task)
        ):
            before, landmarks = len(earlier.task.vectors), earlier.fit.landmarks
            if before < len(task.vectors):
                landmarks = landmarks.extended(metric.whiten(task.taught_rows(slice(before, None))))
            if earlier.task.classes <= task.classes and (task.targets[:before] == earlier.task.targets).all():
                coefficients = earlier.fit.coefficients
        else:
            landmarks = Landmarks.of(metric.whiten(task.taught_rows(slice(None))))
        coefficients = _grown(coefficients, landmarks, one_hot(self._targets, task.classes))
        overlaps = class_sums(coefficients, self._targets, task.classes)
        super().__init__(task, metric, Fit(landmarks, coefficients, overlaps, task.distinct))

    def _fit_guesses(self, points: Array, targets: Array) -> Fit:
        classes, landmarks = self.task.classes, self.fit.landmarks.extended(points, GUESS_NOISE)
        together = np.concatenate([self._targets, targets])
        coefficients = _grown(self.fit.coefficients, landmarks, one_hot(together, classes))
        counts = self.fit.counts + np.bincount(targets, minlength=classes) / 2
        return Fit(landmarks, coefficients, class_sums(coefficients, together, classes), counts)

    def _leave_out(self, indices: Array) -> Evidence:
        rows = indices * self.task.rows_each
        return Evidence(*(part[rows] for part in self._all_left_out))

    @cached_property
    def _all_left_out(self) -> Evidence:
        groups = self.task.groups.repeat(self.task.rows_each)
        errors, variances = held_out_errors(self.fit.landmarks.whitener, self.fit.coefficients, groups)
        return Evidence(one_hot(self._targets, self.task.classes) - errors, variances)
