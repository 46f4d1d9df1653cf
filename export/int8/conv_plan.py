"""Choose a convolutional trunk's int8 weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from fewclip.base.arrays import Array
from fewclip.export.graphs.traced import IMAGES
from fewclip.export.graphs.vit_torch import normalised
from fewclip.export.int8.conv_net import ConvNet, Step
from fewclip.export.int8.conv_probes import calibration_images
from fewclip.export.int8.conv_scales import Scale, Survey
from fewclip.export.int8.quantisation import Quantised, quantise_weight
from fewclip.runtime.towers.manifest import ImageRules

_WINDOWS = 128  # that each probe adds to a layer's moments: more take longer, and round no better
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
    scales = np.maximum(np.maximum(np.abs(weight).max(axis=0), pairs) / 127, 1e-12).astype(np.float32)
    return Quantised(np.ascontiguousarray(np.round(weight / scales).astype(np.int8)), scales)


def _windows(step: Step, x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Some of what the kernel sees in one image, as (windows, rows, columns, channels)."""
    size = step.weight.shape[2:]
    seen = functional.unfold(x, size, **step.window())[0].T
    chosen = seen[torch.randperm(len(seen), generator=generator)[:_WINDOWS]]
    return chosen.unflatten(1, (-1, *size)).permute(0, 2, 3, 1)


def _kernel(step: Step, windows: list[torch.Tensor], source: Scale, target: Scale, shift: Array) -> Kernel:
    """`shift` (inputs,) is the input at the source's zero, which only the pixels have."""
    count, *window = step.weight.shape
    gains = source.gains.reshape(step.groups, -1).repeat(count // step.groups, axis=0)
    weight = step.weight * gains[..., None, None] / target.gains[:, None, None, None]
    matrix = np.ascontiguousarray(
        weight.transpose(2, 3, 1, 0).reshape(-1, count)
    )  # as onnxruntime pairs them
    if windows:
        rows = ((torch.cat(windows) - torch.from_numpy(shift)) / torch.from_numpy(source.gains)).flatten(1)
        held = quantise_weight(matrix, rows.T @ rows)
    else:
        held = round_to_nearest(matrix)
    bias = (step.bias + (step.weight * shift[:, None, None]).sum(axis=(1, 2, 3))) / target.gains
    # A channel that training switched off has a bias and next to no weights, so its codes do not matter.
    scales = np.maximum(held.scales, np.abs(bias) / source.step / _LARGEST_BIAS).astype(np.float32)
    codes = np.round(held.codes * (held.scales / scales)).astype(np.int8)
    codes = np.ascontiguousarray(codes.reshape(*window[1:], window[0], count).transpose(3, 2, 0, 1))
    return Kernel(codes, scales, np.round(bias / scales / source.step).astype(np.int32))


def plan_conv_net(net: ConvNet, rules: ImageRules) -> ConvPlan:
    """From one pass over synthetic images."""
    survey, generator = Survey(net), torch.Generator().manual_seed(0)
    windows: dict[Step, list[torch.Tensor]] = {step: [] for step in net.steps if step.kind == "Conv"}
    for image in normalised(calibration_images(rules.height, rules.width), rules):
        maps = survey.add(image[None])
        for step, seen in windows.items():
            if step.groups == 1:
                seen.append(_windows(step, maps[step.inputs[0]], generator))
    mean, std = np.array(rules.mean, np.float32), np.array(rules.std, np.float32)
    scales = {IMAGES: Scale(1 / std, 1 / 255, 128), **survey.scales()}
    shifts = {IMAGES: (128 / 255 - mean) / std}
    kernels = {}
    for step in list(windows):
        source, shift = step.inputs[0], shifts.get(step.inputs[0], np.zeros(1, np.float32))
        kernels[step] = _kernel(step, windows.pop(step), scales[source], scales[step.output], shift)
    return ConvPlan(net, scales, kernels)
