"""The parts of the page, as HTML. Jinja escapes every name.

A part's template is `<kind>_<part>.html`, which extends `<part>.html` where the kinds share one.
"""

import io
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fewclip.demo.page import classifier_tabs
from fewclip.demo.photos import preview
from fewclip.demo.work import downloads
from fewclip.demo.work.actions import call
from fewclip.demo.work.class_desk import ADAPTERS
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.feedback import for_the_page
from fewclip.demo.work.values import counted
from fewclip.demo.work.visitors import Visitor
from fewclip.runtime import FewclipError, Inspector

Values = dict[str, Any]
Parts = Literal["all", "photo", "none"]  # "photo" is those that follow the photo on trial
_TABS = {
    "teach": "Teach",
    "compare": "Compare",
    "understand": "Understand",
    "check": "Check",
    "take": "Take away",
}
_ABOUT_ONE_PHOTO = ("compare", "understand")  # which only a classifier has


@dataclass(frozen=True)
class View:
    """What the visitor is looking at. The page holds it, and sends it with each request."""

    kind: Literal["classifier", "inspector", "detector"]
    tab: Literal["teach", "compare", "understand", "check", "take"] = "teach"
    open: tuple[str, ...] = ()  # the ids of the folds that are open; a closed one's content is not made
    viewing: str | None = None  # the example that is enlarged
    selected: str | None = None  # a box on the photo, as its layer and number: "region-0"
    tool: str | None = None  # the layer in which a drag draws a box


def data_address(picture: Any) -> str:
    """For an `<img>`, from a JPEG's bytes or a PIL image."""
    if isinstance(picture, bytes):
        return f"data:image/jpeg;base64,{b64encode(picture).decode()}"
    picture.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"share": "{:.0%}".format, "address": data_address, "counted": counted}
_templates.globals |= {"action": call, "preview": preview, "methods": ADAPTERS, "good": Inspector.GOOD}


def render(*names: str, **values: Any) -> str:
    """The first of these templates that exists."""
    return _templates.select_template([f"{name}.html" for name in names]).render(values)


def _take(desk: Desk[Any], **_: object) -> Values:
    if not desk.can_answer:
        return {"choices": {}}
    job = downloads.measuring(desk)
    return {"choices": downloads.choices(desk), "costs": dict(job.about[1]), "job": job}


#: What a template takes beside the desk, by its name.
_VALUES: dict[str, Callable[..., Values]] = {
    "classifier_compare": classifier_tabs.compare,
    "classifier_understand": classifier_tabs.understand,
    "classifier_check": classifier_tabs.check,
    "take": _take,
}


def _fill(part: str, visitor: Visitor, view: View) -> str:
    try:
        desk, names = visitor.desk, (f"{view.kind}_{part}", part)
        palette, keys = classifier_tabs.COLOURS, desk.work.keys
        colours = {label: palette[i % len(palette)] for i, label in enumerate(keys)}
        values = {"desk": desk, "model": desk.model, "keys": keys, "colours": colours}
        values |= {"visitor": visitor, "view": view, "photo": desk.screen.photo}
        if more := _VALUES.get(names[0]) or _VALUES.get(part):
            values |= more(**values)
        return render(*names, **values)
    except FewclipError as error:
        speaks = part == view.tab or (part == "answer" and view.kind in visitor.desks)
        return render("problem", problem=for_the_page(error)) if speaks else ""


def draw(visitor: Visitor, view: View, which: Parts) -> dict[str, str]:
    """Each part's HTML, by its element's id."""
    parts = [] if which == "none" else ["answer", "overlay"]
    if which == "all":
        parts += ["viewer", "left_out", "bar"]
    drawn = {part: _fill(part, visitor, view) for part in parts}
    if which == "all" or (parts and view.tab in _ABOUT_ONE_PHOTO):
        drawn["panel"] = _fill(view.tab, visitor, view)
    if which == "all":
        tabs = {
            n: title for n, title in _TABS.items() if view.kind == "classifier" or n not in _ABOUT_ONE_PHOTO
        }
        drawn["tabs"] = render("tabs", tabs=tabs if view.kind in visitor.desks else {}, view=view)
    return drawn
