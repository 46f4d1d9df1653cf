"""Turn an 8-bit image of any mode and colour profile into sRGB on white."""

import functools
import io
import itertools
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from fewclip.base.errors import warn

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_PREMULTIPLIED = {"RGBa": "RGBA", "La": "LA"}


def to_srgb(image: Image.Image, name: str) -> Image.Image:
    """The RGB picture that a viewer shows. It is `image` itself if nothing has to change."""
    profile = image.info.get("icc_profile")
    base = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    alpha, padded = None, image.format == "BMP"
    if image.mode in _PREMULTIPLIED:
        image = image.convert(_PREMULTIPLIED[image.mode])
    if image.has_transparency_data:
        image = _convert(image, "RGBA")
        alpha = image.getchannel("A")
    transform = _transform(profile, base) if profile and isinstance(profile, bytes) else None
    image = transform.apply(_convert(image, base)) if transform else _convert(image, "RGB")
    if alpha is None:
        return image
    if alpha.getbbox() is None:
        if padded:  # OpenCV and Windows leave the fourth byte of BGRX at 0, and viewers then ignore it.
            return image
        if any(low < high for low, high in image.getextrema()):  # type: ignore[misc]
            warn(f"{name} is transparent all over, and was read as white; save it without its alpha channel")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=alpha)
    return page


def _convert(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """The way from `profile` to sRGB, or None if it is sRGB already or, as viewers do, must be ignored."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, ImportError):
        return None
    if mode == "CMYK":
        return transform
    # sRGB goes by many names, so tell it by what it does. Applying it would only add rounding errors.
    colours = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
    probe = _convert(Image.fromarray(colours), mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 1 else None
