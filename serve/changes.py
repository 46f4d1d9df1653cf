"""Which lines `fewclip watch --changes` prints."""

from collections import Counter, deque
from typing import Any

Record = dict[str, Any]


def _state(answer: Record) -> tuple[Any, ...]:
    """What counts as the same answer. All unknown ones do, whichever class is best."""
    counts = None if answer.get("regions") else answer.get("counts")
    return answer.get("verdict"), None if answer.get("unknown") else answer.get("label"), counts


class _Smoothed:
    """The last answer that held more than half of the latest `window` frames.

    A part may fail in a single frame, so a failure holds at once, until that many in a row have passed.
    """

    def __init__(self, window: int) -> None:
        self._recent: deque[tuple[Any, ...]] = deque(maxlen=window)
        self._needed = window // 2 + 1
        self.held: Record = {}

    def is_news(self, answer: Record, is_separate: bool) -> bool:
        verdicts, state = [verdict for verdict, *_ in self._recent], _state(answer)
        self._recent.append(state)
        if state[0] == "fail" and (is_separate or verdicts[-1:] != ["fail"]):
            is_news = True
        elif state[0] == "pass" and self.held.get("verdict") == "fail":
            is_news = [*verdicts, "pass"][-self._needed :] == ["pass"] * self._needed
        else:
            is_new = not self.held or state != _state(self.held)
            is_news = is_new and 2 * self._recent.count(state) > len(self._recent)
        self.held = answer if is_news else self.held
        return is_news


class Changes:
    """Smooths each region's answer alone, and the whole frame's if it has one of its own."""

    def __init__(self, window: int) -> None:
        self._window, self._error = window, None
        self._smoothed: dict[str | None, _Smoothed] = {}

    def _is_news(self, name: str | None, answer: Record, is_separate: bool) -> bool:
        return self._smoothed.setdefault(name, _Smoothed(self._window)).is_news(answer, is_separate)

    def line_for(self, record: Record, is_separate: bool) -> Record | None:
        """None if nothing has changed. The line holds each region's smoothed answer, and names the `changed`.

        Where each record `is_separate`, and shows another part, every failure and every error is a change.
        """
        earlier, self._error = self._error, record.get("error")
        if self._error:
            self._smoothed.clear()  # so that the error does not stay the last word
            return record if is_separate or self._error != earlier else None
        regions = record.get("regions") or {}
        changed = [name for name, answer in regions.items() if self._is_news(name, answer, is_separate)]
        has_own = "verdict" in record or not regions
        if not ((has_own and self._is_news(None, record, is_separate)) or changed):
            return None
        if not regions:
            return record
        held = {name: self._smoothed[name].held for name in regions}
        line = record | {"regions": held, "changed": changed}
        if has_own and self._smoothed[None].held["verdict"] == "fail":
            line["verdict"] = "fail"
        if "counts" in record and "objects" not in record:  # they count the regions' labels
            counts = Counter(_state(answer)[1] or "unknown" for answer in held.values())
            line["counts"] = {label: counts[label] for label in record["counts"]}
        return line
