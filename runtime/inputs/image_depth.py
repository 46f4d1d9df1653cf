"""Bring 16-bit, 32-bit and float samples down to 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewclip.base.errors import warn

_DEPTHS = (8, 10, 12, 14, 16, 20, 24, 31, 32)


def to_8_bits(samples: NDArray[Any], white: int | None = None) -> NDArray[np.uint8]:
    """Scale samples of any shape to 0..255. `white` is the full scale, if the file states one."""
    if samples.dtype.kind == "f":
        finite = np.isfinite(samples)
        if not finite.all():
            top = samples.max(where=finite, initial=0)
            samples = np.nan_to_num(samples, nan=0, posinf=top, neginf=0)
    low, high = (0, white) if white else _black_and_white(samples)
    scaled = samples.astype(np.float32)
    scaled *= 255 / (high - low)
    scaled += 0.5 - 255 * low / (high - low)
    return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def _black_and_white(samples: NDArray[Any]) -> tuple[float, float]:
    # The warnings name no file, so that a camera's stream gives each once, and another if the scale changes.
    low, peak = float(samples.min()), float(samples.max())
    floats = samples.dtype.kind == "f"
    # Filters overshoot a little at edges; that must not change the scale of the whole picture.
    if low < -0.1 * peak or peak >= 2**32:
        warn(
            "an image has negative or huge values, and was stretched from its darkest to its brightest; "
            "convert it to 8 bits to choose the scale yourself"
        )
        return low, peak if peak > low else low + abs(low)
    if peak == 0 or (floats and peak < 2):
        return 0, 1
    if floats and peak < 300:
        return 0, 255
    depth = next(bits for bits in _DEPTHS if peak < 2**bits)
    if depth < 16 and _widened_from_8_bits(samples):
        depth = 16
    if depth not in (16, 32):
        warn(
            f"an image that states no bit depth was read as {depth}-bit, going by its brightest value; "
            "a darker frame may get another scale, so save frames with 8 bits or with their depth stated "
            "(a PGM's maxval, a TIFF's MaxSampleValue)"
        )
    # An 8-bit picture that was shifted up has its white at 255 steps, not at the last value.
    step = 2 ** (depth - 8)
    return 0, 2**depth - 1 if (samples % step).any() else 255 * step


def _widened_from_8_bits(samples: NDArray[Any]) -> bool:
    """Whether this is an 8-bit picture in 16 bits, whose scale is known however dark it is."""
    return not (samples % 257).any() or not (samples % 256).any()
