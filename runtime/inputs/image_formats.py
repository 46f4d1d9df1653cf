"""Tell an image file's format by its first bytes, and decode it with all of its bits.

`PIL.Image.open` is not used. It refuses a 200-megapixel photo unless a process-wide limit is raised, and
it tries every plugin, one of which (EPS) runs Ghostscript.
"""

import importlib
import re
import sys
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_PIXELS
from fewclip.runtime.inputs.image_depth import to_8_bits

HEADER_BYTES = 64

# Format: (signature, module, class). AVIF comes before HEIC, as both may carry the brand mif1.
_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": (rb"\x89PNG\r\n\x1a\n", "PIL.PngImagePlugin", "PngImageFile"),
    "AVIF": (rb"....ftyp(....)*?avi[fs]", "PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": (rb"....ftyp(he[iv][cxms]|mif1|msf1)", "pi_heif.as_plugin", "HeifImageFile"),
    "WebP": (rb"RIFF....WEBP", "PIL.WebPImagePlugin", "WebPImageFile"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin", "TiffImageFile"),
    "BMP": (rb"BM.{13}\0\0\0", "PIL.BmpImagePlugin", "BmpImageFile"),
    "GIF": (rb"GIF8[79]a", "PIL.GifImagePlugin", "GifImageFile"),
    "JPEG 2000": (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "PIL.Jpeg2KImagePlugin", "Jpeg2KImageFile"),
    "netpbm": (rb"P[1-6f]\s+[#\d]", "PIL.PpmImagePlugin", "PpmImageFile"),
    "PAM": (rb"P7\r?\n", "", ""),  # The netpbm format that Pillow lacks.
}

# libtiff hands over samples in this machine's byte order, but Pillow unpacks these in the file's.
_NATIVE_LAYOUTS = {"F;32BF": "F;32NF", "I;32BS": "I;32NS", "I;16BS": "I;16NS"}


def image_format(header: bytes) -> str | None:
    """The format of the file that starts with `header`, or None if it is not one that can be read."""
    return next((name for name, (magic, *_) in _FORMATS.items() if re.match(magic, header, re.DOTALL)), None)


def check_size(size: tuple[int, int], name: str) -> None:
    width, height = size
    if width < 1 or height < 1:
        raise FewclipError(f"{name} is {width} x {height} pixels", "pass an image that is not empty")
    if width * height > MAX_PIXELS:
        raise FewclipError(
            f"{name} is {width} x {height} pixels, past the limit of {MAX_PIXELS:,}",
            "shrink or crop it first",
        )


def decode(file: IO[bytes], name: str) -> Image.Image:
    """The file's first frame, loaded, with 8 bits a sample and its metadata."""
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if not header:
        raise FewclipError(f"{name} is empty", "copy it again or remove it")
    kind = image_format(header)
    if kind is None:
        raise FewclipError(
            f"{name} is not an image in a known format ({', '.join(_FORMATS)})", "convert it or remove it"
        )
    try:
        return _decode_pam(file, name) if kind == "PAM" else _decode(file, kind, name)
    except (FewclipError, MemoryError, Warning):
        raise
    except Exception as error:  # Decoders raise anything from SyntaxError to struct.error.
        reason = " ".join(str(error).split())
        if re.search("truncated|not enough|end of file|EOF", reason, re.IGNORECASE):
            raise FewclipError(f"{name} is cut short", "copy it again or remove it") from error
        raise FewclipError(
            f"{name} is damaged, or a kind of {kind} that cannot be read ({reason})",
            "copy it again, convert it or remove it",
        ) from error


def has_wide_colour(image: Image.Image) -> bool:
    """Whether an image that is not yet loaded has several channels of 16 bits."""
    return any(re.fullmatch("(RGB[AX]?|LA);16[BLN]", _layout(tile)) for tile in getattr(image, "tile", ()))


def narrow(image: Image.Image, white: int | None = None) -> Image.Image:
    """A loaded image with 8 bits a sample; itself, unless it is 16-bit, 32-bit or float grey."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    samples = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.BitsPerSample) == (32,) and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        samples = samples.view(np.uint32)  # Pillow has only a signed 32-bit mode.
    grey = to_8_bits(samples, white or _tiff_white(image))
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Pillow inverts these only up to 8 bits.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return _like(image, grey)


def _decode(file: IO[bytes], kind: str, name: str) -> Image.Image:
    image, white = _open(file, kind, name)
    wide_colour = has_wide_colour(image)
    image.load()
    if not wide_colour:
        return narrow(image, white)
    # Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit frame nearly black.
    pixels = np.array(image)
    if white is None and pixels[..., :3].max() >= 64:
        return image
    samples = pixels[..., :3].astype(np.uint16) << 8 | _low_bytes(_open(file, kind, name)[0])
    pixels[..., :3] = to_8_bits(samples, white or _tiff_white(image))
    return _like(image, pixels)


def _low_bytes(image: ImageFile.ImageFile) -> NDArray[np.uint8]:
    """Load 16-bit colour in the wrong byte order, so that Pillow keeps the other byte of each sample."""
    if _layout(image.tile[0]) == "LA;16B":  # It has no opposite, but its four bytes can pass as channels.
        image.tile = [_with_layout(tile, "RGBA") for tile in image.tile]
        return np.asarray(image)[..., 1:2]
    image.tile = [_with_layout(tile, _other_byte_order(_layout(tile))) for tile in image.tile]
    return np.asarray(image)[..., :3]


def _decode_pam(file: IO[bytes], name: str) -> Image.Image:
    file.seek(0)
    header, end, _ = file.read(4096).partition(b"ENDHDR\n")
    fields = dict(re.findall(rb"^(\w+)[ \t]+(\d+)", header, re.MULTILINE))
    width, height, depth, maxval = (int(fields[key]) for key in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL"))
    check_size((width, height), name)
    if not end or not 1 <= depth <= 4 or not 1 <= maxval <= 65535 or b"CMYK" in header:
        raise ValueError("it is not grey or RGB")
    dtype = np.dtype(">u2" if maxval > 255 else "u1")
    length = height * width * depth * dtype.itemsize
    file.seek(len(header) + len(end))
    if len(data := file.read(length)) < length:
        raise EOFError("truncated")
    samples = np.frombuffer(data, dtype).reshape(height, width, depth)
    pixels = to_8_bits(samples, maxval if maxval < 65535 else None)
    return Image.fromarray(pixels[..., 0] if depth == 1 else pixels)


def _open(file: IO[bytes], kind: str, name: str) -> tuple[ImageFile.ImageFile, int | None]:
    """The image, ready to load, and the value of white if a netpbm header states it."""
    _, module, plugin = _FORMATS[kind]
    file.seek(0)
    image: ImageFile.ImageFile = getattr(importlib.import_module(module), plugin)(file)
    check_size(image.size, name)
    white = None
    if kind == "TIFF":
        # The plugin applies Pillow's own pixel limit unless the memory is already there.
        tags = image.tag_v2  # type: ignore[attr-defined]
        stored_size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        image.im = Image.new(image.mode, stored_size, None).im
        tile = image.tile[0]
        if tile.codec_name == "libtiff" and _layout(tile) in _NATIVE_LAYOUTS:
            image.tile = [_with_layout(tile, _NATIVE_LAYOUTS[_layout(tile)])]
    elif kind == "netpbm" and image.mode in ("I", "RGB"):
        tile = image.tile[0]
        maxval = tile.args[-1] if isinstance(tile.args, tuple) else 0
        if tile.codec_name == "ppm" and maxval > 255:
            # Pillow would rescale these in a Python loop, at seconds a frame.
            image.tile = [tile._replace(codec_name="raw", args=f"{image.mode};16B")]
            white = maxval if maxval < 65535 else None
        elif 255 < maxval < 65535:
            white = 65535  # The plain-text decoder rescales.
    return image, white


def _tiff_white(image: Image.Image) -> int | None:
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.BitsPerSample) == (12,):
        return 4095
    stated = max(tags.get(ExifTags.Base.MaxSampleValue, (0,)))
    return stated if stated in (255, 1023, 4095, 16383) else None


def _layout(tile: Any) -> str:
    """Pillow's name for how a tile's samples lie in the file, such as RGB;16B."""
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _with_layout(tile: Any, layout: str) -> Any:
    return tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)


def _other_byte_order(layout: str) -> str:
    big_endian = layout.endswith("B") or (layout.endswith("N") and sys.byteorder == "big")
    return layout[:-1] + ("L" if big_endian else "B")


def _like(image: Image.Image, pixels: NDArray[np.uint8]) -> Image.Image:
    result = Image.fromarray(pixels)
    result.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return result
