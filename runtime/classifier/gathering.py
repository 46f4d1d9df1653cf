"""The first two steps of teaching: gather images with their labels, and encode them as a batch."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier.features import Features, cut_rows
from fewclip.runtime.classifier.state import Batch, State, check_limits
from fewclip.runtime.datasets.folders import expand_folders, labelled_images
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.image_tower import Reading
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike, Images, each_image
from fewclip.runtime.progress import Progress, ticker

Labels = str | Iterable[str]


def labels_for(labels: Labels | None, count: int, state: State | None) -> list[str]:
    """A clean label for each of `count` images. With a `state`, they have to fit beside what it holds."""
    if not count:
        raise FewclipError("no images were given", "give at least one")
    if not isinstance(labels, Iterable):
        raise FewclipError(
            f"the labels are {labels!r}", "give a label for each image, or a folder of class folders"
        )
    given = [labels] * count if isinstance(labels, str) else list(labels)
    if len(given) != count:
        raise FewclipError(f"{count} images came with {len(given)} labels", "give one label for each image")
    if state:
        check_limits(0, len(state.examples) + count)
    cleaned = [clean_label(label) for label in given]
    if state:
        check_limits(len({*state.labels, *cleaned}), 0)
    return cleaned


def gather_images(
    images: Images | None, labels: Labels | None, state: State | None
) -> tuple[Sequence[ImageLike], list[str]]:
    """Images with a label each, from a labelled set or from both lists. Without a `state` they are a test."""
    found: Sequence[ImageLike]
    if images is None:
        found = []
    elif labels is None and isinstance(images, str | os.PathLike):
        found, labels = labelled_images(images, testing=state is None)
    else:
        found = list(expand_folders(each_image(images)) if isinstance(labels, str) else each_image(images))
    return found, labels_for(labels, len(found), state)


def reading_of(state: State, **how: Any) -> Reading:
    """How this state reads every image. `how` adds fields of `Reading`."""
    return Reading(state.settings.crop, state.levels, seed=state.settings.seed, **how)


def encode_images(
    towers: Towers,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    reading: Reading,
    progress: Progress | None,
) -> Batch:
    """All of the images, or the first error."""
    tick = ticker(progress, "encoding images", len(images))
    kept = reading.pictures - reading.random_views
    rows = np.zeros((len(images), kept, towers.width), np.float32)
    random_views = np.zeros((len(images), reading.random_views, towers.dim), np.float32)
    sources, thumbnails = [], []
    for place, item in enumerate(towers.image.stream(images, reading)):
        if isinstance(item, FewclipError):
            raise item
        rows[place], random_views[place] = item.vectors[:kept], item.vectors[kept:, : towers.dim]
        sources.append(item.source)
        thumbnails.append(item.thumbnail)
        tick(1)
    features = Features.of_rows(rows[:, 0], towers.dim, rows[:, 1:])
    return Batch(labels, features, sources, thumbnails, random_views if reading.random_views else None)


def _as_rows(vectors: Any, width: int) -> Array:
    try:
        array = np.atleast_2d(np.asarray(vectors, np.float32, order="C"))
    except (TypeError, ValueError) as error:
        raise FewclipError(
            f"the vectors are not numbers in rows ({error})", f"give an (n, {width}) array"
        ) from error
    return np.zeros((0, width), np.float32) if array.shape == (1, 0) else array


def _checked(vectors: Any, whole: Towers, cut: int | None) -> tuple[Array, Array]:
    """The rows, which may be the caller's own gigabytes, and a copy of their vectors at unit length."""
    array, towers = _as_rows(vectors, whole.width), whole.cut(cut)
    widths = sorted({whole.dim, whole.width} if towers is whole else {whole.width, towers.width})
    if array.ndim != 2 or array.shape[1] not in widths:
        raise FewclipError(
            f"the vectors have shape {array.shape}, not {' or '.join(f'(n, {w})' for w in widths)}",
            "make them with this encoder" + "'s encode_features, as the tower is cut" * (towers is not whole),
        )
    if towers is not whole and array.shape[1] == whole.width:
        array = cut_rows(array, whole.dim, whole.widths, len(towers.widths))
    vector, pooled = array[:, : towers.dim], array[:, towers.dim :]
    lengths = np.sqrt(np.einsum("ij,ij->i", vector, vector))
    largest = np.maximum(pooled.max(axis=1, initial=0), -pooled.min(axis=1, initial=0))
    storable = largest <= np.finfo(np.float16).max
    if (bad := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0) | ~storable)).size:
        raise FewclipError(
            f"vector {bad[0]} holds NaN or infinity, or is all zero", "encode that image again"
        )
    return array, vector / lengths[:, None]


def check_vectors(vectors: Any, whole: Towers, cut: int | None) -> Array:
    """A float32 copy of an encoder's vectors or features, as rows of the tower that is cut there.

    One row may come without its first axis. The vector in each row gets unit length.
    """
    rows, units = _checked(vectors, whole, cut)
    return np.concatenate([units, rows[:, units.shape[1] :]], axis=1)


def gather_features(vectors: Any, whole: Towers, state: State) -> Features:
    """The features of rows that the caller has encoded."""
    rows, units = _checked(vectors, whole, state.cut)
    return replace(Features.of_rows(rows, units.shape[1]), vectors=units)


def gather_vectors(vectors: ArrayLike | None, labels: Labels | None, whole: Towers, state: State) -> Batch:
    """A batch of such rows. They have no pixels to mirror or crop, so each stands in for its own views."""
    features = gather_features([] if vectors is None else vectors, whole, state)
    if state.settings.views and (rows := features.rows()).shape[1] == whole.cut(state.cut).width:
        features = Features.of_rows(rows, state.vectors.shape[1], rows[:, None].repeat(FIXED_VIEWS, axis=1))
    count = len(features)
    return Batch(labels_for(labels, count, state), features, [f"<vector {i}>" for i in range(count)])
