"""`Classifier`: teach, ask, save."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fewclip.adapters.heads.registry import check_options
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier import answering, explanation, joining, scoring, suggesting, teaching
from fewclip.runtime.classifier.fitted import Fitted, restore_fitted
from fewclip.runtime.classifier.gathering import Labels, check_vectors, gather_vectors
from fewclip.runtime.classifier.naming import ClassNames, declaring_untrained, warn_of_lookalikes, with_text
from fewclip.runtime.classifier.settings import check_reject, check_settings
from fewclip.runtime.classifier.state import State
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.encoder import Encoder, PathLike, towers_of
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike, Images, each_image, is_image
from fewclip.runtime.keeper import Keeper, edit_keeper, load_keeper, read_stored
from fewclip.runtime.progress import Progress
from fewclip.runtime.results import Example, Explanation, MapPoint, Prediction, Report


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
        depth: int | str | None = None,
        range: Sequence[float] | None = None,
        views: bool = False,
    ) -> None:
        settings = check_settings(templates, adapter, options, reject, seed, crop, depth, range, views)
        encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder)
        state = teaching.first_state(towers_of(encoder), settings, labels)
        self._keeper = Keeper(encoder, Fitted(towers_of(encoder), state), restore_fitted)

    def __copy__(self) -> "Classifier":
        return classifier_around(copy.copy(self._keeper), type(self))

    @property
    def _state(self) -> State:
        return self._keeper.fitted.state

    def _change(self, step: Callable[[Towers, State], State], progress: Progress | None = None) -> State:
        """Make the next state, name its new classes, fit it, and swap. Returns the state before."""
        with self._keeper.changing:
            whole, old = self._keeper.towers, self._state
            if (state := step(whole, old)) is not old:
                state = with_text(whole.cut(state.cut), state, progress)
                self._keeper.fitted = self._keeper.fitted.followed_by(whole, state)
        return old

    def _add(self, step: Callable[[Towers, State], State], progress: Progress | None = None) -> list[str]:
        """A change that appends examples. Returns their ids."""
        with self._keeper.changing:
            old = self._change(step, progress)
            return [example.id for example in self._state.examples[len(old.examples) :]]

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
    def names(self) -> dict[str, tuple[str, ...]]:
        """For each label, the names that the text tower has read. A class known by its photos has none."""
        return {c.label: () if c.text is None else c.names for c in self._state.classes}

    @property
    def vectors(self) -> Array:
        """A row for each example, as `encode` gives it; the vectors alone if one was taught so."""
        return self._state.features.rows()

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's keywords. `range` is the one in use, even if it was taken from the examples."""
        return asdict(self._state.settings) | {"range": self._state.levels}

    @property
    def depth(self) -> int | None:
        """The number of the tower's blocks that run. An encoder of format 1 does not say."""
        return self._keeper.fitted.towers.depth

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
        self._change(lambda whole, old: teaching.fit_images(whole, old, images, labels, unlabelled, progress))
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
        self._change(
            lambda whole, old: teaching.fit_vectors(whole, old, vectors, labels, unlabelled, progress)
        )
        return self

    def add(
        self, images: Images, label: Labels | None = None, *, progress: Progress | None = None
    ) -> list[str]:
        """Learn more examples at once, under one label or a label each, and return their ids."""
        return self._add(
            lambda whole, old: teaching.add_images(whole, old, images, label, progress), progress
        )

    def add_embeddings(self, vectors: ArrayLike, label: Labels) -> list[str]:
        """As `add`, from (n, d) vectors or (n, D) features."""
        return self._add(
            lambda whole, old: teaching.add_batch(old, gather_vectors(vectors, label, whole, old))
        )

    def declare(self, labels: ClassNames) -> None:
        """Add classes by name, or give existing ones new names. Declared classes stay without photos."""
        self._change(lambda whole, old: declaring_untrained(whole.cut(old.cut), old, labels))

    def remove(self, ids: str | Iterable[str] | None = None, *, label: str | None = None) -> None:
        """Forget examples by id, or a whole class."""
        if ids is not None and label is None:
            many = isinstance(ids, Iterable) and not isinstance(ids, str)
            self._change(lambda _, old: old.without_ids(set(ids if many else [ids])))  # type: ignore[list-item]
        elif label is not None and ids is None:
            self._change(lambda _, old: old.without_label(clean_label(label)))
        else:
            raise FewclipError("remove takes example ids or a label", "give exactly one of the two")

    def rename(self, old: str, new: str) -> None:
        """Change a label. The class keeps its names and its text vector, so no answer changes."""
        with self._keeper.changing:
            state = self._state.renaming(clean_label(old), clean_label(new))
            warn_of_lookalikes(state, self.labels)
            self._keeper.fitted = self._keeper.fitted.reworded(state)

    def relabel(
        self, examples: joining.ExampleKeys | None = None, to: str | None = None, *, label: str | None = None
    ) -> None:
        """Move examples, by id or path, `to` another class; or join the whole class `label` with that one."""
        if to is None or (examples is None) == (label is None):
            raise FewclipError(
                "relabel takes examples or a label, and the class to move them to", "give both"
            )
        self._change(lambda _, old: joining.relabelled(old, examples, label, clean_label(to)))

    def merge(self, other: "Classifier | PathLike") -> list[str]:
        """Take on the classes and examples of another classifier, or of a bundle, and return the new ids.

        The settings stay, and so does whatever was removed or relabelled here.
        """
        if isinstance(other, Classifier):
            theirs = joining.moved_to(self._keeper.towers, other._keeper.fitted)
        else:
            theirs = read_stored(other, self._keeper.towers, restore_fitted).state
        return self._add(lambda whole, old: joining.merged(whole, old, theirs))

    def update(self, state: PathLike) -> list[str]:
        """Become a newer bundle, given by its state file alone, but keep the examples learned only here.

        Returns their ids.
        """
        newer = read_stored(state, self._keeper.towers, restore_fitted).state
        with self._keeper.changing:
            self._change(lambda whole, old: joining.updated(whole, old, newer))
            return [example.id for example in self._state.examples[len(newer.examples) :]]

    def with_adapter(
        self, adapter: str, options: Mapping[str, Any] | None = None, *, progress: Progress | None = None
    ) -> "Classifier":
        """Another classifier on the same classes and examples."""
        other, checked = copy.copy(self), check_options(adapter, options)
        other._change(lambda whole, old: teaching.with_adapter(whole, old, adapter, checked, progress))
        return other

    def encode(self, images: Images, *, progress: Progress | None = None) -> Array:
        """(n, D) features as this classifier sees them, with its crop, range and depth."""
        return answering.encode(self._keeper.fitted, list(each_image(images)), progress)

    def _rows(self, fitted: Fitted, vectors: ArrayLike) -> Array:
        return check_vectors(vectors, fitted.whole, fitted.state.cut)

    @overload
    def predict(self, images: ImageLike) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[ImageLike]) -> list[Prediction]: ...
    @overload
    def predict(self, images: ImageLike, *, boxes: Iterable[Sequence[float]]) -> list[Prediction]: ...
    def predict(
        self, images: Images, *, boxes: Iterable[Sequence[float]] | None = None
    ) -> Prediction | list[Prediction]:
        """One image gives one prediction, and a list gives a list.

        So do one image's `boxes`, each (x, y, width, height) in fractions of the frame.
        """
        if boxes is not None:
            return answering.predict_boxes(self._keeper.fitted, images, boxes)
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
        return answering.predict_each(lambda: self._keeper.fitted, images)

    def predict_embeddings(self, vectors: ArrayLike) -> Any:
        """(n, d) vectors or (n, D) features give a list of predictions, and one row gives one."""
        fitted = self._keeper.fitted
        predictions = fitted.predict(self._rows(fitted, vectors))
        return predictions[0] if np.ndim(vectors) == 1 and predictions else predictions

    def suggest(self, images: Images, n: int = 20, *, progress: Progress | None = None) -> list[int]:
        """The indices of the `n` images whose labels would teach the most, best first."""
        return suggesting.suggest_images(self._keeper.fitted, list(each_image(images)), n, progress)

    def suggest_embeddings(self, vectors: ArrayLike, n: int = 20) -> list[int]:
        """As `suggest`, from (n, d) vectors or (n, D) features."""
        fitted = self._keeper.fitted
        return suggesting.suggest_rows(fitted, self._rows(fitted, vectors), n)

    def explain(self, image: ImageLike, *, resemblance: bool = False) -> Explanation:
        """An image's answer, what the names and photos added to it, and its nearest examples.

        `resemblance` adds a map of the parts that look like the nearest one.
        """
        fitted = self._keeper.fitted
        picture = answering.picture_of(fitted, image) if resemblance else None
        return explanation.explain(fitted, answering.rows_of(fitted, image)[0], picture)

    def tangent_map(self, vector: ArrayLike | None = None) -> tuple[MapPoint, ...]:
        """The examples, the class texts and one more vector, in two dimensions. Empty without images."""
        fitted = self._keeper.fitted
        if vector is not None and np.shape(vector) == (fitted.towers.dim,):  # such as an explanation's
            rows = check_vectors(vector, fitted.towers, None)
        else:
            rows = self._rows(fitted, [] if vector is None else vector)
        return explanation.tangent_map(fitted, rows[0, : fitted.towers.dim] if len(rows) else None)

    def evaluate(
        self, images: Images | None = None, labels: Labels | None = None, *, progress: Progress | None = None
    ) -> Report:
        """Score a folder (`<label>/*`), or images and their labels. With neither, leave each example out."""
        return scoring.evaluate_images(self._keeper.fitted, images, labels, progress)

    def evaluate_embeddings(self, vectors: ArrayLike, labels: Labels) -> Report:
        """As `evaluate`, from (n, d) vectors or (n, D) features."""
        fitted = self._keeper.fitted
        return scoring.evaluate_rows(fitted, self._rows(fitted, [] if vectors is None else vectors), labels)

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
