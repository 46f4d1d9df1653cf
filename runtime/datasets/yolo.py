"""A YOLO data set: a text file of boxes for each photo, beside it or in a parallel labels/ folder."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError, first_line, warn
from fewclip.base.limits import MAX_LIST_FILE_BYTES
from fewclip.runtime.datasets.data_set import Finder, Frame, LabelledSet, choose_split, split_of
from fewclip.runtime.datasets.file_tree import (
    above,
    extension,
    is_file,
    is_folder,
    is_passed_over,
    some,
    walk,
)
from fewclip.runtime.datasets.text_files import at_line, read_text

_NAME_LISTS = ("classes.txt", "*.names", "labels/classes.txt", "labels/*/classes.txt", "images/classes.txt")
_LINE = "write a line for each box: its class's index, then x, y, width and height as fractions"
_LOOK = 200  # photos among which one must have a file of boxes
_OVERHANG = 1.5  # Boxes reach a little past their photo. Numbers beyond this are pixels.


def is_yolo(root: Path) -> bool:
    files = filter(None, map(_boxes_of, islice(walk(root, above(root)), _LOOK)))
    return any(re.match(r"\s*\d[\d.]*([\s,]+[\d.e+-]+){4}", _start(file)) for file in files)


def _start(file: Path) -> str:
    with file.open("rb") as opened:
        return opened.read(400).decode("ascii", "ignore").replace("\0", "")


def read_yolo(source: Path, testing: bool) -> list[Frame]:
    """From its YAML file, its folder, or the folder of one split."""
    file = source if not is_folder(source) else _description_near(source)
    about = _description(file) if file else {}
    listed = [key for key in ("train", "val", "test") if about.get(key)]
    photos: Iterable[Path]
    if file and listed and (source == file or source == file.parent):
        photos = _listed_photos(file, about, str(choose_split(listed, testing, source)))
    else:
        root = source if is_folder(source) else source.parent
        found = list(walk(root, above(root)))
        splits = [split_of(str(path.parent.relative_to(root))) for path in found]
        chosen = choose_split(splits, testing, source)
        photos = [path for path, split in zip(found, splits, strict=True) if split == chosen]
    names, examples = _names(source, about), LabelledSet(source)
    for photo in photos:
        examples.add_frame(photo)
        if boxes := _boxes_of(photo):
            for number, line in enumerate(read_text(boxes, MAX_LIST_FILE_BYTES).splitlines(), 1):
                if line.strip():
                    with at_line(boxes, number):
                        examples.add_box(photo, *_box(line, names, "kpt_shape" in about))
        else:
            examples.leave_out("photos without a file of boxes", photo)
    return examples.frames()


def _boxes_of(photo: Path) -> Path | None:
    """The last images/ in a photo's path stands for labels/."""
    parts, places = list(photo.absolute().with_suffix(".txt").parts), [photo.with_suffix(".txt")]
    if at := max(
        (i for i, part in enumerate(parts[:-1]) if part.lower() in ("images", "jpegimages")), default=0
    ):
        places[:0] = [Path(*parts[:at], name, *parts[at + 1 :]) for name in ("labels", "Labels")]
    return next(filter(is_file, places), None)


def _box(line: str, names: dict[int, str], keypoints: bool) -> tuple[list[float], str]:
    """A line's edges and label. An outline, or a turned box's corners, give the box around them."""
    try:
        index, *numbers = map(float, re.split(r",? +|\t+|,(?!.* )", line.strip()))
    except ValueError:
        raise FewclipError(f"{line[:80]!r} is not numbers", _LINE) from None
    if len(numbers) < 4 or not index.is_integer() or index < 0:
        raise FewclipError(f"{line[:80]!r} is not a box", _LINE)
    if names and int(index) not in names:
        raise FewclipError(
            f"class {int(index)} is not among the {len(names)} names", "add its name to the list"
        )
    if keypoints or len(numbers) < 6:  # A fifth number is a detector's confidence.
        x, y, width, height = numbers = numbers[:4]
        edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        numbers = numbers[: len(numbers) // 2 * 2]
        edges = [pick(numbers[axis::2]) for pick in (min, max) for axis in (0, 1)]
    if max(numbers) > _OVERHANG:
        raise FewclipError(f"{max(numbers):g} is not a fraction of the photo", _LINE)
    return edges, names.get(int(index), str(int(index)))


def _places(source: Path) -> list[Path]:
    """Where a data set's description may lie, if `source` is its top, train/, or train/images/."""
    folder = source if is_folder(source) else source.parent
    places = [folder]
    while len(places) < 3 and re.match("images|obj_|train|val|test", places[-1].resolve().name.lower()):
        places.append(places[-1].resolve().parent)
    return places


def _description_near(folder: Path) -> Path | None:
    for place in _places(folder):
        files = [f for f in sorted(place.glob("*.y*ml")) if not is_passed_over(f.name) and is_file(f)]
        files = [
            f
            for f in files
            if re.search("(^|\r)['\"]?names", read_text(f, MAX_LIST_FILE_BYTES), re.MULTILINE)
        ]
        if len(files := [f for f in files if f.stem == "data"] or files) > 1:
            raise FewclipError(f"{place} holds several descriptions ({some(files)})", "pass one of them")
        if files:
            return files[0]
    return None


def _description(file: Path) -> dict[str, Any]:
    import yaml

    try:  # The base loader keeps every value as text, so that a class called "no" or "007" stays so.
        about = yaml.load(read_text(file, MAX_LIST_FILE_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        place = getattr(error, "problem_mark", None)
        line = f", line {place.line + 1}" if place else ""
        raise FewclipError(f"{file}{line} is not YAML ({first_line(error)})", "correct it") from None
    names = about.get("names") if isinstance(about, dict) else None
    names = {str(i): name for i, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(i.isdecimal() and isinstance(n, str) for i, n in names.items()):
        raise FewclipError(f"{file} does not list the classes", "add a line such as names: [cat, dog]")
    kept = {key: value for key, value in about.items() if value not in ("null", "~", "None")}
    return kept | {"names": {int(i): name for i, name in names.items()}}


def _names(source: Path, about: dict[str, Any]) -> dict[int, str]:
    if "names" in about:
        return about["names"]  # type: ignore[no-any-return]
    lists = (file for place in _places(source) for name in _NAME_LISTS for file in sorted(place.glob(name)))
    if file := next((file for file in lists if not is_passed_over(file.name)), None):
        lines = (line.strip() for line in read_text(file, MAX_LIST_FILE_BYTES).splitlines())
        return dict(enumerate(filter(None, lines)))
    warn(f"{source} has no data.yaml or classes.txt, so its classes are numbers; add one to name them")
    return {}


def _listed_photos(file: Path, about: dict[str, Any], split: str) -> Iterator[Path]:
    """A split is folders, or text files of paths. They are often written for another machine."""
    for entry in about[split] if isinstance(about[split], list) else [about[split]]:
        if not isinstance(entry, str):
            raise FewclipError(f"{file} does not give {split} as a path", f"write {split}: images/{split}")
        parts = Path(entry.replace("\\", "/")).parts
        roots = [file.parent / str(about.get("path", "")), file.parent]
        # Leading parts may go, but not the split's own name: "images" alone would be every split.
        endings = [parts[skip:] for skip in range(1, len(parts)) if split_of("/".join(parts[skip:]))]
        places = [root.joinpath(*ending) for ending in (parts, *endings) for root in roots]
        place = next((place for place in places if is_folder(place) or is_file(place)), None)
        if place is None:
            raise FewclipError(f"{file} gives {split} as {entry!r}, which is not there", "correct the path")
        if extension(place) == "txt":
            lines = list(filter(None, map(str.strip, read_text(place, MAX_LIST_FILE_BYTES).splitlines())))
            yield from map(Finder([place.parent, *roots, place.parent / ".."], lines).find, lines)
        else:
            yield from walk(place, above(place))
