"""Encode photos as a classifier reads them. Its examples also get what tells their scenes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import ExifTags, Image

from fewclip.adapters.gaussian_process.scenes import SIDE, Origins, signatures_of
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.image_tower import Boxed, Encoded
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS
from fewclip.runtime.examples import Example, new_example
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.views.regions import Box, cut


def picture_of(state: State, image: ImageLike, box: Box | None = None) -> Image.Image:
    """The part of an image that the classifier looks at, or that lies in the box."""
    return cut(open_image(image, state.levels), box or state.settings.crop)


def rows_of(state: State, image: ImageLike, boxes: tuple[Box, ...] = ()) -> Array:
    """A row of features for each of the boxes or, without them, for each region or for the image."""
    (item,) = state.towers.image.stream([Boxed(image, boxes) if boxes else image], state.reading)
    if isinstance(item, FewclipError):
        raise item
    return item.vectors


def encode_rows(
    state: State,
    images: Sequence[ImageLike],
    progress: Progress | None,
    note: Callable[[slice, Encoded], None] | None = None,
    **how: Any,
) -> Array:
    """(n, D): `rows_of` each image, and one row for a labelled box. Raises the first error.

    `note` hears of each frame, with the place of its rows. `how` changes fields of the `Reading`.
    """
    reading, done = replace(state.reading, **how), 0
    frames = reading.by_frame(images)
    rows = np.zeros((sum(len(reading.boxes_of(f)) for f in frames), state.towers.width), np.float32)
    tick = ticker(progress, "encoding images", len(rows))
    for item in state.towers.image.stream(frames, reading):
        if isinstance(item, FewclipError):
            raise item
        place = slice(done, done := done + len(item.boxes))
        rows[place] = item.vectors[:: reading.views]
        if note:
            note(place, item)
        tick(len(item.boxes))
    return rows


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


def encode_examples(
    state: State, images: Sequence[ImageLike], labels: Sequence[str], views: int, progress: Progress | None
) -> tuple[list[Example], Features, dict[str, bytes], Array | None]:
    """The examples, their features, their thumbnails and, if any are wanted, (n, views, d) random views."""
    towers, settings, count = state.towers, state.settings, len(images)
    names, fixed = {box: name for name, box in settings.regions.items()}, FIXED_VIEWS * settings.views
    examples, thumbnails, origins, photos = [], {}, Origins.unknown(count), dict[str, Array]()
    fixed_views = np.zeros((count, fixed, towers.width), np.float32)
    random_views = np.zeros((count, views, towers.dim), np.float32)

    def note(place: slice, item: Encoded) -> None:
        others = item.vectors.reshape(len(item.boxes), -1, towers.width)[:, 1:]
        fixed_views[place], random_views[place] = others[:, :fixed], others[:, fixed:, : towers.dim]
        for label, box, thumbnail in zip(labels[place], item.boxes, item.thumbnails, strict=True):
            examples.append(new_example(label, item.source, item.exposure, names.get(box) if box else None))
            thumbnails[examples[-1].id] = thumbnail
        _note_origins(origins.taking(place), item, photos)

    rows = encode_rows(
        state, images, progress, note, thumbnail=True, fixed_views=settings.views, random_views=views
    )
    features = replace(Features.of_rows(rows, towers.dim, fixed_views), origins=origins)
    return examples, features, thumbnails, random_views if views else None
