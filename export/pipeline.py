"""A checkpoint in, a checked encoder folder out."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import xxhash
from safetensors.numpy import save_file

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.export import parity
from fewclip.export.background import BACKGROUND_PROMPTS
from fewclip.export.graphs.graph import Graph, save_graphs
from fewclip.export.graphs.merging import merge_schedule
from fewclip.export.graphs.text_graph import gradient_graph, text_graph
from fewclip.export.graphs.traced import write_traced
from fewclip.export.graphs.vit_graph import HalfVitGraph, VitGraph
from fewclip.export.graphs.vit_torch import normalised, run_vit
from fewclip.export.int8.int8_graph import Int8VitGraph
from fewclip.export.int8.quantisation import quantise_vit
from fewclip.export.int8.rotation import rotate
from fewclip.export.probes import probe_images
from fewclip.export.readers.checkpoint import Checkpoint, open_checkpoint
from fewclip.export.readers.weights import Vit, gelu_kind, read_text, read_vit
from fewclip.runtime.engines import sessions
from fewclip.runtime.storage import folder_store
from fewclip.runtime.towers import manifest as names
from fewclip.runtime.towers.manifest import ImageRules, Manifest
from fewclip.runtime.towers.preprocess import reference_pixels
from fewclip.runtime.towers.text_tower import TextTower

Say = Callable[[str], None]
_CHECKING_PROBES = 6


def _write_text(checkpoint: Checkpoint, folder: Path, say: Say) -> int:
    """Write and check the text files, and return the length of a vector."""
    weights = read_text(checkpoint.model)
    graphs = {names.TEXT_GRAPH: text_graph(weights), names.GRADIENT_GRAPH: gradient_graph(weights)}
    save_graphs(graphs, folder / names.TEXT_WEIGHTS)
    save_file({"tokens": weights.tokens}, folder / names.TOKEN_TABLE)
    checkpoint.tokenizer.save(str(folder / names.TOKENIZER), pretty=False)
    tower = TextTower(lambda *_: folder, checkpoint.text, "cpu", sessions.allowed_cpus())
    parity.check_text(checkpoint.model, tower, checkpoint.text, say)
    background = tower.forward([tower.embed(prompt) for prompt in BACKGROUND_PROMPTS])
    save_file({"vectors": background}, folder / names.BACKGROUND)
    return len(weights.head.bias)


def _vit_graph(vit: Vit, rules: ImageRules, precision: str, merges: dict[int, int], say: Say) -> Graph:
    if precision != "int8":
        return (VitGraph if precision == "fp32" else HalfVitGraph)(vit, rules, merges)
    say("tuning int8 on synthetic images")
    vit = rotate(vit)
    plan = quantise_vit(vit, rules, merges)
    spared = [
        f"{'part of ' * (layer in plan.halves)}block {index} {name}"
        for index, block in enumerate(vit.stack.blocks)
        for name, layer in (("out", block.out), ("down", block.down))
        if layer not in plan.layers
    ]
    say(f"too sensitive for int8, kept in fp32: {', '.join(spared) or 'nothing'}")
    return Int8VitGraph(vit, rules, merges, plan)


def _write_image(
    checkpoint: Checkpoint, folder: Path, precision: str, fast: bool, say: Say
) -> tuple[str, Array]:
    """Write and check the image graph, and return its precision and its reference vector."""
    rules, vit = checkpoint.image, read_vit(checkpoint.model)
    probes = probe_images(_CHECKING_PROBES, rules.height, rules.width, seed=1)
    merges = {}
    if vit is None:
        precision = write_traced(checkpoint.model.visual, rules, precision, folder, probes, say)
    else:
        merges = merge_schedule(len(vit.stack.blocks), len(vit.positions)) if fast else {}
        graph = _vit_graph(vit, rules, precision, merges, say)
        save_graphs({names.IMAGE_GRAPH: graph}, folder / names.IMAGE_WEIGHTS)

    pixels = np.concatenate([probes, reference_pixels(rules)[None]])
    session = sessions.open_session(folder / names.IMAGE_GRAPH, "cpu", sessions.allowed_cpus())[0]
    ours = np.concatenate([sessions.run(session, pixels=batch) for batch in (pixels[:-1], pixels[-1:])])
    images = normalised(pixels, rules)
    theirs = checkpoint.model.encode_image(images, normalize=True).numpy()
    if vit and fast:
        parity.compare("image tower before merging", "fp32", run_vit(vit, images, {}).numpy(), theirs, say)
        theirs = run_vit(vit, images, merges).numpy()
    parity.compare("image tower with merging" if fast else "image tower", precision, ours, theirs, say)
    return precision, ours[-1]


def _space(checkpoint: Checkpoint, fast: bool) -> str:
    """Names everything that decides the vectors, except the precision."""
    digest = xxhash.xxh3_128(json.dumps([asdict(checkpoint.image), asdict(checkpoint.text), fast]).encode())
    for _, tensor in sorted(checkpoint.model.state_dict().items()):
        digest.update(tensor.contiguous().numpy().tobytes())
    gelus = {str(gelu_kind(m)) for m in checkpoint.model.modules() if "GELU" in type(m).__name__}
    digest.update(" ".join(sorted(gelus)).encode())
    return digest.hexdigest()


def write_encoder(
    model: str, output: Path, precision: str, fast: bool, check: Callable[[], None], say: Say
) -> None:
    checkpoint = open_checkpoint(model)
    if fast:
        if read_vit(checkpoint.model) is None:
            raise FewclipError(
                "--fast merges a ViT's tokens, and this image tower is no plain ViT", "leave it out"
            )
        warn(
            "--fast trades accuracy for speed, and small defects suffer most; evaluate it on your own photos"
        )
    say(f"exporting {model}")
    with folder_store.scratch_for(output) as folder:
        dim = _write_text(checkpoint, folder, say)
        precision, reference = _write_image(checkpoint, folder, precision, fast, say)
        files = {name: names.fingerprint(folder / name) for name in (*names.IMAGE_FILES, *names.TEXT_FILES)}
        bias = checkpoint.model.logit_bias
        manifest = Manifest(
            source=checkpoint.source,
            revision=checkpoint.revision,
            space=_space(checkpoint, fast),
            precision=precision,
            fast=fast,
            dim=dim,
            logit_scale=float(checkpoint.model.logit_scale.exp()),
            logit_bias=0.0 if bias is None else float(bias),
            image=checkpoint.image,
            text=checkpoint.text,
            reference=[round(float(value), 6) for value in reference],
            model=f"model-{xxhash.xxh3_64_hexdigest(json.dumps(files).encode())[:12]}",
            files=files,
        )
        folder_store.publish(output, folder, manifest, check)
