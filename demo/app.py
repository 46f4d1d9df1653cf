"""The Gradio app: one page, whose script sends every action to one function and draws what comes back.

Gradio's own events and uploads are not used. Its upload keeps photos in a cache that all visitors share and
forgets their folders, and its queue neither keeps a visitor's actions in order nor says when it is cut off.
"""

import json
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import gradio as gr

from fewclip.demo.actions import ACTIONS, Ask
from fewclip.demo.hearing import listening
from fewclip.demo.limits import MAX_LISTED, MAX_READING, MAX_UPLOAD_MB
from fewclip.demo.page import panels
from fewclip.demo.page.templates import render
from fewclip.demo.work.sorting import Sorting
from fewclip.demo.work.visitor import Visitor
from fewclip.demo.work.visitors import Visitors
from fewclip.runtime import FewclipError

PAGE = Path(panels.__file__).parent
_SCRIPTS = ("morph", "link", "stage", "uploads", "controls")  # they share one scope, in this order
_reading = threading.Semaphore(MAX_READING)


def _act(visitor: Visitor, details: dict[str, Any], content: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = {}
    with visitor.turn, _reading if content else nullcontext():
        try:
            with listening(visitor.notes):
                if isinstance(sorting := visitor.desks.get("sort"), Sorting):
                    sorting.collect_training()
                reply["result"] = ACTIONS[details["act"]](Ask(visitor, details, content))
        except FewclipError as error:
            reply["error"] = str(error)
        view = panels.View(**details["view"])
        visitor.mode = view.mode
        with listening([]):  # what drawing fits on the side is not the visitor's doing
            reply["parts"] = panels.draw(visitor, view, details["draw"])
        reply["notes"] = list(dict.fromkeys(visitor.notes))
        visitor.notes.clear()
        reply["busy"] = visitor.busy
        reply["unsaved"] = any(desk.unsaved or "training" in desk.jobs for desk in visitor.desks.values())
    return reply


def respond(visitors: Visitors, session: str, details: dict[str, Any], content: bytes) -> dict[str, Any]:
    """The reply to one request of link.js."""
    if details["act"] == "arrive":
        try:
            with listening([]):
                token = visitors.arrive(details["token"], session)
        except FewclipError as error:
            return {"error": str(error)}
        arrived = visitors.get(token)
        return {"token": token, "mode": arrived and arrived.mode}
    if (visitor := visitors.get(details["token"])) is None:
        return {"forgotten": True}
    return {} if details["act"] == "ping" else _act(visitor, details, content)


def build(visitors: Visitors) -> Any:
    def receive(form: Any) -> dict[str, Any]:
        """The details come as a file too, since a form's field is too short for a list of files."""
        files = dict(form.files)
        return respond(
            visitors, form.data["session_hash"], json.loads(files["details"]), files.get("file", b"")
        )

    def leave(request: gr.Request) -> None:
        visitors.leave(str(request.session_hash))

    # Nothing here uses Gradio's upload route, but it is open, so its cache is emptied too.
    with gr.Blocks(title="fewclip", analytics_enabled=False, fill_width=True, delete_cache=(600, 600)) as app:
        gr.HTML(
            render("page", limit=MAX_UPLOAD_MB),
            elem_id="page",
            apply_default_css=False,
            js_on_load="\n".join((PAGE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
            server_functions=[receive],
            limit=MAX_UPLOAD_MB,
            listed=MAX_LISTED,
        )
        app.unload(leave)
    return app
