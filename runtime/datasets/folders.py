"""Find the photos in folders as people keep them, and draw a few for each class."""

import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.datasets.coco import find_coco, read_coco
from fewclip.runtime.datasets.data_set import Frame
from fewclip.runtime.datasets.file_tree import (
    above,
    children,
    extension,
    hidden_with_photos,
    is_folder,
    is_passed_over,
    some,
    walk,
    words,
)
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.datasets.tables import read_table
from fewclip.runtime.datasets.yolo import is_yolo, read_yolo
from fewclip.runtime.images.image import ImageLike, Region

_SPLITS = words("train training test testing val valid validation dev eval")
_DATA_SET_FOLDER = re.compile(
    rf"(images?|imgs?|jpegimages|data|obj(_\w+)?|{'|'.join(_SPLITS)})[\d_-]*(images)?", re.IGNORECASE
)


def find_images(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The images under a folder, in sorted order. Any other path yields itself, for the reader to judge."""
    root = given_path(path)
    if not is_folder(root):
        yield root
        return
    found = False
    for image in walk(root, above(root)):
        found = True
        yield image
    if not found:
        raise FewclipError(f"{root} holds no images", "pass a folder of photos, or the files themselves")


def expand_folders(images: Iterable[ImageLike]) -> Iterator[ImageLike]:
    """Each image, with a folder replaced by the images under it."""
    for image in images:
        yield from find_images(image) if isinstance(image, str | os.PathLike) else [image]


def labelled_images(
    folder: str | os.PathLike[str], testing: bool = False
) -> tuple[list[Path | Region], list[str]]:
    """The examples and labels of `labelled_frames`. A box comes as a `Region` of its frame."""
    images: list[Path | Region] = []
    labels: list[str] = []
    for frame in labelled_frames(folder, testing):
        images += [frame.path] * len(frame.labels)
        images += [Region(frame.path, box.box, box.angle) for box in frame.boxes]
        labels += [*frame.labels, *(box.label for box in frame.boxes)]
    return images, labels


def labelled_frames(folder: str | os.PathLike[str], testing: bool = False) -> list[Frame]:
    """The frames of a folder of class folders, a table, or a labelling tool's export.

    Frames without boxes are kept. Of a data set with splits, `testing` takes the held-out one.
    """
    root = given_path(folder)
    if is_folder(root) or not os.path.lexists(root):
        return _data_set(root, testing) or _class_folders(root)
    if extension(root) in ("yaml", "yml"):
        return read_yolo(root, testing)
    if extension(root) == "json":
        return read_coco(root)
    if extension(root) in ("xlsx", "xls", "ods", "numbers"):
        raise FewclipError(f"{root} is a spreadsheet's own file", 'save it as "CSV UTF-8"')
    if extension(root) in ("csv", "tsv", "txt", "tab"):
        return read_table(root)
    raise FewclipError(
        f"{root} is not a folder, and comes without labels",
        "pass a folder of class folders, a CSV of paths and labels, or a COCO or YOLO data set",
    )


def _data_set(root: Path, testing: bool) -> list[Frame] | None:
    """None for a folder of class folders, whatever else lies in it."""
    try:
        folders = [f for f in _split(children(root))[0] if any(walk(f, above(f)))]
        own_folders = all(_DATA_SET_FOLDER.fullmatch(folder.name) for folder in folders)
        if not own_folders and not (is_folder(root / "images") and is_folder(root / "labels")):
            return None
        if is_yolo(root):
            return read_yolo(root, testing)
        if coco := find_coco(root, testing):
            return read_coco(coco)
        lists = [
            p for kind in ("*.csv", "*.tsv") for p in sorted(root.glob(kind)) if not is_passed_over(p.name)
        ]
        boxes = next(root.glob("[Aa]nnotations/*"), None) or next(root.glob("labels/*"), None)
    except OSError:
        return None
    if own_folders and lists and len(folders) < 2:
        raise FewclipError(f"{root} holds no class folders", f"if {lists[0]} labels its photos, pass that")
    if own_folders and boxes and len(folders) == 1:
        raise FewclipError(
            f"{root} is a data set, but {boxes.relative_to(root)} is neither COCO nor YOLO",
            "export it as one of them",
        )
    return None


def _class_folders(root: Path) -> list[Frame]:
    layout = f"put each class's photos in {root / '<label>'}"
    try:
        folders, loose = _split(children(root))
    except OSError as error:
        problem = (
            "does not exist"
            if isinstance(error, FileNotFoundError)
            else f"cannot be listed ({error.strerror})"
        )
        raise FewclipError(f"{root} {problem}", "pass a folder that holds a folder for each class") from error
    _refuse_splits(root, folders)

    outside = above(root) | {root.resolve()}
    classes: dict[str, list[Path]] = {}
    empty, count = [], 0
    for child in folders:
        images = list(islice(walk(child, set(outside)), MAX_EXAMPLES + 1 - count))
        if not images:
            empty.append(child)
            continue
        classes.setdefault(_label(child), []).extend(images)
        count += len(images)
        if count > MAX_EXAMPLES or len(classes) > MAX_CLASSES:
            limit = f"{MAX_EXAMPLES:,} images" if count > MAX_EXAMPLES else f"{MAX_CLASSES:,} classes"
            raise FewclipError(f"{root} holds more than the limit of {limit}", "pass a part of it")

    if hidden := hidden_with_photos(root):
        warn(f"in {root}, left out hidden folders with photos: {some(hidden)}; for a class, take off the dot")
    if not classes:
        raise FewclipError(
            f"{root} holds {'photos but no class folders' if loose else 'no images'}", f"{layout}"
        )
    if empty:
        warn(f"in {root}, left out folders with no images: {some(empty)}; add photos or remove them")
    if loose:
        warn(f"in {root}, left out photos outside the class folders: {some(loose)}; {layout}")
    return [Frame(path, labels=(label,)) for label, images in classes.items() for path in images]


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


def given_path(path: object) -> Path:
    # Path("") is the current folder, which an unset shell variable must not select.
    if not isinstance(path, str | os.PathLike) or path == "":
        raise FewclipError(f"got {path!r:.80} as a path", "pass the name of a file or a folder")
    return Path(path)


def _refuse_splits(root: Path, folders: list[Path]) -> None:
    splits = [folder for folder in folders if folder.name.lower() in _SPLITS]
    # A train is also a vehicle, so one such name among other classes is a class.
    only_splits = len(splits) == len(folders)
    nested = any(map(_holds_only_folders, splits))
    if (len(splits) > 1 and (only_splits or nested)) or (only_splits and nested):
        example = next((split for split in splits if split.name.lower().startswith("train")), splits[0])
        raise FewclipError(
            f"{root} holds the splits of a data set ({some(splits)}), not classes",
            f"pass one, such as {example}",
        )


def _holds_only_folders(folder: Path) -> bool:
    try:
        folders, images = _split(children(folder))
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
    return [path for path in paths if is_folder(path)], [path for path in paths if not is_folder(path)]
