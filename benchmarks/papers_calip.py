"""CALIP (Guo et al., AAAI 2023), which needs each patch in the joint space, and so runs open_clip itself."""

from functools import cache

import numpy as np
from PIL import Image

from benchmarks.datasets import cached
from fewclip.adapters.sphere import normalise, softmax

SHARPNESS = 2.0  # of the attention, as in the authors' code
_BATCH = 8


@cache
def _open(model):
    import open_clip

    towers, _, transform = open_clip.create_model_and_transforms(f"hf-hub:{model}")
    return towers.visual.eval().requires_grad_(False), transform


def joint_tokens(visual, pixels):
    """(n, 1 + places, d): the image's vector, and then each place sent the same way into the joint space."""
    import torch

    if not hasattr(visual, "attnpool"):
        visual.output_tokens = True
        vector, places = visual(pixels)
        return torch.cat([vector[:, None], places @ visual.proj], dim=1)
    pool, grid = visual.attnpool, visual.stem(pixels)
    for stage in (visual.layer1, visual.layer2, visual.layer3, visual.layer4):
        grid = stage(grid)
    places = grid.flatten(2).transpose(1, 2)
    tokens = torch.cat([places.mean(dim=1, keepdim=True), places], dim=1) + pool.positional_embedding
    q, k, v = (
        layer(tokens).unflatten(2, (pool.num_heads, -1)).transpose(1, 2)
        for layer in (pool.q_proj, pool.k_proj, pool.v_proj)
    )
    return pool.c_proj(torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def unit_tokens(model, paths):
    """`joint_tokens` of these photos at unit length, computed in fp32 and cached."""

    def encode():
        import torch

        (visual, transform), parts = _open(model), []
        for first in range(0, len(paths), _BATCH):
            pixels = torch.stack([transform(Image.open(path)) for path in paths[first : first + _BATCH]])
            parts.append(normalise(joint_tokens(visual, pixels).numpy()).astype(np.float16))
        return np.concatenate(parts)

    return cached(("tokens", model, [path.parts[-4:] for path in paths]), encode).astype(np.float32)


def calip_terms(tokens, text):
    """(3, n, k): the image against the text, the image against the attended text, and the reverse.

    CALIP's score is a weighted sum of the three. Equation 8 of MATeR's paper leaves out the patches.
    """
    vectors, places = tokens[:, 0], tokens[:, 1:]
    attention = SHARPNESS * places @ text.T  # (n, places, k)
    attended_text = softmax(attention.transpose(0, 2, 1)) @ places
    attended_places = softmax(attention) @ text
    attended_image = attended_places.mean(axis=1) + attended_places.max(axis=1)
    return np.stack(
        [vectors @ text.T, np.einsum("nd,nkd->nk", vectors, attended_text), attended_image @ text.T]
    )
