"""Class labels, the names that describe them, prompt templates, and the files that list them."""

import csv
import os
import re
import reprlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_CLASSES, MAX_LABEL_LENGTH, MAX_NAMES, MAX_TEMPLATES
from fewclip.runtime.datasets.text_files import at_fault, read_text

_MAX_LINES = MAX_CLASSES * MAX_NAMES
_NUMBERED = re.compile(r"(\d{1,5})(?:[.):]? +|:)(\S.*)")
# A spreadsheet puts no space after a separator. Prose does, except inside a number.
_SEPARATOR = re.compile(r'[,;](?=[^\s\d])|(?<!\d),(?=\d)|;(?=\d)|"[,;]')
# Excel's separator hint, and the fence around a list that was pasted from Markdown.
_WRAPPING = re.compile(r"sep=|```\w*")
_HEADINGS = {"label", "labels", "class", "classes", "class name", "class_name", "category", "name"}
# Space, control characters, the empty Braille cell, and what Unicode has a screen ignore.
INVISIBLE = re.compile(
    r"[\s\0-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    r"\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]*"
)


def clean_label(label: object) -> str:
    """The label in one Unicode form (NFC), without space around it. It must show on a screen."""
    return _clean(label, "label")


def parse_labels(
    labels: Sequence[str] | Mapping[str, str | Sequence[str]] | None,
) -> dict[str, tuple[str, ...]]:
    """Map each label to the names for its prompts. A repeated label is one class with all its names."""
    classes: dict[str, tuple[str, ...]] = {}
    if isinstance(labels, Mapping):
        for label, names in labels.items():
            _add_class(classes, label, [names] if isinstance(names, str) else _items(names, "names"))
    elif labels is not None:
        for item in _items(labels, "labels"):
            _add_class(classes, item, [])
    return classes


def lookalike_labels(new: Iterable[str], known: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs of a `new` label that is not `known`, and the known one that it seems to be, spelt differently.

    They differ only in case, accents, spaces and punctuation between words, a plural or a leading number.
    """
    exact = dict.fromkeys(known)
    spellings = {key: label for label in reversed(exact) for key in _spellings(label)}
    pairs = []
    for label in dict.fromkeys(new):
        others = (spellings[key] for key in _spellings(label) if key in spellings)
        # "1 euro" and "2 euro" are two classes, though both would be "euro" without their numbers.
        other = next((o for o in others if len({*_numbers(o), *_numbers(label)}) < 2), None)
        if other and label not in exact:
            pairs.append((label, other))
    return pairs


def lookalikes_among(labels: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs of a label and an earlier one that it seems to be."""
    seen: dict[str, str] = {}
    pairs = []
    for label in dict.fromkeys(labels):
        pairs += lookalike_labels(
            [label], {seen.setdefault(key, label) for key in _spellings(label)} - {label}
        )
    return pairs


def _numbers(label: str) -> list[int]:
    return [int(number) for number in re.findall(r"^\d{1,9}", label)]


def _spellings(label: str) -> list[str]:
    """Keys that two spellings of one label share. Signs at its end stay, as in A+ and A-."""
    text = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKD", label).casefold())
    text = re.sub(r"^\d+[\s_.:)-]+(?=[^\W\d])|(?<=[^\W\d])\.$", "", text)
    text = re.sub(r"(?<=[^\W\d])[\s_.'’-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])", "", text)
    singulars = (re.sub(plural, end, text) for plural, end in (("s$", ""), ("es$", ""), ("ies$", "y")))
    return [text, *(singular for singular in singulars if singular != text and len(singular) > 2)]


def check_templates(templates: Sequence[str]) -> tuple[str, ...]:
    """The templates, cleaned and without repeats. Each has `{}` where the name goes."""
    checked: dict[str, None] = {}
    for template in _items(templates, "templates"):
        _add_template(checked, template)
    if not checked:
        raise FewclipError("got no templates", 'give at least one, such as "a photo of a {}."')
    return tuple(checked)


def read_labels(path: str | os.PathLike[str], known: Collection[str] = ()) -> dict[str, tuple[str, ...]]:
    """Read a file with a class a line: `label`, or `label<TAB>name<TAB>name`.

    `known` are the labels of the photos and of the bundle, which show whether a number is part of a label.
    """
    classes: dict[str, tuple[str, ...]] = {}
    has_names: dict[int, bool] = {}
    rows = dict(_rows(path))
    for number, cells in zip(rows, _without_indices(list(rows.values()), known), strict=True):
        has_names[number] = len(cells) > 1
        with at_fault(path, number):
            _refuse_ambiguous(cells, first=not classes)
            label, *names = map(_unquote, cells)
            _add_class(classes, label, [name for name in names if name])
    if not classes:
        raise FewclipError(f"{path} lists no classes", "write one label a line")
    first, *others = has_names
    if len(others) > 1 and not has_names[first] and all(has_names[number] for number in others):
        warn(
            f"{path}, line {first}: {next(iter(classes))!r} is the only class without names; "
            "remove the line if it is a title"
        )
    return classes


def read_templates(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """Read a file with a template a line."""
    templates: dict[str, None] = {}
    for number, cells in _rows(path):
        with at_fault(path, number):
            if len(cells) > 1:
                raise FewclipError(f"got {len(cells)} columns", "write one template a line, with no tabs")
            _add_template(templates, _unquote(cells[0]))
    if not templates:
        raise FewclipError(f"{path} lists no templates", 'write one a line, such as "a photo of a {}."')
    return tuple(templates)


def _clean(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise FewclipError(
            f"the {what} {reprlib.repr(value)} is of type {type(value).__name__}", "pass a string"
        )
    text = unicodedata.normalize("NFC", str(value)).strip()
    if INVISIBLE.fullmatch(text):
        raise FewclipError(f"a {what} is empty or invisible", "give it at least one character that shows")
    if len(text) > MAX_LABEL_LENGTH:
        raise FewclipError(
            f"the {what} {reprlib.repr(text)} has {len(text):,} characters, "
            f"past the limit of {MAX_LABEL_LENGTH:,}",
            "shorten it",
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FewclipError(f"the {what} {text!r} is not valid Unicode", "write it again in UTF-8") from None
    return text


def _items(values: object, what: str) -> Iterable[object]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise FewclipError(f"got {reprlib.repr(values)} as the {what}", "pass a list of strings")
    # A set's order changes from run to run, and the order of classes must not.
    return sorted(values, key=str) if isinstance(values, set | frozenset) else values


def _add_class(classes: dict[str, tuple[str, ...]], given: object, names: Iterable[object]) -> None:
    label = clean_label(given)
    cleaned = [_clean(name, "name") for name in names] or [label]
    prompts = [name.replace("_", " ") if name == label else name for name in cleaned]
    if label in classes and set(prompts) <= set(classes[label]):
        warn(f"the label {label!r} is listed more than once; it is one class")
    classes[label] = tuple(dict.fromkeys([*classes.get(label, ()), *prompts]))
    if len(classes[label]) > MAX_NAMES:
        raise FewclipError(f"{label!r} has more than the limit of {MAX_NAMES} names", "keep the best ones")
    if len(classes) > MAX_CLASSES:
        raise FewclipError(f"there are more than the limit of {MAX_CLASSES:,} classes", "merge or drop some")


def _add_template(templates: dict[str, None], given: object) -> None:
    template = _clean(given, "template")
    if "{}" not in template:
        raise FewclipError(
            f"the template {template!r} has no {{}}", 'put it where the name goes, as in "a photo of a {}."'
        )
    templates[template] = None
    if len(templates) > MAX_TEMPLATES:
        raise FewclipError(f"there are more than the limit of {MAX_TEMPLATES:,} templates", "drop some")


def _without_indices(rows: list[list[str]], known: Collection[str]) -> list[list[str]]:
    """Take the line's index off `0 cat`, `1 dog`, as Teachable Machine and Coral write them."""
    if len(rows) > MAX_CLASSES or any(_plain(row[0]) in known for row in rows):
        return rows
    if all(len(row) > 1 and row[0].isdecimal() for row in rows):  # a label and its name, as in 0<TAB>zero
        return [row[1:] for row in rows] if any(_plain(row[1]) in known for row in rows) else rows
    lines = [found for row in rows if (found := _NUMBERED.fullmatch(row[0]))]
    if not lines or len(lines) < len(rows):
        return rows
    numbers, labels = [int(line[1]) for line in lines], [line[2] for line in lines]
    # Coral's lists skip an index here and there, and ImageNet's repeats a name. Sizes, such as 0 mm and
    # 1 mm or 1 euro and 2 euros, repeat most of theirs.
    counts = numbers[0] <= 1 and numbers == sorted(set(numbers)) and numbers[-1] <= 1.2 * len(numbers)
    differ = len({label.casefold().removesuffix("s") for label in labels}) > 0.9 * len(labels)
    if (counts and differ and len(rows) > numbers[0]) or any(_plain(label) in known for label in labels):
        return [[label, *row[1:]] for label, row in zip(labels, rows, strict=True)]
    return rows


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip('"'))


def _refuse_ambiguous(cells: list[str], first: bool) -> None:
    label = cells[0]
    if first and label.lower() in _HEADINGS:
        cause, remedy = "a column heading", "remove the line"
    elif label.startswith("# "):
        cause, remedy = "a comment", "remove the line"
    elif len(cells) == 1 and _unquote(label) == label and _SEPARATOR.search(label):
        cause, remedy = "several columns", "put tabs between a label and its names"
    else:
        return
    raise FewclipError(
        f"{label[:80]!r} looks like {cause}", f"{remedy}, or put it in double quotes if it is a label"
    )


def _unquote(cell: str) -> str:
    """A cell is unquoted alone, as a whole line's reader would take the quotes out of `"Big Ben" tower`."""
    if not cell.startswith('"') or len(cell) > 2 * MAX_LABEL_LENGTH + 2:  # too long even with quotes doubled
        return cell
    if cell.count('"') % 2:
        raise FewclipError(
            f"{cell[:80]!r} opens a quote and does not close it", "take any line break or tab out of the cell"
        )
    try:
        return next(csv.reader([cell], csv.excel_tab, strict=True))[0]
    except csv.Error:
        return cell


def _rows(path: str | os.PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    """Each line that holds anything: its number, and its cells without the empty ones at either end."""
    lines = re.split(r"\r\n|\r|\n", read_text(path), maxsplit=_MAX_LINES)
    if len(lines) > _MAX_LINES:
        raise FewclipError(f"{path} is past the limit of {_MAX_LINES:,} lines", "pass a shorter list")
    for number, line in enumerate(lines, 1):
        # Files that were joined have a byte-order mark on later lines too.
        line = line.lstrip("\ufeff").replace("\xa0", " ").strip().rstrip(",; \t")
        if line and not _WRAPPING.fullmatch(line):
            yield number, [cell.strip() for cell in line.split("\t")]
