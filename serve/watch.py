"""The loop of `fewclip watch`: answer the frames of a video or a camera's folder, a record each."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.images.image import ImageLike, source_name
from fewclip.runtime.inspector.inspector import Inspector
from fewclip.runtime.live_bundle import LiveBundle
from fewclip.runtime.streams.arrivals import Arrival, CameraFolder
from fewclip.serve.changes import LabelChanges, VerdictChanges
from fewclip.serve.saved_frames import AsFile, SavedFrames

if TYPE_CHECKING:
    from fewclip.runtime.streams.video import Source

Record = dict[str, Any]
Say = Callable[[str], None]
OnAvailable = Callable[[bool], None]
_Answers = Iterator[tuple[Record, AsFile | None]]


@dataclass(frozen=True)
class Settings:
    """What `watch` prints and keeps."""

    window: int | None = None  # with one, only changes are printed
    saved_folder: Path | None = None  # for unknown frames, or an inspector's failed ones
    saved_cap: int = 100
    new_only: bool = False  # whether to pass over the photos that a folder holds at the start


def _find_source(text: str, bundle: LiveBundle, settings: Settings) -> "CameraFolder | Source":
    """A short number is a camera's index and - is stdin, even beside a folder of that name."""
    if not re.fullmatch("|-|[0-9]{1,4}", text) and os.path.isdir(text):  # noqa: PTH112 (it never raises)
        ours = [path for path in (bundle.path, settings.saved_folder) if path]
        if Path(text).resolve() in [path.resolve() for path in ours]:
            raise FewclipError(f"fewclip itself writes images to {text}", "give the camera another folder")
        return CameraFolder(Path(text), ours, settings.new_only)
    if settings.new_only:
        raise FewclipError("the source is not a folder, which --new-only needs", "check its path")
    from fewclip.runtime.streams import video  # a folder needs no FFmpeg

    return video.find_source(text)


def _read_file(path: Path) -> tuple[str, bytes]:
    return path.suffix, path.read_bytes()


class Watch:
    """Whatever can be refused before the first frame is refused by the constructor."""

    def __init__(self, bundle: LiveBundle, source: str, settings: Settings, say: Say) -> None:
        self._bundle, self._say = bundle, say
        self._source = _find_source(source, bundle, settings)
        model, window = bundle.current(), settings.window
        self.inspects = isinstance(model, Inspector)
        if not model.labels:
            raise FewclipError(f"{bundle.path} has no classes", "give it photos with `fewclip add`")
        self._saved: SavedFrames | None = None
        if settings.saved_folder:
            if not model.reject:
                raise FewclipError(
                    f"{bundle.path} never says unknown, so no frame would be saved",
                    "give it a threshold with `fewclip fit BUNDLE -o BUNDLE --reject 0.05`",
                )
            prefix = "failed" if self.inspects else "unknown"
            self._saved = SavedFrames(settings.saved_folder, prefix, settings.saved_cap, say)
        self._changes: LabelChanges | VerdictChanges | None = None
        if window:
            separate = isinstance(self._source, CameraFolder)
            self._changes = VerdictChanges(window, separate) if self.inspects else LabelChanges(window)

    def _answer(self, image: ImageLike) -> Record | FewclipError:
        """A bad image gives its error; a bad device raises."""
        (result,) = self._bundle.current().predict_iter([image])
        return result if isinstance(result, FewclipError) else result.as_json()

    def _keys(self, answer: Record | FewclipError) -> Record:
        if not isinstance(answer, FewclipError):
            return answer
        return {"verdict": "fail", "error": str(answer)} if self.inspects else {"error": str(answer)}

    def _from_video(self, source: "Source", stop: threading.Event, hear: OnAvailable) -> _Answers:
        from fewclip.runtime.streams import video

        available = False
        for frame in filter(None, video.frames(source, stop, self._say)):
            if available == frame.lost:
                hear(available := not frame.lost)
            place = {"frame": frame.number, "time": frame.time}
            if frame.error and self.inspects:  # a decoder paints over damage, and may paint over a defect
                yield place | self._keys(frame.error), None
            elif frame.decoded is not None:
                yield place | self._keys(self._answer(frame.image())), frame.as_file

    def _from_folder(self, folder: CameraFolder, stop: threading.Event, hear: OnAvailable) -> _Answers:
        number, available = 0, True
        hear(available)
        for item in folder.arrivals(self._answer, stop):
            if isinstance(item, Arrival):
                place = {"frame": number, "time": item.time, "path": source_name(item.path)}
                as_file = None if isinstance(item.answer, FewclipError) else partial(_read_file, item.path)
                yield place | self._keys(item.answer), as_file
                number += 1
            elif available != (item is None):
                self._say("the folder is back" if item is None else f"warning: waiting: {item}")
                hear(available := item is None)

    def records(self, stop: threading.Event, on_available: OnAvailable = lambda _: None) -> Iterator[Record]:
        """A record for each frame, or for each change. `on_available` hears the source come and go."""
        if isinstance(self._source, CameraFolder):
            answers = self._from_folder(self._source, stop, on_available)
        else:
            answers = self._from_video(self._source, stop, on_available)
        for record, as_file in answers:
            if self._changes and not self._changes.is_news(record):
                continue
            wanted = record.get("unknown") or record.get("verdict") == "fail"
            saved = self._saved and as_file and wanted and self._saved.keep(as_file, record["frame"])
            yield {**record, "saved": str(saved)} if saved else record
