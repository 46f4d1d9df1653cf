"""TIFF, through tifffile and imagecodecs: any sample type, byte order, planar layout and tiling."""

import itertools
import logging
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_FILE_BYTES
from fewclip.runtime.images.samples import Decoded, camera_raw, check_size, from_samples, opacity, upright

# tifffile logs each odd tag, which would reach stderr. What matters is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_ONLY_IN_PILLOW = {COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4, COMPRESSION.OJPEG}
_GREY = {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE}
_PAGES = 16  # how far to look for the picture behind a preview


def decode_tiff(file: IO[bytes], name: str) -> Decoded:
    """The first full-size page."""
    with tifffile.TiffFile(file, name="image") as tiff:
        page = _main_page(tiff, name)
        check_size((page.imagewidth, page.imagelength), name)
        if max(page.nbytes, np.prod(page.chunks, dtype=float)) > 2 * MAX_FILE_BYTES:
            raise FewclipError(f"{name} unpacks to {page.nbytes:,} bytes", "shrink it, or save fewer bands")
        if any(
            at + n > tiff.filehandle.size
            for at, n in zip(page.dataoffsets, page.databytecounts, strict=False)
        ):
            raise EOFError("truncated")
        ordinary = page.photometric in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        if ordinary and page.compression not in _ONLY_IN_PILLOW:
            if channels := _composite(tiff):
                return from_samples(np.dstack([_samples(channel)[..., 0] for channel in channels]))
            return _picture(page, _samples(page))
        if page.photometric == PHOTOMETRIC.YCBCR and page.is_tiled:  # a slide scanner's JPEG
            return _picture(page, _samples(page))
        return _through_pillow(file, page)


def tiff_size(file: IO[bytes]) -> tuple[tuple[int, int], int]:
    """That page's size as it is stored, and its orientation."""
    with tifffile.TiffFile(file, name="image") as tiff:
        page = _main_page(tiff, "")
        return (page.imagewidth, page.imagelength), int(page.tags.valueof("Orientation", 1))


def _main_page(tiff: tifffile.TiffFile, name: str) -> Any:
    pages: list[Any] = []
    for page in itertools.islice(tiff.pages, _PAGES):
        pages += [page, *itertools.islice(page.pages or (), _PAGES)]
        if not page.is_reduced:  # type: ignore[union-attr]
            break
    if not pages:
        raise EOFError("truncated")
    if any(p.is_dng or p.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for p in pages):
        raise camera_raw(name)
    return next((page for page in pages if not page.is_reduced), pages[0])


def _composite(tiff: tifffile.TiffFile) -> list[Any]:
    """ImageJ keeps a deep colour image as three grey pages."""
    about = tiff.imagej_metadata or {}
    if about.get("channels") != 3 or about.get("mode") != "composite":
        return []
    pages = list(itertools.islice(tiff.pages, 3))
    return pages if len(pages) == 3 and len({page.shape for page in pages}) == 1 else []


def _samples(page: Any) -> Array:
    """(height, width, samples) of the page's first slice."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, height, width, samples in a plane)
    samples: Array = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    if samples.dtype.kind == "c":
        raise ValueError("its samples are complex numbers")
    return upright(samples, page.tags.valueof("Orientation", 1))


def _picture(page: Any, samples: Array) -> Decoded:
    """What the page's tags make of upright (height, width, samples)."""
    samples = samples.view(np.uint8) if samples.dtype == bool else samples
    profile, white = page.tags.valueof("InterColorProfile"), _white(page)
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Some programs write 8-bit colours into the 16-bit table.
        table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return from_samples(table.astype(np.uint8)[samples[..., 0]], profile=profile)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        inks = Image.frombytes("CMYK", samples.shape[1::-1], opacity(samples[..., :4]).tobytes())
        inks.info["icc_profile"] = profile
        return inks
    alpha, bands = None, samples.shape[2]
    kind = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNASSALPHA if bands == 4 else None
    if kind in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA) and bands > 1:
        alpha, bands = opacity(samples[..., -1], white), bands - 1
    colour = samples[..., : 3 if bands >= 3 else 1]  # GIS programs call three bands grey
    if alpha is not None and kind == EXTRASAMPLE.ASSOCALPHA:
        straight = colour * (255 / np.maximum(alpha, 1, dtype=np.float32))[..., None]
        whole = colour.dtype.kind != "f"
        colour = (
            straight.round().clip(0, np.iinfo(colour.dtype).max).astype(colour.dtype) if whole else straight
        )
    return from_samples(colour, white, alpha, page.photometric == PHOTOMETRIC.MINISWHITE, profile)


def _white(page: Any) -> int | None:
    bits = page.bitspersample
    if page.sampleformat != SAMPLEFORMAT.UINT or not isinstance(bits, int):
        return None
    if bits not in (8, 16, 32, 64):
        return 2**bits - 1  # type: ignore[no-any-return]
    stated = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return stated if bits > 8 and stated in (255, 1023, 4095, 16383) else None


def _through_pillow(file: IO[bytes], page: Any) -> Decoded:
    """Pillow's libtiff has YCbCr, Lab and fax."""
    if page.is_subifd or page.bitspersample not in (1, 8):
        raise ValueError(f"it has {page.bitspersample} bits a sample, and is neither grey nor RGB")
    file.seek(0)
    image = TiffImagePlugin.TiffImageFile(file)
    image.seek(page.index)
    image.load()
    return image
