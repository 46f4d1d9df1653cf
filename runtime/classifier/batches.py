"""Make a batch of examples: from images, or from rows of features that the caller has encoded."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

from fewclip.adapters.gaussian_process.scenes import SIDE, Origins, signatures_of
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.features import Features, cut_rows
from fewclip.runtime.classifier.state import Batch, State
from fewclip.runtime.encoder.image_tower import Encoded, Reading
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS, crops_centre
from fewclip.runtime.encoder.towers import SWEPT, Towers
from fewclip.runtime.examples import Example, Labels, labels_for, new_example
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.views.regions import Box


def signatures_in(thumbnails: Sequence[bytes]) -> Array:
    """(n, CELLS): the patterns by which photos of one scene are told."""
    greys = (Image.open(BytesIO(thumbnail)).convert("F") for thumbnail in thumbnails)
    return signatures_of(np.array([grey.resize((SIDE, SIDE), Image.Resampling.BOX) for grey in greys]))


def _capture_time(path: Path) -> float:
    """In seconds on the camera's clock, from a JPEG's EXIF, or else NaN."""
    with suppress(Exception):  # cameras write all sorts there, and the photo itself has been read
        if path.is_file():
            with Image.open(path, formats=["JPEG"]) as photo:
                text = photo.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
            return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=timezone.utc).timestamp()
    return np.nan


def _note_origins(origins: Origins, item: Encoded, photos: dict[str, Array]) -> None:
    """Fill in those of one image. `photos` keeps a signature for each photo that boxes are cut from."""
    path, is_box, _ = item.source.partition("#xywh=")
    origins.signatures[:], origins.times[:] = signatures_in(item.thumbnails), _capture_time(Path(path))
    if len(item.boxes) > 1:
        origins.frames[:] = xxhash.xxh32_intdigest(b"".join(item.thumbnails))
    elif is_box and Path(path).is_file():  # the boxes of one photo are one scene
        origins.signatures[:] = photos.setdefault(path, origins.signatures[0])


def encode_images(
    towers: Towers,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    reading: Reading,
    progress: Progress | None,
    regions: Mapping[str, Box],
) -> Batch:
    """All of the images, or the first error. Without labels, the batch has only their features."""
    frames, names = reading.by_frame(images), {box: name for name, box in regions.items()}
    count, kept = sum(len(reading.boxes_of(frame)) for frame in frames), reading.views - reading.random_views
    tick, done = ticker(progress, "encoding images", count), 0
    rows = np.zeros((count, kept, towers.width), np.float32)
    random_views = np.zeros((count, reading.random_views, towers.dim), np.float32)
    examples, thumbnails = list[Example](), dict[str, bytes]()
    origins, photos = Origins.unknown(count), dict[str, Array]()
    for item in towers.image.stream(frames, reading):
        if isinstance(item, FewclipError):
            raise item
        place, done = slice(done, done + len(item.boxes)), done + len(item.boxes)
        views = item.vectors.reshape(len(item.boxes), reading.views, -1)
        rows[place], random_views[place] = views[:, :kept], views[:, kept:, : towers.dim]
        for label, box, thumbnail in zip(labels[place], item.boxes, item.thumbnails, strict=False):
            examples.append(new_example(label, item.source, item.exposure, names.get(box) if box else None))
            thumbnails[examples[-1].id] = thumbnail
        if labels and item.thumbnails:
            _note_origins(origins.taking(place), item, photos)
        tick(len(item.boxes))
    features = replace(Features.of_rows(rows[:, 0], towers.dim, rows[:, 1:]), origins=origins)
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
    widths = [towers.width] if cut == SWEPT else widths
    if array.ndim != 2 or array.shape[1] not in widths:
        raise FewclipError(
            f"the vectors have shape {array.shape}, not {' or '.join(f'(n, {w})' for w in widths)}",
            "make them with this classifier's encode" + ", or its encoder's encode_features" * (cut != SWEPT),
        )
    if cut != SWEPT and towers is not whole and array.shape[1] == whole.width:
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


def are_centred(vectors: Any, whole: Towers) -> bool:
    """Whether these are as narrow as `encode_image`'s rows, which are of the checkpoint's centre crop."""
    return bool(_as_rows(vectors, whole.width).shape[-1] == whole.dim)


def warn_if_read_otherwise(vectors: Any, whole: Towers, state: State) -> None:
    """Of an encoder's rows that were most likely read in another way than the examples."""
    rows, crops = _as_rows(vectors, whole.width), crops_centre(whole.manifest.image)
    if not (crops and rows.size and state.examples) or rows.shape[-1] not in (whole.dim, whole.width):
        return
    if are_centred(rows, whole) and not state.centred:
        warn(
            "encode_image sees each photo's centre, and this classifier all of it; "
            "use encode_features, or fit with centre_crop=True"
        )
    elif state.centred and not are_centred(rows, whole) and not state.settings.centre_crop:
        warn(
            "this classifier sees each photo's centre, so its rows must come from its own `encode`, or from "
            "encode_features(centre_crop=True); if they do, say so with configure(centre_crop=True)"
        )


def check_vectors(vectors: Any, whole: Towers, cut: int | None) -> Array:
    """A float32 copy of an encoder's vectors or features, as rows of the tower that is cut there.

    One row may come without its first axis. The vector in each row gets unit length.
    """
    rows, units = _checked(vectors, whole, cut)
    return np.concatenate([units, rows[:, units.shape[1] :]], axis=1)


def gather_features(vectors: Any, whole: Towers, state: State) -> Features:
    """The features of rows that the caller has encoded."""
    rows, units = _checked(vectors, whole, state.cut)
    warn_if_read_otherwise(rows, whole, state)
    return replace(Features.of_rows(rows, units.shape[1]), vectors=units)


def gather_vectors(vectors: ArrayLike | None, labels: Labels | None, whole: Towers, state: State) -> Batch:
    """A batch of such rows. They have no pixels to mirror or crop, so each stands in for its own views."""
    features = gather_features([] if vectors is None else vectors, whole, state)
    if state.settings.views and (rows := features.rows()).shape[1] == whole.cut(state.cut).width:
        features = Features.of_rows(rows, state.vectors.shape[1], rows[:, None].repeat(FIXED_VIEWS, axis=1))
    truths = labels_for(labels, len(features))
    state.check_room(truths)
    return Batch([new_example(label, f"<vector {i}>") for i, label in enumerate(truths)], features)
