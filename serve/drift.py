"""Notice that a camera's frames, or their answers, are no longer like the examples."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import cache, partial
from itertools import compress, islice
from typing import Any

import numpy as np

from fewclip.runtime import Model, open_image
from fewclip.runtime.views.exposure import is_blank

Exposure = tuple[float, float]  # light and sharpness
LEAST_SIZE = (224, 224)  # at which a JPEG is decoded for its exposure
CAUSES = {
    "dark": "the frames are darker than any example; check the lamp and the lens",
    "bright": "the frames are brighter than any example; check the lamp and the exposure",
    "blurred": "the frames are less sharp than any example; check the focus, and clean the lens",
    "grainy": "the frames have more fine detail than any example; check the camera's gain and its view",
    "rejects": "far more answers are unknown or failed than the examples allow; look at the frames",
}
_FRAMES, _ANSWERS = 30, 50  # the latest, by which it is judged
_MOST, _FEW = 0.8, 0.2  # the shares of those frames that raise an alarm, and that end it
# How far past the examples' extremes a frame may go: in light, by a factor and a margin, and in sharpness.
_LIGHT, _MARGIN, _SOFTER, _SHARPER = 1.25, 0.02, 0.65, 2.5


def parts_of(answer: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Each region's answer, or the answer itself where there are none."""
    return list(answer.get("regions", {}).values()) or [answer]


def _rejected(answer: Mapping[str, Any]) -> float:
    """The share of an answer that is unknown or has failed."""
    if "verdict" in answer:
        return float(answer["verdict"] == "fail")
    return sum(bool(part.get("unknown")) for part in parts_of(answer)) / len(parts_of(answer))


def _is_plain(model: Model, example_id: str) -> bool:
    """A slim bundle has no thumbnails, and goes by the exposure alone."""
    thumbnail = model.thumbnail(example_id)
    return thumbnail is None or is_blank(open_image(thumbnail))


def _shape_of(model: Model) -> float | None:
    """The width over the height of the examples' frames, if it is one and no box is tied to the frame."""
    if any(model.settings.get(name) for name in ("regions", "crop", "ignore")):
        return None
    thumbnails = filter(None, (model.thumbnail(example.id) for example in model.examples[:8]))
    shapes = [picture.width / picture.height for picture in map(open_image, thumbnails)]
    return shapes[0] if shapes and max(shapes) < 1.05 * min(shapes) else None


class Drift:
    """What a model's examples were like. `causes` holds the keys of `CAUSES` that stand now."""

    def __init__(self) -> None:
        self.causes: set[str] = set()
        self._version, self._told = "", False

    def follow(self, model: Model) -> None:
        """Take this model's examples as the measure. Those of an early release have no exposure."""
        if model.version != self._version:
            known = {e.id: (e.light, e.sharpness) for e in model.examples if e.light is not None}
            self._ids, self._examples = list(known), np.array([*known.values()], float).reshape(-1, 2)
            self.range = model.settings["range"]  # at which the examples were read, and so must a frame be
            self.shape = _shape_of(model)
            self._is_plain = cache(partial(_is_plain, model))
            self._least, self._most = self._examples.min(0, initial=9), self._examples.max(0, initial=0)
            self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_FRAMES))
            self._recent["rejects"] = deque(maxlen=_ANSWERS)
            # New photos are rejected more often than held-out ones, and real defects and strangers add to it.
            self._allowed = min(0.5, max(0.15, 3 * (model.settings.get("reject") or 0)))
            self._version = model.version

    def is_taught(self, exposure: Exposure) -> bool:
        """Whether a blank frame is like a blank example, such as a plain surface or a dark room."""
        (light, sharpness), (lights, sharpnesses) = exposure, self._examples.T
        alike = (np.abs(lights - light) < 0.05) & (sharpnesses < 1.5 * sharpness + 0.002)
        return any(map(self._is_plain, islice(compress(self._ids, alike), 20)))

    def _note(self, cause: str, value: float, alarm: float, calm: float) -> None:
        (recent := self._recent[cause]).append(value)
        if sum(recent) >= alarm:
            self.causes.add(cause)
        elif len(recent) == recent.maxlen and sum(recent) <= calm:
            self.causes.discard(cause)

    def see(self, exposure: Exposure) -> bool:
        """Take in a frame, and tell whether it is unlike the examples."""
        (light, sharpness), known = exposure, bool(len(self._examples))
        found = {
            "dark": light < self._least[0] / _LIGHT - _MARGIN,
            "bright": light > self._most[0] * _LIGHT + _MARGIN,
            "blurred": sharpness < self._least[1] * _SOFTER,
            "grainy": sharpness > self._most[1] * _SHARPER + _MARGIN,
        }
        for cause, holds in found.items():
            self._note(cause, known and holds, _MOST * _FRAMES, _FEW * _FRAMES)
        return known and any(found.values())

    def hear(self, answer: Mapping[str, Any]) -> None:
        """Take in an answer. Chance passes five and a half deviations once in millions of answers."""
        usual = self._allowed * _ANSWERS
        self._note("rejects", _rejected(answer), usual + 5.5 * math.sqrt(usual * (1 - self._allowed)), usual)

    def news(self) -> str | None:
        """What to tell people, once as an alarm starts and once as it ends."""
        told, self._told = self._told, bool(self.causes)
        if told == self._told:
            return None
        first = next((text for cause, text in CAUSES.items() if cause in self.causes), None)
        return f"warning: drift: {first}" if first else "the drift has ended"
