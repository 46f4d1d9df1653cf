"""Make a picture of a decoder's array, and say which way up it goes."""

import numpy as np
from PIL import ExifTags, Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_PIXELS
from fewclip.runtime.images.depth import Deep, scale

Decoded = Image.Image | Deep


def check_size(size: tuple[int, int], name: str) -> None:
    width, height = size
    if width < 1 or height < 1:
        raise FewclipError(f"{name} is {width} x {height} pixels", "pass an image that is not empty")
    if width * height > MAX_PIXELS:
        raise FewclipError(
            f"{name} is {width} x {height} pixels, past the limit of {MAX_PIXELS:,}",
            "shrink or crop it first",
        )


def orientation(image: Image.Image) -> int:
    """EXIF's 1 to 8. Pillow's TIFF and HEIC decoders turn the image and clear the tag when they load it."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers show a photo with broken EXIF as it is stored.
        return 1
    return int(value) if value and value in range(1, 9) else 1


def upright(samples: Array, turn: int) -> Array:
    """A view of (height, width, ...) samples with the EXIF orientation `turn` undone."""
    if turn in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    return samples[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def opacity(alpha: Array, white: float | None = None) -> Array:
    """An alpha channel of any type as uint8."""
    return scale(alpha, (0, white or (1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max)))


def from_samples(
    samples: Array,
    white: float | None = None,
    alpha: Array | None = None,
    inverted: bool = False,
    profile: bytes | None = None,
) -> Decoded:
    """Upright grey or RGB samples, with the fields of `Deep`. Those of one byte make an ordinary image."""
    if samples.ndim == 3 and samples.shape[2] == 1:
        samples = samples[..., 0]
    if samples.dtype != np.uint8:
        return Deep(samples, white, alpha, inverted, profile)
    if white not in (None, 255) or inverted or alpha is not None:
        return Deep(samples, white or 255, alpha, inverted, profile).narrowed(None, "")
    image = Image.fromarray(samples)
    image.info["icc_profile"] = profile
    return image


def from_loaded(image: Image.Image) -> Decoded:
    """A loaded Pillow image: itself, unless it is 16-bit, 32-bit or float grey."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    samples = upright(np.asarray(image), orientation(image))
    clear = image.info.get("transparency")
    alpha = None if clear is None else np.where(samples == clear, 0, 255).astype(np.uint8)
    return Deep(samples, alpha=alpha, profile=image.info.get("icc_profile"))


def camera_raw(name: str) -> FewclipError:
    return FewclipError(f"{name} is a camera raw file", "convert it first, to JPEG or TIFF")
