"""Send each of the runtime's warnings to the visitor whose action raised it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fewclip.demo.work.desk import Note
from fewclip.runtime import FewclipWarning

_listener: ContextVar[list[Note] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(notes: list[Note]) -> Iterator[None]:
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
            notes.append(Note(str(message), "warning"))

    warnings.simplefilter("always", FewclipWarning)
    warnings.showwarning = route  # type: ignore[assignment]
