"""A simulated conveyor belt that carries photos past a camera."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def drawn_part(seed, colour="navy"):
    """A bar at any angle, on light grey."""
    ImageDraw.Draw(image := Image.new("RGB", (96, 96), (190,) * 3)).rectangle((18, 38, 78, 58), colour)
    return image.rotate(47 * seed, Image.Resampling.BILINEAR, fillcolor=(190,) * 3)


def belt_frames(
    photos, speeds, gaps, size=None, colour=None, weave=0, noise=2, blend=0.06, start=0.2, seed=0
):
    """Each frame, with the index of the photo that is nearest to the middle and how far off it is.

    The photos are squares as high as the frame, and fade into the belt over `blend` of their side. Each moves
    at its own speed, in sides a frame, and is followed by its own gap. `start` is the gap before the first.
    """
    side, rng = photos[0].height, np.random.default_rng(seed)
    width = size or side
    tiles = [np.asarray(photo, np.float32) for photo in photos]
    colour = np.median([tile[::9, ::9] for tile in tiles], (0, 1, 2)) if colour is None else colour
    ramp = np.minimum(1, np.minimum(np.arange(side) + 1, side - np.arange(side)) / max(1, blend * side))
    opacity = (ramp[:, None] * ramp)[..., None].astype(np.float32)
    cloth = Image.fromarray(rng.integers(0, 256, (side, 4 * width), np.uint8)).filter(ImageFilter.BoxBlur(3))
    cloth = np.asarray(cloth, np.float32)[..., None]
    cloth = ((cloth - cloth.mean()) / cloth.std() * weave + colour).astype(np.float32)
    grain = rng.standard_normal((2 * side, width, 1), np.float32) * noise + 0.5
    lefts = np.cumsum([width + start * side, *(side * (1 + np.array(gaps[: len(photos) - 1])))]).round()
    position = 0.0
    while position < lefts[-1] + side * 1.1:
        shift = round(position)
        frame = cloth.take(np.arange(shift, shift + width), axis=1, mode="wrap")
        for tile, left in zip(tiles, (lefts - shift).astype(int), strict=True):
            if -side < left < width:
                seen, part = slice(max(left, 0), left + side), slice(max(-left, 0), width - left)
                frame[:, seen] += (tile[:, part] - frame[:, seen]) * opacity[:, part]
        frame += grain[(row := rng.integers(side)) : row + side]
        offsets = (lefts - shift + (side - width) / 2) / side
        nearest = int(np.abs(offsets).argmin())
        yield Image.fromarray(frame.clip(0, 255).astype(np.uint8)), nearest, offsets[nearest]
        position += side * speeds[nearest]
