"""How well a detector does, on test frames or on its own with some held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewclip.adapters.objects.boxes import average_precision, matches, overlaps
from fewclip.adapters.objects.finder import Finder
from fewclip.adapters.objects.sights import STEPS
from fewclip.base.arrays import Array
from fewclip.runtime.answers import Evaluation, Table, counted, jpeg, render_page, share
from fewclip.runtime.detector.detection import Boxes, DetectedObject, holds
from fewclip.runtime.detector.lessons import Lesson
from fewclip.runtime.detector.state import State, fit_finder
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.progress import Progress, tracked
from fewclip.runtime.views.regions import GREEN, RED, Mark, draw_boxes

_FOLDS = 5
_PICTURES, _PICTURE = 12, 768  # the worst frames, and their longer side
_MISSED = (230, 130, 0)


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
        scored = f"{counted(self.boxes, 'box')} in {counted(self.frames, 'frame')}"
        rates = f"F1 {share(self.f1)}, precision {share(self.precision)}, recall {share(self.recall)}"
        lines = [
            f"{rates}, on {scored}{', held out' * self.held_out}",
            f"average precision {share(self.average_precision)}; F1 for any class {share(self.f1_any_class)}",
            f"a count is off by {self.count_error or 0:.2f}; all are right in {share(self.exact_counts)}",
        ]
        return [*lines * bool(self.frames), *filter(None, [self.reason]), *self.tables]

    def html(self) -> str:
        return render_page(Path(__file__).with_suffix(".html"), report=self)


class _Trial(NamedTuple):
    """One frame's true and found boxes."""

    source: str
    id: str | None
    image: ImageLike | None
    truth: Boxes
    objects: Sequence[DetectedObject]

    def matched(self, by_class: bool = True) -> Array:
        """For each object, the index of its true box or -1."""
        shares = overlaps([found.box for found in self.objects], [box for _, box in self.truth])
        same = [[found.label == label or not by_class for label, _ in self.truth] for found in self.objects]
        return matches(shares * np.reshape(same, shares.shape))

    def of_class(self, label: str) -> "_Trial":
        truth = tuple(pair for pair in self.truth if pair[0] == label)
        return self._replace(truth=truth, objects=[found for found in self.objects if found.label == label])


def _ratio(part: float, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _figures(trials: Sequence[_Trial], by_class: bool = True) -> DetectionFigures:
    right = np.array([index >= 0 for trial in trials for index in trial.matched(by_class)], bool)
    confidences = np.array([found.confidence for trial in trials for found in trial.objects])
    boxes, hits = sum(len(trial.truth) for trial in trials), right.sum()
    return DetectionFigures(
        boxes=boxes,
        found=len(right),
        precision=_ratio(hits, len(right)),
        recall=_ratio(hits, boxes),
        f1=_ratio(2 * hits, boxes + len(right)),
        average_precision=average_precision(confidences, right, boxes) if boxes else None,
        count_error=_ratio(sum(abs(len(trial.truth) - len(trial.objects)) for trial in trials), len(trials)),
    )


def _picture(trial: _Trial, state: State) -> bytes | None:
    if trial.image is None:
        return None
    picture, matched = open_image(trial.image, state.levels, (_PICTURE, _PICTURE)), trial.matched()
    shown = picture.resize([max(1, side * _PICTURE // max(picture.size)) for side in picture.size])
    marks = [Mark(found.box, "", GREEN) for found, i in zip(trial.objects, matched, strict=True) if i >= 0]
    marks += [Mark(box, label, _MISSED) for i, (label, box) in enumerate(trial.truth) if i not in matched]
    wrong = (found for found, i in zip(trial.objects, matched, strict=True) if i < 0)
    marks += [Mark(found.box, found.label, RED) for found in wrong]
    return jpeg(draw_boxes(shown, marks))


def _worst(trials: Sequence[_Trial], state: State) -> tuple[DoubtfulFrame, ...]:
    hits = [int((trial.matched() >= 0).sum()) for trial in trials]
    frames = [
        (DoubtfulFrame(t.source, t.id, len(t.truth) - right, len(t.objects) - right), t)
        for t, right in zip(trials, hits, strict=True)
    ]
    frames.sort(key=lambda pair: -pair[0].missed - pair[0].extra)
    return tuple(
        replace(frame, picture=_picture(trial, state) if place < _PICTURES else None)
        for place, (frame, trial) in enumerate(frames)
        if frame.missed or frame.extra
    )


def _report(state: State, trials: Sequence[_Trial], held_out: bool, reason: str | None) -> DetectionReport:
    trials = [t._replace(truth=tuple(pair for pair in t.truth if state.is_watched(pair[1]))) for t in trials]
    labels = [*state.labels, *(label for t in trials for label, _ in t.truth)] if trials else []
    classes = {
        label: _figures([trial.of_class(label) for trial in trials]) for label in dict.fromkeys(labels)
    }
    precisions = [own.average_precision for own in classes.values() if own.average_precision is not None]
    exact = [sorted(pair[0] for pair in t.truth) == sorted(o.label for o in t.objects) for t in trials]
    if untaught := [label for label in classes if label not in state.labels]:
        reason = f"the detector was never taught {', '.join(map(repr, untaught[:5]))}"
    unboxed = [DoubtfulFrame(e.source, e.id, 0, n) for e in state.examples if (n := state.unboxed.get(e.id))]
    return DetectionReport(
        **vars(replace(_figures(trials), average_precision=_ratio(sum(precisions), len(precisions)))),
        f1_any_class=_figures(trials, by_class=False).f1,
        exact_counts=_ratio(sum(exact), len(trials)),
        frames=len(trials),
        held_out=held_out,
        reason=reason,
        classes=classes,
        mistakes=_worst(trials, state),
        unboxed=tuple(unboxed),
    )


def on_test_set(state: State, lessons: Sequence[Lesson], progress: Progress | None) -> DetectionReport:
    """A frame that cannot be read raises."""
    found = each_frame(state.towers, state.detect, [lesson.image for lesson in lessons])
    answers = tracked(found, progress, "detecting", len(lessons))
    trials = [
        _Trial(source_name(image), None, image, truth, answer.objects)
        for (image, truth), answer in zip(lessons, answers, strict=True)
    ]
    return _report(state, trials, False, None)


def _held_out_trial(state: State, finder: Finder, index: int) -> _Trial:
    example, frame = state.examples[index], state.frames[index]
    sight = frame.sights[0]  # which may be a part of the frame
    found = finder.find(sight.grid / np.float32(STEPS))
    objects = state.detection_of(found._replace(boxes=sight.in_frame(found.boxes))).objects
    truth = tuple(pair for pair in frame.boxes if holds(sight.window, pair[1]))
    seen = [found for found in objects if holds(sight.window, found.box)]
    return _Trial(example.source, example.id, state.thumbnail(example.id), truth, seen)


def held_out(state: State, progress: Progress | None) -> DetectionReport:
    """Each run of frames is asked of a finder that was fitted, and given its cut, without them."""
    state.require_finder()
    trials, folds = [], np.array_split(np.arange(len(state.frames)), min(_FOLDS, len(state.frames)))
    for fold in tracked(folds, progress, "holding out frames", len(folds)):
        rest = [frame for index, frame in enumerate(state.frames) if index not in fold]
        if any(frame.boxes for frame in rest):
            finder, _ = fit_finder(rest, state.labels)
            trials += [_held_out_trial(state, finder, index) for index in fold]
    lone = "a lone frame with boxes cannot be held out; add another, or give test frames"
    return _report(state, trials, True, lone if len(trials) < len(state.frames) else None)
