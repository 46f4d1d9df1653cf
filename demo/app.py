"""The Gradio app: one page, whose script sends every action to one function and draws what comes back.

Gradio's own events and uploads are not used. Its upload keeps photos in a cache that all visitors share and
forgets their folders, and its queue neither keeps a visitor's actions in order nor says when it is cut off.
"""

import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import gradio as gr
from pydantic import BaseModel

from fewclip.demo.page import panels
from fewclip.demo.photos import Photo
from fewclip.demo.work.actions import Call, perform
from fewclip.demo.work.feedback import Meter, Note, for_the_page, listening
from fewclip.demo.work.uploads import MAX_LISTED, MAX_UPLOAD_MB
from fewclip.demo.work.visitors import Visitor, Visitors
from fewclip.runtime import Cancelled, FewclipError

PAGE = Path(panels.__file__).parent
_SCRIPTS = ("morph", "link", "stage", "boxes", "uploads", "controls")  # they share one scope, in this order
_reading = threading.Semaphore(4)  # photos being decoded at once; each page sends one at a time


class Request(BaseModel):
    """What link.js sends."""

    wants: Literal["arrive", "news", "stop", "turn"] = "turn"  # only the last waits for earlier requests
    token: str | None
    view: panels.View
    draw: panels.Parts = "all"
    kind: str | None = None  # of the work that the action is for, which an upload keeps as the view changes
    act: str | None = None
    arguments: dict[str, Any] = {}
    name: str | None = None  # of the file that comes with it, as the action's `photo`


def _perform(visitor: Visitor, request: Request, content: bytes) -> dict[str, Any]:
    """The action's result, as the script takes it."""
    for desk in visitor.desks.values():
        desk.collect_jobs()
    if request.act is None:
        return {}
    photo = {} if request.name is None else {"photo": Photo(content, request.name)}
    owners = (visitor, visitor.screen.uploads, visitor.desk)
    match perform(owners, Call(request.act, request.arguments | photo)):
        case Photo() as picture:
            return {"picture": panels.data_address(picture), "name": picture.name}
        case Path() as path:
            return {"download": f"gradio_api/file={quote(path.as_posix())}"}
        case result:
            return {"result": result}


def _take_turn(visitor: Visitor, request: Request, content: bytes) -> dict[str, Any]:
    screen, reply = visitor.screen, dict[str, Any]()
    with visitor.turn, _reading if content else nullcontext():
        visitor.kind, screen.meter = request.kind or request.view.kind, Meter()
        try:
            with listening(screen.notes):
                reply = _perform(visitor, request, content)
        except Cancelled:
            screen.notes.append(Note("Stopped. Nothing was changed."))
            reply["stopped"] = True
        except FewclipError as error:
            reply["error"] = for_the_page(error)
        if request.name and "batch" in request.arguments and "error" not in reply:
            screen.uploads.account_for(request.name)
        visitor.kind, screen.meter = request.view.kind, Meter()
        with listening([]):  # what drawing fits on the side is not the visitor's doing
            reply["parts"] = panels.draw(visitor, request.view, request.draw)
        reply |= {
            "notes": list(dict.fromkeys(screen.notes)),
            "busy": visitor.busy,
            "unsaved": visitor.unsaved,
        }
        screen.notes.clear()
    return reply


def respond(visitors: Visitors, session: str, request: Request, content: bytes) -> dict[str, Any]:
    """The reply to one request."""
    if request.wants == "arrive":
        try:
            with listening([]):
                token = visitors.arrive(request.token, session)
        except FewclipError as error:
            return {"error": str(error)}
        arrived = visitors.get(token)
        return {"token": token, "kind": arrived and arrived.kind}
    if (visitor := visitors.get(request.token or "")) is None:
        return {"forgotten": True}
    if request.wants == "turn":
        return _take_turn(visitor, request, content)
    meter = visitor.screen.meter
    meter.cancelled |= request.wants == "stop"
    return {"stage": meter.stage, "share": meter.share}


def build(visitors: Visitors) -> Any:
    def receive(form: Any) -> dict[str, Any]:
        """The details come as a file too, since a form's field is too short for a list of files."""
        files = dict(form.files)
        request = Request.model_validate_json(files["details"])
        return respond(visitors, form.data["session_hash"], request, files.get("file", b""))

    def leave(request: gr.Request) -> None:
        visitors.leave(str(request.session_hash))

    # Nothing here uses Gradio's upload route, but it is open, so its cache is emptied too.
    with gr.Blocks(title="fewclip", analytics_enabled=False, fill_width=True, delete_cache=(600, 600)) as app:
        gr.HTML(
            panels.render("page", limit=MAX_UPLOAD_MB),
            elem_id="page",
            apply_default_css=False,
            js_on_load="\n".join((PAGE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
            server_functions=[receive],
            limit=MAX_UPLOAD_MB,
            listed=MAX_LISTED,
        )
        app.unload(leave)
    return app
