"""The steps for the nodes that fusion.py makes. Each function's keywords are the names in its patterns.

A map is (1, channels, height, width) as in ONNX, but is a view of memory in which the channels come last.
"""

import math
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.encoder.engines.library import Packed, Window, require
from fewclip.runtime.encoder.engines.program import Program

_LARGEST_WINDOW = 256  # places. A depthwise sum of that many is still a whole number in float32


def _vector(values: Any, length: int, dtype: Any = np.float32) -> Array:
    return np.broadcast_to(0 if values is None else values, (length,)).astype(dtype)


def _code(zero: Array) -> int:
    require(zero.dtype == np.uint8, "unsigned codes")
    return int(zero.item())


def _ending(p: Program, out: Array, residual: Array | None = None, **activation: Any) -> dict[str, Any]:
    """The fields for what follows a product: a residual, and `gelu`, `relu` or QuickGelu's `slope`."""
    if residual is not None:
        residual = p.dense(np.broadcast_to(residual, out.shape, subok=True), out.dtype.name)
    name = next(iter(activation), "plain").replace("slope", "quick_gelu")
    return {"residual": residual, "operation": name, "slope": activation.get("slope", 0)}


def _single_places(count: int) -> Window:
    return Window((1, 1), (1, 1), (0, 0), (1, 1), count)


def int8_linear(
    p: Program, x: Array, codes: Packed, scales: Array, step: Array, zero: Array, **rest: Any
) -> Array:
    roundings = {"epsilon": "by_norm", "per_magnitude": "by_magnitude", "per_peak": "by_peak"}
    given = next((name for name in roundings if name in rest), "")
    number, (depth, width) = np.asarray(rest.pop(given, 0)).item(), codes.shape
    require(x.shape[-1] == depth, "as many inputs as the weights have")
    rows = p.dense(x, "float32" if given else "uint8").reshape(-1, depth)
    out, bias = p.slot((*x.shape[:-1], width)), _vector(rest.pop("bias", None), width)
    fields = {"x": rows, "y": codes.panels, "out": out.reshape(-1, width), **_ending(p, out, **rest)}
    fields |= {"rounding": roundings.get(given, "already_codes"), "epsilon": number, "factor": number}
    fields |= {"step": step.item(), "zero": _code(zero), "scales": _vector(scales, width), "bias": bias}
    p.add("int8_product", window=_single_places(len(rows)), **fields)
    return out


def dense(p: Program, x: Array, weights: Array, bias: Array | None = None, **ending: Any) -> Array:
    """MatMul. Either side may be a stack of matrices."""
    depth, width = weights.shape[-2:]
    require(x.shape[-1] == depth and weights.dtype in (np.float16, np.float32), "float matrices that fit")
    stack = np.broadcast_shapes(x.shape[:-2], weights.shape[:-2])
    out, count = p.slot((*stack, x.shape[-2], width)), math.prod(weights.shape[:-2])
    require(count in (1, math.prod(stack)), "one matrix, or one for each of a stack")
    x = np.broadcast_to(x, (*stack, *x.shape[-2:]), subok=True)
    rows, matrices = p.dense(x, "float32").reshape(count, 1, -1, depth), weights.reshape(count, depth, width)
    fields = {"x": rows, "y": matrices, "out": out.reshape(count, 1, -1, width), **_ending(p, out, **ending)}
    bias = None if bias is None else _vector(bias, width)
    lone = rows.shape[2] == 1 and matrices.strides[2] == weights.itemsize
    fields["window"] = _single_places(rows.shape[2])
    p.add("row_product" if lone else "float_product", bias=bias, **fields)
    return out


def _slide(
    p: Program, x: Array, dtype: str, channels: int, size: Any, given: dict[str, Any]
) -> dict[str, Any]:
    """The fields `x`, `out` and `window`, for a kernel of this size with a node's attributes."""
    strides, dilations = given.get("strides", [1, 1]), given.get("dilations", [1, 1])
    pads = given.get("pads", [0] * 4)
    plain = given.get("auto_pad", b"NOTSET") == b"NOTSET" and not given.get("ceil_mode") and len(x) == 1
    numbers = np.array([size, strides, dilations, np.add(pads[:2], 1), np.add(pads[2:], 1)])
    require(plain and 1 <= numbers.min() <= numbers.max() <= 1024, "a plain window")
    spans = np.add(x.shape[2:], np.add(pads[:2], pads[2:])) - (np.subtract(size, 1) * dilations + 1)
    height, width = (spans // strides + 1).tolist()
    window = Window(tuple(size), tuple(strides), tuple(pads[:2]), tuple(dilations), width)
    out = p.slot((1, height, width, channels), dtype)
    return {"x": p.dense(x.transpose(0, 2, 3, 1), dtype), "out": out, "window": window}


def _convolve(p: Program, x: Array, weights: Any, given: dict[str, Any], ending: Any, **fields: Any) -> Array:
    """With packed int8 weights, float ones, or either kind for each channel alone."""
    (width, depth, *size), groups = weights.shape, given.get("group", 1)
    quantised = "scales" in fields
    fields |= _slide(p, x, "uint8" if quantised else "float32", width, size, given)
    require(x.shape[1] == depth * groups, "as many channels as the weights have")
    out: Array = fields["out"]
    if groups == 1:
        matrix = weights.panels if quantised else weights.transpose(2, 3, 1, 0).reshape(-1, width)
        fields |= {"y": matrix, "out": out.reshape(-1, width), **_ending(p, out, **ending)}
        p.add("int8_product" if quantised else "float_product", **fields)
    else:
        alone = groups == width and depth == 1 and math.prod(size) <= _LARGEST_WINDOW
        require(alone and "residual" not in ending, "a convolution of all channels, or of each alone")
        fields["bias"] = _vector(fields["bias"], width)
        p.add("pool", operation="depthwise", y=weights.reshape(width, -1).T.astype("f4", "C"), **fields)
        out = p.each("max", out, np.zeros((), np.float32)) if ending else out
    return out.transpose(0, 3, 1, 2)


def float_conv(p: Program, x: Array, weights: Array, bias: Array | None, window: Any, **ending: Any) -> Array:
    require(weights.dtype == np.float32 and type(weights) is np.ndarray, "constant float32 weights")
    if "residual" in ending:
        ending["residual"] = ending["residual"].transpose(0, 2, 3, 1)
    return _convolve(p, x, weights, window, ending, bias=_vector(bias, len(weights)))


def int8_conv(
    p: Program, x: Array, codes: Any, window: Any, residual: Array | None = None, **given: Array
) -> Array:
    """The arithmetic is in onnxruntime's order, so that both round to the same codes."""
    width, bias = codes.shape[0], given["bias"]
    room = 2**31 - 255 * 128 * math.prod(codes.shape[1:])
    require(bias.dtype == np.int32 and np.abs(bias, dtype=np.int64).max() < room, "a bias that fits the sum")
    fields: dict[str, Any] = {"zero": _code(given["zero"]), "out_zero": _code(given["out_zero"])}
    fields["scales"] = _vector(given["step"] * given["scales"] / given["out_step"], width)
    if residual is not None:
        own, other = given["out_step"] / given["sum_step"], given["its_step"] / given["sum_step"]
        shift = np.float32(_code(given["sum_zero"])) - (own * given["out_zero"] + other * given["its_zero"])
        fields |= {"factor": own.item(), "residual_factor": other.item(), "shift": shift.item()}
    ending = {} if residual is None else {"residual": residual.transpose(0, 2, 3, 1)}
    return _convolve(p, x, codes, window, ending, bias=_vector(bias, width, np.int32), **fields)


def pool(p: Program, operation: str, x: Array, window: Any = None, **given: Any) -> Array:
    """Of floats, or of codes with a step and a zero on either side. Padding counts for nothing."""
    window, is_codes = window or given, "step" in given
    require(not window.get("count_include_pad"), "a mean of the places inside the map")
    fields = _slide(p, x, "uint8" if is_codes else "float32", x.shape[1], window["kernel_shape"], window)
    p.add("pool", operation=operation, **fields)
    out: Array = fields["out"]
    if is_codes and (given["step"], given["zero"]) != (given["out_step"], given["out_zero"]):
        rescaling = {"factor": (given["step"] / given["out_step"]).item(), "shift": _code(given["out_zero"])}
        out = p.each("subtract", out, given["zero"], out=p.slot(out.shape, np.uint8), **rescaling)
    return out.transpose(0, 3, 1, 2)


def attention(p: Program, q: Array, k: Array, v: Array, num_heads: int, **fields: Any) -> Array:
    """On (1, tokens, width). The three may be parts of one array."""
    q, k, v = (x if x.strides[-1] == 4 else p.dense(x) for x in (q, k, v))
    require(all(x.dtype == np.float32 and x.ndim == 3 for x in (q, k, v)), "rows of floats")
    require(k.shape == v.shape and q.shape[::2] == k.shape[::2] == (1, q.shape[-1]), "keys like the queries")
    out = p.slot(q.shape)
    for name, x in {"x": q, "y": k, "values": v, "out": out}.items():
        fields[name] = x.reshape(*x.shape[:2], num_heads, -1)
    p.add("attention", **{"factor": (q.shape[2] / num_heads) ** -0.5, **fields})
    return out


def self_attention(p: Program, heads: int, **linear: Any) -> Array:
    q, k, v = np.split(int8_linear(p, **linear), 3, axis=2)
    return attention(p, q, k, v, heads)


def weighted_attention(p: Program, q: Array, k: Array, v: Array, split: Array, **given: Array) -> Array:
    """After --fast has merged tokens, a key counts for as many patches as it stands for."""
    bias, heads = p.dense(given["key_bias"], "float32"), int(split[2])
    require(bias.size == bias.shape[-1] == k.shape[1] and split.tolist() == [0, 0, heads, -1], "a bias a key")
    out = attention(p, q, k, v, heads, bias=bias, factor=given["factor"].item())
    return out.reshape(*q.shape[:2], heads, -1)


def members(p: Program, similarity: Array, places: Array, exempt: Array | None = None) -> Array:
    """The 0/1 matrix that merges tokens."""
    similarity = p.dense(similarity, "float32")
    images, evens, odds = similarity.shape
    require(images == 1 and evens - odds in (0, 1) and odds <= len(places) <= evens + odds, "tokens to merge")
    out = p.slot((1, len(places), evens + odds))
    p.add("match_tokens", x=similarity, bias=_vector(exempt, evens), out=out)
    return out


def statistics(p: Program, x: Array, step: Array, zero: Array) -> Array:
    """(1, 2, channels) for a map of codes whose channels come last."""
    codes, out = p.dense(x, "uint8").reshape(-1, x.shape[-1]), p.slot((1, 2, x.shape[-1]))
    p.add("statistics", x=codes, out=out, step=step.item(), zero=_code(zero))
    return out


def rowwise(p: Program, operation: str, x: Array, axis: int = -1, epsilon: float = 0) -> Array:
    require(axis in (-1, x.ndim - 1), f"a {operation} along the last axis")
    rows, out = p.dense(x, "float32").reshape(-1, x.shape[-1]), p.slot(x.shape)
    p.add("rowwise", operation=operation, x=rows, out=out.reshape(rows.shape), epsilon=epsilon)
    return out
