"""The parts of the page, as HTML. Each function gives the values of the template of its name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fewclip.demo import example_set
from fewclip.demo.page import advice, reasons
from fewclip.demo.page.templates import render
from fewclip.demo.work import taking
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.inspecting import GOOD, Inspecting
from fewclip.demo.work.methods import MAIN_METHODS, METHODS
from fewclip.demo.work.photos import Photo, preview, read_photo
from fewclip.demo.work.sorting import Sorting
from fewclip.demo.work.visitor import Visitor
from fewclip.runtime import Example, FewclipError

Values = dict[str, Any]
_OVERLAY_SIDE = 160  # the browser smooths it; more only makes each webcam answer larger


@dataclass(frozen=True)
class View:
    """What the visitor is looking at. The page holds it, and sends it with each request."""

    mode: str
    tab: str
    open: list[str]  # the ids of the folds that are open; a closed one's content is not made
    viewing: str | None  # the example that is enlarged


def _colours(desk: Desk[Any]) -> dict[str, str]:
    return {label: reasons.COLOURS[i % len(reasons.COLOURS)] for i, label in enumerate(desk.work.keys)}


def _teach(desk: Desk[Any], photo: Photo | None, view: View) -> Values:
    galleries: dict[str, list[Example]] = {label: [] for label in desk.work.keys}
    for example in reversed(desk.model.examples):
        galleries[example.label].append(example)
    question = None
    if isinstance(desk, Sorting) and (key := desk.question()):
        question = key, preview(desk.work.heap[key].photo.read())
    return {"galleries": galleries, "question": question}


def _answer(desk: Sorting, photo: Photo | None, view: View) -> Values:
    trial = desk.trial(photo) if photo and desk.model.labels else None
    return {"trial": trial, "prediction": trial and desk.model.predict_embeddings(trial.features)}


def _card(desk: Sorting, photo: Photo | None, adapter: str) -> Values:
    card: Values = {"adapter": adapter, "ready": False, "prediction": None, "problem": None}
    try:
        if classifier := desk.adapted(adapter):
            card["ready"] = True
            card["prediction"] = photo and classifier.predict_embeddings(desk.trial(photo).features)
    except FewclipError as error:
        card["problem"] = str(error)
    return card


def _compare(desk: Sorting, photo: Photo | None, view: View) -> Values:
    if not desk.model.labels:
        return {"main": []}
    has_names = any(desk.model.names.values())
    offered = [name for name, method in METHODS.items() if has_names or not method.needs_text]
    main = [name for name in offered if name in MAIN_METHODS or not has_names]
    more = [name for name in offered if name not in main]
    return {
        "main": [_card(desk, photo, name) for name in main],
        "more": [_card(desk, photo, name) for name in more if "more-methods" in view.open],
        "folded": more,
        "training": desk.jobs.get("training"),
    }


def _understand(desk: Sorting, photo: Photo | None, view: View) -> Values:
    if photo is None or not desk.model.labels:
        return {"explanation": None}
    explanation = desk.model.explain(photo, resemblance=True)
    prompted = {name: None for name in METHODS if name in desk.trained or name == "defo"}
    return {
        "explanation": explanation,
        "cause": reasons.cause(explanation),
        "shades": reasons.shades(explanation),
        "seen": preview(photo, 320, desk.model.settings["crop"]),
        "gap": "of-mater" in view.open and reasons.gap_plots(desk.model, explanation, _colours(desk)),
        "prompted": {
            name: f"of-{name}" in view.open and (other := desk.adapted(name)) and other.explain(photo)
            for name in prompted
        },
    }


def _check(desk: Sorting, photo: Photo | None, view: View) -> Values:
    return advice.advise(desk.model, desk.waiting) if desk.model.labels else {"report": None}


def _verdict(desk: Inspecting, photo: Photo | None, view: View) -> Values:
    trial = desk.trial(photo) if photo and desk.good_photos else None
    return {"trial": trial, "supply": desk.supply}


def _overlay(desk: Desk[Any], photo: Photo | None, view: View) -> Values:
    if not isinstance(desk, Inspecting):
        return {"inspection": None, "regions": {}}
    inspection = desk.trial(photo).inspection if photo and desk.good_photos else None
    heat = inspection and inspection.overlay(_OVERLAY_SIDE, _OVERLAY_SIDE)
    return {"inspection": inspection, "heat": heat, "regions": desk.model.regions}


def _check_parts(desk: Inspecting, photo: Photo | None, view: View) -> Values:
    return {"report": desk.report, "supply": desk.supply}


def _take(desk: Desk[Any], photo: Photo | None, view: View) -> Values:
    if not desk.model.examples and not (isinstance(desk, Sorting) and desk.model.labels):
        return {"choices": {}}
    job = taking.measuring(desk, photo or read_photo(example_set.sample(0)[1]))
    return {"choices": taking.choices(desk), "costs": dict(job.about[1]), "job": job}


def _viewer(desk: Desk[Any], photo: Photo | None, view: View) -> Values:
    example = next((example for example in desk.model.examples if example.id == view.viewing), None)
    kept = desk.work.photos.get(view.viewing or "")
    large = preview(kept.read()) if kept else example and desk.model.thumbnail(example.id)
    return {"example": example, "large": large}


Panel = Callable[[Any, Photo | None, View], Values]
#: For each kind of work, each tab's title and panel.
TABS: dict[str, dict[str, tuple[str, Panel]]] = {
    "sort": {
        "teach": ("Teach", _teach),
        "compare": ("Compare", _compare),
        "understand": ("Understand", _understand),
        "check": ("Check", _check),
        "take": ("Take away", _take),
    },
    "inspect": {"teach": ("Teach", _teach), "check": ("Check", _check_parts), "take": ("Take away", _take)},
}
_FOLLOW_THE_PHOTO = ("compare", "understand")


def _fill(panel: Panel, visitor: Visitor, view: View) -> str:
    try:
        desk = visitor.desk(view.mode)
        values = panel(desk, visitor.photo, view)
    except FewclipError as error:
        speaks = panel is TABS[view.mode][view.tab][1] or (
            panel in (_answer, _verdict) and view.mode in visitor.desks
        )
        return render("problem", problem=str(error)) if speaks else ""
    common = {"desk": desk, "model": desk.model, "keys": desk.work.keys, "view": view, "photo": visitor.photo}
    template = panel.__name__.removeprefix("_")
    return render(template, colours=_colours(desk), methods=METHODS, good=GOOD, **common, **values)


def draw(visitor: Visitor, view: View, which: str) -> dict[str, str]:
    """By element id: "all" the parts, those that follow the "photo" on trial, or "none"."""
    panels: dict[str, Panel] = {}
    if which != "none":
        panels = {"answer": _answer if view.mode == "sort" else _verdict, "overlay": _overlay}
        if which == "all" or view.tab in _FOLLOW_THE_PHOTO:
            panels["panel"] = TABS[view.mode][view.tab][1]
    if which != "all":
        return {part: _fill(panel, visitor, view) for part, panel in panels.items()}
    parts = {part: _fill(panel, visitor, view) for part, panel in (panels | {"viewer": _viewer}).items()}
    desk = visitor.desks.get(view.mode)
    parts["tabs"] = render("tabs", tabs=TABS[view.mode] if desk else {}, view=view)
    parts["bar"] = render(
        "bar", desk=desk, others=[other for other in visitor.desks.values() if other is not desk]
    )
    return parts
