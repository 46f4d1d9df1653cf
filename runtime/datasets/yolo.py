"""A YOLO data set: a text file of boxes for each photo, beside it or in a parallel labels/ folder."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError, first_line
from fewclip.runtime.datasets.data_set import LabelledSet, split_of
from fewclip.runtime.datasets.file_tree import extension, is_file, is_folder, is_passed_over, some, walk
from fewclip.runtime.datasets.finder import Finder
from fewclip.runtime.datasets.shapes import FRACTIONS, Shape, points_of
from fewclip.runtime.datasets.text_files import at_fault, ends_of, read_lines, read_text

_NAME_LISTS = (
    *("classes.txt", "*.names", "labels/classes.txt", "labels/*/classes.txt", "images/classes.txt"),
    *("_darknet.labels", "synsets.txt", "class_names.txt", "label_list.txt", "labels.txt", "label.txt"),
)
_LINE = "write a line for each box: its class's index, then x, y, width and height as fractions"
_LOOK = 200  # photos among which one must have a file of boxes
_OVERHANG = 1.5  # Boxes reach a little past their photo. Numbers beyond this are pixels.


def is_yolo(root: Path) -> bool:
    files = filter(None, map(_boxes_of, islice(walk(root, masks=False), _LOOK)))
    return any(re.match(r"\W*\d[\d.]*([ \t,]+[\d.e+-]+){4}", ends_of(file)[:400]) for file in files)


def read_yolo(source: Path, found: LabelledSet) -> None:
    """From its YAML file, its folder, or the folder of one split."""
    found.format = "YOLO"
    file = source if not is_folder(source) else _description_near(source)
    about = _description(file) if file else {}
    listed = [key for key in about if key.lower() in ("train", "val", "valid", "validation", "test")]
    photos: list[Path]
    if file and listed and (source == file or source == file.parent):
        photos = list(_listed_photos(file, about, listed[found.in_split(list(map(split_of, listed)))[0]]))
    else:
        root = source if is_folder(source) else source.parent
        photos = found.split_by_name(list(walk(root, masks=False)), root)
    names = about.get("names") or class_names([*_places(source), *(photo.parent for photo in photos[:1])])
    if not names:
        found.notes.append("the classes are numbers; name them in data.yaml or classes.txt")
    lines: list[tuple[Path, Path, int, list[float]]] = []
    for photo in photos:
        found.add_frame(photo)
        if boxes := _boxes_of(photo):
            for number, line in enumerate(read_text(boxes).splitlines(), 1):
                if line.strip():
                    with at_fault(boxes, number):
                        lines.append((photo, boxes, number, _numbers(line)))
        else:
            found.leave_out("photos without a file of boxes", photo)
    long = [row[1:] for *_, row in lines if len(row) > 6]
    starts_with_box = "kpt_shape" in about or _are_boxes_and_more(long)
    tracked = _count_tracks([row[-1] for row in long])
    for photo, boxes, number, (index, *row) in lines:
        with at_fault(boxes, number):
            if starts_with_box or len(row) - tracked < 6:  # A fifth number is a confidence or a track.
                x, y, width, height = row = row[:4]
                edges = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            else:
                edges = row = row[: (len(row) - tracked) // 2 * 2]
            if max(row) > _OVERHANG:
                raise FewclipError(f"{max(row):g} is not a fraction of the photo", _LINE)
            found.add_shape(photo, Shape(class_name(int(index), names), points_of(edges), FRACTIONS))


def _boxes_of(photo: Path) -> Path | None:
    """The last images/ in a photo's path stands for labels/."""
    parts, places = list(photo.absolute().with_suffix(".txt").parts), [photo.with_suffix(".txt")]
    images = [at for at, part in enumerate(parts[:-1]) if part.lower() in ("images", "jpegimages")]
    if at := max(images, default=0):
        places[:0] = [Path(*parts[:at], name, *parts[at + 1 :]) for name in ("labels", "Labels")]
    return next(filter(is_file, (*places, *(place.with_suffix(".TXT") for place in places))), None)


def _numbers(line: str) -> list[float]:
    try:
        numbers = [float(number) for number in re.split(r",? +|\t+|,(?!.* )", line.strip())]
    except ValueError:
        raise FewclipError(f"{line[:80]!r} is not numbers", _LINE) from None
    if len(numbers) < 5 or not numbers[0].is_integer() or numbers[0] < 0:
        raise FewclipError(f"{line[:80]!r} is not a box", _LINE)
    return numbers


def _count_tracks(column: list[float]) -> bool:
    """Whether these are ids of tracks. An outline has a 0 or a 1 only where it touches the border."""
    return all(value.is_integer() for value in column) and (max(column, default=0) > 1 or len(column) > 2)


def _are_boxes_and_more(rows: list[list[float]]) -> bool:
    """Whether rows of six numbers or more start with a box, or are outlines. A set has one kind."""
    lengths = set(map(len, rows))
    if lengths == {6} and any(all(row[at].is_integer() for row in rows) for at in (4, 5)):
        return True  # a confidence and a track, in either order
    visibilities = {value for row in rows for value in row[6::3]}
    if visibilities <= {0, 1, 2} and (2 in visibilities or {length % 3 for length in lengths} == {1}):
        return True
    # Keypoints lie in their box. So may an outline's points, but then its second point does too.
    return len(lengths) == 1 and any(
        all(_in_box(row, x, y) for row in rows for x, y in zip(row[4::step], row[5::step], strict=False))
        and not all(_in_box(row, *row[2:4]) for row in rows)
        for step in (2, 3)
    )


def _in_box(row: list[float], x: float, y: float) -> bool:
    """Or near it, or hidden. A point past the photo is a confidence and a track."""
    near = abs(x - row[0]) <= 0.6 * row[2] and abs(y - row[1]) <= 0.6 * row[3]
    return near or x == y == 0 or y > _OVERHANG


def _places(source: Path) -> list[Path]:
    """Where a data set's description may lie, if `source` is its top, train/, or train/images/."""
    folder = source if is_folder(source) else source.parent
    places = [folder]
    while len(places) < 3 and re.match("images|obj_|train|val|test", places[-1].resolve().name.lower()):
        places.append(places[-1].resolve().parent)
    return places


def _matching(folder: Path, pattern: str) -> list[Path]:
    """In any letter case, as on the Windows that may have written them."""
    return sorted(folder.glob("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in pattern)))


def _description_near(folder: Path) -> Path | None:
    for place, pattern in [*((place, "*.y*ml") for place in _places(folder)), (folder, "*/data.y*ml")]:
        files = [f for f in _matching(place, pattern) if not is_passed_over(f.name) and is_file(f)]
        files = [f for f in files if re.search("(^|[\r\n])['\"]?(names|nc)\\b", read_text(f))]
        if len(files := [f for f in files if f.stem.lower() == "data"] or files) > 1:
            raise FewclipError(f"{place} holds several descriptions ({some(files)})", "pass one of them")
        if files:
            return files[0]
    return None


def _description(file: Path) -> dict[str, Any]:
    import yaml

    try:  # The base loader keeps every value as text, so that a class called "no" or "007" stays so.
        about = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        place = getattr(error, "problem_mark", None)
        line = f", line {place.line + 1}" if place else ""
        raise FewclipError(f"{file}{line} is not YAML ({first_line(error)})", "correct it") from None
    names = about.get("names", {} if "nc" in about else None) if isinstance(about, dict) else None
    names = {} if names in ("", "null") else names
    names = {str(i): name for i, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(i.isdecimal() and isinstance(n, str) for i, n in names.items()):
        raise FewclipError(f"{file} does not list the classes", "add a line such as names: [cat, dog]")
    kept = {key: value for key, value in about.items() if value not in ("", "null", "~", "None", [])}
    return kept | {"names": {int(i): name for i, name in names.items()}}


def class_names(places: Iterable[Path]) -> dict[int, str]:
    """From the first list of names in one of these folders. Empty if there is none."""
    for file in (file for place in places for name in _NAME_LISTS for file in _matching(place, name)):
        if not is_passed_over(file.name) and not re.search(r"\.(jpe?g|png|bmp)\b", ends_of(file), re.I):
            lines = read_lines(file)
            numbered = [re.fullmatch(rf"{index}[\s:]+(.+)", line) for index, line in enumerate(lines)]
            names = [line[1] for line in numbered if line]  # as in "0 cat", but not "0 mm" and "1 mm"
            return dict(enumerate(names if len(set(names)) == len(lines) else lines))
    return {}


def class_name(index: int, names: dict[int, str]) -> str:
    if names and index not in names:
        raise FewclipError(f"class {index} is not among the {len(names)} names", "add its name to the list")
    return names.get(index, str(index))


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
            lines = read_lines(place)
            yield from map(Finder([place.parent, *roots, place.parent / ".."], lines).find, lines)
        else:
            yield from walk(place, masks=False)
