"""A small builder of ONNX graphs, in which arithmetic on a `Value` adds the nodes that compute it."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import xxhash
from onnx import TensorProto, helper, numpy_helper

from fewclip.base.arrays import Array

# Old enough for the onnxruntime builds that come with JetPack, new enough for LayerNormalization.
OPSET, IR_VERSION = 17, 8
CONTRIB = "com.microsoft"
FLOAT, FLOAT16, INT64, UINT8 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64, TensorProto.UINT8
TANH_SLOPE, TANH_CUBIC, QUICK_SLOPE = math.sqrt(2 / math.pi), 0.044715, 1.702
_LEAST_STORED = 16384  # bytes; a smaller array lies inside its graph

#: A float becomes float32, and an int or a list of them int64. None leaves an optional input out.
Operand: TypeAlias = "Value | Array | float | int | Sequence[int] | None"
Shape = Sequence[int | str]


def _operator(kind: str, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda x, other: x.graph.op(kind, *((other, x) if reflected else (x, other)))


@dataclass(frozen=True, eq=False)
class Value:
    """A node's output. The order of operands is kept, as runtimes and the kernels find their layers by it."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that numpy leaves `array * value` to this class
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __pow__ = _operator("Pow")

    def op(self, kind: str, *others: Operand, **attributes: Any) -> "Value":
        """An operator whose first input this is."""
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, dtype: int) -> "Value":
        return self.op("Cast", to=dtype)

    def reshape(self, *sizes: "int | Value") -> "Value":
        """A 0 keeps that axis's size, and a value holds one size or several."""
        if len(numbers := [size for size in sizes if isinstance(size, int)]) == len(sizes):
            return self.op("Reshape", numbers)
        parts = ([size] if isinstance(size, int) else size for size in sizes)
        return self.op("Reshape", self.graph.op("Concat", *parts, axis=0))

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def reduce(self, kind: str, *axes: int, **attributes: Any) -> "Value":
        """The "Max", "Mean" or the like. The axes stay, with size 1, unless `keepdims` is 0."""
        if kind == "Sum" or self.graph.opset >= 18:  # which made the axes an input of them all
            return self.op(f"Reduce{kind}", axes, **attributes)
        return self.op(f"Reduce{kind}", axes=axes, **attributes)

    def top(self, count: "int | Value", **attributes: Any) -> list["Value"]:
        """The greatest values along the last axis, and their places."""
        return self.graph.multi("TopK", 2, self, [count] if isinstance(count, int) else count, **attributes)

    def unit(self) -> "Value":
        """Of length 1 along the last axis."""
        return self / self.reduce("L2", -1)


class Graph:
    """Only the nodes and constants that an output needs are written."""

    def __init__(self, opset: int = OPSET) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: dict[str, tuple[Value, Shape]] = {}
        self.constants: dict[str, Array] = {}
        self._names: dict[int, str] = {}

    def _name(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.asarray(operand, np.int64 if isinstance(operand, int | Sequence) else None)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = self._names.setdefault(id(array), f"constant{len(self.constants)}")
        self.constants[name] = array
        return name

    def multi(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[Value]:
        """An operator with `count` outputs."""
        name = f"{kind}{len(self.nodes)}"
        outputs = [f"{name}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, [*map(self._name, operands)], outputs, name, **attributes))
        return [Value(self, output) for output in outputs]

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> Value:
        return self.multi(kind, 1, *operands, **attributes)[0]

    def define(self, name: str, value: Value) -> None:
        """Give a value the name by which another model's nodes know it."""
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))

    def input(self, name: str, shape: Shape, dtype: int = FLOAT) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, shape: Shape) -> None:
        self.outputs[name] = value, shape

    def branch(self) -> "Graph":
        """The same nodes, with outputs that can be changed apart from this graph's."""
        other = copy.copy(self)
        other.outputs = dict(self.outputs)
        return other

    def model(self, store: Callable[[Array, str], TensorProto] = numpy_helper.from_array) -> onnx.ModelProto:
        """`store` makes a tensor of each constant and its name."""
        ends = [helper.make_node("Identity", [x.name], [name], name) for name, (x, _) in self.outputs.items()]
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes + ends):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        tensors = [store(array, name) for name, array in self.constants.items() if name in needed]
        outputs = [helper.make_tensor_value_info(n, FLOAT, shape) for n, (_, shape) in self.outputs.items()]
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain == CONTRIB for node in nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        graph = helper.make_graph(nodes[::-1], "fewclip", self.inputs, outputs, tensors)
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fewclip")


def save_graphs(
    graphs: Mapping[str, Graph], folder: Path, weights_of: Callable[[str], str]
) -> dict[str, list[str]]:
    """Write the graphs under their names, and return the weight files that each one reads.

    A large array is stored once, in the file that `weights_of` names for the first graph that has it.
    """
    places: dict[bytes, dict[str, Any]] = {}
    read: dict[str, list[str]] = {graph_name: [] for graph_name in graphs}

    def store(array: Array, name: str) -> TensorProto:
        if array.nbytes < _LEAST_STORED:
            return numpy_helper.from_array(array, name)
        if (key := xxhash.xxh3_128_digest(content := array.tobytes())) not in places:
            with (folder / weights_of(graph_name)).open("ab") as file:
                file.write(bytes(-file.tell() % 4096))  # page-aligned weights are mapped, not copied
                places[key] = {"location": weights_of(graph_name), "offset": file.tell()}
                places[key]["length"] = file.write(content)
        read[graph_name].append(places[key]["location"])
        return TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[{"key": word, "value": str(value)} for word, value in places[key].items()],
        )

    for graph_name, graph in graphs.items():
        (folder / graph_name).write_bytes(graph.model(store).SerializeToString())
    return {graph_name: list(dict.fromkeys(files)) for graph_name, files in read.items()}


def layer_norm(x: Value, width: int, epsilon: float) -> Value:
    """With no gain or bias: those are folded into the next matrix."""
    return x.op("LayerNormalization", np.ones(width), np.zeros(width), epsilon=epsilon)


def _twice_gate(x: Value, activation: str) -> Value:
    if activation == "erf":
        return (x / math.sqrt(2)).op("Erf") + 1.0
    return ((x + x**3.0 * TANH_CUBIC) * TANH_SLOPE).op("Tanh") + 1.0


def gate(x: Value, activation: str) -> Value:
    """The factor between 0 and 1 that makes a GELU: gelu(x) = x * gate(x)."""
    return (x * QUICK_SLOPE).op("Sigmoid") if activation == "quick" else _twice_gate(x, activation) * 0.5


def gelu(x: Value, activation: str) -> Value:
    """onnxruntime fuses these nodes into one only if it is `x` that is halved, and not the gate."""
    return x * gate(x, activation) if activation == "quick" else x * 0.5 * _twice_gate(x, activation)


def split_heads(x: Value, heads: int) -> Value:
    """(batch, tokens, width) to (batch, heads, tokens, width / heads)."""
    return x.reshape(0, 0, heads, -1).transpose(0, 2, 1, 3)


def join_heads(x: Value) -> Value:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, -1)
