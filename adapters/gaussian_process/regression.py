"""What the photos alone say of an image: a vote for each class, and how far it lies from all of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewclip.adapters.gaussian_process.kernel import Landmarks
from fewclip.adapters.gaussian_process.metric import Metric
from fewclip.adapters.gaussian_process.task import Task
from fewclip.base.arrays import Array

GUESS_NOISE = 0.1  # of a label that was guessed
# How far a photo's variance is judged by the smallest classes. More favours them in the evening.
SMALLEST = 0.7
_PROBES = 2000  # examples whose held-out evidence is kept; the least `reject` that they can set is 1 / this


class Evidence(NamedTuple):
    """What the regression on the photos says of some queries."""

    votes: Array  # (q, k): about 1 for a class's own photos and 0 for those of other classes
    variance: Array  # (q,): the process's, from about 0 on an example to about 1 far from all


class Fit(NamedTuple):
    """A regression on one-hot labels, before the classes are evened."""

    landmarks: Landmarks
    coefficients: Array  # (m, k): a query's kernel times these gives its raw votes
    overlaps: Array  # (k, k): Y' K^-1 Y, for the landmarks' one-hot labels Y and kernel matrix K
    counts: Array  # (k,): the distinct photos that stand behind each class


@dataclass(frozen=True, eq=False)
class Voter:
    """A query's votes are its kernel against `landmarks`, times `weights`, plus `prior`."""

    landmarks: Landmarks
    weights: Array  # (m, k)
    prior: Array  # (k,): the same for each class that has photos

    def votes(self, kernel: Array) -> Array:
        votes: Array = kernel @ self.weights + self.prior
        return votes


def one_hot(targets: Array, classes: int) -> Array:
    """(n,) to (n, k)."""
    labels: Array = (targets[:, None] == np.arange(classes)).astype(np.float32)
    return labels


def class_sums(rows: Array, targets: Array, classes: int) -> Array:
    """(n, w) to (k, w), without an (n, k) array."""
    order, sums = np.argsort(targets, kind="stable"), np.zeros((classes, rows.shape[1]), np.float32)
    present, starts = np.unique(targets[order], return_index=True)
    for c, part in zip(present, np.split(order, starts[1:]), strict=True):
        sums[c] = rows[part].sum(axis=0)
    return sums


def _evening(fit: Fit, variance: float) -> Array | None:
    """The (k, k) matrix that evens raw votes, or None where the counts are even already.

    n photos place a class's mean to within `variance` / n, and a process trusts the better placed class
    more. Adding the missing variance to each class's block of K makes all as unsure as the smallest.
    """
    taught = fit.counts > 0
    missing = variance * (1 / fit.counts[taught].min() - 1 / np.maximum(fit.counts, 1)) * taught
    if not missing.any():
        return None
    mix = np.linalg.inv(np.eye(len(missing)) + missing[:, None] * fit.overlaps)
    # That shrinks every vote, so their scale is put back, apart from what all classes share.
    contrasts = fit.overlaps - fit.overlaps[taught].mean(axis=0) * taught[:, None]
    gain = np.trace(contrasts) / max((contrasts * mix.T).sum(), 1e-12)
    evening: Array = (gain * mix).astype(np.float32)
    return evening


class Regression(ABC):
    """A Gaussian process on one-hot labels. A subclass fits it, and leaves examples out of it."""

    def __init__(self, task: Task, metric: Metric, fit: Fit) -> None:
        self.task, self.metric, self.fit = task, metric, fit
        self.prior = ((task.counts > 0) / np.count_nonzero(task.counts)).astype(np.float32)
        #: Testable examples, one for each burst, that stand for true members.
        self.probes = task.even_sample(np.intersect1d(task.testable, task.bursts), _PROBES)
        self._probed = self._leave_out(self.probes)
        self._variance = self._photo_variance() if len(self.probes) else 0.0
        self._evening = _evening(fit, self._variance)
        self.voter = Voter(fit.landmarks, self._evened(fit.coefficients, self._evening), self.prior)

    @abstractmethod
    def _leave_out(self, indices: Array) -> Evidence:
        """Raw votes and variances of these examples, each without its group and their views."""

    @abstractmethod
    def _fit_guesses(self, points: Array, targets: Array) -> Fit:
        """The fit with more whitened rows, whose targets may be wrong."""

    def _photo_variance(self) -> float:
        """Of one photo about its class. A large class explains its own best, so the smallest count too."""
        distinct, logs = self.task.distinct, np.log(self._probed.variance)
        least = distinct[distinct > 0].min()
        if least == 1:  # all that the other classes leave unexplained, which includes the class's own look
            of_smallest = -np.log(np.diagonal(self.fit.overlaps)[distinct == 1].clip(1e-6))
        else:
            of_smallest = logs[distinct[self.task.targets[self.probes]] == least]
        typical = np.median(logs)
        return float(
            np.exp(typical + SMALLEST * (of_smallest.mean() - typical) if len(of_smallest) else typical)
        )

    def _evened(self, raw: Array, evening: Array | None) -> Array:
        """Each row then sums to 0."""
        mixed = raw if evening is None else raw @ evening
        centred: Array = mixed - mixed.sum(axis=1, keepdims=True) * self.prior
        return centred

    def with_guesses(self, rows: Array, targets: Array) -> Voter:
        """The voter that also learns from (g, D) rows whose targets were guessed."""
        fit = self._fit_guesses(self.metric.whiten(rows), targets)
        return Voter(fit.landmarks, self._evened(fit.coefficients, _evening(fit, self._variance)), self.prior)

    def votes(self, rows: Array, voter: Voter) -> Array:
        """(q, D) to (q, k)."""
        return voter.votes(voter.landmarks.kernel(self.metric.whiten(rows)))

    def evidence(self, rows: Array) -> Evidence:
        """Of (q, D) rows."""
        landmarks = self.fit.landmarks
        kernel = landmarks.kernel(self.metric.whiten(rows))
        return Evidence(self.voter.votes(kernel), landmarks.variances(landmarks.explain(kernel)))

    @cached_property
    def _places(self) -> Array:
        """(n,): where each example is among the probes, or -1."""
        places = np.full(len(self.task.vectors), -1)
        places[self.probes] = np.arange(len(self.probes))
        return places

    def raw_held_out(self, indices: Array) -> Evidence:
        """`held_out`, before the classes are evened."""
        places = self._places[indices]
        raw, variance = (part[places] for part in self._probed)
        if (places < 0).any():
            raw[places < 0], variance[places < 0] = self._leave_out(indices[places < 0])
        return Evidence(raw, variance)

    def held_out(self, indices: Array) -> Evidence:
        """Of these testable examples, each as if its group had never been shown. Nothing is refitted."""
        raw, variance = self.raw_held_out(indices)
        return Evidence(self._evened(raw, self._evening) + self.prior, variance)
