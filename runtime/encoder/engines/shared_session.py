"""One session of a graph, for all threads, opened on first use and again in a forked child."""

import contextlib
import ctypes
import time
from collections.abc import Callable, Iterator
from typing import Any

from fewclip.base.forks import Lock, repair_after_fork

#: Calls by which a crowd has to come, or to go, before the session follows. Opening it costs a few calls.
PATIENCE = 16


class SharedSession:
    """Each session packs its own copy of the weights, so there is never a second.

    `open_session` takes a number of threads. A long run of images is quickest on a session of one thread,
    called from a thread for each core. Once a lone image has followed such a run, the calls are taken to
    alternate, and the session keeps all its threads: a run loses less by that than by opening it again.

    A crowd, which is a caller for each core as in a busy server, also gets the session of one thread.
    """

    def __init__(self, open_session: Callable[[int], Any], threads: int) -> None:
        self._open_session, self._threads = open_session, threads
        self._session: Any = None
        self._session_threads = self._users = self._runs = self._crowding = 0
        self._alternating = self._crowded = False
        self._lock = Lock()  # re-entrant: the garbage collector may close an abandoned stream at any moment
        repair_after_fork(self, SharedSession._abandon)

    def _abandon(self) -> None:
        """Running or deleting the parent's session would wait for its threads for ever, so leak it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session, self._users, self._runs = None, 0, 0

    def note_call(self) -> None:
        """Count a short call that is about to be made, towards a crowd or away from one."""
        with self._lock:
            if self._runs <= 0:
                step = 1 if self._users + 1 >= self._threads > 1 else -1
                self._crowding = min(max(self._crowding + step, 0), PATIENCE)
                self._crowded = self._crowding > 0 if self._crowded else self._crowding == PATIENCE

    def _enter(self, long_run: bool) -> Any:
        """None while a crowd has to wait for the last calls on the other session to end."""
        with self._lock:
            threads = 1 if self._crowded or (long_run and not self._alternating) else self._threads
            if self._session is None or (threads != self._session_threads and self._users <= 0):
                self._alternating |= 0 < self._session_threads < threads
                self._session = None
                self._session, self._session_threads = self._open_session(threads), threads
            elif threads != self._session_threads and self._crowded and self._runs <= 0:
                return None
            self._users, self._runs = self._users + 1, self._runs + long_run
            return self._session

    @contextlib.contextmanager
    def use(self, long_run: bool = False) -> Iterator[Any]:
        """The session that suits this call, unless the other kind is in use."""
        while (session := self._enter(long_run)) is None:
            time.sleep(0.001)
        try:
            yield session
        finally:
            with self._lock:
                self._users, self._runs = self._users - 1, self._runs - long_run
