"""A classifier as one ONNX model: the frame's crop or regions, then the tower, then the head."""

import json
import math
from dataclasses import asdict, replace

import numpy as np
import onnx

from fewclip.base.errors import FewclipError
from fewclip.export.frozen.frame_graph import FrameInput, Size
from fewclip.export.frozen.head_graph import HeadGraph
from fewclip.export.graph import Graph
from fewclip.runtime.bundle.manifest import ImageRules
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.views.sweep import patch_weights

_LARGEST = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def _rules(fitted: Fitted) -> ImageRules:
    """The checkpoint's, without their centre crop unless the classifier keeps it."""
    rules = fitted.towers.manifest.image
    return rules if fitted.state.centred else replace(rules, shortest_edge=None, squashed_to=None)


def _metadata(fitted: Fitted) -> dict[str, str]:
    manifest, settings = fitted.towers.manifest, fitted.state.settings
    rules = asdict(_rules(fitted))
    values = {
        "kind": "classifier",
        "labels": fitted.labels,
        "regions": [{"name": name, "crop": box} for name, box in settings.regions.items()],
        "crop": settings.crop,
        "range": fitted.state.levels,
        "resize": None if settings.regions else {k: v for k, v in rules.items() if k not in ("mean", "std")},
        "reject": settings.reject,
        "threshold": fitted.threshold if math.isfinite(fitted.threshold) else None,
        "adapter": settings.adapter,
        "source": manifest.source,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def _pictures(graph: Graph, fitted: Fitted, size: Size | None, alone: bool) -> str:
    """What the tower reads: for each frame in turn, its crop, its regions or its tiles.

    `alone` is for a tower whose answer for a picture would depend on the rest of its batch.
    """
    manifest, reading = fitted.towers.manifest, fitted.reading
    if alone and len(reading.boxes) > 1:
        raise FewclipError(
            "with this encoder, a frozen region's answer would depend on the other regions",
            "export the model again with `fewclip export`, and move the bundle with `fit --encoder`",
        )
    frame = FrameInput(graph, manifest.precision, size, 1 if alone else "batch")
    rules = _rules(fitted)
    width, height = (
        (reading.sweep.width, reading.sweep.height) if reading.sweep else (rules.width, rules.height)
    )
    if reading.sweep:
        pictures = [frame.picture(box, width, height) for box, _, _ in reading.sweep.tiles(reading.boxes)]
    else:
        how, bare = rules.interpolation, not reading.boxes
        boxes = reading.boxes or [reading.crop]
        pictures = [
            frame.picture(box, width, height, how, centre=rules, takes_prepared=bare) for box in boxes
        ]
    if len(pictures) == 1:
        return pictures[0]
    return graph.op("Reshape", graph.op("Concat", *pictures, axis=1), [-1, height, width, 3])


def _vectors(graph: Graph, fitted: Fitted) -> str:
    """The tower's own or, after a sweep, as `region_vectors`."""
    if (sweep := fitted.state.sweep) is None:
        return "vectors"
    weights, dim = (
        np.hstack([patch_weights(tile) for tile in sweep.tiles(fitted.reading.boxes)]),
        fitted.towers.dim,
    )
    deepest = graph.unit(graph.op("Slice", "patches", [-dim], [2**31], [3]))
    sums = graph.op("MatMul", weights, graph.op("Reshape", deepest, [-1, weights.shape[1], dim]))
    return graph.unit(graph.op("Reshape", sums, [-1, dim]))


def frozen_classifier(fitted: Fitted, size: Size | None = None) -> onnx.ModelProto:
    """See docs/freeze.md."""
    towers, regions = fitted.towers, len(fitted.state.settings.regions)
    folder = towers.checked(towers.graph, *towers.manifest.graphs[towers.graph])
    model = onnx.load(folder / towers.graph, load_external_data=False)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    before, after, answers = (Graph(f"{name}/", opset) for name in ("frame", "regions", "answers"))
    alone = any(node.op_type == "DynamicQuantizeLinear" for node in model.graph.node)  # one scale a batch
    pictures, vectors = _pictures(before, fitted, size, alone), _vectors(after, fitted)
    head = HeadGraph(fitted.model, vectors, "pooled" if fitted.model.task.pooled else None, opset)
    if regions:  # The head has a row for each region of each frame.
        for name, shape in (("probabilities", [regions, len(fitted.labels)]), ("novelty", [regions])):
            (node,) = (node for node in head.nodes if name in node.output)
            node.output[0] = node.name = f"head/{name}"
            answers.output(name, answers.op("Reshape", node.output[0], [-1, *shape]), ["batch", *shape])
    parts = [before, after, head, answers]
    total = towers.manifest.size_of(towers.graph) + sum(
        a.nbytes for part in parts for a in part.constants.values()
    )
    if total > _LARGEST:
        raise FewclipError(
            f"the frozen file would take {total / 1e9:.1f} GB, past ONNX's limit of 2 GB",
            "use an int8 encoder, or fewer examples",
        )
    onnx.load_external_data_for_model(model, str(folder))
    tower = model.graph
    for node in tower.node:
        node.input[:] = [pictures if name == "pixels" else name for name in node.input]
    nodes = [*before.nodes, *tower.node, *after.nodes, *head.nodes, *answers.nodes]
    constants = [*tower.initializer, *(tensor for part in parts for tensor in part.model().graph.initializer)]
    outputs = answers.outputs or head.outputs
    tower.CopyFrom(onnx.helper.make_graph(nodes, "fewclip", before.inputs, outputs, constants))
    onnx.helper.set_model_props(model, _metadata(fitted))
    return model
