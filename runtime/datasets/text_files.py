"""Read a text file of the user's, within a limit, and say on which line a fault lies."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError, first_line, warn
from fewclip.base.limits import MAX_LIST_FILE_BYTES

MAX_DATA_SET_BYTES = 2**28  # A table or a COCO file: a million rows of 250 bytes.


def read_text(path: str | os.PathLike[str], limit: int = MAX_LIST_FILE_BYTES, legacy: bool = False) -> str:
    """UTF-8, or UTF-16 with its mark. With `legacy`, a Western code page is read too, with a warning."""
    from ftfy import guess_bytes

    try:
        with Path(path).open("rb") as file:
            # A read allots all that it is asked for. A pipe has no length.
            length = os.fstat(file.fileno()).st_size or limit
            data = file.read(length + 1) if length <= limit else None
    except OSError as error:
        raise FewclipError(f"{path} cannot be read ({error.strerror})", "pass a text file") from error
    if data is None or len(data) > limit:
        raise FewclipError(f"{path} is past the limit of {limit:,} bytes", "pass a shorter list")
    not_text = FewclipError(f"{path} is not UTF-8 text", "save it as plain text in UTF-8")
    try:
        text, encoding = guess_bytes(data)
    except UnicodeError:
        raise not_text from None
    # Nothing says which legacy code page a file is in, and a wrong guess must not rename classes in silence.
    if "\0" in text or not (legacy or encoding.startswith("utf")):
        raise not_text
    if not encoding.startswith("utf"):
        warn(
            f"{path} is not UTF-8, and was read as {encoding.removeprefix('sloppy-')}; "
            'if a label comes out wrong, save it as "CSV UTF-8"'
        )
    return text.removeprefix("\ufeff")


def read_lines(path: Path) -> list[str]:
    """Those that hold anything, without the space around them."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_DATA_SET_BYTES))
    except (ValueError, RecursionError) as error:
        raise FewclipError(f"{path} is not JSON ({first_line(error)})", "export it again") from None


def ends_of(path: Path) -> str:
    """A file's start and end, by which to tell its format. All of it may take a minute to parse."""
    try:
        with path.open("rb") as file:
            start = file.read(2**16)
            file.seek(max(len(start), file.seek(0, os.SEEK_END) - 2**16))
            return (start + file.read()).replace(b"\0", b"").decode(errors="ignore")
    except OSError:
        return ""


@contextmanager
def at_fault(path: str | os.PathLike[str], line: int | None = None) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    place = f"{path}, line {line}" if line else str(path)
    try:
        yield
    except FewclipError as error:
        named = error.problem.startswith(f"{path} ")
        raise FewclipError(error.problem if named else f"{place}: {error.problem}", error.remedy) from None
    except KeyError as error:
        raise FewclipError(f"{place} has an entry without {error}", "export it again") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError, IndexError, SyntaxError) as error:
        raise FewclipError(
            f"{place} has an entry of the wrong kind ({first_line(error)})", "correct it, or export it again"
        ) from None
