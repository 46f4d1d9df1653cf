"""The int8 ViT for CPUs, on onnxruntime's own fused operators. docs/export.md gives the reasons.

No scale is shared between images, so a vector never depends on the rest of its batch.
"""

import numpy as np
from onnx import TensorProto

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import AttentionPool, Block, Linear, Vit
from fewclip.export.graph import CONTRIB, QUICK_SLOPE
from fewclip.export.vit.quantisation import GELU_FLOOR, GELU_ZERO, NORM_STEP, Plan
from fewclip.export.vit.vit_graph import VitGraph
from fewclip.runtime.bundle.manifest import ImageRules

_MIDDLE = np.array(128, np.uint8)


class Int8VitGraph(VitGraph):
    """Takes a rotated ViT."""

    def __init__(self, vit: Vit, rules: ImageRules, plan: Plan) -> None:
        super().__init__(vit, rules)
        self.plan, self.quantised = plan, plan.layers

    def pixels(self, height: int | str, width: int | str) -> str:
        return self.input("pixels", ["images", height, width, 3], TensorProto.UINT8)

    def embed_patches(self, patches: str, weight: Array, mean: Array, std: Array) -> str:
        held, grey = self.plan.embed, ((_MIDDLE / 255 - mean) / std) @ weight
        operands = (patches, held.codes, 1.0, held.scales, _MIDDLE, "", grey)
        return self.op("MatMulIntegerToFloat", *operands, domain=CONTRIB)

    def multiply(self, x: str, weight: Array) -> str:
        """What stays in float32 is stored in float16; onnxruntime widens it once, at load."""
        return self.op("MatMul", x, self.op("Cast", weight.astype(np.float16), to=TensorProto.FLOAT))

    def activate(self, x: str) -> str:
        """The tanh GELU is quicker than the erf one, and differs from it by a twentieth of a step at most."""
        if self.stack.activation == "quick":
            return self.op("QuickGelu", x, alpha=QUICK_SLOPE, domain=CONTRIB)
        return self.op("FastGelu", x, domain=CONTRIB)

    def attention(self, q: str, k: str, v: str) -> str:
        """Fused, it works in blocks that stay in the cache, and its memory grows only as the tokens do."""
        if self.sizes:
            return super().attention(q, k, v)
        return self.op("MultiHeadAttention", q, k, v, num_heads=self.stack.heads, domain=CONTRIB)

    def self_attention(self, normed: str, layer: Linear) -> str:
        """One operator writes each head's queries, keys and values where it will read them.

        It holds every score at once, so it is not for frames of any size.
        """
        if self.sizes or self.tokens is None:
            return super().self_attention(normed, layer)
        held = self.quantised[layer]
        operands = (self.norm_codes(normed), held.codes, layer.bias, NORM_STEP, held.scales, "", _MIDDLE)
        return self.op("QAttention", *operands, num_heads=self.stack.heads, domain=CONTRIB)

    def norm_codes(self, normed: str) -> str:
        return self.op("QuantizeLinear", normed, NORM_STEP, _MIDDLE)

    def by_token(self, x: str, layer: Linear, steps: str, zero: Array) -> str:
        """A product whose input has a scale for each token, which the output is multiplied back by."""
        held, flat_steps = self.quantised[layer], self.op("Reshape", steps, [-1])
        zeros = self.op("Expand", zero, self.op("Shape", flat_steps))
        codes = self.op(
            "QuantizeLinear", self.op("Reshape", x, [-1, len(held.codes)]), flat_steps, zeros, axis=0
        )
        product = self.op("MatMulIntegerToFloat", codes, held.codes, 1.0, held.scales, zero, domain=CONTRIB)
        tokens = [self.tokens] if self.tokens else self.op("Shape", x, start=1, end=2)
        product = self.op("Reshape", product, self.op("Concat", [-1], tokens, [len(layer.bias)], axis=0))
        return self.op("Add", self.op("Mul", product, steps), layer.bias)

    def project(self, x: str, layer: Linear) -> str:
        if layer not in self.quantised:
            return super().project(x, layer)
        peaks = self.op("ReduceMax", self.op("Abs", x), axes=[-1])
        return self.by_token(x, layer, self.op("Max", self.op("Mul", peaks, 1 / 127), 1e-9), _MIDDLE)

    def mlp(self, x: str, block: Block | AttentionPool) -> str:
        if block.down not in self.plan.halves:
            return super().mlp(x, block)
        halves = self.plan.halves[block.down]
        return self.op(
            "Add", *(self.contract(self.activate(self.expand(x, up)), down) for up, down in halves)
        )

    def expand(self, normed: str, layer: Linear) -> str:
        if layer not in self.quantised:
            return super().expand(normed, layer)
        held = self.quantised[layer]
        operands = (self.norm_codes(normed), held.codes, NORM_STEP, held.scales, _MIDDLE, "", layer.bias)
        return self.op("MatMulIntegerToFloat", *operands, domain=CONTRIB)

    def contract(self, x: str, layer: Linear) -> str:
        if layer not in self.quantised:
            return super().contract(x, layer)
        steps = self.op("Mul", self.op("ReduceMax", x, axes=[-1]), 1 / (255 - GELU_ZERO))
        steps = self.op("Max", steps, GELU_FLOOR / GELU_ZERO)
        return self.by_token(x, layer, steps, np.array(GELU_ZERO, np.uint8))
