"""Which parts of a photo resemble an example."""

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import open_image

_SIDE = 224  # more gives a finer map and takes longer, but a thumbnail has no more detail to give


def _patches(towers: Towers, rules: PatchRules, thumbnail: bytes) -> Array:
    """(rows, columns, width) unit vectors, in which each layer counts the same."""
    picture = open_image(thumbnail)
    width, height = (
        rules.multiple * max(1, round(_SIDE * side / max(picture.size) / rules.multiple))
        for side in picture.size
    )
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
    layers = np.split(towers.patches.run(pixels[None])[0][0], np.cumsum(rules.widths)[:-1], axis=-1)
    units = [layer / np.linalg.norm(layer, axis=-1, keepdims=True).clip(1e-12) for layer in layers]
    joined: Array = np.concatenate(units, axis=-1) / np.float32(len(units) ** 0.5)
    return joined


def resemblance(towers: Towers, picture: Image.Image, thumbnail: bytes | None) -> Array | None:
    """For each patch of `picture`, its greatest cosine to a patch of the example with this thumbnail.

    None without a thumbnail or a patch graph.
    """
    if thumbnail is None or not towers.has_patches or (rules := towers.manifest.patches) is None:
        return None
    # The photo is shrunk and compressed as the example was, so that sharpness is no difference.
    own, other = (_patches(towers, rules, small) for small in (preprocess.thumbnail(picture), thumbnail))
    best: Array = (own @ other.reshape(-1, other.shape[-1]).T).max(axis=-1)
    return best
