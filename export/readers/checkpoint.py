"""Find a checkpoint by its hub id, folder or `ARCH:WEIGHTS`, and open it as an open_clip model."""

import contextlib
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import huggingface_hub
import open_clip
from huggingface_hub.utils.tqdm import disable_progress_bars
from tokenizers import Tokenizer

from fewclip.base.errors import FewclipError, first_line, warn
from fewclip.export.readers import transformers_layout, vocabulary
from fewclip.export.readers.transformers_layout import Config, read_json
from fewclip.export.readers.weights import text_module
from fewclip.runtime.towers.manifest import ImageRules, TextRules

_OPEN_CLIP_CONFIG = "open_clip_config.json"


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    image: ImageRules
    tokenizer: Tokenizer
    text: TextRules
    source: str = ""  # a hub id, or a name without the path of this computer
    revision: str | None = None


def _download(repository: str, pattern: str, revision: str | None = None, bars: bool = False) -> Path:
    try:
        with contextlib.nullcontext() if bars else disable_progress_bars():
            folder = huggingface_hub.snapshot_download(repository, allow_patterns=pattern, revision=revision)
        return Path(folder)
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise FewclipError(
            f"{repository} is no folder here and cannot be fetched from the hub ({first_line(error)})",
            "check the name and the network, or give a downloaded folder",
        ) from error


def _fetch(repository: str) -> Path:
    """Many repositories hold the same weights in several formats; fetch only one."""
    folder = _download(repository, "*.json")
    if (folder / _OPEN_CLIP_CONFIG).is_file():
        choices = ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"]
    elif (folder / "config.json").is_file():
        transformers_layout.check_supported(read_json(folder / "config.json"))
        choices = ["model*.safetensors", "pytorch_model*.bin"]
    else:
        choices = []
    for pattern in choices:
        whole = (
            folder / pattern.replace("*", "")
        ).is_file()  # of shards, only the hub knows if one is missing
        if whole or any(_download(repository, pattern, folder.name, bars=True).glob(pattern)):
            break
    return folder


def _is_causal(model: Any) -> bool:
    return getattr(text_module(model), "attn_mask", None) is not None


def _from_transformers(folder: Path) -> Checkpoint:
    config = read_json(folder / "config.json")
    model = transformers_layout.load_model(folder, config)
    context, causal = model.context_length, _is_causal(model)
    if causal and not (folder / "tokenizer.json").is_file():
        tokenizer, text = vocabulary.from_bpe_table(context, causal, vocabulary.OPEN_CLIP_CLEANING["lower"])
    else:
        tokenizer, text = vocabulary.from_folder(folder, context, causal, None)
    image = transformers_layout.image_rules(folder, config, model.visual.image_size[0])
    return Checkpoint(model, image, tokenizer, text)


def _from_open_clip(model: Any, config: Config, folder: Path | None) -> Checkpoint:
    given = open_clip.get_model_preprocess_cfg(model)
    height, width = (given["size"],) * 2 if isinstance(given["size"], int) else given["size"]
    squash = given["resize_mode"] == "squash"
    if not squash and (given["resize_mode"] != "shortest" or height != width):
        raise FewclipError(
            f"resizing by {given['resize_mode']!r} to {width}x{height} is not supported",
            "use a checkpoint that squashes, or crops to a square",
        )
    interpolation = "bilinear" if given["interpolation"] == "bilinear" else "bicubic"
    mean, std = list(given["mean"]), list(given["std"])
    image = ImageRules(height, width, None if squash else height, "even", interpolation, mean, std)

    text_cfg = config["text_cfg"]
    cleaning = vocabulary.OPEN_CLIP_CLEANING[(text_cfg.get("tokenizer_kwargs") or {}).get("clean", "lower")]
    if name := text_cfg.get("hf_tokenizer_name"):
        if folder is None or not (folder / "tokenizer.json").is_file():
            folder = _download(name, "tokenizer*.json")
        tokenizer, text = vocabulary.from_folder(folder, model.context_length, _is_causal(model), cleaning)
    else:
        tokenizer, text = vocabulary.from_bpe_table(model.context_length, _is_causal(model), cleaning)
    return Checkpoint(model, image, tokenizer, text)


def _from_folder(folder: Path) -> Checkpoint:
    if (folder / _OPEN_CLIP_CONFIG).is_file():
        model = open_clip.create_model(f"local-dir:{folder}", require_pretrained=True)
        return _from_open_clip(model, read_json(folder / _OPEN_CLIP_CONFIG)["model_cfg"], folder)
    if (folder / "config.json").is_file():
        return _from_transformers(folder)
    raise FewclipError(
        f"{folder} has neither {_OPEN_CLIP_CONFIG} nor config.json", "give a checkpoint's folder"
    )


def _is_torchscript(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _from_architecture(architecture: str, weights: str) -> Checkpoint:
    config = open_clip.get_model_config(architecture)
    if config is None:
        raise FewclipError(f"open_clip has no architecture {architecture!r}", "see open_clip.list_models()")
    tag = open_clip.get_pretrained_cfg(architecture, weights)
    if not tag and not Path(weights).is_file():
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise FewclipError(
            f"{weights!r} is neither a file nor a tag of {architecture}", f"its tags are: {tags}"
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
    known = [
        open_clip.get_pretrained_cfg(architecture, t)
        for t in open_clip.list_pretrained_tags_by_model(architecture)
    ]
    keys = () if tag or not known else ("mean", "std", "interpolation", "resize_mode")
    agreed = {key: known[0].get(key) for key in keys if all(k.get(key) == known[0].get(key) for k in known)}
    model = open_clip.create_model(
        architecture, weights, force_quick_gelu=quick, force_preprocess_cfg=agreed, require_pretrained=True
    )
    return replace(_from_open_clip(model, config, None), source=f"{architecture}:{Path(weights).name}")


def _check_sound(checkpoint: Checkpoint, name: str) -> None:
    for key, weight in checkpoint.model.named_parameters():
        if not weight.isfinite().all():
            raise FewclipError(f"{name} has NaN or infinity in {key}", "use a sound checkpoint")
    words, rows = checkpoint.tokenizer.get_vocab_size(), checkpoint.model.vocab_size
    if words > rows:
        raise FewclipError(
            f"{name} has embeddings for {rows} tokens and a tokenizer of {words}",
            "give it its own tokenizer.json",
        )


def open_checkpoint(name: str) -> Checkpoint:
    try:
        if Path(name).is_dir():
            checkpoint = replace(_from_folder(Path(name)), source=Path(name).resolve().name)
        elif Path(name).is_file():
            raise FewclipError(
                f"{name} is one file", f"give its folder, or its architecture too: ARCH:{name}"
            )
        elif ":" in name and not name.startswith("hf-hub:"):
            checkpoint = _from_architecture(*name.split(":", 1))
        else:
            folder = _fetch(name.removeprefix("hf-hub:"))
            checkpoint = replace(_from_folder(folder), source=name, revision=folder.name)
    except FewclipError:
        raise
    except Exception as error:  # torch, timm, safetensors and open_clip each fail in their own way
        raise FewclipError(
            f"cannot open the checkpoint {name} ({first_line(error)})",
            "check that it is a whole CLIP or SigLIP checkpoint, and that it can be reached",
        ) from error
    _check_sound(checkpoint, name)
    checkpoint.model.eval().requires_grad_(False)
    return checkpoint
