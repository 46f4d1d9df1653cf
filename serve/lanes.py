"""A bounded queue in front of a few threads, so that overload is refused at once and memory stays flat."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from fewclip.runtime.images.image import pixel_count
from fewclip.serve.settings import ServerSettings

T = TypeVar("T")
#: Requests that a lane holds. More would ride out a longer burst, and make its last answer later.
PLACES = 32
#: The bodies in a lane may together be as large as this many of the largest.
_LARGEST_BODIES = 4


class Lane:
    """Only the event loop's thread may use it. Its images that are worked on share `max_pixels`."""

    def __init__(self, name: str, workers: int, settings: ServerSettings) -> None:
        self.name, self._settings = name, settings
        self.bodies: dict[Request, int] = {}  # the bytes of each request that is held
        self._pool = ThreadPoolExecutor(workers, f"fewclip-{name}")
        self._free_pixels = settings.max_pixels
        self._in_turn, self._freed = threading.Lock(), threading.Condition()

    def _make_room(self, request: Request, length: int) -> None:
        if length > (limit := self._settings.max_body):
            problem = f"the body is past the limit of {limit:,} bytes"
            raise HTTPException(413, f"{problem}; shrink the image, or raise --max-body")
        bodies = self.bodies | {request: max(length, self.bodies.get(request, 0))}
        if len(bodies) > PLACES or sum(bodies.values()) > _LARGEST_BODIES * limit:
            problem = f"the server is busy with {len(self.bodies)} {self.name} requests"
            raise HTTPException(503, f"{problem}; try again in a moment", {"Retry-After": "1"})
        self.bodies[request] = bodies[request]

    @contextmanager
    def place(self, request: Request) -> Iterator[Request]:
        """Hold a place, or raise 413 or 503. Reading the request that it gives may raise those too."""
        length = 0

        async def receive() -> Message:  # a body that comes in chunks has stated no length
            nonlocal length
            length += len((message := await request.receive()).get("body", b""))
            self._make_room(request, length)
            return message

        self._make_room(request, int(request.headers.get("content-length", 0)))
        try:
            yield Request(request.scope, receive)
        finally:
            del self.bodies[request]

    def _within_pixels(self, work: Callable[[], T], images: Sequence[bytes]) -> T:
        """A small file may decode to a huge picture, so its header is read first."""
        if (pixels := sum(map(pixel_count, images))) > (limit := self._settings.max_pixels):
            problem = f"the request holds {pixels:,} pixels, past the limit of {limit:,}"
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
