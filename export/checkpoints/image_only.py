"""Checkpoints without a text tower: timm's image models, and DINOv2 in Transformers' layout."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, resolve_model_data_config
from timm.models import VisionTransformer
from torch.nn import functional

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints import transformers_layout
from fewclip.export.checkpoints.files import WEIGHTS, Config, read_weights
from fewclip.export.checkpoints.layout import Checkpoint, Outline, check_resizing
from fewclip.runtime.bundle.manifest import ImageRules

# Each file leaves out whatever has its default value.
_DINOV2 = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "mlp_ratio": 4,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "patch_size": 14,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
}
_DINOV2_PREPROCESSING = {
    "size": {"shortest_edge": 256},
    "crop_size": 224,
    "image_mean": IMAGENET_DEFAULT_MEAN,
    "image_std": IMAGENET_DEFAULT_STD,
}
_TIMM_NAMES = {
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


class ImageOnly(torch.nn.Module):
    """A timm model without its classifier, in the shape of an open_clip model."""

    def __init__(self, trunk: Any) -> None:
        super().__init__()
        self.visual = torch.nn.Sequential()
        self.visual.add_module("trunk", trunk)
        self.visual.add_module("head", torch.nn.Identity())
        self.logit_scale, self.logit_bias = torch.zeros(()), None  # there are no texts to score

    def encode_image(self, images: torch.Tensor, normalize: bool = False) -> torch.Tensor:
        """(n, 3, height, width) normalised images give (n, d) vectors."""
        vectors: torch.Tensor = self.visual(images)
        return functional.normalize(vectors, dim=-1) if normalize else vectors


def outline_timm(folder: Path, config: Config) -> Outline:
    """The vector is what the model's classifier reads."""
    if not timm.is_model(config["architecture"]):
        raise FewclipError(
            f"timm {timm.__version__} has no architecture {config['architecture']!r}", "upgrade timm"
        )
    create = partial(timm.create_model, f"local-dir:{folder}", num_classes=0)
    with torch.device("meta"):
        trunk = create()
    given = resolve_model_data_config(trunk)
    channels, height, width = given["input_size"]
    if channels != 3:
        raise FewclipError(f"this model takes {channels} colour channels", "use a model for RGB images")
    check_resizing(given["crop_mode"], height, width)
    resized = [int(side / given["crop_pct"]) for side in (width, height)]
    edge, squashed = (None, resized) if given["crop_mode"] == "squash" else (resized[1], None)
    mean, std = list(given["mean"]), list(given["std"])
    rules = ImageRules(height, width, edge, "even", given["interpolation"], mean, std)
    empty = Checkpoint(
        ImageOnly(trunk), replace(rules, squashed_to=squashed if given["crop_pct"] < 1 else None)
    )
    return Outline(empty, lambda: ImageOnly(create(pretrained=True)), WEIGHTS)


def _timm_state(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """DINOv2's weights under timm's names, less what only training or a classifier uses."""
    for key in [key for key in state if ".query." in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in _TIMM_NAMES.items():
            key = re.sub(pattern, replacement, key)
        if not key.startswith(("mask_token", "classifier.")):
            renamed[key] = value
    return renamed


def _load_dinov2(trunk: Any, folder: Path) -> ImageOnly:
    """The positions are resized to the trunk's grid, as Transformers resizes them for each image."""
    state = _timm_state(read_weights(folder))
    first, rest = state["pos_embed"][:, :1], state["pos_embed"][0, 1:]
    grid = torch.unflatten(rest, 0, (round(len(rest) ** 0.5), -1))
    resized = functional.interpolate(grid.permute(2, 0, 1)[None], trunk.patch_embed.grid_size, mode="bicubic")
    state["pos_embed"] = torch.cat([first, resized.flatten(2).mT], dim=1)
    trunk.load_state_dict(state, assign=True)
    trunk.register_buffer("trained_positions", grid)
    return ImageOnly(trunk)


def outline_dinov2(folder: Path, config: Config) -> Outline:
    """DINOv2 at its preprocessing's size. The vector is the class token after the last norm."""
    config = {**_DINOV2, **config}
    if config["use_swiglu_ffn"] or config["hidden_act"] != "gelu":
        raise FewclipError("this DINOv2's MLPs have no plain GELU", "use dinov2-small, -base or -large")
    given = _DINOV2_PREPROCESSING | transformers_layout.preprocessing(folder)
    size = given["crop_size"] if isinstance(given["crop_size"], int) else given["crop_size"]["height"]
    with torch.device("meta"):
        trunk = VisionTransformer(
            img_size=size,
            patch_size=config["patch_size"],
            num_classes=0,
            embed_dim=config["hidden_size"],
            depth=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            mlp_ratio=config["mlp_ratio"],
            qkv_bias=config["qkv_bias"],
            init_values=1.0,
        )
    for module in trunk.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.eps = config["layer_norm_eps"]
    empty = Checkpoint(ImageOnly(trunk), transformers_layout.image_rules(given, size))
    return Outline(empty, partial(_load_dinov2, trunk, folder), WEIGHTS)
