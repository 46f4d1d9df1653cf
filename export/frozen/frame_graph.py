"""A frozen file's input: an upright frame of any size, cropped and resized inside the graph as Pillow does.

ONNX's own Resize antialiases only from opset 18, and only in some runtimes; others pass over the attribute in
silence. So the filter is spelt out in Gather and MatMul, which every runtime computes alike.
"""

import math
from functools import cached_property

import numpy as np
from onnx import TensorProto

from fewclip.base.errors import FewclipError
from fewclip.export.graph import Graph
from fewclip.runtime.bundle.manifest import ImageRules
from fewclip.runtime.encoder.preprocess import crops_centre
from fewclip.runtime.views.regions import WHOLE_FRAME, Box

Size = tuple[int, int]  # width and height
_SUPPORTS = {"bilinear": 1.0, "bicubic": 2.0}  # the filter's radius, in pixels of the coarser picture
_BLOCK = 16  # output rows that share one matrix: more multiplies more zeros, and fewer gathers more copies


class FrameInput:
    """Adds the input `pixels` to a graph: uint8 (batch, height, width, 3).

    `size` fixes the frame's (width, height), for a runtime that takes no other shapes. `precision` is that of
    the tower which will read the pictures.
    """

    def __init__(self, graph: Graph, precision: str, size: Size | None = None, batch: int | str = 1) -> None:
        self.op, self._size, self._int8 = graph.op, size, precision == "int8"
        width, height = size or ("width", "height")
        self._bytes = graph.input("pixels", [batch, height, width, 3], TensorProto.UINT8)

    @cached_property
    def _floats(self) -> str:
        return self._float(self._bytes)  # TensorRT takes uint8 only into a Cast

    @cached_property
    def sides(self) -> str:
        """float32 (2,): the frame's width and height."""
        return self._float(
            list(self._size) if self._size else self.op("Gather", self.op("Shape", self._floats), [2, 1])
        )

    def _float(self, x: str | list[int]) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def _int(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.INT64)

    def picture(
        self,
        box: Box | None,
        width: int,
        height: int,
        interpolation: str = "bilinear",
        *,
        centre: ImageRules | None = None,
        takes_prepared: bool = False,
    ) -> str:
        """(batch, height, width, 3) for the tower: `cut(frame, box).resize((width, height))`.

        With the rules `centre`, it cuts out the centre where they do, as `to_pixels` does. With
        `takes_prepared`, a frame of just this width and height has been cropped by the caller, and passes.
        """
        op, wanted = self.op, np.array([width, height], np.float32)
        centre = centre if centre and crops_centre(centre) else None
        if self._size == (width, height) and (takes_prepared or not (box or centre)):
            return self._bytes if self._int8 else self._floats
        if interpolation not in _SUPPORTS:
            raise FewclipError(
                f"this tower resizes by {interpolation}, which a frozen file cannot do",
                f"freeze it with --frame {width}x{height}, and resize each frame yourself",
            )
        x, y, across, down = box or WHOLE_FRAME
        start = op("Min", op("Round", op("Mul", self.sides, np.array([x, y]))), op("Sub", self.sides, 1.0))
        end = op("Round", op("Mul", self.sides, np.array([x + across, y + down])))
        length = op("Max", op("Sub", end, start), 1.0)
        resized, margin = op("Identity", wanted), op("Identity", 0 * wanted)
        if centre:
            resized = op("Identity", np.array(centre.squashed_to or wanted, np.float32))
            if centre.shortest_edge:
                short = op("Min", op("Gather", length, [0]), op("Gather", length, [1]))
                resized = op("Floor", op("Div", op("Mul", length, float(centre.shortest_edge)), short))
            half = op("Mul", op("Sub", resized, wanted), 0.5)
            margin = op("Round" if centre.centre_rounding == "even" else "Floor", half)
        plan = [start, length, resized, margin]
        if takes_prepared and (box or centre):
            is_prepared = op("Less", op("ReduceSum", op("Abs", op("Sub", self.sides, wanted))), 0.5)
            plan = [op("Where", is_prepared, k * wanted, x) for k, x in zip((0, 1, 1, 0), plan, strict=True)]
        # Across and then down, rounding in between, as `squashed`. Each step works on the first axis.
        columns = self._resized(
            self._columns_first, [op("Gather", x, [0]) for x in plan], width, interpolation
        )
        rows = op("Transpose", columns, perm=[2, 1, 0, 3])
        rows = self._resized(rows, [op("Gather", x, [1]) for x in plan], height, interpolation)
        pixels = op("Reshape", op("Transpose", rows, perm=[1, 0, 2, 3]), [-1, height, width, 3])
        return op("Cast", pixels, to=TensorProto.UINT8) if self._int8 else pixels

    @cached_property
    def _columns_first(self) -> str:
        return self.op("Transpose", self._floats, perm=[2, 0, 1, 3])

    def _resized(self, x: str, plan: list[str], count: int, interpolation: str) -> str:
        """`count` rows of `length` rows from `start`, resized to `resized`, after the first `margin`."""
        op, (start, length, resized, margin), block = self.op, plan, math.gcd(count, _BLOCK)
        step = op("Div", length, resized)
        blur = op("Max", step, 1.0)
        reach = op("Mul", blur, _SUPPORTS[interpolation])
        written = op("Add", np.arange(count).reshape(-1, block, 1) + 0.5, margin)
        span = op("Ceil", op("Add", op("Mul", step, block - 1.0), op("Add", op("Mul", reach, 2.0), 1.0)))
        taps = self._float(op("Range", 0, self._int(op("Squeeze", span, [0])), 1))
        read = op(
            "Add", op("Floor", op("Sub", op("Mul", op("Gather", written, [0], axis=1), step), reach)), taps
        )
        inside = op("Min", op("Max", read, 0.0), op("Sub", length, 1.0))  # (blocks, 1, span)
        # Over a common denominator both products are exact in float32, and so is their difference.
        gaps = op("Sub", op("Mul", op("Add", read, 0.5), resized), op("Mul", written, length))
        distances = op("Div", op("Abs", gaps), op("Max", length, resized))
        is_inside = op("Relu", op("Sub", 1.0, op("Abs", op("Sub", read, inside))))
        weights = op("Mul", self._filter(distances, interpolation), is_inside)
        weights = op("Div", weights, op("ReduceSum", weights, [2]))  # (blocks, block, span)
        places = self._int(op("Squeeze", op("Add", inside, start), [1]))
        mixed = op("MatMul", weights, op("Gather", op("Reshape", x, [0, -1]), places))
        rounded = op("Clip", op("Floor", op("Add", mixed, 0.5)), 0.0, 255.0)
        return op("Reshape", rounded, op("Concat", [count], op("Slice", op("Shape", x), [1], [4]), axis=0))

    def _filter(self, t: str, interpolation: str) -> str:
        """The triangle, or Keys's cubic with a = -0.5, at distances `t`."""
        op = self.op
        near = op("Relu", op("Sub", 1.0, t))
        if interpolation == "bilinear":
            return near
        far = op("Relu", op("Sub", 2.0, t))
        outer = op("Mul", op("Mul", far, far), op("Sub", 0.5, op("Mul", t, 0.5)))
        return op("Add", outer, op("Mul", op("Mul", near, near), op("Sub", op("Mul", t, 2.0), 1.0)))
