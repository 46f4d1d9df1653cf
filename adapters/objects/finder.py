"""A fitted method, and how it answers for a grid of patches.

A place is described by its patch and the four beside it. A linear regression on that gives each one a heat,
which peaks at the centres of objects. Only the peaks go on to a kernel regression, which says whether an
object is there, its box and its class. Boxes are in patches, and a patch's centre is at a half.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewclip.adapters.objects.boxes import distinct
from fewclip.adapters.sphere import softmax, squared_lengths
from fewclip.base.arrays import Array
from fewclip.base.limits import MAX_BOXES

TAPS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # across and down
LEAST_HEAT = 0.15
MAX_PEAKS = 2 * MAX_BOXES
#: The kernel regression's outputs: presence, the way to the centre, the logarithm of the size, the classes.
PRESENCE, SHIFT, SIZE, CLASSES = 0, slice(1, 3), slice(3, 5), slice(5, None)
_BLOCK = 16


class Found(NamedTuple):
    """Objects, the surest first."""

    boxes: Array  # (n, 4)
    classes: Array  # (n,)
    confidences: Array  # (n,)


def quiet_product(a: Array, b: Array) -> Array:
    """a @ b.T in blocks too small to wake BLAS's threads, which would spin on the next frame's cores."""
    left = np.zeros((-(-len(a) // _BLOCK), _BLOCK, a.shape[1]), a.dtype)
    left.reshape(-1, a.shape[1])[: len(a)] = a
    blocks = [left @ b[start : start + _BLOCK].T for start in range(0, len(b), _BLOCK)]
    return np.concatenate(blocks, axis=2).reshape(-1, len(b))[: len(a)]


def tapped(grid: Array, places: Array) -> Array:
    """(n, taps, width): the patches around (n, 2) places. The edge of the grid repeats."""
    taps = np.clip(places[:, None] + TAPS, 0, np.array(grid.shape[1::-1]) - 1)
    patches: Array = grid[taps[..., 1], taps[..., 0]]
    return patches


def heat_of(grid: Array, weights: Array, bias: float) -> Array:
    """(rows, columns), from (taps, width) weights."""
    rows, columns, _ = grid.shape
    shares = np.pad(grid @ weights.T, ((1, 1), (1, 1), (0, 0)), "edge")
    heat: Array = np.sum([shares[1 + y :, 1 + x :, i][:rows, :columns] for i, (x, y) in enumerate(TAPS)], 0)
    return heat + bias


def peaks_of(heat: Array) -> Array:
    """(n, 2) places, the hottest first. Diagonal neighbours may both be peaks, as objects may touch."""
    (rows, columns), padded = heat.shape, np.pad(heat, 1, "edge")
    around = np.max([padded[1 + y :, 1 + x :][:rows, :columns] for x, y in TAPS], axis=0)
    down, across = np.nonzero((heat >= around) & (heat > LEAST_HEAT))
    places: Array = np.stack([across, down], axis=1)[np.argsort(-heat[down, across], kind="stable")]
    return places[:MAX_PEAKS]


def boxes_at(places: Array, outputs: Array) -> Array:
    sizes = np.exp(outputs[:, SIZE])
    return np.concatenate([places + 0.5 + outputs[:, SHIFT] - sizes / 2, sizes], axis=1)


@dataclass(frozen=True, eq=False)
class Finder:
    """All arrays, so that a bundle can store it and a frozen file can follow it."""

    heat_weights: Array  # (taps, width)
    heat_bias: Array  # (1,)
    axes: Array  # (narrow, width): from a patch to the few numbers that describe it
    mean: Array  # (taps * narrow,) of the descriptions
    support: Array  # (m, taps * narrow): the descriptions that were taught
    weights: Array  # (outputs, m)
    usual: Array  # (outputs,) far from all that was taught
    #: The least presence of an object; the slope and the offset of its logit; the factor on class scores.
    calibration: Array

    def outputs(self, patches: Array) -> Array:
        """(n, outputs) for the (n, taps, width) patches around n places."""
        narrow = quiet_product(patches.reshape(-1, patches.shape[2]), self.axes)
        rows = narrow.reshape(-1, len(self.mean)) - self.mean
        logs = 2 * quiet_product(rows, self.support) - squared_lengths(rows)[:, None]
        outputs: Array = quiet_product(np.exp(logs - squared_lengths(self.support)), self.weights)
        return outputs + self.usual

    def find(self, grid: Array) -> Found:
        """The objects in a (rows, columns, width) grid."""
        places = peaks_of(heat_of(grid, self.heat_weights, self.heat_bias.item()))
        outputs = self.outputs(tapped(grid, places))
        cut, slope, offset, sharpness = self.calibration.tolist()
        present = outputs[:, PRESENCE] > cut
        boxes, outputs = boxes_at(places[present], outputs[present]), outputs[present]
        kept = distinct(boxes, outputs[:, PRESENCE])[:MAX_BOXES]
        shares = softmax(sharpness * outputs[kept, CLASSES])
        confidences = shares.max(axis=1) / (1 + np.exp(-slope * outputs[kept, PRESENCE] - offset))
        order = np.argsort(-confidences, kind="stable")
        return Found(boxes[kept][order], shares.argmax(axis=1)[order], confidences[order])
