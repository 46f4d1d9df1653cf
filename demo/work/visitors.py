"""A visitor's work of every kind, which page belongs to which visitor, and when they and their files go."""

import shutil
import threading
import time
from pathlib import Path
from secrets import token_hex
from typing import Any

from fewclip.demo.work import downloads
from fewclip.demo.work.actions import Question, action, call
from fewclip.demo.work.class_desk import ClassDesk
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.feedback import Note, for_the_page
from fewclip.demo.work.object_desk import ObjectDesk
from fewclip.demo.work.part_desk import PartDesk
from fewclip.demo.work.uploads import Uploads
from fewclip.demo.work.values import Screen, Source
from fewclip.runtime import FewclipError

MAX_VISITORS = 32
LINGER_SECONDS = 30 * 60  # a reload, or a phone that went to its camera app, comes back within this
DESKS: dict[str, type[Desk[Any]]] = {desk.MODEL.KIND: desk for desk in (ClassDesk, PartDesk, ObjectDesk)}


class Visitor:
    """Its requests hold `turn`. With an `earlier` visitor, it starts from a copy of that one's work."""

    def __init__(self, source: Source, scratch: Path, earlier: "Visitor | None" = None) -> None:
        self.turn, self._source, self._scratch = threading.Lock(), source, scratch
        self.screen: Screen = Screen()
        self.downloads = scratch / "downloads" / token_hex(16)  # no one else can guess its name
        self.session: str | None = None  # Gradio's, until it says that the page has gone
        self.seen = time.monotonic()
        self.copied = False  # whether a later page carries its work on
        self.kind: str = earlier.kind if earlier else source.kind
        self.desks: dict[str, Desk[Any]] = {}
        if earlier:
            self.screen = Screen(earlier.screen.photo, Uploads(earlier.screen.uploads))
            for desk in list(earlier.desks.values()):
                self._carry_on(desk)
        else:
            self.desks[self.kind] = DESKS[self.kind](source, scratch, self.screen)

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
        """That of the present kind of work. Raises if the encoder cannot do it."""
        if self.kind not in self.desks:
            self.desks[self.kind] = DESKS[self.kind](self._source, self._scratch, self.screen)
        return self.desks[self.kind]

    @property
    def busy(self) -> bool:
        """Whether a job has news to come."""
        jobs = [item for desk in self.desks.values() for item in desk.jobs.items()]
        return any(job.running or name == "training" for name, job in jobs)

    @property
    def unsaved(self) -> bool:
        return any(desk.unsaved or "training" in desk.jobs for desk in self.desks.values())

    def leave(self) -> None:
        """The page has gone. Its work stays, for a reload."""
        self.session, self.seen = None, time.monotonic()
        for job in [job for desk in list(self.desks.values()) for job in desk.jobs.values()]:
            job.meter.cancelled |= job.running
        shutil.rmtree(self.downloads, ignore_errors=True)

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


class Visitors:
    """Each load of the page is a new visitor, who starts from a copy of the tab's last one.

    A browser tells a reload from a duplicated tab in no way, and a copy is right for both.
    """

    def __init__(self, source: Source, scratch: Path) -> None:
        self._source, self._scratch = source, scratch
        self._by_token: dict[str, Visitor] = {}
        self._lock = threading.Lock()

    def arrive(self, earlier: str | None, session: str) -> str:
        """The new visitor's token. `earlier` is the one that the tab had before, if any."""
        with self._lock:
            if before := self._by_token.get(earlier or ""):
                before.copied = True
            self._make_room()
            visitor = self._by_token[token := token_hex(16)] = Visitor(self._source, self._scratch, before)
            visitor.session = session
        if earlier and not before:
            visitor.screen.notes.append(Note("The demo no longer has this tab's earlier work.", "warning"))
        return token

    def _absent(self) -> dict[str, Visitor]:
        return {token: visitor for token, visitor in self._by_token.items() if visitor.session is None}

    def _make_room(self) -> None:
        if len(self._by_token) < MAX_VISITORS:
            return
        if not (absent := self._absent()):
            raise FewclipError(f"the demo has its limit of {MAX_VISITORS} visitors", "reload the page later")
        self._by_token.pop(min(absent, key=lambda t: (not absent[t].copied, absent[t].seen))).leave()

    def get(self, token: str) -> Visitor | None:
        if visitor := self._by_token.get(token):
            visitor.seen = time.monotonic()
        return visitor

    def leave(self, session: str) -> None:
        with self._lock:
            for visitor in self._by_token.values():
                if visitor.session == session:
                    visitor.leave()

    def sweep(self, now: float) -> None:
        with self._lock:
            for token, visitor in self._absent().items():
                if now - visitor.seen > LINGER_SECONDS:
                    self._by_token.pop(token).leave()
