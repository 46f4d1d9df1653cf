"""MATeR: Long et al., "Modality-Aware Adaptation of Contrastive Language-Image Models"."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fewclip.adapters.gaussian_process.metric import Metric
from fewclip.adapters.gaussian_process.task import NAMES_SAMPLE, Task, name_skill
from fewclip.adapters.heads.adapter import AUTO_OR_POSITIVE, Adapter, Given
from fewclip.adapters.heads.head import Builder, Head, Node
from fewclip.adapters.heads.held_out import best_setting, neutral, trial_examples
from fewclip.adapters.heads.mater_held_out import HeldOutAffinity
from fewclip.adapters.heads.mater_index import FLOOR, Points, Support, distances_of
from fewclip.adapters.sphere import frechet_mean, log_map, softmax, squared_distances
from fewclip.base.arrays import Array

_DISTANCES_AT_ONCE = 2_000_000
REDUCTIONS = ("inverse-mean", "inverse-min", "negative-min")
# What `auto` tries, its default first. Shrinking the texts flattens their term, so alpha is divided by that.
_ALPHAS, _TEXT_SCALES = (2.0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.6, 1.0, 4.0, 8.0, 16.0), (0.3, 1.0, 0.1)
POWER = 8.0  # of the inverse mean, unless the paper's form is asked for
# The spread of the text term's logits where the names are always right, and its power of their skill.
NAMES_SPREAD, NAMES_POWER = 1.3, 2.0
UNTESTED_SKILL = 0.5  # of names that no label has tested
_LEAST_TEXT_SCALE = 0.05  # SigLIP's two means can be at right angles
_TEXT_SCALE, _CENTRING = {"range": (0.01, 100.0)}, {"range": (0.0, 1.0)}


@dataclass(frozen=True)
class MaterOptions:
    """With a number for `alpha`, what is not given is as in the paper.

    `auto` chooses it on held-out examples, and the others follow from the task unless they are given.
    """

    alpha: float | str = field(default="auto", metadata=AUTO_OR_POSITIVE)
    reduction: str | None = field(default=None, metadata={"choices": REDUCTIONS})
    #: Multiplies the texts' tangent vectors. At the paper's 1, a name near the names' mean wins too often.
    text_scale: float | None = field(default=None, metadata=_TEXT_SCALE)
    #: At the paper's 1, a name keeps nothing of its lead on the images' mean, even where that is deserved.
    centring: float | None = field(default=None, metadata=_CENTRING)
    #: Of the inverse mean. At the paper's 1, a class's far examples count almost as much as its near ones.
    power: float | None = field(default=None, metadata={"range": (1.0, 10.0)})
    features: str | None = field(default=None, metadata={"choices": ("all", "vector")})


@dataclass(frozen=True)
class LabelOnlyOptions:
    """As in `MaterOptions`. With a `text_scale`, the centring is the paper's unless it is given."""

    text_scale: float | None = field(default=None, metadata=_TEXT_SCALE)
    centring: float | None = field(default=None, metadata=_CENTRING)


class Setting(NamedTuple):
    """The options once `auto` has been settled."""

    alpha: float
    reduction: str
    text_scale: float


def tangent_bases(task: Task) -> tuple[Array, Array]:
    """Equation 1 for each modality: the Fréchet mean of all images, and that of the classes' texts."""
    images = np.concatenate([task.vectors, task.unlabelled]) if len(task.unlabelled) else task.vectors
    centre = frechet_mean(images)
    return centre, frechet_mean(task.text[task.named]) if task.named.any() else centre


class Mater(Head):
    """With `LabelOnlyOptions` it is the label-only form, softmax(a_u): images give only their mean."""

    spread_misleads = True

    def __init__(
        self,
        task: Task,
        options: MaterOptions | LabelOnlyOptions,
        gpu: bool = False,
        metric: Metric | None = None,
    ) -> None:
        self.task, (self.centre, text_centre) = task, tangent_bases(task)
        text = log_map(text_centre, task.text)  # equation 2
        full = options if isinstance(options, MaterOptions) else None
        ours = full.alpha == "auto" if full else not options.text_scale  # and not the paper's form
        votes = bool(full and len(task.vectors))
        self._skill = name_skill(task) if votes and ours else UNTESTED_SKILL
        # Names that are right on the examples have earned their leads, and names that guess have not.
        self.centring = options.centring if options.centring is not None else 1 - ours * self._skill
        self.power = (full and full.power) or (POWER if ours else 1.0)
        #: Added to each image's tangent vector, as far as its product with the texts goes.
        self.lean = (1 - self.centring) * self.centre
        wants_middle = full and (full.features == "all" if full.features else ours)
        self.points = Points(task, self.centre, metric if wants_middle else None)
        self.reads_pooled = self.points.metric is not None
        self._held_out = HeldOutAffinity(task, self.points, self.power)
        # At the cosine of the two means, and with no centring, the text term ranks as zero-shot does.
        scale = options.text_scale or max(float(self.centre @ text_centre), _LEAST_TEXT_SCALE)
        self.options = self._settle(full, text, scale) if full else Setting(1.0, REDUCTIONS[0], scale)
        self.text = self.options.text_scale * text
        # A class's mean and spread say little of its nearest example, so the minima always scan them all.
        exact = self.options.reduction != "inverse-mean"
        self.support = Support(task, self.points, gpu, exact) if votes else None
        # Both softmaxes are nearly flat, so scores differ by about 1 / k of what goes into them.
        self.sharpness = 10.0 * task.classes / self.options.alpha / self.options.text_scale

    def _settle(self, options: MaterOptions, text: Array, scale: float) -> Setting:
        reductions = (options.reduction,) if options.reduction else REDUCTIONS
        if not isinstance(options.alpha, str):
            return Setting(options.alpha, reductions[0], options.text_scale or 1.0)
        centred = options.centring == 1  # no scale then ranks as zero-shot does, and skill says nothing
        scales = _TEXT_SCALES if centred and not options.text_scale else (scale,)
        by_skill = not centred and len(self.task.vectors) and self.task.classes > 1
        alpha = self._alpha_by_skill(scale * text) if by_skill else _ALPHAS[0] / scales[0]
        first = Setting(alpha, reductions[0], scales[0])
        if not len(examples := trial_examples(self.task)):
            return first
        return best_setting(self.task, examples, self._trials(examples, text, first, reductions, scales))

    def _alpha_by_skill(self, text: Array) -> float:
        """From how often the names are right on the examples, which one photo a class is enough to tell."""
        sample = self.task.even_sample(np.arange(len(self.task.vectors)), NAMES_SAMPLE)
        affinity = self._text_affinity(log_map(self.centre, self.task.vectors[sample]), text)
        spread = max(float(affinity.std(axis=1).mean()), 1e-3)
        return float(NAMES_SPREAD * max(self._skill, 0.01) ** NAMES_POWER / spread)

    def _trials(
        self,
        examples: Array,
        text: Array,
        first: Setting,
        reductions: tuple[str, ...],
        scales: tuple[float, ...],
    ) -> Iterator[tuple[Setting, Array]]:
        tangents = log_map(self.centre, self.task.vectors[examples])
        photos = {name: self._photos_part(self._held_out.affinity(examples, name)) for name in reductions}
        names = softmax(first.alpha * self._text_affinity(tangents, first.text_scale * text))
        yield first, names + photos[first.reduction]
        for scale in scales:
            affinity = self._text_affinity(tangents, scale * text)
            for alpha in _ALPHAS:
                names = softmax(alpha / scale * affinity)
                yield from (
                    (Setting(alpha / scale, name, scale), names + photos[name]) for name in reductions
                )

    def prior(self, spread: float) -> tuple[float, float]:
        """The scores' own spread says little here. Names alone may be anything from useless to right."""
        return (2.0, 0.35) if self.support else (1.2, 0.9)

    def _text_affinity(self, tangents: Array, text: Array) -> Array:
        """Equation 4 prints plain distances, whose softmax would pick the farthest class: invert them."""
        squares = squared_distances(tangents, text).astype(np.float64) - 2 * text @ self.lean
        return neutral(1 / distances_of(squares), self.task.named)

    def _image_affinity(self, tangents: Array, support: Support) -> Array:
        """Equation 3, or its variants in footnote 1."""
        task, shape = self.task, (len(tangents), self.task.classes)
        queries, examples, squares = support.search(tangents)
        cells, distances = queries * task.classes + task.targets[examples], distances_of(squares)

        def total(weights: Array | None) -> Array:
            return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)

        if self.options.reduction != "inverse-mean":
            nearest = np.tile(np.where(task.counts > 0, np.inf, 1), (len(tangents), 1))
            np.minimum.at(nearest.reshape(-1), cells, distances.astype(np.float64))
            return 1 / nearest if self.options.reduction == "inverse-min" else -nearest
        inverses = total(distances**-self.power)
        if not support.exact:  # those that were not among the nearest, at their root mean squared distance
            rest = task.counts - total(None)
            remainder = task.counts * support.mean_squares(tangents) - total(squares)
            inverses += rest / distances_of(remainder / np.maximum(rest, 1)) ** self.power
        mean: Array = (inverses / np.maximum(task.counts, 1)) ** (1 / self.power)
        return mean

    def _names_part(self, tangents: Array) -> Array:
        return softmax(self.options.alpha * self._text_affinity(tangents, self.text))

    def _photos_part(self, affinity: Array) -> Array:
        return softmax(neutral(affinity, self.task.counts > 0))

    def parts(self, queries: Array) -> tuple[Array, Array]:
        """The two terms of equation 5."""
        names = self._names_part(log_map(self.centre, queries[:, : self.task.dim]))
        if self.support is None:
            return names, np.zeros_like(names)
        tangents = self.points.of_rows(queries)
        step = max(1, _DISTANCES_AT_ONCE // len(self.task.vectors)) if self.support.exact else len(queries)
        affinity = [
            self._image_affinity(tangents[i : i + step], self.support) for i in range(0, len(queries), step)
        ]
        return names, self._photos_part(np.concatenate(affinity))

    def held_out(self, indices: Array) -> Array:
        scores = self._names_part(log_map(self.centre, self.task.vectors[indices]))
        if self.support is not None:
            scores += self._photos_part(self._held_out.affinity(indices, self.options.reduction))
        return scores

    def frozen(self, graph: Builder) -> Node:
        """Every distance is taken, however many examples there are."""
        op, task, reduction, taught = graph.op, self.task, self.options.reduction, self.task.counts > 0
        cosines = graph.linear(self.centre[None])
        angles = op("Acos", op("Clip", cosines, -1 + 1e-6, 1 - 1e-6))
        normal = op("Sub", graph.vectors, op("Mul", cosines, self.centre))
        tangents = op("Mul", normal, op("Div", angles, op("Sin", angles)))

        def distances(squares: Node) -> Node:
            return op("Sqrt", op("Max", squares, FLOOR**2))

        def part(affinity: Node, known: Array) -> Node:
            if not known.any():
                return op("Softmax", op("Mul", affinity, 0.0))
            return op("Softmax", op("Where", known, affinity, graph.reduce("Mean", affinity, known)))

        squares = op("Sub", graph.squared_distances(tangents, self.text), 2 * self.text @ self.lean)
        names = part(op("Div", self.options.alpha, distances(squares)), task.named)
        if self.support is None:
            return names
        examples = self.points.of_examples(np.concatenate(task.members))
        far = distances(graph.squared_distances(graph.whitened if self.reads_pooled else tangents, examples))
        kind, power = ("Mean", self.power) if reduction == "inverse-mean" else ("Max", 1.0)
        nearness = op("Neg", far) if reduction == "negative-min" else op("Pow", far, -power)
        classes = graph.multi("Split", int(taught.sum()), nearness, task.counts[taught], axis=1)
        affinity = op("Pow", op("Concat", *(graph.reduce(kind, c) for c in classes), axis=1), 1 / power)
        return op("Add", names, part(op("Gather", affinity, np.cumsum(taught) - 1, axis=1), taught))


def _fit(given: Given) -> Mater | None:
    task, metric = given.task, given.regression.metric if given.regression else None
    return Mater(task, given.options, given.gpu, metric) if len(task.vectors) + len(task.unlabelled) else None


MATER = Adapter("MATeR", "Compares the photo with both the names and your photos.", _fit, MaterOptions)
MATER_TEXT = Adapter(
    "MATeR, names only",
    "Uses your photos only to line up the names.",
    _fit,
    LabelOnlyOptions,
    needs_names=True,
    uses_labels=False,
)
