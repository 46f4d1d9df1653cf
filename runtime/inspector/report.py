"""How well an inspector does: the figures, as text and as a page."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from fewclip.runtime.answers import Evaluation, Table, render_page, share

MAX_PICTURES = 24
_WIDTH, _HEIGHT = 400, 260  # of a chart


@dataclass(frozen=True)
class DefectFigures:
    """How one kind of defect fares against all the good parts."""

    count: int
    auroc: float | None
    caught: float
    false_rejects: float | None  # the same for every defect, as there is one threshold
    named: float | None  # the share of the caught ones that got this name, if it has been taught


@dataclass(frozen=True)
class Scored:
    """One photo's score."""

    source: str
    id: str | None  # an example's, in leave-one-out
    label: str
    score: float


@dataclass(frozen=True)
class InspectionMistake(Scored):
    """A good part that fails, or a defective one that passes."""

    picture: bytes | None = field(default=None, repr=False)  # a JPEG with the heat map, for the worst ones


@dataclass(frozen=True)
class InspectionReport(Evaluation):
    """How well an inspector does, on test photos or by leaving each good photo out. Rates are from 0 to 1."""

    auroc: float | None
    caught: float | None
    false_rejects: float | None
    threshold: float
    reject: float
    leave_one_out: bool
    good: int
    defective: int
    reason: str | None = None  # why a figure is missing, or is not to be trusted
    defects: dict[str, DefectFigures] = field(default_factory=dict)
    #: (threshold, false rejects, caught) at each threshold that changes either, the highest first.
    curve: tuple[tuple[float, float | None, float | None], ...] = ()
    mistakes: tuple[InspectionMistake, ...] = ()  # the farthest from the threshold first
    suspects: tuple[InspectionMistake, ...] = ()  # the good examples that look defective
    distinct: int | None = None  # in leave-one-out, the photos that set the threshold; a burst counts as one
    scores: tuple[Scored, ...] = ()  # of every test photo or, in leave-one-out, of every example
    fixed: bool = False  # the threshold was set, and does not follow `reject`

    @property
    def choices(self) -> list[tuple[str, str, str]]:
        """The lowest threshold for each of several rates, with its false rejects and its catch."""
        lowest = {
            min((point for point in self.curve if (point[1] or 0) <= rate), default=None, key=lambda p: p[0])
            for rate in (0, 0.02, 0.05, 0.1, 0.2, 0.3)
        }
        points = sorted(filter(None, lowest), reverse=True) if self.auroc is not None else []
        return [
            (f"{math.ceil(1000 * level) / 1000:.3f}", share(rejects), share(caught))
            for level, rejects, caught in points
        ]

    def as_text(self) -> list[str | Table]:
        how = ", each left out in turn" * self.leave_one_out
        figures = {
            "AUROC {:.1%}": self.auroc,
            f"caught {{:.1%}} of {self.defective} defective parts": self.caught,
            f"false rejects {{:.1%}} of {self.good} good parts{how}": self.false_rejects,
        }
        defects = [
            (n, d.count, share(d.caught), share(d.auroc), share(d.named)) for n, d in self.defects.items()
        ]
        parts: list[str | Table] = [
            *(line.format(value) for line, value in figures.items() if value is not None),
            f"threshold {self.threshold:.2f} " + ("as set" if self.fixed else f"for reject {self.reject:g}"),
            *([self.reason] if self.reason else []),
            Table("By defect", ("defect", "photos", "caught", "AUROC", "named"), defects, None),
            Table("With --threshold", ("threshold", "false rejects", "caught"), self.choices),
        ]
        if not self.leave_one_out:
            mistakes = [(m.source, m.label, f"{m.score:.2f}") for m in self.mistakes]
            parts.append(Table("The worst mistakes", ("photo", "label", "score"), mistakes))
        elif self.suspects:
            suspects = [(m.source, m.id, f"{m.score:.2f}") for m in self.suspects]
            parts.append(Table("Good photos that look defective", ("photo", "id", "score"), suspects))
        elif self.false_rejects is not None:
            parts.append("no good photo stands out from the rest")
        return parts

    def html(self) -> str:
        top = 2.5 * self.threshold
        return render_page(
            Path(__file__).with_suffix(".html"),
            report=self,
            width=_WIDTH,
            height=_HEIGHT,
            top=top,
            false_rejects=_steps(self, top, 1),
            caught=_steps(self, top, 2),
            most=MAX_PICTURES,
        )


def _steps(report: InspectionReport, top: float, column: int) -> str:
    """The SVG path of one of the curve's rates against the threshold, from `top` down to 0."""
    path = f"M{_WIDTH} {_HEIGHT}"
    for point in report.curve:
        if (rate := point[column]) is None:
            return ""
        move = f"M{_WIDTH} " if point[0] >= top else "V"  # what lies beyond the chart is not drawn
        path += f"{move}{_HEIGHT * (1 - rate):.1f}H{_WIDTH * min(point[0] / top, 1):.1f}"
    return path
