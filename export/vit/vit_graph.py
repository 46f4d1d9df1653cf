"""A ViT image tower as an ONNX graph of standard operators, which every provider runs."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import AttentionPool, Block, Linear, Vit
from fewclip.export.graph import Graph
from fewclip.export.image_files import Pooled
from fewclip.export.vit.token_merge import merge_nodes
from fewclip.runtime.bundle.manifest import ImageRules

_END = 2**31 - 1  # of a slice


class VitGraph(Graph):
    """A graph on uint8 `pixels` (n, height, width, 3), in float32 throughout.

    `add_tower` or `add_patches` fills it.
    """

    def __init__(self, vit: Vit, rules: ImageRules) -> None:
        super().__init__()
        self.vit, self.stack, self.rules = vit, vit.stack, rules
        self.tokens: int | None = None  # None where the frame has any size
        self.sizes: str | None = None  # (n, tokens, 1), once tokens stand for several patches

    def add_tower(self, merges: dict[int, int], pooled_blocks: Sequence[int]) -> list[Pooled]:
        """Give the output `vectors`, and return the statistics after each of the `pooled_blocks`."""
        vit, height, width = self.vit, self.rules.height, self.rules.width
        self.tokens = len(vit.positions) + (vit.class_token is not None)
        x = self.embed(self.pixels(height, width), vit.positions.reshape(height // vit.patch, -1, self.width))
        pooled = []
        for index, block in enumerate(self.stack.blocks):
            normed = self.normed(x)
            if index in pooled_blocks:
                pooled.append(Pooled(index, self.statistics(normed), 2 * self.width))
            first_only = isinstance(vit.head, Linear) and block is self.stack.blocks[-1]
            x = self.block(x, normed, block, merges.get(index, 0), first_only)
        self.head(self.normed(x))
        return pooled

    def add_patches(self, layers: Sequence[int]) -> None:
        """Give the outputs `patches`, the norm's output after each of these blocks, and `vectors`."""
        pixels, has_class = self.pixels("height", "width"), int(self.vit.class_token is not None)
        grid = self.op("Div", self.op("Shape", pixels, start=1, end=3), self.vit.patch)
        x = self.embed(pixels, self.positions(grid))
        normed = [self.normed(x)]
        for block in self.stack.blocks[: max(layers)]:
            x = self.block(x, normed[-1], block)
            normed.append(self.normed(x))
        patches, width = self.op("Concat", *(normed[i] for i in layers), axis=2), len(layers) * self.width
        if has_class:
            patches = self.op("Slice", patches, [1], [_END], [1])
        patches = self.op("Reshape", patches, self.op("Concat", [-1], grid, [width], axis=0))
        self.output("patches", patches, ["images", "rows", "columns", width])
        if max(layers) == len(self.stack.blocks):
            self.head(normed[-1])
        else:
            self.output("vectors", self.unit(self.statistics(normed[-1])), ["images", 2 * self.width])

    @property
    def width(self) -> int:
        return self.stack.width

    def block(self, x: str, normed: str, block: Block, merged: int = 0, first_only: bool = False) -> str:
        """`merged` tokens go after the attention, or with `first_only` all but the class token."""
        if first_only or merged:
            q, k, v = self.queries_keys_values(normed, block.qkv)
            if first_only:
                x, q, self.tokens = self.first(x), self.first(q), 1
            attended = self.attention(q, k, v)
        else:
            attended = self.self_attention(normed, block.qkv)
        x = self.op("Add", x, self.project(attended, block.out))
        if merged and self.tokens:
            keep_first = self.vit.class_token is not None
            x, self.sizes = merge_nodes(self, x, k, self.sizes, self.tokens, merged, keep_first)
            self.tokens -= merged
        return self.op("Add", x, self.mlp(self.normed(x), block))

    def first(self, x: str) -> str:
        """The class token, (n, 1, width)."""
        return self.op("Slice", x, [0], [1], [1])

    def head(self, normed: str) -> None:
        head = self.vit.head
        if isinstance(head, Linear):
            x, dim = self.dense(self.first(normed), head), len(head.bias)
        else:
            x, dim = self.pool(normed, head), len(head.down.bias)
        self.output("vectors", self.unit(self.op("Reshape", x, [-1, dim])), ["images", dim])

    def statistics(self, x: str) -> str:
        """(n, 2 * width): the mean and the standard deviation. A merged token counts for all its patches."""

        def mean(values: str) -> str:
            if self.tokens is None:
                return self.op("ReduceMean", values, axes=[1])
            if self.sizes is None:  # a product takes a quarter of ReduceMean's time
                return self.op("MatMul", np.full((1, self.tokens), 1 / self.tokens), values)
            total = self.op("MatMul", self.flip(self.sizes, 3), values)
            return self.op("Div", total, self.op("ReduceSum", self.sizes, [1]))

        centre = mean(x)
        offsets = self.op("Sub", x, centre)
        spread = self.op("Sqrt", mean(self.op("Mul", offsets, offsets)))
        return self.op("Reshape", self.op("Concat", centre, spread, axis=2), [-1, 2 * self.width])

    def multiply(self, x: str, weight: Array) -> str:
        return self.op("MatMul", x, weight)

    def dense(self, x: str, layer: Linear) -> str:
        return self.op("Add", self.multiply(x, layer.weight), layer.bias)

    def normed(self, x: str) -> str:
        return self.norm(x, self.stack.width, self.stack.epsilon)

    def activate(self, x: str) -> str:
        return self.gelu(x, self.stack.activation)

    def pixels(self, height: int | str, width: int | str) -> str:
        """TensorRT takes uint8 into a Cast and nowhere else."""
        pixels = self.input("pixels", ["images", height, width, 3], TensorProto.UINT8)
        return self.op("Cast", pixels, to=TensorProto.FLOAT)

    def embed_patches(self, patches: str, weight: Array, mean: Array, std: Array) -> str:
        return self.multiply(self.op("Sub", self.op("Mul", patches, 1 / (255 * std)), mean / std), weight)

    def positions(self, grid: str) -> str:
        """The trained positions, resized bicubically to a `grid` of rows and columns.

        onnxruntime's bicubic Resize is slow, so it resizes only an identity matrix for each axis.
        """
        vit, rows = self.vit, self.rules.height // self.vit.patch
        trained = vit.trained_positions
        trained = vit.positions.reshape(rows, -1, self.width) if trained is None else trained

        def resizing(axis: int) -> str:
            count, wanted = trained.shape[axis], self.op("Slice", grid, [axis], [axis + 1])
            shape = self.op("Concat", [1, 1], wanted, [count], axis=0)
            matrix = self.op("Resize", np.eye(count)[None, None], "", "", shape, mode="cubic")
            return self.op("Reshape", matrix, [-1, count])

        resized = self.op("MatMul", resizing(0), trained.reshape(len(trained), -1))
        return self.op("MatMul", resizing(1), self.op("Reshape", resized, [0, -1, self.width]))

    def embed(self, x: str, positions: str | Array) -> str:
        """Pixels and (rows, columns, width) positions give the tokens that enter the first block."""
        vit, rules, side = self.vit, self.rules, self.vit.patch
        if rules.height % side or rules.width % side:
            size = self.op("Shape", x, start=1, end=3)
            x = self.op("Slice", x, [0, 0], self.op("Mul", self.op("Div", size, side), side), [1, 2])
        for length in (side * 3, side * side * 3):  # cut into columns of patches, and then those into rows
            x = self.op("Transpose", self.op("Reshape", x, [0, 0, -1, length]), perm=[0, 2, 1, 3])
        x = self.op("Reshape", x, [0, -1, side * side * 3])
        mean, std = np.tile(rules.mean, side * side), np.tile(rules.std, side * side)
        x, positions = (
            self.embed_patches(x, vit.embed, mean, std),
            self.op("Reshape", positions, [-1, self.width]),
        )
        if vit.class_token is not None:
            x = self.op("Pad", x, [0, 1, 0, 0, 0, 0])
            positions = self.op("Concat", vit.class_token[None], positions, axis=0)
        x = self.op("Add", x, positions)
        return x if vit.entry is None else self.dense(self.normed(x), vit.entry)

    def log_sizes(self, shape: list[int]) -> str:
        assert self.sizes
        return self.op("Reshape", self.op("Log", self.sizes), shape)

    def attention(self, q: str, k: str, v: str) -> str:
        heads = self.stack.heads
        q, k, v = (self.split_heads(part, heads) for part in (q, k, v))
        scores = self.op("Mul", self.op("MatMul", q, self.flip(k, 4)), (self.width // heads) ** -0.5)
        if self.sizes:
            scores = self.op("Add", scores, self.log_sizes([0, 1, 1, -1]))
        return self.join_heads(self.op("MatMul", self.op("Softmax", scores, axis=-1), v))

    def queries_keys_values(self, normed: str, layer: Linear) -> list[str]:
        return self.multi("Split", 3, self.expand(normed, layer), axis=2)

    def self_attention(self, normed: str, layer: Linear) -> str:
        return self.attention(*self.queries_keys_values(normed, layer))

    def project(self, x: str, layer: Linear) -> str:
        return self.dense(x, layer)

    def expand(self, normed: str, layer: Linear) -> str:
        return self.dense(normed, layer)

    def contract(self, x: str, layer: Linear) -> str:
        return self.dense(x, layer)

    def mlp(self, normed: str, block: Block | AttentionPool) -> str:
        return self.contract(self.activate(self.expand(normed, block.up)), block.down)

    def pool(self, x: str, head: AttentionPool) -> str:
        """Average the tokens first and apply the value matrix after: once a head, not once a token."""
        width, heads = head.scores.shape
        scores = self.flip(self.op("MatMul", x, head.scores), 3)
        if self.sizes:
            scores = self.op("Add", scores, self.log_sizes([0, 1, -1]))
        means = self.op("Unsqueeze", self.op("MatMul", self.op("Softmax", scores, axis=-1), x), [2])
        values = self.multiply(means, head.value.weight.reshape(width, heads, -1).transpose(1, 0, 2))
        x = self.dense(self.op("Add", self.op("Reshape", values, [0, 1, width]), head.value.bias), head.out)
        return self.op("Add", x, self.mlp(self.normed(x), head))


class HalfVitGraph(VitGraph):
    """Products with weights run in float16. Sums and norms, where float16 overflows, stay in float32."""

    def multiply(self, x: str, weight: Array) -> str:
        product = self.op("MatMul", self.op("Cast", x, to=TensorProto.FLOAT16), weight.astype(np.float16))
        return self.op("Cast", product, to=TensorProto.FLOAT)
