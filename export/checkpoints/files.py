"""A checkpoint's files: fetched from the hub, and read without other libraries' chatter."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors.torch import load_file

from fewclip.base.errors import FewclipError, first_line

Config = dict[str, Any]
SMALL_FILES = ["*.json", "*.model", "merges.txt", "vocab.txt"]  # its configuration and its tokenizer
#: The weights that lie beside a config.json, best format first.
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """torch's exporter and Transformers warn and log about their own workings."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def download(
    repository: str, pattern: str | list[str], revision: str | None = None, bars: bool = False
) -> Path:
    """The folder, named after its revision, that now holds the repository's matching files."""
    try:
        with contextlib.nullcontext() if bars else disable_progress_bars():
            folder = huggingface_hub.snapshot_download(repository, allow_patterns=pattern, revision=revision)
        return Path(folder)
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise FewclipError(
            f"{repository} is no folder here and cannot be fetched from the hub ({first_line(error)})",
            "check the name and the network, or give a downloaded folder",
        ) from error


def download_weights(repository: str, folder: Path, patterns: Sequence[str]) -> None:
    """Many repositories hold the same weights in several formats; fetch only the first that is there."""
    for pattern in patterns:
        # Of shards, only the hub knows if one is missing.
        whole = (folder / pattern.replace("*", "")).is_file()
        if whole or any(download(repository, pattern, folder.name, bars=True).glob(pattern)):
            return


def read_json(path: Path) -> Config:
    """One of a checkpoint's configuration files."""
    config: Config = json.loads(path.read_bytes())
    return config


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    """Every shard's tensors, in float32."""
    state: dict[str, torch.Tensor] = {}
    for path in sorted(folder.glob(WEIGHTS[0])):
        state |= load_file(path)
    for path in [] if state else sorted(folder.glob(WEIGHTS[1])):
        state |= torch.load(path, map_location="cpu", weights_only=True)
    if not state:
        raise FewclipError(
            f"{folder} has no model.safetensors or pytorch_model.bin", "download the weights too"
        )
    return {key: value.float() for key, value in state.items() if not key.endswith("position_ids")}
