"""The photos in a folder or in a labelled set of any format, and a draw of a few for each class."""

import os
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from numbers import Integral
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.datasets.data_set import Frame, LabelledSet
from fewclip.runtime.datasets.file_tree import children, hidden_with_photos, is_folder, some, walk
from fewclip.runtime.datasets.labels import clean_label, lookalikes_among
from fewclip.runtime.datasets.layouts import read_export, read_file, refuse_splits
from fewclip.runtime.images.image import ImageLike, Region

_CLASS_FOLDERS = "class folders"


def find_images(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The images under a folder, in sorted order. Any other path yields itself, for the reader to judge."""
    root = given_path(path)
    if not is_folder(root):
        yield root
        return
    images = walk(root)
    if (first := next(images, None)) is None:
        raise FewclipError(f"{root} holds no images", "pass a folder of photos, or the files themselves")
    yield first
    yield from images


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
    found = read_set(folder, testing)
    for warning in found.warnings():
        warn(f"in {found.source}, {warning}")
    return found.frames


def read_set(folder: str | os.PathLike[str], testing: bool = False) -> LabelledSet:
    """As `labelled_frames`, with all that was understood and left out, and without warning of it."""
    root = given_path(folder)
    found = LabelledSet(root, testing)
    if is_folder(root) or not os.path.lexists(root):
        _read_folder(root, found)
    else:
        read_file(root, found)
    found.finish()
    # Whoever teaches class folders holds their names against the model's own.
    for label, other in lookalikes_among(found.counts() if found.format != _CLASS_FOLDERS else ())[:5]:
        found.notes.append(f"{label!r} and {other!r} are two classes; if they are one, spell them alike")
    return found


def _read_folder(root: Path, found: LabelledSet) -> None:
    try:
        inside = children(root)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        problem = "does not exist" if missing else f"cannot be listed ({error.strerror})"
        raise FewclipError(f"{root} {problem}", "pass a folder that holds a folder for each class") from error
    folders, loose = list(filter(is_folder, inside)), list(filterfalse(is_folder, inside))
    filled = [folder for folder in folders if any(walk(folder, root=root))]
    if read_export(root, filled, found):
        return
    refuse_splits(root, folders)
    found.format, layout = _CLASS_FOLDERS, f"put each class's photos in {root / '<label>'}"
    if hidden := hidden_with_photos(root):
        warn(f"in {root}, left out hidden folders with photos: {some(hidden)}; for a class, take off the dot")
    if not filled:
        raise FewclipError(f"{root} holds {'photos but no class folders' if loose else 'no images'}", layout)
    for folder in filled:
        label = _label(folder)
        for image in walk(folder, root=root):
            found.add_label(image, label)
    if empty := sorted(set(folders) - set(filled)):
        found.notes.append(f"left out folders with no images: {some(empty)}; add photos or remove them")
    if loose:
        found.notes.append(f"left out photos outside the class folders: {some(loose)}; {layout}")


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


def _label(folder: Path) -> str:
    try:
        return clean_label(folder.name)
    except FewclipError as error:
        raise FewclipError(
            f"the folder {str(folder)!r} cannot name a class: {error.problem}", error.remedy
        ) from None
