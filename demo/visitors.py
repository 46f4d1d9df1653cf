"""Which page belongs to which visitor, and when a visitor and their files go."""

import shutil
import tempfile
import threading
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from fewclip.demo.limits import LINGER_SECONDS, MAX_VISITORS
from fewclip.demo.visitor import Source, Visitor
from fewclip.runtime import FewclipError


@dataclass
class _Stay:
    visitor: Visitor
    folder: Path  # its name cannot be guessed, which keeps a download to its visitor
    session: str = ""
    present: bool = True
    seen: float = field(default_factory=time.monotonic)


class Visitors:
    """A browser tab keeps a token across reloads. Gradio gives each load of the page a new session."""

    def __init__(self, source: Source, scratch: Path) -> None:
        self.source, self._scratch = source, scratch
        self._stays: dict[str, _Stay] = {}
        self._lock = threading.RLock()

    def arrive(self, token: str, session: str) -> None:
        with self._lock:
            if token not in self._stays:
                self._make_room()
                self._stays[token] = _Stay(Visitor(self.source), self._scratch / token_hex(16))
            stay = self._stays[token]
            if stay.session != session:
                stay.visitor.forget_photo()  # the new page does not show it
            stay.session, stay.present = session, True

    def _make_room(self) -> None:
        if len(self._stays) < MAX_VISITORS:
            return
        if not (absent := [token for token, stay in self._stays.items() if not stay.present]):
            raise FewclipError(f"the demo has its limit of {MAX_VISITORS} visitors", "reload the page later")
        self._drop(min(absent, key=lambda token: self._stays[token].seen))

    def _stay(self, session: str) -> _Stay:
        with self._lock:
            for stay in self._stays.values():
                if stay.session == session:
                    stay.seen = time.monotonic()
                    return stay
        raise FewclipError("this page has expired, or is open in another tab", "reload it")

    def __getitem__(self, session: str) -> Visitor:
        return self._stay(session).visitor

    def leave(self, session: str) -> None:
        with self._lock:
            for stay in self._stays.values():
                if stay.session == session:
                    stay.present, stay.seen = False, time.monotonic()
                    stay.visitor.cancel.set()
                    shutil.rmtree(stay.folder, ignore_errors=True)

    def _drop(self, token: str) -> None:
        shutil.rmtree(self._stays.pop(token).folder, ignore_errors=True)

    def sweep(self, now: float) -> None:
        with self._lock:
            for token, stay in list(self._stays.items()):
                if not stay.present and now - stay.seen > LINGER_SECONDS:
                    self._drop(token)

    def pack(self, session: str, slim: bool) -> Path:
        """The visitor's bundle as a zip, in place of their last one."""
        stay = self._stay(session)
        if not stay.visitor.classifier.labels:
            raise FewclipError("there are no classes to download", "add some under Teach")
        target = stay.folder / token_hex(4) / ("classifier-slim.zip" if slim else "classifier.zip")
        shutil.rmtree(stay.folder, ignore_errors=True)
        try:
            target.parent.mkdir(parents=True)
            with tempfile.TemporaryDirectory(dir=self._scratch) as unpacked:
                stay.visitor.classifier.save(Path(unpacked, "classifier"), slim)
                with zipfile.ZipFile(target, "w") as archive:  # not deflated: weights hardly shrink
                    for path in sorted(Path(unpacked).rglob("*")):
                        archive.write(path, path.relative_to(unpacked))
        except OSError as error:
            shutil.rmtree(stay.folder, ignore_errors=True)
            raise FewclipError(f"cannot pack the bundle ({error.strerror})", "free some space") from error
        return target
