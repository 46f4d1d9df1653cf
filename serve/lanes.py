"""A bounded queue in front of a few threads, so that overload is refused at once and memory stays flat."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException

from fewclip.runtime.images.image import pixel_count

T = TypeVar("T")
#: Requests that a lane holds. More would ride out a longer burst, and make its last answer later.
PLACES = 32
#: The bodies in a lane may together be as large as this many of the largest.
_LARGEST_BODIES = 4


class Lane:
    """Only the event loop's thread may use it. Its images that are worked on share `max_pixels`."""

    def __init__(self, name: str, workers: int, max_body: int, max_pixels: int) -> None:
        self.name, self.requests = name, 0
        self._free_bytes = _LARGEST_BODIES * max_body
        self._pool = ThreadPoolExecutor(workers, f"fewclip-{name}")
        self._max_pixels = self._free_pixels = max_pixels
        self._in_turn, self._freed = threading.Lock(), threading.Condition()

    def _busy(self) -> HTTPException:
        problem = f"the server is busy with {self.requests} {self.name} requests"
        return HTTPException(503, f"{problem}; try again in a moment", {"Retry-After": "1"})

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Hold a place, or raise 503. It gives a function that makes room for a body of so many bytes."""
        if self.requests >= PLACES:
            raise self._busy()
        held = 0

        def make_room(length: int) -> None:
            nonlocal held
            more = max(0, length - held)
            if more > self._free_bytes:
                raise self._busy()
            self._free_bytes, held = self._free_bytes - more, held + more

        self.requests += 1
        try:
            yield make_room
        finally:
            self.requests, self._free_bytes = self.requests - 1, self._free_bytes + held

    def _within_pixels(self, work: Callable[[], T], images: Sequence[bytes]) -> T:
        """A small file may decode to a huge picture, so its header is read first."""
        if (pixels := sum(map(pixel_count, images))) > self._max_pixels:
            problem = f"the request holds {pixels:,} pixels, past the limit of {self._max_pixels:,}"
            raise HTTPException(413, f"{problem}; send fewer or smaller images, or raise --max-pixels")
        with self._in_turn, self._freed:  # in turn, or small images would keep a large one waiting
            self._freed.wait_for(lambda: pixels <= self._free_pixels)
            self._free_pixels -= pixels
        try:
            return work()
        finally:
            with self._freed:
                self._free_pixels += pixels
                self._freed.notify()

    async def run(self, work: Callable[[], T], images: Sequence[bytes] = ()) -> T:
        """In the order of arrival, on one of the lane's threads, once there is room to decode `images`."""
        return await asyncio.get_running_loop().run_in_executor(self._pool, self._within_pixels, work, images)
