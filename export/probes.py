"""What an export feeds a model, so that it needs no data: seeded synthetic images, and everyday prompts."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter

from fewclip.base.arrays import Array
from fewclip.runtime.bundle.manifest import ImageRules

_THINGS = """\
an object, something, a person, a hand, an animal, a bird, an insect, a fish, a plant, food, a drink, \
a vehicle, a building, a room, furniture, clothing, a tool, a machine, an electronic device, a toy, \
a musical instrument, sports equipment, a container, a landscape, a street, the sky, a document, a wall"""

#: "Something else". Without photos, an image is novel if these fit it as well as any class.
BACKGROUND_PROMPTS = (
    *(f"a photo of {thing}." for thing in _THINGS.split(", ")),
    "a blank image.",
    "a completely black image.",
    "random noise.",
    "a very blurry photo.",
)


def normalised(pixels: Array, rules: ImageRules) -> torch.Tensor:
    """uint8 (n, height, width, 3) as the (n, 3, height, width) floats that a torch tower takes."""
    scaled = (torch.from_numpy(pixels) / 255 - torch.tensor(rules.mean)) / torch.tensor(rules.std)
    return scaled.permute(0, 3, 1, 2)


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


def _leaf_images(count: int, height: int, width: int, seed: int) -> Array:
    """(count, height, width, 3) uint8 "dead leaves", which have the edges and corners of a photo."""
    rng = np.random.default_rng(seed)
    images = [
        _leaves(rng, height, width) + rng.random() ** 2 * (grain - grain.mean(axis=(0, 1)))
        for grain in texture_images(count, height, width, seed)
    ]
    return np.asarray(np.clip(images, 0, 255), np.uint8)


def calibration_images(height: int, width: int) -> Array:
    """(n, height, width, 3) uint8, for a convolutional tower. More would fit better, and take longer."""
    counts = {probe_images: 9, texture_images: 6, _leaf_images: 16}
    return np.concatenate([make(count, height, width, 0) for make, count in counts.items()])
