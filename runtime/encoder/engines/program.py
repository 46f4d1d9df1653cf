"""A graph's steps for one size of image, and the places of their arrays in one arena.

While a program is being written, a `Slot` stands for each array that a step will compute. It is a numpy
array that is never filled, so numpy works out every transpose, slice and broadcast, and checks every shape.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.encoder.engines.library import (
    CACHE_LINE,
    ENUMS,
    OPERANDS,
    Operand,
    Step,
    operand,
    require,
)


@dataclass(frozen=True, eq=False)
class _Lease:
    """A stretch of the arena. It is free again when the last slot that looks into it has gone."""

    start: int
    memory: Array  # never touched, so it takes only addresses


class Slot(np.ndarray[Any, Any]):
    """An array that is known only when the program runs. Its views are slots too."""

    __array_ufunc__ = None  # type: ignore[assignment]  # it holds nothing to compute with
    lease: Any

    def __array_finalize__(self, source: Any) -> None:
        self.lease = getattr(source, "lease", None)

    @property
    def offset(self) -> int:
        """In bytes, from the start of the arena."""
        require(np.may_share_memory(self, self.lease.memory), "a view where the graph asks for a copy")
        return int(self.lease.start + self.ctypes.data - self.lease.memory.ctypes.data)

    def within(self, arena: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, arena, self.offset, self.strides)


class Program:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.arena_bytes = 0
        self._leases: WeakSet[_Lease] = WeakSet()
        self._constants: list[Array] = []  # steps hold only their addresses

    def slot(self, shape: Sequence[int], dtype: Any = np.float32, like: Array | None = None) -> Slot:
        """In the first gap that it fits. Its axes lie in memory in the order of `like`'s, if given."""
        size, start = math.prod(shape) * np.dtype(dtype).itemsize, 0
        for lease in sorted(self._leases, key=lambda lease: lease.start):
            if start + size > lease.start:
                start = lease.start + math.ceil(len(lease.memory) / CACHE_LINE) * CACHE_LINE
        self._leases.add(lease := _Lease(start, np.empty(size, np.uint8)))
        self.arena_bytes = max(self.arena_bytes, start + size)
        order = list(range(len(shape))) if like is None else _outermost_first(like)
        slot: Slot = lease.memory.view(dtype).reshape([shape[axis] for axis in order]).view(Slot)
        slot.lease = lease
        return slot.transpose(np.argsort(order))

    def _operand(self, array: Array | None) -> Operand:
        if array is None:
            return Operand(offset=-1)
        if isinstance(array, Slot):
            return operand(array, array.offset)
        self._constants.append(array)
        return operand(array)

    def add(self, kind: str, **fields: Any) -> None:
        """Append a step. The fields are those of kernels/step.h, with enumerations by name."""
        fields["kind"] = kind
        fields |= {name: names.index(fields[name]) for name, names in ENUMS.items() if name in fields}
        self.steps.append(Step(**fields | {name: self._operand(fields.get(name)) for name in OPERANDS}))

    def each(self, operation: str, *operands: Array, out: Array | None = None, **affine: float) -> Array:
        """An elementwise step on one or two arrays, which broadcast. Without an `out`, it gives floats."""
        shape = np.broadcast_shapes(*(x.shape for x in operands)) if out is None else out.shape
        arrays = [np.broadcast_to(x, shape, subok=True) for x in operands]
        if out is None:
            out = self.slot(shape, like=arrays[0] if operands[0].shape == shape else None)
        require(all(x.dtype in (np.float32, np.uint8) for x in (out, *arrays)), "float32 or uint8")
        views = (x.transpose(_outermost_first(out)).squeeze() for x in (out, *arrays))
        fields = dict(zip(("out", "x", "y"), views, strict=False))
        self.add("elementwise", operation=operation, **{"factor": 1.0, **affine, **fields})
        return out

    def dense(self, x: Array, dtype: Any = None) -> Array:
        """`x` with no gaps between its items, which may take a copy."""
        require(dtype is None or x.dtype == dtype, f"{dtype} here, and not {x.dtype}")
        if x.flags.c_contiguous or not isinstance(x, Slot):
            return x if x.flags.c_contiguous else x.copy()
        return self.each("plain", x, out=self.slot(x.shape, x.dtype))


def _outermost_first(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: (array.shape[axis] > 1, -array.strides[axis]))
