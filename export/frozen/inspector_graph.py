"""An inspector as one ONNX model: each region's pixels in, the score and the heat maps out.

Each method follows the code in `fewclip.adapters.inspection` or `fewclip.runtime.inspector` that it is named
after. The shapes are fixed at those of the good photos, so tiles, cells and places are all constants.
"""

import copy
import json
from collections import Counter
from typing import Any

import onnx
from onnx import helper

from fewclip.adapters.inspection import scales, scoring
from fewclip.adapters.inspection.bank import Index
from fewclip.base.errors import FewclipError, warn
from fewclip.export.graph import Graph
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.inspector.fitted import Fitted
from fewclip.runtime.views.tiles import Tile, tiles_of

_LARGEST = 1_900_000_000  # bytes of weights, or of distances; an ONNX file holds at most 2 GB

Shape = tuple[int, int]  # rows and columns of patches


def _usual_shapes(fitted: Fitted) -> list[Shape]:
    """For each region, the shape that most of the good photos have."""
    shapes = Counter(tuple(map(tuple, photo)) for photo in fitted.calibration.memory.shapes.tolist())
    ((usual, count),) = shapes.most_common(1)
    if odd := shapes.total() - count:
        warn(
            f"a frozen inspector takes frames of one shape, and {odd} of the {shapes.total()} good "
            "photos have another; a frame that is squashed to fit scores otherwise than in the bundle"
        )
    return list(usual)


def _numbered(name: str, region: int, fitted: Fitted) -> str:
    return f"{name}_{region}" if fitted.state.settings.regions else name


def _check_memory(size: int) -> None:
    if size > _LARGEST:
        raise FewclipError(
            f"frozen, this inspector would need more than {size / 1e9:.1f} GB",
            "use the bundle itself, or an int8 encoder with a smaller size or fewer regions",
        )


class InspectorGraph(Graph):
    """Grids lie flat, as (rows * columns, width)."""

    def __init__(self, fitted: Fitted, shapes: list[Shape], tower: onnx.GraphProto, opset: int) -> None:
        super().__init__("inspector/", opset)
        self.fitted, self.rules, self.shapes, self.scorer = fitted, fitted.reader.rules, shapes, fitted.scorer
        scores, looks = [], []
        for region, shape in enumerate(shapes):
            height, width = (count * self.rules.stride for count in shape)
            name = _numbered("pixels", region, fitted)
            pixels = self.input(name, [1, height, width, 3], onnx.TensorProto.UINT8)
            if fitted.towers.manifest.precision != "int8":  # TensorRT takes uint8 only into a Cast
                pixels = self.op("Cast", pixels, to=onnx.TensorProto.FLOAT)
            tiles = tiles_of(width, height, self.rules)
            view = self.view([self.run_tower(tower, pixels, tile) for tile in tiles], shape)
            score, heat = self.find(region, view)
            self.output(
                _numbered("heatmap", region, fitted), self.op("Reshape", heat, [1, *shape]), [1, *shape]
            )
            scores.append(score)
            looks += [self.look(region, view[0], score, heat)] if fitted.state.looks else []
        joined = self.op("Concat", *scores, axis=0)
        score, worst = self.multi("TopK", 2, joined, [1])
        self.output("score", score, [1])
        if fitted.state.settings.regions:
            self.output("scores", self.op("Unsqueeze", joined, [0]), [1, len(shapes)])
        if looks:
            look = self.op("Gather", self.op("Concat", *looks, axis=0), worst)
            self.output("defects", self.op("MatMul", look, fitted.named[1].T), [1, len(fitted.named[0])])

    def run_tower(self, tower: onnx.GraphProto, pixels: str, tile: Tile) -> tuple[Tile, str, str]:
        """A tile's patches and vector. Each pass is a copy of the tower's nodes, on the same weights."""
        shared, prefix = {"", *(tensor.name for tensor in tower.initializer)}, f"tower{len(self.nodes)}/"
        piece = self.op("Slice", pixels, [tile.top, tile.left], [tile.bottom, tile.right], [1, 2])
        self.nodes.append(helper.make_node("Identity", [piece], [f"{prefix}pixels"]))
        for node in map(copy.copy, tower.node):
            node.name = node.name and prefix + node.name
            for names in (node.input, node.output):
                names[:] = [name if name in shared else prefix + name for name in names]
            self.nodes.append(node)
        return tile, f"{prefix}patches", f"{prefix}vectors"

    def squares(self, x: str) -> str:
        return self.op("ReduceSum", self.op("Mul", x, x), [-1])

    def unit(self, x: str) -> str:
        return self.op("Div", x, self.op("Sqrt", self.op("Add", self.squares(x), scales.TINY)))

    def fold(self, x: str, width: int) -> str:
        signs = scales.fold_signs(width)
        parts = self.op("Reshape", self.op("Pad", x, [0, 0, 0, signs.size - width]), [-1, *signs.shape])
        return self.unit(self.op("ReduceSum", self.op("Mul", parts, signs), [1], keepdims=0))

    def describe_patches(self, patches: str, rows: int, columns: int) -> str:
        widths, count, own = self.rules.widths, rows * columns, self.fitted.towers.manifest.patches
        if own and (step := self.rules.stride // own.stride) > 1:
            patches = self.op(
                "ReduceSum", self.op("Reshape", patches, [rows, step, columns, step, -1]), [1, 3]
            )
        flat = self.op("Reshape", patches, [count, sum(widths)])
        centred = self.op(
            "Sub", flat, self.op("Mul", self.op("ReduceSum", flat, [0]), self.rules.centring / count)
        )
        layers = self.multi("Split", len(widths), centred, widths, axis=1)
        return self.fold(self.op("Concat", *map(self.unit, layers), axis=1), sum(widths))

    def view(self, passes: list[tuple[Tile, str, str]], shape: Shape) -> list[str]:
        """The three scales, from each tile's patches and vector."""
        stride, placed = self.rules.stride, []
        for tile, patches, _ in passes:
            rows, columns, _ = tile.weights.shape
            grid = self.op("Reshape", self.describe_patches(patches, rows, columns), [rows, columns, -1])
            top, left = tile.top // stride, tile.left // stride
            margins = [top, left, 0, shape[0] - top - rows, shape[1] - left - columns, 0]
            placed.append(self.op("Pad", self.op("Mul", grid, tile.weights), margins))
        detail = self.unit(self.op("Sum", *placed))
        cells = self.layout_shape(shape)
        down, across = (scales.cell_members(*pair) for pair in zip(shape, cells, strict=True))
        layout = self.op(
            "MatMul", down, self.op("Reshape", self.op("MatMul", across, detail), [shape[0], -1])
        )
        return [
            self.op("Reshape", detail, [shape[0] * shape[1], -1]),
            self.unit(self.op("Reshape", layout, [cells[0] * cells[1], -1])),
            self.fold(self.op("Sum", *(vector for _, _, vector in passes)), len(self.rules.reference)),
        ]

    def layout_shape(self, shape: Shape) -> Shape:
        return scales.layout_shape(shape, self.fitted.reader.side)

    def search(self, index: Index, x: str, shape: Shape) -> tuple[str, str]:
        """(n,) distances, and (n,) nearest points."""
        _check_memory(4 * shape[0] * shape[1] * len(index.points))
        if index.scale.place:
            x = self.op("Concat", x, index.scale.place * scales.places_of(shape), axis=1)
        halves = (index.points**2).sum(axis=1) / 2
        best, nearest = self.multi("TopK", 2, self.op("Gemm", x, index.points, -halves, transB=1), [1])
        distances = self.op("Relu", self.op("Sub", self.op("Mul", self.squares(x), 0.5), best))
        return self.op("Reshape", distances, [-1]), self.op("Reshape", nearest, [-1])

    def greatest(self, x: str, count: int) -> str:
        return self.multi("TopK", 2, x, [count])[0]

    def find(self, region: int, view: list[str]) -> tuple[str, str]:
        """The (1,) score and the flat heat map."""
        shape, maps, means = self.shapes[region], [], []
        shapes = shape, self.layout_shape(shape), (1, 1)
        for s, (index, gain) in enumerate(
            zip(self.scorer.indexes[region], self.scorer.calibration.gains[region], strict=True)
        ):
            maps.append(self.op("Mul", self.search(index, view[s], shapes[s])[0], float(gain)))
            count = min(self.scorer.worst[s], shapes[s][0] * shapes[s][1])
            means.append(self.op("Div", self.op("ReduceSum", self.greatest(maps[-1], count)), float(count)))
        down, across = (scoring.stretching(*pair) for pair in zip(shapes[1], shape, strict=True))
        layout = self.op("MatMul", self.op("MatMul", down, self.op("Reshape", maps[1], shapes[1])), across.T)
        score, heat = self.op("Max", *means), self.op("Max", maps[0], self.op("Reshape", layout, [-1]))
        return score, self.peaking_at(heat, score, min(self.scorer.worst[0], shape[0] * shape[1]))

    def peaking_at(self, heat: str, score: str, count: int) -> str:
        peak, last = (self.op("Gather", self.greatest(heat, count), [place]) for place in (0, -1))
        knee = self.op("Min", last, score)
        room, rise = self.op("Sub", score, knee), self.op("Add", self.op("Sub", peak, knee), scales.TINY)
        slope = self.op("Min", self.op("Div", room, rise), 1.0)
        lowered = self.op("Add", knee, self.op("Mul", self.op("Sub", heat, knee), slope))
        return self.op("Add", self.op("Min", heat, lowered), self.op("Relu", self.op("Sub", score, peak)))

    def look(self, region: int, detail: str, score: str, heat: str) -> str:
        index, (rows, columns) = self.scorer.indexes[region][0], self.shapes[region]
        count = min(self.scorer.looked_at, rows * columns)
        heats, worst = self.multi("TopK", 2, heat, [count])
        shares = self.op("Div", heats, self.op("Add", score, scales.TINY))
        weights = self.op("Unsqueeze", self.op("Pow", shares, float(scoring.SHARPNESS)), [0])
        patches = self.op("Gather", detail, worst)
        nearest = self.op("Gather", index.points, self.search(index, patches, (count, 1))[1])
        parts = [
            self.unit(self.op("MatMul", weights, x)) for x in (patches, self.op("Sub", patches, nearest))
        ]
        return self.unit(self.op("Concat", *parts, axis=1))


def _metadata(fitted: Fitted, shapes: list[Shape]) -> dict[str, str]:
    settings, stride = fitted.state.settings, fitted.reader.rules.stride
    resizes: list[dict[str, Any]] = [
        {
            "width": columns * stride,
            "height": rows * stride,
            "interpolation": "bilinear",
            "shortest_edge": None,
        }
        for rows, columns in shapes
    ]
    values = {
        "kind": "inspector",
        "threshold": fitted.threshold,
        "reject": settings.reject,
        "resize": None if settings.regions else resizes[0],
        "regions": [
            {"name": name, "crop": crop, "resize": resize}
            for (name, crop), resize in zip(settings.regions.items(), resizes, strict=False)
        ],
        "defects": fitted.named[0] if fitted.state.looks else [],
        "range": fitted.state.levels,
        "source": fitted.towers.manifest.source,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def frozen_inspector(fitted: Fitted) -> onnx.ModelProto:
    """See docs/inspection.md."""
    manifest, shapes = fitted.towers.manifest, _usual_shapes(fitted)
    folder = fitted.towers.checked(PATCH_GRAPH, *manifest.graphs[PATCH_GRAPH])
    rules = fitted.reader.rules
    passes = sum(
        len(tiles_of(columns * rules.stride, rows * rules.stride, rules)) for rows, columns in shapes
    )
    _check_memory(passes * manifest.size_of(PATCH_GRAPH))  # onnxruntime packs the weights anew for each pass
    tower = onnx.load(folder / PATCH_GRAPH)
    opset = next(entry.version for entry in tower.opset_import if not entry.domain)
    model = InspectorGraph(fitted, shapes, tower.graph, opset).model()
    model.graph.initializer.extend(tower.graph.initializer)
    model.ir_version = tower.ir_version
    del model.opset_import[:]
    model.opset_import.extend(tower.opset_import)
    helper.set_model_props(model, _metadata(fitted, shapes))
    return model
