"""Tell an image file's format by its first bytes, and give it to the library that reads all of its bits.

`PIL.Image.open` is not used. It refuses a 200-megapixel photo unless a process-wide limit is raised, and
it tries every plugin, one of which (EPS) runs Ghostscript.
"""

import importlib
import io
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from fewclip.base.errors import FewclipError
from fewclip.runtime.images.damage import check_ending, check_jpeg
from fewclip.runtime.images.depth import Deep
from fewclip.runtime.images.hdr import differs_from_srgb, is_hdr, to_screen
from fewclip.runtime.images.samples import (
    Decoded,
    camera_raw,
    check_size,
    from_loaded,
    from_samples,
    opacity,
    orientation,
    upright,
)

HEADER_BYTES = 64
Size = tuple[int, int]

# AVIF comes before HEIC, as both may carry the brand mif1.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "AVIF": rb"....ftyp(....)*?avi[fs]",
    "HEIC": rb"....ftyp(he[iv][cxms]|mif1|msf1)",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{13}\0\0\0",
    "GIF": rb"GIF8[79]a",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "netpbm": rb"P[1-6fF]\s+[#\d]|P7\r?\n",
}
# Canon's three, Olympus, Panasonic, Fujifilm, Minolta and Sigma. The other makers' show in their TIFF tags.
_RAW = rb"II\*\0....CR|....ftypcrx |II.{4}HEAPCCDR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|\0MRM|FOVb"


def image_format(header: bytes) -> str | None:
    """The format of the file that starts with `header`, or None if it is not one that can be read."""
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, header, re.DOTALL)), None)


def may_be_deep(header: bytes) -> bool:
    """False if the header shows that there are 8 bits a sample, or a picture made for a screen."""
    kind = image_format(header)
    return header[24:25] == b"\x10" if kind == "PNG" else kind in ("TIFF", "JPEG 2000", "netpbm")


def decode(file: IO[bytes], name: str, least: Size | None = None) -> Decoded:
    """The file's first frame, loaded. A JPEG may come smaller, but upright it is no smaller than `least`."""
    header = _start(file, HEADER_BYTES)
    if not header:
        raise FewclipError(f"{name} is empty", "copy it again or remove it")
    if re.match(_RAW, header, re.DOTALL):
        raise camera_raw(name)
    kind = image_format(header)
    if kind is None:
        raise FewclipError(
            f"{name} is not an image in a known format ({', '.join(_SIGNATURES)})", "convert it or remove it"
        )
    try:
        decoder = _DECODERS.get(kind, partial(_loaded, kind))
        decoded = _jpeg(file, name, least) if kind == "JPEG" else decoder(file, name)
        if kind in ("AVIF", "HEIC", "WebP", "GIF", "JPEG 2000"):
            check_ending(_start(file), name)
        return decoded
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


def stored_size(source: Path | bytes) -> tuple[Size, int] | None:
    """An image's size as it is stored and its EXIF orientation, from its header. None if it is unreadable."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            kind = image_format(_start(file, HEADER_BYTES))
            if kind == "TIFF":
                from fewclip.runtime.images.tiff import tiff_size

                return tiff_size(file)
            if kind == "netpbm":
                from netpbmfile import NetpbmFile

                with NetpbmFile(file) as netpbm:
                    return (netpbm.width, netpbm.height), 1
            image = _opened(str(kind), file, "")
            # Pillow would decode a whole PNG to look for EXIF at its end.
            return image.size, orientation(image) if kind != "PNG" or "exif" in image.info else 1
    except Exception:  # The reader reports a damaged file.
        return None


def _start(file: IO[bytes], length: int = -1) -> bytes:
    """The file's first bytes, leaving it at its start."""
    file.seek(0)
    data = file.read(length)
    file.seek(0)
    return data


def _opened(kind: str, file: IO[bytes], name: str) -> ImageFile.ImageFile:
    """Not yet loaded. Only this format's plugin is imported."""
    plugin = {"HEIC": "Heif", "JPEG 2000": "Jpeg2K", "WebP": "WebP"}.get(kind, kind.title())
    module = "pi_heif" if plugin == "Heif" else f"PIL.{plugin}ImagePlugin"
    image: ImageFile.ImageFile = getattr(importlib.import_module(module), f"{plugin}ImageFile")(file)
    check_size(image.size, name)
    return image


def _loaded(kind: str, file: IO[bytes], name: str) -> Image.Image:
    image = _opened(kind, file, name)
    image.load()
    return image


def _jpeg(file: IO[bytes], name: str, least: Size | None) -> Image.Image:
    image = _opened("JPEG", file, name)
    codes = file.tell()  # Pillow has read the header
    if least:
        width, height = (max(1, side) for side in least)
        image.draft(None, (height, width) if orientation(image) > 4 else (width, height))
    image.load()
    check_jpeg(_start(file), codes, image, name)
    return image


def _on_screen(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    """Pillow leaves the colour spaces that are named by code points as they are."""
    if not (is_hdr(transfer) if image.info.get("icc_profile") else differs_from_srgb(primaries, transfer)):
        return image
    pixels = upright(np.asarray(image.convert("RGBA")), orientation(image))
    shown = Image.fromarray(to_screen(pixels[..., :3], primaries, transfer))
    shown.putalpha(Image.fromarray(pixels[..., 3]))
    return shown


def _avif(file: IO[bytes], name: str) -> Image.Image:
    start = _start(file, 2**16)
    # With a gain map, which the brand tmap announces, the HDR colour box is not the picture's own.
    box = b"tmap" not in start[:HEADER_BYTES] and re.search(rb"colrnclx\0(.)\0(.)", start, re.DOTALL)
    image = _loaded("AVIF", file, name)
    return _on_screen(image, ord(box[1]), ord(box[2])) if box else image


def _heic(file: IO[bytes], name: str) -> Image.Image:
    image = _loaded("HEIC", file, name)
    space = image.info.get("nclx_profile") or {}
    return _on_screen(image, space.get("color_primaries", 1), space.get("transfer_characteristics", 1))


def _png(file: IO[bytes], name: str) -> Decoded:
    start = _start(file, 2**16).partition(b"IDAT")[0]
    image = _loaded("PNG", file, name)
    if image.mode in ("RGB", "RGBA") and (space := re.search(rb"\0\0\0\x04cICP(.)(.)", start, re.DOTALL)):
        return _on_screen(image, ord(space[1]), ord(space[2]))
    if not may_be_deep(start) or image.mode not in ("RGB", "RGBA"):
        return from_loaded(image)
    from imagecodecs import png_decode  # Pillow keeps only the top byte of 16-bit colour

    samples = upright(png_decode(_start(file)), orientation(image))
    alpha = opacity(samples[..., -1]) if samples.shape[2] in (2, 4) else None
    colour = samples[..., : 3 if samples.shape[2] >= 3 else 1]
    return from_samples(colour, alpha=alpha, profile=image.info.get("icc_profile"))


def _jpeg_2000(file: IO[bytes], name: str) -> Decoded:
    size_marker = re.search(rb"\xff\x4f\xff\x51.{38}([\x08-\x0e])", _start(file, 2**16), re.DOTALL)
    decoded = from_loaded(_loaded("JPEG 2000", file, name))
    if not size_marker or not isinstance(decoded, Deep):
        return decoded
    bits = size_marker[1][0] + 1  # Pillow shifts 9 to 15 bits up to 16.
    return Deep(decoded.samples >> (16 - bits), 2**bits - 1)


def _tiff(file: IO[bytes], name: str) -> Decoded:
    from fewclip.runtime.images.tiff import decode_tiff

    return decode_tiff(file, name)


def _netpbm(file: IO[bytes], name: str) -> Decoded:
    from netpbmfile import NetpbmFile

    with NetpbmFile(file) as netpbm:  # type: ignore[arg-type]
        height, width, depth, maxval = netpbm.height, netpbm.width, netpbm.depth, netpbm.maxval
        check_size((width, height), name)
        if depth > 4 or "CMYK" in netpbm.tupltype:
            raise ValueError("it is not grey or RGB")
        samples, magic = netpbm.asarray().reshape(-1, height, width, depth)[0], netpbm.magicnumber
    if magic in ("Pf", "PF"):  # floats, from the bottom row up
        return from_samples(samples[::-1])
    samples = samples.astype(np.uint8, copy=False) if maxval < 256 else samples
    alpha = opacity(samples[..., -1], maxval) if depth in (2, 4) else None
    white = None if maxval == 65535 else maxval  # Cameras write 65535 whatever their depth.
    return from_samples(samples[..., : 3 if depth >= 3 else 1], white, alpha, magic in ("P1", "P4"))


_DECODERS: dict[str, Callable[[IO[bytes], str], Decoded]] = {
    "PNG": _png,
    "AVIF": _avif,
    "HEIC": _heic,
    "TIFF": _tiff,
    "JPEG 2000": _jpeg_2000,
    "netpbm": _netpbm,
}
