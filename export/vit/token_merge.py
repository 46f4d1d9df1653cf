"""`--fast`: merge similar tokens on the way through a ViT (Bolya et al., "Token Merging", ICLR 2023).

Even tokens each pick their most similar odd token, and the `count` closest pairs are averaged. A token
remembers how many patches it stands for, and attention weighs it by that size. The same step is written
twice, for torch and for ONNX, so that an export can compare them.
"""

import numpy as np
import torch
from onnx import TensorProto

from fewclip.export.graph import Graph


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
    g: Graph, x: str, keys: str, sizes: str | None, tokens: int, count: int, keep_first: bool
) -> tuple[str, str]:
    """As `merge_tensors`, as a product with a 0/1 matrix: some providers scatter slowly or not at all."""
    evens = (tokens + 1) // 2
    keys = g.unit(keys)
    even, odd = (g.op("Slice", keys, [start], [tokens], [1], [2]) for start in (0, 1))
    similarity = g.op("MatMul", even, g.flip(odd, 3))
    closeness = g.op("ReduceMax", similarity, axes=[2], keepdims=0)
    if keep_first:
        closeness = g.op("Where", np.arange(evens) == 0, -2.0, closeness)
    order = g.multi("TopK", 2, closeness, [evens])[1]
    staying = g.op("Cast", g.op("Slice", order, [count], [evens], [1]), to=TensorProto.FLOAT)
    staying = g.op("Cast", g.multi("TopK", 2, staying, [evens - count], largest=0)[0], to=TensorProto.INT64)
    # Where each token ends up: the even ones that stay come first, then all the odd ones.
    even_places = g.op("Add", g.op("ArgMax", similarity, axis=2, keepdims=0), evens - count)
    ranks = g.op("Expand", np.arange(evens - count), g.op("Shape", staying))
    even_places = g.op("ScatterElements", even_places, staying, ranks, axis=1)
    odd_places = np.arange(tokens) // 2 + evens - count
    places = g.op("Gather", even_places, np.arange(tokens) // 2, axis=1)
    places = g.op("Where", np.arange(tokens) % 2 == 0, places, odd_places)
    members = g.op("Equal", g.op("Unsqueeze", places, [1]), np.arange(tokens - count)[:, None])
    members = g.op("Cast", members, to=TensorProto.FLOAT)
    if sizes is not None:
        members = g.op("Mul", members, g.flip(sizes, 3))
    sizes = g.op("ReduceSum", members, [2])
    return g.op("MatMul", g.op("Div", members, sizes), x), sizes
