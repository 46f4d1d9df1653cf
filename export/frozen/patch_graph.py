"""The start of a frozen graph that works on patches. It follows `fewclip.runtime.encoder.patch_grid`."""

import copy
import json
from collections.abc import Mapping

import onnx
from onnx import helper

from fewclip.adapters.inspection import scales
from fewclip.base.errors import FewclipError
from fewclip.export.graph import Graph
from fewclip.runtime.bundle.manifest import PATCH_GRAPH, PatchRules
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.views.tiles import Tile, tiles_of

_LARGEST = 1_900_000_000  # bytes of weights, or of distances; an ONNX file holds at most 2 GB


def check_memory(size: int) -> None:
    """Raise if so many bytes are too many."""
    if size > _LARGEST:
        raise FewclipError(
            f"frozen, this model would need more than {size / 1e9:.1f} GB",
            "use the bundle itself, or an int8 encoder with a smaller size or fewer regions",
        )


class PatchGraph(Graph):
    """Shapes are fixed, so the tiles are constants."""

    def __init__(self, prefix: str, towers: Towers, rules: PatchRules) -> None:
        self.manifest, self.rules, self._passes = towers.manifest, rules, 0
        self._tower = onnx.load(towers.checked(PATCH_GRAPH, *self.manifest.graphs[PATCH_GRAPH]) / PATCH_GRAPH)
        super().__init__(
            prefix, next(entry.version for entry in self._tower.opset_import if not entry.domain)
        )

    def squares(self, x: str) -> str:
        return self.op("ReduceSum", self.op("Mul", x, x), [-1])

    def unit(self, x: str) -> str:
        return self.op("Div", x, self.op("Sqrt", self.op("Add", self.squares(x), scales.TINY)))

    def fold(self, x: str, width: int) -> str:
        signs = scales.fold_signs(width)
        parts = self.op("Reshape", self.op("Pad", x, [0, 0, 0, signs.size - width]), [-1, *signs.shape])
        return self.unit(self.op("ReduceSum", self.op("Mul", parts, signs), [1], keepdims=0))

    def _run_tower(self, pixels: str, tile: Tile) -> str:
        """A tile's patches. Each pass is a copy of the tower's nodes, on the same weights."""
        tower, self._passes = self._tower.graph, self._passes + 1
        check_memory(self._passes * self.manifest.size_of(PATCH_GRAPH))  # onnxruntime packs them for each
        shared, prefix = {"", *(tensor.name for tensor in tower.initializer)}, f"tower{self._passes}/"
        piece = self.op("Slice", pixels, [tile.top, tile.left], [tile.bottom, tile.right], [1, 2])
        self.nodes.append(helper.make_node("Identity", [piece], [f"{prefix}pixels"]))
        for node in map(copy.copy, tower.node):
            node.name = node.name and prefix + node.name
            for names in (node.input, node.output):
                names[:] = [name if name in shared else prefix + name for name in names]
            self.nodes.append(node)
        return f"{prefix}patches"

    def _describe_patches(self, patches: str, rows: int, columns: int) -> str:
        widths, count, own = self.rules.widths, rows * columns, self.manifest.patches
        if own and (step := self.rules.stride // own.stride) > 1:
            patches = self.op(
                "ReduceSum", self.op("Reshape", patches, [rows, step, columns, step, -1]), [1, 3]
            )
        flat = self.op("Reshape", patches, [count, sum(widths)])
        mean = self.op("Mul", self.op("ReduceSum", flat, [0]), self.rules.centring / count)
        layers = self.multi("Split", len(widths), self.op("Sub", flat, mean), widths, axis=1)
        return self.fold(self.op("Concat", *map(self.unit, layers), axis=1), sum(widths))

    def patch_grid(self, pixels: str, width: int, height: int) -> str:
        """(rows, columns, any) unit vectors, of (1, height, width, 3) pixels as the tower takes them."""
        stride, placed = self.rules.stride, []
        for tile in tiles_of(width, height, self.rules):
            rows, columns, _ = tile.weights.shape
            flat = self._describe_patches(self._run_tower(pixels, tile), rows, columns)
            weighted = self.op("Mul", self.op("Reshape", flat, [rows, columns, -1]), tile.weights)
            margins = [tile.top, tile.left, 0, height - tile.bottom, width - tile.right, 0]
            placed.append(self.op("Pad", weighted, [margin // stride for margin in margins]))
        return self.unit(self.op("Sum", *placed))

    def finished(self, metadata: Mapping[str, object]) -> onnx.ModelProto:
        """With the tower's weights, and each value of the metadata as JSON."""
        model = self.model()
        model.graph.initializer.extend(self._tower.graph.initializer)
        model.ir_version = self._tower.ir_version
        del model.opset_import[:]
        model.opset_import.extend(self._tower.opset_import)
        helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        return model
