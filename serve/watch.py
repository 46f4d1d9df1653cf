"""The loop of `fewclip watch`: answer one source's frames, parts or triggers, with a line each."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.runtime import FewclipError, LiveBundle, Model
from fewclip.runtime.streams.camera_folder import CameraFolder
from fewclip.runtime.streams.ledger import Ledger
from fewclip.serve.changes import Changes, Record
from fewclip.serve.drift import Drift, parts_of
from fewclip.serve.settings import Say, WatchSettings
from fewclip.serve.sources import FolderSource, Shot, VideoSource, is_folder

_REUSES = 300  # frames after which a still scene is judged again, in case a change was too faint to be seen
STOPPED = FewclipError("watch has stopped", "start it, and ask again once it is online")
_PART = "part"  # the ledger's key for the last part's number; the others are photos' paths, as bytes


@dataclass(eq=False)
class Trigger:
    """A request for one answer. Its times are by `time.monotonic`."""

    id: object
    earliest: float
    deadline: float
    is_withdrawn: bool = False  # then it must not take the part that the next trigger asks for


class Outlet:
    """Hears what a `Watch` does, on its thread. No method may hold it up."""

    def on_beat(self, is_busy: bool | None) -> None:
        """The loop is alive, which it says several times a second. A belt also says if a part is coming."""

    def on_available(self, available: bool) -> None:
        """The source has come or gone."""

    def on_answer(self, record: Record, trigger: Trigger | None) -> None:
        """A frame has been judged, and is yet to be smoothed and saved."""

    def on_line(self, record: Record) -> None:
        """A line is about to be printed."""

    def on_drift(self, causes: list[str], message: str) -> None:
        """An alarm has started, or ended."""


class Watch:
    """Whatever can be refused before the first frame is refused by the constructor."""

    def __init__(
        self, bundle: LiveBundle, source: str, settings: WatchSettings, say: Say, name: str = ""
    ) -> None:
        self.name, self.bundle, self.settings = name, bundle, settings
        self.say = (lambda message: say(f"{message} ({name})")) if name else say
        self.outlets: list[Outlet] = []
        self._triggers, self.drift = deque[Trigger](), Drift()
        self._changes = Changes(settings.window) if settings.window else None
        self._available: bool | None = None
        self._outage = ""  # why the source is broken, as it was last said
        self._last: tuple[Model, Any, int] | None = None  # the model, its answer, and the reuses left
        self._ledger: Ledger | None = None
        self._folder: CameraFolder | None = None
        self._part = 0
        self._check_model(bundle.current())
        self.source = self._open_folder(Path(source)) if is_folder(source) else self._open_video(source)

    def _check_model(self, model: Model) -> None:
        if not model.labels:
            raise FewclipError(f"{self.bundle.path} has no classes", "give it photos with `fewclip add`")
        keys = self.sample()
        if self.settings.passing and "label" not in keys:
            raise FewclipError(f"{self.bundle.path} answers with no label", "leave out --pass")
        for label in set(self.settings.passing) - set(model.labels):
            raise FewclipError(
                f"there is no class {label!r}", f"give --pass one of {', '.join(model.labels[:9])}"
            )
        if self.settings.saved and "verdict" not in keys and not model.settings.get("reject"):
            raise FewclipError(
                f"{self.bundle.path} never says unknown or fail, so no frame would be saved",
                "give it a threshold with `fewclip fit BUNDLE -o BUNDLE --reject 0.05`, or give --pass",
            )

    def _remembered(self, source: str) -> dict[Any, Any]:
        """What earlier runs of this bundle on this source left in the ledger."""
        self._ledger = Ledger(
            self.settings.state_folder, f"{self.bundle.path.resolve()}\0{source}", "this source"
        )
        entries = self._ledger.read()
        if self.settings.start_over:
            self._ledger.write(dict.fromkeys(entries))
            entries = {}
        self._part = entries.get(_PART, 0)
        return entries

    def _remember(self) -> None:
        """Only once a line is out, so that a kill can repeat a photo and never lose one."""
        news = self._folder.news if self._folder else {}
        if self._ledger:
            self._ledger.write({_PART: self._part} | {os.fsencode(name): news[name] for name in news})
        news.clear()

    def _open_folder(self, folder: Path) -> FolderSource:
        ours = [
            self.bundle.path,
            self.settings.state_folder,
            *(saved.folder for saved in self.settings.saved),
        ]
        if folder.resolve() in [path.resolve() for path in ours]:
            raise FewclipError(f"fewclip itself writes to {folder}", "give the camera another folder")
        entries = self._remembered(str(folder.resolve()))
        self._folder = CameraFolder(
            folder, ours, {os.fsdecode(key): entries[key] for key in entries if key != _PART}
        )
        if self.settings.new_only and not entries:
            self._folder.pass_over_present()
        self._remember()
        return FolderSource(self._folder, self.settings, self.drift, self.say)

    def _open_video(self, text: str) -> VideoSource:
        settings = self.settings
        if settings.new_only:
            raise FewclipError("the source is not a folder, which --new-only needs", "check its path")
        source = VideoSource(text, settings, self.drift)
        if settings.triggered and not source.is_live:
            raise FewclipError("a video file cannot wait for a trigger", "give a camera, or give --parts")
        if source.is_live and (settings.parts or settings.triggered):
            self._remembered(self.name or text)
        return source

    def sample(self) -> Record:
        """An answer of the model, which shows the keys, regions and counts that its answers have."""
        return self._keys(self.bundle.current().predict(np.zeros((64, 64, 3), np.uint8)))

    def failure(self, error: FewclipError) -> Record:
        """The keys that stand in an answer's place."""
        return ({"verdict": "fail"} if self.settings.passing else {}) | self.bundle.current().failure(error)

    def _keys(self, answer: Any) -> Record:
        keys: Record = answer.as_json()
        if passing := self.settings.passing:
            passes = all(part.get("label") in passing and not part.get("unknown") for part in parts_of(keys))
            keys["verdict"] = "pass" if passes else "fail"
        return keys

    def ask(self, caller_id: object) -> Trigger:
        """From any thread. The next frame, photo or part that is taken gets a line with this id."""
        earliest = time.monotonic() + (self.settings.delay or 0)
        self._triggers.append(trigger := Trigger(caller_id, earliest, earliest + self.settings.timeout))
        return trigger

    def _judge(self, shot: Shot, may_reuse: bool) -> Any:
        """The answer, or the reason why there is none. A bad device raises."""
        model = self.bundle.current()
        self.drift.follow(model)
        if shot.exposure:
            self.drift.see(shot.exposure)
        if shot.error or not shot.picture:
            self._last = None
            return shot.error
        if may_reuse and not shot.has_changed and self._last and self._last[0] is model and self._last[2]:
            self._last = model, self._last[1], self._last[2] - 1
            return self._last[1]
        (answer,) = model.predict_iter([shot.picture.image()])
        self._last = model, answer, _REUSES
        if not isinstance(answer, FewclipError):
            self.drift.hear(self._keys(answer))
        return answer

    def _lines(self, shot: Shot, trigger: Trigger | None) -> Iterator[Record]:
        """The shot's line, unless it is no change."""
        answer = self._judge(shot, may_reuse=not (trigger or shot.is_separate))
        is_part = bool(trigger or (self.settings.parts and shot.is_separate))
        self._part += is_part
        record = ({"source": self.name} if self.name else {}) | (shot.place or {"time": time.time()})
        record |= ({"id": trigger.id} if trigger else {}) | ({"part": self._part} if is_part else {})
        record |= self.failure(answer) if isinstance(answer, FewclipError) else self._keys(answer)
        for outlet in self.outlets:
            outlet.on_answer(record, trigger)
        line = self._changes.line_for(record, shot.is_separate) if self._changes else record
        if line := record if trigger else line:
            has_failed = record.get("verdict") == "fail"
            if shot.picture and "error" not in record and (has_failed or answer.needs_attention):
                prefix = "failed" if has_failed else "unknown"
                is_new = is_part or shot.has_changed or self._changes
                for saved in self.settings.saved:
                    if is_new or not saved.budget:  # or a stopped line would push out all earlier frames
                        line |= saved.keep(prefix, shot.place["frame"], shot.picture, answer)
            for outlet in self.outlets:
                outlet.on_line(line)
            yield line
        if is_part or shot.is_separate:
            self._remember()

    def _set_available(self, available: bool) -> None:
        if available != self._available:
            self._available = available
            for outlet in self.outlets:
                outlet.on_available(available)

    def _tell_outage(self, shot: Shot) -> None:
        """Once for each cause, and once as it ends. A blank photo has only its line."""
        if shot.is_broken and not shot.is_separate and self._outage != str(shot.error):
            self._outage = str(shot.error)
            self.say(f"warning: {self._outage}")
        elif self._outage and not shot.error:
            self._outage = ""
            self.say(f"{self.source.name} is back")

    def _is_wanted(self, shot: Shot) -> bool:
        """Whether it gets a line that nobody asked for. Where frames get none, an outage gets one."""
        if shot.is_separate or (shot.is_broken and self._available is not False):
            return True
        if self.settings.parts or self.settings.triggered:
            return False
        if shot.error and self._changes and not shot.is_broken:  # one damaged frame changes no label
            return "verdict" in self.failure(shot.error)
        return bool(shot.picture or shot.error)

    def _answer(self, shot: Shot) -> Iterator[Record]:
        while shot.is_separate and self._triggers and self._triggers[0].is_withdrawn:
            self._triggers.popleft()
        is_due = self._triggers and self._triggers[0].earliest <= shot.after
        is_asked = is_due and (shot.picture or shot.is_separate)
        is_wanted = is_asked or self._is_wanted(shot)
        self._tell_outage(shot)
        if shot.is_broken:
            self._set_available(False)
        if is_wanted:
            yield from self._lines(shot, self._triggers.popleft() if is_asked else None)
        if not shot.error:  # after its line, so that no subscriber takes an old state for the present one
            self._set_available(True)
        if message := self.drift.news():
            self.say(message)
            for outlet in self.outlets:
                outlet.on_drift(sorted(self.drift.causes), message.removeprefix("warning: "))

    def records(self, stop: threading.Event) -> Iterator[Record]:
        """Each line, until the source ends or `stop` is set. Ask for the next only once this one is out."""
        late = FewclipError(
            f"nothing came within {self.settings.timeout:g} s of the trigger", "check the camera"
        )
        self.drift.follow(self.bundle.current())
        try:
            for shot in self.source.shots(stop):
                for outlet in self.outlets:
                    outlet.on_beat(shot.is_busy if shot else None)
                while self._triggers and time.monotonic() > self._triggers[0].deadline:
                    yield from self._lines(Shot(error=late), self._triggers.popleft())
                if shot:
                    yield from self._answer(shot)
            while self._triggers:
                yield from self._lines(Shot(error=STOPPED), self._triggers.popleft())
        finally:
            if self._ledger:
                self._ledger.close()


def run_all(watches: Sequence[Watch], stop: threading.Event, show: Callable[[Record], None]) -> None:
    """Each on a thread of its own, until all have ended. One's failure stops the others, and is raised."""
    showing = threading.Lock()

    def run(watch: Watch) -> None:
        try:
            for record in watch.records(stop):
                with showing:
                    show(record)
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(len(watches), "fewclip-watch") as pool:
        others = pool.map(run, watches[1:])
        run(watches[0])  # signals are heard only on this thread
        list(others)
