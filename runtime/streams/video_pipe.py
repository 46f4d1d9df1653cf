"""Video that comes through a pipe, which may be a camera's or a recording's."""

import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fewclip.base.errors import FewclipError

_LOOK = 1.0  # seconds to tell which; a camera's first answer waits this long
_RECORDING = 32 << 20  # bytes in that time, far above any camera's compressed stream


class Pipe:
    """A file for FFmpeg to read. It is a recording if it ends, or outruns any camera, in its first second."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        chunks = [os.read(descriptor, 1 << 20)]
        deadline, length = time.monotonic() + _LOOK, 0
        while chunks[-1] and length < _RECORDING and time.monotonic() < deadline:
            chunks.append(os.read(descriptor, 1 << 20))
            length += len(chunks[-1])
        self._start = io.BytesIO(b"".join(chunks))
        self._ended = not chunks[-1]
        self.is_recording = self._ended or length >= _RECORDING

    def file(self) -> "io.BytesIO | Pipe":
        """What has ended can be searched, as an MP4 with its index at the end needs."""
        return self._start if self._ended else self

    def read(self, length: int) -> bytes:
        # Not sys.stdin: a thread that waits in it holds its lock, and Python then aborts on its way out.
        return self._start.read(length) or os.read(self._descriptor, length)


@contextmanager
def opened_pipe(address: str, name: str) -> Iterator[Pipe]:
    """A named pipe, or stdin for -. This waits for the writer's first bytes."""
    try:
        with io.FileIO(0 if address == "-" else address, closefd=address != "-") as file:
            yield Pipe(file.fileno())
    except OSError as error:
        raise FewclipError(f"cannot read {name} ({error.strerror})", "pipe a video in") from None
