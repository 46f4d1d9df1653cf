"""A slight defect among the good photos may score too little to be set aside, and would teach its like.

So where one photo alone shows a mark, a new patch counts as farther from the mark's patches than it is.
"""

from dataclasses import replace

import numpy as np

from fewclip.adapters.inspection.bank import Bank, HeldOut
from fewclip.adapters.inspection.calibration import Calibration, left_out, worst_counts
from fewclip.adapters.inspection.memory import Memory

_LEAST_PHOTOS = 8  # distinct ones; among fewer, much that is good shows only once
_LONE, _STEEPNESS = 1.2, 2  # a patch's doubt is so many times what it scores above this, against the rest
_MOST_DOUBT = 1.0  # a usual part's score, so that the photo itself passes
#: A mark has at most this many times the patches that decide a score. What covers more is another look of
#: the part, and only its worst patches are doubted, by what they score above the others.
_WIDEST_MARK = 8


def _doubting(calibration: Calibration, region: int, widest: int) -> Bank:
    memory, gain = calibration.memory, calibration.gains[region, 0]
    bank = memory.banks[region][0]
    held_out, doubts = HeldOut(bank), np.zeros_like(bank.doubts)
    for photo in np.flatnonzero(calibration.distances[::2, region, 0] * gain > _LONE).tolist():
        for shot in (2 * photo, 2 * photo + 1):
            rows, distances = held_out.measure(shot, left_out(memory, shot), widest)
            if len(rows):
                plain = max(_LONE / gain, np.sort(distances)[-widest:][0])
                doubts[rows] = np.clip(_STEEPNESS * (distances - plain), 0, _MOST_DOUBT / gain)
    return replace(bank, doubts=doubts)


def with_doubts(calibration: Calibration, side: int) -> Memory:
    """The memory, with its lone marks doubted. The held-out distances, and so the threshold, stay."""
    memory, widest = calibration.memory, _WIDEST_MARK * worst_counts(side)[0]
    if len(calibration.firsts) < _LEAST_PHOTOS:
        return memory
    banks = ((_doubting(calibration, r, widest), *region[1:]) for r, region in enumerate(memory.banks))
    return replace(memory, banks=tuple(banks))
