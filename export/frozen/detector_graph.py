"""A detector as one ONNX model: a frame in; the objects and their counts out.

It follows `fewclip.adapters.objects.finder`, and `Fitted.answer`. The working shape is fixed.
"""

from collections import Counter

import numpy as np
import onnx

from fewclip.adapters.objects.boxes import SAME
from fewclip.adapters.objects.finder import LEAST_HEAT, MAX_PEAKS, TAPS
from fewclip.adapters.sphere import squared_lengths
from fewclip.base.arrays import Array
from fewclip.base.limits import MAX_BOXES
from fewclip.export.frozen.frame_graph import FrameInput
from fewclip.export.frozen.patch_graph import PatchGraph
from fewclip.runtime.detector.fitted import Fitted, grid_rules
from fewclip.runtime.views.regions import WHOLE_FRAME
from fewclip.runtime.views.tiles import working_shape


class DetectorGraph(PatchGraph):
    """The grid lies flat, and a place is an index into it."""

    def __init__(self, fitted: Fitted, shape: tuple[int, int], frame: tuple[int, int] | None) -> None:
        super().__init__("detector/", fitted.towers, grid_rules(fitted.towers))
        self.fitted, self.finder = fitted, fitted.finder
        sides = np.array(shape) // self.rules.stride
        places = np.indices(sides[::-1]).reshape(2, -1)[::-1].T
        self.taps = np.clip(places[:, None] + TAPS, 0, sides - 1) @ (1, sides[0])
        pixels = FrameInput(self, self.manifest.precision, frame).picture(None, *shape)
        grid = self.op("Reshape", self.patch_grid(pixels, *shape), [len(places), -1])
        peaks, are_hot = self.peaks(grid)
        self.answer(self.regress(grid, peaks), are_hot, self.op("Gather", places + 0.5, peaks), sides)

    def floats(self, x: str) -> str:
        return self.op("Cast", x, to=onnx.TensorProto.FLOAT)

    def peaks(self, grid: str) -> tuple[str, str]:
        """(n,) places, and 1 for each that is a peak. There is always one, as runtimes stumble over none."""
        op = self.op
        shares = op("GatherElements", op("MatMul", grid, self.finder.heat_weights.T), self.taps, axis=0)
        heat = op("Add", op("ReduceSum", shares, [1], keepdims=0), self.finder.heat_bias)
        around = op("Max", *(op("Gather", heat, tap) for tap in self.taps.T))
        is_peak = self.floats(op("And", op("GreaterOrEqual", heat, around), op("Greater", heat, LEAST_HEAT)))
        count = op(
            "Cast", op("Clip", op("ReduceSum", is_peak), 1.0, float(MAX_PEAKS)), to=onnx.TensorProto.INT64
        )
        _, peaks = self.multi("TopK", 2, op("Mul", heat, is_peak), count)
        return peaks, op("Gather", is_peak, peaks)

    def regress(self, grid: str, peaks: str) -> str:
        """`Finder.outputs`."""
        op, finder = self.op, self.finder
        narrow = op("MatMul", op("Gather", grid, op("Gather", self.taps, peaks)), finder.axes.T)
        rows = op("Sub", op("Reshape", narrow, [-1, len(finder.mean)]), finder.mean)
        logs = op("Gemm", rows, finder.support, -squared_lengths(finder.support), alpha=2.0, transB=1)
        return op(
            "Gemm", op("Exp", op("Sub", logs, self.squares(rows))), finder.weights, finder.usual, transB=1
        )

    def answer(self, outputs: str, are_hot: str, places: str, sides: Array) -> None:
        op, classes, regions = self.op, len(self.fitted.labels), self.fitted.state.settings.regions
        cut, slope, offset, sharpness = self.finder.calibration.tolist()
        presence, shift, size, scores = self.multi("Split", 4, outputs, [1, 2, 2, classes], axis=1)
        middles, sizes = (op("Div", x, sides * 1.0) for x in (op("Add", places, shift), op("Exp", size)))
        ranks = op("Mul", op("Reshape", presence, [1, 1, -1]), are_hot)
        limits = [MAX_BOXES], np.array([SAME]), np.array([cut])
        boxes = op("Unsqueeze", op("Concat", middles, sizes, axis=1), [0])
        kept = op("Gather", op("NonMaxSuppression", boxes, ranks, *limits, center_point_box=1), 2, axis=1)

        low, high = (op("Clip", op("Add", middles, op("Mul", sizes, half)), 0.0, 1.0) for half in (-0.5, 0.5))
        middles = op("Unsqueeze", op("Mul", op("Add", low, high), 0.5), [1])
        watched = np.array(list(regions.values()) or [WHOLE_FRAME])
        after, before = (
            op("GreaterOrEqual", middles, watched[:, :2]),
            op("Less", middles, watched[:, :2] + watched[:, 2:]),
        )
        holds = op(
            "Floor", op("Mul", op("ReduceSum", self.floats(op("And", after, before)), [2], keepdims=0), 0.5)
        )
        # Everything is worked out for all the peaks, and only the last step may leave none.
        peaks = op("CumSum", op("Add", op("Mul", are_hot, 0.0), 1.0), 0)
        is_kept = op(
            "Equal",
            op("Unsqueeze", op("Concat", self.floats(kept), np.array([-1.0]), axis=0), [1]),
            op("Sub", peaks, 1.0),
        )
        holds = op("Mul", holds, op("Transpose", op("ReduceSum", self.floats(is_kept), [0])))
        counted = op("Min", op("ReduceSum", holds, [1]), 1.0)
        best, names = self.multi("TopK", 2, op("Softmax", op("Mul", scores, sharpness), axis=1), [1])
        chances = op("Mul", best, op("Sigmoid", op("Add", op("Mul", presence, slope), offset)))
        members = self.floats(op("Equal", names, np.arange(classes)))
        self.output("counts", op("Gemm", counted, members, transA=1), [1, classes])
        if regions:
            self.output("region_counts", op("Gemm", holds, members, transA=1), [len(regions), classes])
        table = op("Concat", low, op("Sub", high, low), chances, self.floats(names), axis=1)
        _, order = self.multi(
            "TopK", 2, op("Reshape", op("Mul", chances, counted), [-1]), op("Shape", are_hot)
        )
        count = op("Cast", op("ReduceSum", counted, [0], keepdims=0), to=onnx.TensorProto.INT64)
        self.output("objects", op("Slice", op("Gather", table, order), [0], count), ["objects", 6])


def frozen_detector(fitted: Fitted, frame: tuple[int, int] | None = None) -> onnx.ModelProto:
    """For frames of that (width, height) or, by default, of any size in the taught ones' usual shape."""
    state, stride, _ = fitted.state, grid_rules(fitted.towers).stride, fitted.finder
    assert state.size is not None
    usual = Counter(tuple(taught.sights[0].placed([WHOLE_FRAME])[0, 2:].round()) for taught in state.frames)
    width, height = (int(patches) * stride for patches in usual.most_common(1)[0][0])
    shape = working_shape(*(frame or (width, height)), state.size, stride)
    if not frame and np.allclose(shape, (width, height), atol=stride):  # They differ by rounding alone.
        shape = width, height
    metadata = {
        "kind": "detector",
        "labels": fitted.labels,
        "expect": state.settings.expect,
        "regions": [{"name": name, "crop": box} for name, box in state.settings.regions.items()],
        "resize": {"width": shape[0], "height": shape[1], "interpolation": "bilinear", "shortest_edge": None},
        "range": state.levels,
        "source": fitted.towers.manifest.source,
    }
    return DetectorGraph(fitted, shape, frame).finished(metadata)
