"""`--fast`: merge similar tokens on the way through a ViT (Bolya et al., "Token Merging", ICLR 2023).

Even tokens each pick their most similar odd token, and the `count` closest pairs are averaged. A token
remembers how many patches it stands for, and attention weighs it by that size. The same step is written
twice, for torch and for ONNX, so that an export can compare them.
"""

import numpy as np
import torch

from fewclip.export.graph import FLOAT, INT64, Value


def merge_schedule(blocks: int, tokens: int) -> dict[int, int]:
    """How many tokens go after each block's attention: a fifth, but none in the first third of the tower.

    Early tokens look alike before they have gathered context, and merging them erases small details.
    """
    schedule = {}
    for index in range(blocks // 3, blocks - 1):
        schedule[index] = tokens // 5
        tokens -= schedule[index]
    return schedule


def merge_tensors(
    x: torch.Tensor, keys: torch.Tensor, sizes: torch.Tensor, count: int, keep_first: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens (n, t, width), what they are compared by (n, t, any) and sizes (n, t, 1), less `count`."""
    keys = torch.nn.functional.normalize(keys, dim=-1)
    closeness, partners = (keys[:, ::2] @ keys[:, 1::2].mT).max(dim=-1)
    if keep_first:
        closeness[:, 0] = -2
    order = closeness.argsort(dim=-1, descending=True, stable=True)
    going, staying = order[:, :count], order[:, count:].sort().values
    totals = torch.cat([x * sizes, sizes], dim=-1)
    even, odd, rows = totals[:, ::2], totals[:, 1::2].clone(), torch.arange(len(x))[:, None]
    odd.index_put_((rows, partners[rows, going]), even[rows, going], accumulate=True)
    totals = torch.cat([even[rows, staying], odd], dim=1)
    return totals[..., :-1] / totals[..., -1:], totals[..., -1:]


def merge_nodes(
    x: Value, keys: Value, sizes: Value | None, tokens: int, count: int, keep_first: bool
) -> tuple[Value, Value]:
    """As `merge_tensors`, as a product with a 0/1 matrix: some providers scatter slowly or not at all."""
    op, evens, keys = x.graph.op, (tokens + 1) // 2, keys.unit()
    even, odd = (keys.op("Slice", [start], [tokens], [1], [2]) for start in (0, 1))
    similarity = even @ odd.transpose(0, 2, 1)
    closeness = similarity.reduce("Max", 2, keepdims=0)
    if keep_first:
        closeness = op("Where", np.arange(evens) == 0, -2.0, closeness)
    staying = closeness.top(evens)[1].op("Slice", [count], [evens], [1])
    staying = staying.cast(FLOAT).top(evens - count, largest=0)[0].cast(INT64)
    # Where each token ends up: the even ones that stay come first, then all the odd ones.
    ranks = op("Expand", np.arange(evens - count), staying.op("Shape"))
    partners = similarity.op("ArgMax", axis=2, keepdims=0) + (evens - count)
    places = partners.op("ScatterElements", staying, ranks, axis=1).op(
        "Gather", np.arange(tokens) // 2, axis=1
    )
    places = op("Where", np.arange(tokens) % 2 == 0, places, np.arange(tokens) // 2 + evens - count)
    members = places.op("Unsqueeze", [1]).op("Equal", np.arange(tokens - count)[:, None]).cast(FLOAT)
    if sizes:
        members *= sizes.transpose(0, 2, 1)
    sizes = members.reduce("Sum", 2)
    return members / sizes @ x, sizes
