"""A ViT image tower as an ONNX graph of standard operators, which every provider runs."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import AttentionPool, Block, Linear, Vit
from fewclip.export.graph import (
    FLOAT,
    FLOAT16,
    UINT8,
    Graph,
    Value,
    gelu,
    join_heads,
    layer_norm,
    split_heads,
)
from fewclip.export.image_files import Pooled
from fewclip.export.vit.token_merge import merge_nodes
from fewclip.runtime.bundle.manifest import ImageRules

Source = Literal["norm", "attention", "gelu"]  # what made a layer's input, which decides how int8 rounds it
_END = 2**31 - 1  # of a slice


def _first(x: Value) -> Value:
    """The class token, (n, 1, width)."""
    return x.op("Slice", [0], [1], [1])


class VitGraph(Graph):
    """A graph on uint8 `pixels` (n, height, width, 3). `add_tower` or `add_patches` fills it.

    With `half`, products with weights run in float16. Sums and norms, where that overflows, stay in float32.
    """

    def __init__(self, vit: Vit, rules: ImageRules, half: bool = False) -> None:
        super().__init__()
        self.vit, self.stack, self.width, self.rules, self.half = vit, vit.stack, vit.stack.width, rules, half
        self.tokens: int | None = None  # None where the frame has any size
        self.sizes: Value | None = None  # (n, tokens, 1), once tokens stand for several patches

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
        pixels = self.pixels("height", "width")
        grid = pixels.op("Shape", start=1, end=3) / self.vit.patch
        x = self.embed(pixels, self.positions(grid))
        normed = [self.normed(x)]
        for block in self.stack.blocks[: max(layers)]:
            x = self.block(x, normed[-1], block)
            normed.append(self.normed(x))
        patches, width = self.op("Concat", *(normed[i] for i in layers), axis=2), len(layers) * self.width
        if self.vit.class_token is not None:
            patches = patches.op("Slice", [1], [_END], [1])
        self.output("patches", patches.reshape(-1, grid, width), ["images", "rows", "columns", width])
        if max(layers) == len(self.stack.blocks):
            self.head(normed[-1])
        else:
            self.output("vectors", self.statistics(normed[-1]).unit(), ["images", 2 * self.width])

    def block(
        self, x: Value, normed: Value, block: Block, merged: int = 0, first_only: bool = False
    ) -> Value:
        """`merged` tokens go after the attention, or with `first_only` all but the class token."""
        if first_only or merged:
            q, k, v = self.queries_keys_values(normed, block.qkv)
            if first_only:
                x, q, self.tokens = _first(x), _first(q), 1
            attended = self.attention(q, k, v)
        else:
            attended = self.self_attention(normed, block.qkv)
        x += self.linear(attended, block.out, "attention")
        if merged and self.tokens:
            x, self.sizes = merge_nodes(
                x, k, self.sizes, self.tokens, merged, self.vit.class_token is not None
            )
            self.tokens -= merged
        return x + self.mlp(self.normed(x), block)

    def head(self, normed: Value) -> None:
        head = self.vit.head
        if isinstance(head, Linear):
            x, dim = self.linear(_first(normed), head), len(head.bias)
        else:
            x, dim = self.pool(normed, head), len(head.down.bias)
        self.output("vectors", x.reshape(-1, dim).unit(), ["images", dim])

    def statistics(self, x: Value) -> Value:
        """(n, 2 * width): the mean and the standard deviation. A merged token counts for all its patches."""

        def mean(values: Value) -> Value:
            if self.tokens is None:
                return values.reduce("Mean", 1)
            if self.sizes is None:  # a product takes a quarter of ReduceMean's time
                return self.op("MatMul", np.full((1, self.tokens), 1 / self.tokens), values)
            return self.sizes.transpose(0, 2, 1) @ values / self.sizes.reduce("Sum", 1)

        offsets = x - (centre := mean(x))
        return centre.op("Concat", mean(offsets * offsets).op("Sqrt"), axis=2).reshape(-1, 2 * self.width)

    def multiply(self, x: Value, weight: Array) -> Value:
        return (x.cast(FLOAT16) @ weight.astype(np.float16)).cast(FLOAT) if self.half else x @ weight

    def linear(self, x: Value, layer: Linear, source: Source = "norm") -> Value:
        return self.multiply(x, layer.weight) + layer.bias

    def normed(self, x: Value) -> Value:
        return layer_norm(x, self.width, self.stack.epsilon)

    def activate(self, x: Value) -> Value:
        return gelu(x, self.stack.activation)

    def pixels(self, height: int | str, width: int | str) -> Value:
        """TensorRT takes uint8 into a Cast and nowhere else."""
        return self.input("pixels", ["images", height, width, 3], UINT8).cast(FLOAT)

    def embed_patches(self, patches: Value, mean: Array, std: Array) -> Value:
        return self.multiply(patches * (1 / (255 * std)) - mean / std, self.vit.embed)

    def positions(self, grid: Value) -> Value:
        """The trained positions, resized bicubically to a `grid` of rows and columns.

        onnxruntime's bicubic Resize is slow, so it resizes only an identity matrix for each axis.
        """
        vit, rows = self.vit, self.rules.height // self.vit.patch
        trained = vit.trained_positions
        trained = vit.positions.reshape(rows, -1, self.width) if trained is None else trained

        def resizing(axis: int) -> Value:
            count = trained.shape[axis]
            shape = self.op("Concat", [1, 1], grid.op("Slice", [axis], [axis + 1]), [count], axis=0)
            return self.op("Resize", np.eye(count)[None, None], None, None, shape, mode="cubic").reshape(
                -1, count
            )

        return resizing(1) @ (resizing(0) @ trained.reshape(len(trained), -1)).reshape(0, -1, self.width)

    def embed(self, x: Value, positions: Value | Array) -> Value:
        """Pixels and (rows, columns, width) positions give the tokens that enter the first block."""
        vit, rules, side = self.vit, self.rules, self.vit.patch
        if rules.height % side or rules.width % side:
            x = x.op("Slice", [0, 0], x.op("Shape", start=1, end=3) / side * side, [1, 2])
        for length in (side * 3, side * side * 3):  # cut into columns of patches, and then those into rows
            x = x.reshape(0, 0, -1, length).transpose(0, 2, 1, 3)
        mean, std = np.tile(rules.mean, side * side), np.tile(rules.std, side * side)
        x = self.embed_patches(x.reshape(0, -1, side * side * 3), mean, std)
        positions = self.op("Reshape", positions, [-1, self.width])
        if vit.class_token is not None:
            x = x.op("Pad", [0, 1, 0, 0, 0, 0])
            positions = self.op("Concat", vit.class_token[None], positions, axis=0)
        x += positions
        return x if vit.entry is None else self.linear(self.normed(x), vit.entry)

    def softmax(self, scores: Value, *leading: int) -> Value:
        """Over the tokens, which count for their sizes. `leading` lines the sizes up with the scores."""
        if self.sizes:
            scores += self.sizes.op("Log").reshape(*leading, -1)
        return scores.op("Softmax", axis=-1)

    def attention(self, q: Value, k: Value, v: Value) -> Value:
        heads = self.stack.heads
        q, k, v = (split_heads(part, heads) for part in (q, k, v))
        scores = q @ k.transpose(0, 1, 3, 2) * (self.width // heads) ** -0.5
        return join_heads(self.softmax(scores, 0, 1, 1) @ v)

    def queries_keys_values(self, normed: Value, layer: Linear) -> list[Value]:
        return self.multi("Split", 3, self.linear(normed, layer), axis=2)

    def self_attention(self, normed: Value, layer: Linear) -> Value:
        return self.attention(*self.queries_keys_values(normed, layer))

    def mlp(self, normed: Value, block: Block | AttentionPool) -> Value:
        return self.linear(self.activate(self.linear(normed, block.up)), block.down, "gelu")

    def pool(self, x: Value, head: AttentionPool) -> Value:
        """Average the tokens first and apply the value matrix after: once a head, not once a token."""
        width, heads = head.scores.shape
        means = (self.softmax((x @ head.scores).transpose(0, 2, 1), 0, 1) @ x).op("Unsqueeze", [2])
        values = self.multiply(means, head.value.weight.reshape(width, heads, -1).transpose(1, 0, 2))
        x = self.linear(values.reshape(0, 1, width) + head.value.bias, head.out)
        return x + self.mlp(self.normed(x), head)
