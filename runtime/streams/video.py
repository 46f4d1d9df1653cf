"""Frames from a video file, a camera, a stream or a pipe, decoded by FFmpeg through PyAV."""

import io
import os
import queue
import re
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.streams.video_frame import Frame

with needs("video"):
    import av
    import certifi

TIMEOUT = 10.0  # seconds of silence after which a live source counts as lost
RETRY = 1.0  # seconds between attempts to get it back
_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+):/", re.IGNORECASE)
# FFmpeg's flag 4, "do not block", has no name. Without it a stalled camera holds the read for ever.
_V4L2 = {"fflags": "+4"}
# FFmpeg would read 1 MB of raw Motion JPEG to tell its format, and study 5 s of any raw stream.
_GLANCE, _BRIEFLY = {"formatprobesize": "8192"}, {"analyzeduration": "500000"}
_LOOK = 1.0  # seconds to tell a camera's pipe from a recording's; a camera's first answer waits this long
_RECORDING = 32 << 20  # bytes in that time, far above any camera's compressed stream
# Before 19, which needs Python 3.12, PyAV refuses a file whose title is not UTF-8. 19 has no such argument.
_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}

Say = Callable[[str], None]


@dataclass(frozen=True)
class Source:
    address: str = field(repr=False)
    name: str  # for messages: a password can be anywhere in a URL, so no part of one is shown
    live: bool
    format: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    pipe: bool = False  # it ends for good, and may turn out to be a recording


def find_source(text: str, ca_file: Path | None = None) -> Source:
    """A camera's index or device file, a URL, a video file, a named pipe, or - for stdin.

    A camera's certificate must come from `ca_file`, or else from one of the system's authorities.
    """
    if text == "-" and os.isatty(0):
        raise FewclipError("stdin is a terminal", "pipe a video in, as from rpicam-vid -t 0 --inline -o -")
    if url := _URL.match(text):
        scheme, authorities = url[1].lower(), ca_file or ssl.get_default_verify_paths().cafile
        options = {"tls_verify": "1", "ca_file": str(authorities or certifi.where())}
        options["rtsp_flags"] = "prefer_tcp"  # over UDP, RTSP loses packets and smears the picture
        options |= _BRIEFLY if scheme == "tcp" else {}
        return Source(scheme + text[len(scheme) :], f"the {scheme} stream", True, options=options)
    if re.fullmatch("[0-9]{1,4}", text):
        name, index = f"camera {text}", int(text)
        if sys.platform == "linux":
            return Source(f"/dev/video{index}", name, True, "v4l2", _V4L2)
        if sys.platform == "darwin":  # FFmpeg asks for 29.97 frames a second, which few cameras offer
            return Source(str(index), name, True, "avfoundation", {"framerate": "30"})
        raise FewclipError(f"{name}: an index works on Linux and macOS", "here, give the camera's stream URL")
    path, name = (Path("/dev/stdin"), "stdin") if text == "-" else (Path(text), text)
    with suppress(OSError):
        if path.is_file():  # FFmpeg would take the start of a relative "12:30.mp4" for a protocol
            return Source(str(path.absolute()), name, False)
        if text != "-" and path.is_char_device() and sys.platform == "linux":
            return Source(text, f"camera {text}", True, "v4l2", _V4L2)
        if text == "-" or path.is_fifo():
            return Source(text, name, True, options=_BRIEFLY, pipe=True)
    shown = re.sub(r":.*@|[?&].*", "...", text)  # it may be a URL that lacks its scheme
    raise FewclipError(
        f"{shown!r} is not a file",
        "give a video file, a folder, a camera index, a URL such as rtsp://..., or - for stdin",
    )


class _Pipe:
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
        self.format = "mjpeg" if chunks[0].startswith(b"\xff\xd8\xff") else None
        self.is_recording = self._ended or length >= _RECORDING

    def file(self) -> "io.BytesIO | _Pipe":
        """What has ended can be searched, as an MP4 with its index at the end needs."""
        return self._start if self._ended else self

    def read(self, length: int) -> bytes:
        # Not sys.stdin: a thread that waits in it holds its lock, and Python then aborts on its way out.
        return self._start.read(length) or os.read(self._descriptor, length)


@contextmanager
def _opened_pipe(address: str, name: str) -> Iterator[_Pipe]:
    """A named pipe, or stdin for -. This waits for the writer's first bytes."""
    try:
        with io.FileIO(0 if address == "-" else address, closefd=address != "-") as file:
            yield _Pipe(file.fileno())
    except OSError as error:
        raise FewclipError(f"cannot read {name} ({error.strerror})", "pipe a video in") from None


def _remedy(source: Source) -> str:
    if source.pipe:
        return "pipe in H.264, Motion JPEG, MPEG-TS or Matroska"
    if source.format == "v4l2":
        return "check that it is plugged in and free; pipe a Raspberry Pi camera module in from rpicam-vid"
    if source.address.startswith(("https:", "rtsps:", "rtmps:", "tls:")):  # FFmpeg does not say which it was
        return "check its address and password, that its certificate bears that name, and --ca-file"
    return "check that it is on, its address and its password" if source.live else "give a whole video file"


def _open(source: Source, file: Any) -> Any:
    timeout = TIMEOUT if source.live and not source.pipe else None
    opened = partial(av.open, file or source.address, "r", source.format, timeout=timeout, **_LENIENT)
    if source.address.startswith("tcp:"):
        with suppress(av.InvalidDataError):  # H.264 that is joined midway needs the longer look
            return opened(source.options | _GLANCE)
    return opened(source.options)


def _decode(source: Source, file: Any = None) -> Iterator[Frame]:
    """The frames of one connection, numbered from 0, and each damaged packet. Their count is raised last."""
    number = damaged = 0
    damage = FewclipError(f"{source.name} has a damaged frame", _remedy(source))
    try:
        with _open(source, file) as container:
            if not container.streams.video:
                raise FewclipError(f"{source.name} holds no video", "give a source with a picture")
            stream = container.streams.video[0]
            for packet in _packets(container):
                try:
                    decoded = stream.decode(packet)
                except av.FFmpegError:
                    damaged += 1
                    yield Frame(number, None, None, error=damage)
                    continue
                for frame in decoded:
                    aspect = float(stream.sample_aspect_ratio or 1)
                    yield Frame(number, frame.time, frame, aspect, damage if frame.is_corrupt else None)
                    number += 1
    except (av.FFmpegError, OSError) as error:  # FFmpeg's own text holds the address
        silent = isinstance(error, av.ExitError | TimeoutError)
        cause = f"silent for {TIMEOUT:g} s" if silent else error.strerror
        raise FewclipError(f"cannot read {source.name} ({cause})", _remedy(source)) from None
    if damaged and not (source.pipe and source.live):  # a camera's pipe is cut in mid-frame
        raise FewclipError(f"{source.name} has damaged packets ({damaged} left out)", _remedy(source))
    if not number:
        raise FewclipError(f"{source.name} holds no frames", _remedy(source))


def _packets(container: Any) -> Iterator[Any]:
    """V4L2 sends an empty packet for a spoilt frame, which a decoder takes for the end. So drop those."""
    heard, packet = time.monotonic(), None
    while True:
        try:
            for packet in container.demux(video=0):
                if packet.size:
                    yield packet
                    heard = time.monotonic()
            break
        except av.BlockingIOError:  # a local camera does not wait for its next frame
            if time.monotonic() > heard + TIMEOUT:
                raise TimeoutError from None
            time.sleep(0.005)
    yield packet if packet is not None and not packet.size else None


def _every_frame(source: Source, stop: threading.Event) -> Iterator[Frame]:
    for frame in _decode(source):
        if stop.is_set():
            return
        yield frame


class _Receiver(threading.Thread):
    """Decodes a live source without pause, so that no buffer fills, and holds only its newest frame."""

    def __init__(self, source: Source, say: Say) -> None:
        super().__init__(name="fewclip-video", daemon=True)  # FFmpeg cannot be woken from a silent socket
        self._source, self._say = source, say
        self._number, self._lost = 0, False
        self.newest: queue.Queue[Frame] = queue.Queue(1)
        self.closed = threading.Event()
        self.heard = time.monotonic()
        self.failure: Exception | None = None

    def _offer(self, frame: Frame) -> None:
        with suppress(queue.Empty):
            self.newest.get_nowait()
        self.newest.put(frame)

    def run(self) -> None:
        try:
            self._read_pipe() if self._source.pipe else self._keep_connecting()
        except Exception as error:
            self.failure = error

    def _read_pipe(self) -> None:
        source = self._source
        with _opened_pipe(source.address, source.name) as pipe:
            if not pipe.is_recording:
                self._receive(_decode(replace(source, format=pipe.format), pipe.file()))
                return
            for frame in _decode(replace(source, live=False), pipe.file()):
                while self.newest.full():  # a recording can wait, so none of its frames is passed over
                    if self.closed.wait(0.001):
                        return
                self.heard = time.monotonic()
                self.newest.put(frame)

    def _keep_connecting(self) -> None:
        while not self.closed.wait(RETRY if self._lost else 0):
            try:
                self._receive(_decode(self._source))
                if not self.closed.is_set():
                    raise FewclipError(f"{self._source.name} ended", "check that it is on")
            except FewclipError as error:
                if not self._number:  # a source that has never worked is most likely mistyped
                    raise
                if frame := self.lose(error, "reconnecting"):
                    self._offer(frame)

    def _receive(self, decoded: Iterator[Frame]) -> None:
        for frame in decoded:
            if self.closed.is_set():
                return
            after = self.heard if frame.number else time.monotonic()
            self._offer(replace(frame, number=self._number, time=time.time(), after=after))
            if frame.decoded is not None:
                if self._lost:
                    self._say(f"{self._source.name} is back")
                self._number, self._lost, self.heard = self._number + 1, False, time.monotonic()

    def lose(self, error: FewclipError, doing: str) -> Frame | None:
        """The frame that says that the source has gone, once for each loss."""
        if self._lost:
            return None
        self._lost = True
        self._say(f"warning: {doing}: {error}")
        return Frame(self._number, time.time(), None, error=error, lost=True)


def _newest_frames(source: Source, stop: threading.Event, say: Say) -> Iterator[Frame | None]:
    receiver = _Receiver(source, say)
    receiver.start()
    # A pipe has no timeout, and a driver can hang past one, so the silence is also timed from outside.
    patience = TIMEOUT if source.pipe else 3 * TIMEOUT
    silence = FewclipError(f"{source.name} has been silent for {patience:g} s", "check that the camera is on")
    try:
        while not stop.is_set() and (receiver.is_alive() or not receiver.newest.empty()):
            try:
                yield receiver.newest.get(timeout=0.1)
            except queue.Empty:
                silent = time.monotonic() > receiver.heard + patience
                yield receiver.lose(silence, "waiting") if silent else None
        if receiver.failure:
            raise receiver.failure
    finally:
        receiver.closed.set()
        receiver.join(RETRY)


def frames(source: Source, stop: threading.Event, say: Say) -> Iterator[Frame | None]:
    """Until `stop` is set: every frame of a file, or the newest of a live source, which reconnects.

    A damaged packet, and the loss of a live source, come as a frame with an error and no picture.
    None comes for each tenth of a second without a frame.
    """
    return _newest_frames(source, stop, say) if source.live else _every_frame(source, stop)
