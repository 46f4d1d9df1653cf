"""From a photo to a view of each of its regions: mask it, find the part, cut, resize and encode."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from fewclip.adapters.inspection.scales import View, fold, view_of
from fewclip.base.arrays import Array
from fewclip.runtime.answers import jpeg
from fewclip.runtime.encoder.patch_grid import DECODED, check_patches, patch_grid, patch_rules
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.depth import Levels
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.inspector.settings import Settings
from fewclip.runtime.views.exposure import is_blank
from fewclip.runtime.views.pose import EMPTY, Canvas, Template
from fewclip.runtime.views.pose_template import learn_template
from fewclip.runtime.views.regions import WHOLE_FRAME, Box, cut, edges
from fewclip.runtime.views.tiles import working_shape

Size = tuple[int, int]  # width and height
GREY = 128  # what the tower sees in place of an ignored area
#: A frame longer than this is a strip, and keeps its own length. Any other is taken for the camera's view in
#: other pixels, and stretched to the good photos' shape by at most the second factor.
LONGEST_FRAME, _MOST_STRETCH = 2.5, 1.85
_FEW_REGIONS, _SHARED_SIDE = 8, 0.25  # more may share a pass, where each has this share of the working size
#: A nudged copy is moved by this share of the frame, and lit this much more or less.
_SHIFT, _LIGHT = 0.025, 0.1
_NUDGES = ((1, 1, 1), (-1, -1, -1), (1, -1, -1), (-1, 1, 1))  # down, right, brighter
_SUBSTREAM, _QUALITY = (640, 480), 70  # every other nudged copy is shrunk to fit in this, and compressed
_LONGEST_JPEG = 65_500  # pixels; a line-scan strip may be longer
_BLUR, _GRAIN = 1.2, 5.0  # deviations, in pixels and grey levels: see `evened`


@dataclass(frozen=True, eq=False)
class Framing:
    """What the first good photos showed of the camera's view."""

    shared: bool = False  # the regions are many and small, and come from one pass of the tower
    shapes: Sequence[
        Size
    ] = ()  # each window's columns and rows of patches, if most of the photos have the same
    template: Template | None = None  # if the part moves


@dataclass(frozen=True, eq=False)
class Frame:
    """A photo, ready for the tower."""

    source: str
    picture: Image.Image
    pixels: list[Array]  # for each window, uint8 (height, width, 3); none if no part was found
    canvas: Canvas | None = None  # where the windows lie, if the part moves
    reason: str | None = None  # why it holds no whole part


def _substream_scale(size: Size) -> float:
    """A substream's pixels to each of a frame's, along a side."""
    return min(_SUBSTREAM[0] / max(size), _SUBSTREAM[1] / min(size))


def nudged(picture: Image.Image, number: int) -> Image.Image:
    """The same part a little elsewhere and in another light. Each `number` goes another way.

    The odd ones are as a camera's substream shows them. A strip has none, and is only compressed.
    """
    down, right, brighter = _NUDGES[number % len(_NUDGES)]
    shrinking = _substream_scale(picture.size)
    if number % 2 and shrinking < 1 and max(picture.size) <= 3 * min(picture.size):
        width, height = (round(side * shrinking) for side in picture.size)
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    x, y = (max(1, round(_SHIFT * min(side, 2 * min(picture.size)))) for side in picture.size)
    padded = np.pad(np.asarray(picture), ((y, y), (x, x), (0, 0)), "edge")
    moved = padded[y * (1 - down) :, x * (1 - right) :][: picture.height, : picture.width]
    lit = ImageEnhance.Brightness(Image.fromarray(moved)).enhance(1 + brighter * _LIGHT)
    return open_image(jpeg(lit, _QUALITY)) if number % 2 and max(lit.size) <= _LONGEST_JPEG else lit


@lru_cache(8)
def _grain(size: Size) -> Array:
    """(height, width, 1). It never changes."""
    return np.random.RandomState(0).normal(0, _GRAIN, (*size[::-1], 1)).round().astype(np.int16)


def evened(upright: Image.Image, canvas: Canvas, box: Box = WHOLE_FRAME) -> Array:
    """The pixels of a box on an aligned part's canvas.

    If they are more than a substream has there, its noise and its marks of compression would be enlarged too.
    Then they are softened and put under a fixed grain, which hide how finely they were taken.
    """
    area = canvas.extent.real * box[2] * canvas.extent.imag * box[3]
    if math.prod(upright.size) <= area * _substream_scale(canvas.template.size) ** 2:
        return np.asarray(upright)
    soft = np.asarray(upright.filter(ImageFilter.GaussianBlur(_BLUR)))
    return np.asarray((soft + _grain(upright.size)).clip(0, 255), np.uint8)


def signature(frame: Frame) -> Array:
    """A unit vector of a frame's coarse detail, which only another shot of the same scene comes close to."""
    smalls = [
        Image.fromarray(pixels).resize((128, 128), Image.Resampling.BILINEAR) for pixels in frame.pixels
    ]
    details = np.array(smalls, np.float32) - np.array([s.filter(ImageFilter.BoxBlur(10)) for s in smalls])
    return fold(details.reshape(-1, 32, 4, 32, 4, 3).sum(axis=(2, 4)).ravel())


def _within(box: Box, window: Box) -> Box:
    (x, y, width, height), (left, top, across, down) = box, window
    return (x - left) / across, (y - top) / down, width / across, height / down


class Reader:
    """A window is what goes through the tower: the frame, a region, or the box around all the regions.

    Threads may share a reader.
    """

    def __init__(self, towers: Towers, settings: Settings, levels: Levels | None, framing: Framing) -> None:
        self.towers, self.settings, self.levels, self.framing = towers, settings, levels, framing
        self.rules, boxes = patch_rules(towers), np.array(settings.boxes)
        #: A region's working size in patches.
        self.side = settings.size // self.rules.stride
        self.usual_sizes = [(x * self.rules.stride, y * self.rules.stride) for x, y in framing.shapes]
        self.windows, self._size = settings.boxes, settings.size
        if framing.shared:
            (x, y), (right, bottom) = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
            self.side, self.windows = max(3, round(_SHARED_SIDE * self.side)), [(x, y, right - x, bottom - y)]
            regions_across = math.sqrt((right - x) * (bottom - y) / np.median(boxes[:, 2:].prod(axis=1)))
            self._size = round(self.side * self.rules.stride * regions_across)

    def framed(self, framing: Framing) -> "Reader":
        return Reader(self.towers, self.settings, self.levels, framing)

    def survey(self, images: Sequence[ImageLike]) -> Framing:
        """From the first good photos. Raises for one that cannot be read."""
        count, shared = len(self.settings.boxes), self.framed(Framing(shared=True))
        is_shared = count > _FEW_REGIONS and shared._size**2 < count * self.settings.size**2 / 2
        reader, sizes, pictures = self.framed(Framing(is_shared)), Counter[tuple[Size, ...]](), []
        for picture in (self._masked(reader.decode(image)) for image in images):
            if not is_blank(picture):
                sizes[tuple(reader._own_sizes(picture.size))] += 1
                pictures.append(picture.reduce(max(1, min(picture.size) // 400)))
        usual = [
            shape for shape, photos in sizes.most_common(1) if is_shared or photos > max(1, len(pictures) / 2)
        ]
        template = learn_template(pictures) if self.settings.align else None
        if template and not all(map(template.holds, self.settings.regions.values())):
            template = None  # the regions watch a scene, in which something moves
        shapes = tuple(
            (w // self.rules.stride, h // self.rules.stride) for w, h in (usual[0] if usual else ())
        )
        return Framing(is_shared, shapes, template)

    def decode(self, image: ImageLike) -> Image.Image:
        """A JPEG is decoded no finer than the windows need."""
        shares = [min(box[i] for box in self.windows) for i in (2, 3)]
        if (template := self.framing.template) and not self.settings.regions:
            shares = [math.sqrt(math.prod(template.extent) / math.prod(template.size)) * DECODED] * 2
        width, height = (math.ceil(DECODED * self._size / share) for share in shares)
        return open_image(image, self.levels, (width, height))

    def _masked(self, picture: Image.Image) -> Image.Image:
        """With the ignored areas in the frame's commonest shade, which adds few edges."""
        if not self.settings.ignore:
            return picture
        shade = np.median(np.asarray(picture.resize((32, 32), Image.Resampling.NEAREST)), axis=(0, 1))
        masked = picture.copy()
        for box in self.settings.ignore:
            masked.paste(tuple(shade.astype(int).tolist()), edges(box, *picture.size))
        return masked

    def ignored(self, window: Box, size: Size) -> Array:
        """(height, width): a window's pixels that show an ignored area, or are blurred with one."""
        mask = np.zeros(size[::-1], bool)
        for x, y, width, height in (_within(box, window) for box in self.settings.ignore):
            low = np.floor(np.multiply((x, y), size)) - 2
            high = np.ceil(np.multiply((x + width, y + height), size)) + 2
            (left, top), (right, bottom) = np.maximum([low, high], 0).astype(int)
            mask[top:bottom, left:right] = True
        return mask

    def _own_sizes(self, size: Size) -> list[Size]:
        placed = (edges(box, *size) for box in self.windows)
        return [working_shape(r - x, b - y, self._size, self.rules.multiple) for x, y, r, b in placed]

    def _sizes(self, size: Size) -> Sequence[Size]:
        """One view gets one shape, whatever the resolution and the shape of the pixels."""
        own, usual = self._own_sizes(size), self.usual_sizes
        if not usual or max(size) > LONGEST_FRAME * min(size):
            return own
        stretch = np.median([math.log(a * d / (b * c)) for (a, b), (c, d) in zip(own, usual, strict=True)])
        return usual if abs(stretch) <= math.log(_MOST_STRETCH) else own

    @cached_property
    def _canvas_size(self) -> Size:
        """Of the upright part, at the working size; or of the whole frame, at the smallest region's."""
        assert self.framing.template
        step, size = self.rules.multiple, self.framing.template.extent
        area = float(self._size**2)
        if self.settings.regions:
            size, area = self.framing.template.size, area / min(box[2] * box[3] for box in self.windows)
        width, height = (
            max(2, round(s * math.sqrt(min(area, 2e6) / math.prod(size)) / step)) * step for s in size
        )
        return width, height

    @cached_property
    def _belt_patches(self) -> Array:
        """(rows, columns): those of the upright part's box that hold none of it, and so mostly noise."""
        assert self.framing.template
        columns, rows = (side // self.rules.stride for side in self._canvas_size)
        half_patch = self.framing.template.extent[0] / columns / 2
        return self.framing.template.outside(columns, rows) > half_patch

    def frame(self, picture: Image.Image, source: str) -> Frame:
        """Raises if it is too large."""
        shown, canvas, reason = self._masked(picture), None, None
        if is_blank(shown):
            return Frame(source, picture, [], reason=EMPTY)
        if template := self.framing.template:
            placement, reason = template.find(shown)
            if placement is None:
                return Frame(source, picture, [], reason=reason)
            canvas = template.canvas(placement, as_first=bool(self.settings.regions))
            shown = canvas.picture(shown, self._canvas_size)
            if not self.settings.regions:
                return Frame(source, picture, [evened(shown, canvas)], canvas, reason)
        windows = []
        for box, size in zip(self.windows, self._sizes(shown.size), strict=True):
            check_patches(size, self.settings.size, self.rules, source)
            window = cut(shown, None if box == WHOLE_FRAME else box).resize(size, Image.Resampling.BILINEAR)
            pixels = evened(window, canvas, box) if canvas else np.array(window)
            if self.settings.ignore and not canvas:
                pixels[self.ignored(box, size)] = GREY
            windows.append(pixels)
        return Frame(source, picture, windows, canvas, reason)

    def open(self, image: ImageLike) -> Frame:
        return self.frame(self.decode(image), source_name(image))

    def spans(self, rows: int, columns: int) -> list[tuple[int, int, int, int]]:
        """In a window of so many patches: the left, top, right and bottom of each region that it holds."""
        boxes = (
            [_within(box, self.windows[0]) for box in self.settings.boxes]
            if self.framing.shared
            else [WHOLE_FRAME]
        )
        return [edges(box, columns, rows) for box in boxes]

    def views(self, frame: Frame) -> list[View]:
        """Of each region."""
        views = []
        for pixels in frame.pixels:
            detail = patch_grid(self.towers, pixels, self.rules)
            if frame.canvas and frame.canvas.masked:
                detail[self._belt_patches] = detail.shape[2] ** -0.5  # all alike, so that they score 0
            colours = np.asarray(Image.fromarray(pixels).reduce(step := self.rules.stride))
            for x, y, right, bottom in self.spans(*detail.shape[:2]):
                own = pixels[y * step : bottom * step, x * step : right * step]
                views.append(view_of(detail[y:bottom, x:right], colours[y:bottom, x:right], own, self.side))
        return views
