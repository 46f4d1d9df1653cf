"""A table of paths with their labels or boxes, as spreadsheets, scripts and labelling tools save one."""

import ast
import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.data_set import LabelledSet, split_of
from fewclip.runtime.datasets.file_tree import has_photo_extension, some
from fewclip.runtime.datasets.finder import Finder, unescaped, written_path
from fewclip.runtime.datasets.label_studio import add_results
from fewclip.runtime.datasets.shapes import FRACTIONS, Shape, box_shape, stated_size
from fewclip.runtime.datasets.text_files import MAX_DATA_SET_BYTES, at_fault, read_text
from fewclip.runtime.datasets.yolo import class_name, class_names

Row = tuple[int, list[str]]  # a line's number and its cells
_LOOK = 100  # rows from which the separator and the columns are told
# A label's column, by its heading without spaces and signs. The first group that has one decides.
_LABEL_HEADINGS = (
    "label labels labelname",
    "class classes classname category categoryname species tag tags choice target",
    "classid categoryid labelid name type y",
)
_PATH_HEADINGS = re.compile("(image|img|photo|picture)?(file)?(path|name|s|id)?")
# A box's four columns, by their headings, and what they hold.
_BOX_HEADINGS = (
    ("edges", ("xmin|minx|x1|left", "ymin|miny|y1|top", "xmax|maxx|x2|right", "ymax|maxy|y2|bottom")),
    ("centre", ("xcent(er|re)|cent(er|re)x|cx|xc", "ycent(er|re)|cent(er|re)y|cy|yc", "w|width", "h|height")),
    ("corner", ("x|xmin|x1|left", "y|ymin|y1|top", "w|width", "h|height")),
)
# The columns of boxes and sizes, and Label Studio's own.
_NO_LABELS = (
    f"(b?box|image|img)?({'|'.join(name for _, names in _BOX_HEADINGS for name in names)})"
    "|id|annotationid|annotator|createdat|updatedat|leadtime|agreement|history"
)
_THOUSANDS = re.compile(r"[1-9]\.\d{3}")  # as a spreadsheet groups digits, unless its row has such decimals
_RETINANET = ["path", "x1", "y1", "x2", "y2", "label"]  # the columns of a table of boxes without headings
_LAYOUT = 'give it the headings "path" and "label", and a row for each photo'


def read_table(path: Path, found: LabelledSet) -> None:
    """Paths start at the table's folder or, if nothing is there, in the usual places beside it."""
    found.format = "table"
    text = read_text(path, MAX_DATA_SET_BYTES, legacy=True)
    separator, column, finder = _find_paths(path, text)
    rows = _rows(path, text, separator)
    first = list(islice(rows, _LOOK))
    start = next(i for i, (_, cells) in enumerate(first) if _names_photo(_cell(cells, column), finder))
    titles, sample = _headings([cells for _, cells in first[:start]], column), [c for _, c in first[start:]]
    sample = [cells for cells in sample if _names_photo(_cell(cells, column), finder)]
    if not titles and all(len(c) == 1 or len(c) == 6 and all(map(str.isdecimal, c[1:5])) for c in sample):
        titles = _RETINANET if max(map(len, sample)) > 1 else []
    headings, splits = list(map(_key, titles)), set()
    shape_of = _box_reader(path, headings)
    labels_of = _label_reader(path, titles, sample, column, separator)
    for number, cells in chain(first[start:], rows):
        if list(map(_key, cells)) == headings:  # Tables that were joined repeat them.
            continue
        with at_fault(path, number):
            if not _names_photo(name := _cell(cells, column), finder):
                found.leave_out("lines that name no photo", number)
            elif (labels := labels_of(cells)) not in ("", [], {}):
                photo = finder.find(name)
                if shape_of and (shape := shape_of(cells, labels)):
                    found.add_shape(photo, shape)
                elif not add_results(found, photo, labels):
                    found.leave_out("photos without a label", name)
                splits.add(split_of(_cell(cells, headings.index("split"))) if "split" in headings else None)
            elif shape_of and (empty := finder.search(name)):
                found.add_frame(empty)
            else:
                found.leave_out("photos without a label", name)
    if len(splits - {None}) > 1:
        found.notes.append("there are rows of several splits, and all are read; save each as its own table")


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    """Each row that holds anything, without the empty cells at its end."""
    if separator == " ":  # A framework's list. Only a space after the file's extension or a number separates.
        text, separator = "\n".join(map(_with_tabs, text.splitlines())), "\t"
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        while (number := reader.line_num + 1) and (row := next(reader, None)) is not None:
            cells = [_text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if any(re.search(r"\.\w{3,4}[,;\t|]", line) for cell in cells for line in cell.splitlines()[1:]):
                raise csv.Error("a quote is not closed, and takes in later rows")
            if cells:
                yield number, cells
    except csv.Error as error:
        raise FewclipError(f"{path}, line {number} cannot be read ({error})", "check its quotes") from None


def _with_tabs(line: str) -> str:
    parts = re.match(r"(.*?\.\w{3,4}) +(.*)", line.rstrip(",; "))
    return parts[1] + "\t" + re.sub(r"(?<=\d)[ ,]+(?=\d)", "\t", parts[2]) if parts else line


def _text(cell: str) -> str:
    """Without what keeps a cell text in a spreadsheet: ="007", or `predict --csv`'s apostrophe."""
    cell = cell.replace("\xa0", " ").lstrip("\ufeff").strip()
    cell = re.sub(r'^="(.*)"$', r"\1", cell)
    return re.sub(r"""(?:^|(?<=[;|]))'(?=[\s"]*[=+\-@＝＋－＠])""", "", cell)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _names_photo(name: str, finder: Finder) -> bool:
    return bool(name) and (has_photo_extension(written_path(name).name) or bool(finder.look(name)))


def _find_paths(path: Path, text: str) -> tuple[str, int, Finder]:
    """The separator and the column by which the most cells name photos that exist, or at least photos."""
    beside = [path.parent / name for name in (path.stem, "images", "photos", "data", "..")]
    folders = [path.parent, Path(), *beside]
    choices, failure = [], None
    for separator in ",;\t| ":
        try:
            rows = [cells[:_LOOK] for _, cells in islice(_rows(path, text, separator), _LOOK)]
        except FewclipError as error:
            failure = failure or error
            continue
        for column in range(max(map(len, rows), default=0)):
            names = [name for cells in rows if len(cells) > column and "." in (name := cells[column])]
            finder = Finder(folders, names)
            found = sum(bool(finder.look(name)) for name in names if has_photo_extension(name))
            photos = sum(_names_photo(name, finder) for name in names)
            choices.append(((found, photos, max(map(len, rows)) > 1), separator, column, finder))
    score, *best = max(choices, key=lambda choice: choice[0], default=((0, 0, False),))
    if failure and not score[0]:
        raise failure
    if not score[1]:
        raise FewclipError(f"{path} has no column of photos' file names, such as cat/1.jpg", _LAYOUT)
    return tuple(best)  # type: ignore[return-value]


def _headings(above: list[list[str]], column: int) -> list[str]:
    """Of the rows above the first photo, the one that heads the columns. The others are titles and notes."""
    rows = [cells for cells in reversed(above) if len(cells) > max(1, column)]
    known = set(" ".join(_LABEL_HEADINGS).split())
    named = (
        r for r in rows if known & set(map(_key, r)) or _PATH_HEADINGS.fullmatch(_key(r[column]) or "none")
    )
    return next(named, rows[0] if rows else [])


def _box_reader(path: Path, headings: list[str]) -> Callable[[list[str], object], Shape | None] | None:
    """What gives a row's box, if there are any. Its numbers are pixels, or fractions if none is past 1."""

    def columns(pattern: str) -> list[int]:
        return [i for i, heading in enumerate(headings) if re.fullmatch(pattern, heading)]

    layouts = [(kind, [columns(f"(bbox|box)?({p})") for p in names]) for kind, names in _BOX_HEADINGS]
    kind, places = next(((kind, places) for kind, places in layouts if all(places)), ("", []))
    if not kind and columns("(bbox|box)(es|x)?|xmin|ymin|x1|xcenter|regionshapeattributes"):
        raise FewclipError(f"{path} lists boxes in unknown columns", "head them xmin, ymin, xmax and ymax")
    # Beside a box's own "w" or "bbox_width", a plain "width" is the photo's.
    box = [min(place, key=lambda i: headings[i] in ("width", "height")) for place in places]
    sides = [[i for i in columns(f"(image|img)?{side}") if i not in box] for side in ("width", "height")]

    def shape(cells: list[str], label: object) -> Shape | None:
        if not any(values := [_cell(cells, i).replace(",", ".") for i in box]):
            return None
        x, y, a, b = map(float, values)
        edges = {"edges": (x, y, a, b), "corner": (x, y, x + a, y + b)}.get(kind)
        size = stated_size(*(side and _cell(cells, side[0]) for side in sides))
        size = FRACTIONS if max(x, y, a, b) <= 1 else size
        fine = [value for value in values if re.search(r"\.\d{3}", value)]
        if fine and size != FRACTIONS and all(map(_THOUSANDS.fullmatch, fine)):
            raise FewclipError(f"{fine[0]} may mean {fine[0].replace('.', '')}", "save it without separators")
        return box_shape(label, edges or (x - a / 2, y - b / 2, x + a / 2, y + b / 2), size)

    return shape if kind else None


def _label_reader(
    path: Path, titles: list[str], rows: list[list[str]], paths: int, separator: str
) -> Callable[[list[str]], Any]:
    """What gives a row's label, a list of them, or Label Studio's results."""
    headings = list(map(_key, titles))
    others = [i for i, heading in enumerate(headings) if heading and i != paths]
    ones = {i: [bool(re.fullmatch(r"[01](\.0*)?([eE]\+?0+)?", _cell(c, i))) for c in rows] for i in others}
    several = len(others) > 1 and not {"label", "class"} & set(headings) and all(map(all, ones.values()))
    if several or path.name == "_classes.csv" and ones:  # Roboflow's, with a column for each class
        classes = [i for i in others if any(ones[i]) and titles[i] != "Unlabeled"]
        return lambda cells: [titles[i] for i in classes if float(_cell(cells, i) or 0)]
    column = _label_column(path, headings, rows, paths)
    width = max(len(headings), column + 1, paths + 1)
    numbered = not headings and path.suffix == ".txt" and all(_cell(c, column).isdecimal() for c in rows)
    places = [path.parent, path.parent / ".."] if path.parent.name == "meta" else [path.parent]
    names = class_names(places) if numbered else {}

    def label(cells: list[str]) -> Any:
        if len(cells) > width and column == width - 1:
            raise FewclipError(
                f"got {len(cells)} cells, not {width}", f"put a cell that holds {separator!r} in quotes"
            )
        cell = _cell(cells, column)
        if names and cell.isdecimal():
            return class_name(int(cell), names)
        for parse in (json.loads, ast.literal_eval) if cell.startswith(("[", "{")) else ():  # pandas' lists
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
        if re.match(r'\[?\{"', cell):
            raise FewclipError("a cell's JSON is broken", "export the table again")
        return unescaped(cell) if "confidence" in headings else cell

    return label


def _label_column(path: Path, headings: list[str], rows: list[list[str]], paths: int) -> int:
    for group in _LABEL_HEADINGS:
        known = set(group.split()) - ({"y"} if "x" in headings else set())
        named = [i for i, heading in enumerate(headings) if heading in known and i != paths]
        if len(named) == 1:
            return named[0]
        if named:
            raise FewclipError(
                f"{path} has several columns of labels ({some([headings[i] for i in named])})",
                'head only the right one "label"',
            )
    width = max(map(len, rows))
    filled = [i for i in range(width) if i != paths and any(_cell(cells, i) for cells in rows)]
    filled = [i for i in filled if not re.fullmatch(_NO_LABELS, _cell(headings, i))] or filled
    filled = [i for i in filled if not _counts_rows([_cell(cells, i) for cells in rows])] or filled
    if len(filled) != 1:
        problem = "several columns that may hold the labels" if filled else "no column of labels"
        raise FewclipError(f"{path} has {problem}", _LAYOUT)
    cells = [_cell(cells, filled[0]) for cells in rows]
    are_scores = all(re.fullmatch(r"-?\d*[.,]\d+|[01]?", cell) for cell in cells) and max(map(len, cells)) > 1
    if headings and are_scores:
        raise FewclipError(f"{path} has no column of labels, only one of measurements or scores", _LAYOUT)
    return filled[0]


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(n + first) for n in range(len(cells))] for first in (0, 1))
