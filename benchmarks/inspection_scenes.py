"""Drawn parts whose faults are made of normal patches: a piece is missing, extra, misplaced or swapped."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

FAULTS = ("missing", "extra", "misplaced", "swapped")
_SIDE = 480
_PLACES = [(x, y) for y in (100, 240, 380) for x in (100, 240, 380)]
_GOOD = ("nut", "chip", None, "chip", "nut", "nut", None, "chip", "nut")


def _draw_piece(pen, kind, x, y):
    if kind == "nut":
        pen.regular_polygon((x, y, 40), 6, fill=(190, 190, 180), outline=(60, 60, 60))
        pen.ellipse((x - 16, y - 16, x + 16, y + 16), fill=(40, 40, 40))
    elif kind == "chip":
        for leg in range(-24, 25, 16):
            pen.rectangle((x + leg - 3, y - 36, x + leg + 3, y + 36), fill=(210, 200, 150))
        pen.rectangle((x - 36, y - 24, x + 36, y + 24), fill=(25, 25, 30))


def board(seed, fault=None):
    """Each seed puts the board, and each piece on it, a few pixels elsewhere, under a little other light."""
    rng, pieces = np.random.default_rng(seed), list(_GOOD)
    nut, chip, gap = (rng.choice([i for i, p in enumerate(pieces) if p == k]) for k in ("nut", "chip", None))
    changes = {
        None: {},
        "missing": {nut: None},
        "extra": {gap: "chip"},
        "misplaced": {nut: None, gap: "nut"},
        "swapped": {nut: "chip", chip: "nut"},
    }[fault]
    image, offset = Image.new("RGB", (_SIDE, _SIDE), (40, 110, 70)), rng.uniform(-8, 8, 2)
    for i, place in enumerate(_PLACES):
        _draw_piece(
            ImageDraw.Draw(image), changes.get(i, pieces[i]), *(place + offset + rng.uniform(-3, 3, 2))
        )
    pixels = np.asarray(image) * rng.uniform(0.95, 1.05) + rng.normal(0, 3, (_SIDE, _SIDE, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def disturbed(image, seed, shift=0.02, light=0.1):
    """The same part, moved by this share of the frame in each direction and lit this much more or less."""
    right, down, brighter = np.random.default_rng(seed).choice([-1, 1], 3)
    x, y = round(shift * image.width), round(shift * image.height)
    padded = np.pad(np.asarray(image.convert("RGB")), ((y, y), (x, x), (0, 0)), "edge")
    moved = padded[y + down * y :, x + right * x :][: image.height, : image.width]
    return ImageEnhance.Brightness(Image.fromarray(moved)).enhance(1 + brighter * light)


def substream(image):
    """The same view as a JPEG of quality 70, at most 640 wide and 480 high, in pixels of another shape."""
    size = min(640, round(0.9 * image.width)), min(480, image.height)
    image.convert("RGB").resize(size).save(content := BytesIO(), "JPEG", quality=70)
    return content.getvalue()


BOTTLE_FAULTS = ("low fill", "high fill", "colour", "other label", "label moved")
_JUICES = ((235, 150, 30), (150, 25, 45), (225, 215, 150))
_MARKS = ((240, 130, 20), (170, 20, 40), (225, 205, 40))


def bottle(seed, fault=None):
    """One of three juices, each with its own label. Every piece of a faulty bottle is on some good one."""
    rng = np.random.default_rng(seed)
    kind, (x, y), lean = seed[-1] % 3, rng.uniform(-6, 6, 2), rng.uniform(-3, 3)
    level = 170 + rng.uniform(-6, 6) + {"low fill": 45, "high fill": -45}.get(fault, 0)
    juice = np.multiply(_JUICES[kind], (0.85, 1.1, 1.6) if fault == "colour" else rng.uniform(0.98, 1.02, 3))
    mark, top = (kind + (fault == "other label")) % 3, y + 330 + lean + 50 * (fault == "label moved")
    image = Image.new("RGB", (320, 640), (25, 25, 28))
    pen = ImageDraw.Draw(image)
    pen.rounded_rectangle(
        (x + 60, y + 90, x + 260, y + 600), 40, fill=(70, 75, 80), outline=(150,) * 3, width=3
    )
    pen.rectangle((x + 120, y + 40, x + 200, y + 92), fill=(200, 200, 205))
    pen.rounded_rectangle(
        (x + 66, y + level, x + 254, y + 594), 8, fill=tuple(juice.clip(0, 255).astype(int))
    )
    pen.rectangle((x + 100, top, x + 220, top + 120), fill=(235, 235, 230))
    pen.regular_polygon((x + 160, top + 60, 36), (24, 5, 3)[mark], fill=_MARKS[mark])
    pixels = np.asarray(image) * rng.uniform(0.95, 1.05) + rng.normal(0, 3, (640, 320, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
