"""A plain ViT's image graphs in any precision, and what they have to give."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.layout import Checkpoint
from fewclip.export.checkpoints.weights import Vit
from fewclip.export.image_files import ImageGraphs
from fewclip.export.parity import Say, compare
from fewclip.export.probes import normalised
from fewclip.export.vit.int8_graph import Int8VitGraph
from fewclip.export.vit.quantisation import quantise_vit
from fewclip.export.vit.rotation import rotate
from fewclip.export.vit.token_merge import merge_schedule
from fewclip.export.vit.vit_graph import VitGraph
from fewclip.export.vit.vit_torch import middle_features
from fewclip.runtime.bundle.manifest import ImageRules, PatchRules

# Places in a tower, in twelfths of its depth.
_POOLED = (4, 6, 8, 10)
_PATCH_LAYERS = (3, 6, 9)  # the last blocks of most towers have lost where things are
_COARSE_PATCH = 32  # pixels, from which a tower's own size leaves too few patches to place a defect


def _blocks_at(twelfths: tuple[int, ...], blocks: int) -> list[int]:
    return sorted({max(1, blocks * place // 12) for place in twelfths})


def _patch_plan(vit: Vit, rules: ImageRules) -> tuple[list[int], PatchRules]:
    """The blocks that give the patches, and their rules.

    DINOv2 was trained patch by patch, and on larger images than it classifies. So it gains from detail, and
    its last block is its best, with no centring.
    """
    blocks, dense = len(vit.stack.blocks), vit.trained_positions is not None
    layers = [blocks] if dense else _blocks_at(_PATCH_LAYERS, blocks)
    doubled = dense or vit.patch >= _COARSE_PATCH
    side = max(rules.height, rules.width) // vit.patch * vit.patch * (2 if doubled else 1)
    patches = PatchRules(vit.patch, vit.patch, side, [vit.stack.width] * len(layers), reference=[])
    return layers, replace(patches, centring=0.0) if dense else patches


def _graph_maker(
    vit: Vit, rules: ImageRules, precision: str, merges: dict[int, int], say: Say
) -> Callable[[], VitGraph]:
    if precision != "int8":
        return partial(VitGraph, vit, rules, half=precision == "fp16")
    say("tuning int8 on synthetic images")
    plan = quantise_vit(vit, rules, merges)
    spared = [
        f"{'part of ' * (layer in plan.halves)}block {index} {name}"
        for index, block in enumerate(vit.stack.blocks)
        for name, layer in (("out", block.out), ("down", block.down))
        if layer not in plan.layers
    ]
    say(f"too sensitive for int8, kept in fp32: {', '.join(spared) or 'nothing'}")
    return partial(Int8VitGraph, vit, rules, plan)


def vit_graphs(
    checkpoint: Checkpoint, vit: Vit, precision: str, fast: bool, probes: Array, say: Say
) -> ImageGraphs:
    """Every precision takes the rotation that int8 needs, so that all give the same middle features."""
    rules, vit, blocks = checkpoint.image, rotate(vit), len(vit.stack.blocks)
    merges = merge_schedule(blocks, len(vit.positions)) if fast else {}
    layers, patch_rules = _patch_plan(vit, rules)
    new_graph = _graph_maker(vit, rules, precision, merges, say)
    whole, patches = new_graph(), new_graph()
    pooled = whole.add_tower(merges, _blocks_at(_POOLED, blocks))
    patches.add_patches(layers)

    images = normalised(probes, rules)
    theirs = checkpoint.model.encode_image(images, normalize=True).numpy()
    vectors, tokens, groups = middle_features(vit, images, {})
    if fast:
        compare("image tower before merging", "fp32", vectors, theirs, say)
        theirs, _, groups = middle_features(vit, images, merges)
    expected = {
        "vectors": theirs,
        "patches": np.dstack([tokens[i][:, -len(vit.positions) :] for i in layers]),
    }
    if pooled:
        expected["pooled"] = np.hstack([groups[group.block] for group in pooled])
    return ImageGraphs(precision, whole, blocks, pooled, (patches, patch_rules), expected)
