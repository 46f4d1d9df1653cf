"""Load a CLIP, SigLIP or DINOv2 checkpoint in Transformers' layout into open_clip's or timm's model."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import VisionTransformer
from torch.nn import functional
from transformers import AutoConfig

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints import vocabulary
from fewclip.export.checkpoints.files import Config, quiet, read_json, read_weights
from fewclip.export.checkpoints.layout import Checkpoint, ImageOnly
from fewclip.runtime.bundle.manifest import ImageRules

State = dict[str, torch.Tensor]
#: By the model's type, what its image processor does where the folder does not say.
_PREPROCESSING: dict[str, Config] = {
    "clip": {"image_mean": open_clip.OPENAI_DATASET_MEAN, "image_std": open_clip.OPENAI_DATASET_STD},
    "siglip": {"size": {}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "dinov2": {
        "size": 256,
        "crop_size": 224,
        "image_mean": IMAGENET_DEFAULT_MEAN,
        "image_std": IMAGENET_DEFAULT_STD,
    },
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
_DINOV2_BLOCK = {
    r"^dinov2\.": "",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def _read(folder: Path, query: str, key: str, value: str) -> State:
    """The weights, with each attention's three layers of these names joined as `qkv`."""
    state = read_weights(folder)
    for name in [name for name in state if f".{query}." in name]:
        parts = [state.pop(name.replace(query, part)) for part in (query, key, value)]
        state[name.replace(query, "qkv")] = torch.cat(parts)
    return state


def _renamed(state: State, rules: dict[str, str], old: str = "", new: str = "") -> State:
    """The weights whose names start with `old`, under `new` and the names that the rules give."""
    names = {name: name.removeprefix(old) for name in state if name.startswith(old)}
    for pattern, replacement in rules.items():
        names = {name: re.sub(pattern, replacement, so_far) for name, so_far in names.items()}
    return {new + renamed: state[name] for name, renamed in names.items()}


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
    vision, text = config["vision_config"], config["text_config"]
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
    if config["model_type"] == "clip":
        shape = {"image_size": vision["image_size"], "patch_size": vision["patch_size"]}
        vision_cfg = {**tower, **shape, "head_width": tower["width"] // heads}
        return open_clip.CustomTextCLIP(config["projection_dim"], vision_cfg, text_cfg, quick_gelu=quick)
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


def _load(model: Any, folder: Path, siglip: bool) -> Any:
    """With the weights under the names, and in the shapes, that open_clip and timm give them."""
    given = _read(folder, "q_proj", "k_proj", "v_proj")
    state: State = {key: given[key].reshape(()) for key in ("logit_scale", "logit_bias") if key in given}
    state |= _renamed(given, _OPEN_CLIP_BLOCK, "text_model.", "text.")
    if siglip:
        state |= _renamed(given, _TIMM_BLOCK, "vision_model.", "visual.trunk.")
        state["visual.trunk.pos_embed"] = state["visual.trunk.pos_embed"][None]
        for part in ("weight", "bias"):
            joined = state.pop(f"visual.trunk.attn_pool.attention.in_proj_{part}")
            state[f"visual.trunk.attn_pool.q.{part}"] = joined[: len(joined) // 3]
            state[f"visual.trunk.attn_pool.kv.{part}"] = joined[len(joined) // 3 :]
    else:
        state |= _renamed(given, _OPEN_CLIP_BLOCK, "vision_model.", "visual.")
        state["visual.proj"] = given["visual_projection.weight"].T
        state["text.text_projection"] = given["text_projection.weight"].T
        model.text.attn_mask = torch.full(model.text.attn_mask.shape, -torch.inf).triu(1)
    model.load_state_dict(state, assign=True)
    return model


def _build_dinov2(config: Config, size: int) -> Any:
    """The vector is the class token after the last norm."""
    if config["use_swiglu_ffn"] or config["hidden_act"] != "gelu":
        raise FewclipError("this DINOv2's MLPs have no plain GELU", "use dinov2-small, -base or -large")
    return VisionTransformer(
        img_size=size,
        patch_size=config["patch_size"],
        num_classes=0,
        embed_dim=config["hidden_size"],
        depth=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        mlp_ratio=config["mlp_ratio"],
        qkv_bias=config["qkv_bias"],
        init_values=1.0,
        norm_layer=partial(torch.nn.LayerNorm, eps=config["layer_norm_eps"]),
    )


def _load_dinov2(trunk: Any, folder: Path) -> ImageOnly:
    """The positions are resized to the trunk's grid, as Transformers resizes them for each image."""
    given = _renamed(_read(folder, "query", "key", "value"), _DINOV2_BLOCK)
    state = {key: value for key, value in given.items() if not key.startswith(("mask_token", "classifier."))}
    first, rest = state["pos_embed"][:, :1], state["pos_embed"][0, 1:]
    grid = torch.unflatten(rest, 0, (round(len(rest) ** 0.5), -1))
    resized = functional.interpolate(grid.permute(2, 0, 1)[None], trunk.patch_embed.grid_size, mode="bicubic")
    state["pos_embed"] = torch.cat([first, resized.flatten(2).mT], dim=1)
    trunk.load_state_dict(state, assign=True)
    trunk.register_buffer("trained_positions", grid)
    return ImageOnly(trunk)


def _preprocessing(folder: Path) -> Config:
    """The image processor's settings, from whichever file holds them."""
    if (folder / "preprocessor_config.json").is_file():
        return read_json(folder / "preprocessor_config.json")
    if (folder / "processor_config.json").is_file():
        return dict(read_json(folder / "processor_config.json")["image_processor"])
    return {}


def _image_rules(given: Config, size: int) -> ImageRules:
    """What an image processor with the `given` settings does for a tower of this size."""
    resize, normalise = given.get("size", size), given.get("do_normalize", True)
    return ImageRules(
        height=size,
        width=size,
        shortest_edge=resize if isinstance(resize, int) else resize.get("shortest_edge"),
        centre_rounding="down",
        interpolation={0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}[given.get("resample", 3)],
        mean=list(given["image_mean"]) if normalise else [0.0] * 3,
        std=list(given["image_std"]) if normalise else [1.0] * 3,
    )


def outline(folder: Path, config: Config) -> Checkpoint:
    """DINOv2 runs at its preprocessing's size, and the others at their own."""
    if (kind := config.get("model_type", "")) not in _PREPROCESSING:
        raise FewclipError(
            f"a model of type {kind!r} is not supported", "use a CLIP, SigLIP, DINOv2 or timm checkpoint"
        )
    with quiet():  # config.json leaves out whatever has its default value
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
    given = _PREPROCESSING[kind] | _preprocessing(folder)
    if kind == "dinov2":
        size = given["crop_size"] if isinstance(given["crop_size"], int) else given["crop_size"]["height"]
        with torch.device("meta"):
            trunk = _build_dinov2(config, size)
        return Checkpoint(
            ImageOnly(trunk), _image_rules(given, size), None, partial(_load_dinov2, trunk, folder)
        )
    with torch.device("meta"):
        model = _build(config)
    if kind == "siglip" or (folder / "tokenizer.json").is_file():
        words = vocabulary.from_transformers(model, folder)
    else:
        words = vocabulary.from_bpe_table(model)
    rules = _image_rules(given, model.visual.image_size[0])
    return Checkpoint(model, rules, words, partial(_load, model, folder, kind == "siglip"))
