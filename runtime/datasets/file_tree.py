"""Walk a folder as people keep one: tell photos from what systems, cameras and editors leave beside them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fewclip.runtime.images.formats import HEADER_BYTES, image_format


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Files with these extensions are listed unread, so that a damaged or unsupported one is reported.
_PHOTO = words(
    "jpg jpeg jpe jfif mpo png apng heic heif hif avif webp tif tiff bmp gif jp2 j2k "
    "pbm pgm ppm pnm pfm pam jxl tga exr qoi pcx dcm"
)
# These are a camera's or an editor's copy if a photo has the same name, and photos themselves if not.
_COMPANION = words("dng cr2 cr3 crw nef nrw arw orf rw2 raf pef srw psd")
_THUMBNAIL = "thm"
_SYSTEM = re.compile(
    r"__macosx|__pycache__|lost\+found"
    r"|\$recycle\.bin|(?-i:RECYCLER)|system volume information|dfsrprivate|found\.\d{3}"  # Windows
    r"|network trash folder|temporary items|thevolumesettingsfolder|thefindbycontentfolder"  # Apple shares
    r"|[#@](recycle|snapshot)s?(\.bin)?|@(eadir|tmp|sharebin|sharesnap|syno.*)"  # Synology, Asustor
    r"|@(recently-snapshot|transcode|__.*)|network recycle bin( \d+)?"  # QNAP
    r"|~snapsho?t|(?-i:trashbox)|_nas_(recycle|picture|media).*",  # NetApp, Buffalo, Thecus
    re.IGNORECASE,
)
# Hidden folders in which programs keep thumbnails and old copies. They are left out without a warning.
_KNOWN_HIDDEN = re.compile(
    r"\.([_@].*|.*(trash|thumb|cache|snapshot|recycle|checkpoint|sync|original).*|apple.*|wd.*|git|svn|hg|dvc"
    r"|venv|zfs|streams|st(versions|folder)|temporaryitems|spotlight.*|webaxs.*|fewclip.*)",
    re.IGNORECASE,
)
# A photo of a person in a mask may lie in mask/, so only a tool's own names are passed over unasked.
_MASKS_BESIDE_PHOTOS = re.compile(r"segmentation\w*|annotations?(visualization)?|masks", re.IGNORECASE)
MASK_FOLDER = re.compile(
    rf"{_MASKS_BESIDE_PHOTOS.pattern}|(\w+_)?masks|mask|labels?|ann|gt(fine)?|ground_?truth|\w+annot",
    re.IGNORECASE,
)

# Path's own methods raise on a path that may not be searched, or on a name that is too long.
is_folder, is_file = os.path.isdir, os.path.isfile


def has_photo_extension(name: str) -> bool:
    return extension(Path(name)) in _PHOTO


def is_passed_over(name: str) -> bool:
    """Whether a file or a folder is hidden or a system's own, going by its name."""
    return name.startswith(".") or bool(_SYSTEM.fullmatch(name))


def walk(top: Path, masks: bool = True, root: Path | None = None) -> Iterator[Path]:
    """The images under `top`. Links are followed, but no folder is entered twice.

    Nor is one above `top`, or the `root` of its set, as that would bring in everything beside it.
    Without `masks`, pass over the folders in which tools keep masks under the photos' own names.
    """
    pending = [top]
    seen = {root.resolve(), *root.resolve().parents} if root else set(top.resolve().parents)
    while pending:
        path = pending.pop()
        if not is_folder(path):
            yield path
            continue
        try:
            if (real := path.resolve()) not in seen:
                seen.add(real)
                inside = reversed(children(path))
                pending += (p for p in inside if masks or not _MASKS_BESIDE_PHOTOS.fullmatch(p.name))
        except OSError:
            yield path  # The reader names it and says why, and the rest go on.


def children(folder: Path) -> list[Path]:
    """A folder's own folders and images, sorted by name."""
    paths = [
        folder / name
        for name in sorted(os.listdir(folder))  # noqa: PTH208 (names sort faster than paths)
        if not is_passed_over(name) or _is_decimal_folder(folder / name)
    ]
    stems = {path.stem for path in paths if extension(path) in _PHOTO}
    return [path for path in paths if extension(path) in _PHOTO or is_folder(path) or _is_photo(path, stems)]


def hidden_with_photos(folder: Path) -> list[Path]:
    """The folders that `children` leaves out for their dot, and that a person may have filled."""
    hidden = [path for path in sorted(folder.glob(".*")) if not _KNOWN_HIDDEN.fullmatch(path.name)]
    return [p for p in hidden if is_folder(p) and not _is_decimal_folder(p) and any(walk(p))]


def _is_decimal_folder(path: Path) -> bool:
    """Nobody hides a folder by calling it ".22 calibre" or ".5 mm"."""
    return bool(re.match(r"\.\d", path.name)) and is_folder(path)


def _is_photo(path: Path, stems: set[str]) -> bool:
    """Judge a file without a photo's extension. `stems` are the names of the photos beside it."""
    if extension(path) in _COMPANION:
        return path.stem not in stems
    if extension(path) == _THUMBNAIL or not is_file(path):  # Opening a pipe would wait for a writer.
        return False
    try:
        with path.open("rb") as file:
            return image_format(file.read(HEADER_BYTES)) is not None
    except OSError:
        return True  # It may be one, so let the reader report it.


def extension(path: Path) -> str:
    return path.suffix[1:].lower()


def some(items: Sequence[object]) -> str:
    """The first few of a list, for a message. A path shows its name."""
    more = f" and {len(items) - 5:,} more" if len(items) > 5 else ""
    return ", ".join(repr(item.name if isinstance(item, Path) else item) for item in items[:5]) + more
