"""A traced tower in int8. No scale is shared between images, so a vector never depends on its batch."""

import math
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import TensorProto, helper

from fewclip.base.arrays import Array
from fewclip.export.convnet.conv_net import Step
from fewclip.export.convnet.conv_plan import ConvPlan, round_to_nearest
from fewclip.export.convnet.traced import IMAGES
from fewclip.export.convnet.traced_graph import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, TracedGraph
from fewclip.export.graph import CONTRIB
from fewclip.runtime.bundle.manifest import ImageRules

_MIDDLE = np.array(128, np.uint8)


class Int8TracedGraph(TracedGraph):
    """Products with a matrix of weights run in int8, with a scale for each row. The rest is float32."""

    def _product(self, x: str, weight: Array) -> str:
        held = round_to_nearest(weight)
        peaks = self.op("ReduceMax", self.op("Abs", x), [-1])
        steps = self.op("Max", self.op("Mul", peaks, 1 / 127), 1e-9)
        codes = self.op("QuantizeLinear", self.op("Div", x, steps), 1.0, _MIDDLE)
        product = self.op(
            "MatMulIntegerToFloat", codes, held.codes, 1.0, held.scales, _MIDDLE, domain=CONTRIB
        )
        return self.op("Mul", product, steps)

    def paste(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """A stack of matrices stays in float32, and is stored in float16."""
        for node in nodes:
            given = {"alpha": 1, "beta": 1} | {a.name: helper.get_attribute_value(a) for a in node.attribute}
            plain = given["alpha"] == given["beta"] == 1 and not given.get("transA")
            weight = self.constants.get(node.input[1]) if node.op_type in ("MatMul", "Gemm") else None
            if weight is None or not plain:
                self.nodes.append(node)
            elif weight.ndim == 2:
                y = self._product(node.input[0], weight.T if given.get("transB") else weight)
                self.define(node.output[0], self.op("Add", y, node.input[2]) if node.input[2:] else y)
            else:
                widened = self.op("Cast", weight.astype(np.float16), to=TensorProto.FLOAT)
                self.define(node.output[0], self.op("MatMul", node.input[0], widened))


class Int8ConvGraph(Int8TracedGraph):
    """Every map is 8-bit too, in ONNX's standard quantise-dequantise form, which runtimes fuse.

    The first `spared` steps stay in float32.
    """

    def __init__(self, model: onnx.ModelProto, rules: ImageRules, plan: ConvPlan, spared: int) -> None:
        super().__init__(model, rules)
        self.plan, self.spared = plan, plan.net.steps[:spared]
        self.codes: dict[str, str] = {}

    def _bordered(self, pixels: str, rows: int, columns: int) -> str:
        """Padding with zeros after normalising is padding with the mean colour, which Pad cannot do."""
        colour = np.round(255 * np.array(self.rules.mean)).astype(np.uint8)
        for axis, width in ((1, rows), (2, columns)):
            if width:
                border = self.op(
                    "Expand", colour, self.op("Shape", self.op("Slice", pixels, [0], [width], [axis]))
                )
                pixels = self.op("Concat", border, pixels, border, axis=axis)
        return pixels

    def _scale(self, name: str) -> tuple[float, Array]:
        scale = self.plan.scales[name]
        return scale.step, np.array(scale.zero, np.uint8)

    def _widened(self, name: str) -> str:
        return self.op("DequantizeLinear", self.codes[name], *self._scale(name))

    def _add_step(self, step: Step) -> None:
        """Codes saturate at the ends of their range, so a ReLU needs no node."""
        inputs, attributes = [self._widened(name) for name in step.inputs], step.attributes
        if step.kind == "Conv":
            kernel, zeros = self.plan.kernels[step], np.zeros(len(step.weight), np.int8)
            bias_scales = kernel.scales * np.float32(self.plan.scales[step.inputs[0]].step)
            inputs.append(self.op("DequantizeLinear", kernel.codes, kernel.scales, zeros, axis=0))
            inputs.append(self.op("DequantizeLinear", kernel.bias, bias_scales, axis=0))
        if step.inputs == [IMAGES]:
            attributes = {**attributes, "pads": [0] * 4}
        y = self.op(step.kind, *inputs, **attributes)
        self.codes[step.output] = self.op("QuantizeLinear", y, *self._scale(step.output))

    def _channels_last(self, name: str) -> str:
        """A map in float32, short of its gains. onnxruntime's int8 maps lie this way round already."""
        turned = self.op("Transpose", self.codes[name], perm=TO_CHANNELS_LAST)
        return self.op("DequantizeLinear", turned, *self._scale(name))

    def _start_from_pixels(self, pixels: str) -> None:
        """Pixels are 8-bit already, so with the normalisation in the first weights they need no rounding."""
        bordered = self._bordered(pixels, *self.plan.net.steps[0].window()["padding"])
        self.codes[IMAGES] = self.op("Transpose", bordered, perm=TO_CHANNELS_FIRST)

    def _start_in_float(self, pixels: str) -> None:
        self.normalise(pixels)
        for step in self.spared:
            weights = (step.weight, step.bias) if step.kind == "Conv" else ()
            y = self.op(step.kind, *step.inputs, *weights, **step.attributes)
            y = self.op("Relu", y) if step.floor == 0 else y
            self.define(step.output, y if math.isinf(step.ceiling) else self.op("Min", y, step.ceiling))
        last = self.spared[-1].output
        turned = self.op("Transpose", last, perm=TO_CHANNELS_LAST)
        codes = self.op(
            "QuantizeLinear", self.op("Div", turned, self.plan.scales[last].gains), *self._scale(last)
        )
        self.codes[last] = self.op("Transpose", codes, perm=TO_CHANNELS_FIRST)

    def body(self, pixels: str) -> None:
        """Each map is also defined in float32, for whatever reads it. The unread ones are pruned."""
        net = self.plan.net
        (self._start_in_float if self.spared else self._start_from_pixels)(pixels)
        for step in net.steps[len(self.spared) :]:
            self._add_step(step)
            whole = self.op("Mul", self._channels_last(step.output), self.plan.scales[step.output].gains)
            self.define(step.output, self.op("Transpose", whole, perm=TO_CHANNELS_FIRST))
        stages = {output.name for output in self.traced.graph.output[1:]}
        rounded = {step.output for step in net.steps[len(self.spared) :]}
        for node in net.rest:
            if node.output[0] in stages and node.input[0] in rounded:
                self.define(node.output[0], self._channels_last(node.input[0]))
                self.gains[node.output[0]] = self.plan.scales[node.input[0]].gains
            else:
                self.paste([node])
