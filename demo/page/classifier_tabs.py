"""What a classifier's Compare, Understand and Check show: each public function fills a template."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fewclip.demo.photos import Photo, preview
from fewclip.demo.work.class_desk import ADAPTERS, ClassDesk
from fewclip.demo.work.feedback import for_the_page
from fewclip.runtime import Classifier, Explanation, FewclipError, Report

COLOURS = ("#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#e11d48", "#7c3aed", "#65a30d")
_PLOTTED_CLASSES = 5
_MINOR = 0.25  # a part with less than this share of the lead is not named as a cause
_THICKEST_VEIL = 0.8
_MAIN_ADAPTERS = ("auto", "zero-shot", "mater", "defo")  # Compare folds the others away
_ENOUGH_PHOTOS = 4  # distinct ones, below which the runtime says that a class needs photos


def _region(model: Classifier, view: Any) -> str | None:
    """The one that Compare and Understand are about: the selected region, or else the first."""
    by_box = {f"region-{number}": name for number, name in enumerate(model.regions)}
    return by_box.get(view.selected) or by_box.get("region-0")


def compare(desk: ClassDesk, photo: Photo | None, view: Any, **_: object) -> dict[str, Any]:
    if not desk.model.labels:
        return {"main": []}
    region = _region(desk.model, view)

    def card(adapter: str) -> dict[str, Any]:
        shown: dict[str, Any] = {"adapter": adapter, "ready": False, "prediction": None, "problem": None}
        try:
            if classifier := desk.adapted(adapter):
                answer = photo and desk.answer_by(classifier, photo)
                shown |= {
                    "ready": True,
                    "prediction": answer.regions[region] if answer and region else answer,
                }
        except FewclipError as error:
            shown["problem"] = for_the_page(error)
        return shown

    has_names = any(desk.model.names.values())
    offered = [name for name, adapter in ADAPTERS.items() if has_names or not adapter.needs_text]
    more = [name for name in offered if has_names and name not in _MAIN_ADAPTERS]
    return {
        "main": [card(name) for name in offered if name not in more],
        "more": [card(name) for name in more if "more-methods" in view.open],
        "folded": more,
        "region": region,
        "training": desk.jobs.get("training"),
    }


def _cause(explanation: Explanation) -> str | None:
    """What puts the answer ahead of the runner-up: "names", "photos" or "both". None if nothing does."""
    if len(explanation.contributions) < 2:
        return None
    first, second = explanation.contributions[:2]
    names, photos = first.names - second.names, first.photos - second.photos
    if (lead := names + photos) <= 0:
        return None
    return "photos" if names < _MINOR * lead else "names" if photos < _MINOR * lead else "both"


def _shades(explanation: Explanation) -> list[list[float]] | None:
    """How much to veil each patch: not at all for the quarter that resembles the nearest example most."""
    if explanation.resemblance is None:
        return None
    low, high = np.quantile(explanation.resemblance, [0.05, 0.75])
    # The floor keeps a photo that is alike all over from showing its rounding noise as a pattern.
    unlike = (high - explanation.resemblance) / max(high - low, 0.05)
    return (_THICKEST_VEIL * unlike.clip(0, 1)).astype(float).round(2).tolist()  # type: ignore[no-any-return]


def _fitted_to_plot(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Centred on 0 and at most 1 from it, with one scale for both axes."""
    xs, ys = zip(*points, strict=True)
    reach = max(max(xs) - min(xs), max(ys) - min(ys), 1e-6) / 2
    middle = (max(xs) + min(xs)) / 2, (max(ys) + min(ys)) / 2
    return [((x - middle[0]) / reach, (y - middle[1]) / reach) for x, y in points]


def _gap_plots(classifier: Classifier, explanation: Explanation, colours: dict[str, str]) -> dict[str, Any]:
    """The likeliest classes before and after MATeR's map, each in a colour that no other there has."""
    legend: dict[str, str] = {}
    for part in explanation.contributions[:_PLOTTED_CLASSES]:
        legend[part.label] = next(c for c in (colours[part.label], *COLOURS) if c not in legend.values())
    points = [p for p in classifier.tangent_map(explanation.vector) if p.label is None or p.label in legend]
    sides = {"Before the map": [p.before for p in points], "After the map": [p.after for p in points]}
    plots = {title: list(zip(points, _fitted_to_plot(at), strict=True)) for title, at in sides.items() if at}
    return {"legend": legend, "plots": plots}


def understand(desk: ClassDesk, photo: Photo | None, view: Any, colours: Any, **_: object) -> dict[str, Any]:
    if photo is None or not (model := desk.model).labels:
        return {"explanation": None}
    region = _region(model, view)
    explanation = model.explain(photo, resemblance=True, region=region)
    return {
        "explanation": explanation,
        "region": region,
        "cause": _cause(explanation),
        "shades": _shades(explanation),
        "seen": preview(photo, 320, model.regions[region] if region else model.settings["crop"]),
        "gap": "of-mater" in view.open and _gap_plots(model, explanation, colours),
        "prompted": {
            name: f"of-{name}" in view.open
            and (other := desk.adapted(name))
            and other.explain(photo, region=region)
            for name in ADAPTERS
            if name in desk.trained or name == "defo"
        },
    }


class Need(NamedTuple):
    label: str
    reason: str
    photos: int  # how many to add


def _need(report: Report, label: str, taught: int) -> Need:
    distinct = report.distinct[label]
    rival = next((answer for truth, answer, _ in report.main_confusions if truth == label), None)
    if rival is None:
        reason = {0: "it has no photos", 1: "it has only 1 photo"}.get(taught, f"it has only {taught} photos")
        if distinct < taught:
            reason = f"its {taught} photos are so alike that they count as {distinct}"
        return Need(label, reason, _ENOUGH_PHOTOS - distinct)
    count, right = report.classes[label].count, report.confusions[label].get(label, 0)
    # A rule of thumb: accuracy grows about evenly with each doubling, and half as many again starts to show.
    more = max(_ENOUGH_PHOTOS, distinct // 2)
    return Need(label, f"it gets {right} of {count} right, and is most often taken for “{rival}”", more)


def check(desk: ClassDesk, **_: object) -> dict[str, Any]:
    if (report := desk.report) is None:
        return {"report": None}
    taught = Counter(example.label for example in desk.model.examples)
    listed = desk.work.confirmed | {mistake.id for mistake in report.mislabelled}
    tested = [label for label, figures in report.classes.items() if figures.count]
    return {
        "report": report,
        "doubtful": [mistake for mistake in report.mislabelled if mistake.id not in desk.work.confirmed],
        "missed": [mistake for mistake in report.mistakes if mistake.id not in listed],
        "needs": [_need(report, label, taught[label]) for label in report.needs_photos]
        + [Need(label, "it has no photos", _ENOUGH_PHOTOS) for label in desk.waiting],
        "tested": tested,
        "untested": [label for label in desk.work.keys if label not in tested],
        "testable": len(desk.model.labels) > 1 and any(count > 1 for count in report.distinct.values()),
    }
