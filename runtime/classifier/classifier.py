"""`Classifier`: the kind of model that gives a frame a label."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewclip.adapters.heads.registry import check_options
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.answers import counted
from fewclip.runtime.classifier import explanation, lessons, report, suggestions
from fewclip.runtime.classifier.explanation import Explanation, MapPoint
from fewclip.runtime.classifier.names import ClassNames
from fewclip.runtime.classifier.photos import encode_rows, rows_of
from fewclip.runtime.classifier.prediction import Prediction, answer_for, predictions_of, region_column
from fewclip.runtime.classifier.report import Report
from fewclip.runtime.classifier.rows import check_rows, handed_out, one_vector
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.encoder import Encoder, PathLike
from fewclip.runtime.examples import Labels
from fewclip.runtime.images.image import ImageLike, Images, each_image, is_image
from fewclip.runtime.model import Model
from fewclip.runtime.progress import Progress
from fewclip.runtime.views.regions import Regions, check_boxes


class Classifier(Model[State, Prediction]):
    """Names what an image shows, from class names and a few photos. See docs/api.md."""

    KIND, STATE, ANSWER = State.KIND, State, Prediction
    REFIT_KEYWORDS = ("labels", "shots", "unlabelled")

    def __init__(
        self,
        encoder: Encoder | PathLike,
        labels: ClassNames | None = None,
        *,
        templates: Sequence[str] | None = None,
        adapter: str = "auto",
        options: Mapping[str, Any] | None = None,
        reject: float | None = None,
        seed: int = 0,
        crop: Sequence[float] | None = None,
        depth: int | str | None = None,
        range: Sequence[float] | None = None,
        views: bool = False,
        regions: Regions | None = None,
        centre_crop: bool = False,
    ) -> None:
        super().__init__(encoder, locals())
        self._state = self._state.declaring(labels).with_text()

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """For each label, the names that the text tower has read. A class known by its photos has none."""
        return {c.label: () if c.text is None else c.names for c in self._state.classes}

    @property
    def settings(self) -> dict[str, Any]:
        """As `range`, `centre_crop` is the one in use."""
        return super().settings | {"centre_crop": self._state.centred}

    @property
    def columns(self) -> tuple[str, ...]:
        return (*super().columns, *map(region_column, self.regions))

    @property
    def vectors(self) -> Array:
        """A row for each example, as `encode` gives it; the vectors alone if one was taught so."""
        state = self._state
        return handed_out(state, state.features.rows())

    @property
    def depth(self) -> int | None:
        """The number of the tower's blocks that run. None if the encoder does not say."""
        return self._state.towers.depth

    @property
    def adapter(self) -> str:
        """The name of the method that answers."""
        return self._state.settings.adapter

    @property
    def reject(self) -> float | None:
        """The share of true members that may be called unknown; None turns that off. It can be set."""
        return self._state.settings.reject

    @reject.setter
    def reject(self, rate: float | None) -> None:
        self.configure(reject=rate)

    def describe(self) -> dict[str, Any]:
        """`depth` is the one in use, even where it was chosen from the examples."""
        return super().describe() | {"depth": self.depth, "unlabelled": len(self._state.unlabelled)}

    def summary(self) -> str:
        cut = f", stopping after block {self.depth}" * (self._state.settings.depth is not None)
        regions = f", {counted(len(self.regions), 'region')}" * bool(self.regions)
        regions += " in one pass" * bool(self._state.sweep)
        return f"{super().summary()}{regions}, adapter {self.adapter}{cut}"

    def _refitted(self, state: State, images: Images | None, progress: Progress | None, **more: Any) -> State:
        return lessons.refitted(state, images, progress, **more)

    def fit(
        self,
        images: Images | None = None,
        labels: Labels | None = None,
        *,
        unlabelled: Images | None = None,
        progress: Progress | None = None,
    ) -> "Classifier":
        """Replace the examples with a folder's (`<label>/*`) or with images and their labels, and train.

        Without `images` the examples stay, and so do the unlabelled vectors without `unlabelled`.
        """
        self._change("fit", lambda old: lessons.fit_images(old, images, labels, unlabelled, progress))
        return self

    def fit_embeddings(
        self,
        vectors: ArrayLike | None = None,
        labels: Labels | None = None,
        *,
        unlabelled: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> "Classifier":
        """As `fit`, from (n, d) vectors or (n, D) features."""
        self._change("fit", lambda old: lessons.fit_rows(old, vectors, labels, unlabelled, progress))
        return self

    def add(
        self,
        images: Images,
        label: Labels | None = None,
        *,
        region: str | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """Learn more examples at once, under one label or a label each, and return their ids.

        Where there are several regions, `region` names the one that the label is about.
        """
        return self._change("add", lambda old: lessons.add_images(old, images, label, region, progress))

    def add_embeddings(self, vectors: ArrayLike, label: Labels) -> list[str]:
        """As `add`, from (n, d) vectors or (n, D) features."""
        return self._change("add", lambda old: lessons.add_rows(old, vectors, label))

    def declare(self, labels: ClassNames) -> None:
        """Add classes by name, or give existing ones new names. Declared classes stay without photos."""
        self._change("declare", lambda old: old.declaring(labels))

    def with_adapter(
        self, adapter: str, options: Mapping[str, Any] | None = None, *, progress: Progress | None = None
    ) -> "Classifier":
        """Another classifier on the same classes and examples."""
        other, checked = copy.copy(self), check_options(adapter, options)

        def step(old: State) -> State:
            settings = replace(old.settings, adapter=adapter, options=checked)
            state = replace(old, settings=settings, learned=None).with_text(progress)
            return lessons.trained(state, None, progress)

        other._change("fit", step)
        return other

    def encode(self, images: Images, *, progress: Progress | None = None) -> Array:
        """(n, D) features as this classifier sees them, with a row for each region of each image."""
        state = self._state
        return handed_out(state, encode_rows(state, list(each_image(images)), progress))

    def _predict_boxes(self, image: Images, boxes: Iterable[Sequence[float]]) -> list[Prediction]:
        (state := self._state).require_classes()
        if not is_image(image):
            raise FewclipError(
                "boxes belong to one image, and a list was given", "call predict for each image"
            )
        crops = check_boxes(boxes)
        return predictions_of(state, rows_of(state, image, crops), crops) if crops else []  # type: ignore[arg-type]

    def predict_iter(self, images: Images) -> Iterator[Prediction | FewclipError]:
        """Each answer comes from the latest state, unless that no longer reads images as they were read."""
        self._state.require_classes()
        given = each_image(images)
        for run in [given] if isinstance(given, Sequence | np.ndarray) else ([image] for image in given):
            reader = self._state
            for item in reader.towers.image.stream(run, reader.reading):
                latest = self._state
                alike = (latest.cut, latest.reading) == (reader.cut, reader.reading)
                state = latest if alike else reader
                yield item if isinstance(item, FewclipError) else answer_for(state, item.vectors)

    def predict_embeddings(self, vectors: ArrayLike) -> Any:
        """(n, d) vectors or (n, D) features give a list of predictions, and one row gives one."""
        state = self._state
        predictions = predictions_of(state, check_rows(state, vectors))
        return predictions[0] if np.ndim(vectors) == 1 and predictions else predictions

    def suggest(self, images: Images, n: int = 20, *, progress: Progress | None = None) -> list[int]:
        """The indices of the `n` images whose labels would teach the most, best first."""
        return suggestions.suggest_images(self._state, list(each_image(images)), n, progress)

    def suggest_embeddings(self, vectors: ArrayLike, n: int = 20) -> list[int]:
        """As `suggest`, from (n, d) vectors or (n, D) features."""
        state = self._state
        return suggestions.suggest_rows(state, check_rows(state, vectors), n)

    def explain(
        self, image: ImageLike, *, region: str | None = None, resemblance: bool = False
    ) -> Explanation:
        """An image's answer, what the names and photos added to it, and its nearest examples.

        It is about the `region`, or else the least sure one. `resemblance` adds a map of the parts that look
        like the nearest example.
        """
        return explanation.explain(self._state, image, region, resemblance)

    def tangent_map(self, vector: ArrayLike | None = None) -> tuple[MapPoint, ...]:
        """The examples, the class texts and one more vector, in two dimensions. Empty without images."""
        state = self._state
        return explanation.tangent_map(state, None if vector is None else one_vector(state, vector))

    def evaluate(
        self, images: Images | None = None, labels: Labels | None = None, *, progress: Progress | None = None
    ) -> Report:
        """Score a folder (`<label>/*`), or images and their labels. With neither, leave each example out."""
        if images is None and labels is None:
            return report.leave_one_out(self._state)
        return report.on_images(self._state, images, labels, progress)

    def evaluate_embeddings(self, vectors: ArrayLike, labels: Labels) -> Report:
        """As `evaluate`, from (n, d) vectors or (n, D) features."""
        state = self._state
        return report.on_rows(state, check_rows(state, [] if vectors is None else vectors), labels)
