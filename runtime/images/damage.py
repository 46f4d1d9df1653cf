"""Notice damage that decoders pass in silence: a file that was allotted its length and then not filled."""

import io
import re

from PIL import Image, JpegImagePlugin

from fewclip.base.errors import FewclipError, warn

# Blank bytes in a row that make a JPEG worth a closer look. Fewer would slow more sound files.
_RUN = 128
_BLANKS = b"\0\xff"  # a disk's unwritten sectors, and erased flash
_END, _SCAN = b"\xff\xd9", b"\xff\xda"


def check_jpeg(data: bytes, start: int, image: Image.Image, name: str) -> None:
    """`start` is where the first scan's codes begin, and `image` is what libjpeg made of them.

    Zeros are valid codes, and libjpeg paints grey where codes are missing. A flat area can give zeros and a
    photo can end in grey, so those only raise the question. The answer is whether the codes end just where
    the picture does.
    """
    end = data.find(_END, start)
    unended, end = end < 0, len(data) if end < 0 else end
    hole = max(data.find(bytes([blank]) * _RUN, start, end) for blank in _BLANKS)
    grey = image.getpixel((-1, -1)) in (128, (128, 128, 128))
    if not (unended or grey or hole >= 0):
        return
    if data.find(_SCAN, start, end) >= 0:
        _check_scans(data[:end], name)
        return
    codes = data[:end]
    unpadded = codes.rstrip(_BLANKS)  # Webcams fill a frame up to a fixed length.
    if hole < 0 and not unended:
        whole = _decodes(codes)
    else:
        # The shortened codes get no padding, as zeros would pass for the flat blocks that end the picture.
        whole = any(_decodes(c) and not _decodes(c[:-24], padding=0) for c in {unpadded, codes})
    if not whole:
        raise FewclipError(f"{name} is cut short, or partly blank", "copy it again or remove it")


def _decodes(codes: bytes, padding: int = 8) -> bool:
    """Whether a JPEG without its end marker holds the whole picture. libjpeg reads 8 bytes ahead."""
    try:
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(codes + bytes(padding)))
        image.draft("L", (1, 1))
        image.load()
    except Exception:  # cut within its header, it fails in many ways
        return False
    return True


def _check_scans(data: bytes, name: str) -> None:
    """A progressive JPEG's scans of detail count flat blocks, so they hold no long run of zeros."""
    for scan in re.finditer(rb"\xff\xda\x00\x08\x01..[^\0]", data, re.DOTALL):
        following = data.find(_SCAN, scan.end())
        if data.find(bytes(4 * _RUN), scan.end(), following if following > 0 else None) >= 0:
            warn(f"{name} has a blank stretch, and may be damaged; look at it, or copy it again")
            return


def check_ending(data: bytes, name: str) -> None:
    """For a compressed format without checksums, which does not end in a long run of one byte."""
    if len(data) - len(data.rstrip(_BLANKS)) > max(_RUN, len(data) // 10):
        warn(f"{name} ends in blank bytes, and may be half copied; look at it, or copy it again")
