"""A frozen file's input: an upright frame of any size, cropped and resized inside the graph as Pillow does.

ONNX's own Resize antialiases only from opset 18, and only in some runtimes; others pass over the attribute in
silence. So the filter is spelt out in Gather and MatMul, which every runtime computes alike.
"""

import math

import numpy as np

from fewclip.base.errors import FewclipError
from fewclip.export.graph import FLOAT, INT64, UINT8, Graph, Value
from fewclip.runtime.bundle.manifest import ImageRules
from fewclip.runtime.encoder.preprocess import crops_centre
from fewclip.runtime.views.regions import WHOLE_FRAME, Box

Size = tuple[int, int]  # width and height
_SUPPORTS = {"bilinear": 1.0, "bicubic": 2.0}  # the filter's radius, in pixels of the coarser picture
_BLOCK = 16  # output rows that share one matrix: more multiplies more zeros, and fewer gathers more copies


def _filter(t: Value, interpolation: str) -> Value:
    """The triangle, or Keys's cubic with a = -0.5, at distances `t`."""
    near, far = (1.0 - t).op("Relu"), (2.0 - t).op("Relu")
    if interpolation == "bilinear":
        return near
    return far * far * (0.5 - t * 0.5) + near * near * (t * 2.0 - 1.0)


def _resized(x: Value, plan: list[Value], count: int, interpolation: str) -> Value:
    """`count` rows of `length` rows from `start`, resized to `resized`, after the first `margin`."""
    (start, length, resized, margin), block = plan, math.gcd(count, _BLOCK)
    step = length / resized
    reach = step.op("Max", 1.0) * _SUPPORTS[interpolation]
    written = margin + (np.arange(count).reshape(-1, block, 1) + 0.5)
    span = (step * (block - 1.0) + (reach * 2.0 + 1.0)).op("Ceil")
    taps = x.graph.op("Range", 0, span.op("Squeeze", [0]).cast(INT64), 1).cast(FLOAT)
    read = (written.op("Gather", [0], axis=1) * step - reach).op("Floor") + taps
    inside = read.op("Max", 0.0).op("Min", length - 1.0)  # (blocks, 1, span)
    # Over a common denominator both products are exact in float32, and so is their difference.
    distances = ((read + 0.5) * resized - written * length).op("Abs") / length.op("Max", resized)
    weights = _filter(distances, interpolation) * (1.0 - (read - inside).op("Abs")).op("Relu")
    weights = weights / weights.reduce("Sum", 2)  # (blocks, block, span)
    mixed = weights @ x.reshape(0, -1).op("Gather", (inside + start).op("Squeeze", [1]).cast(INT64))
    rounded = (mixed + 0.5).op("Floor").op("Clip", 0.0, 255.0)
    return rounded.reshape(count, x.op("Shape").op("Slice", [1], [4]))


class FrameInput:
    """Adds the input `pixels` to a graph: uint8 (batch, height, width, 3).

    `size` fixes the frame's (width, height), for a runtime that takes no other shapes. `precision` is that of
    the tower which will read the pictures.
    """

    def __init__(self, graph: Graph, precision: str, size: Size | None = None, batch: int | str = 1) -> None:
        self._op, self._size, self._int8 = graph.op, size, precision == "int8"
        width, height = size or ("width", "height")
        self._bytes = graph.input("pixels", [batch, height, width, 3], UINT8)
        self._floats = self._bytes.cast(FLOAT)  # TensorRT takes uint8 only into a Cast
        self._columns_first = self._floats.transpose(2, 0, 1, 3)
        self._sides = graph.op("Cast", size or self._floats.op("Shape").op("Gather", [2, 1]), to=FLOAT)

    def for_tower(self, floats: Value) -> Value:
        """Pixels in the type that the tower takes."""
        return floats.cast(UINT8) if self._int8 else floats

    def picture(
        self,
        box: Box | None,
        width: int,
        height: int,
        interpolation: str = "bilinear",
        *,
        centre: ImageRules | None = None,
        takes_prepared: bool = False,
    ) -> Value:
        """(batch, height, width, 3) for the tower: `cut(frame, box).resize((width, height))`.

        With the rules `centre`, it cuts out the centre where they do, as `to_pixels` does. With
        `takes_prepared`, a frame of just this width and height has been cropped by the caller, and passes.
        """
        sides, wanted = self._sides, np.array([width, height], np.float32)
        centre = centre if centre and crops_centre(centre) else None
        if self._size == (width, height) and (takes_prepared or not (box or centre)):
            return self._bytes if self._int8 else self._floats
        if interpolation not in _SUPPORTS:
            raise FewclipError(
                f"this tower resizes by {interpolation}, which a frozen file cannot do",
                f"freeze it with --frame {width}x{height}, and resize each frame yourself",
            )
        x, y, across, down = box or WHOLE_FRAME
        start = (sides * np.array([x, y])).op("Round").op("Min", sides - 1.0)
        length = ((sides * np.array([x + across, y + down])).op("Round") - start).op("Max", 1.0)
        resized, margin = self._op("Identity", wanted), self._op("Identity", 0 * wanted)
        if centre:
            resized = self._op("Identity", np.array(centre.squashed_to or wanted, np.float32))
            if centre.shortest_edge:
                short = length.op("Gather", [0]).op("Min", length.op("Gather", [1]))
                resized = (length * float(centre.shortest_edge) / short).op("Floor")
            margin = ((resized - wanted) * 0.5).op("Round" if centre.centre_rounding == "even" else "Floor")
        plan = [start, length, resized, margin]
        if takes_prepared and (box or centre):
            is_prepared = (sides - wanted).op("Abs").op("ReduceSum").op("Less", 0.5)
            plan = [is_prepared.op("Where", k * wanted, x) for k, x in zip((0, 1, 1, 0), plan, strict=True)]
        # Across and then down, rounding in between, as `squashed`. Each step works on the first axis.
        columns = _resized(self._columns_first, [x.op("Gather", [0]) for x in plan], width, interpolation)
        rows = _resized(
            columns.transpose(2, 1, 0, 3), [x.op("Gather", [1]) for x in plan], height, interpolation
        )
        return self.for_tower(rows.transpose(1, 0, 2, 3).reshape(-1, height, width, 3))
