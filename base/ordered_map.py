"""Work on a few items at once, in threads, and keep their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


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
