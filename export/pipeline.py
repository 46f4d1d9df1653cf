"""A checkpoint in, a checked encoder folder out."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors.numpy import save_file

from fewclip.base.errors import warn
from fewclip.export import parity
from fewclip.export.checkpoints.checkpoint import open_checkpoint
from fewclip.export.checkpoints.layout import Checkpoint
from fewclip.export.checkpoints.structure import gelu_kind
from fewclip.export.checkpoints.weights import read_text, read_vit
from fewclip.export.convnet.traced_tower import traced_graphs
from fewclip.export.graph import save_graphs
from fewclip.export.image_files import write_image_files
from fewclip.export.parity import Say
from fewclip.export.probes import BACKGROUND_PROMPTS, probe_images
from fewclip.export.text.text_graph import text_graphs
from fewclip.export.vit.vit_tower import vit_graphs
from fewclip.runtime.bundle import folder_store
from fewclip.runtime.bundle import manifest as names
from fewclip.runtime.bundle.manifest import Manifest
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.preprocess import reference_pixels
from fewclip.runtime.encoder.text_tower import TextTower

_CHECKING_PROBES = 6


def _write_text(checkpoint: Checkpoint, folder: Path, say: Say) -> None:
    """Write and check the text files, if the model has text."""
    if (words := checkpoint.vocabulary) is None:
        return
    weights = read_text(checkpoint.model)
    graphs = dict(zip((names.TEXT_GRAPH, names.GRADIENT_GRAPH), text_graphs(weights), strict=True))
    save_graphs(graphs, folder, lambda _: names.TEXT_WEIGHTS)
    save_file({"tokens": weights.tokens}, folder / names.TOKEN_TABLE)
    words.tokenizer.save(str(folder / names.TOKENIZER), pretty=False)
    tower = TextTower(lambda *_: folder, words.rules, "cpu", sessions.allowed_cpus())
    parity.check_text(checkpoint.model, tower, words, say)
    background = tower.forward([tower.embed(prompt) for prompt in BACKGROUND_PROMPTS])
    save_file({"vectors": background}, folder / names.BACKGROUND)


def _write_image(
    checkpoint: Checkpoint, folder: Path, precision: str, fast: bool, say: Say
) -> dict[str, Any]:
    """Write and check the image graphs, and return what the manifest says of them."""
    rules = checkpoint.image
    probes = probe_images(_CHECKING_PROBES, rules.height, rules.width, seed=1)
    probes = np.concatenate([probes, reference_pixels(rules)[None]])
    if vit := read_vit(checkpoint.model):
        tower = vit_graphs(checkpoint, vit, precision, fast, probes, say)
    else:
        tower = traced_graphs(checkpoint, precision, probes, say)
    return write_image_files(tower, rules, folder, probes, say)


def _space(checkpoint: Checkpoint, fast: bool) -> str:
    """Names everything that decides the vectors, except the precision."""
    image, text = (
        # Rules that came later count only where they are set, so that a model keeps its space.
        rules and {k: v for k, v in asdict(rules).items() if v or k not in ("pooled_at_end", "squashed_to")}
        for rules in (checkpoint.image, checkpoint.text)
    )
    digest = xxhash.xxh3_128(json.dumps([image, text, fast]).encode())
    for _, tensor in sorted(checkpoint.model.state_dict().items()):
        digest.update(tensor.contiguous().numpy().tobytes())
    gelus = {str(gelu_kind(m)) for m in checkpoint.model.modules() if "GELU" in type(m).__name__}
    digest.update(" ".join(sorted(gelus)).encode())
    return digest.hexdigest()


def write_encoder(
    model: str, output: Path, precision: str, fast: bool, check: Callable[[], None], say: Say
) -> None:
    checkpoint = open_checkpoint(model, fast)
    if fast:
        warn(
            "--fast trades accuracy for speed, and small defects suffer most; evaluate it on your own photos"
        )
    say(f"exporting {model}")
    with folder_store.scratch_for(output) as folder:
        _write_text(checkpoint, folder, say)
        entries = _write_image(checkpoint, folder, precision, fast, say)
        written = sorted(path for path in folder.iterdir() if names.MODEL_FILE.fullmatch(path.name))
        files = {path.name: names.fingerprint(path) for path in written}
        bias = checkpoint.model.logit_bias
        manifest = Manifest(
            source=checkpoint.source,
            revision=checkpoint.revision,
            space=_space(checkpoint, fast),
            fast=fast,
            logit_scale=float(checkpoint.model.logit_scale.exp()),
            logit_bias=0.0 if bias is None else float(bias),
            image=checkpoint.image,
            text=checkpoint.text,
            model=f"model-{xxhash.xxh3_64_hexdigest(json.dumps(files).encode())[:12]}",
            files=files,
            **entries,
        )
        folder_store.publish(output, folder, manifest, check)
