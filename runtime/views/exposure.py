"""Whether a picture shows anything, and how bright and sharp it is, alike for photos of any size."""

import numpy as np
from PIL import Image

_SIDE = 128  # below any tower's input, so that a JPEG that was decoded at a fraction measures the same
_DARK = 0.05  # keeps the noise of a black frame from counting as detail
_FLAT, _NOISE = 8, 4  # of 255: the range of a blank frame's broad shades, and the deviation of its grain
_BLACK, _WHITE = 32, 248  # beyond these, grain of any size is only the sensor's


def is_blank(picture: Image.Image) -> bool:
    """Whether an RGB frame shows nothing: a dead or covered camera, no light, or one flat colour."""
    grain = picture.resize((192, 192), Image.Resampling.NEAREST)
    shades = np.asarray(grain.reduce(6)).reshape(-1, 3)
    if np.ptp(shades, axis=0).max() > _FLAT:
        return False
    return bool(np.asarray(grain.convert("L")).std() <= _NOISE or not _BLACK < shades.mean() < _WHITE)


def light_and_sharpness(picture: Image.Image) -> tuple[float, float]:
    """The mean grey, from 0 to 1, and the strength of the finest detail as a share of that grey.

    Sharpness hardly moves with the light, and falls towards 0 behind a blurred, fogged or covered lens.
    """
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=2).convert("L")
    grey = np.asarray(small, np.float32) / 255
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    detail = np.sqrt(np.mean(np.square(around - 4 * grey[1:-1, 1:-1])))
    light = float(grey.mean())
    return round(light, 4), round(float(detail) / (light + _DARK), 4)
