"""Find the runs of an exported graph's nodes that one kernel does, and put one node in the place of each.

A pattern is written as the calls that it matches. Its names become the fused node's inputs and attributes,
`_` matches anything, and a number matches a constant that holds only that number.
"""

import ast
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np

from fewclip.runtime.encoder.engines.graph_file import GraphFile, Node

_COMPUTED = {
    "x",
    "residual",
    "weights",
    "q",
    "k",
    "v",
    "key_bias",
    "similarity",
}  # other inputs are constants
_NORM = "LayerNormalization(x, 1, 0, epsilon=epsilon)"
_NORMED = f"QuantizeLinear({_NORM}, step, zero)"
_STEPS = (
    "Max(Mul(ReduceMax(Abs(x), _), per_magnitude), step)",
    "Max(Mul(ReduceMax(x, _), per_peak), step)",
)
_PRODUCT = "MatMulIntegerToFloat({}, codes, 1, scales, zero)"
_BY_TOKEN = _PRODUCT.format("QuantizeLinear(Reshape(x, _), _, Expand(zero, _))")
_BY_ROW = f"Mul({_PRODUCT.format('QuantizeLinear(Div(x, _), 1, zero)')}, {_STEPS[0]})"
_LINEARS = (
    *(f"Add(Mul(Reshape({_BY_TOKEN}, _), {steps}), bias)" for steps in _STEPS),
    f"Add({_BY_ROW}, bias)",
    _BY_ROW,
    *(f"MatMulIntegerToFloat({x}, codes, step, scales, zero, None, bias)" for x in (_NORMED, "x")),
)
_MATMULS = ("MatMul(x, Cast(weights, to=1))", "MatMul(x, weights)")
_DENSES = (*(f"Add({product}, bias)" for product in _MATMULS), *_MATMULS)
_ENDINGS = ("Add(residual, {})", "FastGelu({}, **gelu)", "QuickGelu({}, alpha=slope)", "{}")
_CONV = (
    "QuantizeLinear(Conv(DequantizeLinear(x, step, zero), DequantizeLinear(codes, scales, 0, axis=0), "
    "DequantizeLinear(bias, _), **window), out_step, out_zero)"
)
_SUM = f"Add(DequantizeLinear({_CONV}, out_step, out_zero), DequantizeLinear(residual, its_step, its_zero))"
_FLOAT_CONV = "Conv(x, weights, bias, **window)"
_Q, _K, _V = (f"Transpose(Reshape({name}, split), perm=[0, 2, 1, 3])" for name in "qkv")
_SCORES = f"Mul(MatMul({_Q}, Transpose({_K}, perm=[0, 1, 3, 2])), factor)"
_MIX = f"Transpose(MatMul(Softmax(Add({_SCORES}, key_bias), axis=-1), {_V}), perm=[0, 2, 1, 3])"
_MEMBERS = (
    "Cast(Equal(Unsqueeze(Where(_, Gather(ScatterElements(Add(ArgMax(similarity), _), "
    "Cast(TopK(Cast(Slice(TopK({}, _), _, _, _)), _)), _), _), _), _), places))"
)
_MEAN = "MatMul(Expand(Reciprocal(_), _), Reshape(DequantizeLinear(x, step, zero), _))"
#: By the fused node's kind. The first that matches is taken.
_PATTERNS = {
    "Int8Linear": [ending.format(linear) for ending in _ENDINGS for linear in _LINEARS],
    "Dense": [ending.format(dense) for ending in _ENDINGS for dense in _DENSES],
    "Int8Conv": [f"QuantizeLinear({_SUM}, sum_step, sum_zero)", _CONV],
    "FloatConv": [f"Relu(Add({_FLOAT_CONV}, residual), **relu)", f"Relu({_FLOAT_CONV}, **relu)", _FLOAT_CONV],
    "MaxPool": ["QuantizeLinear(MaxPool(DequantizeLinear(x, step, zero), **window), out_step, out_zero)"],
    "SelfAttention": [f"QAttention({_NORMED}, codes, bias, step, scales, None, zero, num_heads=heads)"],
    "WeightedAttention": [_MIX],
    "Members": [_MEMBERS.format(closeness) for closeness in ("Where(exempt, _, _)", "_")],
    "Statistics": [f"Concat({_MEAN}, Sqrt(MatMul(_, Mul(Sub(_, {_MEAN}), _))), axis=1)"],
    "QuantizeLinear": ["QuantizeLinear(Div(x, gains), step, zero)"],
    "Norm": [_NORM],
    "Unit": ["Div(x, ReduceL2(x, axes=[-1]))", "Div(x, ReduceL2(x, -1))"],
}


@cache
def _patterns_by_root() -> dict[str, list[tuple[str, Any]]]:
    found = defaultdict(list)
    for kind, patterns in _PATTERNS.items():
        for pattern in patterns:
            found[pattern.partition("(")[0]].append((kind, ast.parse(pattern, mode="eval").body))
    return dict(found)


def _matches(pattern: Any, value: str, graph: GraphFile, makers: dict[str, Node], fused: Node) -> bool:
    """Whether the value is made as the pattern says. What the names stand for is noted in `fused`."""
    tensor = graph.tensors.get(value)
    if isinstance(pattern, ast.Name):
        is_constant = not value or (tensor is not None and (pattern.id != "bias" or len(tensor.shape) == 1))
        if pattern.id == "_" or not (pattern.id in _COMPUTED or is_constant):
            return pattern.id == "_"
        earlier = fused.named.setdefault(pattern.id, value)
        return earlier == value or (tensor is not None and graph.tensors.get(earlier) == tensor)
    if not isinstance(pattern, ast.Call):
        number = ast.literal_eval(pattern)
        return not value if number is None else tensor is not None and bool(np.all(tensor.read() == number))
    node = makers.get(value)
    if node is None or node.kind != getattr(pattern.func, "id", "") or len(node.inputs) > len(pattern.args):
        return False
    for keyword in pattern.keywords:
        given = node.attributes.get(keyword.arg) if keyword.arg else node.attributes
        if isinstance(keyword.value, ast.Name):
            fused.attributes[keyword.value.id] = given
        elif given != ast.literal_eval(keyword.value):
            return False
    inputs = node.inputs + [""] * len(pattern.args)
    return all(
        _matches(part, name, graph, makers, fused) for part, name in zip(pattern.args, inputs, strict=False)
    )


def fuse(graph: GraphFile) -> list[Node]:
    """The nodes that the outputs need, in order. One inside a fused run stays too, if another reads it."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    needed, kept = set(graph.outputs.values()), []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        for kind, pattern in _patterns_by_root().get(node.kind, ()):
            if _matches(pattern, node.outputs[0], graph, makers, fused := Node(kind, [], node.outputs, {})):
                node = fused
                break
        needed |= node.reads
        kept.append(node)
    return kept[::-1]
