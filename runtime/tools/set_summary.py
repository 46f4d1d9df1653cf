"""How a labelled set is read, before anything is taught: its counts, and a page of its boxes."""

import io
import os
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.answers import render_page
from fewclip.runtime.bundle.manifest import MANIFEST
from fewclip.runtime.datasets.data_set import Frame, LabelledSet
from fewclip.runtime.datasets.file_tree import extension, is_file, is_folder
from fewclip.runtime.datasets.folders import read_set
from fewclip.runtime.datasets.layouts import LABEL_FILES
from fewclip.runtime.images.image import Region, open_image
from fewclip.runtime.views.regions import class_colour

_PICTURES = 48  # of each split, which keeps the page to a few megabytes
_SIDE = 640


def is_set(path: Path) -> bool:
    """Whether `path` is meant as a labelled set, and not as an encoder or a bundle, whole or damaged."""
    if is_folder(path):
        return (
            os.access(path, os.R_OK) and not is_file(path / MANIFEST) and not any(path.glob("model-*/*.onnx"))
        )
    return extension(path) in LABEL_FILES and path.name != MANIFEST


@dataclass(frozen=True)
class _Picture:
    frame: Frame
    jpeg: bytes = b""
    size: tuple[int, int] = (1, 1)
    error: str = ""

    def outlines(self) -> list[tuple[str, list[list[float]]]]:
        """Each box's label and its corners."""
        regions = ((box.label, Region(self.frame.path, box.box, box.angle)) for box in self.frame.boxes)
        return [(label, region.corners(self.size).round(1).tolist()) for label, region in regions]


class SetSummary:
    """The split that `fit` reads and, if it is another, the one that `evaluate` reads."""

    def __init__(self, path: Path) -> None:
        self._first = first = read_set(path)
        self._parts = {first.split or "all": first}
        self._notes = first.warnings()
        if set(first.splits) - {first.split, "train"}:
            try:
                held_out = read_set(path, testing=True)
                self._parts.setdefault(str(held_out.split), held_out)
                self._notes += [note for note in held_out.warnings() if note not in self._notes]
            except FewclipError as error:
                self._notes.append(f"the held-out split cannot be read: {error}")
        self._counts = {split: part.counts() for split, part in self._parts.items()}
        self._classes = sorted({label for counts in self._counts.values() for label in counts})

    def as_json(self) -> dict[str, Any]:
        """A split that no command reads is null."""
        splits = {
            split: _sizes(part) | {"classes": self._counts[split], "left_out": _left_out(part)}
            for split, part in self._parts.items()
        }
        unread = dict.fromkeys(split for split in self._first.splits if split not in splits)
        return {"format": self._first.format, "splits": splits | unread, "notes": self._notes}

    def facts(self) -> dict[str, Any]:
        splits = []
        for split, sizes in self.as_json()["splits"].items():
            numbers = (
                f"{sizes[key]:,} {key}" for key in ("photos", "boxes", "empty") if sizes and sizes[key]
            )
            splits.append(f"{split}: {', '.join(numbers) or 'not read; pass its own folder or file'}")
        return {"format": self._first.format, "splits": splits, "notes": self._notes}

    def table(self) -> tuple[list[str], list[list[object]]]:
        """The headings, and each class's examples in each split."""
        rows = [[label, *(counts[label] for counts in self._counts.values())] for label in self._classes]
        return ["class", *self._counts], rows

    def html(self) -> str:
        return render_page(
            Path(__file__).with_suffix(".html"),
            source=self._first.source,
            facts=self.facts(),
            table=self.table(),
            colours={label: class_colour(index) for index, label in enumerate(self._classes)},
            parts=[
                (split, len(part.frames), list(map(_picture, _varied(part.frames))))
                for split, part in self._parts.items()
            ],
        )


def _sizes(part: LabelledSet) -> dict[str, Any]:
    return {
        "photos": len(part.frames),
        "boxes": sum(len(frame.boxes) for frame in part.frames),
        "empty": sum(not frame.boxes and not frame.labels for frame in part.frames),
    }


def _left_out(part: LabelledSet) -> dict[str, list[str]]:
    return {reason: list(map(str, items)) for reason, items in part.left_out.items()}


def _varied(frames: list[Frame]) -> list[Frame]:
    """A frame of each class in turn, so that a rare class is shown too."""
    by_class: dict[str, list[Frame]] = {}
    for frame in frames:
        for label in dict.fromkeys([*frame.labels, *(box.label for box in frame.boxes)] or [""]):
            by_class.setdefault(label, []).append(frame)
    turns = zip_longest(*(some[:_PICTURES] for some in by_class.values()))
    return list({frame.path: frame for turn in turns for frame in turn if frame}.values())[:_PICTURES]


def _picture(frame: Frame) -> _Picture:
    try:
        image = open_image(frame.path, least=(_SIDE, _SIDE))
    except FewclipError as error:
        return _Picture(frame, error=str(error))
    image.thumbnail((_SIDE, _SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return _Picture(frame, content.getvalue(), image.size)
