"""Measure an inspector on test photos, or on its own good photos with each left out."""

import io
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import read_thumbnail
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.inspector import heatmaps
from fewclip.runtime.inspector.fitted import Fitted
from fewclip.runtime.inspector.inspection import FAIL, Inspection
from fewclip.runtime.inspector.report import (
    MAX_PICTURES,
    DefectFigures,
    InspectionMistake,
    InspectionReport,
    Scored,
)
from fewclip.runtime.inspector.settings import GOOD
from fewclip.runtime.progress import Progress, ticker

_PICTURE = 320  # pixels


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
    shares = [
        (1 - np.searchsorted(np.sort(s), levels, "right") / len(s)).tolist()
        if len(s)
        else [None] * len(levels)
        for s in (good, defective)
    ]
    return tuple(zip(levels.tolist(), *shares, strict=True))


def _jpeg(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()


def _held_out_picture(fitted: Fitted, photo: int) -> bytes | None:
    """Drawn on the thumbnail, since the photo itself may be long gone."""
    state = fitted.state
    if not (thumbnail := read_thumbnail(state.thumbnails, state.good[photo].id)):
        return None
    heats = [fitted.scorer.held_out_heat(region, photo) for region in range(len(state.settings.boxes))]
    heat = heatmaps.joined(heats, state.settings.boxes)
    level = min(fitted.threshold, fitted.calibration.fence)
    if state.framing.template:  # the map is of the upright part, and the thumbnail of the frame
        return thumbnail
    return _jpeg(heatmaps.drawn(open_image(thumbnail), heat, level, (), _PICTURE))


def leave_one_out(fitted: Fitted) -> InspectionReport:
    calibration, good, threshold = fitted.calibration, fitted.state.good, fitted.threshold
    measured = len(calibration.firsts) > 1
    scores, found = calibration.scores, dict[int, InspectionMistake]()
    for photo in np.argsort(-scores, kind="stable").tolist():
        if measured and (scores[photo] > threshold or calibration.outliers[photo]):
            picture = _held_out_picture(fitted, photo) if len(found) < MAX_PICTURES else None
            found[photo] = InspectionMistake(
                good[photo].source, good[photo].id, GOOD, float(scores[photo]), picture
            )
    counted = scores[calibration.counted] if measured else np.zeros(0)
    return InspectionReport(
        auroc=None,
        caught=None,
        false_rejects=_failing(counted, threshold),
        threshold=threshold,
        reject=fitted.state.settings.reject,
        leave_one_out=True,
        good=len(good),
        defective=0,
        reason="these photos also set the threshold; test photos give an independent rate, and the catch"
        if measured
        else "all the good photos show one part, so none can be left out",
        curve=_curve(counted, np.zeros(0)) if measured else (),
        mistakes=tuple(mistake for mistake in found.values() if mistake.score > threshold),
        suspects=tuple(mistake for photo, mistake in found.items() if calibration.outliers[photo]),
        distinct=len(calibration.counted),
        scores=(
            *(
                Scored(e.source, e.id, GOOD, s)
                for e, s in zip(good, scores.tolist(), strict=True)
                if measured
            ),
            *(
                Scored(e.source, e.id, e.label, d.score)
                for e in fitted.state.examples
                if (d := fitted.state.defects.get(e.id)) and d.score
            ),
        ),
        fixed=bool(fitted.state.settings.threshold),
    )


def _reason(fitted: Fitted, images: Sequence[ImageLike], labels: Sequence[str]) -> str | None:
    if GOOD not in labels:
        return f"no photos are labelled {GOOD!r}, so all count as defective and there is no AUROC; see --good"
    if set(labels) == {GOOD}:
        return "there are no defective photos, so there is no AUROC"
    taught = {example.source for example in fitted.state.good if not example.source.startswith("<")}
    if count := sum(source_name(image) in taught for image in images):
        return f"{count} of these photos were taught as good, which flatters the figures"
    return fitted.weakness


def on_test_set(
    fitted: Fitted, images: Sequence[ImageLike], labels: Sequence[str], progress: Progress | None
) -> InspectionReport:
    """Raises for the first photo that cannot be read."""
    tick, threshold = ticker(progress, "inspecting", len(images)), fitted.threshold
    scores, names = np.zeros(len(images)), []
    wrong: dict[int, Inspection] = {}
    for i, result in enumerate(fitted.stream(images)):
        if isinstance(result, FewclipError):
            raise result
        if (result.verdict == FAIL) == (labels[i] == GOOD):
            wrong[i] = result
        scores[i] = result.score
        names.append(result.defect)
        tick(1)
    truths, answers = np.array(labels, object), np.array(names, object)
    good, defective, defects = scores[truths == GOOD], scores[truths != GOOD], {}
    for label in dict.fromkeys(label for label in labels if label != GOOD):
        own, caught = scores[truths == label], (truths == label) & (scores > threshold)
        named = (
            float(np.mean(answers[caught] == label))
            if caught.any() and label in fitted.state.labels
            else None
        )
        defects[label] = DefectFigures(
            len(own), auroc(good, own), int(caught.sum()) / len(own), _failing(good, threshold), named
        )
    mistakes = tuple(
        InspectionMistake(
            source_name(images[i]),
            None,
            labels[i],
            wrong[i].score,
            _jpeg(wrong[i].draw(images[i], _PICTURE)) if place < MAX_PICTURES else None,
        )
        for place, i in enumerate(sorted(wrong, key=lambda i: -abs(scores[i] - threshold)))
    )
    return InspectionReport(
        auroc=auroc(good, defective),
        caught=_failing(defective, threshold),
        false_rejects=_failing(good, threshold),
        threshold=threshold,
        reject=fitted.state.settings.reject,
        leave_one_out=False,
        good=len(good),
        defective=len(defective),
        reason=_reason(fitted, images, labels),
        defects=defects,
        curve=_curve(good, defective),
        mistakes=mistakes,
        scores=tuple(map(Scored, map(source_name, images), repeat(None), labels, scores.tolist())),
        fixed=bool(fitted.state.settings.threshold),
    )
