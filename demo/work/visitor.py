"""One page's work of both kinds, and the photo on trial."""

import threading
from collections.abc import Callable
from pathlib import Path
from secrets import token_hex
from typing import Any

from fewclip.demo.work.desk import Desk, Note
from fewclip.demo.work.inspecting import Inspecting
from fewclip.demo.work.photos import Photo
from fewclip.demo.work.sorting import Sorting
from fewclip.demo.work.source import Source
from fewclip.runtime import FewclipError

_DESKS: dict[str, Callable[..., Desk[Any]]] = {"sort": Sorting, "inspect": Inspecting}


class Visitor:
    """Its requests hold `turn`. With an `earlier` visitor, it starts from a copy of that one's work."""

    def __init__(self, source: Source, scratch: Path, earlier: "Visitor | None" = None) -> None:
        self.turn = threading.Lock()
        self.notes: list[Note] = []
        self.downloads = scratch / "downloads" / token_hex(16)  # no one else can guess its name
        self.mode: str = earlier.mode if earlier else "inspect" if source.inspects else "sort"
        self.photo: Photo | None = earlier.photo if earlier else None
        self.desks: dict[str, Desk[Any]] = {}
        self.unavailable: dict[str, str] = {}  # why this encoder cannot do a kind of work
        for mode, kind in _DESKS.items():
            try:
                if earlier and mode in earlier.desks:
                    self._carry_on(mode, earlier.desks[mode])
                else:
                    self.desks[mode] = kind(source, scratch, self.notes)
            except FewclipError as error:
                self.unavailable[mode] = str(error)

    def _carry_on(self, mode: str, earlier: Desk[Any]) -> None:
        desk = self.desks[mode] = earlier.copy_for(self.notes)
        if "training" in earlier.jobs:
            self.notes.append(
                Note("A training does not carry over to a new page; start it again.", "warning")
            )
        try:
            desk.look_for_changes()
        except FewclipError as error:
            self.notes.append(Note(str(error), "warning"))

    def desk(self, mode: str) -> Desk[Any]:
        if mode not in self.desks:
            raise FewclipError(self.unavailable[mode])
        return self.desks[mode]

    @property
    def busy(self) -> bool:
        """Whether a job has news to come."""
        return any(
            job.running or name == "training"
            for desk in self.desks.values()
            for name, job in desk.jobs.items()
        )

    def stop_jobs(self) -> None:
        for desk in self.desks.values():
            for job in list(desk.jobs.values()):
                if job.running:
                    job.cancel.set()
