"""A `Vit` run in torch: the reference for `--fast`, and the place to watch each layer's input."""

from collections.abc import Callable

import torch
from torch.nn import functional

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import AttentionPool, Linear, Vit
from fewclip.export.graph import QUICK_SLOPE
from fewclip.export.vit.token_merge import merge_tensors

Tensor = torch.Tensor
_tensor = torch.from_numpy


def dense(x: Tensor, layer: Linear) -> Tensor:
    return x @ _tensor(layer.weight) + _tensor(layer.bias)


def run_vit(
    vit: Vit,
    images: Tensor,
    merges: dict[int, int],
    block_layer: Callable[[Tensor, Linear], Tensor] = dense,
    after_block: Callable[[Tensor, Tensor], None] = lambda *_: None,
) -> Tensor:
    """Unit vectors. `after_block` gets each block's normed tokens (n, t, width) and their sizes (n, t, 1)."""
    stack = vit.stack

    def norm(x: Tensor) -> Tensor:
        return functional.layer_norm(x, (stack.width,), eps=stack.epsilon)

    def gelu(x: Tensor) -> Tensor:
        if stack.activation == "quick":
            return x * torch.sigmoid(QUICK_SLOPE * x)
        return functional.gelu(x, approximate="tanh" if stack.activation == "tanh" else "none")

    patches = images.unfold(2, vit.patch, vit.patch).unfold(3, vit.patch, vit.patch).permute(0, 2, 3, 4, 5, 1)
    x = patches.flatten(3).flatten(1, 2) @ _tensor(vit.embed) + _tensor(vit.positions)
    if vit.class_token is not None:
        x = torch.cat([_tensor(vit.class_token).expand(len(x), 1, -1), x], dim=1)
    if vit.entry is not None:
        x = dense(norm(x), vit.entry)
    sizes = torch.ones(*x.shape[:2], 1)
    for index, block in enumerate(stack.blocks):
        q, k, v = (
            block_layer(norm(x), block.qkv).view(*x.shape[:2], 3, stack.heads, -1).permute(2, 0, 3, 1, 4)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, sizes.log().mT[:, None])
        x = x + block_layer(attended.transpose(1, 2).flatten(2), block.out)
        if count := merges.get(index):
            x, sizes = merge_tensors(
                x, k.transpose(1, 2).flatten(2), sizes, count, vit.class_token is not None
            )
        x = x + block_layer(gelu(block_layer(norm(x), block.up)), block.down)
        after_block(norm(x), sizes)
    x, head = norm(x), vit.head
    if not isinstance(head, AttentionPool):
        return functional.normalize(dense(x[:, 0], head), dim=-1)
    weights = (x @ _tensor(head.scores) + sizes.log()).softmax(dim=1)
    values = dense(x, head.value).view(*weights.shape, -1)
    x = dense((weights[..., None] * values).sum(dim=1).flatten(1), head.out)
    return functional.normalize(x + dense(gelu(dense(norm(x), head.up)), head.down), dim=-1)


def middle_features(
    vit: Vit, images: Tensor, merges: dict[int, int]
) -> tuple[Array, dict[int, Array], dict[int, Array]]:
    """The vectors, and by the number of blocks run, the normed tokens and their mean and deviation."""
    tokens: dict[int, Array] = {}
    pooled: dict[int, Array] = {}

    def watch(x: Tensor, sizes: Tensor) -> None:
        shares, block = (sizes / sizes.sum(dim=1, keepdim=True)).mT, len(tokens) + 1
        mean = shares @ x
        tokens[block] = x.numpy()
        pooled[block] = torch.cat([mean, (shares @ (x - mean) ** 2).sqrt()], dim=2)[:, 0].numpy()

    return run_vit(vit, images, merges, after_block=watch).numpy(), tokens, pooled
