"""One session of a graph for all callers, and each call's share of the threads."""

import contextlib
import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from fewclip.base.threads import Lock, repair_after_fork


class SharedSession:
    """It opens on first use, and again in a forked child. `open_session` takes the number of threads."""

    def __init__(self, open_session: Callable[[int], Any], threads: int) -> None:
        self._open_session, self._threads = open_session, threads
        self._session: Any = None
        self._under_way = Counter[str]()
        self._lock = Lock()  # re-entrant: the garbage collector may close an abandoned stream at any moment
        repair_after_fork(self, SharedSession._abandon)

    def _abandon(self) -> None:
        """Running or deleting the parent's session would wait for its threads for ever, so leak it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session, self._under_way = None, Counter()

    @contextlib.contextmanager
    def _counted(self, what: str) -> Iterator[None]:
        counts = self._under_way  # after a fork, the parent's
        with self._lock:
            counts[what] += 1
        try:
            yield
        finally:
            with self._lock:
                counts[what] -= 1

    @contextlib.contextmanager
    def use(self, long_run: bool = False) -> Iterator[Any]:
        """The session. A `long_run` is many images from a caller on each core, which is the quickest way."""
        with self._lock:
            if self._session is None:
                self._session = self._open_session(self._threads)
        with self._counted("long runs") if long_run else contextlib.nullcontext():
            yield self._session

    @contextlib.contextmanager
    def threads_for_call(self) -> Iterator[int]:
        """All of them for a lone call, and a share beside others. Only the kernels can choose so late."""
        with self._counted("calls"):
            yield 1 if self._under_way["long runs"] else max(1, self._threads // self._under_way["calls"])
