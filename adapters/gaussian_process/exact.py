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

# The variance of what a scene adds to the votes of all its photos. The process puts that much down to the
# scene, and not to the photos' looks. More also forgets what a class that has few scenes looks like.
SCENE_VARIANCE = 0.1


def _apart_from_scenes(whitener: Array, task: Task) -> Array | None:
    """The whitener of K + SCENE_VARIANCE Z Z', where Z marks the groups of several bursts, if any."""
    names, bursts = np.unique(task.groups[np.unique(task.bursts)], return_counts=True)
    if (bursts == 1).all():
        return None
    marks = (task.groups.repeat(task.rows_each)[:, None] == names[bursts > 1]).astype(np.float32)
    axes, sizes, _ = np.linalg.svd(whitener[:, : len(marks)] @ marks, full_matrices=False)
    apart: Array = whitener - axes * (1 - (1 + SCENE_VARIANCE * sizes**2) ** -0.5) @ (axes.T @ whitener)
    return apart


def _fit(landmarks: Landmarks, plain: Array, apart: Array | None, targets: Array, counts: Array) -> Fit:
    """From K^-1 Y or, if there are scenes, from the whitener that sets them apart."""
    coefficients = plain if apart is None else apart.T @ (apart @ one_hot(targets, len(counts)))
    return Fit(landmarks, coefficients, class_sums(coefficients, targets, len(counts)), counts)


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
                coefficients = earlier._plain
        else:
            landmarks = Landmarks.of(metric.whiten(task.taught_rows(slice(None))))
        self._plain: Array = _grown(coefficients, landmarks, one_hot(self._targets, task.classes))
        self._apart = _apart_from_scenes(landmarks.whitener, task)
        super().__init__(
            task, metric, _fit(landmarks, self._plain, self._apart, self._targets, task.distinct)
        )

    def _fit_guesses(self, points: Array, targets: Array) -> Fit:
        classes, landmarks = self.task.classes, self.fit.landmarks.extended(points, GUESS_NOISE)
        together = np.concatenate([self._targets, targets])
        plain = _grown(self._plain, landmarks, one_hot(together, classes))
        counts = self.fit.counts + np.bincount(targets, minlength=classes) / 2
        return _fit(landmarks, plain, _apart_from_scenes(landmarks.whitener, self.task), together, counts)

    def _leave_out(self, indices: Array) -> Evidence:
        rows = indices * self.task.rows_each
        return Evidence(*(part[rows] for part in self._all_left_out))

    @cached_property
    def _all_left_out(self) -> Evidence:
        groups = self.task.groups.repeat(self.task.rows_each)
        errors, variances = held_out_errors(self.fit.landmarks.whitener, self._plain, groups)
        if self._apart is not None:
            errors = held_out_errors(self._apart, self.fit.coefficients, groups)[0]
        return Evidence(one_hot(self._targets, self.task.classes) - errors, variances)
