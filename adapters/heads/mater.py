"""MATeR: Long et al., "Modality-Aware Adaptation of Contrastive Language-Image Models"."""

from dataclasses import dataclass, field

import numpy as np

from fewclip.adapters.evidence.task import Task
from fewclip.adapters.heads.adapter import Adapter, Given
from fewclip.adapters.heads.head import Head
from fewclip.adapters.heads.mater_index import Support
from fewclip.adapters.sphere import frechet_mean, log_map, softmax, squared_distances
from fewclip.base.arrays import Array

FLOOR = 1e-3  # on distances, since a query can equal an example
_DISTANCES_AT_ONCE = 2_000_000
REDUCTIONS = ("inverse-mean", "inverse-min", "negative-min")


@dataclass(frozen=True)
class MaterOptions:
    """The paper's defaults; docs/methods.md describes each."""

    alpha: float = field(default=2.0, metadata={"range": (1e-6, 1e6)})
    reduction: str = field(default="inverse-mean", metadata={"choices": REDUCTIONS})


def tangent_bases(task: Task) -> tuple[Array, Array]:
    """Equation 1 for each modality: the Fréchet mean of all images, and that of the classes' texts."""
    images = np.concatenate([task.vectors, task.unlabelled]) if len(task.unlabelled) else task.vectors
    centre = frechet_mean(images)
    return centre, frechet_mean(task.text[task.named]) if task.named.any() else centre


def _distances(squares: Array) -> Array:
    distances: Array = np.sqrt(np.maximum(squares, FLOOR**2))
    return distances


def _neutral(values: Array, known: Array) -> Array:
    """A class with no name, or no photo, gets the mean of those that have one."""
    if known.all() or not known.any():
        return values * known
    return np.where(known, values, values[:, known].mean(axis=1, keepdims=True))


class Mater(Head):
    """Without `options` this is the label-only form, softmax(a_u), in which images give only their mean."""

    spread_misleads = True

    def __init__(self, task: Task, options: MaterOptions | None, gpu: bool = False) -> None:
        self.task, self.options = task, options or MaterOptions(alpha=1.0)
        self.centre, text_centre = tangent_bases(task)
        self.text = log_map(text_centre, task.text)  # equation 2
        # A class's mean and spread say little of its nearest example, so the minima always scan them all.
        exact = self.options.reduction != "inverse-mean"
        self.support = Support(task, self.centre, gpu, exact) if options and len(task.vectors) else None
        # Both softmaxes are nearly flat, so scores differ by about 1 / k of what goes into them.
        self.sharpness = 10.0 * task.classes / self.options.alpha

    def prior(self, spread: float) -> tuple[float, float]:
        """The scores' own spread says little here. Names alone may be anything from useless to right."""
        return (2.0, 0.35) if self.support else (1.2, 0.9)

    def _image_affinity(self, tangents: Array, support: Support, left_out: Array | None) -> Array:
        """Equation 3, or its variants in footnote 1."""
        task, shape = self.task, (len(tangents), self.task.classes)
        queries, examples, squares = support.search(tangents)
        cells = queries * task.classes + task.targets[examples]

        def total(weights: Array | None) -> Array:
            return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)

        counts, distances = np.broadcast_to(task.counts, shape).copy(), _distances(squares)
        if left_out is not None:
            own = np.flatnonzero(task.bursts[examples] == task.bursts[left_out][queries])
            distances[own] = np.inf
            np.subtract.at(counts.reshape(-1), cells[own], 1)
        if self.options.reduction != "inverse-mean":
            nearest = np.where(counts > 0, np.inf, 1)
            np.minimum.at(nearest.reshape(-1), cells, distances.astype(np.float64))
            return 1 / nearest if self.options.reduction == "inverse-min" else -nearest
        inverses = total(1 / distances)
        if not support.exact:  # those that were not among the nearest, at their root mean squared distance
            rest = task.counts - total(None)
            remainder = task.counts * support.mean_squares(tangents) - total(squares)
            inverses += rest / _distances(remainder / np.maximum(rest, 1))
        mean: Array = inverses / np.maximum(counts, 1)
        return mean

    def parts(self, queries: Array, left_out: Array | None = None) -> tuple[Array, Array]:
        tangents = log_map(self.centre, queries)
        # Equation 4 prints plain distances, whose softmax would pick the farthest class: invert them.
        text_affinity = 1 / _distances(squared_distances(tangents, self.text).astype(np.float64))
        names = softmax(self.options.alpha * _neutral(text_affinity, self.task.named))  # equation 5
        if self.support is None:
            return names, np.zeros_like(names)
        step = max(1, _DISTANCES_AT_ONCE // len(self.task.vectors)) if self.support.exact else len(queries)
        affinity = [
            self._image_affinity(tangents[part], self.support, None if left_out is None else left_out[part])
            for part in (slice(start, start + step) for start in range(0, len(queries), step))
        ]
        return names, softmax(_neutral(np.concatenate(affinity), self.task.counts > 0))

    def held_out(self, indices: Array) -> Array:
        scores: Array = np.add(*self.parts(self.task.vectors[indices], indices))
        return scores


def _fit(given: Given, options: MaterOptions | None) -> Mater | None:
    task = given.task
    return Mater(task, options, given.gpu) if len(task.vectors) + len(task.unlabelled) else None


MATER = Adapter(lambda given: _fit(given, given.options), MaterOptions)
MATER_TEXT = Adapter(lambda given: _fit(given, None), needs_names=True)
