"""Write and check any image tower's files: the whole graph, its cuts, the patch graph, and their weights."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.export.graph import Graph, Value, save_graphs
from fewclip.export.parity import Say, compare
from fewclip.runtime.bundle.manifest import IMAGE_GRAPH, PATCH_GRAPH, Group, ImageRules, PatchRules, cut_graph
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.preprocess import reference_pixels


@dataclass(frozen=True)
class Pooled:
    """A value (n, width) in a tower's graph: the mean, and then the standard deviation, after a block."""

    block: int
    value: Value
    width: int


@dataclass(frozen=True)
class ImageGraphs:
    """What a family of towers builds."""

    precision: str
    whole: Graph  # with the output `vectors`, and no other
    blocks: int | None
    pooled: list[Pooled]  # in `whole`, shallowest first
    patches: tuple[Graph, PatchRules] | None  # writing fills in the rules' reference
    expected: dict[str, Array]  # by output, what torch gives for the probes


def _with_groups(whole: Graph, pooled: list[Pooled], last: Pooled | None = None) -> Graph:
    """The tower that also gives these groups. With `last`, it stops there, and that group is its vector."""
    graph = whole.branch()
    if last:
        graph.output("vectors", last.value.unit(), ["images", last.width])
    if pooled:
        joined = whole.op("Concat", *(group.value for group in pooled), axis=1)
        graph.output("pooled", joined, ["images", sum(group.width for group in pooled)])
    return graph


def _run(path: Path, pixels: Array) -> dict[str, Array]:
    """Every output of a written graph, as onnxruntime gives it on the CPU."""
    session = sessions.open_session(path, "cpu", sessions.allowed_cpus())[0]
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, sessions.run_all(session, names, pixels=pixels), strict=True))


def write_image_files(
    tower: ImageGraphs, rules: ImageRules, folder: Path, probes: Array, say: Say
) -> dict[str, Any]:
    """Returns the manifest's keys that describe them.

    Each weight goes to the file of the shallowest graph that has it, so a cut needs no deeper one.
    """
    pooled = tower.pooled
    graphs = {cut_graph(g.block): _with_groups(tower.whole, pooled[:i], g) for i, g in enumerate(pooled)}
    graphs[IMAGE_GRAPH] = _with_groups(tower.whole, pooled)
    if tower.patches:
        graphs[PATCH_GRAPH] = tower.patches[0]
    weights = save_graphs(graphs, folder, lambda name: name.replace(".onnx", ".weights"))

    ours = (_run(folder / PATCH_GRAPH, probes) if tower.patches else {}) | _run(folder / IMAGE_GRAPH, probes)
    for output, title in {
        "vectors": "image tower",
        "pooled": "pooled features",
        "patches": "patches",
    }.items():
        if output in ours:
            compare(title, tower.precision, ours[output], tower.expected[output], say)

    vectors = {name: _run(folder / name, reference_pixels(rules)[None])["vectors"][0] for name in graphs}
    references = {name: np.round(vector.astype(float), 6).tolist() for name, vector in vectors.items()}
    return {
        "precision": tower.precision,
        "dim": len(references[IMAGE_GRAPH]),
        "reference": references[IMAGE_GRAPH],
        "blocks": tower.blocks,
        "groups": [Group(g.block, g.width, references[cut_graph(g.block)]) for g in pooled],
        "patches": tower.patches and replace(tower.patches[1], reference=references[PATCH_GRAPH]),
        "graphs": weights,
    }
