"""Make a batch of examples: from images, or from rows of features that the caller has encoded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier.features import Features, cut_rows, signature_of
from fewclip.runtime.classifier.state import Batch, State
from fewclip.runtime.encoder.image_tower import Reading
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Labels, labels_for, new_example
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.progress import Progress, ticker


def encode_images(
    towers: Towers,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    reading: Reading,
    progress: Progress | None,
) -> Batch:
    """All of the images, or the first error. Without labels, the batch has only their features."""
    tick = ticker(progress, "encoding images", len(images))
    kept = reading.pictures - reading.random_views
    rows = np.zeros((len(images), kept, towers.width), np.float32)
    random_views = np.zeros((len(images), reading.random_views, towers.dim), np.float32)
    examples, thumbnails = [], dict[str, bytes]()
    for place, item in enumerate(towers.image.stream(images, reading)):
        if isinstance(item, FewclipError):
            raise item
        rows[place], random_views[place] = item.vectors[:kept], item.vectors[kept:, : towers.dim]
        if labels:
            examples.append(new_example(labels[place], item.source, item.exposure))
            thumbnails |= {examples[-1].id: item.thumbnail} if item.thumbnail else {}
        tick(1)
    features = Features.of_rows(rows[:, 0], towers.dim, rows[:, 1:])
    for signature, example in zip(features.signatures, examples, strict=False):
        signature[:] = signature_of(thumbnails[example.id]) if example.id in thumbnails else 0
    return Batch(examples, features, thumbnails, random_views if reading.random_views else None)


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
    truths = labels_for(labels, len(features))
    state.check_room(truths)
    return Batch([new_example(label, f"<vector {i}>") for i, label in enumerate(truths)], features)
