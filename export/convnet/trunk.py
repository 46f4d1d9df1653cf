"""The convolutional trunk of a traced model, as steps that onnxruntime can run on 8-bit maps."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

from fewclip.base.arrays import Array
from fewclip.export.convnet.traced import FINEST_STRIDE, IMAGES


@dataclass(frozen=True, eq=False)
class Step:
    """An ONNX node, with the ReLU that follows it. An average pool is a convolution of each channel alone."""

    kind: str  # "Conv", "Add" or "MaxPool"
    inputs: list[str]
    output: str
    attributes: dict[str, Any] = field(default_factory=dict)
    weight: Array = field(default_factory=lambda: np.zeros(0))  # (outputs, inputs / group, rows, columns)
    bias: Array = field(default_factory=lambda: np.zeros(0))
    floor: float = -math.inf
    ceiling: float = math.inf
    pools: bool = False

    @property
    def groups(self) -> int:
        """How many separate convolutions lie side by side."""
        return int(self.attributes.get("group", 1))

    def window(self) -> dict[str, Any]:
        """How the kernel moves, as torch's keywords."""
        given = self.attributes
        return {"stride": given["strides"], "padding": given["pads"][:2], "dilation": given["dilations"]}

    def run(self, *maps: torch.Tensor) -> torch.Tensor:
        """On (n, channels, rows, columns), in float32 and before the ReLU."""
        if self.kind == "Add":
            return maps[0] + maps[1]
        if self.kind == "MaxPool":
            size, ceil = self.attributes["kernel_shape"], bool(self.attributes.get("ceil_mode"))
            pooled: torch.Tensor = functional.max_pool2d(maps[0], size, ceil_mode=ceil, **self.window())
            return pooled
        weight, bias = torch.tensor(self.weight), torch.tensor(self.bias)
        return functional.conv2d(maps[0], weight, bias, groups=self.groups, **self.window())


@dataclass(frozen=True)
class Trunk:
    """A traced model in two parts."""

    steps: list[Step]  # the first, and no other, takes `IMAGES`
    rest: list[onnx.NodeProto]  # what stays in float32: the head, and the way out for each stage

    def strides(self) -> dict[str, int]:
        """For each map, the pixels from one place to the next."""
        strides = {IMAGES: 1}
        for step in self.steps:
            strides[step.output] = strides[step.inputs[0]] * step.attributes.get("strides", [1])[0]
        return strides

    def openings(self) -> list[int]:
        """Numbers of first steps that may stay in float32, where faint detail is finer than a code.

        They are none, the stem, and the stem with each further block of the first stage. After each, a
        single map holds all that the later steps read.
        """
        strides, last_reader = self.strides(), {n: i for i, s in enumerate(self.steps) for n in s.inputs}
        ends = [n for n, step in enumerate(self.steps[:-1], 1) if strides[step.output] == FINEST_STRIDE]
        return [0, *(n for n in ends if all(last_reader.get(s.output, 0) < n for s in self.steps[: n - 1]))]


def _step(node: onnx.NodeProto, constants: dict[str, Array], shapes: dict[str, list[int]]) -> Step | None:
    """The node as a step, if it can be one."""
    inputs, output = list(node.input), node.output[0]
    if node.op_type == "Add":
        return Step("Add", inputs, output) if shapes.get(inputs[0]) == shapes.get(inputs[1]) else None
    given = {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1]}
    attributes: dict[str, Any] = given | {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if attributes["pads"][:2] != attributes["pads"][2:] or len(shapes.get(inputs[0], ())) != 4:
        return None
    if node.op_type == "MaxPool":
        return Step("MaxPool", inputs, output, attributes, pools=True)
    if node.op_type == "Conv" and all(name in constants for name in inputs[1:]):
        weight = constants[inputs[1]]
        bias = constants[inputs[2]] if inputs[2:] else np.zeros(len(weight), np.float32)
        return Step("Conv", inputs[:1], output, attributes, weight, bias)
    _, channels, *size = shapes[inputs[0]]
    if node.op_type != "AveragePool" or any(attributes["pads"]):
        return None
    kernel = attributes["kernel_shape"]
    if kernel != attributes["strides"] or np.mod(size, kernel).any():
        return None
    weight = np.full((channels, 1, *kernel), 1 / math.prod(kernel), np.float32)
    attributes = {**given, "strides": kernel, "group": channels}
    return Step("Conv", inputs, output, attributes, weight, np.zeros(channels, np.float32), pools=True)


def _clipped(step: Step, node: onnx.NodeProto, constants: dict[str, Array]) -> Step | None:
    """The step with the ReLU or ReLU6 that `node` is, if it is one."""
    limits = [float(constants.get(name, np.nan)) for name in node.input[1:]] if node.op_type == "Clip" else []
    if step.pools or (node.op_type != "Relu" and not (len(limits) == 2 and limits[0] == 0)):
        return None
    return replace(step, output=node.output[0], floor=0.0, ceiling=min([step.ceiling, *limits[1:]]))


def read_trunk(model: onnx.ModelProto) -> Trunk | None:
    """None unless every convolution is in one unbroken run of steps, as in a ResNet or MobileNetV2.

    Around any other operator, such as a SiLU or a gate, maps would be widened and rounded again, which
    costs more time than int8 saves.
    """
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    described = (*graph.input, *graph.value_info, *graph.output)
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in described}
    uses = Counter(name for node in graph.node for name in node.input if node.op_type != "Shape")
    steps: dict[str, Step] = {}
    rest = []
    for node in graph.node:
        source = steps.get(node.input[0]) if node.input else None
        if source and uses[source.output] == 1 and (clipped := _clipped(source, node, constants)):
            steps[clipped.output] = clipped
            del steps[source.output]
        elif (step := _step(node, constants, shapes)) and all(n in (IMAGES, *steps) for n in step.inputs):
            steps[step.output] = step
        else:
            rest.append(node)
    found = list(steps.values())
    if not found or found[0].kind != "Conv" or found[0].groups > 1 or uses[IMAGES] > 1:
        return None
    return None if any(node.op_type == "Conv" for node in rest) else Trunk(found, rest)
