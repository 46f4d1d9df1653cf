"""Every kind of node that the kernels run. A graph with any other is left to onnxruntime.

Most only change how an array is looked at, and take no step. What depends on no pixel is computed at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.encoder.engines import layers
from fewclip.runtime.encoder.engines.graph_file import DTYPES
from fewclip.runtime.encoder.engines.library import require
from fewclip.runtime.encoder.engines.program import Program, Slot


def _known(*arrays: Array) -> bool:
    return not any(isinstance(x, Slot) for x in arrays)


def _arithmetic(operation: str, at_once: Callable[..., Any]) -> Callable[..., Array]:
    def operator(p: Program, x: Array, *other: Array) -> Array:
        require(len(other) < 2, "one or two operands")
        return (
            np.asarray(at_once(x, *other)).astype(x.dtype)
            if _known(x, *other)
            else p.each(operation, x, *other)
        )

    return operator


def _reshape(p: Program, x: Array, shape: Array, allowzero: int = 0) -> Array:
    return p.dense(x).reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _slice(p: Program, x: Array, starts: Array, ends: Array, axes: Any = (0,), steps: Any = None) -> Array:
    parts = [slice(None)] * x.ndim
    for index, axis in zip(range(len(starts)), axes, strict=True):
        parts[axis] = slice(starts[index], ends[index], 1 if steps is None else steps[index])
    return x[tuple(parts)]


def _concat(p: Program, *parts: Array, axis: int) -> Array:
    if _known(*parts):
        return np.concatenate(parts, axis)
    ends, shape = np.cumsum([part.shape[axis] for part in parts]), list(parts[0].shape)
    shape[axis] = int(ends[-1])
    out = p.slot(shape, parts[0].dtype)
    for part, place in zip(parts, np.split(out, ends[:-1], axis), strict=True):
        p.each("plain", part, out=place)
    return out


def _pad(p: Program, x: Array, pads: Array) -> Array:
    """Only the room for a class token."""
    require(pads.tolist() == [0, 1, 0, 0, 0, 0], "a pad of one token")
    return _concat(p, np.zeros((len(x), 1, x.shape[2]), x.dtype), x, axis=1)


def _cast(p: Program, x: Array, to: int) -> Array:
    return x.astype(DTYPES[to]) if _known(x) else p.each("plain", x, out=p.slot(x.shape, DTYPES[to], x))


def _quantise(p: Program, x: Array, step: Array, zero: Array, gains: Any = 1) -> Array:
    require(_known(step, zero) and step.size == 1, "one step for a whole array")
    steps = np.asarray(step * gains, np.float32)
    return p.each("divide", x, steps, out=p.slot(x.shape, zero.dtype, x), shift=zero.item())


def _dequantise(p: Program, x: Array, step: Array, zero: Array) -> Array:
    require(_known(step), "a constant step")
    return p.each("subtract", x, zero, factor=step.item())


def _reduction(is_mean: bool) -> Callable[..., Array]:
    def operator(p: Program, x: Array, axes: Any, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        """As a product with a row of ones."""
        summed = sorted(int(axis) % x.ndim for axis in axes)
        count = math.prod(x.shape[axis] for axis in summed)
        rows = p.dense(np.moveaxis(x, summed, range(len(summed)))).reshape(count, -1)
        total = layers.dense(p, np.full((1, count), 1 / count if is_mean else 1, np.float32), rows)
        kept = total.reshape([1 if axis in summed else size for axis, size in enumerate(x.shape)])
        return kept if keepdims else kept.squeeze(tuple(summed))

    return operator


def _cubic_weights(count: int, wanted: int) -> Array:
    """(wanted, count): Keys' cubic with a = -0.75, about the pixels' centres, and with the edges repeated."""
    centres = (np.arange(wanted) + 0.5) * count / wanted - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(centres[:, None] - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3)
    return np.asarray((weights[..., None] * np.eye(count)[taps.clip(0, count - 1)]).sum(axis=1), np.float32)


def _resize(p: Program, x: Array, _: None, scales: Any, sizes: Any = None, *, mode: bytes) -> Array:
    """A ViT's positions, cubically down the rows, or a map to a whole multiple of its size."""
    if mode == b"cubic":
        require(_known(x) and sizes[3] == x.shape[3], "a constant to resize cubically")
        return np.asarray(_cubic_weights(x.shape[2], sizes[2]) @ x)
    factor, pixels = int(scales[2]), p.dense(x.transpose(0, 2, 3, 1), "float32")
    require(mode == b"linear" and len(x) == 1 and scales.tolist() == [1, 1, factor, factor], "a whole factor")
    out = p.slot((1, factor * x.shape[2], factor * x.shape[3], x.shape[1]))
    p.add("pool", operation="bilinear", x=pixels, out=out)
    return out.transpose(0, 3, 1, 2)


#: Each takes the program, the node's inputs and its attributes. An unknown attribute is an error.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Shape": lambda p, x, start=0, end=None: np.array(x.shape[start:end]),
    "Reshape": _reshape,
    "Flatten": lambda p, x: p.dense(x).reshape(len(x), -1),
    "Transpose": lambda p, x, perm: x.transpose(perm),
    "Unsqueeze": lambda p, x, axes: np.expand_dims(x, axes.tolist()),
    "Expand": lambda p, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape), subok=True),
    "Slice": _slice,
    "Gather": lambda p, x, index, axis=0: np.moveaxis(x, axis, 0)[index.tolist(), ...],
    "Split": lambda p, x, axis: np.split(x, 3, axis),
    "Concat": _concat,
    "Pad": _pad,
    "Cast": _cast,
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "Add": _arithmetic("add", np.add),
    "Sub": _arithmetic("subtract", np.subtract),
    "Mul": _arithmetic("multiply", np.multiply),
    "Div": _arithmetic("divide", np.divide),
    "Min": _arithmetic("min", np.minimum),
    "Sqrt": _arithmetic("sqrt", np.sqrt),
    "Log": _arithmetic("log", np.log),
    "Relu": lambda p, x: p.each("max", x, np.zeros((), np.float32)),
    "Reciprocal": lambda p, x: 1 / x,
    "ReduceSum": _reduction(is_mean=False),
    "ReduceMean": _reduction(is_mean=True),
    "Resize": _resize,
    "Softmax": lambda p, x, axis=-1: layers.rowwise(p, "softmax", x, axis),
    "MaxPool": lambda p, x, **given: layers.pool(p, "max", x, **given),
    "AveragePool": lambda p, x, **given: layers.pool(p, "mean", x, **given),
    "MultiHeadAttention": lambda p, q, k, v, num_heads: layers.attention(p, q, k, v, num_heads),
    # The fused nodes.
    "Int8Linear": layers.int8_linear,
    "Dense": lambda p, x, weights, **rest: (
        x @ weights if _known(x, weights) and not rest else layers.dense(p, x, weights, **rest)
    ),
    "Int8Conv": layers.int8_conv,
    "FloatConv": layers.float_conv,
    "SelfAttention": layers.self_attention,
    "WeightedAttention": layers.weighted_attention,
    "Members": layers.members,
    "Statistics": layers.statistics,
    "Norm": lambda p, x, epsilon: layers.rowwise(p, "norm", x, epsilon=epsilon),
    "Unit": lambda p, x: layers.rowwise(p, "unit", x),
}
