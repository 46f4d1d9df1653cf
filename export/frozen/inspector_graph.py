"""An inspector as one ONNX model: a frame in, the score and the heat maps out.

Each function follows its namesake in `fewclip.adapters.inspection` or `fewclip.runtime.inspector`. Each
window is resized to the good photos' working shape, so tiles, cells and places are all constants.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx

from fewclip.adapters.inspection import scales
from fewclip.adapters.inspection.bank import Index, Span
from fewclip.adapters.inspection.scorer import (
    REACH,
    RECURRING,
    SHARPNESS,
    SPREAD,
    UNSEEN,
    neighbours,
    stretching,
)
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.export.frozen.frame_graph import FrameInput, Size
from fewclip.export.frozen.frozen_graph import FrozenGraph, check_memory, squares, unit
from fewclip.export.graph import FLOAT, Value
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.inspector.reader import GREY
from fewclip.runtime.inspector.state import State
from fewclip.runtime.views.regions import Box

Shape = tuple[int, int]  # rows and columns of patches


def _usual_sizes(state: State) -> Sequence[Size]:
    """For each window, the working shape that most of the good photos have."""
    shapes = Counter(tuple(map(tuple, photo)) for photo in state.calibration.memory.shapes.tolist())
    if sizes := state.reader.usual_sizes:
        return sizes
    ((usual, count),), stride = shapes.most_common(1), state.reader.rules.stride
    if odd := shapes.total() - count:
        warn(
            f"a frozen inspector gives every frame one shape, and {odd} of the {shapes.total()} good "
            "photos have another; a frame that is squashed to fit scores otherwise than in the bundle"
        )
    return [(columns * stride, rows * stride) for rows, columns in usual]


def _mixed(grid: Value, down: Array, across: Array) -> Value:
    """Flat: a (rows, columns, width) grid, mixed along each axis by a matrix."""
    rows = grid.graph.op("MatMul", across, grid).reshape(down.shape[1], -1)
    return grid.graph.op("MatMul", down, rows).reshape(len(down) * len(across), -1)


def _mean(x: Value, count: int) -> Value:
    return x.reduce("Sum", 0) / float(count)


def _deviation(x: Value, count: int) -> Value:
    apart = x - _mean(x, count)
    return _mean(apart * apart, count).op("Sqrt")


def _texture(pixels: Value, height: int, width: int) -> Value:
    (top, left, rows, columns), pairs = scales.texture_plan(height, width)
    inner, reach = pixels.op("Slice", [top, left], [top + 2 * rows, left + 2 * columns]), max(pairs[-1])
    grey = inner.reshape(rows, 2, columns, 6).reduce("Sum", 1, 3).reshape(1, 1, rows, columns) / 12.0
    kernels = np.zeros((len(pairs), 1, reach + 1, reach + 1), np.float32)
    for (kernel,), (y, x, v, u) in zip(kernels, pairs, strict=True):
        kernel[y, x] += 1
        kernel[v, u] -= 1
    steps = grey.op("Conv", kernels).reshape(len(pairs), -1)
    logs = ((steps * steps).reduce("Mean", 1) + scales.DARK**2).op("Log") * 0.5
    return logs - _mean(logs, len(pairs))


def _least(table: Value) -> Value:
    """(n,), of each row."""
    return table.op("Neg").top(1)[0].op("Neg").reshape(-1)


def _nearest_of(x: Value, points: Array) -> tuple[Value, Value]:
    """(n,) distances, and (n,) nearest points."""
    best, nearest = x.op("Gemm", points, -(points**2).sum(axis=1) / 2, transB=1).top(1)
    return (squares(x) * 0.5 - best).op("Relu").reshape(-1), nearest.reshape(-1)


def _undoubted(x: Value) -> Value:
    """As a query of an index's points."""
    return x.op("Pad", [0, 0, 0, 1])


def _search(index: Index, x: Value, shape: Shape) -> Value:
    check_memory(4 * shape[0] * shape[1] * len(index.points))
    if index.scale.place:
        x = x.op("Concat", index.scale.place * scales.places_of(shape), axis=1)
    return _nearest_of(_undoubted(x), index.points)[0]


def _emphasis(shares: Value) -> Value:
    return (REACH / (shares + SPREAD)).op("Max", 1.0)


def _peaking_at(heat: Value, score: Value, count: int) -> Value:
    peak, last = (heat.top(count)[0].op("Gather", [place]) for place in (0, count - 1))
    knee = last.op("Min", score)
    slope = ((score - knee) / (peak - knee + scales.TINY)).op("Min", 1.0)
    return heat.op("Min", knee + (heat - knee) * slope) + (score - peak).op("Relu")


class InspectorGraph(FrozenGraph):
    """Grids lie flat, as (rows * columns, width)."""

    def __init__(self, state: State, sizes: Sequence[Size], frame_size: Size | None) -> None:
        super().__init__(state.towers, PATCH_GRAPH)
        self.reader, self.scorer, named = state.reader, state.scorer, bool(state.settings.regions)
        frame, scores, looks = FrameInput(self, self.manifest.precision, frame_size), list[Value](), []
        for window, size in zip(self.reader.windows, sizes, strict=True):
            (*grids, pixels), stride = self.grids(frame, window, size), self.reader.rules.stride
            for x, y, right, bottom in self.reader.spans(size[1] // stride, size[0] // stride):
                region, shape = len(scores), (bottom - y, right - x)
                detail, colours = (grid.op("Slice", [y, x], [bottom, right]) for grid in grids)
                own = pixels.op("Slice", [y * stride, x * stride], [bottom * stride, right * stride])
                view = self.view_of(detail, colours, own, shape)
                score, heat, by_scale = self.find(region, view, shape)
                self.output(f"heatmap_{region}" if named else "heatmap", heat.reshape(1, *shape), [1, *shape])
                scores.append(score)
                looks += [self.look(region, view, by_scale, heat, shape)] if state.defects else []
        joined = self.op("Concat", *scores, axis=0)
        score, worst = joined.top(1)
        self.output("score", score, [1])
        if named:
            self.output("scores", joined.op("Unsqueeze", [0]), [1, len(scores)])
        if looks:
            look = self.op("Concat", *looks, axis=0).op("Gather", worst)
            self.output("defects", look @ state.named[1].T, [1, len(state.named[0])])

    def grids(self, frame: FrameInput, window: Box, size: Size) -> tuple[Value, Value, Value]:
        """A window's described patches, each one's mean colour, and its pixels."""
        (width, height), stride = size, self.reader.rules.stride
        pixels = frame.picture(window, width, height)
        floats = pixels.cast(FLOAT)
        if (ignored := self.reader.ignored(window, size)).any():
            floats = self.op("Where", ignored[..., None], float(GREY), floats)
            pixels = frame.for_tower(floats)
        blocks = floats.reshape(height // stride, stride, width // stride, stride, 3)
        colours = (blocks.reduce("Sum", 1, 3, keepdims=0) / float(stride**2) + 0.5).op("Floor")
        detail = self.patch_grid(pixels, width, height, self.reader.rules)
        return detail, colours, floats.reshape(height, width, 3)

    def view_of(self, detail: Value, colours: Value, pixels: Value, shape: Shape) -> list[Value]:
        cells, layout = scales.joint_cells(self.reader.side), scales.layout_shape(shape, self.reader.side)
        averaging = [scales.averaging(count, cells) for count in shape]
        (top, left), (rows, columns) = (round(scales.RIM * count) for count in shape), shape
        count = (rows - 2 * top) * (columns - 2 * left)
        inner = detail.op("Slice", [top, left], [rows - top, columns - left]).reshape(count, -1)
        lit = _mixed(colours, *averaging) + scales.DARK
        light = _mean(lit, cells**2) ** (1 - scales.CAST) * lit.reduce("Mean", 0, 1) ** scales.CAST
        hues = (logs := lit.op("Log")) - logs.reduce("Mean", 1)
        return [
            detail.reshape(rows * columns, -1),
            unit(_mixed(detail, *map(scales.cell_members, shape, layout))),
            _mixed(detail, *averaging),
            (lit / light).op("Sqrt"),
            _deviation(hues, cells**2),
            _texture(pixels, rows * self.reader.rules.stride, columns * self.reader.rules.stride),
            _mean(inner, count).op("Concat", _deviation(inner, count), axis=1),
        ]

    def detail_distances(self, distances: Value, patches: Value, shape: Shape) -> Value:
        """With what recurs forgiven, and what is like a taught defect stressed."""
        scorer, from_good = self.scorer, distances + scales.TINY
        if scorer.forgives(shape[0] * shape[1]):
            table = 1.0 - patches.op("Gemm", patches, transB=1)
            own = _least(self.op("Where", neighbours(*shape, scorer.side), 2.0, table))
            distances -= (distances - own).op("Relu") * RECURRING
        if not len(scorer.bad_patches):
            return distances
        table = (1.0 - patches @ scorer.bad_patches.T).op("Relu")
        return distances * _emphasis(_least(table) / from_good)

    def residual(self, region: int, s: int, x: Value) -> Value:
        good, row = self.scorer.references[region][s], x.reshape(1, -1)
        if isinstance(good, Span):
            centred = row - good.mean
            left: Value = centred - centred.op("Gemm", good.basis, transB=1) @ good.basis
            return left
        return row - self.op("Gather", good.rows, _nearest_of(row, good.rows)[1])

    def joint_distances(self, region: int, s: int, x: Value) -> Value:
        residual = self.residual(region, s, x)
        distances = squares(residual.reshape(self.scorer.cells[s] ** 2, -1)).reshape(-1)
        if not (bad := self.scorer.bad_residuals.get((region, s))):
            return distances
        apart = _nearest_of(residual, np.array(bad))[0] * 2.0
        return distances * _emphasis(apart / (distances.op("ReduceSum") + scales.TINY))

    def find(self, region: int, view: list[Value], shape: Shape) -> tuple[Value, Value, dict[int, Value]]:
        """The (1,) score, the flat heat map and each scale's score."""
        scorer, means, heats = self.scorer, {}, []
        shapes = [shape, scales.layout_shape(shape, self.reader.side), *((n, n) for n in scorer.cells[2:])]
        distances = dict(enumerate(map(_search, scorer.indexes[region], view, shapes)))
        distances[0] = self.detail_distances(distances[0], view[0], shape)
        distances |= {s: self.joint_distances(region, s, view[s]) for s in scorer.references[region]}
        for s, found in distances.items():
            grid, power = found * float(scorer.calibration.final_gains[region, s]), scales.SCALES[s].power
            count = min(scorer.worst[s], shapes[s][0] * shapes[s][1])
            means[s] = _mean(grid.top(count)[0], count) ** float(power)
            if scorer.cells[s] != 1:
                down, across = map(stretching, shapes[s], shape)
                heats.append((down @ (grid ** float(power)).reshape(*shapes[s]) @ across.T).reshape(-1))
        score = self.op("Max", *means.values())
        heat = _peaking_at(self.op("Max", *heats), score, min(scorer.worst[0], shape[0] * shape[1]))
        return score, heat, means

    def look(
        self, region: int, view: list[Value], scores: dict[int, Value], heat: Value, shape: Shape
    ) -> Value:
        points, score = self.scorer.indexes[region][0].points, self.op("Max", *scores.values()) + scales.TINY
        heats, worst = heat.top(min(self.scorer.looked_at, shape[0] * shape[1]))
        weights = ((heats / score) ** float(SHARPNESS)).op("Unsqueeze", [0])
        patches = view[0].op("Gather", worst)
        nearest = self.op("Gather", points, _nearest_of(_undoubted(patches), points)[1])
        nearest = nearest.op("Slice", [0], [-1], [1])
        seen = unit(self.op("Concat", unit(weights @ patches), unit(weights @ (patches - nearest)), axis=1))
        shares = {s: (own / score) ** float(SHARPNESS) for s, own in scores.items()}
        parts = [seen * self.op("Max", *(share for s, share in shares.items() if s not in UNSEEN))]
        for s in UNSEEN:
            row = view[s].reshape(1, -1)
            parts.append(unit(self.residual(region, s, row)) * shares[s] if s in shares else row * 0.0)
        return unit(self.op("Concat", *parts, axis=1))


def frozen_inspector(state: State, frame: Size | None = None) -> onnx.ModelProto:
    """See docs/inspection.md. `frame` fixes the input's width and height."""
    if state.framing.template:
        raise FewclipError(
            "this inspector searches each frame for the part, and a frozen file cannot hold that search",
            "use the bundle itself, or hold the part in a fixture and fit again with --no-align",
        )
    sizes = _usual_sizes(state)
    resize = {"width": sizes[0][0], "height": sizes[0][1], "interpolation": "bilinear", "shortest_edge": None}
    metadata = {
        "kind": "inspector",
        "threshold": state.threshold,
        "reject": state.settings.reject,
        "resize": None if state.settings.regions else resize,
        "defects": state.named[0] if state.defects else [],
        "least_likeness": state.least_likeness,
        "range": state.levels,
    }
    return InspectorGraph(state, sizes, frame).finished(state.settings.regions, metadata)
