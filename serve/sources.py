"""A folder's photos and a video's frames as one stream of shots, in which a broken camera is an error."""

import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import TYPE_CHECKING, Any, cast

from PIL import Image

from fewclip.runtime import FewclipError, open_image
from fewclip.runtime.images.image import source_name
from fewclip.runtime.streams.belt import Belt
from fewclip.runtime.streams.camera_folder import CameraFolder, Photo
from fewclip.runtime.streams.read_ahead import ReadAhead
from fewclip.runtime.views.exposure import is_blank, light_and_sharpness
from fewclip.runtime.views.regions import Box, cut
from fewclip.serve.drift import LEAST_SIZE, Drift, Exposure
from fewclip.serve.settings import Say, WatchSettings

if TYPE_CHECKING:
    from fewclip.runtime.streams.video_frame import Frame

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


def is_folder(text: str) -> bool:
    """A short number is a camera's index and - is stdin, even beside a folder of that name."""
    return not re.fullmatch("|-|[0-9]{1,4}", text) and os.path.isdir(text)  # noqa: PTH112 (it never raises)


def _blank_error(name: str, small: Image.Image, exposure: Exposure, drift: Drift) -> FewclipError | None:
    if not is_blank(small) or drift.is_taught(exposure):
        return None
    return FewclipError(f"{name} is blank", "check the lens and the light, or give --allow-blank")


class FolderSource:
    """Each photo is a part of its own."""

    name, is_live = "the folder", True

    def __init__(self, folder: CameraFolder, settings: WatchSettings, drift: Drift, say: Say) -> None:
        self._folder, self._settings, self._drift, self._say = folder, settings, drift, say

    def _decode(self, photo: Photo) -> Image.Image:
        return open_image(photo.image(), self._drift.range, LEAST_SIZE)

    def _shot(self, photo: Photo, number: int) -> Shot:
        small, name = photo.decoded, source_name(photo.path)
        place = {"frame": number, "time": photo.stamp.modified, "path": name, "id": photo.id}
        if photo.missed:
            place["missed"] = photo.missed
            self._say(f"warning: {name} was overwritten before {photo.missed} of its versions could be read")
        if not isinstance(small, Image.Image):
            return Shot(place, None, small, photo.after, is_separate=True)
        exposure = light_and_sharpness(small)
        error = None if self._settings.allow_blank else _blank_error(name, small, exposure, self._drift)
        return Shot(place, photo, error, photo.after, exposure, is_broken=bool(error), is_separate=True)

    def shots(self, stop: threading.Event) -> Iterator[Shot | None]:
        """None comes while nothing happens. After a blank photo, only a good one shows a working camera."""
        number, is_there = 0, None
        for item in self._folder.arrivals(self._decode, stop):
            if isinstance(item, Photo):
                yield self._shot(item, number)
                number += 1
            elif is_there == (item is None):
                yield None
            else:
                is_there = item is None
                yield Shot(error=item, is_broken=not is_there)


class VideoSource:
    """Each frame or, with `parts`, one frame of each part that passes."""

    def __init__(self, text: str, settings: WatchSettings, drift: Drift) -> None:
        from fewclip.runtime.streams import video  # a folder needs no FFmpeg

        self._source, self._settings, self._drift = video.find_source(text, settings.ca_file), settings, drift
        self._belt = Belt[_Seen]()
        self.name, self.is_live = self._source.name, self._source.live

    def _checked(self, stop: threading.Event) -> Iterator[tuple[Shot | None, Image.Image | None]]:
        """Each frame's shot, with its thumbnail if it is fit to be judged."""
        from fewclip.runtime.streams import video, video_frame

        stillness, settings = video_frame.Stillness(), self._settings
        frozen = FewclipError(f"{self.name} is frozen on one picture", "restart it, or give --frozen 0")
        exposure, blank = (0.0, 0.0), None
        for frame in video.frames(self._source, stop):
            place = {"frame": frame.number, "time": frame.time} if frame else {}
            if frame is None or frame.error:  # a decoder paints over damage, and may paint over a defect
                yield Shot(place, None, frame.error, is_broken=frame.lost) if frame else None, None
                continue
            small = frame.thumbnail(stillness.scaler, self._drift.range)
            if has_changed := stillness.has_changed(small):
                exposure = light_and_sharpness(small)
                blank = _blank_error(f"the picture of {self.name}", small, exposure, self._drift)
                if blank and (settings.allow_blank or (settings.parts and self._belt.could_be_empty(small))):
                    blank = None
            stuck = stillness.stuck_for(frame, small) if settings.frozen else 0
            error = blank or (frozen if stuck > settings.frozen else None)
            after = frame.after if settings.delay is None else frame.came
            after = 0 if stuck and not error else after  # a repeat cannot answer a trigger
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
        picture = replace(cast("Frame", shot.picture), window=window)
        exposure = light_and_sharpness(cut(small, window))
        return Shot(shot.place | {"window": window}, picture, None, shot.after, exposure, is_separate=True)

    def _parts(self, stop: threading.Event) -> Iterator[Shot | None]:
        for shot, small in self._checked(stop):
            if shot and small:
                yield from starmap(self._framed, self._belt.see((shot, small), small))
                yield Shot(is_busy=self._belt.is_busy)
                continue
            if shot and shot.is_broken:
                yield from starmap(self._framed, self._belt.end())
            yield shot
        yield from starmap(self._framed, self._belt.end())

    def shots(self, stop: threading.Event) -> Iterator[Shot | None]:
        """None comes while nothing happens."""
        if not self._settings.parts:
            return (shot for shot, _ in self._checked(stop))
        return _followed(self._parts(stop)) if self.is_live else self._parts(stop)


def _followed(shots: Iterator[Shot | None]) -> Iterator[Shot | None]:
    """A live belt is followed on a thread of its own, so that no frame is lost while a part is judged."""
    ahead = ReadAhead[Shot]("fewclip-belt", is_kept=lambda shot: shot.is_separate or shot.is_broken)
    too_fast = FewclipError("a part got no answer, as they come too fast", "use a quicker tower")

    def within_limit(shot: Shot) -> Shot:
        has_room = not shot.is_separate or len(ahead.waiting) <= _WAITING_PARTS
        return shot if has_room else replace(shot, picture=None, error=too_fast)

    return ahead.of(map(within_limit, filter(None, shots)))
