"""A small builder of ONNX graphs, and the layers that the image and text graphs share."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import xxhash
from onnx import TensorProto, helper, numpy_helper

from fewclip.base.arrays import Array

# Old enough for the onnxruntime builds that come with JetPack, new enough for LayerNormalization.
OPSET, IR_VERSION = 17, 8
CONTRIB = "com.microsoft"
TANH_SLOPE, TANH_CUBIC, QUICK_SLOPE = math.sqrt(2 / math.pi), 0.044715, 1.702
_LEAST_STORED = 16384  # bytes; a smaller array lies inside its graph

Operand = str | Array | float | int | Sequence[int]
Shape = Sequence[int | str]


class Graph:
    """Operands are a node's output, an array, a float (float32), or an int or a list of ints (int64)."""

    def __init__(self, prefix: str = "", opset: int = OPSET) -> None:
        self.opset = opset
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
        if self.opset >= 18:  # which made the axes an input
            return self.op("Div", x, self.op("ReduceL2", x, [-1]))
        return self.op("Div", x, self.op("ReduceL2", x, axes=[-1]))

    def _twice_gate(self, x: str, activation: str) -> str:
        if activation == "erf":
            curve = self.op("Erf", self.op("Div", x, math.sqrt(2)))
        else:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), TANH_CUBIC))
            curve = self.op("Tanh", self.op("Mul", cubic, TANH_SLOPE))
        return self.op("Add", curve, 1.0)

    def gate(self, x: str, activation: str) -> str:
        """The factor between 0 and 1 that makes a GELU: gelu(x) = x * gate(x)."""
        if activation == "quick":
            return self.op("Sigmoid", self.op("Mul", x, QUICK_SLOPE))
        return self.op("Mul", self._twice_gate(x, activation), 0.5)

    def gelu(self, x: str, activation: str) -> str:
        """onnxruntime fuses these nodes into one only if it is `x` that is halved, and not the gate."""
        if activation == "quick":
            return self.op("Mul", x, self.gate(x, activation))
        return self.op("Mul", self.op("Mul", x, 0.5), self._twice_gate(x, activation))

    def split_heads(self, x: str, heads: int) -> str:
        """(batch, tokens, width) to (batch, heads, tokens, width / heads)."""
        return self.op("Transpose", self.op("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])

    def join_heads(self, x: str) -> str:
        return self.op("Reshape", self.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])

    def flip(self, x: str, rank: int) -> str:
        """Swap the last two axes."""
        return self.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])

    def branch(self) -> "Graph":
        """A copy that can be added to, while this graph stays as it is."""
        other = Graph()
        vars(other).update({name: copy.copy(getattr(self, name)) for name in vars(other)})
        return other

    def prune(self) -> None:
        """Drop the nodes and constants that no output needs. Add nothing after this."""
        needed, kept = {output.name for output in self.outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: array for name, array in self.constants.items() if name in needed}

    def model(self, stored: Mapping[str, TensorProto] | None = None) -> onnx.ModelProto:
        """The finished model. Constants that are not among the `stored` ones lie inside it."""
        tensors = [(stored or {}).get(n) or numpy_helper.from_array(a, n) for n, a in self.constants.items()]
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain == CONTRIB for node in self.nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        graph = helper.make_graph(self.nodes, "fewclip", self.inputs, self.outputs, tensors)
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fewclip")


def _stored_tensor(name: str, array: Array, file_name: str, offset: int) -> TensorProto:
    tensor = TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=TensorProto.EXTERNAL,
    )
    for key, value in {"location": file_name, "offset": offset, "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save_graphs(
    graphs: Mapping[str, Graph], folder: Path, weights_of: Callable[[str], str]
) -> dict[str, list[str]]:
    """Write the graphs under their names, and return the weight files that each one reads.

    A large array is stored once, in the file that `weights_of` names for the first graph that has it.
    """
    places: dict[bytes, tuple[str, int]] = {}
    read = {}
    for graph_name, graph in graphs.items():
        stored, files = {}, dict[str, None]()
        for name, array in graph.constants.items():
            if array.nbytes < _LEAST_STORED:
                continue
            content = array.tobytes()
            if (key := xxhash.xxh3_128_digest(content)) not in places:
                with (folder / weights_of(graph_name)).open("ab") as file:
                    file.write(bytes(-file.tell() % 4096))  # page-aligned weights are mapped, not copied
                    places[key] = weights_of(graph_name), file.tell()
                    file.write(content)
            stored[name], files[places[key][0]] = _stored_tensor(name, array, *places[key]), None
        (folder / graph_name).write_bytes(graph.model(stored).SerializeToString())
        read[graph_name] = list(files)
    return read
