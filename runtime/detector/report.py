"""How well a detector does: the figures, as text and as a page."""

from dataclasses import dataclass, field
from pathlib import Path

from fewclip.runtime.answers import Evaluation, Table, counted, render_page, share


@dataclass(frozen=True)
class DetectionFigures:
    """A found box is right if it has a true one's class, and overlaps it by a half. Rates are from 0 to 1."""

    boxes: int  # true ones
    found: int
    precision: float | None
    recall: float | None
    f1: float | None
    average_precision: float | None  # COCO's, at that overlap; of several classes, their mean
    count_error: float | None  # the mean difference of a frame's count from the true one, either way


@dataclass(frozen=True)
class DoubtfulFrame:
    """A frame with mistakes or, among the taught ones, with objects that seem to have no box."""

    source: str
    id: str | None  # a taught frame's
    missed: int  # true boxes that were not found
    extra: int  # found boxes that are not true
    picture: bytes | None = field(default=None, repr=False)  # a JPEG with the boxes, for the worst ones


@dataclass(frozen=True)
class DetectionReport(DetectionFigures, Evaluation):
    """The figures of all classes, on test frames or with the taught frames held out in turn."""

    f1_any_class: float | None  # whatever the found boxes are called
    exact_counts: float | None  # the share of frames in which every class's count is right
    frames: int
    held_out: bool
    reason: str | None  # why the figures are missing, or are not to be trusted
    classes: dict[str, DetectionFigures]
    mistakes: tuple[DoubtfulFrame, ...]  # the worst first
    unboxed: tuple[DoubtfulFrame, ...]

    @property
    def tables(self) -> list[Table]:
        classes = [
            (label, c.boxes, c.found, *map(share, (c.precision, c.recall, c.f1, c.average_precision)))
            + (f"{c.count_error:.2f}",)
            for label, c in self.classes.items()
        ]
        header = ("class", "boxes", "found", "precision", "recall", "F1", "AP", "count error")
        mistakes = [(frame.source, frame.missed, frame.extra) for frame in self.mistakes]
        unboxed = [(frame.source, frame.id, frame.extra) for frame in self.unboxed]
        return [
            Table("By class", header, classes, None),
            Table("Taught frames in which objects seem to have no box", ("frame", "id", "objects"), unboxed),
            Table("The worst frames", ("frame", "missed", "extra"), mistakes),
        ]

    def as_text(self) -> list[str | Table]:
        lines = [
            f"F1 {share(self.f1)}, precision {share(self.precision)}, recall {share(self.recall)}, "
            f"on {counted(self.boxes, 'box')} in {counted(self.frames, 'frame')}"
            + ", held out"
            * self.held_out,
            f"average precision {share(self.average_precision)}; F1 for any class {share(self.f1_any_class)}",
            f"a count is off by {self.count_error or 0:.2f}; all are right in {share(self.exact_counts)}",
        ]
        return [*lines * bool(self.frames), *filter(None, [self.reason]), *self.tables]

    def html(self) -> str:
        return render_page(Path(__file__).with_suffix(".html"), report=self)
