"""`Classifier`: teach, ask, save."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fewclip.adapters.heads.registry import check_options
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.analysis import evaluation, explanation
from fewclip.runtime.encoder import Encoder, PathLike, towers_of
from fewclip.runtime.inputs.folders import expand_folders
from fewclip.runtime.inputs.images import ImageLike, Images, each_image, is_image, open_image
from fewclip.runtime.inputs.labels import clean_label
from fewclip.runtime.keeper import Keeper, edit_keeper, load_keeper
from fewclip.runtime.learning.copies import warn_of_copies
from fewclip.runtime.learning.fitted import Fitted, restore_fitted
from fewclip.runtime.learning.gathering import (
    Labels,
    check_vectors,
    encode_images,
    gather_images,
    gather_vectors,
)
from fewclip.runtime.learning.naming import ClassNames, declaring, with_text
from fewclip.runtime.learning.settings import check_reject, check_settings
from fewclip.runtime.learning.state import Batch, State
from fewclip.runtime.learning.training import trained, views_wanted
from fewclip.runtime.progress import Progress
from fewclip.runtime.results import Example, Explanation, MapPoint, Prediction, Report
from fewclip.runtime.towers import preprocess
from fewclip.runtime.towers.image_tower import Reading


class Classifier:
    """Every change is all or nothing, and threads may predict while another teaches. See docs/api.md."""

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
    ) -> None:
        settings = check_settings(templates, adapter, options, reject, seed, crop)
        encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder)
        towers, empty = towers_of(encoder), np.zeros((0, encoder.dim), np.float32)
        state = with_text(towers, declaring(towers, State(settings, empty, empty), labels), None)
        self._keeper = Keeper(encoder, Fitted(towers, state), restore_fitted)

    def __copy__(self) -> "Classifier":
        return classifier_around(copy.copy(self._keeper), type(self))

    @property
    def _state(self) -> State:
        return self._keeper.fitted.state

    def _swap(self, state: State) -> None:
        """The last step of every change: fit a model to the new state, and put it in the old one's place."""
        self._keeper.fitted = Fitted(self._keeper.towers, state).ready()

    @property
    def encoder(self) -> Encoder:
        """What turns images into vectors for this classifier."""
        return self._keeper.encoder

    @property
    def labels(self) -> list[str]:
        """The classes, in the order in which they came."""
        return self._state.labels

    @property
    def examples(self) -> list[Example]:
        """The photos that were taught, in the order in which they came."""
        return list(self._state.examples)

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
        with self._keeper.changing:
            state = replace(self._state, settings=replace(self._state.settings, reject=check_reject(rate)))
            self._keeper.fitted = self._keeper.fitted.reworded(state).ready()

    def thumbnail(self, example_id: str) -> bytes | None:
        """An example's small JPEG, if there is one."""
        return self._state.thumbnail(example_id)

    def _encode(
        self, images: Sequence[ImageLike], labels: Sequence[str], progress: Progress | None, **how: Any
    ) -> Batch:
        settings = self._state.settings
        reading = Reading(settings.crop, seed=settings.seed, **how)
        return encode_images(self._keeper.towers, images, labels, reading, progress)

    def _fit(self, batch: Batch | None, unlabelled: Array | None, progress: Progress | None) -> "Classifier":
        with self._keeper.changing:
            towers, state = self._keeper.towers, self._state
            if batch is not None:
                state = state.emptied().adding(batch, state.classes)
                warn_of_copies(state, 0)
            if unlabelled is not None:
                state = replace(state, unlabelled=unlabelled)
            state = with_text(towers, state, progress)
            self._swap(trained(towers, state, batch.views if batch else None, progress))
        return self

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
        batch, extra = None, None
        loose = None if unlabelled is None else list(expand_folders(each_image(unlabelled)))
        if images is not None or labels is not None:
            emptied = self._state.emptied()
            found, truths = gather_images(images, labels, emptied)
            views = views_wanted(self._keeper.towers, emptied, truths)
            batch = self._encode(found, truths, progress, thumbnail=True, views=views)
        if loose is not None:
            extra = self._encode(loose, [], progress).vectors
        return self._fit(batch, extra, progress)

    def fit_embeddings(
        self,
        vectors: ArrayLike | None = None,
        labels: Labels | None = None,
        *,
        unlabelled: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> "Classifier":
        """As `fit`, from (n, d) vectors."""
        batch, dim = None, self.encoder.dim
        extra = None if unlabelled is None else check_vectors(unlabelled, dim)
        if vectors is not None or labels is not None:
            batch = gather_vectors(vectors, labels, dim, self._state.emptied())
        return self._fit(batch, extra, progress)

    def _add(self, batch: Batch, progress: Progress | None) -> list[str]:
        with self._keeper.changing:
            old = self._state
            state = old.adding(batch)
            warn_of_copies(state, len(old.examples))
            self._swap(with_text(self._keeper.towers, state, progress))
        return [example.id for example in state.examples[len(old.examples) :]]

    def add(
        self, images: Images, label: Labels | None = None, *, progress: Progress | None = None
    ) -> list[str]:
        """Learn more examples at once, under one label or a label each, and return their ids."""
        found, labels = gather_images(images, label, self._state)
        return self._add(self._encode(found, labels, progress, thumbnail=True), progress)

    def add_embeddings(self, vectors: ArrayLike, label: Labels) -> list[str]:
        """As `add`, from (n, d) vectors."""
        return self._add(gather_vectors(vectors, label, self.encoder.dim, self._state), None)

    def declare(self, labels: ClassNames) -> None:
        """Add classes by name, or give existing ones new names. Declared classes stay without photos."""
        with self._keeper.changing:
            state = declaring(self._keeper.towers, self._state, labels)
            self._swap(with_text(self._keeper.towers, state, None))

    def remove(self, ids: str | Iterable[str] | None = None, *, label: str | None = None) -> None:
        """Forget examples by id, or a whole class."""
        with self._keeper.changing:
            if ids is not None and label is None:
                many = isinstance(ids, Iterable) and not isinstance(ids, str)
                self._swap(self._state.without_ids(set(ids if many else [ids])))  # type: ignore[list-item]
            elif label is not None and ids is None:
                self._swap(self._state.without_label(clean_label(label)))
            else:
                raise FewclipError("remove takes example ids or a label", "give exactly one of the two")

    def rename(self, old: str, new: str) -> None:
        """Change a label. The class keeps its names and its text vector, so no answer changes."""
        with self._keeper.changing:
            state = self._state.renaming(clean_label(old), clean_label(new))
            self._keeper.fitted = self._keeper.fitted.reworded(state)

    def with_adapter(
        self, adapter: str, options: Mapping[str, Any] | None = None, *, progress: Progress | None = None
    ) -> "Classifier":
        """Another classifier on the same classes and examples."""
        state = self._state
        settings = replace(state.settings, adapter=adapter, options=check_options(adapter, options))
        other = copy.copy(self)
        other._keeper.fitted = Fitted(self._keeper.towers, replace(state, settings=settings, learned=None))
        return other._fit(None, None, progress)

    @overload
    def predict(self, images: ImageLike) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[ImageLike]) -> list[Prediction]: ...
    def predict(self, images: Images) -> Prediction | list[Prediction]:
        """One image gives one prediction, and a list gives a list."""
        predictions = []
        for result in self.predict_iter(images):
            if isinstance(result, FewclipError):
                raise result
            predictions.append(result)
        return predictions[0] if is_image(images) else predictions

    def predict_iter(self, images: Images) -> Iterator[Prediction | FewclipError]:
        """Lazily and in order: each image's prediction, or its error.

        A list is read a few images ahead, on all cores. An iterator, which may be a camera, is asked for an
        image only once the last answer has been taken.
        """
        self._keeper.fitted.require_classes()
        for item in self._keeper.towers.image.stream(each_image(images), Reading(self._state.settings.crop)):
            yield item if isinstance(item, FewclipError) else self._keeper.fitted.predict(item.vectors)[0]

    def predict_embeddings(self, vectors: ArrayLike) -> Any:
        """(n, d) vectors give a list of predictions, and one (d,) vector gives one."""
        predictions = self._keeper.fitted.predict(check_vectors(vectors, self.encoder.dim))
        return predictions[0] if np.ndim(vectors) == 1 and predictions else predictions

    def explain(self, image: ImageLike) -> Explanation:
        """An image's answer, what the names and photos added to it, and its nearest examples."""
        return explanation.explain(self._keeper.fitted, self._encode([image], [], None).vectors[0])

    def tangent_map(self, vector: ArrayLike | None = None) -> tuple[MapPoint, ...]:
        """The examples, the class texts and one more vector, in two dimensions. Empty without images."""
        query = None if vector is None else check_vectors(vector, self.encoder.dim)[0]
        return explanation.tangent_map(self._keeper.fitted, query)

    def evaluate(
        self, images: Images | None = None, labels: Labels | None = None, *, progress: Progress | None = None
    ) -> Report:
        """Score a folder (`<label>/*`), or images and their labels. With neither, leave each example out."""
        fitted = self._keeper.fitted
        if images is None and labels is None:
            return evaluation.leave_one_out(fitted)
        found, truths = gather_images(images, labels, None)
        for label in dict.fromkeys(truths):
            fitted.state.index(label)
        batch = self._encode(found, truths, progress)

        def describe(i: int, picture: bool) -> tuple[str, None, bytes | None]:
            shown = preprocess.cut(open_image(found[i]), fitted.state.settings.crop) if picture else None
            return batch.sources[i], None, preprocess.thumbnail(shown) if shown else None

        return evaluation.on_test_set(fitted, batch.vectors, truths, describe)

    def evaluate_embeddings(self, vectors: ArrayLike, labels: Labels) -> Report:
        """As `evaluate`, from (n, d) vectors."""
        batch = gather_vectors(vectors, labels, self.encoder.dim, None)
        return evaluation.on_test_set(
            self._keeper.fitted, batch.vectors, batch.labels, lambda i, _: (batch.sources[i], None, None)
        )

    def save(self, path: PathLike, slim: bool = False, *, force: bool = False) -> None:
        """Write a bundle. Replacing examples or changes that this classifier has not seen takes `force`."""
        self._keeper.save(path, slim, force)

    @classmethod
    def load(
        cls,
        path: PathLike,
        encoder: Encoder | PathLike | None = None,
        *,
        device: str = "auto",
        threads: int | None = None,
    ) -> "Classifier":
        """Open a bundle, with its own encoder or any other of the same embedding space."""
        return classifier_around(load_keeper(path, restore_fitted, encoder, device, threads), cls)

    @classmethod
    @contextlib.contextmanager
    def edit(
        cls, path: PathLike, *, device: str = "auto", threads: int | None = None
    ) -> Iterator["Classifier"]:
        """Load, change and save a bundle while other writers wait. An exception saves nothing."""
        with edit_keeper(path, restore_fitted, device, threads) as keeper:
            yield classifier_around(keeper, cls)


def keeper_of(classifier: Classifier) -> Keeper[Fitted]:
    """The inside of a classifier, for the rest of fewclip. It is no part of the public surface."""
    return classifier._keeper


def classifier_around(keeper: Keeper[Fitted], kind: type[Classifier] = Classifier) -> Classifier:
    """The reverse of `keeper_of`."""
    classifier = kind.__new__(kind)
    classifier._keeper = keeper
    return classifier
