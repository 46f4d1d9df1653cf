"""A traced tower's graphs: from pixels to its vector and pooled stages, or to its patches."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from fewclip.base.arrays import Array
from fewclip.export.convnet.traced import FEATURES, IMAGES, OPSET, Stage
from fewclip.export.graph import Graph
from fewclip.export.image_files import Pooled
from fewclip.runtime.bundle.manifest import ImageRules

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class TracedGraph(Graph):
    """The traced nodes as they are. Call `add_tower` or `add_patches`, once."""

    def __init__(self, model: onnx.ModelProto, rules: ImageRules) -> None:
        super().__init__(opset=OPSET)
        self.traced, self.rules = model, rules
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.gains: dict[str, Array] = {}  # by a stage's value, what its channels are yet to be multiplied by

    def paste(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Add some of the traced nodes."""
        self.nodes.extend(nodes)

    def define(self, name: str, value: str) -> None:
        """Give a value the name by which traced nodes know it."""
        self.nodes.append(onnx.helper.make_node("Identity", [value], [name]))

    def normalise(self, pixels: str) -> None:
        """Define the traced model's input."""
        mean, std = np.array([self.rules.mean, self.rules.std], float).reshape(2, 3, 1, 1)
        channels = self.op("Transpose", self.op("Cast", pixels, to=TensorProto.FLOAT), perm=TO_CHANNELS_FIRST)
        self.define(IMAGES, self.op("Div", self.op("Sub", channels, 255 * mean), 255 * std))

    def body(self, pixels: str) -> None:
        """Define the features and each stage's value."""
        self.normalise(pixels)
        self.paste(self.traced.graph.node)

    def _scaled(self, x: str, stage: Stage) -> str:
        return self.op("Mul", x, self.gains[stage.value]) if stage.value in self.gains else x

    def _pool(self, stage: Stage) -> str:
        """(n, 2 * channels). A product with ones is ten times as quick as onnxruntime's ReduceMean."""
        places = self.op("Reshape", stage.value, [0, -1, stage.channels])
        count = self.op("Shape", places, start=1, end=2)
        share = self.op("Reciprocal", self.op("Cast", count, to=TensorProto.FLOAT))
        shares = self.op("Expand", share, self.op("Concat", [1], count, axis=0))
        mean = self.op("MatMul", shares, places)
        centred = self.op("Sub", places, mean)
        spread = self.op("Sqrt", self.op("MatMul", shares, self.op("Mul", centred, centred)))
        return self.op("Flatten", self._scaled(self.op("Concat", mean, spread, axis=1), stage))

    def _start(self, height: int | str, width: int | str) -> None:
        self.body(self.input("pixels", ["images", height, width, 3], TensorProto.UINT8))

    def add_tower(self, stages: list[Stage]) -> list[Pooled]:
        """Gives `vectors`, and returns where the stages' pooled features are."""
        self._start(self.rules.height, self.rules.width)
        dim = self.traced.graph.output[0].type.tensor_type.shape.dim[1].dim_value
        self.output("vectors", self.unit(FEATURES), ["images", dim])
        return [Pooled(stage.block, self._pool(stage), 2 * stage.channels) for stage in stages]

    def _patch_layer(self, stage: Stage, stride: int) -> str:
        """Each place is the mean of its 3 x 3 neighbours, which forgives a slight shift (as in PatchCore)."""
        x = self.op("Transpose", stage.value, perm=TO_CHANNELS_FIRST)
        x = self.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
        if (factor := stage.stride // stride) > 1:
            x = self.op("Resize", x, "", np.array([1, 1, factor, factor], np.float32), mode="linear")
        return self._scaled(self.op("Transpose", x, perm=TO_CHANNELS_LAST), stage)

    def add_patches(self, stages: list[Stage]) -> None:
        """Gives `patches` at the first stage's stride, and the last stage pooled as `vectors`."""
        self._start("height", "width")
        layers = [self._patch_layer(stage, stages[0].stride) for stage in stages]
        width = sum(stage.channels for stage in stages)
        self.output("patches", self.op("Concat", *layers, axis=3), ["images", "rows", "columns", width])
        self.output("vectors", self.unit(self._pool(stages[-1])), ["images", 2 * stages[-1].channels])
