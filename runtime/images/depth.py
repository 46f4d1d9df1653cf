"""Bring deep samples (16-bit, 32-bit and float) down to 8 bits, by a camera's range or else by a guess."""

import math
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn

Levels = tuple[float, float]  # the sample values that become black and white
_DEPTHS = (8, 10, 12, 14, 16, 20, 24, 31, 32)
_MOSTLY = 0.9  # the share of clipped samples that gets a warning; a cold sky or a dark belt stays below it


@dataclass(frozen=True, eq=False)
class Deep:
    """An upright image whose samples are still as the camera gave them."""

    samples: Array  # (height, width) or (height, width, 3)
    white: float | None = None  # the full scale, if the source states one
    alpha: Array | None = None  # uint8 (height, width)
    inverted: bool = False  # the lowest value is white
    profile: bytes | None = None  # ICC

    def narrowed(self, levels: Levels | None, name: str) -> Image.Image:
        """With 8 bits a sample. Without `levels`, the image is judged alone."""
        if levels:
            _warn_if_clipped(self.samples, levels, name)
        pixels = scale(
            self.samples, levels or ((0, self.white) if self.white else _guess(self.samples, name))
        )
        image = Image.fromarray(255 - pixels if self.inverted else pixels)
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        image.info["icc_profile"] = self.profile
        return image


def check_levels(value: Any) -> Levels | None:
    """A range as two floats, from two numbers or the text LOW,HIGH. None stays None."""
    if value is None:
        return None
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
        if low < high and math.isfinite(high - low) and not isinstance(value, bytes):
            return low, high
    except (TypeError, ValueError, OverflowError):
        pass
    raise FewclipError(
        f"the range {reprlib.repr(value)} is not LOW,HIGH with LOW below HIGH",
        "give the values that are to be black and white, as in 0,4095",
    )


def scale(samples: Array, levels: Levels) -> Array:
    """Samples of any shape as uint8. NaN is black, and values past either end are clipped."""
    low, high = levels
    if samples.dtype.kind == "u" and samples.dtype.itemsize <= 2:  # a table needs no float copy of the frame
        return scale(np.arange(256**samples.dtype.itemsize), levels)[samples]
    scaled: Array = samples.astype(np.float64).clip(low, high)
    scaled -= low
    scaled *= 255 / (high - low)
    scaled += 0.5
    return np.nan_to_num(scaled, copy=False).astype(np.uint8)


def extremes(samples: Array) -> Levels:
    """The lowest and the highest finite value, or zeros if there is none."""
    finite = samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def usual_white(low: float, peak: float, floats: bool) -> float | None:
    """The smallest usual full scale that holds these values, if they start near zero or above it."""
    # Filters overshoot a little at edges; that must not change the scale of the whole picture.
    if low < -0.1 * peak or peak >= 2**32:
        return None
    if peak == 0 or (floats and peak < 2):
        return 1
    if floats and peak < 300:
        return 255
    return next(2**bits - 1 for bits in _DEPTHS if peak < 2**bits)  # type: ignore[no-any-return]


def widened_white(samples: Array) -> int | None:
    """The white of an 8-bit picture that was widened to 16 bits, whose scale is known however dark it is."""
    if samples.dtype.itemsize < 2:
        return None
    return next((255 * step for step in (257, 256) if _all_multiples(samples, step)), None)


def _all_multiples(samples: Array, step: int) -> bool:
    with np.errstate(invalid="ignore"):  # infinity leaves NaN, which counts as no remainder
        return not any((part % np.int32(step) > 0).any() for part in (samples[0], samples))


def _guess(samples: Array, name: str) -> Levels:
    low, peak = extremes(samples)
    floats = samples.dtype.kind == "f"
    white = usual_white(low, peak, floats)
    remedy = "another frame may get another scale, so give the bundle a range, as in --range 0,4095"
    if white is None:
        warn(
            f"{name} has negative or huge values, and was stretched from darkest to brightest; {remedy}",
            "range",
        )
        return low, peak if peak > low else low + abs(low)
    if white == 1 or (floats and white == 255):
        return 0, white
    depth = int(white).bit_length()
    if depth < 16 and widened_white(samples):
        depth = 16
    if depth not in (16, 32):
        warn(
            f"{name} states no bit depth, and was read as {depth}-bit by its brightest value; {remedy}",
            "range",
        )
    elif 0 < peak - low < 2**depth / 16 < low:
        warn(
            f"{name} is nearly flat on the {depth}-bit scale; fit from the photos, or give a --range", "range"
        )
    # An 8-bit picture that was shifted up has its white at 255 steps, not at the last value.
    step = 2 ** (depth - 8)
    return 0, 255 * step if _all_multiples(samples, step) else 2**depth - 1


def _warn_if_clipped(samples: Array, levels: Levels, name: str) -> None:
    some = samples[::4, ::4].astype(np.float64)
    if np.mean((some < levels[0]) | (some > levels[1])) > _MOSTLY:
        warn(
            f"{name} lies mostly outside the range {levels[0]:g},{levels[1]:g}, and was clipped; "
            "if it is from the same camera, fit again from the photos with a wider --range",
            "range",
        )
