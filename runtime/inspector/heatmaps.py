"""Join the regions' maps, box what passes the threshold, and draw both on one scale for all photos."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from fewclip.base.arrays import Array
from fewclip.runtime.views.pose import Canvas, Corners
from fewclip.runtime.views.regions import GREEN, RED, Box, edges

MAX_BOXES = 32
_FINEST = 1024  # cells along a joined map, which a tiny region would otherwise blow up
_BOX_EDGE = 0.6  # a box reaches down to this share of the way from the map's median to its own peak
#: Heat, in thresholds, and its red, green, blue and opacity. What lies well below the threshold is clear.
_COLOURS = np.array(
    [(0.85, 255, 230, 0, 0), (1.0, 255, 200, 0, 90), (1.3, 255, 100, 0, 140), (2.0, 220, 0, 30, 170)]
)


def joined(heats: Sequence[Array], boxes: Sequence[Box]) -> Array:
    """One map over the whole frame. It is 0 outside the regions, and the greater where they overlap."""
    if list(boxes) == [(0, 0, 1, 1)]:
        return heats[0]
    rows, columns = (
        max(
            min(math.ceil(2 * h.shape[axis] / box[3 - axis]), max(_FINEST, h.shape[axis]))
            for h, box in zip(heats, boxes, strict=True)
        )
        for axis in (0, 1)
    )
    frame = np.zeros((rows, columns), np.float32)
    for heat, (x, y, width, height) in zip(heats, boxes, strict=True):
        top, left = min(round(y * rows), rows - 1), min(round(x * columns), columns - 1)
        part = frame[
            top : max(top + 1, round((y + height) * rows)), left : max(left + 1, round((x + width) * columns))
        ]
        for axis, count in enumerate(part.shape):  # repeats cells, or takes the greatest of several
            heat = np.maximum.reduceat(heat, np.arange(count) * heat.shape[axis] // count, axis)
        np.maximum(part, heat, out=part)
    return frame


def in_frame(heat: Array, canvas: Canvas) -> Array:
    """A map of a part's canvas, laid over the frame in cells so fine that none of its own is missed."""
    cell = min(canvas.extent.real / heat.shape[1], canvas.extent.imag / heat.shape[0]) / 2
    width, height = (min(math.ceil(side / cell), _FINEST) for side in canvas.template.size)
    mapping = np.linalg.inv(canvas.matrix)[:2] * np.array([heat.shape[::-1]]).T / (width, height, 1)
    return np.array(
        Image.fromarray(heat).transform((width, height), Image.Transform.AFFINE, mapping.ravel().tolist())
    )


def around(corners: Corners) -> Box:
    """The smallest box in the frame that holds a turned one."""
    (x, y), (right, bottom) = np.clip([np.min(corners, axis=0), np.max(corners, axis=0)], 0, 1).tolist()
    return x, y, right - x, bottom - y


def _flood(free: Array, start: tuple[int, int]) -> Array:
    """(n, 2): the free cells that are joined to `start`, even by a corner."""
    cells, seen = [start], {start}
    for row, column in cells:
        for y in range(max(0, row - 1), min(row + 2, free.shape[0])):
            for x in range(max(0, column - 1), min(column + 2, free.shape[1])):
                if free[y, x] and (y, x) not in seen:
                    seen.add((y, x))
                    cells.append((y, x))
    return np.array(cells)


def boxes_of(heat: Array, region: Box, threshold: float) -> list[tuple[float, Box]]:
    """The peak of each spot that passes the threshold, and its box in fractions of the whole frame."""
    left, calm = heat.copy(), min(float(np.median(heat)), threshold)
    origin, cell = np.array(region[:2]), np.array(region[2:]) / heat.shape[::-1]
    found: list[tuple[float, Box]] = []
    while not found or (len(found) < MAX_BOXES and left.max() > threshold):
        start = divmod(int(left.argmax()), heat.shape[1])
        peak = float(left[start])
        cells = _flood(left >= calm + _BOX_EDGE * (peak - calm), start)
        low, high = cells.min(axis=0), cells.max(axis=0) + 1
        left[tuple(_flood(left > threshold, start).T)] = 0  # or the spot's skirt would get a box of its own
        left[low[0] : high[0], low[1] : high[1]] = 0
        (x, y), (right, bottom) = (np.minimum(origin + edge[::-1] * cell, 1).tolist() for edge in (low, high))
        found.append((peak, (x, y, right - x, bottom - y)))
    return found


def overlay(heat: Array, threshold: float, width: int, height: int) -> Image.Image:
    """RGBA: clear where the part is calm, yellow at the threshold and red at twice as much."""
    smooth = Image.fromarray((heat / threshold).astype(np.float32)).resize(
        (width, height), Image.Resampling.BILINEAR
    )
    channels = [np.interp(np.asarray(smooth), _COLOURS[:, 0], values) for values in _COLOURS[:, 1:].T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))


def drawn(
    picture: Image.Image,
    heat: Array,
    threshold: float,
    boxes: Sequence[Box],
    longest: int,
    outline: Corners = (),
) -> Image.Image:
    """The picture with its heat, boxes and part's outline, at most `longest` pixels long if no thin strip."""
    shrink = min(1.0, max(longest / max(picture.size), longest / 4 / min(picture.size)))
    width, height = (min(max(1, round(side * shrink)), 65_000) for side in picture.size)  # JPEG's limit
    shown = picture.resize((width, height), Image.Resampling.BILINEAR)
    glow = overlay(heat, threshold, width, height)
    shown.paste(glow, mask=glow)
    pen, stroke = ImageDraw.Draw(shown), max(1, min(width, height) // 160)
    if outline:
        pen.polygon([(x * width, y * height) for x, y in outline], outline=GREEN if not boxes else RED)
    for box in boxes:
        left, top, right, bottom = edges(box, width, height)
        pen.rectangle((left, top, right - 1, bottom - 1), outline=RED, width=stroke)
    return shown
