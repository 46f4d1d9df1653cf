"""From a photo to a view of each of its regions."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from PIL import Image

from fewclip.adapters.inspection.scales import View, describe_patches, unit, view_of
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.ordered_map import ordered_map
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.depth import Levels
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.inspector.settings import Settings
from fewclip.runtime.views.tiles import tiles_of, working_shape

T = TypeVar("T")
R = TypeVar("R")
MAX_PATCHES = 2**19  # in one region; their features take half a gigabyte
#: A nudged copy is moved by this share of the working size, and lit this much more or less.
_SHIFT, _LIGHT = 0.025, 0.1
_NUDGES = ((1, 1, 1), (-1, -1, -1), (1, -1, -1), (-1, 1, 1))  # down, right, brighter
_DECODED = 1.5  # times the working size, below which a reduced decode of a JPEG would show
_LONG_RUN = 8  # photos a core, from which a core each gains more than opening another session costs


def patch_rules(towers: Towers) -> PatchRules:
    """As an inspector sees the tower. Raises, with the remedy, for an encoder that gives no patches.

    A ResNet's patches are finer than its deepest layer. Averaged to that layer's stride they find defects as
    well, in a sixteenth of the search.
    """
    rules = towers.patches.manifest.patches
    assert rules is not None
    return replace(rules, stride=rules.multiple)


@dataclass(frozen=True, eq=False)
class Frame:
    """A photo, decoded."""

    source: str
    picture: Image.Image
    pixels: list[Array]  # for each region, uint8 (height, width, 3) at its working shape


class Reader:
    """Threads may share it."""

    def __init__(self, towers: Towers, settings: Settings, levels: Levels | None) -> None:
        self.towers, self.settings, self.levels, self.rules = towers, settings, levels, patch_rules(towers)
        #: The working size in patches.
        self.side = settings.size // self.rules.stride

    def open(self, image: ImageLike) -> Frame | FewclipError:
        size, boxes, name = self.settings.size, self.settings.boxes, source_name(image)
        width, height = (math.ceil(_DECODED * size / min(box[i] for box in boxes)) for i in (2, 3))
        try:
            picture = open_image(image, self.levels, (width, height))
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        pixels = []
        for box in self.settings.regions.values() or [None]:
            region = preprocess.cut(picture, box)
            shape = working_shape(*region.size, size, self.rules.multiple)
            if (count := math.prod(shape) // self.rules.stride**2) > MAX_PATCHES:
                return FewclipError(
                    f"{name} would have {count:,} patches at size {size}, past the limit of {MAX_PATCHES:,}",
                    "cut it into shorter frames, or choose a smaller size",
                )
            pixels.append(np.asarray(region.resize(shape, Image.Resampling.BILINEAR)))
        return Frame(name, picture, pixels)

    def _pass(self, pixels: Array) -> tuple[Array, Array]:
        patches, vectors = self.towers.patches.run(np.ascontiguousarray(pixels)[None])
        grid, (rows, columns) = patches[0], (side // self.rules.stride for side in pixels.shape[:2])
        if (step := len(grid) // rows) > 1:
            grid = grid.reshape(rows, step, columns, step, -1).sum(axis=1).sum(axis=2)
        return describe_patches(grid, self.rules.widths, self.rules.centring), vectors[0]

    def _passes(self, pixels: Array) -> tuple[Array, Array]:
        (height, width, _), stride = pixels.shape, self.rules.stride
        if len(tiles := tiles_of(width, height, self.rules)) == 1:
            return self._pass(pixels)
        detail, vectors = np.zeros(0), list[Array]()
        for tile in tiles:
            patches, vector = self._pass(pixels[tile.top : tile.bottom, tile.left : tile.right])
            if not vectors:
                detail = np.zeros((height // stride, width // stride, patches.shape[2]), np.float32)
            rows, columns = (
                slice(tile.top // stride, tile.bottom // stride),
                slice(tile.left // stride, tile.right // stride),
            )
            detail[rows, columns] += tile.weights * patches
            vectors.append(vector)
        return unit(detail), np.mean(vectors, axis=0)

    def views(self, regions: Iterable[Array]) -> list[View]:
        """Of each region's pixels."""
        return [view_of(*self._passes(pixels), self.side) for pixels in regions]

    def nudged(self, pixels: Array, number: int) -> Array:
        """The same part a little elsewhere and in another light. Each `number` goes another way."""
        down, right, brighter = _NUDGES[number % len(_NUDGES)]
        step, (height, width, _) = max(1, round(_SHIFT * self.settings.size)), pixels.shape
        moved = np.pad(pixels, ((step, step), (step, step), (0, 0)), "edge")[
            step * (1 - down) :, step * (1 - right) :
        ]
        lit: Array = np.clip(moved[:height, :width] * np.float32(1 + brighter * _LIGHT) + 0.5, 0, 255)
        return lit.astype(np.uint8)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Lazily and in order. A long list gets a core for each item. An iterator may be a camera, and is
        not read ahead."""
        threads, on_cpu = self.towers.threads, self.towers.device == "cpu"
        if not isinstance(items, Sized) or len(items) < _LONG_RUN * threads:
            yield from map(work, items)
            return
        with self.towers.patches.session.use(long_run=True) if on_cpu else contextlib.nullcontext():
            yield from ordered_map(work, items, threads, 2 * threads)
