"""One frame of a video, as a player shows it or with a deep camera's samples, and how frames differ."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.images.depth import Deep, Levels
from fewclip.runtime.images.hdr import is_hdr, to_screen
from fewclip.runtime.images.image import open_image
from fewclip.runtime.views.regions import WHOLE_FRAME, Box, edges

with needs("video"):
    from av.sidedata.sidedata import SideDataContainer
    from av.video.reformatter import VideoReformatter


@dataclass(frozen=True)
class Frame:
    number: int  # from 0; a live source counts the frames that were passed over too
    time: float | None  # seconds into a file, or since 1970 when live; a raw file may have no clock
    decoded: Any  # an av.VideoFrame, or None where an error stands in a frame's place
    pixel_aspect: float = 1
    error: FewclipError | None = None  # with a picture: the decoder patched it up
    came: float = 0  # when it arrived, by `time.monotonic`
    after: float = 0  # when the one before it did; unless frames are held back, it was taken no sooner
    lost: bool = False  # the error is that a live source has gone
    window: Box = WHOLE_FRAME  # the part of it that is shown

    def pixels(self) -> Array:
        """What a player shows, as uint8 (height, width, 3)."""
        frame, hdr = self.decoded, is_hdr(self.decoded.color_trc)
        pixels = frame.to_ndarray(format="rgb48le" if hdr else "rgb24", width=self._width)
        return self._shown(to_screen(pixels, frame.color_primaries, frame.color_trc) if hdr else pixels)

    def image(self) -> Array | Deep:
        """What to classify: `pixels`, or the samples of a deep grey or RGB frame, for the bundle's range."""
        layout = self.decoded.format
        grey = layout.name.startswith(("gray", "ya"))
        bits = 16 if layout.is_bayer and "16" in layout.name else layout.components[0].bits
        if bits <= 8 or not (grey or layout.is_rgb) or is_hdr(self.decoded.color_trc):
            return self.pixels()
        if re.search("f16|f32", layout.name):
            floats = self.decoded.to_ndarray(format="grayf32le" if grey else "gbrpf32le", width=self._width)
            return Deep(self._shown(floats), 1)
        wide = self.decoded.to_ndarray(format="gray16le" if grey else "rgb48le", width=self._width)
        bits = min(bits, 16)
        return Deep(self._shown(wide >> (16 - bits)), 2**bits - 1)  # FFmpeg has shifted them up

    def thumbnail(self, scaler: VideoReformatter, levels: Levels | None) -> Image.Image:
        """At a half or a quarter of the size. It costs far less than `image`."""
        frame = self.decoded
        factor = 1 if frame.width < 320 else 2 if frame.width <= 960 else 4
        if frame.format.components[0].bits > 8 or frame.format.is_bayer:
            return open_image(self.image(), levels).reduce(factor)
        size = max(1, self._width // factor), max(1, frame.height // factor)
        small = scaler.reformat(frame, *size, "rgb24", interpolation="AREA", threads=1)
        return Image.fromarray(self._shown(small.to_ndarray()))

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
        return round(int(self.decoded.width) * self.pixel_aspect)

    def _shown(self, pixels: Array) -> Array:
        pixels = self._upright(pixels)
        left, top, right, bottom = edges(self.window, pixels.shape[1], pixels.shape[0])
        return pixels[top:bottom, left:right]

    def _upright(self, pixels: Array) -> Array:
        # `frame.side_data` makes a reference cycle, in which hundreds of frames wait for the collector.
        try:
            matrix = SideDataContainer(self.decoded).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        except ValueError:  # side data that FFmpeg knows and PyAV does not, such as EXIF in PyAV 17.1
            return np.rot90(pixels, round(self.decoded.rotation / 90))
        if matrix is None:
            return pixels
        across, to_down, _, to_across, down = np.frombuffer(bytes(matrix), np.int32)[:5]
        if abs(to_down) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), to_across, to_down
        return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


class Stillness:
    """Tells from a video's thumbnails whether its scene has changed, and whether its camera has frozen."""

    #: The grey levels by which a cell must change, at the thumbnail's size and at each half of it. Noise
    #: halves with each step, so a small, strong change and a wide, faint one both stand out from it.
    _GREY_CHANGES = (24, 11, 6, 4)
    _COLOUR_CHANGES = (22, 12, 9)  # from the first half on. Compression is coarser in colour.
    _REMEMBERED = 1000  # pictures; a stuck encoder may go round a few of them, or a few hundred
    _NO_KEY_FRAMES = 120  # seconds, after which a stream is taken to send none

    def __init__(self) -> None:
        self.scaler = VideoReformatter()
        self._scene: list[Array] = []
        self._seen: dict[int, None] = {}
        self._new_at, self._key_frames = 0.0, 0

    def has_changed(self, thumbnail: Image.Image) -> bool:
        """Since the last thumbnail of which this was true, so that a slow change adds up."""
        greys, colours = [thumbnail.convert("L")], [thumbnail]
        for _ in self._COLOUR_CHANGES:
            greys.append(greys[-1].reduce(2))
            colours.append(colours[-1].reduce(2))
        scene = [np.asarray(size) for size in (*greys, *colours[1:])]
        if self._scene and scene[0].shape == self._scene[0].shape:
            pairs = zip(scene, self._scene, self._GREY_CHANGES + self._COLOUR_CHANGES, strict=True)
            if all((np.maximum(a, b) - np.minimum(a, b)).max() <= most for a, b, most in pairs):
                return False
        self._scene = scene
        return True

    def stuck_for(self, frame: Frame, thumbnail: Image.Image) -> float:
        """The seconds since the last picture that had not come before, or 0 while it may be a still scene.

        A sensor's noise makes each picture new. An encoder may leave that out, but not from a key frame.
        """
        if (key := xxhash.xxh3_64_intdigest(thumbnail.tobytes())) in self._seen:
            self._key_frames += frame.decoded.key_frame
            del self._seen[key]
        else:
            self._new_at, self._key_frames = frame.after, 0
        self._seen[key] = None
        if len(self._seen) > self._REMEMBERED:
            del self._seen[next(iter(self._seen))]
        seconds = frame.after - self._new_at
        return seconds if self._key_frames or seconds > self._NO_KEY_FRAMES else 0
