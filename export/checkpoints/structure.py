"""What kind of towers a model has. Nothing here reads a weight, so it works before they are downloaded."""

from typing import Any

import torch
from timm.layers import Mlp, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer

from fewclip.base.errors import FewclipError

_OPEN_CLIP_LAYERS = {"ln_1.", "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj."}
_TIMM_LAYERS = {"norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2."}
_LAYER_SCALES = {"ls1.gamma", "ls2.gamma"}


def gelu_kind(module: Any) -> str | None:
    """Tell the GELUs apart by what they compute: each library names them differently."""
    x = torch.linspace(-4, 4, 33)
    gelu = torch.nn.functional.gelu
    known = {"erf": gelu(x), "tanh": gelu(x, approximate="tanh"), "quick": x * torch.sigmoid(1.702 * x)}
    return next((name for name, y in known.items() if torch.allclose(module(x), y, atol=1e-6)), None)


def is_layer_norm(module: Any) -> bool:
    """With a gain and a bias, and not RMS."""
    return isinstance(module, torch.nn.LayerNorm) and module.bias is not None


def _layers(module: Any) -> set[str]:
    """The names of the parts that have weights, which show up extras such as normalised keys."""
    return {name.removesuffix("weight").removesuffix("bias") for name, _ in module.named_parameters()}


def _is_open_clip_stack(transformer: Any) -> bool:
    blocks = list(getattr(transformer, "resblocks", ()))
    return bool(blocks) and all(_layers(b) == _OPEN_CLIP_LAYERS and gelu_kind(b.mlp.gelu) for b in blocks)


def _is_timm_block(block: Any) -> bool:
    return (
        type(block) is Block
        and _layers(block) - _LAYER_SCALES == _TIMM_LAYERS
        and is_layer_norm(block.norm1)
        and type(block.mlp) is Mlp
        and gelu_kind(block.mlp.act) is not None
    )


def _is_timm_vit(trunk: Any) -> bool:
    return (
        type(trunk) is VisionTransformer
        and type(trunk.patch_embed) is PatchEmbed
        and trunk.pos_embed is not None
        and (trunk.global_pool, trunk.num_prefix_tokens) in (("token", 1), ("map", 0))
        and is_layer_norm(trunk.norm)
        and not any(map(_layers, (trunk.patch_embed.norm, trunk.fc_norm, trunk.head)))
        and all(map(_is_timm_block, trunk.blocks))
    )


def is_plain_vit(model: Any) -> bool:
    """Whether the image tower is a ViT that pools by its class token, or by SigLIP's attention."""
    visual = model.visual
    if hasattr(visual, "trunk"):
        return _is_timm_vit(visual.trunk) and not _layers(visual.head)
    plain = _is_open_clip_stack(getattr(visual, "transformer", None))
    return plain and visual.attn_pool is None and visual.pool_type == "tok"


def text_module(model: Any) -> Any:
    """open_clip keeps the text tower's parts in the model itself, or one level down."""
    return getattr(model, "text", model)


def is_causal(model: Any) -> bool:
    """Whether a token of a text sees only those before it."""
    return getattr(text_module(model), "attn_mask", None) is not None


def pools_at_end(model: Any) -> bool:
    """Whether a text's vector is read at its end token, and not at the last position."""
    return _text_pooling(model) in ("argmax", "eos")


def _text_pooling(model: Any) -> str | None:
    text = text_module(model)
    return getattr(text, "pool_type", None) or getattr(text, "text_pool_type", None)


def unsupported_text() -> FewclipError:
    """The error for a text tower that the text graphs cannot express."""
    return FewclipError(
        "this checkpoint's text tower is not supported", "use a CLIP, SigLIP or MobileCLIP checkpoint"
    )


def check_text_tower(model: Any) -> None:
    """Refuse a text tower that the text graphs cannot express."""
    text = text_module(model)
    extras = getattr(text, "cls_emb", None) is not None or getattr(text, "use_pad_mask", False)
    pooled = pools_at_end(model) or (_text_pooling(model) == "last" and not is_causal(model))
    if extras or not pooled or not _is_open_clip_stack(getattr(text, "transformer", None)):
        raise unsupported_text()
