"""Encode photos as a classifier's examples, with what tells the scenes that they come from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path

import numpy as np
import xxhash
from PIL import ExifTags, Image

from fewclip.adapters.gaussian_process.scenes import SIDE, Origins, signatures_of
from fewclip.base.arrays import Array
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.image_tower import Encoded
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS
from fewclip.runtime.examples import Example, new_example
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.progress import Progress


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

    rows = state.encode(
        images, progress, note, thumbnail=True, fixed_views=settings.views, random_views=views
    )
    features = replace(Features.of_rows(rows, towers.dim, fixed_views), origins=origins)
    return examples, features, thumbnails, random_views if views else None
