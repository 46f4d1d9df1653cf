"""Follow parts across a camera's view, and choose one frame of each: whole, central and sharp.

The empty belt is learned from the frames themselves. A part is whatever stands out from it. Positions are in
fractions of the frame, measured from its middle.
"""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.views.regions import Box

T = TypeVar("T")
_CELLS = 96  # along the frame's longer side
_CONTRAST, _LEAST_CONTRAST = 0.14, 11  # what stands out: a share of the belt's brightness, and grey levels
_CLEARLY = 1.7  # times as much, which some of a part must reach, and a stain or a shadow does not
_GAP = 4  # cells of bare belt that set two parts apart
_LEAST_AREA = 0.002  # of the frame; anything smaller is a speck
_PAST = 0.1  # how far past the middle a part has shown its best
_REST = 10  # frames without a move, after which a part has stopped
_LOST = 3  # frames for which a part may go unseen
_STUCK = 45  # frames in which other things moved, after which something that stays is part of the scene
_DIRT, _STUCK_DIRT = 0.03, 4  # the same for what is below this share of the frame, and lies where it appeared


@dataclass(eq=False)
class _Part(Generic[T]):
    box: Array  # left, top, right and bottom, in cells
    start: Array  # where it came into view
    step: Array = field(default_factory=lambda: np.zeros(4))  # the box's move in a frame
    best: tuple[T, Box] | None = None
    merit: float = -np.inf
    was_whole: bool = False
    done: bool = False
    resting: int = 0
    stuck: int = 0
    unseen: int = 0


def _spans(filled: ArrayLike) -> list[tuple[int, int]]:
    places = np.flatnonzero(filled)
    runs = np.split(places, np.flatnonzero(np.diff(places) > _GAP) + 1)
    return [(run[0], run[-1] + 1) for run in runs if run.size]


def _boxes(mask: Array, clear: Array) -> list[Array]:
    """The box around each group of cells that stand out, and that bare columns and rows set apart."""
    return [
        np.array([left + start, top, left + end, bottom], float)
        for left, right in _spans(mask.any(0))
        for top, bottom in _spans(mask[:, left:right].any(1))
        for start, end in _spans(mask[top:bottom, left:right].any(0))
        if clear[top:bottom, left + start : left + end].sum() >= _LEAST_AREA * mask.size
    ]


def _distance(first: Array, second: Array) -> float:
    """Between two boxes' middles, with the bare belt between their edges counted as well."""
    apart = np.maximum(0, np.maximum(first[:2] - second[2:], second[:2] - first[2:]))
    return float(np.hypot(*apart) + np.hypot(*(first - second).reshape(2, 2).mean(0)))


def _difference(first: Array, second: Array) -> Array:
    """Of two (3, rows, columns) pictures, in the colour that differs most."""
    largest: Array = np.abs(first - second).max(0)
    return largest


def _limit(belt: Array) -> Array:
    """The difference from each cell at which something stands out."""
    limit: Array = np.maximum(_LEAST_CONTRAST, _CONTRAST * belt.max(0))
    return limit


def _inside(box: Array) -> tuple[slice, slice]:
    return slice(int(box[1]), int(box[3])), slice(int(box[0]), int(box[2]))


class Belt(Generic[T]):
    """`see` takes each frame in turn, and gives back the one to judge for each part, with the part's box."""

    def __init__(self) -> None:
        self._belt = self._last = np.zeros((3, 0, 0), np.float32)
        self._parts: list[_Part[T]] = []
        self._weave = 0.0
        self._healing = 0  # parts to come, before the belt that was learned is trusted

    @property
    def is_busy(self) -> bool:
        """Whether a part is in view that has not been judged yet."""
        return any(not part.done for part in self._parts)

    def _cells(self, picture: Image.Image) -> Array:
        width, height = (max(1, round(side * _CELLS / max(picture.size))) for side in picture.size)
        small = picture.resize((width, height), Image.Resampling.BOX)
        return np.ascontiguousarray(np.asarray(small).transpose(2, 0, 1), np.float32)

    def could_be_empty(self, picture: Image.Image) -> bool:
        """Whether a blank picture may be the bare belt. Before one is known, all but black and white may."""
        cells = self._cells(picture)
        if cells.shape != self._belt.shape:
            return bool(_LEAST_CONTRAST < cells.mean() < 255 - _LEAST_CONTRAST / 3)
        return bool((_difference(cells, self._belt) > _limit(self._belt)).mean() < 0.05)

    def _standing_out(self, cells: Array) -> tuple[Array, Array]:
        """What stands out from the belt, and what does so clearly. The belt follows the light meanwhile."""
        if cells.shape != self._belt.shape:
            self._belt, self._last, self._parts, self._healing = cells.copy(), cells, [], 2
        belt, bare = self._belt, np.ones(cells.shape[1:], bool)
        for part in self._parts:
            bare[_inside(part.box)] = False
        limit = _limit(belt)
        alike = bare & (_difference(cells, belt) < limit / 2)
        if bare.mean() > 0.5 and alike.sum() < 0.1 * bare.sum():  # a lamp was switched
            alike = bare
        if alike.mean() > 0.2:
            belt *= np.clip(np.median((cells.sum(0)[alike] + 1) / (belt.sum(0)[alike] + 1)), 0.6, 1.6)
        if bare.mean() > 0.5:  # a weave that moves with the belt is no part
            spreads = (np.quantile(_difference(cells, other)[bare], 0.4) for other in (belt, self._last))
            self._weave = 7 * float(min(spreads))
        if self._healing:  # a part in the first frame was taken for belt, until it bares the real one
            usual = np.median(belt.reshape(3, -1), 1)[:, None, None]
            now, before = _difference(cells, usual), _difference(belt, usual)
            bared = (now < before - limit / 2) & (now < _limit(usual))
            belt[:, bared] = cells[:, bared]
        difference = _difference(cells, belt)
        mask = difference > np.maximum(limit, self._weave)
        belt += 0.01 * (cells - belt) * (bare & ~mask)
        padded = np.pad(mask, 1)
        mask &= (padded[:-2, 1:-1] | padded[2:, 1:-1]) & (padded[1:-1, :-2] | padded[1:-1, 2:])  # less noise
        return mask, mask & (difference > _CLEARLY * limit)

    def _place(self, box: Array) -> Array:
        middle: Array = box.reshape(2, 2).mean(0) / self._belt.shape[:0:-1] - 0.5
        return middle

    def _follow(self, boxes: list[Array], stirring: bool) -> None:
        """Each box joins the part that was expected nearest to it, or is a new one."""
        found: dict[int, Array] = {}
        known = [part.box + part.step * (part.unseen + 1) for part in self._parts]
        reach = [0.3 * _CELLS + np.ptp(box.reshape(2, 2), axis=0).max() / 4 for box in known]
        pairs = sorted(
            (_distance(box, known[i]), i, j) for j, box in enumerate(boxes) for i in range(len(known))
        )
        left = dict(enumerate(boxes))
        for distance, i, j in pairs:
            if j in left and i not in found and distance < reach[i]:
                found[i] = left.pop(j)
        seen = list(found)
        for box in left.values():  # a piece of a part that the belt's colour has cut in two lies in its box
            middle = box.reshape(2, 2).mean(0)
            owners = [i for i in seen if (known[i][:2] <= middle).all() and (middle <= known[i][2:]).all()]
            if owners:
                both = np.stack([found[owners[0]], box])
                found[owners[0]] = np.concatenate([both.min(0)[:2], both.max(0)[2:]])
            else:
                found[len(self._parts)] = box
                self._parts.append(_Part(box, self._place(box)))
        for i, part in enumerate(self._parts):
            if i not in found:
                part.unseen += 1
                continue
            move = (found[i] - part.box) / (part.unseen + 1)
            rests = np.abs(move).max() < 1 or (np.abs(move).sum() == 1 and part.resting > _REST)
            part.resting, part.stuck = (part.resting + 1, part.stuck + stirring) if rests else (0, 0)
            part.box, part.step, part.unseen = found[i], (part.step + move) / 2, 0

    def _weigh(self, part: _Part[T], frame: T, picture: Image.Image, alone: bool) -> None:
        """Keep the part's best frame. What spans the frame from edge to edge is not cut by one of them."""
        is_cut = ((part.box[:2] == 0) != (part.box[2:] == self._belt.shape[:0:-1])).any()
        left, top, right, bottom = part.box * picture.width / self._belt.shape[2]
        grey = np.asarray(picture.crop((left, top, right + 1, bottom + 1)).convert("L"), np.float32)
        sharpness = np.log(1 + min(np.square(np.diff(grey, axis=axis)).mean() for axis in (0, 1)))
        merit = sharpness / 2 - 3 * np.hypot(*self._place(part.box)) - 10 * is_cut + 0.2 * alone
        part.was_whole |= not is_cut
        if merit > part.merit:
            x, y, x_end, y_end = (part.box / np.tile(self._belt.shape[:0:-1], 2)).tolist()
            part.best, part.merit = (frame, (x, y, x_end - x, y_end - y)), merit

    def _is_due(self, part: _Part[T], is_nearest: bool) -> bool:
        place = self._place(part.box)
        way = float(np.hypot(*(place - part.start)))
        if not (part.was_whole or way > 0.4):  # else it only reached in at an edge
            return False
        has_passed = way > _PAST and place @ (place - part.start) > _PAST * way
        is_over = part.unseen > _LOST or self._is_scenery(part)
        return bool(has_passed or is_over or (part.resting >= _REST and is_nearest))

    def _is_scenery(self, part: _Part[T]) -> bool:
        """Dirt, or a camera that was knocked. It would hide the parts that pass over it."""
        is_small = np.prod(part.box[2:] - part.box[:2]) < _DIRT * self._belt[0].size
        is_dirt = is_small and np.allclose(self._place(part.box), part.start, atol=0.01)
        return part.stuck > (_STUCK_DIRT if is_dirt else _STUCK)

    def see(self, frame: T, picture: Image.Image) -> list[tuple[T, Box]]:
        """`picture` is the frame at a small size."""
        cells = self._cells(picture)
        mask, clear = self._standing_out(cells)
        moved, self._last = _difference(cells, self._last) > _LEAST_CONTRAST, cells
        self._follow(_boxes(mask, clear), bool((moved & mask).mean() > _LEAST_AREA))
        due = []
        nearest = min(self._parts, key=lambda part: np.hypot(*self._place(part.box)), default=None)
        for part in self._parts:
            if not part.done and not part.unseen:
                self._weigh(part, frame, picture, len(self._parts) == 1)
            if part.best is not None and self._is_due(part, part is nearest):
                due.append(part.best)
                part.best, part.done, self._healing = None, True, max(0, self._healing - 1)
            if self._is_scenery(part):
                rows, columns = _inside(part.box)
                self._belt[:, rows, columns], self._healing = cells[:, rows, columns], 2
        self._parts = [part for part in self._parts if part.unseen <= _LOST and not self._is_scenery(part)]
        return due

    def end(self) -> list[tuple[T, Box]]:
        """The frames of the parts that were seen whole and are not judged yet, as no more frames follow."""
        due = [part.best for part in self._parts if part.best is not None and part.was_whole]
        for part in self._parts:
            part.best, part.done = None, part.done or part.was_whole
        return due
