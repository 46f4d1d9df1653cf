"""One view of a part at three scales: its patches, its layout and its whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from fewclip.base.arrays import Array

#: The layout has about this many cells along a side. More see smaller pieces, and forgive less of a shift.
CELLS = 8
#: Rows wider than the first are folded to the second. Narrower rows are quicker to search, and noisier.
_WIDEST, _FOLDED = 384, 256
TINY = 1e-12


@dataclass(frozen=True)
class Scale:
    """How one scale is remembered and scored."""

    place: float  # the weight of a row's place, in fractions of the frame, beside its unit vector
    weight: float  # on its distances, as multiples of the usual
    floor: float  # its usual distance is at least this share of the patches'
    budget: int  # bytes of rows, for all regions together


DETAIL = Scale(place=0, weight=1, floor=1, budget=16_000_000)
LAYOUT = Scale(place=4, weight=0.6, floor=0.4, budget=2_000_000)
WHOLE = Scale(place=0, weight=0.35, floor=0.15, budget=1_000_000)
SCALES = (DETAIL, LAYOUT, WHOLE)


class View(NamedTuple):
    """One region of one photo. Each scale is a (rows, columns, width) grid of unit vectors."""

    detail: Array
    layout: Array
    whole: Array


def unit(rows: Array) -> Array:
    """Each row, along the last axis, at unit length."""
    scaled: Array = rows / np.sqrt(np.einsum("...i,...i->...", rows, rows) + TINY)[..., None]
    return scaled


@cache
def fold_signs(width: int) -> Array:
    """(parts, folded width): a sign for each coordinate, and zeros for padding. It never changes."""
    folded = width if width <= _WIDEST else _FOLDED
    signs = np.zeros(-(-width // folded) * folded, np.float32)
    signs[:width] = np.random.RandomState(0).choice([-1, 1], width)  # its stream is frozen for good
    return signs.reshape(-1, folded)


def fold(rows: Array) -> Array:
    """Shorter unit rows with about the same cosines: a count sketch (Charikar et al., 2002)."""
    signs = fold_signs(rows.shape[-1])
    if padding := signs.size - rows.shape[-1]:
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, padding)])
    return unit(np.einsum("...pd,pd->...d", rows.reshape(*rows.shape[:-1], *signs.shape), signs))


def describe_patches(patches: Array, widths: Sequence[int], centring: float) -> Array:
    """A tower's (rows, columns, sum of widths) patches as unit vectors, in which each layer counts alike."""
    centred = patches - centring * patches.mean(axis=(0, 1))
    layers = np.split(centred, np.cumsum(widths)[:-1], axis=-1)
    return fold(np.concatenate([unit(layer) for layer in layers], axis=-1))


def layout_shape(shape: Sequence[int], side: int) -> tuple[int, int]:
    """The layout's cells for this many rows and columns of patches. `side` is the working size in patches."""
    cell = max(1, round(side / CELLS))
    rows, columns = (max(1, (count + cell // 2) // cell) for count in shape[:2])
    return rows, columns


def _cell_starts(patches: int, cells: int) -> Array:
    return np.arange(cells) * patches // cells


def cell_members(patches: int, cells: int) -> Array:
    """(cells, patches): 1 where, along one axis, a patch lies in a cell."""
    return np.add.reduceat(np.eye(patches, dtype=np.float32), _cell_starts(patches, cells))


def pooled(grid: Array, rows: int, columns: int) -> Array:
    """The unit mean of each of rows x columns cells, which are as even as whole patches allow."""
    for axis, count in enumerate((rows, columns)):
        cells = np.split(grid, _cell_starts(grid.shape[axis], count)[1:], axis)
        grid = np.stack([cell.sum(axis) for cell in cells], axis)  # five times as quick as reduceat
    return unit(grid)


def view_of(detail: Array, vector: Array, side: int) -> View:
    """From described patches and the tower's whole-image vector."""
    return View(detail, pooled(detail, *layout_shape(detail.shape, side)), fold(vector)[None, None])


def places_of(shape: Sequence[int]) -> Array:
    """(rows * columns, 2): each centre's y and x, in fractions of the frame."""
    places: Array = (np.indices(shape[:2]).reshape(2, -1).T + 0.5) / np.array(shape[:2])
    return places.astype(np.float32)


def with_places(rows: Array, places: Array, scale: Scale) -> Array:
    """float32 points, half of whose squared distance is the cosine distance plus the cost of the move."""
    parts = [rows, scale.place * places.astype(np.float32)] if scale.place else [rows]
    return np.concatenate(parts, axis=1, dtype=np.float32)
