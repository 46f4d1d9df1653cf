"""Boxes in a frame, named or not: checking them, cutting them out, matching them and drawing them.

A box is (x, y, width, height) in fractions of the upright frame. Every kind of model takes its regions
from here.
"""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fewclip.adapters.objects.boxes import overlaps
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_BOXES
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.images.image import ImageLike, Region, open_image, source_name

Box = tuple[float, float, float, float]
Regions = Mapping[str, Sequence[float]]  # as a user gives them; `check_regions` makes a dict[str, Box]
Colour = tuple[int, int, int]
WHOLE_FRAME: Box = (0.0, 0.0, 1.0, 1.0)
MAX_REGIONS = 300
GREEN, RED, GREY = (0, 150, 70), (220, 0, 30), (110, 110, 110)  # pass, fail and unknown
# Of the frame. A box that reaches further out is more likely in pixels, or given by its corners.
_SPILL = 0.25
_SAME_PLACE = 0.5  # the overlap from which a labelled box is taken for a region
_LONGEST_TEXT = 40  # characters of a label in a picture


def check_box(box: Sequence[float], what: str = "box") -> Box:
    """A box that lies inside the frame. `what` names it in the error."""
    try:
        x, y, width, height = map(float, box)
        if x >= 0 and y >= 0 and width > 0 and height > 0 and max(x + width, y + height) <= 1 + 1e-9:
            return x, y, width, height
    except (TypeError, ValueError, OverflowError):
        pass
    raise FewclipError(
        f"the {what} {box!r:.80} is not X,Y,W,H inside the frame",
        "give fractions from 0 to 1, as in 0.25,0.25,0.5,0.5",
    )


def check_crop(crop: Sequence[float] | None) -> Box | None:
    """The one part of every frame that a model looks at, or None for all of it."""
    return None if crop is None else check_box(crop, "crop")


def check_boxes(boxes: Iterable[Sequence[float]], most: float = _SPILL) -> tuple[Box, ...]:
    """A detector's boxes. They may spill over the frame by `most` of it, and are clipped to it."""
    remedy = "give a list of (x, y, width, height) in fractions of the frame, as in [(0.25, 0.25, 0.5, 0.5)]"
    if isinstance(boxes, str | bytes) or not isinstance(boxes, Iterable):
        raise FewclipError(f"the boxes are {boxes!r:.80}", remedy)
    clipped = []
    for box in islice(boxes, MAX_BOXES + 1):
        try:
            x, y, width, height = map(float, box)
        except (TypeError, ValueError, OverflowError):
            raise FewclipError(f"the box {box!r:.80} is not four numbers", remedy) from None
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, 1), min(y + height, 1)
        spills = (-x, -y, x + width - 1, y + height - 1)
        if not (left < right and top < bottom and all(spill <= most for spill in spills)):
            raise FewclipError(f"the box {(x, y, width, height)} is empty or lies outside the frame", remedy)
        clipped.append((left, top, right - left, bottom - top))
    if len(clipped) > MAX_BOXES:
        raise FewclipError(f"the boxes are past the limit of {MAX_BOXES:,} for one image", "give fewer")
    return tuple(clipped)


def check_regions(regions: Regions | None) -> dict[str, Box]:
    """Each region's clean name and its box, in the order given. None gives no regions."""
    if regions is None:
        return {}
    if not isinstance(regions, Mapping):
        raise FewclipError(
            f"the regions are {regions!r:.80}",
            "give each a name and X,Y,W,H, as in {'cap': (0.25, 0, 0.5, 0.3)}",
        )
    if len(regions) > MAX_REGIONS:
        raise FewclipError(
            f"{len(regions):,} regions are past the limit of {MAX_REGIONS}", "join some of them"
        )
    checked: dict[str, Box] = {}
    for given, box in regions.items():
        try:
            name, inside = clean_label(given), check_box(box)
        except FewclipError as error:
            raise FewclipError(f"in the region {given!r:.80}, {error.problem}", error.remedy) from None
        if name in checked:
            raise FewclipError(f"two regions are named {name!r}", "give each its own name")
        checked[name] = inside
    return checked


def region_named(regions: Mapping[str, Box], name: object) -> str:
    """The region's name as the model spells it. Raises if there is no such region."""
    if (cleaned := clean_label(name)) in regions:
        return cleaned
    if not regions:
        raise FewclipError(f"got the region {cleaned!r}, but the model has no regions", "leave it out")
    known = ", ".join(map(repr, islice(regions, 5))) + (", ..." if len(regions) > 5 else "")
    raise FewclipError(f"there is no region {cleaned!r}", f"name one of {known}")


def upright_box(part: Region) -> Box:
    """A labelled box or, if it is turned, the box around it."""
    if not part.angle:
        return part.box
    width, height = open_image(part.image, least=(512, 512)).size
    left, top, right, bottom = part.edges((width, height))
    return left / width, top / height, (right - left) / width, (bottom - top) / height


def in_regions(
    regions: Mapping[str, Box], images: Sequence[ImageLike], name: str | None = None
) -> Sequence[ImageLike]:
    """Each labelled image as a box of its frame, if there are regions.

    A frame stands for the region of this `name`, or the only one. A labelled box becomes the region that it
    covers, and otherwise stays where it is.
    """
    chosen = list(regions.values()) if name is None else [regions[region_named(regions, name)]]

    def placed(image: ImageLike) -> Region:
        if isinstance(image, Region):
            if name is not None:
                raise FewclipError(f"got the region {name!r} and labelled boxes", "leave the region out")
            shares = overlaps([box := upright_box(image)], chosen)[0]
            return Region(image.image, chosen[shares.argmax()] if shares.max() >= _SAME_PLACE else box)
        if len(chosen) > 1:
            raise FewclipError(
                f"{source_name(image)} has one label, and there are {len(chosen)} regions",
                "label a box for each, as in COCO or YOLO, or name the region with `add --region`",
            )
        return Region(image, chosen[0])

    return list(map(placed, images)) if regions else images


def edges(box: Box, width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom in a frame of that size, each at the nearest pixel. Never empty."""
    x, y, across, down = box
    left, top = min(round(x * width), width - 1), min(round(y * height), height - 1)
    return left, top, max(left + 1, round((x + across) * width)), max(top + 1, round((y + down) * height))


def cut(image: Image.Image, box: Box | None) -> Image.Image:
    """The part of an RGB image that lies in the box; for None, the image itself."""
    if box is None:
        return image
    left, top, right, bottom = edges(box, *image.size)
    region = Image.new("RGB", (right - left, bottom - top))
    region.paste(image, (-left, -top))  # Image.crop would apply Pillow's own, lower limit on pixels
    return region


def squashed(image: Image.Image, width: int, height: int, interpolation: str = "bilinear") -> Array:
    """uint8 (height, width, 3), resized across and then down, as a frozen file does.

    Pillow rounds between its two passes, and their order depends on its version and on the image's shape.
    """
    how = Image.Resampling[interpolation.upper()]
    return np.asarray(image.resize((width, image.height), how).resize((width, height), how))


class Mark(NamedTuple):
    """A box to draw, with up to three short lines of text."""

    box: Box
    text: str = ""
    colour: Colour = RED


def class_colour(index: int) -> Colour:
    """A colour for the class at that place in a model's labels, far in hue from those before it."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + 0.382 * index) % 1, 0.9, 0.8)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(image: Image.Image, marks: Iterable[Mark]) -> Image.Image:
    """An RGB copy of the image, with each mark's outline, and its text in the box's upper left corner."""
    shown, marks = image.convert("RGB"), list(marks)
    pen, scale = ImageDraw.Draw(shown), (shown.width * shown.height) ** 0.5
    placed = [edges(mark.box, *shown.size) for mark in marks]
    for mark, (left, top, right, bottom) in zip(marks, placed, strict=True):
        pen.rectangle((left, top, right - 1, bottom - 1), outline=mark.colour, width=1 + int(scale / 600))
    # One size for all, at which the text of a middling box leaves most of it in view.
    middling = float(np.median([min(r - x, b - y) for x, y, r, b in placed] or [0]))
    font = ImageFont.load_default(max(10, round(min(scale / 30, middling / 5))))
    for mark, (left, top, _, _) in zip(marks, placed, strict=True):
        if text := "\n".join(line[:_LONGEST_TEXT] for line in mark.text.splitlines()[:3]):
            _, _, width, height = pen.multiline_textbbox((2, 1), text, font, spacing=1)
            x, y = max(0, min(left, shown.width - width - 2)), max(0, min(top, shown.height - height - 2))
            pen.rectangle((x, y, x + width + 1, y + height + 1), fill=mark.colour)
            pen.multiline_text((x + 2, y + 1), text, "white", font, spacing=1)
    return shown
