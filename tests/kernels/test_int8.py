"""The int8 product of every instruction set, against numpy's integers."""

from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fewclip.runtime.encoder.engines import layers
from tests.kernels.builds import pack, run

ONE = np.ones((), np.float32)


def byte(value):
    return np.array(value, np.uint8)


def assert_exact(library, codes, weights, zero, threads=1):
    codes, weights = np.ascontiguousarray(codes, np.uint8), np.asarray(weights).astype(np.int8)
    sums = run(
        library, layers.int8_linear, codes, pack(library, weights), ONE, ONE, byte(zero), threads=threads
    )
    np.testing.assert_array_equal(sums, ((codes.astype(int) - zero) @ weights.astype(int)).astype(np.float32))


def test_every_ragged_shape(library):
    rng = np.random.default_rng(0)
    shapes = [(rows, 37, 19) for rows in range(1, 26)]
    shapes += [(5, depth, 19) for depth in range(1, 67)] + [(5, 37, width) for width in range(1, 67)]
    for index, (rows, depth, width) in enumerate(shapes):
        weights = rng.normal(0, 20, (depth, width)).clip(-64, 64)
        weights = np.asfortranarray(weights) if index % 2 else weights
        assert_exact(library, rng.normal(128, 28, (rows, depth)).clip(0, 255), weights, 128)


@pytest.mark.parametrize("zero", [0, 16, 128, 255])
def test_extreme_values(library, zero):
    rng = np.random.default_rng(zero)
    patterns = [*product([0, 255], repeat=4), (zero,) * 4]
    for limits in ([-128, 127], [-64, 64], [-128, 0], [0, 1]):
        weights = np.tile(np.array(list(product(limits, repeat=4))).T, (40, 1))
        assert_exact(library, np.tile(patterns, 40), weights, zero)
        assert_exact(library, rng.choice([0, 255], (13, 160)), rng.choice(limits, (160, 33)), zero)


def test_the_longest_sum(library):
    assert_exact(library, np.repeat([[0], [255]], 2**15, 1), np.repeat([[-128, 127, 64]], 2**15, 0), 0)


@pytest.mark.parametrize("zero", [0, 16, 128])
def test_sums_on_either_side_of_16_bits(library, zero):
    """One row lies along one column, as the bound's worst case does, and all the others are at rest."""
    rng = np.random.default_rng(zero)
    for size, row in product((16, 17, 32, 63, 64), range(12)):
        signs, lane = (
            rng.choice([-1, 1], 32) if zero == 128 else np.ones(32),
            np.arange(32) // 2 % 2 == row % 2,
        )
        weights = np.zeros((32, 32))
        weights[:, rng.integers(32)] = size * signs * lane * rng.choice([-1, 1])
        for reach in 2048 // size + np.array([-1, 0, 1]):
            codes = np.full((12, 32), zero)
            codes[row] = (zero + reach * signs * lane).clip(0, 255)
            assert_exact(library, codes, weights, zero)


@pytest.mark.parametrize("size", [8, 9, 40, 64])
def test_inputs_that_are_never_negative_against_weights_of_both_signs(library, size):
    """Only the weights of one sign meet a code, so that the others cancel nothing."""
    for sign, reach in product((-1, 1), (100, 102, 103, 254, 255)):
        weights = np.where(np.arange(32) < 16 + 16 * (size < 10), sign * size, -sign * size // 2)[:, None]
        assert_exact(library, [reach * (weights[:, 0] * sign > 0)], weights, 0)


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 9, 64), (2, 17000, 70)])
def test_a_maps_statistics(library, shape):
    codes = np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8)
    codes[..., 0] = 255
    (out,) = run(library, layers.statistics, codes, ONE / 4, byte(9), threads=2)
    values = (codes.reshape(-1, shape[2]) - 9.0) / 4
    np.testing.assert_allclose(out, [values.mean(axis=0), values.std(axis=0)], rtol=1e-6)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_blocks_and_bands_on_any_threads(library, threads):
    rng = np.random.default_rng(threads)
    assert_exact(
        library, rng.normal(128, 30, (203, 800)).clip(0, 255), rng.integers(-64, 64, (800, 70)), 128, threads
    )


@pytest.mark.parametrize("width", [5, 64, 77])
@pytest.mark.parametrize("rounding", ["epsilon", "per_magnitude", "per_peak"])
def test_floats_are_rounded_to_the_nearest_code(library, rounding, width):
    x = np.random.default_rng(width).normal(1, 3, (9, width)).astype(np.float32)
    x[0], x[1, 0] = 0, -1000
    zero, step, number = {"epsilon": (128, 0.01, 1e-6), "per_magnitude": (128, 1e-9, 1 / 127)}.get(
        rounding, (16, 0.01, 1 / 239)
    )
    if rounding == "epsilon":
        wanted, steps = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + number), step
    else:
        wanted, steps = x, np.maximum(number * (x if zero == 16 else abs(x)).max(1, keepdims=True), step)
    identity = pack(library, np.eye(width, dtype=np.int8))
    out = run(library, layers.int8_linear, x, identity, ONE, ONE * step, byte(zero), **{rounding: number})
    np.testing.assert_allclose(out / steps, np.round(out / steps), atol=1e-3)
    np.testing.assert_allclose(out / steps, (wanted / steps).clip(-zero, 255 - zero), atol=0.501)


@pytest.mark.parametrize("width", [21, 64])
def test_scale_bias_activation_and_residual(library, width):
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(0, 256, (7, 40), np.uint8), rng.integers(-64, 64, (40, width), np.int8)
    scales, bias = rng.random(width, np.float32) ** 4 / 50, rng.standard_normal(width, np.float32)
    y, residual = (codes - 128.0) @ weights * scales / 2 + bias, rng.standard_normal((7, width), np.float32)
    for ending, wanted in [
        ({"residual": residual}, y + residual),
        ({"gelu": {}}, y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))),
        ({"slope": 1.702}, y / 2 * (1 + np.tanh(1.702 * y / 2))),
    ]:
        operands = codes, pack(library, weights), scales, ONE / 2, byte(128)
        out = run(library, layers.int8_linear, *operands, bias=bias, **ending)
        np.testing.assert_allclose(out, wanted, rtol=1e-5, atol=1e-4)


def convolved(x, weights, strides, pads, dilations, group=1):
    """(1, channels, rows, columns), in numpy's widest type."""
    padded = np.pad(x[0], [(0, 0), pads[::2], pads[1::2]])
    spans = (np.array(weights.shape[2:]) - 1) * dilations + 1
    windows = sliding_window_view(padded, spans, (1, 2))[:, :: strides[0], :: strides[1]]
    windows = windows[..., :: dilations[0], :: dilations[1]]
    return np.einsum(
        "cyxij,ocij->oyx" if group == 1 else "cyxij,cdij->cyx", windows, weights.astype(x.dtype)
    )[None]


WINDOWS = [  # channels in and out, size, strides, pads, dilations, groups
    (3, 20, (7, 7), [2, 2], [0, 0, 0, 0], [1, 1], 1),
    (32, 64, (3, 3), [1, 1], [1, 1, 1, 1], [1, 1], 1),
    (64, 33, (1, 1), [2, 2], [0, 0, 0, 0], [1, 1], 1),
    (5, 7, (1, 3), [1, 2], [0, 3, 2, 1], [1, 1], 1),
    (9, 16, (3, 2), [2, 1], [2, 1, 2, 1], [2, 3], 1),
    (37, 37, (3, 3), [2, 1], [1, 1, 1, 1], [1, 1], 37),
    (64, 64, (2, 2), [2, 2], [0, 0, 0, 0], [1, 1], 64),
]


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(("channels", "width", "size", "strides", "pads", "dilations", "group"), WINDOWS)
def test_a_convolution_and_its_residual(library, channels, width, size, strides, pads, dilations, group):
    rng, window = (
        np.random.default_rng(0),
        {"strides": strides, "pads": pads, "dilations": dilations, "group": group},
    )
    x = channels_last(rng.integers(0, 256, (1, channels, 11, 13), np.uint8))
    weights, bias = (
        rng.integers(-64, 64, (width, channels // group, *size), np.int8),
        rng.integers(-999, 999, width),
    )
    sums = convolved(x.astype(int) - 77, weights, **window) + bias[:, None, None]
    scales = (rng.random(width) * 150 / sums.std()).astype(np.float32)
    wanted = (np.round(sums.astype(np.float32) * scales[:, None, None]) + 101).clip(0, 255)
    given = {"step": ONE, "zero": byte(77), "scales": scales, "bias": bias.astype(np.int32)}
    given |= {
        "out_step": ONE,
        "out_zero": byte(101),
        "codes": pack(library, weights) if group == 1 else weights,
    }
    np.testing.assert_array_equal(
        run(library, layers.int8_conv, x, window=window, threads=2, **given), wanted
    )
    if group == 1:
        other = channels_last(rng.integers(0, 256, wanted.shape, np.uint8))
        given |= {
            "residual": other,
            "its_step": ONE / 2,
            "its_zero": byte(9),
            "sum_step": ONE * 2,
            "sum_zero": byte(4),
        }
        total = np.round((wanted - 101) / 2 + (other - 9.0) / 4 + 4).clip(0, 255)
        np.testing.assert_array_equal(run(library, layers.int8_conv, x, window=window, **given), total)
