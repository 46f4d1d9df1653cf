"""The first two steps of teaching: gather images with their labels, and encode them as a batch."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.inputs.folders import expand_folders, labelled_images
from fewclip.runtime.inputs.images import ImageLike, Images, each_image
from fewclip.runtime.inputs.labels import clean_label
from fewclip.runtime.learning.state import Batch, State, check_limits
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.towers.image_tower import Reading
from fewclip.runtime.towers.towers import Towers

Labels = str | Iterable[str]


def _labels_for(labels: Labels | None, count: int, state: State | None) -> list[str]:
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
    """Images with a label each, from a folder of class folders or from both lists."""
    found: Sequence[ImageLike]
    if images is None:
        found = []
    elif labels is None and isinstance(images, str | os.PathLike):
        found, labels = labelled_images(images)
    else:
        found = list(expand_folders(each_image(images)) if isinstance(labels, str) else each_image(images))
    return found, _labels_for(labels, len(found), state)


def encode_images(
    towers: Towers,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    reading: Reading,
    progress: Progress | None,
) -> Batch:
    """All of the images, or the first error."""
    tick = ticker(progress, "encoding images", len(images))
    vectors = np.zeros((len(images), 1 + reading.views, towers.manifest.dim), np.float32)
    sources, thumbnails = [], []
    for row, item in zip(vectors, towers.image.stream(images, reading), strict=True):
        if isinstance(item, FewclipError):
            raise item
        row[:] = item.vectors[:, : towers.dim]
        sources.append(item.source)
        thumbnails.append(item.thumbnail)
        tick(1)
    views = vectors[:, 1:] if reading.views else None
    return Batch(labels, np.ascontiguousarray(vectors[:, 0]), sources, thumbnails, views)


def check_vectors(vectors: Any, dim: int) -> Array:
    """A float32 copy of (n, d) or (d,) vectors, as (n, d) and of unit length."""
    try:
        array = np.atleast_2d(np.array(vectors, np.float32, order="C"))
    except (TypeError, ValueError) as error:
        raise FewclipError(
            f"the vectors are not numbers in rows ({error})", f"give an (n, {dim}) array"
        ) from error
    if array.shape == (1, 0):
        return np.zeros((0, dim), np.float32)
    if array.ndim != 2 or array.shape[1] != dim:
        raise FewclipError(
            f"the vectors have shape {array.shape}, not (n, {dim})", "make them with this encoder"
        )
    lengths = np.sqrt(np.einsum("ij,ij->i", array, array))
    if (bad := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))).size:
        raise FewclipError(
            f"vector {bad[0]} holds NaN or infinity, or is all zero", "encode that image again"
        )
    array /= lengths[:, None]
    return array


def gather_vectors(vectors: ArrayLike | None, labels: Labels | None, dim: int, state: State | None) -> Batch:
    """A batch of vectors that the caller has encoded."""
    array = check_vectors([] if vectors is None else vectors, dim)
    return Batch(_labels_for(labels, len(array), state), array, [f"<vector {i}>" for i in range(len(array))])
