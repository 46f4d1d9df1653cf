"""A plain transformer tower as numpy arrays, read out of an open_clip model.

Graphs are written from these arrays and not traced, so that their shape can be tuned. Every layer norm's
gain and bias is folded into the matrix after it, which leaves norms that commute with a rotation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.structure import (
    gelu_kind,
    is_causal,
    is_layer_norm,
    is_plain_vit,
    text_module,
)


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Array  # (inputs, outputs)
    bias: Array


@dataclass(frozen=True)
class Block:
    qkv: Linear
    out: Linear
    up: Linear
    down: Linear


@dataclass(frozen=True)
class Stack:
    blocks: list[Block]
    heads: int
    activation: str  # "erf", "tanh" or "quick": the three GELUs
    epsilon: float

    @property
    def width(self) -> int:
        return len(self.blocks[0].qkv.weight)


@dataclass(frozen=True)
class AttentionPool:
    """SigLIP's head. Its one query is a constant, so the query and the keys fold into `scores`."""

    scores: Array  # (width, heads)
    value: Linear
    out: Linear
    up: Linear
    down: Linear


@dataclass(frozen=True)
class Vit:
    patch: int
    embed: Array  # (patch * patch * 3, width), for patches in row, column, colour order
    positions: Array  # (patches, width), with the embedding's bias
    class_token: Array | None
    entry: Linear | None  # CLIP normalises once before the blocks; this map follows that norm
    stack: Stack
    head: AttentionPool | Linear  # a Linear reads the class token
    # (rows, columns, width), as `positions`, where those are a bicubic resizing of a grid of another size
    trained_positions: Array | None = None


@dataclass(frozen=True)
class TextTower:
    tokens: Array
    positions: Array
    causal: bool
    stack: Stack
    head: Linear


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().float().numpy()


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, after: Any = None) -> Linear:
    """A torch layer of shape (outputs, inputs), with the layer norm that it comes `after` folded in."""
    bias = torch.zeros(len(weight)) if bias is None else bias
    if after is not None:
        weight, bias = weight * after.weight, bias + weight @ after.bias
    return Linear(np.ascontiguousarray(_array(weight).T), _array(bias))


def _layer(layer: Any, after: Any = None) -> Linear:
    return _linear(layer.weight, layer.bias, after)


def _open_clip_stack(blocks: Any) -> Stack:
    read = [
        Block(
            _linear(b.attn.in_proj_weight, b.attn.in_proj_bias, b.ln_1),
            _layer(b.attn.out_proj),
            _layer(b.mlp.c_fc, b.ln_2),
            _layer(b.mlp.c_proj),
        )
        for b in blocks
    ]
    return Stack(read, blocks[0].attn.num_heads, str(gelu_kind(blocks[0].mlp.gelu)), blocks[0].ln_1.eps)


def _patch_matrix(convolution: Any) -> Array:
    return np.ascontiguousarray(_array(convolution.weight.permute(2, 3, 1, 0).flatten(0, 2)))


def _clip_vit(visual: Any) -> Vit:
    stack = _open_clip_stack(visual.transformer.resblocks)
    has_entry = hasattr(visual.ln_pre, "weight")
    return Vit(
        patch=visual.conv1.kernel_size[0],
        embed=_patch_matrix(visual.conv1),
        positions=_array(visual.positional_embedding[1:]),
        class_token=_array(visual.class_embedding + visual.positional_embedding[0]),
        entry=_linear(torch.eye(stack.width), None, visual.ln_pre) if has_entry else None,
        stack=stack,
        head=_linear(visual.proj.T, None, visual.ln_post),
    )


def _scaled(layer: Any, scale: Any) -> Linear:
    """A layer with the layer scale that follows it, if there is one, folded in."""
    plain = _layer(layer)
    gain = _array(scale.gamma) if hasattr(scale, "gamma") else np.float32(1)
    return Linear(plain.weight * gain, plain.bias * gain)


def _timm_stack(blocks: Any) -> Stack:
    read = [
        Block(
            _layer(b.attn.qkv, b.norm1),
            _scaled(b.attn.proj, b.ls1),
            _layer(b.mlp.fc1, b.norm2),
            _scaled(b.mlp.fc2, b.ls2),
        )
        for b in blocks
    ]
    return Stack(read, blocks[0].attn.num_heads, str(gelu_kind(blocks[0].mlp.act)), blocks[0].norm1.eps)


def _timm_head(trunk: Any) -> AttentionPool | Linear:
    """SigLIP's attention pool, or the normed class token."""
    width, pool = trunk.embed_dim, trunk.attn_pool
    if pool is None:
        return _linear(torch.eye(width), None, trunk.norm)
    keys = _linear(pool.kv.weight[:width], None, trunk.norm).weight  # a key's bias cancels in the softmax
    query = _array(pool.q(pool.latent)).reshape(pool.num_heads, -1) * pool.scale
    return AttentionPool(
        scores=np.einsum("whd,hd->wh", keys.reshape(width, pool.num_heads, -1), query),
        value=_linear(pool.kv.weight[width:], pool.kv.bias[width:], trunk.norm),
        out=_layer(pool.proj),
        up=_layer(pool.mlp.fc1, pool.norm),
        down=_layer(pool.mlp.fc2),
    )


def _timm_vit(trunk: Any) -> Vit:
    """SigLIP, DINOv2, and the other models that timm builds as a plain VisionTransformer."""
    embed, stack = trunk.patch_embed, _timm_stack(trunk.blocks)
    bias = 0 if embed.proj.bias is None else embed.proj.bias
    positions, token = trunk.pos_embed[0], trunk.cls_token
    if token is not None and not trunk.no_embed_class:
        positions, token = positions[1:], token + positions[0]
    trained, has_entry = getattr(trunk, "trained_positions", None), is_layer_norm(trunk.norm_pre)
    return Vit(
        patch=embed.proj.kernel_size[0],
        embed=_patch_matrix(embed.proj),
        positions=_array(positions + bias),
        class_token=None if token is None else _array(token.flatten()),
        entry=_linear(torch.eye(stack.width), None, trunk.norm_pre) if has_entry else None,
        stack=stack,
        head=_timm_head(trunk),
        trained_positions=None if trained is None else _array(trained + bias),
    )


@torch.no_grad()
def read_vit(model: Any) -> Vit | None:
    """The image tower if it is a plain ViT, or None: such a tower has to be traced."""
    if not is_plain_vit(model):
        return None
    return _timm_vit(model.visual.trunk) if hasattr(model.visual, "trunk") else _clip_vit(model.visual)


@torch.no_grad()
def read_text(model: Any) -> TextTower:
    """The text tower of a checkpoint that has one."""
    text, causal = text_module(model), is_causal(model)
    stack = _open_clip_stack(text.transformer.resblocks)
    projection = text.text_projection
    if isinstance(projection, torch.nn.Linear):
        head = _layer(projection, text.ln_final)
    else:
        head = _linear(torch.eye(stack.width) if projection is None else projection.T, None, text.ln_final)
    return TextTower(
        _array(text.token_embedding.weight), _array(text.positional_embedding), causal, stack, head
    )
