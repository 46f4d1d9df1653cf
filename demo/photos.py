"""Uploaded photos: in memory, set aside on the disk, and made fit for a browser."""

import io
import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from secrets import token_hex

from fewclip.runtime import FewclipError, open_image

PREVIEW_SIDE = 960  # larger looks sharper when enlarged, and takes longer to decode for every photo


class Photo(bytes):
    """A file's content. The runtime calls it by `name`, which is never used as a path."""

    name: str

    def __new__(cls, content: bytes, name: str) -> "Photo":
        photo = super().__new__(cls, content)
        photo.name = name
        return photo

    @cached_property
    def digest(self) -> str:
        """The same for every copy of the file."""
        return sha256(self).hexdigest()[:20]


def preview(photo: Photo, side: int = PREVIEW_SIDE, crop: Sequence[float] | None = None) -> Photo:
    """An upright JPEG, of the part that `crop` gives in fractions. Browsers cannot show a TIFF or a HEIC."""
    picture, buffer = open_image(photo, least=(side // 2, side // 2)), io.BytesIO()
    if crop:
        left, top = int(crop[0] * picture.width), int(crop[1] * picture.height)
        picture = picture.crop(
            (left, top, left + math.ceil(crop[2] * picture.width), top + math.ceil(crop[3] * picture.height))
        )
    picture.thumbnail((side, side))
    picture.save(buffer, "JPEG", quality=85)
    return Photo(buffer.getvalue(), photo.name)


class Kept:
    """A photo in a temporary file, which goes when no step of Undo holds it any more."""

    def __init__(self, photo: Photo, folder: Path) -> None:
        self.name, self.size, self.digest = photo.name, len(photo), photo.digest
        self._path = folder / token_hex(16)
        weakref.finalize(self, self._path.unlink, missing_ok=True)
        try:
            self._path.write_bytes(photo)
        except OSError as error:
            raise FewclipError(f"cannot keep {photo.name} ({error.strerror})", "free some space") from error

    def read(self) -> Photo:
        try:
            return Photo(self._path.read_bytes(), self.name)
        except OSError as error:
            raise FewclipError(f"the demo's copy of {self.name} has gone", "add it again") from error

    @cached_property
    def thumbnail(self) -> Photo:
        return preview(self.read(), 160)
