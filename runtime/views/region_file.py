"""Regions from a file: a table of names and boxes, or a labelled frame."""

import csv
import os
import re
from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_LIST_FILE_BYTES
from fewclip.runtime.datasets.file_tree import extension, has_photo_extension
from fewclip.runtime.datasets.folders import labelled_frames
from fewclip.runtime.datasets.text_files import read_text
from fewclip.runtime.images.image import Region
from fewclip.runtime.views.regions import Box, check_boxes, check_regions, upright_box

Named = list[tuple[str, Box]]
_LAYOUT = "write a row of name,x,y,width,height for each region, in fractions of the frame's width and height"
_COLUMNS = "x|x1|xmin|left", "y|y1|ymin|top", "w|width|x2|xmax|right", "h|height|y2|ymax|bottom"
_YOLO_LINE = re.compile(r"\d+(\s+[\d.e+-]+){4}")


def read_regions(path: str | os.PathLike[str]) -> dict[str, Box]:
    """From a table of name, x, y, width and height, a YOLO text file, or a set's frame with the most boxes.

    A frame's boxes are named by their labels if these all differ, and otherwise numbered from 1.
    """
    path, lines = Path(path), []
    if extension(path) in ("csv", "tsv", "tab", "txt"):
        text = read_text(path, MAX_LIST_FILE_BYTES, legacy=True)
        lines = [line for line in map(str.strip, text.splitlines()) if line.strip(",;\t")]
        lines = [line for line in lines if not line.startswith("sep=")] or ["name,x,y,width,height"]
    try:
        if not lines or any(map(has_photo_extension, re.split(r'[,;\t"]', lines[-1]))):
            named = _of_frame(path)
        else:
            named = _of_yolo(lines) if all(map(_YOLO_LINE.fullmatch, lines)) else _of_table(lines)
        if not named:
            raise FewclipError("there are no boxes", _LAYOUT)
        if twice := [name for i, (name, _) in enumerate(named[:1000]) if name in dict(named[:i])]:
            raise FewclipError(f"two regions are named {twice[0]!r}", "give each its own name")
        return check_regions(dict(named))
    except FewclipError as error:
        where = "" if str(path) in error.problem else f"in {path}, "
        raise FewclipError(where + error.problem, error.remedy) from None


def _numbered(boxes: tuple[Box, ...]) -> Named:
    return [(str(number), box) for number, box in enumerate(boxes, 1)]


def _of_frame(path: Path) -> Named:
    frame = max(labelled_frames(path), key=lambda frame: len(frame.boxes))
    boxes = tuple(upright_box(Region(frame.path, box.box, box.angle)) for box in frame.boxes)
    named = {labelled.label: box for labelled, box in zip(frame.boxes, boxes, strict=True)}
    return list(named.items()) if len(named) == len(boxes) else _numbered(boxes)


def _of_yolo(lines: list[str]) -> Named:
    rows = [_numbers(line.split()[1:], line) for line in lines]
    return _numbered(check_boxes((x - w / 2, y - h / 2, w, h) for x, y, w, h in rows))


def _numbers(cells: list[str], line: str) -> list[float]:
    try:
        x, y, width, height = (
            float(cell.replace(",", ".").rstrip("%")) / (100 if cell.endswith("%") else 1) for cell in cells
        )
    except ValueError:
        raise FewclipError(f"{line[:80]!r} is not a name and four numbers", _LAYOUT) from None
    if max(x, y, width, height) > 2:
        raise FewclipError(f"{line[:80]!r} seems to be in pixels", _LAYOUT)
    return [x, y, width, height]


def _of_table(lines: list[str]) -> Named:
    separator = next((sign for sign in "\t;," if lines[-1].count(sign) >= 4), ",")
    rows = [next(csv.reader([line[:9999]], delimiter=separator, skipinitialspace=True)) for line in lines]
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in rows[0]]
    found = [
        i for pattern in _COLUMNS for i, heading in enumerate(headings) if re.fullmatch(pattern, heading)
    ]
    columns, name, named = found or [1, 2, 3, 4], 0, []
    if found:
        others = [i for i, heading in enumerate(headings) if heading and i not in found]
        if len(found) != 4 or not others:
            raise FewclipError(f"the headings are {lines[0][:80]!r}", _LAYOUT)
        name = headings.index("name") if "name" in headings else others[0]
    for line, row in list(zip(lines, rows, strict=True))[bool(found) :]:
        cells = dict(enumerate(map(str.strip, row)))
        x, y, width, height = _numbers([cells.get(i, "") for i in columns], line)
        if found and not headings[columns[2]].startswith("w"):  # the far corner, in place of the size
            width, height = width - x, height - y
        named.append((cells.get(name, ""), check_boxes([(x, y, width, height)])[0]))
    return named
