"""Which answers `fewclip watch --changes` prints."""

from collections import deque
from collections.abc import Mapping
from typing import Any


class LabelChanges:
    """The smoothed answer is the last one that held more than half of the latest `window` frames."""

    def __init__(self, window: int) -> None:
        self._recent: deque[str | None] = deque(maxlen=window)
        self._current: str | None = ""  # no label is empty, and None stands for unknown

    def is_news(self, record: Mapping[str, Any]) -> bool:
        if "error" in record:
            self._current = ""  # so that the error does not stay the last word
            return True
        answer = None if record["unknown"] else record["label"]
        self._recent.append(answer)
        if answer == self._current or 2 * self._recent.count(answer) <= len(self._recent):
            return False
        self._current = answer
        return True


class VerdictChanges:
    """Only passes are smoothed: a part may fail in a single frame.

    In a video, failed frames in a row show one part, and only the first is news. Where each frame is a
    `separate` part, every failure is.
    """

    def __init__(self, window: int, separate: bool) -> None:
        self._separate, self._needed = separate, window // 2 + 1
        self._passes = self._needed - 1  # in a row; the first frame is always news
        self._last = "pass"

    def is_news(self, record: Mapping[str, Any]) -> bool:
        earlier, self._last = self._last, "error" if "error" in record else record["verdict"]
        if self._last == "pass":
            self._passes += 1
            return self._passes == self._needed
        self._passes = 0
        return self._separate or self._last != earlier
