"""How well a classifier does: the figures, as text and as a page."""

from dataclasses import dataclass, field
from pathlib import Path

from fewclip.runtime.answers import Evaluation, Table, render_page, share

MAX_PICTURES = 200
_MATRIX_CLASSES = 40  # more would be unreadable, and the page would grow with their square


@dataclass(frozen=True)
class ClassFigures:
    """How one class fares in a report."""

    count: int
    recall: float | None  # None where no image has this label
    precision: float | None  # None where no image was given it


@dataclass(frozen=True)
class RegionFigures:
    """How one region fares in a report."""

    count: int
    accuracy: float


@dataclass(frozen=True)
class Mistake:
    """An image whose answer is not its label."""

    source: str
    id: str | None  # an example's, in leave-one-out
    label: str
    predicted: str
    confidence: float
    thumbnail: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Bin:
    """The answers in one tenth of the range of confidence."""

    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Report(Evaluation):
    """How well a classifier does, on test images or by leaving each example out."""

    accuracy: float | None
    reason: str | None  # why there is no accuracy, or what it leaves out
    leave_one_out: bool
    count: int = 0
    classes: dict[str, ClassFigures] = field(default_factory=dict)
    confusions: dict[str, dict[str, int]] = field(default_factory=dict)  # true label, then answer; no zeros
    mistakes: tuple[Mistake, ...] = ()  # the most confident first
    mislabelled: tuple[Mistake, ...] = ()  # the photos whose labels are in doubt, worst first
    needs_photos: tuple[str, ...] = ()
    reliability: tuple[Bin, ...] = ()
    calibration_error: float | None = None
    unknown_rate: float | None = None
    #: In leave-one-out, each class's photos, with a burst of near-duplicates counted as one.
    distinct: dict[str, int] = field(default_factory=dict)
    interval: tuple[float, float] | None = None  # where the accuracy lies, with 95% confidence
    groups: int | None = None  # the scenes or stretches that were held out in turn, if examples share any
    needs_scenes: tuple[str, ...] = ()  # the classes whose photos come from too few scenes
    regions: dict[str, RegionFigures] = field(default_factory=dict)  # the least accurate first

    @property
    def scene_advice(self) -> str | None:
        """What to add, where the examples come from too few scenes to know the accuracy on another."""
        if not (labels := ", ".join(self.needs_scenes)):
            return None
        return (
            f"Too few scenes to know how later photos will fare: add photos of {labels} "
            "from other days, in other light or, unless the camera is fixed, in other places"
        )

    @property
    def tested(self) -> str:
        """What the accuracy was measured on."""
        if self.groups:
            return f"examples, left out in {self.groups} groups that share a scene or a time"
        return "examples, each left out in turn" if self.leave_one_out else "images"

    @property
    def main_confusions(self) -> list[tuple[str, str, int]]:
        """Each (true label, wrong answer, times), the most frequent first."""
        pairs = [(a, b, n) for a, row in self.confusions.items() for b, n in row.items() if a != b]
        return sorted(pairs, key=lambda pair: -pair[2])

    def _headline(self) -> list[str]:
        if self.accuracy is None:
            return [f"no accuracy: {self.reason}"]
        bounds = " (95% interval {:.0%} to {:.0%})".format(*self.interval) if self.interval else ""
        return [
            f"accuracy {self.accuracy:.1%} on {self.count} {self.tested}{bounds}",
            f"calibration error {self.calibration_error:.3f} "
            "(the mean gap between stated confidence and the share of right answers; 0 is best)",
            *([f"called unknown {self.unknown_rate:.1%}"] if self.unknown_rate else []),
            *([self.reason] if self.reason else []),
        ]

    def as_text(self) -> list[str | Table]:
        figures = [(label, c.count, share(c.recall), share(c.precision)) for label, c in self.classes.items()]
        doubtful = [
            (m.source, m.id or "-", m.label, m.predicted, share(m.confidence)) for m in self.mislabelled
        ]
        return [
            *self._headline(),
            Table("By class", ("class", "images", "recall", "precision"), figures, None),
            Table(
                "By region",
                ("region", "images", "accuracy"),
                [(name, r.count, share(r.accuracy)) for name, r in self.regions.items()],
            ),
            Table("Confusions", ("class", "taken for", "times"), self.main_confusions),
            Table("Possibly mislabelled", ("photo", "id", "label", "looks like", "confidence"), doubtful),
            *(["", f"More photos would help: {', '.join(self.needs_photos)}"] if self.needs_photos else []),
            *(["", self.scene_advice] if self.scene_advice else []),
        ]

    def _matrix_labels(self) -> list[str]:
        """The classes of the most frequent confusions, as many as fit, in the report's order."""
        confused = [label for truth, answer, _ in self.main_confusions for label in (truth, answer)]
        shown = set(list(dict.fromkeys([*confused, *self.classes]))[:_MATRIX_CLASSES])
        return [label for label in self.classes if label in shown]

    def html(self) -> str:
        return render_page(
            Path(__file__).with_suffix(".html"),
            report=self,
            matrix=self._matrix_labels(),
            mistakes=self.mistakes[:MAX_PICTURES],
            mislabelled=self.mislabelled[:MAX_PICTURES],
        )
