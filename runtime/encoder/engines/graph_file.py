"""Read an ONNX file. The runtime does without the onnx package, and needs only a few fields of its schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array

# Each field's number in onnx.proto, its name here, and its type. All are read as lists.
_SCHEMA = {
    "Model": ["7 graph Graph"],
    "Graph": ["1 nodes Node", "5 tensors Tensor", "12 outputs Output"],
    "Output": ["1 name string"],
    "Node": ["1 inputs string", "2 outputs string", "4 kind string", "5 attributes Attribute"],
    "Attribute": ["1 name string", "2 float float", "3 int int64", "4 text bytes", "8 ints int64"],
    "Tensor": ["1 shape int64", "2 type int64", "8 name string", "9 content bytes", "13 place Entry"],
    "Entry": ["1 key string", "2 value string"],
}
DTYPES = {1: "float32", 2: "uint8", 3: "int8", 6: "int32", 7: "int64", 9: "bool", 10: "float16"}


@cache
def _model_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file, kinds = descriptor_pb2.FileDescriptorProto(name="fewclip"), descriptor_pb2.FieldDescriptorProto
    for title, fields in _SCHEMA.items():
        message = file.message_type.add(name=title)
        for number, name, kind in map(str.split, fields):
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=int(number), label=kinds.LABEL_REPEATED, **typed)
    return message_factory.GetMessages([file])["Model"]


@dataclass(frozen=True)
class Node:
    """An operator. An input that is left out has the name "". Only a fused node has `named` inputs."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    named: dict[str, str] = field(default_factory=dict)

    @property
    def reads(self) -> set[str]:
        return {*self.inputs, *self.named.values()}


@dataclass(frozen=True)
class Tensor:
    """A constant, which lies in the graph's own file or in another beside it."""

    dtype: str
    shape: tuple[int, ...]
    content: bytes
    file: Path | None
    offset: int

    def read(self) -> Array:
        """Raises ValueError if there are too few bytes for the shape."""
        if self.file is None:
            return np.frombuffer(self.content, self.dtype).reshape(self.shape)
        count = min(np.prod(self.shape, dtype=int), self.file.stat().st_size)
        return np.fromfile(self.file, self.dtype, count, offset=self.offset).reshape(self.shape)


@dataclass(frozen=True)
class GraphFile:
    """Its nodes in order, less the Identity ones."""

    nodes: list[Node]
    tensors: Mapping[str, Tensor]
    outputs: dict[str, str]  # the value that each output is


def _tensor(proto: Any, folder: Path) -> Tensor:
    place = {entry.key[0]: entry.value[0] for entry in proto.place}
    file = folder / Path(place["location"]).name if place else None
    dtype, offset = DTYPES.get(proto.type[0], "void"), int(place.get("offset", 0))
    return Tensor(dtype, tuple(proto.shape), b"".join(proto.content), file, offset)


def read_graph(path: Path) -> GraphFile:
    """No weights are read yet."""
    (graph,) = _model_class().FromString(path.read_bytes()).graph
    nodes, same = [], dict[str, str]()
    for proto in graph.nodes:
        inputs = [same.get(name, name) for name in proto.inputs]
        attributes = {a.name[0]: [*a.float, *a.int, *a.text, list(a.ints)][0] for a in proto.attributes}
        if proto.kind[0] == "Identity":
            same[proto.outputs[0]] = inputs[0]
        else:
            nodes.append(Node(proto.kind[0], inputs, list(proto.outputs), attributes))
    outputs = {output.name[0]: same.get(output.name[0], output.name[0]) for output in graph.outputs}
    return GraphFile(nodes, {t.name[0]: _tensor(t, path.parent) for t in graph.tensors}, outputs)
