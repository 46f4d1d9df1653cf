"""Photos of a made-up part, and an inspector of it, for the tests of `watch` and `serve`."""

import warnings

import numpy as np
from PIL import Image

from fewclip.runtime import FewclipWarning, Inspector


def part(seed, scratched=False):
    """A plate of even brown under a little noise."""
    rng = np.random.default_rng(seed)
    pixels = rng.normal(rng.normal((150, 110, 80), 2), 4, (64, 64, 3))
    if scratched:
        pixels[20:44, 20:44] = (0, 60, 255)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_inspector(encoder, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FewclipWarning)  # some of the plates count as copies
        Inspector(encoder, reject=0.1).fit([part(seed) for seed in range(12)]).save(path)
    return path
