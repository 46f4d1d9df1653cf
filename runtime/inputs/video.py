"""Frames from a video file, a camera or a stream, upright and in RGB, decoded by FFmpeg through PyAV."""

import io
import queue
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.inputs.image_depth import Deep

with needs("video"):
    import av
    from av.sidedata.sidedata import SideDataContainer

TIMEOUT = 10.0  # seconds of silence after which a live source counts as lost
RETRY = 1.0  # seconds between attempts to get it back
_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+):/", re.IGNORECASE)

Say = Callable[[str], None]


@dataclass(frozen=True)
class Frame:
    number: int  # from 0; a live source counts the frames that were passed over too
    time: float | None  # seconds into a file, or since 1970 when live; a raw file may have no clock
    decoded: av.VideoFrame
    pixel_aspect: float

    def pixels(self) -> Array:
        """What a player shows, as uint8 (height, width, 3)."""
        return self._upright(self.decoded.to_ndarray(format="rgb24", width=self._width))

    def image(self) -> Array | Deep:
        """What to classify: `pixels`, or the samples of a deep grey or RGB frame, for the bundle's range."""
        layout = self.decoded.format
        grey = layout.name.startswith(("gray", "ya"))
        bits = 16 if layout.is_bayer and "16" in layout.name else layout.components[0].bits
        if bits <= 8 or not (grey or layout.is_rgb):
            return self.pixels()
        if re.search("f16|f32", layout.name):
            floats = self.decoded.to_ndarray(format="grayf32le" if grey else "gbrpf32le", width=self._width)
            return Deep(self._upright(floats), 1)
        wide = self.decoded.to_ndarray(format="gray16le" if grey else "rgb48le", width=self._width)
        bits = min(bits, 16)
        return Deep(self._upright(wide >> (16 - bits)), 2**bits - 1)  # FFmpeg has shifted them up

    def as_file(self) -> tuple[str, bytes]:
        """A file's suffix and content, which is read as the same samples."""
        image, file = self.image(), io.BytesIO()
        if isinstance(image, Deep):
            import tifffile

            tifffile.imwrite(file, image.samples, compression="zlib")
            return ".tif", file.getvalue()
        Image.fromarray(image).save(file, "PNG", compress_level=1)
        return ".png", file.getvalue()

    @property
    def _width(self) -> int:
        return round(self.decoded.width * self.pixel_aspect)

    def _upright(self, pixels: Array) -> Array:
        # `frame.side_data` makes a reference cycle, in which hundreds of frames wait for the collector.
        matrix = SideDataContainer(self.decoded).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if matrix is None:
            return pixels
        across, to_down, _, to_across, down = np.frombuffer(bytes(matrix), np.int32)[:5]
        if abs(to_down) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), to_across, to_down
        return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


@dataclass(frozen=True)
class Source:
    address: str = field(repr=False)
    name: str  # for messages: a password can be anywhere in a URL, so no part of one is shown
    live: bool
    format: str | None = None
    options: dict[str, str] = field(default_factory=dict)


def find_source(text: str) -> Source:
    """A camera's index or device file, a URL, or a video file."""
    if url := _URL.match(text):
        # Over UDP, RTSP loses packets and smears the picture.
        return Source(text, f"the {url[1]} stream", True, options={"rtsp_flags": "prefer_tcp"})
    if re.fullmatch("[0-9]{1,4}", text):
        name, index = f"camera {text}", int(text)
        if sys.platform == "linux":
            return Source(f"/dev/video{index}", name, True, "v4l2")
        if sys.platform == "darwin":  # FFmpeg asks for 29.97 frames a second, which few cameras offer
            return Source(str(index), name, True, "avfoundation", {"framerate": "30"})
        raise FewclipError(f"{name}: an index works on Linux and macOS", "here, give the camera's stream URL")
    path = Path(text)
    with suppress(OSError):
        if path.is_char_device() and sys.platform == "linux":
            return Source(text, f"camera {text}", True, "v4l2")
        if path.is_file():  # FFmpeg would take the start of a relative "12:30.mp4" for a protocol
            return Source(str(path.absolute()), text, False)
    shown = re.sub(r":.*@|[?&].*", "...", text)  # it may be a URL that lacks its scheme
    raise FewclipError(
        f"{shown!r} is not a file", "give a video file, a camera index or a URL such as rtsp://..."
    )


def _decode(source: Source) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame with its pixel aspect, to the end of one connection. Damaged packets are named last."""
    remedy = "check that it is on, its address and its password" if source.live else "give a whole video file"
    damaged = 0
    try:
        with av.open(
            source.address,
            format=source.format,
            options=source.options,
            timeout=TIMEOUT if source.live else None,
            metadata_errors="ignore",
        ) as container:
            if not container.streams.video:
                raise FewclipError(f"{source.name} holds no video", "give a source with a picture")
            stream = container.streams.video[0]
            for packet in _packets(container):
                try:
                    decoded = stream.decode(packet)
                except av.InvalidDataError:
                    damaged += 1
                    continue
                for frame in decoded:
                    yield frame, float(stream.sample_aspect_ratio or 1)
    except av.FFmpegError as error:  # its own text holds the address
        cause = f"silent for {TIMEOUT:g} s" if isinstance(error, av.ExitError) else error.strerror
        raise FewclipError(f"cannot read {source.name} ({cause})", f"{remedy}") from None
    if damaged:
        raise FewclipError(f"{source.name} has damaged packets ({damaged} left out)", f"{remedy}")


def _packets(container: av.container.InputContainer) -> Iterator["av.Packet[Any]"]:
    while True:
        try:
            yield from container.demux(video=0)
            return
        except av.BlockingIOError:  # a macOS camera does not wait for its next frame
            time.sleep(0.005)


def _every_frame(source: Source, stop: threading.Event) -> Iterator[Frame]:
    number = -1
    for number, (decoded, aspect) in enumerate(_decode(source)):
        if stop.is_set():
            return
        yield Frame(number, decoded.time, decoded, aspect)
    if number < 0:
        raise FewclipError(f"{source.name} holds no frames", "give a whole video file")


class _Receiver(threading.Thread):
    """Decodes a live source without pause, so that no buffer fills, and holds only its newest frame."""

    def __init__(self, source: Source, say: Say) -> None:
        super().__init__(name="fewclip-video", daemon=True)  # FFmpeg cannot be woken from a silent socket
        self._source, self._say = source, say
        self.newest: queue.Queue[Frame | Exception] = queue.Queue(1)
        self.closed = threading.Event()

    def _offer(self, item: Frame | Exception) -> None:
        with suppress(queue.Empty):
            self.newest.get_nowait()
        self.newest.put(item)

    def run(self) -> None:
        try:
            self._receive()
        except Exception as error:
            self._offer(error)

    def _receive(self) -> None:
        number, lost = 0, False
        while not self.closed.wait(RETRY if lost else 0):
            try:
                for decoded, aspect in _decode(self._source):
                    if self.closed.is_set():
                        return
                    if lost:
                        self._say(f"{self._source.name} is back")
                    self._offer(Frame(number, time.time(), decoded, aspect))
                    number, lost = number + 1, False
                raise FewclipError(f"{self._source.name} ended", "check that it is on")
            except FewclipError as error:
                if not number:  # a source that has never worked is most likely mistyped
                    raise
                if not lost:
                    self._say(f"warning: reconnecting: {error}")
                lost = True


def _newest_frames(source: Source, stop: threading.Event, say: Say) -> Iterator[Frame]:
    receiver = _Receiver(source, say)
    receiver.start()
    try:
        while not stop.is_set():
            try:
                item = receiver.newest.get(timeout=0.1)
            except queue.Empty:
                continue
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        receiver.closed.set()
        receiver.join(RETRY)


def frames(source: Source, stop: threading.Event, say: Say) -> Iterator[Frame]:
    """Until `stop` is set: every frame of a file, or the newest of a live source, which reconnects."""
    return _newest_frames(source, stop, say) if source.live else _every_frame(source, stop)
