"""The C library that is built from kernels/: which build suits this CPU, and the types of kernels/step.h."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import c_bool, c_float, c_int, c_ssize_t, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.threads import ordered_map
from fewclip.runtime.encoder.engines.graph_file import Tensor

INSTRUCTION_SETS = ("avx512_vnni", "avx_vnni", "avx512", "avx2", "neon_sdot")  # the quickest first
CACHE_LINE = 64
_INTERFACE = 2
_TYPES = ("float32", "float16", "uint8", "int8", "int32")
ENUMS = {
    "kind": (
        *("int8_product", "float_product", "attention", "pool", "elementwise", "rowwise", "match_tokens"),
        *("row_product", "statistics"),
    ),
    "operation": (
        *("plain", "relu", "gelu", "quick_gelu", "add", "subtract", "multiply", "divide", "max", "min"),
        *("sqrt", "log", "norm", "softmax", "unit", "mean", "depthwise", "bilinear"),
    ),
    "rounding": ("already_codes", "by_norm", "by_magnitude", "by_peak"),
}
OPERANDS = ("out", "x", "y", "values", "scales", "bias", "residual")


class Unsupported(ValueError):
    """The kernels cannot run this graph, or cannot run here."""


def require(condition: object, what: str) -> None:
    """C trusts every size that it is given, so each passes through here or through numpy's own checks."""
    if not condition:
        raise Unsupported(f"they need {what}")


class Operand(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", c_ssize_t * 4),
        ("strides", c_ssize_t * 4),
        ("offset", c_ssize_t),
        ("type", c_int),
    )


class Window(ctypes.Structure):
    _fields_ = (*((name, c_int * 2) for name in ("size", "stride", "pad", "dilation")), ("out_width", c_int))


class Step(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ENUMS),
        *((name, Operand) for name in OPERANDS),
        ("window", Window),
        *((name, c_int) for name in ("zero", "out_zero")),
        *((name, c_float) for name in ("epsilon", "step", "slope", "factor", "residual_factor", "shift")),
    )


def operand(array: Array, offset: int = -1) -> Operand:
    """With four axes. It points at the array's own memory, unless it has an `offset` in the arena."""
    require(array.size and array.ndim <= 4 and array.flags.aligned, "arrays of at most four axes, not empty")
    shape, strides = (1, 1, 1, 1, *array.shape)[-4:], (0, 0, 0, array.itemsize, *array.strides)[-4:]
    return Operand(array.ctypes.data, shape, strides, offset, _TYPES.index(array.dtype.name))


def aligned_bytes(count: int) -> Array:
    """They start on a cache line."""
    room = np.empty(count + CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:count]


@dataclass(frozen=True)
class Packed:
    """int8 weights in the order in which one build's tile reads them."""

    shape: tuple[int, ...]  # as in the file
    panels: Array


class Library:
    """One build. ctypes releases the GIL for each call."""

    def __init__(self, path: Path) -> None:
        try:
            self.name, self._c = path.stem.removeprefix("kernels_"), ctypes.CDLL(str(path))
        except OSError as error:  # as from a clone that was copied from another kind of machine
            raise Unsupported(f"they need to be built again ({error})") from error
        require(self._c.fewclip_interface() == _INTERFACE, "to be built again: run `make kernels`")
        self._c.fewclip_suits_cpu.restype = self._c.fewclip_run.restype = c_bool
        self._c.fewclip_packed_bytes.restype = c_ssize_t
        self.suits_cpu: bool = self._c.fewclip_suits_cpu()

    def pack(self, weights: Sequence[Tensor], threads: int = 1) -> list[Packed]:
        """Each is a matrix (inputs, outputs), or a convolution's (outputs, channels, rows, columns).

        They share one allocation, which is large enough for numpy to ask for huge pages.
        """
        shapes = [w.shape if len(w.shape) == 2 else (math.prod(w.shape[1:]), w.shape[0]) for w in weights]
        require(all(0 < min(s) <= max(s) <= 2**15 for s in shapes), "weights whose sums fit 31 bits")
        ends = np.cumsum([0, *(self._c.fewclip_packed_bytes(*map(c_ssize_t, shape)) for shape in shapes)])
        rooms = np.split(aligned_bytes(ends[-1]), ends)[1:-1]
        jobs = zip(rooms, weights, strict=True)
        return list(ordered_map(lambda job: self._pack_into(*job), jobs, threads, 2 * threads))

    def _pack_into(self, room: Array, tensor: Tensor) -> Packed:
        require((codes := tensor.read()).dtype == np.int8, "int8 weights")
        matrix = codes if codes.ndim == 2 else codes.transpose(0, 2, 3, 1).reshape(len(codes), -1).T
        self._c.fewclip_pack(ctypes.byref(operand(matrix)), c_void_p(room.ctypes.data))
        return Packed(tensor.shape, room)

    def run(self, steps: "ctypes.Array[Step]", arena: Array, threads: int) -> None:
        if not self._c.fewclip_run(steps, c_ssize_t(len(steps)), c_void_p(arena.ctypes.data), threads):
            raise MemoryError("no room for the kernels' scratch")


@cache
def best_library() -> Library:
    """The quickest build that this CPU runs."""
    paths = [Path(__file__).with_name(f"kernels_{name}.so") for name in INSTRUCTION_SETS]
    require(any(map(Path.exists, paths)), "to be built: install GCC or Clang, and then fewclip again")
    for library in map(Library, filter(Path.exists, paths)):
        if library.suits_cpu:
            return library
    raise Unsupported("they need a CPU with AVX2, or with NEON's sdot")
