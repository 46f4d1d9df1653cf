"""A plain transformer tower as numpy arrays, read out of an open_clip model.

Graphs are written from these arrays and not traced, so that their shape can be tuned. Every layer norm's
gain and bias is folded into the matrix after it, which leaves norms that commute with a rotation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError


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


def gelu_kind(module: Any) -> str | None:
    """Tell the GELUs apart by what they compute: each library names them differently."""
    x = torch.linspace(-4, 4, 33)
    gelu = torch.nn.functional.gelu
    known = {"erf": gelu(x), "tanh": gelu(x, approximate="tanh"), "quick": x * torch.sigmoid(1.702 * x)}
    return next((name for name, y in known.items() if torch.allclose(module(x), y, atol=1e-6)), None)


def _has_only(block: Any, *layers: str) -> bool:
    """False for blocks with extras that the graphs lack, such as layer scale or normalised keys."""
    found = {name.removesuffix("weight").removesuffix("bias") for name, _ in block.named_parameters()}
    return found == set(layers)


def _open_clip_stack(transformer: Any) -> Stack | None:
    blocks = list(getattr(transformer, "resblocks", ()))
    layers = ("ln_1.", "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj.")
    if not blocks or not all(_has_only(b, *layers) for b in blocks):
        return None
    if not (activation := gelu_kind(blocks[0].mlp.gelu)):
        return None
    read = [
        Block(
            _linear(b.attn.in_proj_weight, b.attn.in_proj_bias, b.ln_1),
            _layer(b.attn.out_proj),
            _layer(b.mlp.c_fc, b.ln_2),
            _layer(b.mlp.c_proj),
        )
        for b in blocks
    ]
    return Stack(read, blocks[0].attn.num_heads, activation, blocks[0].ln_1.eps)


def _patch_matrix(convolution: Any) -> Array:
    return np.ascontiguousarray(_array(convolution.weight.permute(2, 3, 1, 0).flatten(0, 2)))


def _clip_vit(visual: Any) -> Vit | None:
    stack = _open_clip_stack(visual.transformer)
    if stack is None or visual.attn_pool is not None or visual.pool_type != "tok":
        return None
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


def _siglip_vit(visual: Any) -> Vit | None:
    trunk = visual.trunk
    pool = getattr(trunk, "attn_pool", None)
    layers = ("norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2.")
    if type(trunk).__name__ != "VisionTransformer" or pool is None or trunk.num_prefix_tokens:
        return None
    if list(visual.head.parameters()) or not all(_has_only(b, *layers) for b in trunk.blocks):
        return None
    first = trunk.blocks[0]
    if not (activation := gelu_kind(first.mlp.act)):
        return None
    blocks = [
        Block(_layer(b.attn.qkv, b.norm1), _layer(b.attn.proj), _layer(b.mlp.fc1, b.norm2), _layer(b.mlp.fc2))
        for b in trunk.blocks
    ]
    width, heads = trunk.embed_dim, pool.num_heads
    keys = _linear(pool.kv.weight[:width], None, trunk.norm).weight  # a key's bias cancels in the softmax
    query = _array(pool.q(pool.latent)).reshape(heads, -1) * pool.scale
    return Vit(
        patch=trunk.patch_embed.proj.kernel_size[0],
        embed=_patch_matrix(trunk.patch_embed.proj),
        positions=_array(trunk.pos_embed[0] + trunk.patch_embed.proj.bias),
        class_token=None,
        entry=None,
        stack=Stack(blocks, first.attn.num_heads, activation, first.norm1.eps),
        head=AttentionPool(
            scores=np.einsum("whd,hd->wh", keys.reshape(width, heads, -1), query),
            value=_linear(pool.kv.weight[width:], pool.kv.bias[width:], trunk.norm),
            out=_layer(pool.proj),
            up=_layer(pool.mlp.fc1, pool.norm),
            down=_layer(pool.mlp.fc2),
        ),
    )


@torch.no_grad()
def read_vit(model: Any) -> Vit | None:
    """The image tower if it is a plain CLIP or SigLIP ViT, or None: such a tower has to be traced."""
    if hasattr(model.visual, "trunk"):
        return _siglip_vit(model.visual)
    return _clip_vit(model.visual) if hasattr(model.visual, "transformer") else None


def text_module(model: Any) -> Any:
    return getattr(model, "text", model)


@torch.no_grad()
def read_text(model: Any) -> TextTower:
    text = text_module(model)
    stack = _open_clip_stack(getattr(text, "transformer", None))
    pooling = getattr(text, "pool_type", None) or getattr(text, "text_pool_type", None)
    causal = getattr(text, "attn_mask", None) is not None
    extras = getattr(text, "cls_emb", None) is not None or getattr(text, "use_pad_mask", False)
    if stack is None or extras or pooling not in (("argmax", "eos") if causal else ("last",)):
        raise FewclipError("this checkpoint's text tower is not supported", "use a CLIP or SigLIP checkpoint")
    projection = text.text_projection
    if isinstance(projection, torch.nn.Linear):
        head = _layer(projection, text.ln_final)
    else:
        head = _linear(torch.eye(stack.width) if projection is None else projection.T, None, text.ln_final)
    return TextTower(
        _array(text.token_embedding.weight), _array(text.positional_embedding), causal, stack, head
    )
