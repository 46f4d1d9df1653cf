"""A small builder of ONNX graphs, and the layers that the image and text graphs share."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fewclip.base.arrays import Array

# Old enough for the onnxruntime builds that come with JetPack, new enough for LayerNormalization.
OPSET, IR_VERSION = 17, 8
CONTRIB = "com.microsoft"
TANH_SLOPE, TANH_CUBIC, QUICK_SLOPE = math.sqrt(2 / math.pi), 0.044715, 1.702

Operand = str | Array | float | int | Sequence[int]
Shape = Sequence[int | str]


class Graph:
    """Operands are a node's output, an array, a float (float32), or an int or a list of ints (int64)."""

    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.constants: dict[str, Array] = {}
        self._prefix = prefix
        self._names: dict[int, str] = {}

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.int64 if isinstance(operand, int | Sequence) else None)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = self._names.setdefault(id(array), f"{self._prefix}constant{len(self.constants)}")
        self.constants[name] = array
        return name

    def multi(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        name = f"{self._prefix}{kind}{len(self.nodes)}"
        outputs = [f"{name}_{i}" for i in range(count)]
        self.nodes.append(
            helper.make_node(kind, [self._name(x) for x in operands], outputs, name, **attributes)
        )
        return outputs

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self.multi(kind, 1, *operands, **attributes)[0]

    def input(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, value: str, shape: Shape) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name], name))
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def norm(self, x: str, width: int, epsilon: float, gain: float = 1.0) -> str:
        gains, zeros = np.full(width, gain, np.float32), np.zeros(width, np.float32)
        return self.op("LayerNormalization", x, gains, zeros, epsilon=epsilon)

    def unit(self, x: str) -> str:
        return self.op("Div", x, self.op("ReduceL2", x, axes=[-1]))

    def gate(self, x: str, activation: str) -> str:
        """The factor between 0 and 1 that makes a GELU: gelu(x) = x * gate(x)."""
        if activation == "quick":
            return self.op("Sigmoid", self.op("Mul", x, QUICK_SLOPE))
        if activation == "erf":
            curve = self.op("Erf", self.op("Div", x, math.sqrt(2)))
        else:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), TANH_CUBIC))
            curve = self.op("Tanh", self.op("Mul", cubic, TANH_SLOPE))
        return self.op("Mul", self.op("Add", curve, 1.0), 0.5)

    def split_heads(self, x: str, heads: int) -> str:
        """(batch, tokens, width) to (batch, heads, tokens, width / heads)."""
        return self.op("Transpose", self.op("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])

    def join_heads(self, x: str) -> str:
        return self.op("Reshape", self.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])

    def flip(self, x: str, rank: int) -> str:
        """Swap the last two axes."""
        return self.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])

    def model(self, stored: Mapping[str, TensorProto] | None = None) -> onnx.ModelProto:
        """The finished model. Constants that are not among the `stored` ones lie inside it."""
        tensors = [(stored or {}).get(n) or numpy_helper.from_array(a, n) for n, a in self.constants.items()]
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == CONTRIB for node in self.nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        graph = helper.make_graph(self.nodes, "fewclip", self.inputs, self.outputs, tensors)
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fewclip")


def save_graphs(graphs: Mapping[str, Graph], weights: Path) -> None:
    """Write each graph beside one file of weights, in which an array that they share lies once."""
    offsets: dict[int, int] = {}
    with weights.open("wb") as file:
        for graph_name, graph in graphs.items():
            stored = {}
            for name, array in graph.constants.items():
                if array.nbytes < 16384:
                    continue
                if id(array) not in offsets:
                    file.write(bytes(-file.tell() % 4096))  # page-aligned weights are mapped, not copied
                    offsets[id(array)] = file.tell()
                    file.write(array.tobytes())
                stored[name] = tensor = TensorProto(
                    name=name,
                    dims=array.shape,
                    data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                    data_location=TensorProto.EXTERNAL,
                )
                place = {"location": weights.name, "offset": offsets[id(array)], "length": array.nbytes}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
            weights.with_name(graph_name).write_bytes(graph.model(stored).SerializeToString())
