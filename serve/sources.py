"""A folder's photos and a video's frames as one stream of shots, in which a broken camera is an error."""

import os
import queue
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from PIL import Image

from fewclip.runtime import FewclipError, open_image
from fewclip.runtime.images.image import source_name
from fewclip.runtime.streams.belt import Belt
from fewclip.runtime.streams.camera_folder import Arrival, CameraFolder, Photo
from fewclip.runtime.views.exposure import light_and_sharpness
from fewclip.runtime.views.pose import is_blank
from fewclip.runtime.views.regions import Box, cut
from fewclip.serve.drift import LEAST_SIZE, Drift, Exposure

if TYPE_CHECKING:
    from fewclip.runtime.streams.video_frame import Frame

Say = Callable[[str], None]
_WAITING_PARTS = 32  # that a live belt may get ahead of the model


@dataclass(frozen=True)
class Shot:
    """A picture to judge, or an error in its place. With neither, it only says that the source works."""

    place: dict[str, Any] = field(default_factory=dict)  # the first keys of its line
    picture: "Frame | Photo | None" = None
    error: FewclipError | None = None
    after: float = 0  # by `time.monotonic`; it was taken no sooner
    exposure: Exposure | None = None
    is_broken: bool = False  # the error is the camera's, and not this picture's alone
    is_separate: bool = False  # it shows a part of its own, and must get a line
    has_changed: bool = True  # since the last picture that had
    is_busy: bool | None = None  # whether a part is on its way, if a belt has just told


_Seen = tuple[Shot, Image.Image]  # with its thumbnail


@dataclass(frozen=True)
class Checks:
    """What counts as a broken camera."""

    blank: bool = True
    frozen: float = 5.0  # seconds for which a live source may repeat itself; 0 allows any


def is_folder(text: str) -> bool:
    """A short number is a camera's index and - is stdin, even beside a folder of that name."""
    return not re.fullmatch("|-|[0-9]{1,4}", text) and os.path.isdir(text)  # noqa: PTH112 (it never raises)


def _blank_error(name: str, small: Image.Image, exposure: Exposure, drift: Drift) -> FewclipError | None:
    if not is_blank(small) or drift.is_taught(exposure):
        return None
    return FewclipError(f"{name} is blank", "check the lens and the light, or give --allow-blank")


class FolderSource:
    """Each photo is a part of its own."""

    is_live = True

    def __init__(self, folder: CameraFolder, drift: Drift, checks: Checks, say: Say) -> None:
        self._folder, self._drift, self._checks, self._say = folder, drift, checks, say

    def _decode(self, photo: Photo) -> Image.Image | FewclipError:
        try:
            return open_image(photo.image(), self._drift.range, LEAST_SIZE)
        except FewclipError as error:
            return error

    def _shot(self, arrival: Arrival[Image.Image], number: int) -> Shot:
        photo, small, name = arrival.photo, arrival.decoded, source_name(arrival.photo.path)
        place = {"frame": number, "time": photo.stamp.modified, "path": name, "id": photo.id}
        if photo.missed:
            place["missed"] = photo.missed
            self._say(f"warning: {name} was overwritten before {photo.missed} of its versions could be read")
        if isinstance(small, FewclipError):
            return Shot(place, None, small, photo.after, is_separate=True)
        exposure = light_and_sharpness(small)
        error = _blank_error(name, small, exposure, self._drift) if self._checks.blank else None
        return Shot(place, photo, error, photo.after, exposure, is_broken=bool(error), is_separate=True)

    def shots(self, stop: threading.Event) -> Iterator[Shot | None]:
        """None comes while nothing happens. After a blank photo, only a good one shows a working camera."""
        number, is_there = 0, None
        for item in self._folder.arrivals(self._decode, stop):
            if isinstance(item, Arrival):
                yield self._shot(item, number)
                number += 1
            elif is_there == (item is None):
                yield None
            else:
                if item or is_there is not None:
                    self._say(f"warning: waiting: {item}" if item else "the folder is back")
                is_there = item is None
                yield Shot(error=item, is_broken=not is_there)


class VideoSource:
    """Each frame or, with `parts`, one frame of each part that passes."""

    def __init__(
        self, text: str, ca_file: Path | None, parts: bool, drift: Drift, checks: Checks, say: Say
    ) -> None:
        from fewclip.runtime.streams import video  # a folder needs no FFmpeg

        self._source = video.find_source(text, ca_file)
        self._drift, self._checks, self._say = drift, checks, say
        self._belt = Belt[_Seen]() if parts else None
        self.is_live = self._source.live

    def _checked(self, stop: threading.Event) -> Iterator[tuple[Shot | None, Image.Image | None]]:
        """Each frame's shot, with its thumbnail if it is fit to be judged."""
        from fewclip.runtime.streams import video, video_frame

        stillness, name, said = video_frame.Stillness(), self._source.name, ""
        frozen = FewclipError(f"{name} is frozen on one picture", "restart the camera, or give --frozen 0")
        exposure, blank, after = (0.0, 0.0), None, 0.0
        for frame in video.frames(self._source, stop, self._say):
            place = {"frame": frame.number, "time": frame.time} if frame else {}
            if frame is None or frame.error:  # a decoder paints over damage, and may paint over a defect
                yield Shot(place, None, frame.error, is_broken=frame.lost) if frame else None, None
                continue
            small = frame.thumbnail(stillness.scaler, self._drift.range)
            if has_changed := stillness.has_changed(small):
                exposure = light_and_sharpness(small)
                blank = _blank_error(f"the picture of {name}", small, exposure, self._drift)
                if blank and (not self._checks.blank or (self._belt and self._belt.could_be_empty(small))):
                    blank = None
            stuck = stillness.stuck_for(frame, small) if self._checks.frozen else 0
            error = blank or (frozen if stuck > self._checks.frozen else None)
            after = after if stuck and not error else frame.after  # a repeat cannot answer a new trigger
            if said != (said := str(error or "")):
                self._say(f"warning: {error}" if error else f"{name} shows a picture again")
            shot = Shot(place, frame, error, after, exposure, is_broken=bool(error), has_changed=has_changed)
            yield shot, None if error else small

    def _framed(self, seen: _Seen, box: Box) -> Shot:
        """A frame of another shape than the examples is cut to theirs around the part, if that holds it."""
        (shot, small), (x, y, width, height) = seen, box
        ratio = self._drift.shape * small.height / small.width if self._drift.shape else 1
        across, down = round(min(1, ratio), 3), round(min(1, 1 / ratio), 3)
        if across * down > 0.9 or width > across or height > down:
            return replace(shot, is_separate=True)
        left = round(min(max(0, x + (width - across) / 2), 1 - across), 3)
        window = left, round(min(max(0, y + (height - down) / 2), 1 - down), 3), across, down
        picture, exposure = (
            replace(cast("Frame", shot.picture), window=window),
            light_and_sharpness(cut(small, window)),
        )
        return Shot(shot.place | {"window": window}, picture, None, shot.after, exposure, is_separate=True)

    def _parts(self, belt: Belt[_Seen], stop: threading.Event) -> Iterator[Shot | None]:
        for shot, small in self._checked(stop):
            if shot and small:
                yield from starmap(self._framed, belt.see((shot, small), small))
                yield Shot(is_busy=belt.is_busy)
                continue
            if shot and shot.is_broken:
                yield from starmap(self._framed, belt.end())
            yield shot
        yield from starmap(self._framed, belt.end())

    def _ahead(self, shots: Iterator[Shot | None]) -> Iterator[Shot | None]:
        """A live belt is followed on a thread of its own, so that no frame is lost while a part is judged."""
        waiting, failures = queue.Queue[Shot | None](), list[Exception]()
        too_fast = FewclipError("a part got no answer, as they come too fast", "use a quicker tower")

        def follow() -> None:
            try:
                for shot in shots:
                    if shot and shot.is_separate and waiting.qsize() >= _WAITING_PARTS:
                        waiting.put(replace(shot, picture=None, error=too_fast))
                    elif (shot and (shot.is_separate or shot.is_broken)) or waiting.empty():
                        waiting.put(shot)
            except Exception as error:
                failures.append(error)

        (thread := threading.Thread(target=follow, name="fewclip-belt", daemon=True)).start()
        while thread.is_alive() or not waiting.empty():
            with suppress(queue.Empty):
                yield waiting.get(timeout=0.1)
        if failures:
            raise failures[0]

    def shots(self, stop: threading.Event) -> Iterator[Shot | None]:
        """None comes while nothing happens."""
        if self._belt is None:
            return (shot for shot, _ in self._checked(stop))
        parts = self._parts(self._belt, stop)
        return self._ahead(parts) if self.is_live else parts
