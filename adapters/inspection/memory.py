"""All that is remembered of the good photos: a bank for each region and scale, and what each photo is."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process.bursts import find_bursts
from fewclip.adapters.inspection.bank import ROW_ARRAYS, Bank
from fewclip.adapters.inspection.scales import SCALES, View, unit
from fewclip.base.arrays import Array

#: So many photos are taught a second time, slightly moved and in another light.
NUDGED_PHOTOS = 4
_CROWD = 0.75  # of the photos
_ALIKE = 0.97  # the least cosine of a near-duplicate's signature with the first of its kind
#: Given to all signatures alike, so that sensor noise parts them as little as it does a tower's vectors.
_COMMON = 2.0


def _groups(signatures: Array) -> Array:
    """Beside one odd photo, all the good ones look like a burst. Such a crowd is measured by itself."""
    order = np.arange(len(signatures))
    groups = find_bursts(signatures, [order], order)
    crowd = np.flatnonzero(groups == np.bincount(groups).argmax())
    if _CROWD * len(groups) <= len(crowd) < len(groups):
        groups[crowd] = crowd[_groups(signatures[crowd])]
    return groups


@dataclass(frozen=True, eq=False)
class Memory:
    """Immutable. Photo i is shot 2i in the banks, and its nudged copy is shot 2i + 1."""

    banks: tuple[tuple[Bank, ...], ...]  # by region, then by scale
    signatures: Array  # (photos, width) float16: unit vectors, by which near-duplicates are found
    shapes: Array  # (photos, regions, 2) int32: the rows and columns of its patches
    nudged: Array  # (photos,) bool: it has a nudged copy

    @classmethod
    def empty(cls, views: Sequence[View], signature: Array) -> "Memory":
        """For photos like this one."""
        banks = tuple(
            tuple(
                Bank.empty(scale, len(views), grid[..., 0].size)
                for scale, grid in zip(SCALES, view, strict=True)
            )
            for view in views
        )
        signatures = np.zeros((0, len(signature)), np.float16)
        return cls(banks, signatures, np.zeros((0, len(views), 2), np.int32), np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.signatures)

    def adding(self, views: Sequence[View], nudged: Sequence[View] | None, signature: Array) -> "Memory":
        """With one more photo: a view of each region, and perhaps of its nudged copy."""
        banks = self.banks
        for shot, seen in enumerate([views, nudged] if nudged else [views], 2 * len(self)):
            banks = tuple(
                tuple(bank.adding(grid, shot) for bank, grid in zip(region, view, strict=True))
                for region, view in zip(banks, seen, strict=True)
            )
        signatures = np.concatenate([self.signatures, signature[None]], dtype=np.float16)
        shapes = np.concatenate([self.shapes, [[view.detail.shape[:2] for view in views]]], dtype=np.int32)
        return Memory(banks, signatures, shapes, np.append(self.nudged, bool(nudged)))

    def joined(self, other: "Memory") -> "Memory":
        """With the other's photos after these."""
        banks = tuple(
            tuple(own.joined(theirs, 2 * len(self)) for own, theirs in zip(*regions, strict=True))
            for regions in zip(self.banks, other.banks, strict=True)
        )
        names = [field.name for field in fields(self)[1:]]
        return Memory(banks, *(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def keeping(self, kept: Array) -> "Memory":
        """Only the photos that this (photos,) mask marks."""
        shots = np.repeat(kept, 2)
        numbers = np.where(shots, np.cumsum(shots) - 1, -1)
        banks = tuple(tuple(bank.renumbered(numbers) for bank in region) for region in self.banks)
        return Memory(banks, self.signatures[kept], self.shapes[kept], self.nudged[kept])

    @cached_property
    def groups(self) -> Array:
        """(photos,): for each, the first of its near-duplicates. One look among several is no burst."""
        signatures = unit(self.signatures.astype(np.float32))
        firsts = _groups(unit(np.pad(signatures, ((0, 0), (0, 1)), constant_values=_COMMON)))
        return np.where((signatures * signatures[firsts]).sum(axis=1) >= _ALIKE, firsts, np.arange(len(self)))

    def arrays(self) -> dict[str, Array]:
        """By name, for a bundle."""
        named = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        named["shot_rows"] = np.array(
            [[bank.shot_rows for bank in region] for region in self.banks], np.int64
        )
        for r, region in enumerate(self.banks):
            for s, bank in enumerate(region):
                named |= {f"{name}.{r}.{s}": getattr(bank, name) for name in ROW_ARRAYS}
        return named

    @classmethod
    def from_arrays(cls, named: dict[str, Array]) -> "Memory":
        """The reverse of `arrays`."""
        counts = named["shot_rows"].tolist()
        banks = tuple(
            tuple(
                Bank(scale, len(counts), region[s], *(named[f"{name}.{r}.{s}"] for name in ROW_ARRAYS))
                for s, scale in enumerate(SCALES)
            )
            for r, region in enumerate(counts)
        )
        return cls(banks, *(named[field.name] for field in fields(cls)[1:]))
