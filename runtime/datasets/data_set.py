"""A labelled set as every reader gives it: frames with their boxes, and what was left out."""

import cmath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.datasets.file_tree import some
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.datasets.shapes import Canvas, Shape, bounds

_TRAINING, _TESTING = ("train",), ("val", "test", "dev", "eval")


@dataclass(frozen=True)
class LabelledBox:
    """A turned one is the box before it was turned about its centre, and may reach past the frame."""

    label: str
    box: tuple[float, float, float, float]  # x, y, width and height, as fractions of the upright frame
    angle: float = 0.0  # degrees, clockwise


@dataclass(frozen=True)
class Frame:
    """A photo of a labelled set, with its boxes in the file's order and any labels of the whole photo."""

    path: Path
    boxes: tuple[LabelledBox, ...] = ()
    labels: tuple[str, ...] = ()


class LabelledSet:
    """What a reader finds in `source`. With `testing`, it reads the held-out split."""

    def __init__(self, source: Path, testing: bool) -> None:
        self.source, self.testing = source, testing
        self.format = ""
        self.split: str | None = None
        self.splits: list[str] = []
        self.left_out: dict[str, list[object]] = {}  # by the reason
        self.notes: list[str] = []  # whatever else the user should know
        self.frames: list[Frame] = []  # filled in by `finish`
        self._found: dict[Path, tuple[dict[str, None], list[Shape]]] = {}
        self._classes: set[str] = set()
        self._total = 0

    def add_frame(self, path: Path) -> None:
        self._found.setdefault(path, ({}, []))

    def add_label(self, path: Path, label: object) -> None:
        self._found.setdefault(path, ({}, []))[0][self._counted(label)] = None

    def add_shape(self, path: Path, shape: Shape) -> None:
        if not all(map(cmath.isfinite, shape.points)):
            raise FewclipError(f"a box in {path.name} is not finite", "correct it or remove it")
        self._found.setdefault(path, ({}, []))[1].append(shape._replace(label=self._counted(shape.label)))

    def _counted(self, label: object) -> str:
        self._classes.add(cleaned := clean_label(str(label) if isinstance(label, int | float) else label))
        self._total += 1
        if self._total > MAX_EXAMPLES or len(self._classes) > MAX_CLASSES:
            many = self._total > MAX_EXAMPLES
            limit = f"{MAX_EXAMPLES:,} examples" if many else f"{MAX_CLASSES:,} classes"
            raise FewclipError(f"there are more than the limit of {limit}", "pass a part of the data set")
        return cleaned

    def leave_out(self, reason: str, what: object) -> None:
        self.left_out.setdefault(reason, []).append(what)

    def in_split(self, splits: Sequence[str | None]) -> list[int]:
        """Where the training split stands, or the first held-out one. With neither, whichever there is."""
        wanted, others = (_TESTING, _TRAINING) if self.testing else (_TRAINING, _TESTING)
        self.splits = [split for split in (*_TRAINING, *_TESTING) if split in splits]
        self.split = next((split for split in (*wanted, None, *others) if split in splits), None)
        if self.split in others:
            missing = "val or test" if self.testing else "train"
            self.notes.append(f"there is no {missing} split, so its {self.split} split is read")
        return [index for index, split in enumerate(splits) if split == self.split]

    def split_by_name(self, paths: Sequence[Path], root: Path, folders_only: bool = True) -> list[Path]:
        """The paths of the chosen split, going by their names below `root`."""
        names = ((path.parent if folders_only else path).relative_to(root) for path in paths)
        return [paths[index] for index in self.in_split([split_of(str(name)) for name in names])]

    def finish(self) -> None:
        """Lay the shapes on their photos. Raises if nothing is labelled."""
        canvases = {path: Canvas(path, shapes) for path, (_, shapes) in self._found.items()}
        # A photo that is square or upside down does not show what its tool did, but the others do.
        ignores_exif = {canvas.ignored_exif for canvas in canvases.values()} - {None} == {True}
        for path, (labels, shapes) in self._found.items():
            boxes = (self._box(path, shape, canvases[path], ignores_exif) for shape in shapes)
            self.frames.append(Frame(path, tuple(dict.fromkeys(filter(None, boxes))), tuple(labels)))
        if not self.counts():
            problem = ", and ".join([f"{self.source} holds no labelled photos", *self.warnings()])
            raise FewclipError(problem, "label some, or pass another part of the data set")

    def _box(self, path: Path, shape: Shape, canvas: Canvas, ignores_exif: bool) -> LabelledBox | None:
        points, label = canvas.fractions(shape, ignores_exif), str(shape.label)
        if turned := canvas.turned_box(points, shape.turned):
            return LabelledBox(label, *turned)
        left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in bounds(points))
        if left < right and top < bottom:
            return LabelledBox(label, (left, top, right - left, bottom - top))
        self.leave_out("boxes that are empty or outside their photo", path)
        return None

    def counts(self) -> Counter[str]:
        """The examples of each class."""
        return Counter(label for f in self.frames for label in (*f.labels, *(box.label for box in f.boxes)))

    def warnings(self) -> list[str]:
        return [
            *(f"left out {reason}: {some(items)}" for reason, items in self.left_out.items()),
            *self.notes,
        ]


def split_of(name: str) -> str | None:
    """The split that a file's or a folder's name speaks of, as instances_val2017.json does of "val"."""
    found = re.search(r"(?<![a-z])(train|val|test|dev|eval)(ing|id|idation)?(?![a-z])", name.lower())
    return found[1] if found else None
