"""One view of a part at seven scales, from its single patches to how much of each thing it shows."""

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
#: Of each side, left out of the texture and the amounts: a small shift changes what lies there.
RIM = 0.08
DARK = 8.0  # of 255, added to a colour or a contrast, so that noise does not count
#: The share that counts of a tint of the whole view. A slight one is the light's, a strong one the part's.
CAST = 0.25
_LAGS = (2, 4, 8)  # in pixels of half the working size, which a substream still shows
TINY = 1e-12


@dataclass(frozen=True)
class Scale:
    """How one scale is remembered and scored."""

    weight: float  # the score of its usual distance: the median or, for a joint scale, the 80th percentile
    floor: float  # its usual distance is at least this share of the patches'
    budget: int  # bytes of rows, for all regions together
    power: float = 1  # of a distance over the usual, in the score
    place: float = 0  # the weight of a row's place, in fractions of the frame, beside its unit vector
    #: A joint scale's whole grid is one row, held against every mixture of the good photos. So it sees
    #: pieces that are each right, and wrong together. The others' rows each seek their nearest.
    joint: bool = False
    mixes: bool = True  # if not, against the nearest photo: mixtures of a few numbers would fit anything
    least: float = 0  # its usual distance is at least this, where that has a meaning of its own


DETAIL = Scale(weight=1, floor=1, budget=16_000_000)
LAYOUT = Scale(weight=0.6, floor=0.4, budget=2_000_000, place=4)
ARRANGEMENT = Scale(weight=0.75, floor=0.4, budget=3_000_000, joint=True)
COLOURS = Scale(weight=0.55, floor=0.005, budget=100_000, power=1 / 3, joint=True)
PALETTE = Scale(weight=0.55, floor=0, budget=10_000, power=1 / 2, joint=True, mixes=False, least=0.0004)
TEXTURE = Scale(weight=0.55, floor=0, budget=10_000, power=1 / 2, joint=True, mixes=False, least=0.0012)
AMOUNTS = Scale(weight=0.7, floor=0.08, budget=400_000, joint=True)
SCALES = (DETAIL, LAYOUT, ARRANGEMENT, COLOURS, PALETTE, TEXTURE, AMOUNTS)


class View(NamedTuple):
    """One region of one photo. Each scale is a (rows, columns, width) grid."""

    detail: Array
    layout: Array
    arrangement: Array
    colours: Array
    palette: Array
    texture: Array
    amounts: Array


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


def joint_cells(side: int) -> int:
    """Along each side of the arrangement and the colours, whatever the frame's shape."""
    return max(1, min(CELLS, side // 2))


@cache
def averaging(count: int, cells: int) -> Array:
    """(cells, count): along one axis, the share that each patch or pixel has in each cell's mean."""
    borders, starts = np.linspace(0, count, cells + 1)[:, None], np.arange(count)
    shares = np.minimum(starts + 1, borders[1:]) - np.maximum(starts, borders[:-1])
    return np.asarray(np.maximum(shares, 0) * cells / count, np.float32)


def _averaged(grid: Array, cells: int) -> Array:
    rows = averaging(len(grid), cells) @ grid.reshape(len(grid), -1)
    means: Array = averaging(grid.shape[1], cells) @ rows.reshape(cells, *grid.shape[1:])
    return means


def texture_plan(height: int, width: int) -> tuple[tuple[int, ...], list[tuple[int, int, int, int]]]:
    """For so many pixels: the top, left, rows and columns of the 2 x 2 blocks within the rim, and the y and x
    of each two blocks that are compared, in four directions at each lag."""
    top, left = round(RIM * height), round(RIM * width)
    rows, columns = height // 2 - top, width // 2 - left
    lags = (min(lag, min(rows, columns) // 2) for lag in _LAGS)
    pairs = [pair for k in lags for pair in ((0, 0, k, 0), (0, 0, 0, k), (0, 0, k, k), (k, 0, 0, k))]
    return (top, left, rows, columns), pairs


def texture(pixels: Array) -> Array:
    """(1, 1, 12): the grey's variogram, as logarithms less their mean, which the light leaves alone."""
    (top, left, rows, columns), pairs = texture_plan(*pixels.shape[:2])
    lines = pixels[top:, left:][: 2 * rows, : 2 * columns].reshape(rows, 2, -1).sum(axis=1, dtype=np.float32)
    grey, reach = np.einsum("ijk->ij", lines.reshape(rows, columns, 6)) / 12, max(pairs[-1])
    shifted = np.lib.stride_tricks.sliding_window_view(grey, (rows - reach, columns - reach))
    squares = np.array([np.square(shifted[y, x] - shifted[v, u]).mean() for y, x, v, u in pairs])
    logs = np.log(squares + DARK**2) / 2
    return np.asarray(logs - logs.mean(), np.float32)[None, None]


def view_of(detail: Array, colours: Array, pixels: Array, side: int) -> View:
    """From described patches, their mean colours and their pixels. Colours are relative to the light."""
    cells, (top, left) = joint_cells(side), (round(RIM * count) for count in detail.shape[:2])
    inner = detail[top : len(detail) - top, left : detail.shape[1] - left]
    amounts = np.concatenate([inner.mean(axis=(0, 1)), inner.std(axis=(0, 1))])[None, None]
    lit = _averaged(colours.astype(np.float32), cells) + DARK
    hues = np.log(lit) - np.log(lit).mean(axis=2, keepdims=True)
    palette = hues.std(axis=(0, 1), keepdims=True)  # which a move leaves alone, and so does a coloured light
    layout = pooled(detail, *layout_shape(detail.shape, side))
    light = lit.mean(axis=(0, 1)) ** (1 - CAST) * lit.mean() ** CAST
    arrangement, relative = _averaged(detail, cells), np.sqrt(lit / light)
    return View(detail, layout, arrangement, relative, palette, texture(pixels), amounts)


def places_of(shape: Sequence[int]) -> Array:
    """(rows * columns, 2): each centre's y and x, in fractions of the frame."""
    places: Array = (np.indices(shape[:2]).reshape(2, -1).T + 0.5) / np.array(shape[:2])
    return places.astype(np.float32)


def with_places(rows: Array, places: Array, scale: Scale) -> Array:
    """float32 points, half of whose squared distance is the cosine distance plus the cost of the move."""
    parts = [rows, scale.place * places.astype(np.float32)] if scale.place else [rows]
    return np.concatenate(parts, axis=1, dtype=np.float32)
