"""From a shape as a labelling tool wrote it to a box in the upright photo.

A point is the complex number x + yj, so that multiplying turns it.
"""

import cmath
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fewclip.base.errors import FewclipError
from fewclip.runtime.images.formats import stored_size

Size = tuple[float, float]
FRACTIONS = (1.0, 1.0)  # the size of a photo whose points are fractions of it, upright
UPRIGHT = (0.0, 0.0)  # and of one whose points are its own pixels, upright
_SLACK = 0.02  # of a side: what rounding and shrinking move


class Shape(NamedTuple):
    """An outline, the two opposite corners of an upright box, or the four of a turned one."""

    label: object
    points: list[complex]
    size: Size  # of the photo, as the file states it
    turned: bool = False  # whether the first edge is known to be a turned box's top


def points_of(numbers: Iterable[object]) -> list[complex]:
    """From x, y, x, y and so on."""
    values = [float(number) for number in numbers]  # type: ignore[arg-type]
    return [complex(x, y) for x, y in zip(values[::2], values[1::2], strict=True)]


def box_shape(label: object, edges: Iterable[object], size: Size, degrees: float = 0) -> Shape:
    """From left, top, right and bottom, turned clockwise about the centre."""
    first, last = points_of(edges)
    if not degrees % 360:
        return Shape(label, [first, last], size)
    centre, turn = (first + last) / 2, cmath.rect(1, math.radians(degrees))
    corners = [first, complex(last.real, first.imag), last, complex(first.real, last.imag)]
    return Shape(label, [centre + (corner - centre) * turn for corner in corners], size, turned=True)


def stated_size(width: object, height: object) -> Size:
    """Tools that could not open the photo write nothing, or zero."""
    size = float(width or 0), float(height or 0)  # type: ignore[arg-type]
    return size if min(size) > 0 else UPRIGHT


def bounds(points: Sequence[complex]) -> tuple[float, float, float, float]:
    """Left, top, right and bottom."""
    across, down = [point.real for point in points], [point.imag for point in points]
    return min(across), min(down), max(across), max(down)


class Canvas:
    """A photo as its labelling tool showed it. Some tools obey EXIF's orientation, and some do not."""

    def __init__(self, photo: Path, shapes: Sequence[Shape]) -> None:
        stated = next((shape.size for shape in shapes if shape.size not in (FRACTIONS, UPRIGHT)), None)
        plain = all(shape.size == FRACTIONS and len(shape.points) != 4 for shape in shapes)
        # A photo that cannot be read is taken at the file's word, and reported when it is opened.
        stored, self._turn = (None if plain else stored_size(photo)) or (stated or FRACTIONS, 1)
        self.size: Size = (stored[1], stored[0]) if self._turn > 4 else stored
        self.ignored_exif: bool | None = None  # None where the sizes do not tell
        self._misstated = False
        if stated is None:
            return
        upright, on_side = _same_shape(stated, self.size), _same_shape(stated, stored)
        if not upright and not on_side:
            raise FewclipError(
                f"{photo.name} is {self.size[0]:g} x {self.size[1]:g} pixels, "
                f"but was labelled at {stated[0]:g} x {stated[1]:g}",
                "use the photo as it was labelled, before it was turned or cropped",
            )
        if upright != on_side:
            # A tool may show the photo upright, and yet write the size that is stored.
            _, _, right, bottom = bounds([point for shape in shapes for point in shape.points])
            reach = max(right / stated[0], bottom / stated[1]), max(right / stated[1], bottom / stated[0])
            self._misstated = on_side and reach[0] > 1 + _SLACK >= reach[1]
            self.ignored_exif = on_side and not self._misstated

    def fractions(self, shape: Shape, tool_ignores_exif: bool) -> list[complex]:
        """The shape's points as fractions of the upright photo."""
        stated = shape.size not in (FRACTIONS, UPRIGHT)
        width, height = self.size if shape.size == UPRIGHT else shape.size[:: -1 if self._misstated else 1]
        ignored = tool_ignores_exif if self.ignored_exif is None else self.ignored_exif
        turn, points = self._turn if stated and ignored else 1, []
        for point in shape.points:
            x, y = (point.real / width, point.imag / height)[:: -1 if turn > 4 else 1]
            points.append(complex(1 - x if turn in (2, 3, 6, 7) else x, 1 - y if turn in (3, 4, 7, 8) else y))
        return points

    def turned_box(
        self, points: Sequence[complex], keep_top: bool
    ) -> tuple[tuple[float, float, float, float], float] | None:
        """The unturned box and the angle of four fractions that make a turned rectangle, or else None."""
        if len(points) != 4:
            return None
        width, height = self.size
        a, b, c, d = (complex(point.real * width, point.imag * height) for point in points)
        top, side, centre = b - a, c - b, (a + c) / 2
        # A rectangle's diagonals share their middle and their length.
        if max(abs(a + c - b - d), abs(abs(c - a) - abs(d - b))) > _SLACK * abs(c - a) or not top * side:
            return None
        angle, sides = math.degrees(cmath.phase(top)), (abs(top), abs(side))
        if not keep_top:
            quarters = round(angle / 90)
            angle, sides = angle - 90 * quarters, (sides[1], sides[0]) if quarters % 2 else sides
        x, y, across, down = centre.real / width, centre.imag / height, sides[0] / width, sides[1] / height
        if abs(angle) < 0.01 or not (0 < x < 1 and 0 < y < 1 and math.hypot(*sides) < 2 * (width + height)):
            return None
        return (x - across / 2, y - down / 2, across, down), round(angle, 2)


def _same_shape(stated: Size, real: Size) -> bool:
    """Photos are often shrunk after they were labelled."""
    return math.isclose(stated[0] * real[1], stated[1] * real[0], rel_tol=_SLACK)
