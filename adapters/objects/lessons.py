"""Grids with boxes, and the places in them from which a finder learns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewclip.adapters.objects.boxes import centres
from fewclip.adapters.objects.finder import TAPS, heat_of, peaks_of, tapped
from fewclip.base.arrays import Array

FOLDS = 4
INSIDE = 0.5  # `Rows.away` at the edge of a box
_SCATTERS = (0.5, 0.05), (0, 0.4)  # deviations from a centre, in patches and in the box's sides
_LEAST_SIDE = 3.0  # patches. A smaller box counts as this large, as the grid cannot tell finer


@dataclass(frozen=True, eq=False)
class Lesson:
    """One grid of one frame. A frame may give several, such as its mirror image."""

    grid: Array  # (rows, columns, width), of any number type
    boxes: Array  # (n, 4) in patches. They may lie outside a grid that is a part of its frame
    classes: Array  # (n,)
    frame: int
    is_copy: bool = False
    is_checked: bool = False  # every object is known to have its box

    def holds(self, points: Array) -> Array:
        return np.asarray(((points >= 0) & (points < self.grid.shape[1::-1])).all(axis=1))


class Rows(NamedTuple):
    """Places in the lessons, each with the box whose centre is nearest."""

    lessons: Array  # (n,)
    places: Array  # (n, 2)
    folds: Array  # (n,)
    boxes: Array  # (n, 4)
    classes: Array  # (n,)
    away: Array  # (n,) from that centre, in the box's sides

    def at(self, index: Array) -> "Rows":
        return Rows(*(column[index] for column in self))


def joined(*parts: Rows) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


class Course:
    """All the lessons, of which some has a box. Whole frames are held out, and a lone one by bands."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.lessons, self.rng = lessons, np.random.default_rng(0)
        boxed = [lesson for lesson in lessons if len(lesson.boxes) and not lesson.is_copy]
        self._folds = {lesson.frame: index % FOLDS for index, lesson in enumerate(boxed)}
        # The bands have as many objects each, and are the same in a mirror image.
        heights = centres(boxed[0].boxes)[:, 1] / len(boxed[0].grid)
        self._bands = np.quantile(heights, np.arange(1, FOLDS) / FOLDS) if len(boxed) == 1 else None

    def _fold_of(self, lesson: Lesson) -> int:
        return self._folds.get(lesson.frame, lesson.frame % FOLDS)

    def _rows(self, index: int, points: Array) -> Rows:
        lesson = self.lessons[index]
        places = points[lesson.holds(points)].astype(int)
        boxes = np.concatenate([lesson.boxes, [(-99, -99, 1, 1)]])  # the nearest, in an empty frame
        middles, sides = centres(boxes), np.maximum(boxes[:, 2:], _LEAST_SIDE)
        squares = sum(((places[:, i, None] + 0.5 - middles[:, i]) / sides[:, i]) ** 2 for i in (0, 1))
        nearest, away = np.argmin(squares, axis=1), np.sqrt(np.min(squares, axis=1))
        folds = np.full(len(places), self._fold_of(lesson))
        if self._bands is not None:
            heights = np.where(away < INSIDE, middles[nearest, 1], places[:, 1] + 0.5)
            folds = np.searchsorted(self._bands, heights / len(lesson.grid) + 1e-6)
        classes = np.append(lesson.classes, 0)[nearest]
        return Rows(np.full(len(places), index), places, folds, boxes[nearest], classes, away)

    def sample(self, count: int) -> Rows:
        """About `count` places of each sort: by the centres, around them, and anywhere.

        A rare class gets more than its share.
        """
        sizes, rng = np.bincount(np.concatenate([lesson.classes for lesson in self.lessons])), self.rng
        shares, parts = count / np.sqrt(sizes).sum() / np.sqrt(np.maximum(sizes, 1)), []
        for index, lesson in enumerate(self.lessons):
            points = [rng.random((-(-count // len(self.lessons)), 2)) * lesson.grid.shape[1::-1]]
            for patches, sides in _SCATTERS:
                times = np.minimum(shares[lesson.classes], 20) + rng.random(len(lesson.classes))
                boxes = np.repeat(lesson.boxes, times.astype(int), axis=0)
                points.append(rng.normal(centres(boxes), patches + sides * boxes[:, 2:]))
            parts.append(self._rows(index, np.concatenate(points)))
        return joined(*parts)

    def at_centres(self) -> Rows:
        return joined(*(self._rows(i, centres(lesson.boxes)) for i, lesson in enumerate(self.lessons)))

    def at_peaks(self, weights: Array, biases: Array) -> Rows:
        """Of each fold's heat, under the weights that were fitted without it."""
        parts = []
        for index, lesson in enumerate(self.lessons):
            if lesson.is_copy and len(self._folds) > 2 * FOLDS:  # the frames themselves give enough
                continue
            grid = lesson.grid.astype(np.float32)
            for fold in [self._fold_of(lesson)] if self._bands is None else range(FOLDS):
                rows = self._rows(index, peaks_of(heat_of(grid, weights[fold], biases[fold])))
                parts.append(rows.at(rows.folds == fold))
        return joined(*parts)

    def patches(self, rows: Rows) -> Array:
        """(n, taps, width)."""
        patches = np.empty((len(rows.places), len(TAPS), self.lessons[0].grid.shape[2]), np.float32)
        for index in np.unique(rows.lessons):
            own = rows.lessons == index
            patches[own] = tapped(self.lessons[index].grid, rows.places[own])
        return patches
