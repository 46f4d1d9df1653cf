"""Read a live source on a thread of its own, so that it never waits for whoever takes its items."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")
_LAST_READ = 1.0  # seconds for the thread to end. FFmpeg cannot be woken from a silent socket.


class ReadAhead(Generic[T]):
    """Each item takes the place of the one that still waits, unless that one `is_kept`."""

    def __init__(self, name: str, is_kept: Callable[[T], bool]) -> None:
        self._name, self._is_kept = name, is_kept
        self._changed, self._end = threading.Condition(), Future[None]()
        self.waiting = deque[T]()
        self.closed = threading.Event()  # no more items will be taken

    def _read(self, items: Iterator[T]) -> None:
        try:
            for item in items:
                if self.closed.is_set():
                    break
                with self._changed:
                    if self.waiting and not self._is_kept(self.waiting[-1]):
                        self.waiting.pop()
                    self.waiting.append(item)
                    self._changed.notify()
            self._end.set_result(None)
        except Exception as error:
            self._end.set_exception(error)

    def of(self, items: Iterator[T]) -> Iterator[T | None]:
        """None comes for each tenth of a second without an item. The source's own failure is raised last."""
        (thread := threading.Thread(target=self._read, args=[items], name=self._name, daemon=True)).start()
        try:
            while not self._end.done() or self.waiting:
                with self._changed:
                    has_come = self._changed.wait_for(lambda: self.waiting, 0.1)
                    item = self.waiting.popleft() if has_come else None
                yield item
            self._end.result()
        finally:
            self.closed.set()
            thread.join(_LAST_READ)
