"""Put a photo into a folder without ever replacing another, so that a kill at any moment loses nothing."""

import contextlib
import filecmp
import os
import re
import secrets
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

import xxhash

from fewclip.runtime.bundle.folder_store import sync_folder
from fewclip.runtime.datasets.file_tree import is_passed_over

_PARTIAL = ".fewclip-{}.partial"
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069/\\:*?"<>|]|^\.(?!\d)|[. ]$')
_DEVICE = re.compile(r"(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?", re.IGNORECASE)  # on Windows
_LONGEST = 200  # bytes of a name, which leaves room for a suffix within the usual 255


def folder_names(labels: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """A folder for each label: the label itself, if every file system takes it and tells it from the rest."""
    safe = {label: _safe(label) for label in labels}
    taken, names = set(map(_folded, reserved)), {}
    for label in sorted(safe, key=lambda label: safe[label] != label):
        name = safe[label]
        while _folded(name) in taken:
            name += "-" + xxhash.xxh32_hexdigest(label.encode())
        taken.add(_folded(name))
        names[label] = name
    return names


def _safe(label: str) -> str:
    name = _UNSAFE.sub("_", _shortened(label))
    hidden = is_passed_over(name) and not name.startswith(".")
    return "_" + name if hidden or _DEVICE.fullmatch(name) else name


def _shortened(name: str) -> str:
    while len(os.fsencode(name)) > _LONGEST:
        name = name[:-1]
    return name


def _folded(name: str) -> str:
    """As Windows, macOS and memory cards compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def location(path: Path) -> Path:
    """Where a file's own name lies, whatever links lead to its folder."""
    return path.parent.resolve() / path.name


class Shelf:
    """What the output folder holds. Each file there can stand for one photo of a run."""

    def __init__(self, root: Path, sources: Iterable[Path]) -> None:
        self.root = root
        self._earlier: dict[str, list[Path]] = {}
        self._promised: set[str] = set()
        self._partials: list[Path] = []
        own = set(map(location, sources))
        linked = [path for path in sorted(root.glob("*")) if path.is_symlink()]  # a class on another disk
        for folder, inner, names in chain.from_iterable(map(os.walk, [root, *linked])):
            inner[:] = [name for name in inner if not is_passed_over(name) or re.match(r"\.\d", name)]
            real = Path(folder).resolve()
            for name in sorted(names):
                if re.fullmatch(_PARTIAL.format("[0-9a-f]{8}"), name):
                    self._partials.append(Path(folder, name))
                elif real / name not in own:
                    self._earlier.setdefault(_family(name), []).append(Path(folder, name))

    def sweep(self) -> None:
        """Remove the half copies of a run that was killed."""
        for path in self._partials:
            path.unlink(missing_ok=True)

    def holding(self, photo: Path) -> Path | None:
        """The file that an earlier run made of this photo, in whichever class's folder it is now."""
        candidates = self._earlier.get(_family(photo.name), [])
        for path in candidates:
            filecmp.clear_cache()  # It goes by name, length and date, which the next card's photo may share.
            with contextlib.suppress(OSError):
                if path.samefile(photo) or filecmp.cmp(path, photo, shallow=False):
                    candidates.remove(path)
                    return path
        return None

    def free_name(self, photo: Path, folder: str) -> Path:
        """The photo's own name or, as cameras reuse names, that with its checksum."""
        for name in _names(photo):
            path = self.root / folder / name
            if _folded(str(path)) not in self._promised and not os.path.lexists(path):
                self._promised.add(_folded(str(path)))
                return path
        raise AssertionError("the names never end")


def _names(photo: Path) -> Iterator[str]:
    yield photo.name
    stem, checksum = _shortened(photo.stem), xxhash.xxh32_hexdigest(photo.read_bytes())
    for number in count(1):
        yield f"{stem}~{checksum}{f'-{number}' * (number > 1)}{photo.suffix}"


def _family(name: str) -> str:
    """What all of a photo's `_names` have in common."""
    return _shortened(re.sub(r"(~[0-9a-f]{8}(-\d+)?)+$", "", Path(name).stem))


def place(photo: Path, target: Path, how: str) -> None:
    """Raises FileExistsError if something has taken the name meanwhile."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if how == "link":
        target.symlink_to(photo.resolve())
        return
    if how == "copy" or not _hard_link(photo.resolve(), target):
        with _copy_beside(photo, target) as partial:
            if not _hard_link(partial, target):  # A memory card has no links.
                if os.path.lexists(target):
                    raise FileExistsError(f"{target} has appeared")
                partial.rename(target)
    if how == "move":
        _release(photo, target)


def complete(photo: Path, earlier: Path, how: str) -> None:
    """Finish what an earlier run began. A link is no copy, so it gives way to the photo that it points to."""
    if how != "link" and earlier.is_symlink():
        with _copy_beside(photo, earlier) as partial:
            partial.replace(earlier)
    if how == "move":
        _release(photo, earlier)


def _hard_link(source: Path, target: Path) -> bool:
    """Unlike a rename, it never replaces. False across disks, or where the file system has no links."""
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _copy_beside(photo: Path, target: Path) -> Iterator[Path]:
    """A whole copy on the disk, with the photo's dates, under a hidden name."""
    partial = target.with_name(_PARTIAL.format(secrets.token_hex(4)))
    try:
        with photo.open("rb") as original, partial.open("xb") as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
            copy.flush()
            os.fsync(copy.fileno())
        with contextlib.suppress(OSError):  # A share may refuse dates.
            status = photo.stat()
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _release(photo: Path, target: Path) -> None:
    """Remove the original, once its new name is on the disk too."""
    for folder in (target.parent, target.parent.parent):
        with contextlib.suppress(OSError):  # Some shares cannot sync a folder.
            sync_folder(folder)
    photo.unlink()
