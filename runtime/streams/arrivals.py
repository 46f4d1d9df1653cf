"""The photos that a camera writes into a folder, each once it is whole.

The folder is polled, because a network share sends no events.
"""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, thread_time
from typing import Generic, NamedTuple, TypeVar

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.datasets.file_tree import has_photo_extension, is_passed_over
from fewclip.runtime.images.image import source_name

T = TypeVar("T")
POLL = 0.05  # seconds between looks; a shorter time answers sooner and idles at more CPU
SETTLE = 0.05  # seconds without a change, after which a file is tried
#: Windows sets a file's length before it copies, and a BMP that is still half zeros decodes. So a file
#: that ends in zeros waits longer.
SETTLE_ZEROS = 1.0
PATIENCE = 10.0  # seconds without a change, after which a file that does not decode counts as damaged
_RECHECKED = 1000  # answered files that each look checks for new content, which keeps large folders quick
_TAIL = 64


class _Stamp(NamedTuple):
    modified: float
    size: int


@dataclass
class _Waiting:
    stamp: _Stamp
    since: float  # when it was first seen with this stamp
    needs: float  # the seconds that it has to stay so before its next try


@dataclass(frozen=True)
class Arrival(Generic[T]):
    """A photo with its answer, or with the reason why it has none."""

    path: Path
    time: float  # when it was last written, in seconds since 1970
    answer: T | FewclipError


def _stamp(path: str) -> _Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (paths stay strings, as there may be 100,000 at each look)
    except OSError:
        return None
    return _Stamp(status.st_mtime, status.st_size)


def _stillness_needed(path: Path, size: int) -> float:
    """How long a file has to stay the same, judged by its end."""
    if size < _TAIL:  # which a pipe is, too: opening it would wait for a writer
        return SETTLE
    with suppress(OSError), path.open("rb") as file:  # the decoder will name what cannot be read
        is_jpeg = file.read(2) == b"\xff\xd8"
        file.seek(size - _TAIL)
        if any(file.read(_TAIL)):
            return SETTLE
        if not is_jpeg:
            return SETTLE_ZEROS
        file.seek(0)
        content = file.read()
        if content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda"):  # no end marker after the last scan
            return PATIENCE
    return SETTLE


class CameraFolder:
    """Folders below it count too, but for those in `ignored`. A file that is written anew counts again."""

    def __init__(self, folder: Path, ignored: Collection[Path], new_only: bool) -> None:
        self._folder, self._ignored = folder, {path.resolve() for path in ignored}
        self._answered: dict[str, _Stamp | None] = {}
        self._waiting: dict[str, _Waiting] = {}
        self._looks = 0
        present = self._list()  # a folder that cannot be listed is refused now
        if new_only:
            self._answered = {path: _stamp(path) for path in present}

    def _list(self) -> set[str]:
        photos, top = set(), str(self._folder)
        folders = [top]
        for folder in folders:
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if entry.path in self._answered:
                            photos.add(entry.path)
                        elif is_passed_over(entry.name):
                            pass
                        elif entry.is_dir(follow_symlinks=False):
                            folders += [entry.path] * (Path(entry).resolve() not in self._ignored)
                        elif has_photo_extension(entry.name):
                            photos.add(entry.path)
            except OSError as error:
                if folder == top or not isinstance(error, FileNotFoundError):
                    self._unlisted(folder, error)
        return photos

    def _unlisted(self, folder: str, error: OSError) -> None:
        problem = f"cannot list {source_name(folder)} ({error.strerror})"
        if folder == str(self._folder):
            raise FewclipError(problem, "check that it is there, and its permissions") from error
        warn(f"{problem}, so its photos get no answer; check its permissions")

    def _look(self) -> None:
        """Bring what waits up to date with the folder."""
        present, now = self._list(), monotonic()
        if present:  # a share that has dropped out looks empty, and its photos are not new when it is back
            for path in self._answered.keys() - present:
                del self._answered[path]
        self._looks, turns = self._looks + 1, len(self._answered) // _RECHECKED + 1
        rechecked = list(self._answered)[self._looks % turns :: turns]
        earlier, self._waiting = self._waiting, {}
        for path in {*(present - self._answered.keys()), *rechecked, *earlier}:
            if (stamp := _stamp(path)) and stamp != self._answered.get(path):
                same = path in earlier and earlier[path].stamp == stamp
                self._waiting[path] = earlier[path] if same else _Waiting(stamp, now, SETTLE)

    def _try(self, name: str, answer: Callable[[Path], T | FewclipError]) -> Arrival[T] | None:
        """None if the file may not be whole yet."""
        waiting, path = self._waiting[name], Path(name)
        still = monotonic() - waiting.since
        if still < waiting.needs or _stamp(name) != waiting.stamp:
            return None
        waiting.needs = _stillness_needed(path, waiting.stamp.size)
        if still < waiting.needs:
            return None
        if waiting.needs == PATIENCE:  # a decoder would take the zeros for picture
            result: T | FewclipError = FewclipError(f"{source_name(path)} is cut short", "write it again")
        else:
            result = answer(path)
        if _stamp(name) != waiting.stamp or (isinstance(result, FewclipError) and still < PATIENCE):
            waiting.needs = PATIENCE
            return None
        self._answered[name] = self._waiting.pop(name).stamp
        return Arrival(path, waiting.stamp.modified, result)

    def arrivals(
        self, answer: Callable[[Path], T | FewclipError], stop: threading.Event
    ) -> Iterator[Arrival[T] | FewclipError | None]:
        """Until `stop` is set, oldest first. Each look at the folder gives None, or its error, before them.

        Decoding is the test of wholeness, so `answer` is called here, and again if the file grows.
        """
        pause = 0.0
        while not stop.wait(pause):
            start, failure = thread_time(), None
            try:
                self._look()
            except FewclipError as error:
                failure = error
            pause = max(POLL, 3 * (thread_time() - start))  # a huge folder takes a quarter of a core
            yield failure
            for name in sorted(self._waiting, key=lambda name: (self._waiting[name].stamp.modified, name)):
                if not stop.is_set() and (arrival := self._try(name, answer)):
                    yield arrival
