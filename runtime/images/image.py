"""Open whatever a caller calls an image as the upright RGB picture that a viewer shows."""

import io
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_FILE_BYTES
from fewclip.base.threads import Lock
from fewclip.runtime.images.colour import to_srgb
from fewclip.runtime.images.depth import Deep, Levels
from fewclip.runtime.images.formats import HEADER_BYTES, Size, decode, may_be_deep, stored_size
from fewclip.runtime.images.samples import Decoded, check_size, from_loaded, from_samples, orientation


@dataclass(frozen=True)
class Region:
    """A box in an image, which is read as an image of its own."""

    image: "ImageLike"
    box: tuple[float, float, float, float]  # x, y, width and height, as fractions of the upright image
    angle: float = 0.0  # degrees by which the box is turned clockwise about its centre

    def edges(self, size: Size) -> tuple[int, int, int, int]:
        """Left, top, right and bottom in an image of `size`, to the nearest pixel and at least one apart.

        Those of a turned box lie around it.
        """
        x, y, width, height = self.box
        if self.angle:
            corners = (self.corners(size) / size).clip(0, 1)
            (x, y), (width, height) = corners.min(axis=0).tolist(), np.ptp(corners, axis=0).tolist()
        left, top = min(round(x * size[0]), size[0] - 1), min(round(y * size[1]), size[1] - 1)
        right, bottom = round((x + width) * size[0]), round((y + height) * size[1])
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def corners(self, size: Size) -> NDArray[np.float64]:
        """(4, 2): x and y in pixels of the turned box's corners, clockwise from its own top left."""
        x, y, width, height = np.multiply(self.box, (*size, *size))
        turn = np.exp(1j * math.radians(self.angle))
        offsets = np.array([-1, 1, 1, -1]) * width / 2 + 1j * np.array([-1, -1, 1, 1]) * height / 2
        points = complex(x + width / 2, y + height / 2) + offsets * turn
        return np.stack([points.real, points.imag], axis=1)


class NamedBytes(bytes):
    """A file's content that is kept in memory, such as an upload, with the name to show for it."""

    name: str

    def __new__(cls, content: bytes, name: str = "") -> "NamedBytes":
        named = super().__new__(cls, content)
        named.name = name
        return named


ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | Region | Deep
Images: TypeAlias = ImageLike | Iterable[ImageLike]

_BYTES = (bytes, bytearray, memoryview)

# A caller's Pillow image reads its pixels and EXIF on first use, and two threads may share one.
_LAZY_LOAD = Lock()


def is_image(value: object) -> bool:
    """Whether `value` is meant as one image, rather than as a sequence of them."""
    if isinstance(value, np.ndarray):
        return value.ndim != 4 and value.dtype.kind not in "OUS"
    return isinstance(value, (str, os.PathLike, Image.Image, Region, Deep, *_BYTES))


def each_image(images: Images) -> Iterable[ImageLike]:
    """One image as a list of one. What is neither goes on as an image, for the reader to refuse."""
    return images if isinstance(images, Iterable) and not is_image(images) else [images]  # type: ignore[return-value, list-item]


def source_name(image: object) -> str:
    """The path as given, or a short phrase. Bytes of a path that are not text come out as escapes."""
    if isinstance(image, Region):  # as a W3C media fragment
        percents = ",".join(f"{round(100 * value, 2):g}" for value in image.box)
        turn = f"&angle={image.angle:g}" if image.angle else ""
        return f"{source_name(image.image)}#xywh=percent:{percents}{turn}"
    if isinstance(image, Deep):
        return "<frame>"
    if isinstance(image, Image.Image):
        filename = getattr(image, "filename", "")
        return source_name(os.fsdecode(filename)) if filename else "<PIL image>"
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image).encode("utf-8", "backslashreplace").decode()
    if isinstance(image, _BYTES):
        name = getattr(image, "name", None)  # An upload that is kept in memory carries its file's name.
        return source_name(name) if name and isinstance(name, str) else "<bytes>"
    return "<array>" if isinstance(image, np.ndarray) else f"<{type(image).__name__}>"


def pixel_count(content: bytes) -> int:
    """From a file's header alone. It is 0 for a file that will be refused when it is opened."""
    (width, height), _ = stored_size(content) or ((0, 0), 1)
    return width * height


def path_of(source: str) -> str:
    """The reverse of `source_name` for a path: the string by which Python opens that file."""
    path = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), source)
    return source if path == source or os.path.lexists(source) else path


def open_image(image: ImageLike, levels: Levels | None = None, least: Size | None = None) -> Image.Image:
    """A loaded RGB image that shares nothing with `image` and carries no metadata.

    `levels` are the values of a deep image that become black and white; without them it is judged alone.
    With `least`, a JPEG may be decoded at a half, a quarter or an eighth, down to that (width, height).
    """
    if isinstance(image, Region):
        return _open_region(image, levels, least)
    name = source_name(image)
    with _reading(name):
        decoded = _decode(image, name, least, any_type=levels is not None)
        return _as_shown(decoded.narrowed(levels, name) if isinstance(decoded, Deep) else decoded, name)


def open_deep(image: ImageLike) -> Deep | None:
    """A deep image's own samples, or None for any other image, which is mostly left unread."""
    if isinstance(image, Region):
        if (deep := open_deep(image.image)) is None:
            return None
        left, top, right, bottom = image.edges((deep.samples.shape[1], deep.samples.shape[0]))
        return replace(deep, samples=deep.samples[top:bottom, left:right], alpha=None)
    name = source_name(image)
    with _reading(name):
        if not isinstance(image, np.ndarray | Image.Image | Deep):
            with _open_file(image, name) as file:
                if not may_be_deep(file.read(HEADER_BYTES)):
                    return None
        decoded = _decode(image, name, None, any_type=False)
    return decoded if isinstance(decoded, Deep) else None


def _open_region(region: Region, levels: Levels | None, least: Size | None) -> Image.Image:
    if least:
        least = math.ceil(least[0] / region.box[2]), math.ceil(least[1] / region.box[3])
    whole = open_image(region.image, levels, least)
    if region.angle:
        width, height = (max(1, round(side)) for side in np.multiply(region.box[2:], whole.size).tolist())
        quad = region.corners(whole.size)[[0, 3, 2, 1]].ravel().tolist()  # Pillow goes anticlockwise
        return whole.transform((width, height), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)
    left, top, right, bottom = region.edges(whole.size)
    part = Image.new("RGB", (right - left, bottom - top))
    part.paste(whole, (-left, -top))  # Image.crop would apply Pillow's own, lower limit on pixels
    return part


def _decode(image: object, name: str, least: Size | None, any_type: bool) -> Decoded:
    if isinstance(image, Deep):
        return image
    if isinstance(image, np.ndarray):
        return _from_array(image, any_type)
    if isinstance(image, Image.Image):
        return _from_pillow(image, name)
    with _open_file(image, name) as file:
        return decode(file, name, least)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise FewclipError(f"{name} does not fit in memory", "shrink it first") from None
    except FileNotFoundError:
        hint = "download it first" if "://" in name else "check the path"
        raise FewclipError(f"{name or repr(name)} does not exist", hint) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FewclipError(
            f"{name} cannot be read ({reason})", "check the file and its permissions"
        ) from error


def _open_file(source: object, name: str) -> IO[bytes]:
    if isinstance(source, _BYTES):
        _check_length(len(source), name)
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise FewclipError(
            f"got {type(source).__name__} as an image",
            "pass a path, bytes, a PIL image or an RGB or grey array",
        )
    status = os.stat(source)  # noqa: PTH116 (Path would read "" as the current folder)
    if stat.S_ISDIR(status.st_mode):
        os.scandir(os.fspath(source)).close()  # A folder that cannot be listed is reported as that.
        raise FewclipError(f"{name} is a folder, not an image", "pass the files in it")
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for a writer.
        raise FewclipError(
            f"{name} is a pipe or a device, not an image file", "save the image to a file first"
        )
    _check_length(status.st_size, name)
    return open(source, "rb")  # noqa: PTH123


def _check_length(length: int, name: str) -> None:
    if length > MAX_FILE_BYTES:
        raise FewclipError(
            f"{name} is {length:,} bytes, past the limit of {MAX_FILE_BYTES:,}", "shrink it first"
        )


def _from_pillow(image: Image.Image, name: str) -> Decoded:
    check_size(image.size, name)
    with _LAZY_LOAD:
        # Of these formats load() would lose bits, a stated depth or the colour space. So read the file.
        file = getattr(image, "fp", None) if getattr(image, "tile", None) else None
        if file and image.format in ("TIFF", "PNG", "PPM", "JPEG2000", "AVIF") and image.tell() == 0:
            return decode(file, name)
        try:
            image.load()
        except MemoryError:
            raise
        except Exception as error:  # A closed file shows as anything from AssertionError to ValueError.
            raise FewclipError(
                f"{name} is cut short, damaged or already closed",
                "pass its path, or load() it before closing",
            ) from error
        orientation(image)  # reads the EXIF, under the lock
    if isinstance(deep := from_loaded(image), Deep):
        return deep
    own = image.copy()
    own.format = image.format
    own.getexif()[ExifTags.Base.Orientation] = orientation(image)
    return own


def _as_shown(image: Image.Image, name: str) -> Image.Image:
    turn, image = orientation(image), to_srgb(image, name)
    image.info = {}  # Or opening the result again would turn and convert it twice.
    if turn != 1:
        image.getexif()[ExifTags.Base.Orientation] = turn
        return ImageOps.exif_transpose(image)
    # A copy drops the decoder. A JPEG keeps none, and may take 800 MB.
    return image if image.format in (None, "JPEG") else image.copy()


def _from_array(array: NDArray[Any], any_type: bool) -> Decoded:
    """Only a range can say what the values of other types than uint8 and uint16 mean."""
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,)):
        raise FewclipError(
            f"got an array of shape {array.shape}, expected (height, width, 3) in RGB or (height, width)",
            _shape_fix(array),
        )
    check_size((array.shape[1], array.shape[0]), "<array>")
    if not (array.dtype.kind == "u" and array.itemsize <= 2 or any_type and array.dtype.kind in "iuf"):
        raise FewclipError(f"got an array of {array.dtype}, expected uint8 or uint16", _type_fix(array))
    return from_samples(array)


def _shape_fix(array: NDArray[Any]) -> str:
    if array.ndim == 3 and array.shape[2] == 4:
        return "for RGBA, pass PIL.Image.fromarray(array)"
    if array.ndim == 3 and array.shape[0] in (1, 3, 4):
        return "for channels first, pass array.transpose(1, 2, 0)"
    if array.ndim == 1:
        return "for an encoded file, pass array.tobytes()"
    return "pass one image at a time"


def _type_fix(array: NDArray[Any]) -> str:
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        return "pass finite pixel values as uint8"
    if array.min() < 0:
        return "it has negative values, so pass the pixels from before they were normalised, or give a range"
    if array.dtype.kind in "bf" and array.max() <= 1:
        return 'pass (array * 255).round().astype("uint8")'
    if array.max() <= 255:
        return 'pass array.astype("uint8")'
    return 'pass array.astype("uint16"), or give the classifier a range, such as range=(0, 4095)'
