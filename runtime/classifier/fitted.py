"""A state with the model fitted to it. Being immutable, it can answer while its successor is built."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.model import Model
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.names import with_text
from fewclip.runtime.classifier.prediction import UNKNOWN, Prediction, of_regions
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.image_tower import Boxed, Reading
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.taught import BaseFitted
from fewclip.runtime.views.regions import Box, cut


def task_of(towers: Towers, state: State) -> Task:
    """The state as the arrays that adapters learn from. One bare vector makes it a task of vectors alone."""
    examples, unlabelled, scale = state.features, state.unlabelled, towers.manifest.logit_scale
    task = Task(
        state.text_matrix(), examples.vectors, state.targets(), unlabelled.vectors, towers.background, scale
    )
    if examples.origins.are_known:
        task = replace(task, origins=examples.origins)
    if not (len(examples) and examples.all_wide and (unlabelled.all_wide or not towers.widths)):
        return task

    def groups(features: Features) -> tuple[Array, ...]:
        pooled = features.pooled if len(features) else examples.pooled[:0]
        return tuple(np.split(pooled, np.cumsum(towers.widths), axis=1)[:-1])

    views = examples.views if examples.views.shape[1] else None
    return replace(task, pooled=groups(examples), unlabelled_pooled=groups(unlabelled), views=views)


def reading_of(state: State, **how: Any) -> Reading:
    """How this state reads every image. `how` adds fields of `Reading`."""
    settings = state.settings
    boxes = tuple(settings.regions.values())
    return Reading(settings.crop, state.levels, boxes, state.centred, state.sweep, seed=settings.seed, **how)


def _fit_alike(one: State, other: State) -> bool:
    """Whether two states differ only in what no fit depends on, such as labels or the false-reject rate."""
    arrays = [
        [state.features, state.unlabelled, state.learned, *(c.text for c in state.classes)]
        for state in (one, other)
    ]
    return (
        list(map(id, arrays[0])) == list(map(id, arrays[1]))
        and replace(one.settings, reject=None, regions={}) == replace(other.settings, reject=None, regions={})
        and np.array_equal(one.targets(), other.targets())
    )


class Fitted(BaseFitted[State]):
    """The model is fitted on first use, unless one that fits this state is given."""

    def __init__(self, whole: Towers, state: State, model: Model | None = None) -> None:
        super().__init__(whole, state)
        self.towers, self.labels, self._model = whole.cut(state.cut), state.labels, model
        self._thresholds: dict[int, float] = {}

    def followed_by(self, whole: Towers, state: State) -> "Fitted":
        """Fitted now, so that no prediction waits, and with this one's work where they share examples."""
        if _fit_alike(self.state, state):
            later = Fitted(whole, state, self._model)
            if state.settings.reject == self.state.settings.reject and self._model:
                return later
        else:
            later = Fitted(whole, with_text(whole.cut(state.cut), state, None))
            if later.labels:
                later._model = later._fit(self._model if state.cut == self.state.cut else None)
        model, reject = later.model if later.labels else None, state.settings.reject
        if model and reject and (caveat := model.threshold_caveat(reject)):
            warn(caveat, setting="reject")
        return later

    @property
    def reading(self) -> Reading:
        return reading_of(self.state)

    def require_classes(self) -> None:
        """Raise if there is nothing to answer with."""
        if not self.labels:
            raise FewclipError(
                "there are no classes", "give class names (--label) or photos in class folders"
            )

    def _fit(self, earlier: Model | None) -> Model:
        state, settings, gpu = self.state, self.state.settings, self.towers.device in ("cuda", "tensorrt")
        task = task_of(self.towers, state)
        return Model(task, settings.adapter, settings.options, state.learned, gpu, earlier)

    @property
    def model(self) -> Model:
        if self._model is None:
            self.require_classes()
            self._model = self._fit(None)
        return self._model

    def threshold_of(self, model: Model) -> float:
        """The novelty past which an image is unknown, for the model or for its form for bare vectors."""
        if (width := model.task.width) not in self._thresholds:
            self._thresholds[width] = model.threshold(self.state.settings.reject)
        return self._thresholds[width]

    @property
    def threshold(self) -> float:
        """The novelty past which a photo is unknown."""
        return self.threshold_of(self.model)

    def predict(self, rows: Array, boxes: Sequence[Box] = ()) -> list[Prediction]:
        """A prediction for each of (n, d) or (n, D) rows, which may be of one frame's `boxes`."""
        model, state, predictions = self.model.for_rows(rows), self.state, []
        threshold = self.threshold_of(model)
        for (row, novelty), box in zip(
            model.answers(rows), boxes or repeat(state.settings.crop), strict=False
        ):
            order = np.argsort(-row, kind="stable")
            scores = dict(zip((self.labels[i] for i in order.tolist()), row[order].tolist(), strict=True))
            label, unknown = self.labels[order[0]], novelty > threshold
            predictions.append(
                Prediction(
                    label,
                    scores[label],
                    scores,
                    unknown,
                    novelty,
                    box,
                    version=state.version,
                    range=state.levels,
                )
            )
        return predictions

    def answer(self, rows: Array) -> Prediction:
        """For one frame, from a row for each region, or its only row."""
        settings = self.state.settings
        predictions = self.predict(rows, list(settings.regions.values()))
        if not settings.regions:
            return predictions[0]
        outcomes = [*self.labels, *[UNKNOWN] * bool(settings.reject)]
        return of_regions(dict(zip(settings.regions, predictions, strict=True)), outcomes)

    def picture_of(self, image: ImageLike, box: Box | None = None) -> Image.Image:
        """The part of an image that the classifier looks at, or that lies in the box."""
        return cut(open_image(image, self.state.levels), box or self.state.settings.crop)

    def rows_of(self, image: ImageLike, boxes: tuple[Box, ...] = ()) -> Array:
        """A row of features for each of the boxes or, without them, for each region or for the image."""
        (item,) = self.towers.image.stream([Boxed(image, boxes) if boxes else image], self.reading)
        if isinstance(item, FewclipError):
            raise item
        return item.vectors

    def encode(self, images: Sequence[ImageLike], progress: Progress | None) -> Array:
        """(n, D): `rows_of` each image, and one row for a labelled box. Raises the first error."""
        reading = self.reading
        frames, done = reading.by_frame(images), 0
        rows = np.zeros((sum(len(reading.boxes_of(f)) for f in frames), self.towers.width), np.float32)
        tick = ticker(progress, "encoding images", len(rows))
        for item in self.towers.image.stream(frames, reading):
            if isinstance(item, FewclipError):
                raise item
            rows[done : (done := done + len(item.vectors))] = item.vectors
            tick(len(item.vectors))
        return rows
