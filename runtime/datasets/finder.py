"""Find the photos that a label file names. Its paths were often written on another machine."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath
from urllib.parse import unquote

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_EXAMPLES
from fewclip.runtime.datasets.file_tree import is_file, some, walk
from fewclip.runtime.images.image import path_of

_LABEL_FOLDER = re.compile(r"ann(otations?)?|labels?|meta|lists?|splits?|xmls?|jsons?", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__))+")  # Label Studio's, on uploading and on exporting


class Finder:
    """Paths start at the first of `folders` that holds any of `names`.

    If none does, a photo is sought by its name, anywhere in the set that the first of `folders` belongs to.
    """

    def __init__(self, folders: Sequence[Path], names: Sequence[str] = ()) -> None:
        some_names = names[:: max(1, len(names) // 20)]
        holding = (f for f in folders if any(is_file(p) for name in some_names for p in _spellings(f, name)))
        self._folder = next(holding, None)
        self._top = folders[0]
        if _LABEL_FOLDER.fullmatch(self._top.resolve().name):
            self._top = self._top.parent if self._top.name else self._top / ".."
        self.taken: dict[Path, str] = {}  # each photo that was found by its name, and what it was listed as

    def look(self, name: str) -> Path | None:
        """The file at that very path."""
        return next(filter(is_file, _spellings(self._folder or self._top, name)), None)

    def search(self, name: str) -> Path | None:
        """The file at that path or else, of the photos of that name, the one whose path is most like it."""
        if (exact := self.look(name)) or self._folder:
            return exact
        return self.most_like(written_path(name))

    def find(self, name: str) -> Path:
        if path := self.search(name):
            return path
        remedy = "download the photos first" if "://" in name else "correct the path, or remove its entry"
        raise FewclipError(f"there is no file {name[:200]!r} in {self._folder or self._top}", remedy)

    def most_like(self, wanted: PurePath) -> Path | None:
        """Whatever its extension, so that a label file's own path finds its photo."""

        def likeness(photo: Path) -> tuple[bool, int, bool]:
            shared = {*photo.parent.parts} & {*wanted.parent.parts}
            return photo.stem.endswith(wanted.stem), len(shared), photo.suffix == wanted.suffix

        photos = self._photos.get(name_key(wanted), [])
        best = max(map(likeness, photos), default=None)
        if len(photos := [photo for photo in photos if likeness(photo) == best]) > 1:
            raise FewclipError(f"{str(wanted)!r} may be {some(list(map(str, photos)))}", "keep one of them")
        if photos and (other := self.taken.setdefault(photos[0], str(wanted))) != str(wanted):
            raise FewclipError(
                f"{other!r} and {str(wanted)!r} would both be {photos[0]}", "give each photo its listed name"
            )
        return photos[0] if photos else None

    @cached_property
    def _photos(self) -> dict[str, list[Path]]:
        photos: dict[str, list[Path]] = {}
        for photo in islice(walk(self._top, masks=False), MAX_EXAMPLES):
            photos.setdefault(name_key(photo), []).append(photo)
        return photos


def written_path(name: str) -> PurePath:
    """The path in a URL, or in a Windows path."""
    if "://" in name or name.startswith("/data/"):
        name = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    return PurePath(name.replace("\\", "/"))


def name_key(path: PurePath) -> str:
    """What stays of a file's name when it is uploaded: Django turns spaces into _, and drops other signs."""
    stem = _UPLOAD_PREFIX.sub("", unicodedata.normalize("NFC", path.stem))
    return re.sub(r"[^\w.-]", "", stem.replace(" ", "_"))


def unescaped(text: str) -> str:
    """With the control characters that `predict --csv` writes as escapes."""
    escapes = r"\\([tnr]|x[0189][0-9a-f]|x7f|u20[26][0-9a-f])"
    return re.sub(escapes, lambda found: found[0].encode().decode("unicode_escape"), text)


def _spellings(folder: Path, name: str) -> Iterator[Path]:
    """The path as written, and as another system would have written it."""
    yield folder / name
    yield folder / unescaped(path_of(name))
    name = path_of(name).replace("\\", "/")
    yield from (folder / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
