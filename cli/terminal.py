"""Print users' text as text: no escape code acts on the terminal, and no cell becomes a formula."""

import csv
import io
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from fewclip.base.errors import FewclipError

if TYPE_CHECKING:
    from fewclip.runtime.answers import Result
    from fewclip.runtime.model import Model

# Control characters, line separators, and the marks that reverse the direction of what follows.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Where a formula could start: at a cell's start, or where a spreadsheet that splits on ; or | would see one.
_FORMULA = re.compile(r"""(?:^|(?<=[;|]))(?=[\s"]*[=+\-@＝＋－＠])""")
_PATH_KEYS = ("path", "source", "saved", "to")
_REPEATS = 5  # warnings about the range; a folder of frames would give one for each


def plain(text: object) -> str:
    """The text with its control characters written as escapes."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def _write(line: str, stream: TextIO | None) -> None:
    if stream is None:  # it was closed before the command began
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants, and Typer ends quietly
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again on its way out
        raise FewclipError(f"cannot write the output ({error.strerror})", "send it elsewhere") from error


def show(*cells: object) -> None:
    """A result, with tabs between its cells."""
    _write("\t".join(map(plain, cells)), sys.stdout)


def note(message: str) -> None:
    """Progress, a warning or an error, on stderr."""
    _write(plain(message), sys.stderr)


def show_json(value: object) -> None:
    """A byte of a file's name that is no text comes as a lone surrogate, which Python opens as that byte."""
    line = json.dumps(value)
    _write(json.dumps(json.loads(line, object_hook=_real_paths)) if r"\\udc" in line else line, sys.stdout)


def _real_paths(record: dict[str, object]) -> dict[str, object]:
    from fewclip.runtime.images.image import path_of

    return {k: path_of(v) if k in _PATH_KEYS and isinstance(v, str) else v for k, v in record.items()}


def _cell(value: object) -> object:
    """A spreadsheet shows a cell that starts with an apostrophe as text."""
    return plain(_FORMULA.sub("'", value)) if isinstance(value, str) else value


def show_csv(cells: Iterable[object]) -> None:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(_cell, cells))
    _write(line.getvalue(), sys.stdout)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns that line up, however wide their characters are."""
    from rich.cells import cell_len

    lines = [list(map(plain, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        show("  ".join(c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True)).rstrip())


def show_result(result: "Result", as_json: bool) -> None:
    """A report or an explanation."""
    if as_json:
        show_json(result.as_json())
        return
    for part in result.as_text():
        if isinstance(part, str):
            show(part)
        elif rows := part.rows[: part.most]:
            show()
            show(part.title + f" (the first {len(rows)} of {len(part.rows)})" * (len(rows) < len(part.rows)))
            show_table(part.header, rows)


def note_saved(path: object, model: "Model") -> None:
    """What a bundle holds, now that it has been written."""
    note(f"saved {path}: {model.summary()}")


def save_text(path: Path, text: str) -> None:
    """Write a result that goes to a file, whole or not at all."""
    from fewclip.runtime.bundle.folder_store import write_file

    write_file(path, text.encode("utf-8", "backslashreplace"))
    note(f"saved {path}")


def warning_printer() -> Callable[..., None]:
    """A `warnings.showwarning` that prints one line, once, and only the first few about the range."""
    seen: set[str] = set()
    counts: Counter[str | None] = Counter()

    def show_warning(message: object, *_: object) -> None:
        line, setting = f"warning: {message}", getattr(message, "setting", None)
        if setting == "range" and counts[setting] >= _REPEATS:
            line = "warning: more images have such a warning about their range"
        if line not in seen:
            seen.add(line)
            counts[setting] += 1
            note(line)

    return show_warning


@contextmanager
def progress_bars(beside_results: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """A progress callback that draws a bar for each stage, if stderr is a terminal.

    `beside_results` draws none if they scroll by on the terminal, and so show the progress themselves.
    """
    if not (sys.stderr and sys.stderr.isatty()) or (beside_results and sys.stdout and sys.stdout.isatty()):
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done, total=total)

        yield update
