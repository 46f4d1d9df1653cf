"""From a frame of any size to a grid of patch features, for the kinds of model that look at patches."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import replace
from numbers import Integral
from typing import TypeVar

import numpy as np
from PIL import Image

from fewclip.adapters.inspection.scales import describe_patches, unit
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.threads import ordered_map
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.views.tiles import tiles_of, working_shape

T = TypeVar("T")
R = TypeVar("R")
MAX_SIZE = 4096  # pixels
MAX_PATCHES = 2**19  # in one grid; their features take half a gigabyte
#: Times the working size, below which a reduced decode of a JPEG would show.
DECODED = 1.5
_LONG_RUN = 8  # frames a core, from which a core each gains more than opening another session costs


def patch_rules(towers: Towers) -> PatchRules:
    """Those of the grid. Raises, with the remedy, for an encoder that gives no patches.

    A ResNet's patches are finer than its deepest layer. Averaged to that layer's stride they serve as well,
    and are a quarter as many.
    """
    rules = towers.patches.manifest.patches
    assert rules is not None
    return replace(rules, stride=rules.multiple)


def check_size(size: int, rules: PatchRules) -> int:
    """A working size."""
    least = 2 * rules.multiple
    if isinstance(size, bool) or not isinstance(size, Integral) or not least <= int(size) <= MAX_SIZE:
        raise FewclipError(
            f"size is {size!r}",
            f"give a whole number of pixels from {least} to {MAX_SIZE}; this encoder's own is {rules.side}",
        )
    return int(size)


def check_patches(shape: tuple[int, int], size: int, rules: PatchRules, name: str) -> None:
    """Raises if a working shape has too many. `size` and `name` are for the message."""
    if (count := math.prod(shape) // rules.stride**2) > MAX_PATCHES:
        raise FewclipError(
            f"{name} would have {count:,} patches at size {size}, past the limit of {MAX_PATCHES:,}",
            "cut it into shorter frames, or choose a smaller size",
        )


def working_pixels(picture: Image.Image, size: int, rules: PatchRules, name: str) -> Array:
    """uint8 (height, width, 3), at the picture's working shape."""
    shape = working_shape(*picture.size, size, rules.multiple)
    check_patches(shape, size, rules, name)
    return np.asarray(picture.resize(shape, Image.Resampling.BILINEAR))


def _one_pass(towers: Towers, pixels: Array, rules: PatchRules) -> Array:
    grid = towers.patches.run(np.ascontiguousarray(pixels)[None])[0][0]
    rows, columns = (side // rules.stride for side in pixels.shape[:2])
    if (step := len(grid) // rows) > 1:
        grid = grid.reshape(rows, step, columns, step, -1).sum(axis=1).sum(axis=2)
    return describe_patches(grid, rules.widths, rules.centring)


def patch_grid(towers: Towers, pixels: Array, rules: PatchRules) -> Array:
    """(rows, columns, width) unit vectors, of pixels at a working shape. A large frame goes in tiles."""
    (height, width, _), stride = pixels.shape, rules.stride
    if len(tiles := tiles_of(width, height, rules)) == 1:
        return _one_pass(towers, pixels, rules)
    grid = np.zeros(0)
    for tile in tiles:
        patches = _one_pass(towers, pixels[tile.top : tile.bottom, tile.left : tile.right], rules)
        if not grid.size:
            grid = np.zeros((height // stride, width // stride, patches.shape[2]), np.float32)
        rows = slice(tile.top // stride, tile.bottom // stride)
        grid[rows, tile.left // stride : tile.right // stride] += tile.weights * patches
    return unit(grid)


def each_frame(towers: Towers, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Lazily and in order. A long list gets a core for each item. An iterator may be a camera, and is not
    read ahead."""
    threads, on_cpu = towers.threads, towers.device == "cpu"
    if not isinstance(items, Sized) or len(items) < _LONG_RUN * threads:
        yield from map(work, items)
        return
    with towers.patches.session.use(long_run=True) if on_cpu else contextlib.nullcontext():
        yield from ordered_map(work, items, threads, 2 * threads)
