"""Which page belongs to which visitor, and when a visitor and their files go."""

import shutil
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from fewclip.demo.limits import LINGER_SECONDS, MAX_VISITORS
from fewclip.demo.work.desk import Note
from fewclip.demo.work.source import Source
from fewclip.demo.work.visitor import Visitor
from fewclip.runtime import FewclipError


@dataclass
class _Stay:
    visitor: Visitor
    session: str  # Gradio's, which says when the page has gone
    present: bool = True
    copied: bool = False  # whether a later page carries its work on
    seen: float = field(default_factory=time.monotonic)


class Visitors:
    """Each load of the page is a new visitor, who starts from a copy of the tab's last one.

    A browser tells a reload from a duplicated tab in no way, and a copy is right for both.
    """

    def __init__(self, source: Source, scratch: Path) -> None:
        self._source, self._scratch = source, scratch
        self._stays: dict[str, _Stay] = {}
        self._lock = threading.RLock()

    def arrive(self, earlier: str | None, session: str) -> str:
        """The new visitor's token. `earlier` is the one that the tab had before, if any."""
        with self._lock:
            before = self._stays.get(earlier or "")
            if before:
                before.copied = True
            self._make_room()
            visitor = Visitor(self._source, self._scratch, before.visitor if before else None)
            if earlier and not before:
                visitor.notes.append(Note("The demo no longer has this tab's earlier work.", "warning"))
            self._stays[token := token_hex(16)] = _Stay(visitor, session)
            return token

    def _make_room(self) -> None:
        if len(self._stays) < MAX_VISITORS:
            return
        if not (absent := {token: stay for token, stay in self._stays.items() if not stay.present}):
            raise FewclipError(f"the demo has its limit of {MAX_VISITORS} visitors", "reload the page later")
        self._drop(min(absent, key=lambda token: (not absent[token].copied, absent[token].seen)))

    def get(self, token: str) -> Visitor | None:
        with self._lock:
            if (stay := self._stays.get(token)) is None:
                return None
            stay.seen = time.monotonic()
            return stay.visitor

    def leave(self, session: str) -> None:
        with self._lock:
            for stay in self._stays.values():
                if stay.session == session:
                    stay.present, stay.seen = False, time.monotonic()
                    stay.visitor.stop_jobs()
                    shutil.rmtree(stay.visitor.downloads, ignore_errors=True)

    def _drop(self, token: str) -> None:
        shutil.rmtree(self._stays.pop(token).visitor.downloads, ignore_errors=True)

    def sweep(self, now: float) -> None:
        with self._lock:
            for token, stay in list(self._stays.items()):
                if not stay.present and now - stay.seen > LINGER_SECONDS:
                    self._drop(token)
