"""One session of a graph, for all threads, opened on first use and again in a forked child."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from fewclip.base.forks import Lock, repair_after_fork


class SharedSession:
    """Each session packs its own copy of the weights, so there is never a second.

    `open_session` takes a number of threads. A long run of images is quickest on a session of one thread,
    called from a thread for each core. Once a lone image has followed such a run, the calls are taken to
    alternate, and the session keeps all its threads: a run loses less by that than by opening it again.
    """

    def __init__(self, open_session: Callable[[int], Any], threads: int) -> None:
        self._open_session, self._threads = open_session, threads
        self._session: Any = None
        self._session_threads = self._users = 0
        self._alternating = False
        self._lock = Lock()  # re-entrant: the garbage collector may close an abandoned stream at any moment
        repair_after_fork(self, SharedSession._abandon)

    def _abandon(self) -> None:
        """Running or deleting the parent's session would wait for its threads for ever, so leak it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session, self._users = None, 0

    @contextlib.contextmanager
    def use(self, long_run: bool = False) -> Iterator[Any]:
        """The session that suits this call, unless the other kind is in use."""
        with self._lock:
            threads = 1 if long_run and not self._alternating else self._threads
            if self._session is None or (threads != self._session_threads and self._users <= 0):
                self._alternating |= 0 < self._session_threads < threads
                self._session = None
                self._session, self._session_threads = self._open_session(threads), threads
            self._users += 1
        try:
            yield self._session
        finally:
            with self._lock:
                self._users -= 1
