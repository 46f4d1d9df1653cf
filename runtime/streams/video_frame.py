"""One frame of a video, as a player shows it or with a deep camera's own samples."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.images.depth import Deep, Levels
from fewclip.runtime.images.hdr import is_hdr, to_screen
from fewclip.runtime.images.image import open_image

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
    lost: bool = False  # the error is that a live source has gone
    after: float = 0  # when the frame before it came, by `time.monotonic`; this one was taken no sooner

    def pixels(self) -> Array:
        """What a player shows, as uint8 (height, width, 3)."""
        frame, hdr = self.decoded, is_hdr(self.decoded.color_trc)
        pixels = frame.to_ndarray(format="rgb48le" if hdr else "rgb24", width=self._width)
        return self._upright(to_screen(pixels, frame.color_primaries, frame.color_trc) if hdr else pixels)

    def image(self) -> Array | Deep:
        """What to classify: `pixels`, or the samples of a deep grey or RGB frame, for the bundle's range."""
        layout = self.decoded.format
        grey = layout.name.startswith(("gray", "ya"))
        bits = 16 if layout.is_bayer and "16" in layout.name else layout.components[0].bits
        if bits <= 8 or not (grey or layout.is_rgb) or is_hdr(self.decoded.color_trc):
            return self.pixels()
        if re.search("f16|f32", layout.name):
            floats = self.decoded.to_ndarray(format="grayf32le" if grey else "gbrpf32le", width=self._width)
            return Deep(self._upright(floats), 1)
        wide = self.decoded.to_ndarray(format="gray16le" if grey else "rgb48le", width=self._width)
        bits = min(bits, 16)
        return Deep(self._upright(wide >> (16 - bits)), 2**bits - 1)  # FFmpeg has shifted them up

    def thumbnail(self, scaler: VideoReformatter, levels: Levels | None) -> Image.Image:
        """At a half or a quarter of the size, and perhaps not upright. It costs far less than `image`."""
        frame = self.decoded
        factor = 1 if frame.width < 320 else 2 if frame.width <= 960 else 4
        if frame.format.components[0].bits > 8 or frame.format.is_bayer:
            return open_image(self.image(), levels).reduce(factor)
        size = frame.width // factor, max(1, frame.height // factor)
        small = scaler.reformat(frame, *size, "rgb24", interpolation="AREA", threads=1)
        return Image.fromarray(small.to_ndarray())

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
