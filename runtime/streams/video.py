"""Frames from a video file, a camera, a stream or a pipe, decoded by FFmpeg through PyAV."""

import io
import os
import re
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.streams.read_ahead import ReadAhead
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
                came = time.monotonic()
                try:
                    decoded = stream.decode(packet)
                except av.FFmpegError:
                    damaged += 1
                    yield Frame(number, None, None, error=damage)
                    continue
                for frame in decoded:
                    aspect = float(stream.sample_aspect_ratio or 1)
                    yield Frame(number, frame.time, frame, aspect, damage if frame.is_corrupt else None, came)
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


def _as_live(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Numbered on through each connection, and timed by this machine's clocks."""
    number, before = 0, 0.0
    for frame in frames:
        yield replace(frame, number=number, time=time.time(), after=before if frame.number else frame.came)
        if frame.decoded is not None:
            number, before = number + 1, frame.came


def _reconnecting(source: Source, closed: threading.Event) -> Iterator[Frame]:
    """Each connection's frames, and then one that says why it was lost."""
    has_worked = False
    while not closed.is_set():
        try:
            for frame in _decode(source):
                has_worked |= frame.decoded is not None
                yield frame
            raise FewclipError(f"{source.name} ended", "check that it is on")
        except FewclipError as error:
            if not has_worked:  # then it is most likely mistyped
                raise
            yield Frame(0, None, None, error=error, lost=True)
        closed.wait(RETRY)


def _piped(source: Source, ahead: ReadAhead[Frame]) -> Iterator[Frame]:
    """From a named pipe, or from stdin for -. This waits for the writer's first bytes."""
    is_stdin = source.address == "-"
    try:
        with io.FileIO(0 if is_stdin else source.address, closefd=not is_stdin) as file:
            if not (pipe := _Pipe(file.fileno())).is_recording:
                yield from _as_live(_decode(replace(source, format=pipe.format), pipe.file()))
                return
            for frame in _decode(replace(source, live=False), pipe.file()):
                while ahead.waiting and not ahead.closed.is_set():  # it can wait, so none is passed over
                    time.sleep(0.001)
                yield frame
    except OSError as error:
        raise FewclipError(f"cannot read {source.name} ({error.strerror})", "pipe a video in") from None


def _newest_frames(source: Source) -> Iterator[Frame | None]:
    """It is decoded without pause, so that no buffer fills. Each loss is told once."""
    ahead = ReadAhead[Frame]("fewclip-video", is_kept=lambda _: False)
    received = _piped(source, ahead) if source.pipe else _as_live(_reconnecting(source, ahead.closed))
    # A pipe has no timeout, and a driver can hang past one, so the silence is also timed from outside.
    patience = TIMEOUT if source.pipe else 3 * TIMEOUT
    silence = FewclipError(f"{source.name} has been silent for {patience:g} s", "check that the camera is on")
    number, heard, is_lost = 0, time.monotonic(), False
    for frame in ahead.of(received):
        if frame is None and time.monotonic() > heard + patience:
            frame = Frame(number, time.time(), None, error=silence, lost=True)
        if frame and frame.lost:
            frame, is_lost = None if is_lost else frame, True
        elif frame and frame.decoded is not None:
            number, heard, is_lost = frame.number + 1, time.monotonic(), False
        yield frame


def frames(source: Source, stop: threading.Event) -> Iterator[Frame | None]:
    """Until `stop` is set: every frame of a file, or the newest of a live source, which reconnects.

    A damaged packet, and the loss of a live source, come as a frame with an error and no picture.
    None comes for each tenth of a second without a frame.
    """
    for frame in _newest_frames(source) if source.live else _decode(source):
        if stop.is_set():
            return
        yield frame
