"""Choose the range that each map of a convolutional trunk is rounded to, from probe images."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.export.convnet.conv_net import ConvNet, Step
from fewclip.export.convnet.traced import IMAGES

# Clipping one channel costs far more than rounding them all, and a probe holds no object that would
# excite a deep channel. These trade the one error against the other.
_DEVIATIONS = 4  # of its input, that a ReLU's range spans at least
_LEAST_SHARE = 0.5  # of the mean range in its map, that a ReLU's range spans at least
_HEADROOM = {16: 1.5, 32: 2.5}  # by a map's stride, how far past the probes' range a photo may go
_HEADROOM_A_STEP, _MOST_HEADROOM = 0.05, 4  # and in a deep trunk, whose channels are more selective


@dataclass(frozen=True)
class Scale:
    """A map is (codes - zero) * step * gains. The gains are folded into the weights on either side."""

    gains: Array  # (channels,)
    step: float
    zero: int


def _families(net: ConvNet) -> dict[str, list[str]]:
    """For each map, those that must share its gains: only a convolution can change them."""
    families: dict[str, list[str]] = {}
    for step in net.steps:
        tied = [] if step.kind == "Conv" else [name for source in step.inputs for name in families[source]]
        members = list(dict.fromkeys([step.output, *tied]))
        families |= dict.fromkeys(members, members)
    return families


def _scale(name: str, family: list[str], ranges: dict[str, Array]) -> Scale:
    spans = np.array([np.ptp(ranges[member], axis=0) for member in family])
    gains = (spans / spans.mean(axis=1, keepdims=True)).max(axis=0).astype(np.float32)
    bottom, top = float((ranges[name] / gains).min()), float((ranges[name] / gains).max())
    return Scale(gains, (top - bottom) / 255, round(-255 * bottom / (top - bottom)))


class Survey:
    """What each channel of each map does on the probes."""

    def __init__(self, net: ConvNet) -> None:
        self.net = net
        self._seen: dict[Step, list[Array]] = defaultdict(list)

    def add(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        """Take in one normalised (1, 3, height, width) image, and return its maps."""
        maps = {IMAGES: image}
        for step in self.net.steps:
            x = step.run(*(maps[name] for name in step.inputs))
            maps[step.output], x = x.clamp(step.floor, step.ceiling), x[0].flatten(1)
            self._seen[step].append(
                torch.stack([x.amin(1), x.amax(1), x.mean(1), x.square().mean(1)]).numpy()
            )
        return maps

    def _range(self, step: Step, stride: int, depth: int) -> Array:
        """(2, channels): from at most zero to above zero."""
        least, most, mean, square = np.stack(self._seen[step], axis=1)
        low, high = least.min(axis=0).clip(step.floor, 0), most.max(axis=0).clip(1e-6)
        if step.floor == 0:
            spread = np.sqrt((square.mean(axis=0) - mean.mean(axis=0) ** 2).clip(0))
            high = np.maximum(high, _DEVIATIONS * spread)
            high = np.maximum(high, _LEAST_SHARE * high.mean())
        room = _HEADROOM.get(min(stride, max(_HEADROOM)), 1)
        room = max(room, min(_HEADROOM_A_STEP * depth, _MOST_HEADROOM))
        return np.asarray(np.minimum(room * np.stack([low, high]), step.ceiling))

    def scales(self) -> dict[str, Scale]:
        """For each map."""
        ranges: dict[str, Array] = {}
        strides = self.net.strides()
        for depth, step in enumerate(self.net.steps):
            own = self._range(step, strides[step.output], depth)
            ranges[step.output] = ranges[step.inputs[0]] if step.pools else own
            if step.kind == "Add" and step.floor == 0:
                for term, other in (step.inputs, step.inputs[::-1]):
                    if ranges[term][0].any():  # past these bounds, the sum is cut off whatever the other is
                        ranges[term] = ranges[term].clip(-ranges[other][1], own[1] - ranges[other][0])
        return {name: _scale(name, family, ranges) for name, family in _families(self.net).items()}
