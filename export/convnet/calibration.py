"""Choose the range that each map of a convolutional trunk is rounded to, and its int8 weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from fewclip.base.arrays import Array
from fewclip.export.convnet.traced import IMAGES
from fewclip.export.convnet.trunk import Step, Trunk
from fewclip.export.int8_weights import round_by_gptq, round_to_nearest
from fewclip.export.probes import calibration_images, normalised
from fewclip.runtime.bundle.manifest import ImageRules

# Clipping one channel costs far more than rounding them all, and a probe holds no object that would
# excite a deep channel. These trade the one error against the other.
_DEVIATIONS = 4  # of its input, that a ReLU's range spans at least
_LEAST_SHARE = 0.5  # of the mean range in its map, that a ReLU's range spans at least
_HEADROOM = {16: 1.5, 32: 2.5}  # by a map's stride, how far past the probes' range a photo may go
_HEADROOM_A_STEP, _MOST_HEADROOM = 0.05, 4  # and in a deep trunk, whose channels are more selective

_WINDOWS = 128  # that each probe adds to a layer's moments: more take longer, and round no better
_WIDEST_TUNED = 1200  # inputs to a kernel; tuning a wider one takes seconds, and gains next to nothing
_LARGEST_BIAS = 2**30  # in units of a kernel's scale, which leaves the 32-bit sum room for the products


@dataclass(frozen=True)
class Scale:
    """A map is (codes - zero) * step * gains. The gains are folded into the weights on either side."""

    gains: Array  # (channels,)
    step: float
    zero: int


@dataclass(frozen=True)
class Kernel:
    """A convolution between two maps' codes."""

    codes: Array  # int8 (outputs, inputs / group, rows, columns)
    scales: Array  # (outputs,)
    bias: Array  # int32, in units of `scales` times the input's step


@dataclass(frozen=True)
class ConvPlan:
    """All that the int8 graph holds."""

    trunk: Trunk
    scales: dict[str, Scale]  # of each map
    kernels: dict[Step, Kernel]


class _Survey:
    """What one step reads and gives on the probes. A window is (channels, rows, columns)."""

    def __init__(self, step: Step) -> None:
        self.step, self.generator = step, torch.Generator().manual_seed(0)
        self.outputs: list[Array] = []  # each channel's least, greatest, mean and mean square
        self.means: list[Array] = []  # of a convolution's windows
        self.samples: list[Array] = []  # and some of them

    def run(self, *maps: torch.Tensor) -> torch.Tensor:
        """The step's map for one image."""
        step, y = self.step, self.step.run(*maps)
        flat = y[0].flatten(1)
        seen = torch.stack([flat.amin(1), flat.amax(1), flat.mean(1), flat.square().mean(1)])
        self.outputs.append(seen.numpy())
        if step.kind == "Conv":
            size = step.weight.shape[2:]
            windows = torch.unflatten(functional.unfold(maps[0], size, **step.window())[0].T, 1, (-1, *size))
            self.means.append(windows.mean(dim=0).numpy())
            if step.groups == 1 and step.weight[0].size <= _WIDEST_TUNED:
                chosen = torch.randperm(len(windows), generator=self.generator)[:_WINDOWS]
                self.samples.append(windows[chosen].numpy())
        return y.clamp(step.floor, step.ceiling)

    def range(self, stride: int, depth: int) -> Array:
        """(2, channels): from at most zero to above zero."""
        step, (least, most, mean, square) = self.step, np.stack(self.outputs, axis=1)
        low, high = least.min(axis=0).clip(step.floor, 0), most.max(axis=0).clip(1e-6)
        if step.floor == 0:
            spread = np.sqrt((square.mean(axis=0) - mean.mean(axis=0) ** 2).clip(0))
            high = np.maximum(high, _DEVIATIONS * spread)
            high = np.maximum(high, _LEAST_SHARE * high.mean())
        room = _HEADROOM.get(min(stride, max(_HEADROOM)), 1)
        room = max(room, min(_HEADROOM_A_STEP * depth, _MOST_HEADROOM))
        return np.asarray(np.minimum(room * np.stack([low, high]), step.ceiling))


def _scale(name: str, family: list[str], ranges: dict[str, Array]) -> Scale:
    spans = np.array([np.ptp(ranges[member], axis=0) for member in family])
    gains = (spans / spans.mean(axis=1, keepdims=True)).max(axis=0).astype(np.float32)
    bottom, top = float((ranges[name] / gains).min()), float((ranges[name] / gains).max())
    return Scale(gains, (top - bottom) / 255, round(-255 * bottom / (top - bottom)))


def _scales(surveys: list[_Survey], strides: dict[str, int]) -> dict[str, Scale]:
    ranges: dict[str, Array] = {}
    families: dict[str, list[str]] = {}  # maps that must share their gains: only a convolution changes them
    for depth, survey in enumerate(surveys):
        step, own = survey.step, survey.range(strides[survey.step.output], depth)
        ranges[step.output] = ranges[step.inputs[0]] if step.pools else own
        if step.kind == "Add" and step.floor == 0:
            for term, other in (step.inputs, step.inputs[::-1]):
                if ranges[term][0].any():  # past these bounds, the sum is cut off whatever the other is
                    ranges[term] = ranges[term].clip(-ranges[other][1], own[1] - ranges[other][0])
        tied = [] if step.kind == "Conv" else [name for source in step.inputs for name in families[source]]
        members = list(dict.fromkeys([step.output, *tied]))
        families |= dict.fromkeys(members, members)
    return {name: _scale(name, family, ranges) for name, family in families.items()}


def _paired(windows: Array) -> Array:
    """(n, channels, rows, columns) as (n, inputs), in the order in which onnxruntime pairs the inputs."""
    return windows.transpose(0, 2, 3, 1).reshape(len(windows), -1)


def _kernel(survey: _Survey, source: Scale, target: Scale, origin: Array) -> Kernel:
    """`origin` (channels,) is the input at the source's zero, which is 0 for all but the pixels."""
    step, usual = survey.step, np.mean(survey.means, axis=0)
    count, inputs, *size = step.weight.shape

    def by_output(window: Array) -> Array:
        return window.reshape(step.groups, inputs, *window.shape[1:]).repeat(count // step.groups, axis=0)

    gains = source.gains[:, None, None]
    matrix = np.ascontiguousarray(_paired(step.weight * by_output(gains)).T / target.gains)
    if survey.samples:
        rows = torch.from_numpy(_paired((np.concatenate(survey.samples) - usual) / gains))
        held = round_by_gptq(matrix, rows.T @ rows)
    else:
        held = round_to_nearest(matrix)
    # Most of what rounding costs is a shift of each output's mean, which the bias takes back.
    exact = ((step.weight * by_output(usual)).sum(axis=(1, 2, 3)) + step.bias) / target.gains
    rounded = (_paired(by_output((usual - origin[:, None, None]) / gains)).T * held.codes).sum(axis=0)
    bias = (exact - rounded * held.scales) / source.step
    # A channel that training switched off has a bias and next to no weights.
    scales = np.maximum(held.scales, np.abs(bias) / _LARGEST_BIAS).astype(np.float32)
    codes = np.trunc(held.codes * (held.scales / scales)).reshape(*size, inputs, count).transpose(3, 2, 0, 1)
    return Kernel(np.ascontiguousarray(codes, np.int8), scales, np.round(bias / scales).astype(np.int32))


def calibrate(trunk: Trunk, rules: ImageRules) -> ConvPlan:
    """From one pass over synthetic images."""
    surveys = list(map(_Survey, trunk.steps))
    for image in normalised(calibration_images(rules.height, rules.width), rules):
        maps = {IMAGES: image[None]}
        for survey in surveys:
            maps[survey.step.output] = survey.run(*(maps[name] for name in survey.step.inputs))
    mean, std = np.array(rules.mean, np.float32), np.array(rules.std, np.float32)
    scales, kernels = {IMAGES: Scale(1 / std, 1 / 255, 128), **_scales(surveys, trunk.strides())}, {}
    for step, survey in zip(trunk.steps, surveys, strict=True):
        if step.kind == "Conv":
            origin = (128 / 255 - mean) / std if step.inputs == [IMAGES] else np.zeros(1, np.float32)
            kernels[step] = _kernel(survey, scales[step.inputs[0]], scales[step.output], origin)
    return ConvPlan(trunk, scales, kernels)
