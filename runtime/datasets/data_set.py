"""What the readers of tables, COCO and YOLO share: gathering examples, and finding their photos."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.datasets.file_tree import is_file, some
from fewclip.runtime.datasets.labels import clean_label, lookalikes_among
from fewclip.runtime.images.image import path_of

_TRAINING, _TESTING = ("train",), ("val", "test", "dev", "eval")


@dataclass(frozen=True)
class LabelledBox:
    """A labelled box. A turned one is the box before it was turned about its centre."""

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
    """What a reader found: frames with their labels, each once, and what it left out, by its reason."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.left_out: dict[str, list[object]] = {}
        self._found: dict[Path, dict[LabelledBox | str, None]] = {}
        self._counts: Counter[str] = Counter()
        self._total = 0

    def add_frame(self, path: Path) -> None:
        self._found.setdefault(path, {})

    def add_label(self, path: Path, label: object) -> None:
        self._add(path, clean_label(label))

    def add_box(self, path: Path, edges: Sequence[float], label: object) -> None:
        """`edges` are left, top, right and bottom as fractions. A box is cut at the photo's border."""
        if not all(map(math.isfinite, edges)):
            raise FewclipError(f"a box in {path.name} is not finite", "correct it or remove it")
        left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in edges)
        if left < right and top < bottom:
            self._add(path, LabelledBox(clean_label(label), (left, top, right - left, bottom - top)))
        else:
            self.leave_out("boxes that are empty or outside their photo", path)

    def _add(self, path: Path, example: LabelledBox | str) -> None:
        if example in (found := self._found.setdefault(path, {})):
            return
        found[example] = None
        self._counts[example if isinstance(example, str) else example.label] += 1
        self._total += 1
        if self._total > MAX_EXAMPLES or len(self._counts) > MAX_CLASSES:
            many = self._total > MAX_EXAMPLES
            limit = f"{MAX_EXAMPLES:,} examples" if many else f"{MAX_CLASSES:,} classes"
            raise FewclipError(f"there are more than the limit of {limit}", "pass a part of the data set")

    def leave_out(self, reason: str, what: object) -> None:
        self.left_out.setdefault(reason, []).append(what)

    def frames(self) -> list[Frame]:
        notes = [f"left out {reason}: {some(items)}" for reason, items in self.left_out.items()]
        if not self._total:
            problem = ", and ".join([f"{self.source} holds no labelled photos", *notes])
            raise FewclipError(problem, "label some, or pass another part of the data set")
        for label, other in lookalikes_among(self._counts)[:5]:
            notes.append(f"{label!r} and {other!r} are two classes; if they are one, spell them alike")
        for note in notes:
            warn(f"in {self.source}, {note}")
        return [
            Frame(
                path,
                tuple(example for example in found if isinstance(example, LabelledBox)),
                tuple(example for example in found if isinstance(example, str)),
            )
            for path, found in self._found.items()
        ]


class Finder:
    """Finds a list's files. Their paths start at the first of `folders` that holds any of `names`."""

    def __init__(self, folders: Sequence[Path], names: Sequence[str]) -> None:
        some_names = names[:: max(1, len(names) // 20)]
        holding = (f for f in folders if any(is_file(p) for name in some_names for p in _spellings(f, name)))
        self.folder = next(holding, None)
        self._usual = folders[0]

    def look(self, name: str) -> Path | None:
        return next(filter(is_file, _spellings(self.folder or self._usual, name)), None)

    def find(self, name: str) -> Path:
        if path := self.look(name):
            return path
        remedy = "download the photos first" if "://" in name else "correct the path, or remove its entry"
        raise FewclipError(f"there is no file {name[:200]!r} in {self.folder or self._usual}", remedy)


def _spellings(folder: Path, name: str) -> Iterator[Path]:
    """The path as written, and as another system would have written it."""
    yield folder / name
    name = path_of(name).replace("\\", "/")
    yield from (folder / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))


def split_of(name: str) -> str | None:
    """The split that a file's or a folder's name speaks of, as instances_val2017.json does of "val"."""
    found = re.search(r"(?<![a-z])(train|val|test|dev|eval)(ing|id|idation)?(?![a-z])", name.lower())
    return found[1] if found else None


def choose_split(splits: Sequence[str | None], testing: bool, source: Path) -> str | None:
    """The training split or, for `testing`, the first held-out one. With neither, whichever there is."""
    wanted, others = (_TESTING, _TRAINING) if testing else (_TRAINING, _TESTING)
    chosen = next((split for split in (*wanted, None, *others) if split in splits), None)
    if chosen in others:
        warn(f"{source} has no {'val or test' if testing else 'train'} split, so its {chosen} split is read")
    return chosen
