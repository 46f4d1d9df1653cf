"""An inspector as one ONNX model: a frame in, the score and the heat maps out.

Each method follows the code in `fewclip.adapters.inspection` or `fewclip.runtime.inspector` that it is named
after. Each window is resized to the good photos' working shape, so tiles, cells and places are all constants.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from fewclip.adapters.inspection import scales
from fewclip.adapters.inspection.bank import Index
from fewclip.adapters.inspection.scorer import REACH, RECURRING, SHARPNESS, SPREAD, neighbours, stretching
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.export.frozen.frame_graph import FrameInput
from fewclip.export.frozen.patch_graph import PatchGraph, check_memory
from fewclip.runtime.inspector.fitted import Fitted
from fewclip.runtime.inspector.reader import GREY, Size
from fewclip.runtime.views.regions import Box

Shape = tuple[int, int]  # rows and columns of patches


def _usual_sizes(fitted: Fitted) -> Sequence[Size]:
    """For each window, the working shape that most of the good photos have."""
    shapes = Counter(tuple(map(tuple, photo)) for photo in fitted.calibration.memory.shapes.tolist())
    if sizes := fitted.reader.usual_sizes:
        return sizes
    ((usual, count),) = shapes.most_common(1)
    if odd := shapes.total() - count:
        warn(
            f"a frozen inspector gives every frame one shape, and {odd} of the {shapes.total()} good "
            "photos have another; a frame that is squashed to fit scores otherwise than in the bundle"
        )
    return [
        (columns * fitted.reader.rules.stride, rows * fitted.reader.rules.stride) for rows, columns in usual
    ]


class InspectorGraph(PatchGraph):
    """Grids lie flat, as (rows * columns, width)."""

    def __init__(self, fitted: Fitted, sizes: Sequence[Size], frame_size: Size | None) -> None:
        super().__init__("inspector/", fitted.towers, fitted.reader.rules)
        self.reader, self.scorer, named = fitted.reader, fitted.scorer, bool(fitted.state.settings.regions)
        frame, scores, looks = FrameInput(self, self.manifest.precision, frame_size), list[str](), []
        for window, size in zip(self.reader.windows, sizes, strict=True):
            grids = self.grids(frame, window, size)
            for x, y, right, bottom in self.reader.spans(*(side // self.rules.stride for side in size[::-1])):
                region, shape = len(scores), (bottom - y, right - x)
                detail, colours = (self.op("Slice", grid, [y, x], [bottom, right]) for grid in grids)
                view = self.view_of(detail, colours, shape)
                score, heat = self.find(region, view, shape)
                name = f"heatmap_{region}" if named else "heatmap"
                self.output(name, self.op("Reshape", heat, [1, *shape]), [1, *shape])
                scores.append(score)
                looks += [self.look(region, view[0], score, heat, shape)] if fitted.state.defects else []
        joined = self.op("Concat", *scores, axis=0)
        score, worst = self.multi("TopK", 2, joined, [1])
        self.output("score", score, [1])
        if named:
            self.output("scores", self.op("Unsqueeze", joined, [0]), [1, len(scores)])
        if looks:
            look = self.op("Gather", self.op("Concat", *looks, axis=0), worst)
            self.output("defects", self.op("MatMul", look, fitted.named[1].T), [1, len(fitted.named[0])])

    def grids(self, frame: FrameInput, window: Box, size: Size) -> tuple[str, str]:
        """A window's described patches, and each one's mean colour."""
        (width, height), stride = size, self.rules.stride
        pixels = frame.picture(window, width, height)
        floats = self.op("Cast", pixels, to=onnx.TensorProto.FLOAT)
        if (ignored := self.reader.ignored(window, size)).any():
            pixels = floats = self.op("Where", ignored[..., None], float(GREY), floats)
            if self.manifest.precision == "int8":
                pixels = self.op("Cast", floats, to=onnx.TensorProto.UINT8)
        blocks = self.op("Reshape", floats, [height // stride, stride, width // stride, stride, 3])
        sums = self.op("ReduceSum", blocks, [1, 3], keepdims=0)
        return self.patch_grid(pixels, width, height), self.op(
            "Floor", self.op("Add", self.op("Div", sums, float(stride**2)), 0.5)
        )

    def mixed(self, grid: str, down: Array, across: Array) -> str:
        """Flat: a (rows, columns, width) grid, mixed along each axis by a matrix."""
        rows = self.op("Reshape", self.op("MatMul", across, grid), [down.shape[1], -1])
        return self.op("Reshape", self.op("MatMul", down, rows), [len(down) * len(across), -1])

    def mean(self, x: str, count: int, axes: Sequence[int] = (0,)) -> str:
        return self.op("Div", self.op("ReduceSum", x, list(axes)), float(count))

    def view_of(self, detail: str, colours: str, shape: Shape) -> list[str]:
        cells, layout = scales.joint_cells(self.reader.side), scales.layout_shape(shape, self.reader.side)
        averaging = [scales.averaging(count, cells) for count in shape]
        (top, left), (rows, columns) = (round(scales.RIM * count) for count in shape), shape
        count = (rows - 2 * top) * (columns - 2 * left)
        inner = self.op(
            "Reshape", self.op("Slice", detail, [top, left], [rows - top, columns - left]), [count, -1]
        )
        apart = self.op("Sub", inner, mean := self.mean(inner, count))
        lit = self.op("Add", self.mixed(colours, *averaging), scales.DARK)
        return [
            self.op("Reshape", detail, [rows * columns, -1]),
            self.unit(self.mixed(detail, *map(scales.cell_members, shape, layout))),
            self.mixed(detail, *averaging),
            self.op("Sqrt", self.op("Div", lit, self.mean(lit, 3 * cells**2, (0, 1)))),
            self.op("Concat", mean, self.op("Sqrt", self.mean(self.op("Mul", apart, apart), count)), axis=1),
        ]

    def nearest_of(self, x: str, points: Array) -> tuple[str, str]:
        """(n,) distances, and (n,) nearest points."""
        best, nearest = self.multi(
            "TopK", 2, self.op("Gemm", x, points, -(points**2).sum(axis=1) / 2, transB=1), [1]
        )
        distances = self.op("Relu", self.op("Sub", self.op("Mul", self.squares(x), 0.5), best))
        return self.op("Reshape", distances, [-1]), self.op("Reshape", nearest, [-1])

    def search(self, index: Index, x: str, shape: Shape) -> str:
        check_memory(4 * shape[0] * shape[1] * len(index.points))
        if index.scale.place:
            x = self.op("Concat", x, index.scale.place * scales.places_of(shape), axis=1)
        return self.nearest_of(x, index.points)[0]

    def emphasis(self, shares: str) -> str:
        return self.op("Max", self.op("Div", REACH, self.op("Add", shares, SPREAD)), 1.0)

    def least(self, table: str) -> str:
        """(n,), of each row."""
        return self.op("Reshape", self.op("Neg", self.greatest(self.op("Neg", table), 1)), [-1])

    def detail_distances(self, distances: str, patches: str, shape: Shape) -> str:
        """With what recurs forgiven, and what is like a taught defect stressed."""
        scorer = self.scorer
        if scorer.forgives(shape[0] * shape[1]):
            table = self.op("Sub", 1.0, self.op("Gemm", patches, patches, transB=1))
            own = self.least(self.op("Where", neighbours(*shape, scorer.side), 2.0, table))
            excess = self.op("Relu", self.op("Sub", distances, own))
            distances = self.op("Sub", distances, self.op("Mul", excess, RECURRING))
        if not len(scorer.reaches):
            return distances
        table = self.op("Relu", self.op("Sub", 1.0, self.op("MatMul", patches, scorer.bad_patches.T)))
        return self.op("Mul", distances, self.emphasis(self.least(self.op("Div", table, scorer.reaches))))

    def joint_distances(self, region: int, s: int, x: str) -> str:
        span = self.scorer.spans[region][s]
        centred = self.op("Sub", self.op("Reshape", x, [1, -1]), span.mean)
        residual = self.op(
            "Sub", centred, self.op("MatMul", self.op("Gemm", centred, span.basis, transB=1), span.basis)
        )
        distances = self.op(
            "Reshape", self.squares(self.op("Reshape", residual, [self.scorer.cells[s] ** 2, -1])), [-1]
        )
        if not (bad := self.scorer.bad_residuals.get((region, s))):
            return distances
        apart = self.op("Mul", self.nearest_of(residual, np.array(bad))[0], 2.0)
        return self.op(
            "Mul",
            distances,
            self.emphasis(
                self.op("Div", apart, self.op("Add", self.op("ReduceSum", distances), scales.TINY))
            ),
        )

    def greatest(self, x: str, count: int) -> str:
        return self.multi("TopK", 2, x, [count])[0]

    def find(self, region: int, view: list[str], shape: Shape) -> tuple[str, str]:
        """The (1,) score and the flat heat map."""
        scorer, means, heats = self.scorer, [], []
        shapes = [shape, scales.layout_shape(shape, self.reader.side), *((n, n) for n in scorer.cells[2:])]
        distances = dict(enumerate(map(self.search, scorer.indexes[region], view, shapes)))
        distances[0] = self.detail_distances(distances[0], view[0], shape)
        distances |= {s: self.joint_distances(region, s, view[s]) for s in scorer.spans[region]}
        for s, found in distances.items():
            grid, power = (
                self.op("Mul", found, float(scorer.calibration.final_gains[region, s])),
                float(scales.SCALES[s].power),
            )
            count = min(scorer.worst[s], shapes[s][0] * shapes[s][1])
            means.append(self.op("Pow", self.mean(self.greatest(grid, count), count), power))
            if scorer.cells[s] != 1:
                down, across = map(stretching, shapes[s], shape)
                heat = self.op("MatMul", down, self.op("Reshape", self.op("Pow", grid, power), shapes[s]))
                heats.append(self.op("Reshape", self.op("MatMul", heat, across.T), [-1]))
        score = self.op("Max", *means)
        return score, self.peaking_at(
            self.op("Max", *heats), score, min(scorer.worst[0], shape[0] * shape[1])
        )

    def peaking_at(self, heat: str, score: str, count: int) -> str:
        peak, last = (self.op("Gather", self.greatest(heat, count), [place]) for place in (0, count - 1))
        knee = self.op("Min", last, score)
        room, rise = self.op("Sub", score, knee), self.op("Add", self.op("Sub", peak, knee), scales.TINY)
        slope = self.op("Min", self.op("Div", room, rise), 1.0)
        lowered = self.op("Add", knee, self.op("Mul", self.op("Sub", heat, knee), slope))
        return self.op("Add", self.op("Min", heat, lowered), self.op("Relu", self.op("Sub", score, peak)))

    def look(self, region: int, detail: str, score: str, heat: str, shape: Shape) -> str:
        points = self.scorer.indexes[region][0].points
        heats, worst = self.multi("TopK", 2, heat, [min(self.scorer.looked_at, shape[0] * shape[1])])
        shares = self.op("Div", heats, self.op("Add", score, scales.TINY))
        weights = self.op("Unsqueeze", self.op("Pow", shares, float(SHARPNESS)), [0])
        patches = self.op("Gather", detail, worst)
        nearest = self.op("Gather", points, self.nearest_of(patches, points)[1])
        parts = [
            self.unit(self.op("MatMul", weights, x)) for x in (patches, self.op("Sub", patches, nearest))
        ]
        return self.unit(self.op("Concat", *parts, axis=1))


def frozen_inspector(fitted: Fitted, frame: Size | None = None) -> onnx.ModelProto:
    """See docs/inspection.md. `frame` fixes the input's width and height."""
    state = fitted.state
    if state.framing.template:
        raise FewclipError(
            "this inspector searches each frame for the part, and a frozen file cannot hold that search",
            "use the bundle itself, or hold the part in a fixture and fit again with --no-align",
        )
    sizes = _usual_sizes(fitted)
    resize = {"width": sizes[0][0], "height": sizes[0][1], "interpolation": "bilinear", "shortest_edge": None}
    metadata: dict[str, Any] = {
        "kind": "inspector",
        "threshold": fitted.threshold,
        "reject": state.settings.reject,
        "resize": None if state.settings.regions else resize,
        "regions": [{"name": name, "crop": box} for name, box in state.settings.regions.items()],
        "defects": fitted.named[0] if state.defects else [],
        "least_likeness": fitted.least_likeness,
        "range": state.levels,
        "source": fitted.towers.manifest.source,
    }
    return InspectorGraph(fitted, sizes, frame).finished(metadata)
