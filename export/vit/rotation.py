"""Rewrite a ViT so that it computes the same vectors from values that int8 represents well.

A trained ViT keeps a few channels far larger than the rest, and one int8 scale cannot serve both kinds.
Rotating the residual stream spreads every channel over all of them. A layer norm's output then looks like
unit Gaussian noise whatever the image, so a constant scale fits it, with no calibration on photos.
"""

from dataclasses import replace

import numpy as np

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import AttentionPool, Block, Linear, Vit


def _orthogonal(size: int, rng: np.random.Generator) -> Array:
    """A random rotation that turns every axis into a vector of nearly equal entries."""
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    hartley = (np.cos(angles) + np.sin(angles)) / np.sqrt(size)
    rotation: Array = rng.choice([-1.0, 1.0], (size, 1)) * hartley
    return rotation


def _stream_rotation(width: int, rng: np.random.Generator) -> Array:
    """A layer norm commutes with a rotation that leaves (1, ..., 1) in place, so reflect that vector back."""
    rotation, ones = _orthogonal(width, rng), np.ones(width)
    normal = ones @ rotation - ones
    reflected: Array = rotation - np.outer(rotation @ normal, 2 * normal / (normal @ normal))
    return reflected.astype(np.float32)


def rotate(vit: Vit) -> Vit:
    rng = np.random.default_rng(0)
    width, heads = vit.stack.width, vit.stack.heads
    stream = _stream_rotation(width, rng)
    values = np.kron(np.eye(heads), _orthogonal(width // heads, rng)).astype(np.float32)

    def reads(layer: Linear) -> Linear:
        # A norm's output sums to zero, so a column's mean does nothing but take up range.
        return Linear(stream.T @ (layer.weight - layer.weight.mean(axis=0)), layer.bias)

    def writes(layer: Linear) -> Linear:
        return Linear(layer.weight @ stream, layer.bias @ stream)

    def rotated(block: Block) -> Block:
        # Attention weights sum to one, so the values' bias passes through them into the next layer's.
        q_k, v = np.split(block.qkv.weight, [2 * width], axis=1)
        qkv = Linear(np.hstack([q_k, v @ values]), np.pad(block.qkv.bias[: 2 * width], (0, width)))
        out = Linear(
            values.T @ block.out.weight, block.out.bias + block.qkv.bias[2 * width :] @ block.out.weight
        )
        return Block(reads(qkv), writes(out), reads(block.up), writes(block.down))

    head = vit.head
    if isinstance(head, AttentionPool):
        head = replace(head, scores=stream.T @ head.scores, value=reads(head.value))
    else:
        head = reads(head)
    vit = replace(vit, stack=replace(vit.stack, blocks=[rotated(b) for b in vit.stack.blocks]), head=head)
    if vit.entry is not None:
        return replace(vit, entry=writes(vit.entry))
    token = None if vit.class_token is None else vit.class_token @ stream
    trained = None if vit.trained_positions is None else vit.trained_positions @ stream
    embed, positions = vit.embed @ stream, vit.positions @ stream
    return replace(vit, embed=embed, positions=positions, class_token=token, trained_positions=trained)
