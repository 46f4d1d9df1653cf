"""Seeded synthetic images, so that an export needs no photos."""

import numpy as np

from fewclip.base.arrays import Array


def _clouds(rng: np.random.Generator, height: int, width: int, falloff: float) -> Array:
    """Coloured noise whose spectrum falls as 1 / f**falloff, as a photo's does, with unit spread."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / max(height, width)
    white = rng.normal(size=(1, height, width)) + 0.4 * rng.normal(size=(3, height, width))
    field = np.fft.irfft2(np.fft.rfft2(white) / frequency**falloff, s=(height, width)).transpose(1, 2, 0)
    clouds: Array = (field - field.mean()) / field.std()
    return clouds


def probe_images(count: int, height: int, width: int, seed: int) -> Array:
    """(count, height, width, 3) uint8, in turn: textured, faint, and shapes on a plain ground.

    The last two kinds are where int8 suffers: what tells such images apart is small beside what they share.
    """
    rng = np.random.default_rng(seed)
    images = []
    for index in range(count):
        if index % 3 == 0:
            image = rng.uniform(90, 160, 3) + 55 * _clouds(rng, height, width, 1.2)
        elif index % 3 == 1:
            image = rng.uniform(40, 200) + rng.uniform(-25, 25, 3) + 6 * _clouds(rng, height, width, 1.6)
        else:
            shapes = np.clip(4 * (_clouds(rng, height, width, 2.5)[..., :1] - 0.8), 0, 1).repeat(3, axis=2)
            image = 255 * (shapes if index % 2 == 0 else 1 - shapes)
        images.append(np.clip(image, 0, 255).astype(np.uint8))
    return np.stack(images)


def texture_images(count: int, height: int, width: int, seed: int) -> Array:
    """As `probe_images`: surfaces from fine grain to broad stains, in turn coloured and grey."""
    rng = np.random.default_rng(seed)
    images = []
    for index in range(count):
        grain = rng.uniform(10, 60) * _clouds(rng, height, width, rng.uniform(0.2, 1.8))
        tinted = grain[..., :1].repeat(3, axis=2) if index % 2 else grain + rng.uniform(-20, 20, 3)
        images.append(np.clip(rng.uniform(70, 180) + tinted, 0, 255).astype(np.uint8))
    return np.stack(images)
