"""Work on a few items at once, in order; and keep objects usable in a forked child, which has no threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
R = TypeVar("R")
_repairs: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def repair_after_fork(owner: T, repair: Callable[[T], None]) -> None:
    """Call `repair(owner)` in every forked child, for as long as `owner` lives."""
    _repairs[owner] = repair


def _repair_all() -> None:
    for owner, repair in list(_repairs.items()):
        repair(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair_all)


class Lock:
    """A re-entrant lock that is free in a forked child, even if another thread held it at the fork."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        repair_after_fork(self, Lock._free)

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):  # free already, or held by the thread that forked
            self._lock.release()
        else:
            self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def ordered_map(work: Callable[[T], R], items: Iterable[T], workers: int, ahead: int) -> Iterator[R]:
    """`Executor.map` drains its input at once; this keeps only `ahead` items in memory."""
    pool = ThreadPoolExecutor(workers, "fewclip")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            try:
                pending.append(pool.submit(work, item))
            except RuntimeError:  # Python refuses once the main thread has ended, though others run on
                while pending:
                    yield pending.popleft().result()
                yield work(item)
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
