"""Checkpoints in open_clip's layout: a folder with its configuration, or an architecture with weights."""

import zipfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, merge_preprocess_dict

from fewclip.base.errors import FewclipError, warn
from fewclip.export.checkpoints import vocabulary
from fewclip.export.checkpoints.files import Config, read_json
from fewclip.export.checkpoints.layout import Checkpoint, check_resizing
from fewclip.export.checkpoints.structure import check_text_tower, unsupported_text
from fewclip.runtime.bundle.manifest import ImageRules

CONFIG = "open_clip_config.json"
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


def _image_rules(preprocessing: Config, size: int | tuple[int, int]) -> ImageRules:
    given = merge_preprocess_dict(asdict(PreprocessCfg()), preprocessing)
    height, width = (size, size) if isinstance(size, int) else size
    check_resizing(given["resize_mode"], height, width)
    edge = None if given["resize_mode"] == "squash" else height
    interpolation = "bilinear" if given["interpolation"] == "bilinear" else "bicubic"
    return ImageRules(height, width, edge, "even", interpolation, list(given["mean"]), list(given["std"]))


def _outline(
    config: Config, preprocessing: Config, folder: Path | None, load: Callable[[], Any]
) -> Checkpoint:
    text_cfg = config.get("text_cfg")
    if not text_cfg or text_cfg.get("hf_model_name"):
        raise unsupported_text()
    with torch.device("meta"):
        model = open_clip.CustomTextCLIP(config["embed_dim"], config["vision_cfg"], text_cfg)
    check_text_tower(model)
    image = _image_rules(preprocessing, model.visual.image_size)
    return Checkpoint(model, image, vocabulary.from_open_clip(model, text_cfg, folder), load, _WEIGHTS)


def outline_folder(folder: Path) -> Checkpoint:
    """A folder that holds `CONFIG`."""
    config = read_json(folder / CONFIG)
    load = partial(open_clip.create_model, f"local-dir:{folder}", require_pretrained=True)
    return _outline(config["model_cfg"], config.get("preprocess_cfg", {}), folder, load)


def _is_torchscript(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def outline_architecture(architecture: str, weights: str) -> Checkpoint:
    """One of open_clip's architectures, with one of its tags or a file."""
    config = open_clip.get_model_config(architecture)
    if config is None:
        raise FewclipError(f"open_clip has no architecture {architecture!r}", "see open_clip.list_models()")
    tag = open_clip.get_pretrained_cfg(architecture, weights)
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tag and not Path(weights).is_file():
        raise FewclipError(
            f"{weights!r} is neither a file nor a tag of {architecture}",
            f"its tags are: {', '.join(tags) or 'none'}",
        )
    if not tag and _is_torchscript(weights):
        raise FewclipError(
            f"{weights} is a TorchScript program, as OpenAI's own downloads are, and not plain weights",
            f"export {architecture}:openai instead",
        )
    # With plain GELU, OpenAI's weights give wrong vectors that still pass every parity check.
    quick = bool(tag.get("quick_gelu"))
    if not tag and open_clip.get_model_config(f"{architecture}-quickgelu"):
        warn(
            f"reading {weights} with plain GELU; weights from OpenAI need {architecture}-quickgelu:{weights}"
        )
    # A file says nothing of its preprocessing. Where all of the architecture's tags agree, theirs is right.
    known = [open_clip.get_pretrained_cfg(architecture, each) for each in tags]
    keys = () if tag or not known else ("mean", "std", "interpolation", "resize_mode")
    agreed = {key: known[0].get(key) for key in keys if all(k.get(key) == known[0].get(key) for k in known)}
    load = partial(
        open_clip.create_model, architecture, weights, force_quick_gelu=quick, require_pretrained=True
    )
    return replace(_outline(config, tag or agreed, None, load), source=f"{architecture}:{Path(weights).name}")
