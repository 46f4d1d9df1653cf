"""What every kind's frozen graph holds: the frame, passes of a tower and, for some, a grid of patches."""

import copy
import json
from collections.abc import Callable, Mapping

import onnx
from onnx import helper, numpy_helper

from fewclip.adapters.inspection import scales
from fewclip.base.errors import FewclipError
from fewclip.export.graph import Graph, Value
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.encoder.engines.graph_file import read_graph
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.views.regions import Box
from fewclip.runtime.views.tiles import tiles_of

_LARGEST = 2**31 - 2**24  # bytes of weights, or of distances: protobuf's limit, less room for the nodes


def check_memory(size: int) -> None:
    """Raise if so many bytes are too many."""
    if size > _LARGEST:
        raise FewclipError(
            f"frozen, this model would need more than ONNX's limit of 2 GB ({size / 1e9:.1f} GB)",
            "use the bundle itself, or an int8 encoder with fewer examples, fewer regions or a smaller size",
        )


def squares(x: Value) -> Value:
    return (x * x).reduce("Sum", -1)


def unit(x: Value) -> Value:
    """As `scales.unit`, which leaves a row of zeros alone."""
    return x / (squares(x) + scales.TINY).op("Sqrt")


class FrozenGraph(Graph):
    """It holds the weights of the towers' image graph of this `name`."""

    def __init__(self, towers: Towers, name: str) -> None:
        self.manifest, self._bytes, self._passes = towers.manifest, towers.manifest.size_of(name), 0
        check_memory(self._bytes)
        path = towers.checked(name, *self.manifest.graphs[name]) / name
        model = onnx.load(path, load_external_data=False)  # onnx refuses weights in a linked file
        super().__init__(next(entry.version for entry in model.opset_import if not entry.domain))
        self.tower, stored = list(map(copy.copy, model.graph.node)), read_graph(path).tensors
        self.constants = {
            f"tower/{t.name}": stored[t.name].read() if t.external_data else numpy_helper.to_array(t)
            for t in model.graph.initializer
        }

    def run_tower(self, pixels: Value) -> Callable[[str], Value]:
        """The tower's outputs by name. Each pass is a copy of its nodes, on the same weights."""
        self._passes += 1
        check_memory(self._passes * self._bytes)  # onnxruntime packs the weights for each
        prefix = f"tower{self._passes}/"

        def renamed(name: str) -> str:
            return f"tower/{name}" if f"tower/{name}" in self.constants else name and prefix + name

        self.define(renamed("pixels"), pixels)
        for node in map(copy.copy, self.tower):
            node.name = node.name and prefix + node.name
            node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
            self.nodes.append(node)
        return lambda output: Value(self, renamed(output))

    def _described(self, patches: Value, rows: int, columns: int, rules: PatchRules) -> Value:
        """As `describe_patches`, of a pass's patches at the stride of the `rules`."""
        width, count, own = sum(rules.widths), rows * columns, self.manifest.patches
        if own and (step := rules.stride // own.stride) > 1:
            patches = patches.reshape(rows, step, columns, step, -1).reduce("Sum", 1, 3)
        flat = patches.reshape(count, width)
        centred = flat - flat.reduce("Sum", 0) * (rules.centring / count)
        layers = self.multi("Split", len(rules.widths), centred, rules.widths, axis=1)
        signs = scales.fold_signs(width)
        padded = self.op("Concat", *map(unit, layers), axis=1).op("Pad", [0, 0, 0, signs.size - width])
        return unit((padded.reshape(-1, *signs.shape) * signs).reduce("Sum", 1, keepdims=0))

    def patch_grid(self, pixels: Value, width: int, height: int, rules: PatchRules) -> Value:
        """As the runtime's `patch_grid`, of (1, height, width, 3) pixels. The tiles are constants."""
        placed = []
        for tile in tiles_of(width, height, rules):
            rows, columns, _ = tile.weights.shape
            piece = pixels.op("Slice", [tile.top, tile.left], [tile.bottom, tile.right], [1, 2])
            grid = self._described(self.run_tower(piece)("patches"), rows, columns, rules)
            margins = [tile.top, tile.left, 0, height - tile.bottom, width - tile.right, 0]
            weighted = grid.reshape(rows, columns, -1) * tile.weights
            placed.append(weighted.op("Pad", [margin // rules.stride for margin in margins]))
        return unit(self.op("Sum", *placed))

    def finished(self, regions: Mapping[str, Box], metadata: Mapping[str, object]) -> onnx.ModelProto:
        """With each value of the metadata as JSON."""
        check_memory(sum(array.nbytes for array in self.constants.values()))
        listed = [{"name": name, "crop": box} for name, box in regions.items()]
        model, values = self.model(), {**metadata, "regions": listed, "source": self.manifest.source}
        helper.set_model_props(model, {key: json.dumps(value) for key, value in values.items()})
        return model
