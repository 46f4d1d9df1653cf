"""The text tower and its gradient as ONNX graphs that share one set of weights.

Each layer returns its output and a function that adds its backward pass to the graph.
"""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from fewclip.export.checkpoints.weights import Block, Linear, TextTower
from fewclip.export.graph import QUICK_SLOPE, TANH_CUBIC, TANH_SLOPE, Graph

Backward = Callable[[str], str]
Layer = tuple[str, Backward]


class _TextGraph(Graph):
    def __init__(self, tower: TextTower) -> None:
        super().__init__()
        self.stack = tower.stack
        x = self.input("embeddings", ["texts", "tokens", self.stack.width])
        pooled = self.input("position", ["texts"], TensorProto.INT64)
        places = self.op("Range", 0, self.op("Gather", self.op("Shape", x), 1), 1)
        chosen = self.op("Equal", places, self.op("Reshape", pooled, [-1, 1, 1]))
        self.chooser = self.op("Cast", chosen, to=TensorProto.FLOAT)  # (texts, 1, tokens), one-hot
        self.mask = None
        if tower.causal:
            later = self.op("Greater", places, self.op("Unsqueeze", places, [1]))
            self.mask = self.op("Where", later, -1e30, 0.0)

        x = self.op("Add", x, self.op("Gather", tower.positions, places))
        self.tape: list[Backward] = []
        for block in self.stack.blocks:
            x = self.record(self.attention_half(x, block, last=block is self.stack.blocks[-1]))
            x = self.record(self.mlp_half(x, block))
        x = self.record(self.linear(self.record(self.layer_norm(x)), tower.head))
        self.raw = self.op("Squeeze", x, [1])

    def record(self, layer: Layer) -> str:
        self.tape.append(layer[1])
        return layer[0]

    def linear(self, x: str, layer: Linear) -> Layer:
        # Gemm takes only matrices, but unlike MatMul it reads a weight transposed without a second copy.
        leading = self.op("Shape", x, end=2)

        def gemm(value: str, transposed: bool) -> str:
            rows = self.op("Flatten", value, axis=2)
            bias = () if transposed else (layer.bias,)
            product = self.op("Gemm", rows, layer.weight, *bias, transB=int(transposed))
            return self.op("Reshape", product, self.op("Concat", leading, [-1], axis=0))

        return gemm(x, False), lambda dy: gemm(dy, True)

    def mean(self, x: str) -> str:
        return self.op("ReduceMean", x, axes=[-1])

    def layer_norm(self, x: str) -> Layer:
        y = self.norm(x, self.stack.width, self.stack.epsilon)

        def backward(dy: str) -> str:
            centred = self.op("Sub", x, self.mean(x))
            variance = self.op("Add", self.mean(self.op("Mul", centred, centred)), self.stack.epsilon)
            along = self.op("Mul", y, self.mean(self.op("Mul", dy, y)))
            return self.op(
                "Div", self.op("Sub", self.op("Sub", dy, self.mean(dy)), along), self.op("Sqrt", variance)
            )

        return y, backward

    def activation(self, x: str) -> Layer:
        kind = self.stack.activation
        gate = self.gate(x, kind)

        def backward(dy: str) -> str:
            square = self.op("Mul", x, x)
            if kind == "erf":
                slope = self.op("Mul", self.op("Exp", self.op("Mul", square, -0.5)), (2 * math.pi) ** -0.5)
            else:  # both other gates are sigmoids, of x or of a cubic
                inner: str | float = QUICK_SLOPE
                if kind == "tanh":
                    inner = self.op(
                        "Add", self.op("Mul", square, 6 * TANH_SLOPE * TANH_CUBIC), 2 * TANH_SLOPE
                    )
                slope = self.op("Mul", self.op("Mul", gate, self.op("Sub", 1.0, gate)), inner)
            return self.op("Mul", dy, self.op("Add", gate, self.op("Mul", x, slope)))

        return self.op("Mul", x, gate), backward

    def attention(self, qkv: str) -> Layer:
        heads = self.stack.heads
        scale = (self.stack.width // heads) ** -0.5
        q, k, v = (self.split_heads(part, heads) for part in self.multi("Split", 3, qkv, axis=2))
        scores = self.op("Mul", self.op("MatMul", q, self.flip(k, 4)), scale)
        weights = self.op("Softmax", self.op("Add", scores, self.mask) if self.mask else scores, axis=-1)

        def backward(dy: str) -> str:
            dy = self.split_heads(dy, heads)
            weighted = self.op("Mul", self.op("MatMul", dy, self.flip(v, 4)), weights)
            shared = self.op("Mul", weights, self.op("ReduceSum", weighted, [-1]))
            dscores = self.op("Mul", self.op("Sub", weighted, shared), scale)
            dq, dk = self.op("MatMul", dscores, k), self.op("MatMul", self.flip(dscores, 4), q)
            dv = self.op("MatMul", self.flip(weights, 4), dy)
            return self.op("Concat", *map(self.join_heads, (dq, dk, dv)), axis=2)

        return self.join_heads(self.op("MatMul", weights, v)), backward

    def choose(self, x: str, last: bool) -> Layer:
        """After the last attention, only the pooled token matters."""
        if not last:
            return x, lambda dy: dy
        return self.op("MatMul", self.chooser, x), lambda dy: self.op("Mul", self.flip(self.chooser, 3), dy)

    def residual(self, skip: Layer, x: str, *steps: Callable[[str], Layer]) -> Layer:
        tape = []
        for step in steps:
            x, back = step(x)
            tape.append(back)
        return self.op("Add", skip[0], x), lambda dy: self.op("Add", skip[1](dy), _rewind(tape, dy))

    def attention_half(self, x: str, block: Block, last: bool) -> Layer:
        return self.residual(
            self.choose(x, last),
            x,
            self.layer_norm,
            lambda h: self.linear(h, block.qkv),
            self.attention,
            lambda h: self.choose(h, last),
            lambda h: self.linear(h, block.out),
        )

    def mlp_half(self, x: str, block: Block) -> Layer:
        up, down = (lambda h: self.linear(h, block.up)), (lambda h: self.linear(h, block.down))
        return self.residual((x, lambda dy: dy), x, self.layer_norm, up, self.activation, down)


def _rewind(tape: list[Backward], gradient: str) -> str:
    for backward in reversed(tape):
        gradient = backward(gradient)
    return gradient


def text_graph(tower: TextTower) -> Graph:
    """`embeddings` (n, tokens, width) and the pooled `position` (n,) give unit `vectors` (n, d)."""
    graph = _TextGraph(tower)
    graph.output("vectors", graph.unit(graph.raw), ["texts", len(tower.head.bias)])
    return graph


def gradient_graph(tower: TextTower) -> Graph:
    """With a `cotangent` (n, d) too, gives the `gradient` of sum(cotangent * vectors) by the embeddings."""
    g = _TextGraph(tower)
    cotangent = g.input("cotangent", ["texts", len(tower.head.bias)])
    unit = g.unit(g.raw)
    radial = g.op("Mul", unit, g.op("ReduceSum", g.op("Mul", unit, cotangent), np.array([-1])))
    draw = g.op("Div", g.op("Sub", cotangent, radial), g.op("ReduceL2", g.raw, axes=[-1]))
    g.output("gradient", _rewind(g.tape, g.op("Unsqueeze", draw, [1])), ["texts", "tokens", g.stack.width])
    return g
