"""A drawn key on a belt, at any pose."""

import numpy as np
from PIL import Image, ImageDraw

FRAME = (320, 240)


def on_belt(x, y, angle, seed=0, stained=False):
    """Its middle is at (x, y) in fractions of the frame, and it is turned clockwise by `angle` degrees."""
    key = Image.new("RGBA", (140, 140))
    pen = ImageDraw.Draw(key)
    pen.rectangle((50, 62, 130, 78), fill=(200, 170, 70))
    pen.rectangle((104, 78, 124, 92), fill=(200, 170, 70))
    pen.ellipse((10, 45, 60, 95), fill=(210, 210, 215))
    pen.ellipse((22, 62, 38, 78), fill=(20, 20, 20))
    if stained:
        pen.rectangle((76, 62, 94, 78), fill=(220, 0, 220))
    belt = np.random.default_rng(seed).normal(70, 3, FRAME[::-1]).astype(np.uint8)
    frame, key = Image.fromarray(belt).convert("RGB"), key.rotate(-angle, Image.Resampling.BICUBIC)
    frame.paste(key, (round(x * FRAME[0]) - 70, round(y * FRAME[1]) - 70), key)
    return frame


def scattered(seed, turn=180, move=0.2, stained=False):
    rng = np.random.default_rng(seed)
    return on_belt(*rng.uniform(0.5 - move, 0.5 + move, 2), rng.uniform(-turn, turn), seed, stained)
