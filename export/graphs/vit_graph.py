"""A ViT image tower as an ONNX graph of standard operators, which every provider runs."""

import numpy as np
from onnx import TensorProto

from fewclip.base.arrays import Array
from fewclip.export.graphs.graph import Graph
from fewclip.export.graphs.merging import merge_nodes
from fewclip.export.readers.weights import AttentionPool, Block, Linear, Vit
from fewclip.runtime.towers.manifest import ImageRules


class VitGraph(Graph):
    """uint8 `pixels` (n, height, width, 3) give unit `vectors` (n, d), in float32 throughout."""

    def __init__(self, vit: Vit, rules: ImageRules, merges: dict[int, int]) -> None:
        super().__init__()
        self.stack = vit.stack
        self.tokens = len(vit.positions) + (vit.class_token is not None)
        self.log_sizes: str | None = None  # (n, 1, 1, tokens), once tokens stand for several patches
        x, sizes = self.embed(vit, rules), None
        for index, block in enumerate(self.stack.blocks):
            q, k, v = self.queries_keys_values(x, block.qkv)
            attended = self.attention(q, k, v)
            if isinstance(vit.head, Linear) and block is self.stack.blocks[-1]:
                x, attended = (self.op("Slice", value, [0], [1], [1]) for value in (x, attended))
                self.tokens = 1
            x = self.op("Add", x, self.project(attended, block.out))
            if count := merges.get(index):
                x, sizes = merge_nodes(self, x, k, sizes, self.tokens, count, vit.class_token is not None)
                self.log_sizes = self.op("Reshape", self.op("Log", sizes), [0, 1, 1, -1])
                self.tokens -= count
            x = self.op("Add", x, self.mlp(x, block))
        x = self.normed(x)
        x = self.dense(x, vit.head) if isinstance(vit.head, Linear) else self.pool(x, vit.head)
        dim = len(vit.head.bias if isinstance(vit.head, Linear) else vit.head.down.bias)
        self.output("vectors", self.unit(self.op("Reshape", x, [-1, dim])), ["images", dim])

    def multiply(self, x: str, weight: Array) -> str:
        return self.op("MatMul", x, weight)

    def dense(self, x: str, layer: Linear) -> str:
        return self.op("Add", self.multiply(x, layer.weight), layer.bias)

    def normed(self, x: str) -> str:
        return self.norm(x, self.stack.width, self.stack.epsilon)

    def gelu(self, x: str) -> str:
        return self.op("Mul", x, self.gate(x, self.stack.activation))

    def embed_patches(self, patches: str, weight: Array, mean: Array, std: Array) -> str:
        x = self.op("Mul", self.op("Cast", patches, to=TensorProto.FLOAT), 1 / (255 * std))
        return self.multiply(self.op("Sub", x, mean / std), weight)

    def embed(self, vit: Vit, rules: ImageRules) -> str:
        side = vit.patch
        rows, columns = rules.height // side, rules.width // side
        x = self.input("pixels", ["images", rules.height, rules.width, 3], TensorProto.UINT8)
        if rules.height % side or rules.width % side:
            x = self.op("Slice", x, [0, 0], [rows * side, columns * side], [1, 2])
        x = self.op(
            "Transpose", self.op("Reshape", x, [0, rows, side, columns, side * 3]), perm=[0, 1, 3, 2, 4]
        )
        x = self.op("Reshape", x, [0, rows * columns, side * side * 3])
        mean, std = np.tile(rules.mean, side * side), np.tile(rules.std, side * side)
        x, positions = self.embed_patches(x, vit.embed, mean, std), vit.positions
        if vit.class_token is not None:
            x, positions = self.op("Pad", x, [0, 1, 0, 0, 0, 0]), np.vstack([vit.class_token, positions])
        x = self.op("Add", x, positions)
        return x if vit.entry is None else self.dense(self.normed(x), vit.entry)

    def attention(self, q: str, k: str, v: str) -> str:
        heads = self.stack.heads
        q, k, v = (self.split_heads(part, heads) for part in (q, k, v))
        scores = self.op("Mul", self.op("MatMul", q, self.flip(k, 4)), (self.stack.width // heads) ** -0.5)
        if self.log_sizes:
            scores = self.op("Add", scores, self.log_sizes)
        return self.join_heads(self.op("MatMul", self.op("Softmax", scores, axis=-1), v))

    def queries_keys_values(self, x: str, layer: Linear) -> list[str]:
        return self.multi("Split", 3, self.dense(self.normed(x), layer), axis=2)

    def project(self, x: str, layer: Linear) -> str:
        return self.dense(x, layer)

    def expand(self, x: str, layer: Linear) -> str:
        return self.dense(self.normed(x), layer)

    def contract(self, x: str, layer: Linear) -> str:
        return self.dense(x, layer)

    def mlp(self, x: str, block: Block | AttentionPool) -> str:
        return self.contract(self.gelu(self.expand(x, block.up)), block.down)

    def pool(self, x: str, head: AttentionPool) -> str:
        """Average the tokens first and apply the value matrix after: once a head, not once a token."""
        width, heads = head.scores.shape
        scores = self.flip(self.op("MatMul", x, head.scores), 3)
        if self.log_sizes:
            scores = self.op("Add", scores, self.op("Squeeze", self.log_sizes, [1]))
        means = self.op("Unsqueeze", self.op("MatMul", self.op("Softmax", scores, axis=-1), x), [2])
        values = self.multiply(means, head.value.weight.reshape(width, heads, -1).transpose(1, 0, 2))
        x = self.dense(self.op("Add", self.op("Reshape", values, [0, 1, width]), head.value.bias), head.out)
        return self.op("Add", x, self.mlp(x, head))


class HalfVitGraph(VitGraph):
    """Products with weights run in float16. Sums and norms, where float16 overflows, stay in float32."""

    def multiply(self, x: str, weight: Array) -> str:
        product = self.op("MatMul", self.op("Cast", x, to=TensorProto.FLOAT16), weight.astype(np.float16))
        return self.op("Cast", product, to=TensorProto.FLOAT)
