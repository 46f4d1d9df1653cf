"""The image graphs of any tower but a plain ViT in any precision, and what they have to give."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import torch
from torch.nn import functional

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.layout import Checkpoint
from fewclip.export.convnet.calibration import calibrate
from fewclip.export.convnet.traced import Stage, Tapped, find_stages, trace
from fewclip.export.convnet.traced_graph import Int8ConvGraph, TracedGraph
from fewclip.export.convnet.trunk import read_trunk
from fewclip.export.graph import Graph
from fewclip.export.image_files import ImageGraphs
from fewclip.export.parity import LEAST_COSINE, Say
from fewclip.export.probes import normalised
from fewclip.runtime.bundle.manifest import ImageRules, PatchRules
from fewclip.runtime.encoder.engines import sessions

GraphMaker = Callable[[], TracedGraph]
_PATCH_STRIDES = (8, 16)  # a ResNet's stages 2 and 3: earlier ones know little, and the last is too coarse
_PATCH_SIDE = 320  # more finds smaller defects, and takes longer
_CLOSE = 0.9975  # the mean cosine on the probes below which the first layers are worth their time in float32
_FAITHFUL = 0.98  # the mean cosine on the probes below which int8 is not worth its speed


def _run(graph: Graph, output: str, pixels: Array) -> Array:
    """One output of a graph that is not written yet."""
    options = sessions.session_options(sessions.allowed_cpus())
    options.log_severity_level = 4  # a failure is the caller's to report
    session = sessions.onnxruntime().InferenceSession(
        graph.model().SerializeToString(), options, [sessions.PROVIDERS["cpu"]]
    )
    result: Array = sessions.run_all(session, [output], pixels=pixels)[0]
    return result


def _halved(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    halved: onnx.ModelProto = convert_float_to_float16(model, keep_io_types=True, op_block_list=["ReduceL2"])
    OnnxModel(halved).topological_sort()
    return halved


def _int8(
    model: onnx.ModelProto, rules: ImageRules, probes: Array, theirs: Array, say: Say
) -> GraphMaker | None:
    """None if int8 has nothing to speed up, or moves the vectors too far."""

    def tried(new_graph: GraphMaker) -> tuple[GraphMaker, Array]:
        (graph := new_graph()).add_tower([])
        return new_graph, (_run(graph, "vectors", probes) * theirs).sum(axis=1)

    if trunk := read_trunk(model):
        say("tuning int8 on synthetic images")
        plan = calibrate(trunk, rules)
        for spared in trunk.openings():
            new_graph, cosines = tried(partial(Int8ConvGraph, model, rules, plan, spared))
            if cosines.mean() >= _CLOSE:
                break
        say(f"too sensitive for int8, kept in fp32: {f'the first {spared} layers' if spared else 'nothing'}")
    elif any(node.op_type == "MatMul" for node in model.graph.node):
        new_graph, cosines = tried(partial(TracedGraph, model, rules, int8=True))
    else:
        say("int8 convolutions need plain ReLUs between them, so keeping fp32")
        return None
    if cosines.mean() >= _FAITHFUL and cosines.min() >= LEAST_COSINE["int8"]:
        return new_graph
    say(f"int8 gives a mean cosine of {cosines.mean():.4f} (worst {cosines.min():.4f}), so keeping fp32")
    return None


def _patches(
    new_graph: GraphMaker, stages: list[Stage], rules: ImageRules
) -> tuple[Graph, PatchRules] | None:
    """None unless the stages can run at any size. Tracing fixes that of windowed attention, as in Swin."""
    stride, multiple = _PATCH_STRIDES
    if len(stages) < len(_PATCH_STRIDES) or rules.height % multiple or rules.width % multiple:
        return None
    (graph := new_graph()).add_patches(stages)
    height, width = rules.height + multiple, 3 * multiple
    try:
        shape = _run(graph, "patches", np.zeros((1, height, width, 3), np.uint8)).shape
    except sessions.DeviceError:
        return None
    widths = [stage.channels for stage in stages]
    sound = shape == (1, height // stride, width // stride, sum(widths))
    return (graph, PatchRules(stride, multiple, _PATCH_SIDE, widths, reference=[])) if sound else None


def _expected_patches(maps: list[torch.Tensor]) -> Array:
    smooth = [functional.avg_pool2d(m.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False) for m in maps]
    layers = [functional.interpolate(m, smooth[0].shape[2:], mode="bilinear") for m in smooth]
    return torch.cat(layers, dim=1).permute(0, 2, 3, 1).numpy()


def traced_graphs(checkpoint: Checkpoint, precision: str, probes: Array, say: Say) -> ImageGraphs:
    """They are in fp32 where int8 was asked for and does not suit the tower."""
    rules, images = checkpoint.image, normalised(probes, checkpoint.image)
    stages = find_stages(checkpoint.model.visual, rules)
    tapped = Tapped(checkpoint.model.visual, stages)
    theirs = checkpoint.model.encode_image(images, normalize=True).numpy()
    model = trace(tapped, rules)
    new_graph: GraphMaker = partial(TracedGraph, _halved(model) if precision == "fp16" else model, rules)
    if precision == "int8":
        rounded = _int8(model, rules, probes, theirs, say)
        precision, new_graph = ("int8", rounded) if rounded else ("fp32", new_graph)
    whole, layers = new_graph(), [stage for stage in stages if stage.stride in _PATCH_STRIDES]
    pooled, patches = whole.add_tower(stages), _patches(new_graph, layers, rules)

    maps, expected = dict(zip(stages, tapped(images)[1:], strict=True)), {"vectors": theirs}
    if stages:
        groups = [part for m in maps.values() for part in (m.mean((1, 2)), m.std((1, 2), correction=0))]
        expected["pooled"] = np.hstack(groups)
    if patches:
        expected["patches"] = _expected_patches([maps[stage] for stage in layers])
    return ImageGraphs(precision, whole, len(stages) + 1 if stages else None, pooled, patches, expected)
