"""Drawn parts whose faults are made of normal patches: a piece is missing, extra, misplaced or swapped."""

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
