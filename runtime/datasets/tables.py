"""A table of paths and labels, as spreadsheets and scripts save one."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.datasets.data_set import Finder, Frame, LabelledSet, split_of
from fewclip.runtime.datasets.file_tree import has_photo_extension, some
from fewclip.runtime.datasets.text_files import MAX_DATA_SET_BYTES, at_line, read_text

Row = tuple[int, list[str]]  # a line's number and its cells
_LOOK = 100  # rows from which the separator and the columns are told
# A label's column, by its heading without spaces and signs. The first group that has one decides.
_LABEL_HEADINGS = (
    "label labels labelname",
    "class classes classname category categoryname species tag tags choice target",
    "classid categoryid labelid name type y",
)
_PATH_HEADINGS = re.compile("(image|img|photo|picture)?(file)?(path|name|s|id)?")
_BOX_HEADINGS = {"xmin", "ymin", "bbox", "x1", "bboxx", "xcenter"}
_LAYOUT = 'give it the headings "path" and "label", and a row for each photo'


def read_table(path: Path) -> list[Frame]:
    """Paths start at the table's folder or, if nothing is there, in the usual places beside it."""
    text = read_text(path, MAX_DATA_SET_BYTES, legacy=True)
    separator, column, finder = _find_paths(path, text)
    rows = _rows(path, text, separator)
    first = list(islice(rows, _LOOK))
    start = next(i for i, (_, cells) in enumerate(first) if _names_photo(_cell(cells, column), finder))
    headings = _headings([cells for _, cells in first[:start]], column)
    label_column = _label_column(path, headings, [cells for _, cells in first[start:]], column)
    width = max(len(headings), label_column + 1, column + 1)
    examples, splits = LabelledSet(path), set()
    split_column = headings.index("split") if "split" in headings else None
    for part in (first[start:], rows):
        for number, cells in part:
            name, label = _cell(cells, column), _cell(cells, label_column)
            if list(map(_key, cells)) == headings:  # Tables that were joined repeat them.
                continue
            with at_line(path, number):
                if len(cells) > width and label_column == width - 1:
                    raise FewclipError(
                        f"got {len(cells)} cells, not {width}",
                        f"put a cell that holds {separator!r} in quotes",
                    )
                if not _names_photo(name, finder):
                    examples.leave_out("lines that name no photo", number)
                elif not label:
                    examples.leave_out("photos without a label", name)
                else:
                    examples.add_label(finder.find(name), label)
                    splits.add(None if split_column is None else split_of(_cell(cells, split_column)))
    if len(splits - {None}) > 1:
        warn(f"{path} has rows of several splits, and all are read; save each split as a table of its own")
    return examples.frames()


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    """Each row that holds anything, without the empty cells at its end."""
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
    return bool(name) and (has_photo_extension(name) or bool(finder.look(name)))


def _find_paths(path: Path, text: str) -> tuple[str, int, Finder]:
    """The separator and the column by which the most cells name photos that exist, or at least photos."""
    beside = path.parent
    folders = [
        beside,
        Path(),
        *(beside / name for name in (path.stem, "images", "photos", "data")),
        beside / "..",
    ]
    choices, failure = [], None
    for separator in ",;\t|":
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
    rows = [list(map(_key, cells)) for cells in reversed(above) if len(cells) > max(1, column)]
    known = " ".join(_LABEL_HEADINGS).split()
    named = (r for r in rows if set(r) & set(known) or (r[column] and _PATH_HEADINGS.fullmatch(r[column])))
    return next(named, rows[0] if rows else [])


def _label_column(path: Path, headings: list[str], rows: list[list[str]], paths: int) -> int:
    if _BOX_HEADINGS & set(headings):
        raise FewclipError(f"{path} lists boxes", "export them as COCO or YOLO, or remove their columns")
    for group in _LABEL_HEADINGS:
        named = [i for i, heading in enumerate(headings) if heading in group.split() and i != paths]
        if len(named) == 1:
            return named[0]
        if named:
            raise FewclipError(
                f"{path} has several columns of labels ({some([headings[i] for i in named])})",
                'head only the right one "label"',
            )
    width = max(map(len, rows))
    filled = [i for i in range(width) if i != paths and any(_cell(cells, i) for cells in rows)]
    filled = [i for i in filled if not _counts_rows([_cell(cells, i) for cells in rows])] or filled
    if len(filled) != 1:
        problem = "several columns that may hold the labels" if filled else "no column of labels"
        raise FewclipError(f"{path} has {problem}", _LAYOUT)
    cells = [_cell(cells, filled[0]) for cells in rows]
    if (
        headings
        and all(re.fullmatch(r"-?\d*[.,]\d+|[01]?", cell) for cell in cells)
        and max(map(len, cells)) > 1
    ):
        raise FewclipError(f"{path} has no column of labels, only one of measurements or scores", _LAYOUT)
    return filled[0]


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(n + first) for n in range(len(cells))] for first in (0, 1))
