"""The int8 ViT for CPUs, on onnxruntime's own fused operators.

No scale is shared between images, so a vector never depends on the rest of its batch. Attention's
scores are never rounded to 8 bits.
"""

from dataclasses import replace

import numpy as np

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import AttentionPool, Block, Linear, Vit
from fewclip.export.graph import CONTRIB, FLOAT, QUICK_SLOPE, UINT8, Value
from fewclip.export.int8_weights import MIDDLE
from fewclip.export.vit.quantisation import GELU_FLOOR, GELU_ZERO, NORM_STEP, Plan
from fewclip.export.vit.vit_graph import Source, VitGraph
from fewclip.runtime.bundle.manifest import ImageRules


class Int8VitGraph(VitGraph):
    """Takes a rotated ViT."""

    def __init__(self, vit: Vit, rules: ImageRules, plan: Plan) -> None:
        super().__init__(vit, rules)
        self.plan = plan

    def pixels(self, height: int | str, width: int | str) -> Value:
        return self.input("pixels", ["images", height, width, 3], UINT8)

    def embed_patches(self, patches: Value, mean: Array, std: Array) -> Value:
        held, grey = self.plan.embed, ((MIDDLE / 255 - mean) / std) @ self.vit.embed
        return patches.op(
            "MatMulIntegerToFloat", held.codes, 1.0, held.scales, MIDDLE, None, grey, domain=CONTRIB
        )

    def multiply(self, x: Value, weight: Array) -> Value:
        """What stays in float32 is stored in float16; onnxruntime widens it once, at load."""
        return x @ self.op("Cast", weight.astype(np.float16), to=FLOAT)

    def activate(self, x: Value) -> Value:
        """The tanh GELU is quicker than the erf one, and differs from it by a twentieth of a step at most."""
        if self.stack.activation == "quick":
            return x.op("QuickGelu", alpha=QUICK_SLOPE, domain=CONTRIB)
        return x.op("FastGelu", domain=CONTRIB)

    def attention(self, q: Value, k: Value, v: Value) -> Value:
        """Fused, it works in blocks that stay in the cache, and its memory grows only as the tokens do."""
        if self.sizes:
            return super().attention(q, k, v)
        return self.op("MultiHeadAttention", q, k, v, num_heads=self.stack.heads, domain=CONTRIB)

    def self_attention(self, normed: Value, layer: Linear) -> Value:
        """One operator writes each head's queries, keys and values where it will read them.

        It holds every score at once, so it is not for frames of any size.
        """
        if self.sizes or self.tokens is None:
            return super().self_attention(normed, layer)
        held, codes = self.plan.layers[layer], normed.op("QuantizeLinear", NORM_STEP, MIDDLE)
        operands = (held.codes, layer.bias, NORM_STEP, held.scales, None, MIDDLE)
        return codes.op("QAttention", *operands, num_heads=self.stack.heads, domain=CONTRIB)

    def linear(self, x: Value, layer: Linear, source: Source = "norm") -> Value:
        """A norm's output has one constant scale. Others vary widely, and have a scale for each token."""
        if not (held := self.plan.layers.get(layer)):
            return super().linear(x, layer)
        if source == "norm":
            operands = (held.codes, NORM_STEP, held.scales, MIDDLE, None, layer.bias)
            return x.op("QuantizeLinear", NORM_STEP, MIDDLE).op(
                "MatMulIntegerToFloat", *operands, domain=CONTRIB
            )
        if source == "gelu":
            zero = np.array(GELU_ZERO, np.uint8)
            steps = (x.reduce("Max", -1) * (1 / (255 - GELU_ZERO))).op("Max", GELU_FLOOR / GELU_ZERO)
        else:
            zero, steps = MIDDLE, (x.op("Abs").reduce("Max", -1) * (1 / 127)).op("Max", 1e-9)
        flat_steps = steps.reshape(-1)
        zeros = self.op("Expand", zero, flat_steps.op("Shape"))
        codes = x.reshape(-1, len(held.codes)).op("QuantizeLinear", flat_steps, zeros, axis=0)
        product = codes.op("MatMulIntegerToFloat", held.codes, 1.0, held.scales, zero, domain=CONTRIB)
        tokens = self.tokens or x.op("Shape", start=1, end=2)
        return product.reshape(-1, tokens, len(layer.bias)) * steps + layer.bias

    def mlp(self, normed: Value, block: Block | AttentionPool) -> Value:
        if block.down not in self.plan.halves:
            return super().mlp(normed, block)
        calm, spared = (replace(block, up=up, down=down) for up, down in self.plan.halves[block.down])
        return super().mlp(normed, calm) + super().mlp(normed, spared)
