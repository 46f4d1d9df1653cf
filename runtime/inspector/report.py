"""How well an inspector does, on test photos or on its own good photos with each left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.answers import Evaluation, Table, jpeg, render_page, share
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.inspector import heatmaps
from fewclip.runtime.inspector.inspection import Inspection
from fewclip.runtime.inspector.settings import GOOD
from fewclip.runtime.inspector.state import State
from fewclip.runtime.progress import Progress, tracked

MAX_PICTURES, _PICTURE = 24, 320  # in a report, and their longer side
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
        lines = {"false_rejects": _steps(self, top, 1), "caught": _steps(self, top, 2)}
        sizes = {"width": _WIDTH, "height": _HEIGHT, "top": top, "most": MAX_PICTURES}
        return render_page(Path(__file__).with_suffix(".html"), report=self, **lines, **sizes)


def _steps(report: InspectionReport, top: float, column: int) -> str:
    """The SVG path of one of the curve's rates against the threshold, from `top` down to 0."""
    path = f"M{_WIDTH} {_HEIGHT}"
    for point in report.curve:
        if (rate := point[column]) is None:
            return ""
        move = f"M{_WIDTH} " if point[0] >= top else "V"  # what lies beyond the chart is not drawn
        path += f"{move}{_HEIGHT * (1 - rate):.1f}H{_WIDTH * min(point[0] / top, 1):.1f}"
    return path


def auroc(good: Array, defective: Array) -> float | None:
    """The chance that a defective part scores above a good one. A tie counts half."""
    if not (len(good) and len(defective)):
        return None
    ranks = [np.searchsorted(np.sort(good), defective, side) for side in ("left", "right")]
    return float(np.mean(ranks) / len(good))


def _failing(scores: Array, threshold: float) -> float | None:
    return float(np.mean(scores > threshold)) if len(scores) else None


def _curve(good: Array, defective: Array) -> tuple[tuple[float, float | None, float | None], ...]:
    levels = np.unique(np.concatenate([good, defective, [0]]))[::-1]

    def failing(scores: Array) -> Any:
        passing = np.searchsorted(np.sort(scores), levels, "right")
        return (1 - passing / len(scores)).tolist() if len(scores) else [None] * len(levels)

    return tuple(zip(levels.tolist(), failing(good), failing(defective), strict=True))


def _report(state: State, good_scores: Array, defective: Array, **own: Any) -> InspectionReport:
    return InspectionReport(
        auroc=auroc(good_scores, defective),
        caught=_failing(defective, state.threshold),
        false_rejects=_failing(good_scores, state.threshold),
        threshold=state.threshold,
        reject=state.settings.reject,
        defective=len(defective),
        curve=_curve(good_scores, defective) if len(good_scores) + len(defective) else (),
        fixed=bool(state.settings.threshold),
        **own,
    )


def _held_out_picture(state: State, photo: int) -> bytes | None:
    """Drawn on the thumbnail, since the photo itself may be long gone."""
    thumbnail, boxes = state.thumbnail(state.good[photo].id), state.settings.boxes
    if not thumbnail or state.framing.template:  # the map is then of the upright part, and not of the frame
        return thumbnail
    heat = heatmaps.joined([state.scorer.held_out_heat(region, photo) for region in range(len(boxes))], boxes)
    level = min(state.threshold, state.calibration.fence)
    return jpeg(heatmaps.drawn(open_image(thumbnail), heat, level, (), _PICTURE))


def leave_one_out(state: State) -> InspectionReport:
    calibration, good, none = state.calibration, state.good, np.zeros(0)
    own = {"leave_one_out": True, "good": len(good), "distinct": len(calibration.counted)}
    taught = ((example, state.defects.get(example.id)) for example in state.examples)
    defects = [
        Scored(e.source, e.id, e.label, defect.score) for e, defect in taught if defect and defect.score
    ]
    if len(calibration.firsts) < 2:
        reason = "all the good photos show one part, so none can be left out"
        return _report(state, none, none, reason=reason, scores=tuple(defects), **own)
    scores = [Scored(e.source, e.id, GOOD, s) for e, s in zip(good, calibration.scores.tolist(), strict=True)]
    found: dict[int, InspectionMistake] = {}
    for photo in np.argsort(-calibration.scores, kind="stable").tolist():
        if calibration.scores[photo] > state.threshold or calibration.outliers[photo]:
            picture = _held_out_picture(state, photo) if len(found) < MAX_PICTURES else None
            found[photo] = InspectionMistake(**vars(scores[photo]), picture=picture)
    return _report(
        state,
        calibration.scores[calibration.counted],
        none,
        reason="these photos also set the threshold; test photos give an independent rate, and the catch",
        mistakes=tuple(mistake for mistake in found.values() if mistake.score > state.threshold),
        suspects=tuple(mistake for photo, mistake in found.items() if calibration.outliers[photo]),
        scores=(*scores, *defects),
        **own,
    )


def _reason(state: State, images: Sequence[ImageLike], labels: Sequence[str]) -> str | None:
    if GOOD not in labels:
        return f"no photos are labelled {GOOD!r}, so all count as defective and there is no AUROC; see --good"
    if set(labels) == {GOOD}:
        return "there are no defective photos, so there is no AUROC"
    taught = {example.source for example in state.good if not example.source.startswith("<")}
    if count := sum(source_name(image) in taught for image in images):
        return f"{count} of these photos were taught as good, which flatters the figures"
    return state.weakness


def on_test_set(
    state: State, images: Sequence[ImageLike], labels: Sequence[str], progress: Progress | None
) -> InspectionReport:
    """Raises for the first photo that cannot be read."""
    threshold, _ = state.threshold, state.scorer  # fitted now, and not by each thread
    scores, names, wrong = np.zeros(len(images)), np.empty(len(images), object), dict[int, Inspection]()
    results = each_frame(state.towers, state.inspect, images)
    for i, result in enumerate(tracked(results, progress, "inspecting", len(images))):
        scores[i], names[i] = result.score, result.defect
        if result.needs_attention == (labels[i] == GOOD):
            wrong[i] = result
    truths = np.array(labels, object)
    good, defects = scores[truths == GOOD], {}
    for label in dict.fromkeys(label for label in labels if label != GOOD):
        own, caught = scores[truths == label], (truths == label) & (scores > threshold)
        named = float(np.mean(names[caught] == label)) if caught.any() and label in state.labels else None
        rates = int(caught.sum()) / len(own), _failing(good, threshold), named
        defects[label] = DefectFigures(len(own), auroc(good, own), *rates)
    scored, mistakes = tuple(map(Scored, map(source_name, images), repeat(None), labels, scores.tolist())), []
    for place, i in enumerate(sorted(wrong, key=lambda i: -abs(scores[i] - threshold))):
        picture = jpeg(wrong[i].draw(images[i], _PICTURE)) if place < MAX_PICTURES else None
        mistakes.append(InspectionMistake(**vars(scored[i]), picture=picture))
    return _report(
        state,
        good,
        scores[truths != GOOD],
        leave_one_out=False,
        good=len(good),
        reason=_reason(state, images, labels),
        defects=defects,
        mistakes=tuple(mistakes),
        scores=scored,
    )
