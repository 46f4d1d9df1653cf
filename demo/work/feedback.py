"""What a visitor hears: notes, the runtime's warnings, and how far long work has come."""

import contextvars
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from fewclip.runtime import Cancelled, FewclipError, FewclipWarning

_listener: contextvars.ContextVar["list[Note] | None"] = contextvars.ContextVar("listener", default=None)
_FLAG_OR_CODE = re.compile(r"(?<!\S)--[a-z]|`|\b[a-z]+=")


class Note(NamedTuple):
    """A message that the page has yet to show."""

    text: str
    kind: Literal["done", "warning", "refused"] = "done"


def for_the_page(message: object) -> str:
    """A message of the runtime, without those remedies that name a command, a flag or a keyword."""
    problem, *remedies = str(message).split("; ")
    return "; ".join([problem, *(remedy for remedy in remedies if not _FLAG_OR_CODE.search(remedy))])


@contextmanager
def listening(notes: list[Note]) -> Iterator[None]:
    """The runtime's warnings go to `notes` meanwhile."""
    token = _listener.set(notes)
    try:
        yield
    finally:
        _listener.reset(token)


def route_warnings() -> None:
    """For the whole process. A warning that no one listens for is printed as before."""
    show = warnings.showwarning

    def route(message: Any, category: type[Warning], *place: Any) -> None:
        if not isinstance(message, FewclipWarning) or (notes := _listener.get()) is None:
            show(message, category, *place)
        elif message.setting != "reject":  # that comes with every early photo, and its control says it
            notes.append(Note(for_the_page(message), "warning"))

    warnings.simplefilter("always", FewclipWarning)
    warnings.showwarning = route  # type: ignore[assignment]


class Meter:
    """A progress callback, which another thread may read or cancel."""

    def __init__(self) -> None:
        self.stage = ""
        self.share: float | None = None  # of the work done; None until it has begun
        self.cancelled = False

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self.cancelled:
            raise Cancelled("cancelled", "nothing was changed")
        self.stage, self.share = stage, done / max(total, 1)


class Job:
    """Slow work in a thread of its own, so that teaching and trying go on meanwhile.

    However it ends, `running` turns False. Jobs that share a `turn` run one at a time, over all visitors.
    """

    def __init__(self, about: Any, run: Callable[[Meter], Any], turn: threading.Lock) -> None:
        self.about, self.running, self.meter = about, True, Meter()
        self.result: Any = None
        self.problem: str | None = None
        context = contextvars.copy_context()  # so that its warnings reach the same visitor
        threading.Thread(target=context.run, args=(self._run, run, turn), daemon=True).start()

    def _run(self, run: Callable[[Meter], Any], turn: threading.Lock) -> None:
        try:
            with turn:
                self.meter("", 0, 1)  # raises if it was cancelled while it waited
                self.result = run(self.meter)
        except FewclipError as error:
            self.problem = for_the_page(error)
        except Exception:
            traceback.print_exc()
            self.problem = "it failed; the terminal that runs the demo says why"
        finally:
            self.running = False
