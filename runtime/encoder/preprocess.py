"""From a decoded image to the pixels that a tower takes."""

import io
import math
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_BOXES
from fewclip.runtime.bundle.manifest import ImageRules

Crop = tuple[float, float, float, float]
FIXED_VIEWS = 2
_MIDDLE = 0.8  # of each side, in the cropped view: a new scale, against losing what lies at the edge
# A JPEG may be decoded smaller, down to this many pixels for each of the tower's: time against drift.
_DETAIL = 1.5
# Of the frame. A box that reaches further out is more likely in pixels, or given by its corners.
_SPILL = 0.25
_THUMBNAIL = 160
_LONGEST_STRIP = 64  # past this aspect ratio, resizing before the centre cut would take gigabytes


def check_crop(crop: Sequence[float] | None) -> Crop | None:
    if crop is None:
        return None
    try:
        x, y, width, height = map(float, crop)
        if x >= 0 and y >= 0 and width > 0 and height > 0 and max(x + width, y + height) <= 1 + 1e-9:
            return x, y, width, height
    except (TypeError, ValueError):
        pass
    raise FewclipError(
        f"the crop {crop!r} is not X,Y,W,H inside the frame",
        "give fractions from 0 to 1, as in 0.25,0.25,0.5,0.5",
    )


def check_boxes(boxes: Iterable[Sequence[float]]) -> tuple[Crop, ...]:
    """A detector's boxes, as crops. They often spill over the frame a little, and are clipped to it."""
    remedy = "give a list of (x, y, width, height) in fractions of the frame, as in [(0.25, 0.25, 0.5, 0.5)]"
    if isinstance(boxes, str | bytes) or not isinstance(boxes, Iterable):
        raise FewclipError(f"the boxes are {boxes!r:.80}", remedy)
    crops = []
    for box in islice(boxes, MAX_BOXES + 1):
        try:
            x, y, width, height = map(float, box)
        except (TypeError, ValueError, OverflowError):
            raise FewclipError(f"the box {box!r:.80} is not four numbers", remedy) from None
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, 1), min(y + height, 1)
        spills = (-x, -y, x + width - 1, y + height - 1)
        if not (left < right and top < bottom and all(spill <= _SPILL for spill in spills)):
            raise FewclipError(f"the box {(x, y, width, height)} is empty or lies outside the frame", remedy)
        crops.append((left, top, right - left, bottom - top))
    if len(crops) > MAX_BOXES:
        raise FewclipError(f"the boxes are past the limit of {MAX_BOXES:,} for one image", "give fewer")
    return tuple(crops)


def size_needed(rules: ImageRules, crops: Iterable[Crop | None]) -> tuple[int, int]:
    """The (width, height) of a frame in which each region still has `_DETAIL` times the tower's pixels."""
    sides = [(1.0, 1.0) if crop is None else crop[2:] for crop in crops]
    width, height = (rules.shortest_edge or side for side in (rules.width, rules.height))
    narrowest, lowest = (max(min(shares), 1e-6) for shares in zip(*sides, strict=True))
    return math.ceil(_DETAIL * width / narrowest), math.ceil(_DETAIL * height / lowest)


def cut(image: Image.Image, crop: Crop | None) -> Image.Image:
    """The region of interest, with each edge rounded to the nearest pixel."""
    if crop is None:
        return image
    x, y, width, height = crop
    left, top = min(round(x * image.width), image.width - 1), min(round(y * image.height), image.height - 1)
    right, bottom = round((x + width) * image.width), round((y + height) * image.height)
    region = Image.new("RGB", (max(1, right - left), max(1, bottom - top)))
    region.paste(image, (-left, -top))  # Image.crop would apply Pillow's own, lower limit on pixels
    return region


def to_pixels(image: Image.Image, rules: ImageRules) -> Array:
    """uint8 (height, width, 3), exactly as the checkpoint's own preprocessing resizes."""
    resample = Image.Resampling[rules.interpolation.upper()]
    if rules.shortest_edge is None:
        return np.asarray(image.resize((rules.width, rules.height), resample))
    short = min(image.size)
    if max(image.size) > _LONGEST_STRIP * short:
        width, height = (min(1, 3 * short / side) for side in image.size)
        image = cut(image, ((1 - width) / 2, (1 - height) / 2, width, height))
    size = [int(rules.shortest_edge * side / short) for side in image.size]
    margins = (size[0] - rules.width, size[1] - rules.height)
    left, top = (round(margin / 2) if rules.centre_rounding == "even" else margin // 2 for margin in margins)
    resized = image.resize((size[0], size[1]), resample)
    return np.asarray(resized.crop((left, top, left + rules.width, top + rules.height)))


def thumbnail(image: Image.Image) -> bytes:
    shrink = min(1.0, _THUMBNAIL / max(image.size))
    size = (max(1, round(image.width * shrink)), max(1, round(image.height * shrink)))
    small = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    small.info.clear()  # no comment or place from the original travels in a bundle
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def fixed_views(image: Image.Image) -> list[Image.Image]:
    """The `FIXED_VIEWS` of an example: its mirror image, and its middle."""
    margin = (1 - _MIDDLE) / 2
    return [image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), cut(image, (margin, margin, _MIDDLE, _MIDDLE))]


def random_view(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A random crop of half to all of the area, mirrored half of the time: DeFo's augmentation."""
    area, aspect = rng.uniform(0.5, 1), np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3)))
    width, height = min(1, np.sqrt(area * aspect)), min(1, np.sqrt(area / aspect))
    view = cut(image, (rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else view


def reference_pixels(rules: ImageRules) -> Array:
    """The input of the manifest's reference vector. Integer arithmetic keeps it the same everywhere."""
    y, x = np.mgrid[: rules.height, : rules.width]
    rings = ((x - rules.width // 3) ** 2 + (y - rules.height // 2) ** 2) // 40
    channels = [abs(rings % 256 - 128) + x % 97, (x // 28 + y // 28) % 2 * 120 + y % 113, (x * y) // 64 % 256]
    return np.stack(channels, axis=-1).astype(np.uint8)
