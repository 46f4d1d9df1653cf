"""Drawn parts for inspectors, which even the tiny encoders' random weights tell apart."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

SPOTS = {"stain": (230, 20, 20), "chip": (20, 30, 240)}
SIZE = 48  # the largest working size at which `tiny` takes a square frame in one pass

quiet = pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")


def part(seed, defect=None, at=(0.7, 0.3), size=(96, 96)):
    """A mottled plate, which each seed mottles otherwise. A defect is a spot whose centre is `at` (x, y)."""
    width, height = size
    mottle = np.random.default_rng(seed).normal((120, 130, 110), 9, (height // 8, width // 8, 3))
    image = Image.fromarray(mottle.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    if defect:
        x, y, radius = at[0] * width, at[1] * height, min(size) / 10
        ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), SPOTS[defect])
    return image


def good_parts(count=20, first=0, **keywords):
    return [part(seed, **keywords) for seed in range(first, first + count)]


def write_parts(folder, images):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        image.save(folder / f"{number:02}.png")
    return folder


def peak_of(heatmap):
    """The (x, y) of the hottest cell's centre, in fractions of the frame."""
    return tuple((np.add(np.unravel_index(heatmap.argmax(), heatmap.shape), 0.5) / heatmap.shape)[::-1])
