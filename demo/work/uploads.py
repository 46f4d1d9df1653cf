"""The files of an upload that were left out, and a chosen folder as the runtime would read it."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from fewclip.demo.photos import Photo
from fewclip.demo.work.actions import action
from fewclip.demo.work.feedback import listening
from fewclip.runtime import FewclipError

MAX_UPLOAD_MB = 30
MAX_LISTED = 20_000  # files in a chosen folder, photos or not


class Uploads:
    """Every file that the page announces is either taken, or listed here with the reason why not."""

    def __init__(self, earlier: "Uploads | None" = None) -> None:
        self.expected: list[str] = list(earlier.expected) if earlier else []
        self.left_out: list[tuple[str, str]] = list(earlier.left_out) if earlier else []
        self.end_upload("the page was reloaded before it was sent")

    @action
    def expect(self, names: list[str]) -> None:
        self.expected += names

    @action
    def account_for(self, name: str, reason: str | None = None) -> None:
        """A file has been taken or, with a `reason`, left out."""
        if name in self.expected:
            self.expected.remove(name)
        if reason:
            self.left_out.append((name, reason.removeprefix(f"{name} ").removeprefix("is ")))

    @action
    def end_upload(self, reason: str) -> None:
        """`reason` is for the files that never came."""
        self.left_out += [(name, reason) for name in self.expected]
        self.expected = []

    @action
    def dismiss_left_out(self) -> None:
        self.left_out = []


@contextmanager
def laid_out(files: Iterable[Photo], scratch: Path) -> Iterator[tuple[Path, dict[object, str]]]:
    """A copy of a folder on the visitor's machine, from files that are named by their paths in it.

    Yields the folder, and each file's name by its path here.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        top, names = Path(temporary).resolve(), dict[object, str]()
        try:
            for file in files:
                path = top.joinpath(*PurePosixPath(file.name).parts)
                if top not in path.resolve().parents or ".." in path.parts:
                    raise FewclipError(f"{file.name} lies outside the chosen folder", "rename it")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file)
                names[path] = file.name
            if not 0 < len(names) <= MAX_LISTED:
                raise FewclipError(f"that folder holds {len(names):,} files", f"choose 1 to {MAX_LISTED:,}")
            with listening([]):  # its warnings name a few of the files left out, and the page names them all
                yield next(top.iterdir()), names
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise FewclipError(f"that folder cannot be listed ({reason})", "add its photos") from error
        except FewclipError as error:  # the visitor knows the folder by its own name
            raise FewclipError(str(error).replace(f"{top}{os.sep}", "")) from error
