"""Find a camera's range from its deep images, so that every later image can be scaled alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.images.depth import Deep, Levels, extremes, usual_white, widened_white
from fewclip.runtime.images.image import ImageLike, open_deep, source_name

# Examples that span this share of a usual scale get all of it, which leaves room for a brighter frame.
# Lower keeps more cameras' own look, and gives dull scenes less contrast.
_SPAN = 0.5


class _Measured(NamedTuple):
    name: str
    every: Levels  # of every sample
    solid: Levels  # of the values that fill 2 x 2 pixels, which a stuck pixel or a row of metadata does not
    stated: float | None
    widened: int | None
    floats: bool


def measure_levels(images: Iterable[ImageLike]) -> Levels | None:
    """The values to show as black and white, or None if no image is deep or they share no scale.

    An image that cannot be read is left for the reader to report.
    """
    found = []
    for image in images:
        try:
            if deep := open_deep(image):
                found.append(_measure(source_name(image), deep))
        except FewclipError:
            continue
    if not found or not _share_a_scale(found):
        return None
    low, high = _without_stuck_pixels(found)
    if 0 < high < 2**16 and all(m.widened and not m.stated for m in found):
        return 0.0, float(max(m.widened or 0 for m in found))
    if low == high == 0:  # black frames say nothing of the camera
        return None
    stated = max(m.stated or 0 for m in found)
    white = stated if 0 <= high <= stated else usual_white(low, high, found[0].floats)
    if white and (high - low >= _SPAN * white or high == low):
        return 0.0, float(white)
    return low, high if high > low else low + abs(low)


def _measure(name: str, deep: Deep) -> _Measured:
    samples = deep.samples
    solid = extremes(_over_squares(samples, np.maximum))[0], extremes(_over_squares(samples, np.minimum))[1]
    return _Measured(
        name, extremes(samples), solid, deep.white, widened_white(samples), samples.dtype.kind == "f"
    )


def _over_squares(samples: Array, pick: np.ufunc) -> Array:
    if min(samples.shape[:2]) < 2:
        return samples
    rows = pick(samples[1:], samples[:-1])
    return pick(rows[:, 1:], rows[:, :-1])  # type: ignore[no-any-return]


def _without_stuck_pixels(found: list[_Measured]) -> Levels:
    """Lone pixels count unless they lie further out than the rest of the examples span."""
    low, high = min(m.solid[0] for m in found), max(m.solid[1] for m in found)
    reach = high - low if high > low else np.inf
    return (
        min(m.every[0] if m.every[0] >= low - reach else m.solid[0] for m in found),
        max(m.every[1] if m.every[1] <= high + reach else m.solid[1] for m in found),
    )


def _share_a_scale(found: list[_Measured]) -> bool:
    """False, with a warning, where the files themselves show that they are on different scales."""
    brightest = max(found, key=lambda m: m.solid[1])
    for m in found:
        white = m.stated or (2 if m.floats and not brightest.floats and m.every[1] < 2 else None)
        if white and brightest.solid[1] > white:
            warn(
                f"{m.name} and {brightest.name} are on different scales, so each deep image is scaled alone; "
                "save them alike, or give a --range",
                "range",
            )
            return False
    return True
