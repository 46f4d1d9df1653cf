"""Seeded synthetic images on which a convolutional tower is calibrated, so that it needs no photos."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fewclip.base.arrays import Array
from fewclip.export.probes import probe_images, texture_images


def _leaves(rng: np.random.Generator, height: int, width: int) -> Array:
    """From a few shapes to a thousand, the small over the large, and sharp or blurred."""
    image = Image.new("RGB", (2 * width, 2 * height), tuple(rng.integers(0, 256, 3).tolist()))
    draw, colourfulness = ImageDraw.Draw(image), rng.uniform(0, 70)
    count = int(np.exp(rng.uniform(np.log(4), np.log(1500))))
    radii = min(height, width) * (rng.uniform(0, 1, count) * rng.uniform(0.02, 1, count)) ** 2 + 2
    for radius in np.sort(radii)[::-1]:
        centre = rng.uniform(0, image.size)
        shade = np.clip(rng.uniform(-20, 275) + colourfulness * rng.normal(size=3), 0, 255).astype(int)
        if rng.random() < 0.5:
            axes = radius * rng.uniform(0.5, 1, 2)
            draw.ellipse([*(centre - axes), *(centre + axes)], tuple(shade.tolist()))
        else:
            draw.polygon((centre + radius * rng.normal(size=(3, 2))).ravel().tolist(), tuple(shade.tolist()))
    return np.asarray(image.reduce(2).filter(ImageFilter.GaussianBlur(int(rng.choice([0, 0, 1, 3])))))


def leaf_images(count: int, height: int, width: int, seed: int) -> Array:
    """(count, height, width, 3) uint8 "dead leaves", which have the edges and corners of a photo."""
    rng = np.random.default_rng(seed)
    images = [
        _leaves(rng, height, width) + rng.random() ** 2 * (grain - grain.mean(axis=(0, 1)))
        for grain in texture_images(count, height, width, seed)
    ]
    return np.asarray(np.clip(images, 0, 255), np.uint8)


def calibration_images(height: int, width: int) -> Array:
    """(n, height, width, 3) uint8. More would fit the ranges better, and take longer."""
    counts = {probe_images: 9, texture_images: 6, leaf_images: 16}
    return np.concatenate([make(count, height, width, 0) for make, count in counts.items()])
