"""The text tower and its gradient as ONNX graphs that share one set of weights.

Each layer returns its output and a function that adds its backward pass to the graph.
"""

import math
from collections.abc import Callable
from functools import partial

from fewclip.export.checkpoints.weights import Linear, Stack, TextTower
from fewclip.export.graph import (
    FLOAT,
    INT64,
    QUICK_SLOPE,
    TANH_CUBIC,
    TANH_SLOPE,
    Graph,
    Value,
    gate,
    join_heads,
    layer_norm,
    split_heads,
)

Result = tuple[Value, Callable[[Value], Value]]
Layer = Callable[[Value], Result]
_SWAPPED = (0, 1, 3, 2)  # the axes of each head's matrix, transposed


def _chain(layers: list[Layer], x: Value) -> Result:
    tape = []
    for layer in layers:
        x, back = layer(x)
        tape.append(back)

    def backward(dy: Value) -> Value:
        for back in reversed(tape):
            dy = back(dy)
        return dy

    return x, backward


def _residual(skip: list[Layer], branch: list[Layer], x: Value) -> Result:
    (kept, back_skip), (added, back_branch) = _chain(skip, x), _chain(branch, x)
    return kept + added, lambda dy: back_skip(dy) + back_branch(dy)


def _linear(layer: Linear, x: Value) -> Result:
    # Gemm takes only matrices, but unlike MatMul it reads a weight transposed without a second copy.
    leading = x.op("Shape", end=2)
    y = x.op("Flatten", axis=2).op("Gemm", layer.weight, layer.bias, transB=0).reshape(leading, -1)
    return y, lambda dy: dy.op("Flatten", axis=2).op("Gemm", layer.weight, transB=1).reshape(leading, -1)


def _norm(stack: Stack, x: Value) -> Result:
    y = layer_norm(x, stack.width, stack.epsilon)
    centred = x - x.reduce("Mean", -1)
    spread = ((centred * centred).reduce("Mean", -1) + stack.epsilon).op("Sqrt")
    return y, lambda dy: (dy - dy.reduce("Mean", -1) - y * (dy * y).reduce("Mean", -1)) / spread


def _gelu(kind: str, x: Value) -> Result:
    share = gate(x, kind)
    if kind == "erf":
        slope = (x * x * -0.5).op("Exp") * (2 * math.pi) ** -0.5
    else:  # both other gates are sigmoids, of x or of a cubic
        inner = QUICK_SLOPE if kind == "quick" else x * x * (6 * TANH_SLOPE * TANH_CUBIC) + 2 * TANH_SLOPE
        slope = share * (1.0 - share) * inner
    return x * share, lambda dy: dy * (share + x * slope)


def _attention(stack: Stack, mask: Value | None, qkv: Value) -> Result:
    scale = (stack.width // stack.heads) ** -0.5
    q, k, v = (split_heads(part, stack.heads) for part in qkv.graph.multi("Split", 3, qkv, axis=2))
    scores = q @ k.transpose(*_SWAPPED) * scale
    weights = (scores + mask if mask else scores).op("Softmax", axis=-1)

    def backward(dy: Value) -> Value:
        dy = split_heads(dy, stack.heads)
        weighted = dy @ v.transpose(*_SWAPPED) * weights
        dscores = (weighted - weights * weighted.reduce("Sum", -1)) * scale
        dq, dk, dv = dscores @ k, dscores.transpose(*_SWAPPED) @ q, weights.transpose(*_SWAPPED) @ dy
        return qkv.graph.op("Concat", *map(join_heads, (dq, dk, dv)), axis=2)

    return join_heads(weights @ v), backward


def _tower(graph: Graph, tower: TextTower) -> Result:
    """Takes `embeddings` (n, tokens, width) and the pooled `position` (n,), and gives (n, 1, d)."""
    stack, x = tower.stack, graph.input("embeddings", ["texts", "tokens", tower.stack.width])
    places = graph.op("Range", 0, x.op("Shape").op("Gather", 1), 1)
    chosen = places.op("Equal", graph.input("position", ["texts"], INT64).reshape(-1, 1, 1)).cast(FLOAT)
    mask = places.op("Greater", places.op("Unsqueeze", [1])).op("Where", -1e30, 0.0) if tower.causal else None
    norm, attention = partial(_norm, stack), partial(_attention, stack, mask)

    def choose(tokens: Value) -> Result:
        return chosen @ tokens, lambda dy: chosen.transpose(0, 2, 1) * dy

    layers: list[Layer] = []
    for block in stack.blocks:
        qkv, out, up, down = (partial(_linear, part) for part in (block.qkv, block.out, block.up, block.down))
        # After the last attention, only the pooled token matters.
        last: list[Layer] = [choose] if block is stack.blocks[-1] else []
        layers.append(partial(_residual, last, [norm, qkv, attention, *last, out]))
        layers.append(partial(_residual, [], [norm, up, partial(_gelu, stack.activation), down]))
    return _chain(
        [*layers, norm, partial(_linear, tower.head)], x + graph.op("Gather", tower.positions, places)
    )


def text_graphs(tower: TextTower) -> tuple[Graph, Graph]:
    """The graph of unit `vectors` (n, d), and that of the `gradient` of sum(`cotangent` * vectors)."""
    forward, backward, shape = Graph(), Graph(), ("texts", len(tower.head.bias))
    forward.output("vectors", _tower(forward, tower)[0].op("Squeeze", [1]).unit(), shape)
    raw, back = _tower(backward, tower)
    raw, cotangent = raw.op("Squeeze", [1]), backward.input("cotangent", shape)
    unit = raw.unit()
    draw = (cotangent - unit * (unit * cotangent).reduce("Sum", -1)) / raw.reduce("L2", -1)
    backward.output("gradient", back(draw.op("Unsqueeze", [1])), ["texts", "tokens", tower.stack.width])
    return forward, backward
