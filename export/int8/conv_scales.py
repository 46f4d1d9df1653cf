"""Choose the range that each map of a convolutional trunk is rounded to, from probe images."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.export.graphs.traced import IMAGES
from fewclip.export.int8.conv_net import ConvNet

_DEVIATIONS = 6


@dataclass(frozen=True)
class Scale:
    """A map is (codes - zero) * step * gains. The gains are folded into the weights on either side."""

    gains: Array  # (channels,)
    step: float
    zero: int


class Survey:
    """What each channel of each map does on the probes."""

    def __init__(self, net: ConvNet) -> None:
        self.net = net
        self.seen: dict[str, list[Array]] = defaultdict(list)

    def add(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        """Take in one normalised image, and return its maps."""
        maps = {IMAGES: image}
        for step in self.net.steps:
            x = step.run(*(maps[name] for name in step.inputs))
            maps[step.output] = x.clamp(step.floor, step.ceiling)
            x = x[0].flatten(1)
            self.seen[step.output].append(
                torch.stack([x.amin(1), x.amax(1), x.mean(1), x.square().mean(1)]).numpy()
            )
        return maps

    def scales(self) -> dict[str, Scale]:
        """For each map."""
        low, high, family = {}, {}, {}
        by = {step.output: step for step in self.net.steps}
        for step in self.net.steps:
            least, most, mean, square = np.stack(self.seen[step.output], axis=1)
            lo, hi = least.min(0).clip(step.floor, 0), most.max(0).clip(1e-6, None)
            if step.floor == 0:
                hi = np.maximum(hi, _DEVIATIONS * np.sqrt((square.mean(0) - mean.mean(0) ** 2).clip(0)))
                hi = np.minimum(np.maximum(hi, hi.mean()), step.ceiling)
            if step.kind == "MaxPool" or (step.groups > 1 and np.ptp(step.weight) == 0):
                lo, hi = low[step.inputs[0]], high[step.inputs[0]]
            low[step.output], high[step.output] = lo, hi
            if step.kind == "Add" and step.floor == 0:
                for a, b in (step.inputs, step.inputs[::-1]):
                    if by[a].floor < 0:
                        low[a], high[a] = np.maximum(low[a], -high[b]), np.minimum(high[a], hi - low[b])
            family[step.output] = [step.output]
            if step.kind != "Conv":
                joined = list(
                    dict.fromkeys([step.output, *(n for name in step.inputs for n in family[name])])
                )
                family |= dict.fromkeys(joined, joined)
        scales = {}
        for name, members in family.items():
            spans = np.array([high[n] - low[n] for n in members])
            gains = np.sqrt(np.square(spans / spans.mean(1, keepdims=True)).mean(0))
            top, bottom = (high[name] / gains).max(), (low[name] / gains).min()
            step_ = float(top - bottom) / 255
            scales[name] = Scale(gains.astype(np.float32), step_, round(-bottom / step_))
        return scales
