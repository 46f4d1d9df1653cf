"""The photos that a camera writes into a folder, each once it is whole.

The folder is polled, because a network share sends no events. Where Linux does send them, each photo is also
read as it is closed, which saves those that the camera overwrites before their turn.
"""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, NamedTuple

import xxhash
from PIL import Image

from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_FILE_BYTES
from fewclip.runtime.datasets.file_tree import has_photo_extension, is_passed_over
from fewclip.runtime.images.image import NamedBytes, source_name

POLL = 0.05  # seconds between looks; a shorter time answers sooner and idles at more CPU
SETTLE = 0.05  # seconds without a change, after which a file is tried
#: Windows sets a file's length before it copies, and a BMP that is still half zeros decodes. So a file
#: that ends in zeros waits longer.
SETTLE_ZEROS = 1.0
PATIENCE = 10.0  # seconds without a change, after which a file that does not decode counts as damaged
HELD = 128 << 20  # bytes of photos that were read as they were closed, and wait for their turn
_RECHECKED = 1000  # answered files that each look checks for new content, which keeps large folders quick
_TAIL = 64


class Stamp(NamedTuple):
    """What tells one version of a file from the next."""

    modified: float
    size: int


@dataclass
class _Waiting:
    stamp: Stamp
    after: float  # it was written no sooner
    since: float  # when it was first seen with this stamp
    needs: float  # the seconds that it has to stay so before its next try


@dataclass
class Photo:
    """One version of a file."""

    path: Path
    stamp: Stamp
    content: bytes
    after: float  # by `time.monotonic`; it was written no sooner
    closings: int = 0  # of the file, since the version before
    decoded: Image.Image | FewclipError | None = None  # once its turn has come

    @property
    def missed(self) -> int:
        """The versions before it that were overwritten unread."""
        return max(0, self.closings - 1)

    @property
    def id(self) -> str:
        """The same after a restart, and another for each version."""
        place = ascii((str(self.path.absolute()), self.stamp))
        return xxhash.xxh3_64_hexdigest(place.encode() + self.content)

    def image(self) -> bytes | Path:
        """A file that gave no content is left to the image reader, which says why."""
        return NamedBytes(self.content, str(self.path)) if self.content else self.path

    def as_file(self) -> tuple[str, bytes]:
        """Its suffix and content."""
        return self.path.suffix, self.content


Decode = Callable[[Photo], Image.Image]


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (paths stay strings, as there may be 100,000 at each look)
    except OSError:
        return None
    return Stamp(status.st_mtime, status.st_size)


def _read(name: str, after: float, most: int) -> Photo | None:
    """None if the file has gone, or changes meanwhile. Past `most` bytes it is left unread."""
    stamp, content = _stamp(name), b""
    if stamp and 0 < stamp.size <= most:  # a pipe has no size, and opening it would wait for a writer
        with suppress(OSError):
            content = Path(name).read_bytes()
    return Photo(Path(name), stamp, content, after) if stamp and _stamp(name) == stamp else None


def _decodes(photo: Photo, decode: Decode) -> bool:
    try:
        photo.decoded = decode(photo)
    except FewclipError as error:
        photo.decoded = error
    return not isinstance(photo.decoded, FewclipError)


def _stillness_needed(content: bytes) -> float:
    """How long a file has to stay the same, judged by its end."""
    if len(content) < _TAIL or any(content[-_TAIL:]):
        return SETTLE
    if not content.startswith(b"\xff\xd8"):
        return SETTLE_ZEROS
    has_end_marker = content.rfind(b"\xff\xd9") > content.rfind(b"\xff\xda")  # after the last scan
    return SETTLE if has_end_marker else PATIENCE


class _Versions:
    """Each file's versions that have been read and not yet answered, with a count of the others."""

    def __init__(self) -> None:
        self._lock, self._folders = threading.Lock(), dict[int, str]()
        self._photos: dict[str, list[Photo]] = {}
        self._closings, self._held = Counter[str](), 0  # the closings that no photo stands for yet
        self._inotify: Any = None

    def listen(self, ended: threading.Event) -> None:
        """Past the system's limit on listeners or on folders, polling is still there."""
        if sys.platform == "linux":
            from inotify_simple import INotify, flags

            # Linux joins like events that follow each other, so closings are counted with writes between.
            self._whole, self._between = flags.CLOSE_WRITE | flags.MOVED_TO, flags.MODIFY
            with suppress(OSError):
                self._inotify = INotify()
                threading.Thread(target=self._catch, args=[ended], name="fewclip-folder", daemon=True).start()

    def follow(self, folder: str) -> None:
        if self._inotify:
            with suppress(OSError):
                self._folders[self._inotify.add_watch(folder, self._whole | self._between)] = folder

    def _catch(self, ended: threading.Event) -> None:
        with self._inotify:
            while not ended.is_set():
                closed = Counter(
                    os.path.join(self._folders[event.wd], event.name)  # noqa: PTH118
                    for event in self._inotify.read(timeout=100)
                    if event.mask & self._whole and event.wd in self._folders
                    if has_photo_extension(event.name) and not is_passed_over(event.name)
                )
                for name, count in closed.items():
                    self.capture(name, monotonic(), count)

    def capture(self, name: str, after: float, closings: int = 0) -> None:
        """Read the file as it is now, if there is room."""
        with self._lock:
            self._closings[name] += closings
            if (photo := _read(name, after, HELD - self._held)) and photo.content:
                self._add(name, photo)

    def _add(self, name: str, photo: Photo) -> None:
        photos, photo.closings = self._photos.setdefault(name, []), self._closings.pop(name, 0)
        if photos and photo.content.startswith((last := photos[-1]).content):  # read twice, or written on
            photo.closings += last.closings if photo.content == last.content else last.missed
            photo.after, self._held = last.after, self._held - len(photos.pop().content)
        photos.append(photo)
        self._held += len(photo.content)

    def count_missed(self, name: str, count: int) -> None:
        with self._lock:
            self._closings[name] += count

    def take(self, name: str, settled: _Waiting | None) -> tuple[list[Photo], Photo | None]:
        """The overwritten versions, oldest first, and the file itself if it is still as it `settled`."""
        with self._lock:
            newest = _read(name, settled.after, MAX_FILE_BYTES) if settled else None
            if settled and newest and newest.stamp == settled.stamp:
                self._add(name, newest)
            else:
                newest = None
            photos = self._photos.pop(name, [])
            self._held -= sum(len(photo.content) for photo in photos)
            if photos and not newest:  # the last may still be written on
                self._photos[name], self._held = photos[-1:], self._held + len(photos[-1].content)
            return photos[:-1], newest

    def forget(self, name: str) -> None:
        with self._lock:
            self._closings.pop(name, 0)
            self._held -= sum(len(photo.content) for photo in self._photos.pop(name, []))

    def names(self) -> set[str]:
        with self._lock:
            return {*self._photos, *self._closings}


class CameraFolder:
    """Folders below it count too, but for those in `ignored`. A file that is written anew counts again.

    `answered` holds the files that have had their turn, and `news` what has changed in it since the caller
    last emptied `news`, with None for a file that has gone. Their keys are relative to the folder.
    """

    def __init__(self, folder: Path, ignored: Collection[Path], answered: dict[str, Any]) -> None:
        self._folder, self._ignored = folder, {path.resolve() for path in ignored}
        self._top = os.path.join(folder, "")  # noqa: PTH118
        self._answered = {self._top + name: Stamp(*stamp) for name, stamp in answered.items()}
        self._waiting: dict[str, _Waiting] = {}
        self._versions, self._looks, self._looked = _Versions(), 0, 0.0
        self.news: dict[str, Stamp | None] = {}
        self._list()  # a folder that cannot be listed is refused now

    def pass_over_present(self) -> None:
        """Count every photo that is there now as answered."""
        for name in self._list():
            self._mark(name, _stamp(name))

    def _mark(self, name: str, stamp: Stamp | None) -> None:
        self.news[name.removeprefix(self._top)] = stamp
        if stamp:
            self._answered[name] = stamp
        else:
            self._answered.pop(name, None)

    def _list(self) -> set[str]:
        photos, top = set(), str(self._folder)
        folders = [top]
        for folder in folders:
            self._versions.follow(folder)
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
        start, closed, present = monotonic(), self._versions.names(), self._list()
        if present:  # a share that has dropped out looks empty, and its photos are not new when it is back
            for path in self._answered.keys() - present:
                self._mark(path, None)
        self._looks, turns = self._looks + 1, len(self._answered) // _RECHECKED + 1
        rechecked = list(self._answered)[self._looks % turns :: turns]
        earlier, self._waiting = self._waiting, {}
        for path in {*(present - self._answered.keys()), *rechecked, *earlier, *closed}:
            stamp, waiting = _stamp(path), earlier.get(path)
            if not stamp or stamp == self._answered.get(path):
                self._versions.forget(path)
            elif waiting and waiting.stamp == stamp:
                self._waiting[path] = waiting
            else:
                self._waiting[path] = _Waiting(stamp, self._looked, start, SETTLE)
                if waiting and stamp.size <= waiting.stamp.size:  # it is overwritten faster than it settles
                    self._versions.capture(path, self._looked)
        self._looked = start

    def _turn_of(self, name: str, decode: Decode) -> Iterator[Photo]:
        """The file's overwritten versions, and then the file itself if it is whole."""
        waiting = self._waiting[name]
        still = monotonic() - waiting.since
        overwritten, photo = self._versions.take(name, waiting if still >= waiting.needs else None)
        for old in overwritten:
            if _stillness_needed(old.content) > SETTLE or old.stamp == self._answered.get(name):
                self._versions.count_missed(name, old.missed)
            elif _decodes(old, decode):
                yield old
            else:
                self._versions.count_missed(name, old.missed + 1)
        if photo is None:
            return
        waiting.needs = _stillness_needed(photo.content)
        if waiting.needs == PATIENCE or still < waiting.needs:  # a decoder would take the zeros for picture
            photo.decoded = FewclipError(f"{source_name(name)} is cut short", "write it again")
        elif not _decodes(photo, decode):
            waiting.needs = PATIENCE
        if still < waiting.needs:
            self._versions.count_missed(name, photo.missed)
        else:
            self._mark(name, self._waiting.pop(name).stamp)
            yield photo

    def arrivals(self, decode: Decode, stop: threading.Event) -> Iterator[Photo | FewclipError | None]:
        """Until `stop` is set, oldest first. Each look at the folder gives None, or its error, before them.

        Decoding is the test of wholeness, so `decode` is called here, and again if the file grows.
        """
        pause, ended = 0.0, threading.Event()
        self._versions.listen(ended)
        try:
            while not stop.wait(pause):
                start, failure = thread_time(), None
                try:
                    self._look()
                except FewclipError as error:
                    failure = error
                pause = max(POLL, 3 * (thread_time() - start))  # a huge folder takes a quarter of a core
                yield failure
                for _, name in sorted((file.stamp.modified, name) for name, file in self._waiting.items()):
                    if not stop.is_set():
                        yield from self._turn_of(name, decode)
        finally:
            ended.set()
