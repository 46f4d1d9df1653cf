"""Load a CLIP or SigLIP checkpoint in Transformers' layout into the matching open_clip model."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints import vocabulary
from fewclip.export.checkpoints.files import WEIGHTS, Config, read_json, read_weights
from fewclip.export.checkpoints.layout import Checkpoint, Outline
from fewclip.runtime.bundle.manifest import ImageRules

# config.json leaves out whatever has its default value.
_BASE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
_CLIP = {**_BASE, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_SIGLIP = {**_BASE, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_CLIP_TEXT = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
_DEFAULTS: dict[str, tuple[Config, Config]] = {
    "clip": (
        {**_CLIP, "image_size": 224, "patch_size": 32},
        {**_CLIP, **_CLIP_TEXT, "vocab_size": 49408, "max_position_embeddings": 77},
    ),
    "siglip": (
        {**_SIGLIP, "image_size": 224, "patch_size": 16},
        {**_SIGLIP, "vocab_size": 32000, "max_position_embeddings": 64},
    ),
}

_OPEN_CLIP_BLOCK = {
    r"encoder\.layers": "transformer.resblocks",
    r"layer_norm(\d)": r"ln_\1",
    r"self_attn\.qkv\.": "attn.in_proj_",
    r"self_attn\.out_proj": "attn.out_proj",
    r"mlp\.fc1": "mlp.c_fc",
    r"mlp\.fc2": "mlp.c_proj",
    r"embeddings\.position_embedding\.weight": "positional_embedding",
    r"embeddings\.patch_embedding": "conv1",
    r"embeddings\.": "",
    r"final_layer_norm": "ln_final",
    r"pre_layrnorm": "ln_pre",
    r"post_layernorm": "ln_post",
    r"^head\.": "text_projection.",
}
_TIMM_BLOCK = {
    r"encoder\.layers": "blocks",
    r"layer_norm(\d)": r"norm\1",
    r"self_attn\.": "attn.",
    r"(attention\.)?out_proj": "proj",
    r"embeddings\.position_embedding\.weight": "pos_embed",
    r"embeddings\.patch_embedding": "patch_embed.proj",
    r"(post_)?layernorm": "norm",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.": "attn_pool.",
}


def _tower(config: Config) -> Config:
    """What the two towers' configurations have in common, in open_clip's words."""
    activation = config["hidden_act"]
    if activation not in ("gelu", "quick_gelu", "gelu_pytorch_tanh", "gelu_new"):
        raise FewclipError(f"the activation {activation!r} is not supported", "use a checkpoint with a GELU")
    return {
        "width": config["hidden_size"],
        "layers": config["num_hidden_layers"],
        "mlp_ratio": (config["intermediate_size"] + 0.5) / config["hidden_size"],  # the product is truncated
        "norm_kwargs": {"eps": config["layer_norm_eps"]},
        "act_kwargs": None if activation in ("gelu", "quick_gelu") else {"approximate": "tanh"},
    }


def _build(config: Config) -> Any:
    """The open_clip model of the same shape, without the weights."""
    kind = config["model_type"]
    vision, text = (
        {**default, **(config.get(f"{side}_config") or {}), **(config.get(f"{side}_config_dict") or {})}
        for side, default in zip(("vision", "text"), _DEFAULTS[kind], strict=True)
    )
    text_cfg = {
        **_tower(text),
        "heads": text["num_attention_heads"],
        "context_length": text["max_position_embeddings"],
        "vocab_size": text["vocab_size"],
    }
    tower, heads = _tower(vision), vision["num_attention_heads"]
    quick = vision["hidden_act"] == "quick_gelu"
    if quick != (text["hidden_act"] == "quick_gelu"):
        raise FewclipError("only one of the towers uses QuickGELU", "use a checkpoint whose towers agree")
    if kind == "clip":
        shape = {"image_size": vision["image_size"], "patch_size": vision["patch_size"]}
        vision_cfg = {**tower, **shape, "head_width": tower["width"] // heads}
        return open_clip.CustomTextCLIP(
            config.get("projection_dim", 512), vision_cfg, text_cfg, quick_gelu=quick
        )
    vision_cfg = {
        "image_size": vision["image_size"],
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
        "timm_model_kwargs": {
            "img_size": vision["image_size"],
            "patch_size": vision["patch_size"],
            "embed_dim": tower["width"],
            "depth": tower["layers"],
            "num_heads": heads,
            "mlp_ratio": tower["mlp_ratio"],
            "act_layer": "quick_gelu" if quick else "gelu_tanh" if tower["act_kwargs"] else "gelu",
        },
    }
    text_cfg |= {"no_causal_mask": True, "proj_bias": True, "pool_type": "last"}
    return open_clip.CustomTextCLIP(tower["width"], vision_cfg, text_cfg, quick_gelu=quick, init_logit_bias=0)


def _rename(state: dict[str, torch.Tensor], siglip: bool) -> dict[str, torch.Tensor]:
    """The same weights under the names, and in the shapes, that open_clip and timm give them."""
    for key in [key for key in state if ".q_proj." in key]:
        parts = [state.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        state[key.replace("q_proj", "qkv")] = torch.cat(parts)
    renamed: dict[str, torch.Tensor] = {
        key: state[key].reshape(()) for key in ("logit_scale", "logit_bias") if key in state
    }
    vision = ("visual.trunk.", _TIMM_BLOCK) if siglip else ("visual.", _OPEN_CLIP_BLOCK)
    towers = {"text_model": ("text.", _OPEN_CLIP_BLOCK), "vision_model": vision}
    for key, value in state.items():
        tower, _, rest = key.partition(".")
        if tower in towers:
            prefix, rules = towers[tower]
            for pattern, replacement in rules.items():
                rest = re.sub(pattern, replacement, rest)
            renamed[prefix + rest] = value
    if not siglip:
        renamed["visual.proj"] = state["visual_projection.weight"].T
        renamed["text.text_projection"] = state["text_projection.weight"].T
        return renamed
    renamed["visual.trunk.pos_embed"] = renamed["visual.trunk.pos_embed"][None]
    for part in ("weight", "bias"):
        joined = renamed.pop(f"visual.trunk.attn_pool.attention.in_proj_{part}")
        renamed[f"visual.trunk.attn_pool.q.{part}"] = joined[: len(joined) // 3]
        renamed[f"visual.trunk.attn_pool.kv.{part}"] = joined[len(joined) // 3 :]
    return renamed


def _load(model: Any, folder: Path, siglip: bool) -> Any:
    model.load_state_dict(_rename(read_weights(folder), siglip), assign=True)
    if model.text.attn_mask is not None:
        model.text.attn_mask = torch.full(model.text.attn_mask.shape, -torch.inf).triu(1)
    return model


def outline(folder: Path, config: Config) -> Outline:
    """The preprocessing has the family's defaults for whatever the folder leaves out."""
    if (kind := config.get("model_type")) not in _DEFAULTS:
        raise FewclipError(
            f"a model of type {kind!r} is not supported", "use a CLIP, SigLIP, DINOv2 or timm checkpoint"
        )
    siglip = kind == "siglip"
    with torch.device("meta"):
        model = _build(config)
    if siglip or (folder / "tokenizer.json").is_file():
        words = vocabulary.from_transformers(model, folder)
    else:
        words = vocabulary.from_bpe_table(model)
    size = model.visual.image_size[0]
    defaults: Config = (
        {"size": {}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        if siglip
        else {
            "size": size,
            "image_mean": open_clip.OPENAI_DATASET_MEAN,
            "image_std": open_clip.OPENAI_DATASET_STD,
        }
    )
    empty = Checkpoint(model, image_rules(defaults | preprocessing(folder), size), words)
    return Outline(empty, partial(_load, model, folder, siglip), WEIGHTS)


def preprocessing(folder: Path) -> Config:
    """The image processor's settings, from whichever file holds them."""
    if (folder / "preprocessor_config.json").is_file():
        return read_json(folder / "preprocessor_config.json")
    if (folder / "processor_config.json").is_file():
        return dict(read_json(folder / "processor_config.json")["image_processor"])
    return {}


def image_rules(given: Config, size: int) -> ImageRules:
    """What an image processor with the `given` settings does for a tower of this size."""
    resize, normalise = given["size"], given.get("do_normalize", True)
    edge = resize if isinstance(resize, int) else resize.get("shortest_edge")
    return ImageRules(
        height=size,
        width=size,
        shortest_edge=edge,
        centre_rounding="down",
        interpolation={0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}[given.get("resample", 3)],
        mean=list(given["image_mean"]) if normalise else [0.0] * 3,
        std=list(given["image_std"]) if normalise else [1.0] * 3,
    )
