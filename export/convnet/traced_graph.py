"""A traced tower's graphs, in float and in int8: from pixels to its vector and pooled stages, or its patches.

No scale is shared between images, so a vector never depends on its batch.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fewclip.base.arrays import Array
from fewclip.export.convnet.calibration import ConvPlan
from fewclip.export.convnet.traced import FEATURES, IMAGES, OPSET, Stage
from fewclip.export.convnet.trunk import Step
from fewclip.export.graph import CONTRIB, FLOAT, UINT8, Graph, Value
from fewclip.export.image_files import Pooled
from fewclip.export.int8_weights import MIDDLE, round_to_nearest
from fewclip.runtime.bundle.manifest import ImageRules

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _int8_product(x: Value, weight: Array) -> Value:
    """With a scale for each row."""
    held, steps = round_to_nearest(weight), (x.op("Abs").reduce("Max", -1) * (1 / 127)).op("Max", 1e-9)
    codes = (x / steps).op("QuantizeLinear", 1.0, MIDDLE)
    return codes.op("MatMulIntegerToFloat", held.codes, 1.0, held.scales, MIDDLE, domain=CONTRIB) * steps


class TracedGraph(Graph):
    """The traced nodes as they are or, with `int8`, with their matrices of weights rounded.

    Call `add_tower` or `add_patches`, once.
    """

    def __init__(self, model: onnx.ModelProto, rules: ImageRules, int8: bool = False) -> None:
        super().__init__(OPSET)
        self.traced, self.rules, self.int8 = model.graph, rules, int8
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.gains: dict[str, Array] = {}  # by a stage's value, what its channels are yet to be multiplied by

    def paste(self, node: onnx.NodeProto) -> None:
        """Add a traced node. In int8, a stack of matrices stays in float32, and is stored in float16."""
        given = {"alpha": 1, "beta": 1} | {a.name: helper.get_attribute_value(a) for a in node.attribute}
        plain = given["alpha"] == given["beta"] == 1 and not given.get("transA")
        if not (
            self.int8 and node.op_type in ("MatMul", "Gemm") and plain and node.input[1] in self.constants
        ):
            self.nodes.append(node)
            return
        (x, _, *bias), weight = (Value(self, name) for name in node.input), self.constants[node.input[1]]
        if weight.ndim == 2:
            y = _int8_product(x, weight.T if given.get("transB") else weight)
        else:
            y = x @ self.op("Cast", weight.astype(np.float16), to=FLOAT)
        self.define(node.output[0], y + bias[0] if bias else y)

    def normalise(self, pixels: Value) -> None:
        """Define the traced model's input."""
        mean, std = np.array([self.rules.mean, self.rules.std], float).reshape(2, 3, 1, 1)
        self.define(IMAGES, (pixels.cast(FLOAT).transpose(*_CHANNELS_FIRST) - 255 * mean) / (255 * std))

    def body(self, pixels: Value) -> None:
        """Define the features and each stage's value."""
        self.normalise(pixels)
        for node in self.traced.node:
            self.paste(node)

    def _scaled(self, x: Value, stage: Stage) -> Value:
        return x * self.gains[stage.value] if stage.value in self.gains else x

    def _pool(self, stage: Stage) -> Value:
        """(n, 2 * channels). A product with ones is ten times as quick as onnxruntime's ReduceMean."""
        places = Value(self, stage.value).reshape(0, -1, stage.channels)
        count = places.op("Shape", start=1, end=2)
        shares = count.cast(FLOAT).op("Reciprocal").op("Expand", self.op("Concat", [1], count, axis=0))
        centred = places - (mean := shares @ places)
        spread = (shares @ (centred * centred)).op("Sqrt")
        return self._scaled(mean.op("Concat", spread, axis=1), stage).op("Flatten")

    def add_tower(self, stages: list[Stage]) -> list[Pooled]:
        """Gives `vectors`, and returns where the stages' pooled features are."""
        self.body(self.input("pixels", ["images", self.rules.height, self.rules.width, 3], UINT8))
        dim = self.traced.output[0].type.tensor_type.shape.dim[1].dim_value
        self.output("vectors", Value(self, FEATURES).unit(), ["images", dim])
        return [Pooled(stage.block, self._pool(stage), 2 * stage.channels) for stage in stages]

    def _patch_layer(self, stage: Stage, stride: int) -> Value:
        """Each place is the mean of its 3 x 3 neighbours, which forgives a slight shift (as in PatchCore)."""
        x = Value(self, stage.value).transpose(*_CHANNELS_FIRST)
        x = x.op("AveragePool", kernel_shape=[3, 3], pads=[1] * 4)
        if (factor := stage.stride // stride) > 1:
            x = x.op("Resize", None, np.array([1, 1, factor, factor], np.float32), mode="linear")
        return self._scaled(x.transpose(*_CHANNELS_LAST), stage)

    def add_patches(self, stages: list[Stage]) -> None:
        """Gives `patches` at the first stage's stride, and the last stage pooled as `vectors`."""
        self.body(self.input("pixels", ["images", "height", "width", 3], UINT8))
        layers = [self._patch_layer(stage, stages[0].stride) for stage in stages]
        width = sum(stage.channels for stage in stages)
        self.output("patches", self.op("Concat", *layers, axis=3), ["images", "rows", "columns", width])
        self.output("vectors", self._pool(stages[-1]).unit(), ["images", 2 * stages[-1].channels])


class Int8ConvGraph(TracedGraph):
    """Every map is 8-bit too, in ONNX's standard quantise-dequantise form, which runtimes fuse.

    The first `spared` steps stay in float32.
    """

    def __init__(self, model: onnx.ModelProto, rules: ImageRules, plan: ConvPlan, spared: int) -> None:
        super().__init__(model, rules, int8=True)
        self.plan, self.spared, self.rounded = plan, plan.trunk.steps[:spared], plan.trunk.steps[spared:]
        self.codes: dict[str, Value] = {}

    def _scale(self, name: str) -> tuple[float, Array]:
        scale = self.plan.scales[name]
        return scale.step, np.array(scale.zero, np.uint8)

    def _add_step(self, step: Step) -> None:
        """Codes saturate at the ends of their range, so a ReLU needs no node."""
        inputs = [self.codes[name].op("DequantizeLinear", *self._scale(name)) for name in step.inputs]
        if step.kind == "Conv":
            kernel, zeros = self.plan.kernels[step], np.zeros(len(step.weight), np.int8)
            bias_scales = kernel.scales * np.float32(self.plan.scales[step.inputs[0]].step)
            inputs.append(self.op("DequantizeLinear", kernel.codes, kernel.scales, zeros, axis=0))
            inputs.append(self.op("DequantizeLinear", kernel.bias, bias_scales, axis=0))
        attributes = step.attributes | ({"pads": [0] * 4} if step.inputs == [IMAGES] else {})
        y = self.op(step.kind, *inputs, **attributes)
        self.codes[step.output] = y.op("QuantizeLinear", *self._scale(step.output))

    def _channels_last(self, name: str) -> Value:
        """A map in float32, short of its gains. onnxruntime's int8 maps lie this way round already."""
        return self.codes[name].transpose(*_CHANNELS_LAST).op("DequantizeLinear", *self._scale(name))

    def _start_from_pixels(self, pixels: Value) -> None:
        """Pixels are 8-bit already, so with the normalisation in the first weights they need no rounding.

        Padding with zeros after normalising is then padding with the mean colour, which Pad cannot do.
        """
        colour = np.round(255 * np.array(self.rules.mean)).astype(np.uint8)
        for axis, width in enumerate(self.rounded[0].window()["padding"], 1):
            if width:
                border = self.op("Expand", colour, pixels.op("Slice", [0], [width], [axis]).op("Shape"))
                pixels = self.op("Concat", border, pixels, border, axis=axis)
        self.codes[IMAGES] = pixels.transpose(*_CHANNELS_FIRST)

    def _start_in_float(self, pixels: Value) -> None:
        self.normalise(pixels)
        for step in self.spared:
            weights = (step.weight, step.bias) if step.kind == "Conv" else ()
            y = self.op(step.kind, *(Value(self, name) for name in step.inputs), *weights, **step.attributes)
            y = y.op("Relu") if step.floor == 0 else y
            self.define(step.output, y if math.isinf(step.ceiling) else y.op("Min", step.ceiling))
        last = self.spared[-1].output
        turned = Value(self, last).transpose(*_CHANNELS_LAST) / self.plan.scales[last].gains
        self.codes[last] = turned.op("QuantizeLinear", *self._scale(last)).transpose(*_CHANNELS_FIRST)

    def body(self, pixels: Value) -> None:
        """Each map is also defined in float32, for whatever reads it. The unread ones are not written."""
        (self._start_in_float if self.spared else self._start_from_pixels)(pixels)
        for step in self.rounded:
            self._add_step(step)
            whole = self._channels_last(step.output) * self.plan.scales[step.output].gains
            self.define(step.output, whole.transpose(*_CHANNELS_FIRST))
        stages, rounded = {x.name for x in self.traced.output[1:]}, {step.output for step in self.rounded}
        for node in self.plan.trunk.rest:
            if node.output[0] in stages and node.input[0] in rounded:
                self.define(node.output[0], self._channels_last(node.input[0]))
                self.gains[node.output[0]] = self.plan.scales[node.input[0]].gains
            else:
                self.paste(node)
