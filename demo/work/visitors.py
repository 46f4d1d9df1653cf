"""A visitor's work of every kind, which page belongs to which visitor, and when they and their files go."""

import shutil
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import Any

from fewclip.demo.limits import LINGER_SECONDS, MAX_VISITORS
from fewclip.demo.work import downloads
from fewclip.demo.work.actions import action, call
from fewclip.demo.work.class_desk import ClassDesk
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.document import Question
from fewclip.demo.work.feedback import Note, for_the_page
from fewclip.demo.work.object_desk import ObjectDesk
from fewclip.demo.work.part_desk import PartDesk
from fewclip.demo.work.uploads import Uploads
from fewclip.demo.work.values import Screen, Source
from fewclip.runtime import FewclipError

DESKS: dict[str, type[Desk[Any]]] = {desk.kind: desk for desk in (ClassDesk, PartDesk, ObjectDesk)}


class Visitor:
    """Its requests hold `turn`. With an `earlier` visitor, it starts from a copy of that one's work."""

    def __init__(self, source: Source, scratch: Path, earlier: "Visitor | None" = None) -> None:
        self.turn = threading.Lock()
        self.screen: Screen = Screen()
        if earlier:
            self.screen = Screen(earlier.screen.photo, Uploads(earlier.screen.uploads))
        self.downloads = scratch / "downloads" / token_hex(16)  # no one else can guess its name
        self.kind: str = earlier.kind if earlier else source.kind
        self.desks: dict[str, Desk[Any]] = {}
        self._unavailable: dict[str, str] = {}  # why this encoder cannot do a kind of work
        for kind, desk in DESKS.items():
            try:
                if earlier and kind in earlier.desks:
                    self._carry_on(earlier.desks[kind])
                else:
                    self.desks[kind] = desk(source, scratch, self.screen)
            except FewclipError as error:
                self._unavailable[kind] = str(error)

    def _carry_on(self, earlier: Desk[Any]) -> None:
        desk = self.desks[earlier.kind] = earlier.copy_for(self.screen)
        if "training" in earlier.jobs:
            desk.say("A training does not carry over to a new page; start it again.", warning=True)
        try:
            desk.look_for_changes()
        except FewclipError as error:
            desk.say(for_the_page(error), warning=True)

    @property
    def desk(self) -> Desk[Any]:
        """That of the present kind of work."""
        if self.kind not in self.desks:
            raise FewclipError(self._unavailable[self.kind])
        return self.desks[self.kind]

    @property
    def busy(self) -> bool:
        """Whether a job has news to come."""
        jobs = [item for desk in self.desks.values() for item in desk.jobs.items()]
        return any(job.running or name == "training" for name, job in jobs)

    @property
    def unsaved(self) -> bool:
        return any(desk.unsaved or "training" in desk.jobs for desk in self.desks.values())

    def stop_jobs(self) -> None:
        for job in [job for desk in self.desks.values() for job in desk.jobs.values()]:
            job.meter.cancelled |= job.running

    @action
    def save(self) -> Path | None:
        """To the bundle's folder if there is one, and otherwise as the fullest download."""
        if self.desk.bundle and self.desk.can_save:
            self.desk.save_bundle(self.desk.bundle)
            return None
        return self.download(next(iter(downloads.choices(self.desk))))

    @action
    def download(self, choice: str) -> Path:
        """A page cannot know whether its download was kept, so only the visitor can call the work saved."""
        desk, path = self.desk, downloads.pack_bundle(self.desk, choice, self.downloads)
        is_home = choice == next(iter(downloads.choices(desk))) and not desk.can_save
        if desk.report_bundle(f"Packed {path.name}") and is_home and desk.unsaved:
            answers = {"Yes, I have it": call(desk.mark_saved), "No": call(desk.dismiss)}
            desk.question = Question(f"Has your browser saved {path.name}?", answers)
        return path

    @action
    def download_boxes(self) -> Path:
        return downloads.pack_boxes(self.desk, self.downloads)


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
                visitor.screen.notes.append(
                    Note("The demo no longer has this tab's earlier work.", "warning")
                )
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
