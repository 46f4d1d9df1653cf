"""Sets as people lay them out: which folder holds the good parts, and which files are only masks."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.file_tree import MASK_FOLDER, some
from fewclip.runtime.examples import Labels, gather_images
from fewclip.runtime.images.image import ImageLike, Images, open_image
from fewclip.runtime.inspector.settings import BAD_WORDS, GOOD, GOOD_WORDS, inspection_label

GoodNames = str | Iterable[str] | None  # of the folders that hold good parts; * stands for any letters
_MASK_ENDING = re.compile(r"[-_. ](mask|gt|label|seg\w*|ground_?truth)s?(_?\d+)?$", re.IGNORECASE)
_NEGATIONS = {"no", "non", "not", "free", "without", "nicht"}


def _seems(name: str) -> str | None:
    """By its words, as in `ok_front` or `Defective parts`: "good", "bad" or neither."""
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    good, bad = (any(map(known.fullmatch, words)) for known in (GOOD_WORDS, BAD_WORDS))
    return None if good == bad else GOOD if good != bool(words & _NEGATIONS) else "bad"


def _good_ones(labels: Iterable[str], good: GoodNames) -> set[str]:
    names = set(labels)
    if good is None:
        plain = {name for name in names if inspection_label(name) == GOOD}
        return plain or {name for name in names if _seems(name) == GOOD}
    found: set[str] = set()
    for pattern in [good] if isinstance(good, str) else good:
        wanted = str(pattern).casefold().strip("/\\")
        if not (own := {n for n in names if n.casefold() == wanted or fnmatchcase(n.casefold(), wanted)}):
            raise FewclipError(f"no folder is named {pattern!r}", f"give --good one of {some(sorted(names))}")
        found |= own
    return found


def _is_mask(image: ImageLike, folder: str, jpegs: set[Path]) -> bool:
    """It is named as a mask is, and looks like one: `label/` may also hold parts with a wrong label."""
    if not isinstance(image, Path):
        return False
    twin = image.suffix.lower() in (".png", ".bmp") and image.with_suffix("") in jpegs
    in_folder = any(map(MASK_FOLDER.fullmatch, (folder, image.parent.name)))
    if not (twin or in_folder or _MASK_ENDING.search(image.stem)):
        return False
    grey = np.asarray(open_image(image).convert("L"))[::2, ::2]
    is_flat = np.mean((grey < 16) | (grey > 239)) > 0.9 or len(np.unique(grey)) <= 16
    return bool(is_flat and np.mean(grey < 16) > 0.3)


def _labelled(
    images: Sequence[ImageLike], names: Sequence[str], good: set[str]
) -> tuple[list[ImageLike], list[str]]:
    jpegs = {
        i.with_suffix("") for i in images if isinstance(i, Path) and i.suffix.lower() in (".jpg", ".jpeg")
    }
    kept = [(i, name) for i, name in zip(images, names, strict=True) if not _is_mask(i, name, jpegs)]
    if not kept:
        raise FewclipError("there are only masks here", "give the photos that they belong to")
    return [i for i, _ in kept], [GOOD if name in good else inspection_label(name) for _, name in kept]


def gather(
    images: Images | None, labels: Labels | None, good: GoodNames = None
) -> tuple[list[ImageLike], list[str]]:
    """Photos with a label each, from labelled folders or from both lists. Masks are passed over."""
    found, names = gather_images(images, labels, testing=True)
    return _labelled(found, names, _good_ones(names, good) if labels is None or good else set())


def gather_for_fit(images: Images, good: GoodNames = None) -> tuple[list[ImageLike], list[str]]:
    """Photos are good parts, but for those in the folders beside the good one, which hold named defects."""
    if isinstance(images, str | os.PathLike) and os.path.isfile(images) and good:  # noqa: PTH113
        return gather(images, None, good)
    found, labels = gather(images, GOOD)
    if not (isinstance(images, str | os.PathLike) and os.path.isdir(images)):  # noqa: PTH112
        return found, labels
    root = Path(images)
    folders = {path.relative_to(root).parts[:-1] for path in found if isinstance(path, Path)}
    tops = sorted({parts[0] for parts in folders if parts})
    if _good_ones(tops, good) and len({parts[:1] for parts in folders}) > 1:
        photos, names = gather_images(root, None)
        return _labelled(photos, names, _good_ones(names, good))
    if inside := [parts[:2] for parts in folders if parts[1:] and inspection_label(parts[1]) == GOOD]:
        raise FewclipError(
            f"{root} holds {'/'.join(max(inside))}, so not all of its photos may be good",
            f"give the folder of good photos itself, such as {root.joinpath(*max(inside))}",
        )
    is_plain = len({parts[:1] for parts in folders}) == 1 or _seems(root.resolve().name) == GOOD
    if not good and (not is_plain or "bad" in map(_seems, tops)):
        raise FewclipError(
            f"it is not clear which folders in {root} hold good parts: {some(tops)}",
            "name them with --good NAME (good= in Python), or give --good '*' if all do",
        )
    return found, labels
