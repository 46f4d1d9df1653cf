"""Score a detector on test frames, or on its own with some held out."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewclip.adapters.objects.boxes import average_precision, matches, overlaps
from fewclip.adapters.objects.sights import STEPS
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.detector.detection import Boxes, DetectedObject, holds
from fewclip.runtime.detector.fitted import Fitted, fit_finder
from fewclip.runtime.detector.lessons import Lesson
from fewclip.runtime.detector.report import DetectionFigures, DetectionReport, DoubtfulFrame
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.views.regions import GREEN, RED, Mark, draw_boxes

_FOLDS = 5
_PICTURES, _PICTURE = 12, 768  # the worst frames, and their longer side
_MISSED = (230, 130, 0)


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


def _picture(trial: _Trial, fitted: Fitted) -> bytes | None:
    if trial.image is None:
        return None
    picture, matched = open_image(trial.image, fitted.state.levels, (_PICTURE, _PICTURE)), trial.matched()
    shown = picture.resize([max(1, side * _PICTURE // max(picture.size)) for side in picture.size])
    marks = [Mark(found.box, "", GREEN) for found, i in zip(trial.objects, matched, strict=True) if i >= 0]
    marks += [Mark(box, label, _MISSED) for i, (label, box) in enumerate(trial.truth) if i not in matched]
    wrong = (found for found, i in zip(trial.objects, matched, strict=True) if i < 0)
    marks += [Mark(found.box, found.label, RED) for found in wrong]
    draw_boxes(shown, marks).save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


def _worst(trials: Sequence[_Trial], fitted: Fitted) -> tuple[DoubtfulFrame, ...]:
    hits = [int((trial.matched() >= 0).sum()) for trial in trials]
    frames = [
        (DoubtfulFrame(t.source, t.id, len(t.truth) - right, len(t.objects) - right), t)
        for t, right in zip(trials, hits, strict=True)
    ]
    frames.sort(key=lambda pair: -pair[0].missed - pair[0].extra)
    return tuple(
        replace(frame, picture=_picture(trial, fitted) if place < _PICTURES else None)
        for place, (frame, trial) in enumerate(frames)
        if frame.missed or frame.extra
    )


def _report(fitted: Fitted, trials: Sequence[_Trial], held_out: bool, reason: str | None) -> DetectionReport:
    trials = [t._replace(truth=tuple(pair for pair in t.truth if fitted.is_watched(pair[1]))) for t in trials]
    labels = dict.fromkeys(
        [*fitted.labels, *(label for t in trials for label, _ in t.truth)] if trials else []
    )
    classes = {label: _figures([trial.of_class(label) for trial in trials]) for label in labels}
    precisions = [own.average_precision for own in classes.values() if own.average_precision is not None]
    exact = [
        sorted(pair[0] for pair in t.truth) == sorted(found.label for found in t.objects) for t in trials
    ]
    if untaught := [label for label in labels if label not in fitted.labels]:
        reason = f"the detector was never taught {', '.join(map(repr, untaught[:5]))}"
    unboxed = fitted.state.unboxed
    return DetectionReport(
        **vars(replace(_figures(trials), average_precision=_ratio(sum(precisions), len(precisions)))),
        f1_any_class=_figures(trials, by_class=False).f1,
        exact_counts=_ratio(sum(exact), len(trials)),
        frames=len(trials),
        held_out=held_out,
        reason=reason,
        classes=classes,
        mistakes=_worst(trials, fitted),
        unboxed=tuple(
            DoubtfulFrame(e.source, e.id, 0, unboxed[e.id]) for e in fitted.state.examples if e.id in unboxed
        ),
    )


def on_test_set(fitted: Fitted, lessons: Sequence[Lesson], progress: Progress | None) -> DetectionReport:
    """A frame that cannot be read raises."""
    tick, trials = ticker(progress, "detecting", len(lessons)), []
    answers = each_frame(fitted.towers, fitted.detect, [lesson.image for lesson in lessons])
    for (image, truth), answer in zip(lessons, answers, strict=True):
        if isinstance(answer, FewclipError):
            raise answer
        trials.append(_Trial(source_name(image), None, image, truth, answer.objects))
        tick(1)
    return _report(fitted, trials, False, None)


def held_out(fitted: Fitted, progress: Progress | None) -> DetectionReport:
    """Each run of frames is asked of a finder that was fitted, and given its cut, without them."""
    state, trials, _ = fitted.state, list[_Trial](), fitted.finder
    folds = np.array_split(np.arange(len(state.frames)), min(_FOLDS, len(state.frames)))
    tick = ticker(progress, "holding out frames", len(folds))
    for fold in folds:
        rest = [frame for index, frame in enumerate(state.frames) if index not in fold]
        finder = fit_finder(rest, fitted.labels)[0] if any(frame.boxes for frame in rest) else None
        for index in fold if finder else ():
            assert finder is not None
            example, frame = state.examples[index], state.frames[index]
            sight = frame.sights[0]  # which may be a part of the frame
            found = finder.find(sight.grid / np.float32(STEPS))
            objects = fitted.answer(found._replace(boxes=sight.in_frame(found.boxes))).objects
            truth = tuple(pair for pair in frame.boxes if holds(sight.window, pair[1]))
            seen = [found for found in objects if holds(sight.window, found.box)]
            trials.append(_Trial(example.source, example.id, state.thumbnail(example.id), truth, seen))
        tick(1)
    lone = "a lone frame with boxes cannot be held out; add another, or give test frames"
    return _report(fitted, trials, True, lone if len(trials) < len(state.frames) else None)
