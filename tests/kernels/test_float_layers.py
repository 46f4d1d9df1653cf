"""The layers around the int8 products, on every instruction set, against numpy in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from fewclip.runtime.encoder.engines import layers
from fewclip.runtime.encoder.engines.operators import OPERATORS
from fewclip.runtime.encoder.engines.program import Program
from tests.kernels.builds import run
from tests.kernels.test_int8 import WINDOWS, channels_last, convolved


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True), dtype=float)
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_product(library, dtype):
    for rows, depth, width in [*((n, 9, 3 * n) for n in range(1, 14)), (120, 900, 70), (1, 77, 2100)]:
        x, weights, bias = normal(rows, depth), normal(depth, width).astype(dtype), normal(width)
        for matrix in (weights, np.asfortranarray(weights)):
            out = run(library, layers.dense, x, matrix, bias, residual=normal(rows, width), threads=3)
            np.testing.assert_allclose(out, x @ weights.astype(float) + bias + normal(rows, width), atol=1e-3)
    for rows in (1, 2):
        x, weights = normal(1, 3, rows, 9), normal(3, 9, 17).astype(dtype)
        np.testing.assert_allclose(
            run(library, layers.dense, x, weights), x @ weights.astype(float), atol=1e-5
        )


@pytest.mark.parametrize(("channels", "width", "size", "strides", "pads", "dilations", "group"), WINDOWS)
def test_a_convolution(library, channels, width, size, strides, pads, dilations, group):
    window = {"strides": strides, "pads": pads, "dilations": dilations, "group": group}
    x, weights = channels_last(normal(1, channels, 11, 13)), normal(width, channels // group, *size)
    wanted = convolved(x.astype(float), weights, **window) + normal(width)[:, None, None]
    out = run(library, layers.float_conv, x, weights, normal(width), window, relu={}, threads=2)
    np.testing.assert_allclose(out, wanted.clip(0), atol=1e-4)


def attended(q, k, v, heads, bias=0):
    q, k, v = (x[0].astype(float).reshape(x.shape[1], heads, -1).swapaxes(0, 1) for x in (q, k, v))
    mixed = softmax(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]) + bias) @ v
    return mixed.swapaxes(0, 1).reshape(1, q.shape[1], -1)


@pytest.mark.parametrize(
    ("queries", "keys", "depth"),
    [(1, 1, 3), (1, 197, 64), (17, 17, 32), (50, 64, 72), (29, 65, 8), (55, 300, 80)],
)
def test_attention(library, queries, keys, depth):
    q, (k, v) = 2 * normal(1, queries, 2 * depth), np.split(normal(1, keys, 4 * depth), 2, axis=2)
    out = run(library, layers.attention, q, k, v, 2, bias=normal(keys))
    np.testing.assert_allclose(out, attended(q, k, v, 2, normal(keys)), atol=1e-5 if keys <= 64 else 4e-3)
    np.testing.assert_array_equal(
        out, run(library, layers.attention, q, k, v, 2, bias=normal(keys), threads=5)
    )


@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e4])
def test_attention_at_the_bounds_of_its_integers(library, size):
    """Queries lie along the keys, every weight is the heaviest, and values are all alike or all in one."""
    q = k = np.full((1, 256, 64), size, np.float32)
    v = np.full((1, 256, 64), -size, np.float32)
    v[0, 1:, 32:] = 0
    for keys in (k, k * np.where(np.arange(256) % 3, -1, 1).astype(np.float32)[:, None]):
        out = run(library, layers.attention, q[:, :3], keys, v, 1)
        np.testing.assert_allclose(out, attended(q[:, :3], keys, v, 1), rtol=2e-3, atol=1e-18)


@pytest.mark.parametrize("channels", [3, 64, 75])
def test_pools_and_resizing(library, channels):
    x, window = (
        channels_last(normal(1, channels, 7, 10)),
        {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 1]},
    )

    def windows(values):
        padded = np.pad(values.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
        return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2]

    for operation, reduce in (("max", np.nanmax), ("mean", np.nanmean)):
        np.testing.assert_allclose(
            run(library, layers.pool, operation, x, window), reduce(windows(x), (4, 5)), atol=1e-6
        )
    codes, step, zero = (40 * x + 128).clip(0, 255).astype(np.uint8), np.float32(1), np.uint8(7)
    out = run(library, layers.pool, "max", codes, window, step=step, zero=zero, out_step=step, out_zero=zero)
    np.testing.assert_array_equal(out, np.nanmax(windows(codes), (4, 5)))
    out = run(library, OPERATORS["Resize"], x, None, np.array([1, 1, 2, 2]), mode=b"linear")
    wanted = [Image.fromarray(plane).resize((20, 14), Image.Resampling.BILINEAR) for plane in x[0]]
    np.testing.assert_allclose(out[0], np.array(wanted), atol=1e-5)


@pytest.mark.parametrize("width", [1, 7, 64, 131])
def test_rows(library, width):
    x = 30 * normal(19, width) - 200
    centred = x - x.mean(1, keepdims=True, dtype=float)
    for operation, wanted in {
        "norm": centred / np.sqrt(centred.var(1, keepdims=True) + 0.1),
        "softmax": softmax(x),
        "unit": x / np.linalg.norm(x, axis=1, keepdims=True),
    }.items():
        np.testing.assert_allclose(run(library, layers.rowwise, operation, x, epsilon=0.1), wanted, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (2, 3, 5, 7), (1, 9, 4, 1100)])
def test_elementwise_steps_on_any_strides(library, shape):
    x = abs(normal(*shape)) + 1
    for y in (normal(shape[3]), normal(shape[2], 1), normal(*shape[::-1]).T, normal(*shape, 2)[..., 0]):
        for name, function in {
            "add": np.add,
            "subtract": np.subtract,
            "max": np.maximum,
            "min": np.minimum,
        }.items():
            np.testing.assert_array_equal(run(library, Program.each, name, x, y, threads=2), function(x, y))
    for name, function in {"sqrt": np.sqrt, "log": np.log}.items():
        np.testing.assert_allclose(run(library, Program.each, name, x.T), function(x.T), rtol=1e-5, atol=1e-6)
    wanted = np.round(200 * x - 300).clip(0, 255)
    for out in (np.empty(shape, np.uint8), np.empty((*shape, 2), np.uint8)[..., 0]):
        np.testing.assert_array_equal(
            run(library, Program.each, "plain", x, out=out, factor=200, shift=-300), wanted
        )
        np.testing.assert_array_equal(run(library, Program.each, "divide", out, x), out / x)


@pytest.mark.parametrize(
    ("exempt", "wanted"), [(None, [2, 2, 0, 3, 1]), (np.array([True, False, False]), [0, 2, 3, 3, 1])]
)
def test_the_closest_even_token_joins_its_partner(library, exempt, wanted):
    similarity = np.array([[[0.9, 0.2], [0.1, 0.5], [0.5, 0.3]]], np.float32)
    (out,) = run(library, layers.members, similarity, np.arange(4), exempt)
    np.testing.assert_array_equal(out, np.eye(4)[wanted].T)
    (out,) = run(library, layers.members, similarity * np.nan, np.arange(4), exempt)
    assert out.sum(axis=0).tolist() == [1] * 5
