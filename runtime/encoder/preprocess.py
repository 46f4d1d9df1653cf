"""From a decoded image to the pixels that a tower takes."""

import io
import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.bundle.manifest import ImageRules
from fewclip.runtime.views.regions import Box, cut
from fewclip.runtime.views.sweep import Sweep

FIXED_VIEWS = 2
_MIDDLE = 0.8  # of each side, in the cropped view: a new scale, against losing what lies at the edge
# A JPEG may be decoded smaller, down to this many pixels for each of the tower's: time against drift.
_DETAIL = 1.5
_THUMBNAIL = 160
_LONGEST_STRIP = 64  # past this aspect ratio, resizing before the centre cut would take gigabytes


def crops_centre(rules: ImageRules) -> bool:
    """Whether the checkpoint's own preprocessing leaves out a picture's edges."""
    return bool(rules.shortest_edge or rules.squashed_to)


def size_needed(
    rules: ImageRules, crops: Iterable[Box | None], sweep: Sweep | None = None
) -> tuple[int, int]:
    """The (width, height) of a frame in which each region still has `_DETAIL` times the tower's pixels."""
    if sweep:
        return math.ceil(_DETAIL * sweep.width / sweep.cell[2]), math.ceil(
            _DETAIL * sweep.height / sweep.cell[3]
        )
    sides = [(1.0, 1.0) if crop is None else crop[2:] for crop in crops]
    width, height = (rules.shortest_edge or side for side in (rules.width, rules.height))
    narrowest, lowest = (max(min(shares), 1e-6) for shares in zip(*sides, strict=True))
    return math.ceil(_DETAIL * width / narrowest), math.ceil(_DETAIL * height / lowest)


def to_pixels(image: Image.Image, rules: ImageRules) -> Array:
    """uint8 (height, width, 3), resized by these rules exactly as the checkpoint's own code would."""
    resample = Image.Resampling[rules.interpolation.upper()]
    size, short = rules.squashed_to or [rules.width, rules.height], min(image.size)
    if rules.shortest_edge:
        if max(image.size) > _LONGEST_STRIP * short:
            width, height = (min(1, 3 * short / side) for side in image.size)
            image = cut(image, ((1 - width) / 2, (1 - height) / 2, width, height))
        size = [int(rules.shortest_edge * side / short) for side in image.size]
    margins = (size[0] - rules.width, size[1] - rules.height)
    left, top = (round(margin / 2) if rules.centre_rounding == "even" else margin // 2 for margin in margins)
    resized = image.resize((size[0], size[1]), resample)
    return np.asarray(resized.crop((left, top, left + rules.width, top + rules.height)))


def thumbnail(image: Image.Image, longest: int = _THUMBNAIL) -> bytes:
    shrink = min(1.0, longest / max(image.size))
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
