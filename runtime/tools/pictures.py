"""A folder of drawn answers, laid out like the photos' own folders."""

import io
from itertools import count
from pathlib import Path

from fewclip.runtime.answers import Answer
from fewclip.runtime.bundle.folder_store import write_file, writing

_STEM_BYTES = 200  # leaves room for the ending, in a name of 255 bytes


class PictureFolder:
    """It is made now, so that a bad place fails before any work."""

    def __init__(self, folder: Path, picture: str) -> None:
        self.folder = folder
        self._ending = f"-{picture}.png"  # so that none takes a photo's place, even in the photos' own folder
        self._taken: set[str] = set()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)

    def drew(self, photo: Path, given: Path) -> bool:
        """Whether a file found under the folder `given` is a picture of an earlier run."""
        return (
            photo != given
            and photo.name.endswith(self._ending)
            and self.folder.resolve() in photo.resolve().parents
        )

    def write(self, result: Answer, photo: Path, given: Path) -> Path:
        """Draw a photo that was found under `given`. Two photos of one name get a number between them."""
        place = self.folder / (photo.relative_to(given).parent if photo != given else "")
        stem = photo.stem.encode(errors="replace")[:_STEM_BYTES].decode(errors="ignore").lstrip(".")
        paths = (place / f"{stem}{f'-{number}' * (number > 1)}{self._ending}" for number in count(1))
        path = next(path for path in paths if str(path).casefold() not in self._taken)
        self._taken.add(str(path).casefold())
        result.draw(photo).save(content := io.BytesIO(), "PNG", compress_level=1)
        with writing(place):
            place.mkdir(parents=True, exist_ok=True)
        write_file(path, content.getvalue())
        return path
