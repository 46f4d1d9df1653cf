"""Open whatever a caller calls an image as the upright RGB picture that a viewer shows."""

import io
import os
import stat
from collections.abc import Iterable
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fewclip.base.errors import FewclipError
from fewclip.base.forks import Lock
from fewclip.base.limits import MAX_FILE_BYTES
from fewclip.runtime.inputs.image_colour import to_srgb
from fewclip.runtime.inputs.image_formats import check_size, decode, has_wide_colour, narrow

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[np.uint8]
Images: TypeAlias = ImageLike | Iterable[ImageLike]

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BYTES = (bytes, bytearray, memoryview)

# A caller's Pillow image reads its pixels and EXIF on first use, and two threads may share one.
_LAZY_LOAD = Lock()


def is_image(value: object) -> bool:
    """Whether `value` is meant as one image, rather than as a sequence of them."""
    if isinstance(value, np.ndarray):
        return value.ndim != 4 and value.dtype.kind not in "OUS"
    return isinstance(value, (str, os.PathLike, Image.Image, *_BYTES))


def each_image(images: Images) -> Iterable[ImageLike]:
    """One image as a list of one. What is neither goes on as an image, for the reader to refuse."""
    return images if isinstance(images, Iterable) and not is_image(images) else [images]  # type: ignore[return-value, list-item]


def source_name(image: object) -> str:
    """The path as given, or a short phrase. Bytes of a path that are not text come out as escapes."""
    if isinstance(image, Image.Image):
        filename = getattr(image, "filename", "")
        return source_name(os.fsdecode(filename)) if filename else "<PIL image>"
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image).encode("utf-8", "backslashreplace").decode()
    if isinstance(image, _BYTES):
        name = getattr(image, "name", None)  # An upload that is kept in memory carries its file's name.
        return source_name(name) if name and isinstance(name, str) else "<bytes>"
    return "<array>" if isinstance(image, np.ndarray) else f"<{type(image).__name__}>"


def open_image(image: ImageLike) -> Image.Image:
    """A loaded RGB image that shares nothing with `image` and carries no metadata."""
    name = source_name(image)
    try:
        if isinstance(image, np.ndarray):
            return _from_array(image)
        if isinstance(image, Image.Image):
            return _from_pillow(image, name)
        with _open_file(image, name) as file:
            return _from_file(file, name)
    except MemoryError:
        raise FewclipError(f"{name} does not fit in memory", "shrink it first") from None
    except FileNotFoundError:
        hint = "download it first" if "://" in name else "check the path"
        raise FewclipError(f"{name or repr(name)} does not exist", f"{hint}") from None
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
            f"got {type(source).__name__} as an image", "pass a path, bytes, a PIL image or a uint8 RGB array"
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


def _from_file(file: IO[bytes], name: str) -> Image.Image:
    image = decode(file, name)
    return _as_shown(image, _turn(image))


def _from_pillow(image: Image.Image, name: str) -> Image.Image:
    check_size(image.size, name)
    with _LAZY_LOAD:
        # load() drops the low bytes of 16-bit colour, and scrambles some turned or big-endian TIFFs.
        file = getattr(image, "fp", None) if getattr(image, "tile", None) else None
        if file and (image.format == "TIFF" or has_wide_colour(image)) and image.tell() == 0:
            return _from_file(file, name)
        try:
            image.load()
        except MemoryError:
            raise
        except Exception as error:  # A closed file shows as anything from AssertionError to ValueError.
            raise FewclipError(
                f"{name} is cut short, damaged or already closed",
                "pass its path, or load() it before closing",
            ) from error
        turn = _turn(image)
    narrowed = narrow(image)
    return _as_shown(image.copy() if narrowed is image else narrowed, turn)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """What makes a loaded image upright. The TIFF and HEIC decoders turn it and clear the tag themselves."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a photo with broken EXIF as it is stored.
        return None


def _as_shown(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    image = to_srgb(image)
    if turn is not None:
        image = image.transpose(turn)
    elif image.format:  # drop the decoder and its file without copying the pixels, which may take 800 MB
        image, decoded = Image.new(image.mode, image.size, None), image
        image.im = decoded.im
    image.info = {}  # Or opening the result again would turn and convert it twice.
    return image


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim != 3 or array.shape[2] != 3:
        raise FewclipError(
            f"got an array of shape {array.shape}, expected (height, width, 3) in RGB", f"{_shape_fix(array)}"
        )
    check_size((array.shape[1], array.shape[0]), "<array>")
    if array.dtype != np.uint8:
        raise FewclipError(
            f"got an array of {array.dtype}, expected uint8 from 0 to 255", f"{_type_fix(array)}"
        )
    return Image.fromarray(array)


def _shape_fix(array: NDArray[Any]) -> str:
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] == 1):
        return "for grey, pass np.dstack([array] * 3)"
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
        return "it has negative values, so pass the pixels from before they were normalised"
    if array.dtype.kind in "bf" and array.max() <= 1:
        return 'pass (array * 255).round().astype("uint8")'
    if array.max() <= 255:
        return 'pass array.astype("uint8")'
    return 'pass (array / white * 255).round().astype("uint8"), where white is the full scale, such as 4095'
