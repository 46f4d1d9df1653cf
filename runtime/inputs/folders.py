"""Find the photos in folders as people keep them, and draw a few for each class."""

import os
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.inputs.images import ImageLike
from fewclip.runtime.inputs.labels import clean_label
from fewclip.runtime.inputs.walking import above, children, hidden_with_photos, is_folder, some, walk, words

_SPLITS = words("train training test testing val valid validation dev eval")


def find_images(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The images under a folder, in sorted order. Any other path yields itself, for the reader to judge."""
    root = _path(path)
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


def labelled_images(folder: str | os.PathLike[str]) -> tuple[list[Path], list[str]]:
    """The images under `folder/<label>/`, at any depth, and the label of each."""
    root = _path(folder)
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
