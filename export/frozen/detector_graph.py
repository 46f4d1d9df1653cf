"""A detector as one ONNX model: a frame in; the objects and their counts out.

It follows `fewclip.adapters.objects.finder`, and `State.detection_of`. The working shape is fixed, the grid
lies flat, and a place is an index into it.
"""

from collections import Counter

import numpy as np
import onnx

from fewclip.adapters.objects.boxes import SAME
from fewclip.adapters.objects.finder import LEAST_HEAT, MAX_PEAKS, TAPS, Finder
from fewclip.adapters.sphere import squared_lengths
from fewclip.base.arrays import Array
from fewclip.base.limits import MAX_BOXES
from fewclip.export.frozen.frame_graph import FrameInput, Size
from fewclip.export.frozen.frozen_graph import FrozenGraph, squares
from fewclip.export.graph import FLOAT, INT64, Value
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.detector.state import State
from fewclip.runtime.views.regions import WHOLE_FRAME
from fewclip.runtime.views.tiles import working_shape


def _peaks(finder: Finder, grid: Value, taps: Array) -> tuple[Value, Value]:
    """(n,) places, and 1 for each that is a peak. There is always one, as runtimes stumble over none."""
    shares = (grid @ finder.heat_weights.T).op("GatherElements", taps, axis=0)
    heat = shares.reduce("Sum", 1, keepdims=0) + finder.heat_bias
    around = grid.graph.op("Max", *(heat.op("Gather", tap) for tap in taps.T))
    is_peak = heat.op("GreaterOrEqual", around).op("And", heat.op("Greater", LEAST_HEAT)).cast(FLOAT)
    _, peaks = (heat * is_peak).top(is_peak.op("ReduceSum").op("Clip", 1.0, float(MAX_PEAKS)).cast(INT64))
    return peaks, is_peak.op("Gather", peaks)


def _regress(finder: Finder, patches: Value) -> Value:
    """`Finder.outputs`, of the patches around each peak."""
    rows = (patches @ finder.axes.T).reshape(-1, len(finder.mean)) - finder.mean
    logs = rows.op("Gemm", finder.support, -squared_lengths(finder.support), alpha=2.0, transB=1)
    return (logs - squares(rows)).op("Exp").op("Gemm", finder.weights, finder.usual, transB=1)


def _answer(state: State, outputs: Value, are_hot: Value, places: Value, sides: Array) -> None:
    graph, classes, regions = outputs.graph, len(state.labels), state.settings.regions
    cut, slope, offset, sharpness = state.require_finder().calibration.tolist()
    presence, shift, size, scores = graph.multi("Split", 4, outputs, [1, 2, 2, classes], axis=1)
    middles, sizes = (places + shift) / (sides * 1.0), size.op("Exp") / (sides * 1.0)
    boxes, ranks = (
        middles.op("Concat", sizes, axis=1).op("Unsqueeze", [0]),
        presence.reshape(1, 1, -1) * are_hot,
    )
    limits = [MAX_BOXES], np.array([SAME]), np.array([cut])
    kept = boxes.op("NonMaxSuppression", ranks, *limits, center_point_box=1).op("Gather", 2, axis=1)

    low, high = ((middles + sizes * half).op("Clip", 0.0, 1.0) for half in (-0.5, 0.5))
    middles = ((low + high) * 0.5).op("Unsqueeze", [1])
    corners, extents = np.hsplit(np.array(list(regions.values()) or [WHOLE_FRAME]), 2)
    inside = middles.op("GreaterOrEqual", corners).op("And", middles.op("Less", corners + extents))
    holds = (inside.cast(FLOAT).reduce("Sum", 2, keepdims=0) * 0.5).op("Floor")  # along both axes
    # Everything is worked out for all the peaks, and only the last step may leave none.
    peaks = (are_hot * 0.0 + 1.0).op("CumSum", 0) - 1.0
    is_kept = kept.cast(FLOAT).op("Concat", np.array([-1.0]), axis=0).op("Unsqueeze", [1]).op("Equal", peaks)
    holds *= is_kept.cast(FLOAT).reduce("Sum", 0).op("Transpose")
    counted = holds.reduce("Sum", 1).op("Min", 1.0)
    best, names = (scores * sharpness).op("Softmax", axis=1).top(1)
    chances = best * (presence * slope + offset).op("Sigmoid")
    members = names.op("Equal", np.arange(classes)).cast(FLOAT)
    graph.output("counts", counted.op("Gemm", members, transA=1), [1, classes])
    if regions:
        graph.output("region_counts", holds.op("Gemm", members, transA=1), [len(regions), classes])
    table = graph.op("Concat", low, high - low, chances, names.cast(FLOAT), axis=1)
    _, order = (chances * counted).reshape(-1).top(are_hot.op("Shape"))
    count = counted.reduce("Sum", 0, keepdims=0).cast(INT64)
    graph.output("objects", table.op("Gather", order).op("Slice", [0], count), ["objects", 6])


def frozen_detector(state: State, frame: Size | None = None) -> onnx.ModelProto:
    """For frames of that (width, height) or, by default, of any size in the taught ones' usual shape."""
    rules, finder = state.rules, state.require_finder()
    assert state.size is not None
    usual = Counter(tuple(taught.sights[0].placed([WHOLE_FRAME])[0, 2:].round()) for taught in state.frames)
    width, height = (int(patches) * rules.stride for patches in usual.most_common(1)[0][0])
    shape = working_shape(*(frame or (width, height)), state.size, rules.stride)
    if not frame and np.allclose(shape, (width, height), atol=rules.stride):  # They differ by rounding alone.
        shape = width, height

    graph, sides = FrozenGraph(state.towers, PATCH_GRAPH), np.array(shape) // rules.stride
    places = np.indices(sides[::-1]).reshape(2, -1)[::-1].T
    taps = np.clip(places[:, None] + TAPS, 0, sides - 1) @ (1, sides[0])
    pixels = FrameInput(graph, graph.manifest.precision, frame).picture(None, *shape)
    grid = graph.patch_grid(pixels, *shape, rules).reshape(len(places), -1)
    peaks, are_hot = _peaks(finder, grid, taps)
    outputs = _regress(finder, grid.op("Gather", graph.op("Gather", taps, peaks)))
    _answer(state, outputs, are_hot, graph.op("Gather", places + 0.5, peaks), sides)
    metadata = {
        "kind": "detector",
        "labels": state.labels,
        "expect": state.settings.expect,
        "resize": {"width": shape[0], "height": shape[1], "interpolation": "bilinear", "shortest_edge": None},
        "range": state.levels,
    }
    return graph.finished(state.settings.regions, metadata)
