"""Find the photos in folders as people keep them, and draw a few for each class."""

import os
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.inputs.image_formats import HEADER_BYTES, image_format
from fewclip.runtime.inputs.images import ImageLike
from fewclip.runtime.inputs.labels import clean_label


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Files with these extensions are listed unread, so that a damaged or unsupported one is reported.
_PHOTO = _words(
    "jpg jpeg jpe jfif mpo png apng heic heif hif avif webp tif tiff bmp gif jp2 j2k "
    "pbm pgm ppm pnm pfm pam jxl tga exr qoi pcx dcm"
)
# These are a camera's or an editor's copy if a photo has the same name, and photos themselves if not.
_COMPANION = _words("dng cr2 cr3 crw nef nrw arw orf rw2 raf pef srw psd")
_THUMBNAIL = "thm"
_SYSTEM = _words("__macosx __pycache__ @eadir #recycle $recycle.bin lost+found") | {
    "system volume information"
}
_SPLITS = _words("train training test testing val valid validation dev eval")


def find_images(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The images under a folder, in sorted order. Any other path yields itself, for the reader to judge."""
    root = _path(path)
    if not _is_folder(root):
        yield root
        return
    found = False
    for image in _walk(root, _above(root)):
        found = True
        yield image
    if not found:
        raise FewclipError(f"{root} holds no images", "pass a folder of photos, or the files themselves")


def expand_folders(images: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """Each image, with a folder replaced by the images under it."""
    for image in images:
        yield from find_images(image) if isinstance(image, str | os.PathLike) else [image]


def labelled_images(folder: str | os.PathLike[str]) -> tuple[list[Path], list[str]]:
    """The images under `folder/<label>/`, at any depth, and the label of each."""
    root = _path(folder)
    layout = f"put each class's photos in {root / '<label>'}"
    try:
        folders, loose = _split(_children(root))
    except OSError as error:
        problem = (
            "does not exist"
            if isinstance(error, FileNotFoundError)
            else f"cannot be listed ({error.strerror})"
        )
        raise FewclipError(f"{root} {problem}", "pass a folder that holds a folder for each class") from error
    _refuse_splits(root, folders)

    outside = _above(root) | {root.resolve()}
    classes: dict[str, list[Path]] = {}
    empty, count = [], 0
    for child in folders:
        images = list(islice(_walk(child, set(outside)), MAX_EXAMPLES + 1 - count))
        if not images:
            empty.append(child)
            continue
        classes.setdefault(_label(child), []).extend(images)
        count += len(images)
        if count > MAX_EXAMPLES or len(classes) > MAX_CLASSES:
            limit = f"{MAX_EXAMPLES:,} images" if count > MAX_EXAMPLES else f"{MAX_CLASSES:,} classes"
            raise FewclipError(f"{root} holds more than the limit of {limit}", "pass a part of it")

    if not classes:
        raise FewclipError(
            f"{root} holds {'photos but no class folders' if loose else 'no images'}", f"{layout}"
        )
    if empty:
        warn(f"in {root}, left out folders with no images: {_some(empty)}; add photos or remove them")
    if loose:
        warn(f"in {root}, left out photos outside the class folders: {_some(loose)}; {layout}")
    paths = [path for images in classes.values() for path in images]
    return paths, [label for label, images in classes.items() for _ in images]


def draw_shots(labels: Sequence[str], shots: int, seed: int) -> list[int]:
    """Sorted indices of at most `shots` items of each class. More shots only add to the same seed's draw."""
    for name, value, least in (("shots", shots, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise FewclipError(f"{name} is {value!r}", f"pass a whole number of at least {least}")
    if isinstance(labels, str):
        raise FewclipError(f"got {labels!r} as the labels", "pass a list with a label for each image")
    members: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        members.setdefault(label, []).append(index)
    drawn = []
    for label, indices in members.items():
        # A stream for each class keeps its draw when other classes change. Only random() is promised to
        # give the same numbers in every Python version.
        stream = random.Random(f"{int(seed)}:{label}")
        drawn += sorted(indices, key=lambda _: stream.random())[:shots]
    return sorted(drawn)


def _path(path: object) -> Path:
    # Path("") is the current folder, which an unset shell variable must not select.
    if not isinstance(path, str | os.PathLike) or path == "":
        raise FewclipError(f"got {path!r:.80} as a path", "pass the name of a file or a folder")
    return Path(path)


def _walk(top: Path, seen: set[Path]) -> Iterator[Path]:
    """Follow links, but enter no folder twice and none in `seen`."""
    pending = [top]
    while pending:
        path = pending.pop()
        if not _is_folder(path):
            yield path
            continue
        try:
            if (real := path.resolve()) not in seen:
                seen.add(real)
                pending += reversed(_children(path))
        except OSError:
            yield path  # The reader names it and says why, and the rest go on.


def _children(folder: Path) -> list[Path]:
    """A folder's own folders and images, sorted by name."""
    paths = [
        folder / name
        for name in sorted(os.listdir(folder))  # noqa: PTH208 (names sort faster than paths)
        if not name.startswith(".") and name.lower() not in _SYSTEM
    ]
    stems = {path.stem for path in paths if _extension(path) in _PHOTO}
    return [
        path for path in paths if _extension(path) in _PHOTO or _is_folder(path) or _is_photo(path, stems)
    ]


def _is_photo(path: Path, stems: set[str]) -> bool:
    """Judge a file without a photo's extension. `stems` are the names of the photos beside it."""
    if _extension(path) in _COMPANION:
        return path.stem not in stems
    if _extension(path) == _THUMBNAIL:
        return False
    try:
        if not path.is_file():  # Opening a pipe would wait for a writer.
            return False
        with path.open("rb") as file:
            return image_format(file.read(HEADER_BYTES)) is not None
    except OSError:
        return True  # It may be one, so let the reader report it.


def _refuse_splits(root: Path, folders: list[Path]) -> None:
    splits = [folder for folder in folders if folder.name.lower() in _SPLITS]
    # A train is also a vehicle, so one such name among other classes is a class.
    only_splits = len(splits) == len(folders)
    nested = any(map(_holds_only_folders, splits))
    if (len(splits) > 1 and (only_splits or nested)) or (only_splits and nested):
        example = next((split for split in splits if split.name.lower().startswith("train")), splits[0])
        raise FewclipError(
            f"{root} holds the splits of a data set ({_some(splits)}), not classes",
            f"pass one, such as {example}",
        )


def _holds_only_folders(folder: Path) -> bool:
    try:
        folders, images = _split(_children(folder))
    except OSError:
        return False
    return bool(folders) and not images


def _label(folder: Path) -> str:
    try:
        return clean_label(folder.name)
    except FewclipError as error:
        raise FewclipError(
            f"the folder {str(folder)!r} cannot name a class: {error.problem}", error.remedy
        ) from None


def _split(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    return [path for path in paths if _is_folder(path)], [path for path in paths if not _is_folder(path)]


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a path that may not be searched)


def _above(folder: Path) -> set[Path]:
    """The folders that hold this one. A link to one is a loop, and would bring in everything beside it."""
    return set(folder.resolve().parents)


def _extension(path: Path) -> str:
    return path.suffix[1:].lower()


def _some(paths: list[Path]) -> str:
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return ", ".join(repr(path.name) for path in paths[:5]) + more
