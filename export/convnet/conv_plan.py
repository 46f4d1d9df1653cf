"""Choose a convolutional trunk's int8 weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from fewclip.base.arrays import Array
from fewclip.export.convnet.conv_net import ConvNet, Step
from fewclip.export.convnet.conv_scales import Scale, Survey
from fewclip.export.convnet.traced import IMAGES
from fewclip.export.probes import calibration_images
from fewclip.export.vit.quantisation import Quantised, quantise_weight
from fewclip.export.vit.vit_torch import normalised
from fewclip.runtime.bundle.manifest import ImageRules

_WINDOWS = 128  # that each probe adds to a layer's moments: more take longer, and round no better
_WIDEST_TUNED = 1200  # inputs to a kernel; tuning a wider one takes seconds, and gains next to nothing
_LARGEST_BIAS = 2**30  # in units of a kernel's scale, which leaves the 32-bit sum room for the products


@dataclass(frozen=True)
class Kernel:
    """A convolution between two maps' codes."""

    codes: Array  # int8 (outputs, inputs / group, rows, columns)
    scales: Array  # (outputs,)
    bias: Array  # int32, in units of `scales` times the input's step


@dataclass(frozen=True)
class ConvPlan:
    """All that the int8 graph holds."""

    net: ConvNet
    scales: dict[str, Scale]  # of each map
    kernels: dict[Step, Kernel]


def round_to_nearest(weight: Array) -> Quantised:
    """As `quantise_weight`, where nothing is known of the inputs. Pairs of codes are as safe without VNNI."""
    pairs = np.abs(weight[:-1:2] + weight[1::2]).max(axis=0, initial=0)
    scales = np.maximum(np.maximum(np.abs(weight).max(axis=0), pairs) / 127, 1e-12)
    codes = np.round(weight / scales)
    fitted = (codes * weight).sum(axis=0) / np.square(codes).sum(axis=0).clip(1)  # exact for an average pool
    return Quantised(np.ascontiguousarray(codes, np.int8), fitted.clip(1e-12).astype(np.float32))


class _Windows:
    """What one kernel sees of the probes. A window is (channels, rows, columns)."""

    def __init__(self, step: Step) -> None:
        self.step, self.generator = step, torch.Generator().manual_seed(0)
        self.means: list[Array] = []
        self.samples: list[Array] = []

    def add(self, x: torch.Tensor) -> None:
        """Take in one image's map."""
        step, size = self.step, self.step.weight.shape[2:]
        windows = functional.unfold(x, size, **step.window())[0].T
        windows = torch.unflatten(windows, 1, (-1, *size))
        self.means.append(windows.mean(dim=0).numpy())
        if step.groups == 1 and step.weight[0].size <= _WIDEST_TUNED:
            self.samples.append(
                windows[torch.randperm(len(windows), generator=self.generator)[:_WINDOWS]].numpy()
            )


def _paired(windows: Array) -> Array:
    """(n, channels, rows, columns) as (n, inputs), in the order in which onnxruntime pairs the inputs."""
    return windows.transpose(0, 2, 3, 1).reshape(len(windows), -1)


def _kernel(windows: _Windows, source: Scale, target: Scale, origin: Array) -> Kernel:
    """`origin` (channels,) is the input at the source's zero, which is 0 for all but the pixels."""
    step, usual = windows.step, np.mean(windows.means, axis=0)
    count, inputs, *size = step.weight.shape

    def by_output(window: Array) -> Array:
        return window.reshape(step.groups, inputs, *window.shape[1:]).repeat(count // step.groups, axis=0)

    gains = source.gains[:, None, None]
    matrix = np.ascontiguousarray(_paired(step.weight * by_output(gains)).T / target.gains)
    if windows.samples:
        rows = torch.from_numpy(_paired((np.concatenate(windows.samples) - usual) / gains))
        held = quantise_weight(matrix, rows.T @ rows)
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


def plan_conv_net(net: ConvNet, rules: ImageRules) -> ConvPlan:
    """From one pass over synthetic images."""
    survey, watched = Survey(net), [_Windows(step) for step in net.steps if step.kind == "Conv"]
    for image in normalised(calibration_images(rules.height, rules.width), rules):
        maps = survey.add(image[None])
        for windows in watched:
            windows.add(maps[windows.step.inputs[0]])
    mean, std = np.array(rules.mean, np.float32), np.array(rules.std, np.float32)
    scales = {IMAGES: Scale(1 / std, 1 / 255, 128), **survey.scales()}
    kernels = {}
    for windows in watched:
        step, source = windows.step, windows.step.inputs[0]
        origin = (128 / 255 - mean) / std if source == IMAGES else np.zeros(1, np.float32)
        kernels[step] = _kernel(windows, scales[source], scales[step.output], origin)
    return ConvPlan(net, scales, kernels)
