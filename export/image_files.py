"""Write any image tower's files: the whole graph, its cuts, the patch graph, and their shared weights."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fewclip.base.arrays import Array
from fewclip.export.graph import Graph, save_graphs
from fewclip.runtime.bundle.manifest import (
    IMAGE_GRAPH,
    IMAGE_WEIGHTS,
    PATCH_GRAPH,
    Group,
    ImageRules,
    PatchRules,
    cut_graph,
)
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.preprocess import reference_pixels


@dataclass(frozen=True)
class Pooled:
    """A value (n, width) in a tower's graph: the mean, and then the standard deviation, after a block."""

    block: int
    value: str
    width: int


@dataclass(frozen=True)
class ImageGraphs:
    """What a family of towers builds."""

    whole: Graph  # with the output `vectors`, and no other
    blocks: int | None = None
    pooled: list[Pooled] = field(default_factory=list)  # in `whole`, shallowest first
    patches: tuple[Graph, PatchRules] | None = None  # writing fills in the rules' reference


@dataclass(frozen=True)
class ImageEntries:
    """The manifest's keys that describe the image graphs."""

    dim: int
    reference: list[float]
    blocks: int | None = None
    groups: list[Group] = field(default_factory=list)
    patches: PatchRules | None = None
    graphs: dict[str, list[str]] = field(default_factory=lambda: {IMAGE_GRAPH: [IMAGE_WEIGHTS]})


def _finished(graph: Graph, pooled: list[Pooled]) -> Graph:
    if pooled:
        joined = graph.op("Concat", *(group.value for group in pooled), axis=1)
        graph.output("pooled", joined, ["images", sum(group.width for group in pooled)])
    graph.prune()
    return graph


def _cut(whole: Graph, last: Pooled, earlier: list[Pooled]) -> Graph:
    graph = whole.branch()
    graph.outputs.clear()
    vectors = graph.unit(last.value)
    graph.nodes = [node for node in graph.nodes if "vectors" not in node.output]
    graph.output("vectors", vectors, ["images", last.width])
    return _finished(graph, earlier)


def run_graph(path: Path, pixels: Array) -> dict[str, Array]:
    """Every output of a written graph for uint8 (n, height, width, 3), as the runtime gets it on the CPU."""
    session = sessions.open_session(path, "cpu", sessions.allowed_cpus())[0]
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, sessions.run_all(session, names, pixels=pixels), strict=True))


def reference_vector(path: Path, rules: ImageRules) -> list[float]:
    """What the manifest stores for a written graph."""
    vector = run_graph(path, reference_pixels(rules)[None])["vectors"][0]
    return list(np.round(vector.astype(float), 6).tolist())


def write_image_files(tower: ImageGraphs, rules: ImageRules, folder: Path) -> ImageEntries:
    """Each weight goes to the file of the shallowest graph that has it, so a cut needs no deeper one."""
    graphs = {
        cut_graph(group.block): _cut(tower.whole, group, tower.pooled[:index])
        for index, group in enumerate(tower.pooled)
    }
    graphs[IMAGE_GRAPH] = _finished(tower.whole.branch(), tower.pooled)
    if tower.patches:
        graphs[PATCH_GRAPH] = _finished(tower.patches[0].branch(), [])
    weights = save_graphs(graphs, folder, lambda name: name.replace(".onnx", ".weights"))
    references = {name: reference_vector(folder / name, rules) for name in graphs}
    return ImageEntries(
        dim=len(references[IMAGE_GRAPH]),
        reference=references[IMAGE_GRAPH],
        blocks=tower.blocks,
        groups=[Group(g.block, g.width, references[cut_graph(g.block)]) for g in tower.pooled],
        patches=replace(tower.patches[1], reference=references[PATCH_GRAPH]) if tower.patches else None,
        graphs=weights,
    )
