"""What the page's controls do. Expected failures and warnings become messages on the visitor's own page."""

import html
import random
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr

from fewclip.demo import panels
from fewclip.demo.example_set import example_photos
from fewclip.demo.limits import MAX_READING
from fewclip.demo.visitor import Photo, Visitor
from fewclip.demo.visitors import Visitors
from fewclip.runtime import Cancelled, FewclipError, FewclipWarning

EXAMPLE_SHOTS = 8
_MOST_NOTES = 3
_listener: ContextVar[list[str] | None] = ContextVar("listener", default=None)

_CLICKS: dict[str, Callable[[Visitor, gr.EventData], object]] = {
    "refresh": lambda visitor, click: None,
    "complain": lambda visitor, click: visitor.notes.append(click.text),
    "correct": lambda visitor, click: visitor.correct(click.label),
    "fold": lambda visitor, click: visitor.unfolded.symmetric_difference_update({click.label}),
    "remove_class": lambda visitor, click: visitor.remove_class(click.label),
    "remove_photo": lambda visitor, click: visitor.remove_photo(click.id),
    "rename": lambda visitor, click: visitor.rename(click.label, click.text),
    "use": lambda visitor, click: visitor.use(click.adapter),
}


def hear_warning(warning: FewclipWarning) -> bool:
    """Pass a warning to the visitor whose action raised it, if there is one."""
    if (notes := _listener.get()) is None:
        return False
    if warning.setting != "reject":  # it would come with every early photo, and the switch's caption says it
        notes.append(str(warning))
    return True


@contextmanager
def _listening(notes: list[str]) -> Iterator[None]:
    token = _listener.set(notes)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except FewclipError as error:
        raise gr.Error(html.escape(str(error)), title="Not done", print_exception=False) from error


def _read(path: Path) -> Photo:
    return Photo(path.read_bytes(), f"{path.parent.name}/{path.name}")


def sample(_: object) -> dict[str, str]:
    """A photo of the example set that loading the example does not teach."""
    label, paths = random.choice(list(example_photos().items()))
    photo = _read(random.choice(paths[EXAMPLE_SHOTS:]))
    return {"name": photo.name, "label": label, "content": b64encode(photo).decode()}


class Actions:
    """Gradio's callbacks. It fills the arguments that are annotated with its own types."""

    def __init__(self, visitors: Visitors) -> None:
        self._visitors = visitors
        self._reading = threading.Semaphore(MAX_READING)

    @contextmanager
    def _as(self, request: gr.Request) -> Iterator[Visitor]:
        with _refusing():
            visitor = self._visitors[str(request.session_hash)]
            with _listening(visitor.notes):
                yield visitor

    def receive(self, form: Any) -> dict[str, str]:
        """A photo from page.js: an example if a label came with it, and otherwise one to try."""
        try:
            visitor = self._visitors[form.data["session_hash"]]
            photo = Photo(form.files[0][1], form.data["name"][-200:])
            with self._reading, _listening(visitor.notes):
                if "label" in form.data:
                    visitor.teach([photo], form.data["label"])
                    return {}
                visitor.try_photo(photo)
                return {"answer": panels.answer(visitor)}
        except FewclipError as error:
            return {"error": str(error)}

    def show(self, request: gr.Request) -> list[Any]:
        """The answer, and then each tab's panel. Only the open tab's is made."""
        with self._as(request) as visitor, visitor.turn:
            tabs = [make(visitor) if tab == visitor.tab else gr.skip() for tab, make in panels.BY_TAB.items()]
            notes = list(dict.fromkeys(visitor.notes))
            visitor.notes.clear()
            for note in notes[-_MOST_NOTES:]:
                gr.Warning(html.escape(note))
            return [panels.answer(visitor), *tabs]

    def look(self, request: gr.Request) -> list[Any]:
        """The panels that follow the photo on trial. page.js has the answer already."""
        with self._as(request) as visitor, visitor.turn:
            tabs = ("compare", "understand")
            return [panels.BY_TAB[tab](visitor) if tab == visitor.tab else gr.skip() for tab in tabs]

    def open_tab(self, token: str, tab: str, request: gr.Request) -> list[Any]:
        """Gradio selects the first tab before its load event, so either may be the page's first call."""
        with _refusing():
            self._visitors.arrive(token, str(request.session_hash))
        with self._as(request) as visitor:
            visitor.tab = tab
            return [visitor.classifier.reject is not None, *self.show(request)]

    def leave(self, request: gr.Request) -> None:
        self._visitors.leave(str(request.session_hash))

    def click(self, event: gr.EventData, request: gr.Request) -> list[Any]:
        with self._as(request) as visitor:
            _CLICKS[event.name](visitor, event)
        return self.show(request)

    def name_classes(self, typed: str, request: gr.Request) -> list[Any]:
        with self._as(request) as visitor:
            visitor.name_classes(typed)
        return ["", *self.show(request)]

    def say_unknown(self, wanted: bool, request: gr.Request) -> list[Any]:
        with self._as(request) as visitor:
            visitor.say_unknown(wanted)
        return self.show(request)

    def load_example(self, request: gr.Request, progress: gr.Progress = gr.Progress()) -> list[Any]:  # noqa: B008
        with self._as(request) as visitor:
            taught = {example.source for example in visitor.classifier.examples}
            for label, paths in progress.tqdm(
                example_photos().items(), "Loading the example", unit="classes"
            ):
                if photos := [p for p in map(_read, paths[:EXAMPLE_SHOTS]) if p.name not in taught]:
                    visitor.teach(photos, label)
        return self.show(request)

    def begin_training(self, request: gr.Request) -> list[gr.Button]:
        """Apart from `train`, so that Cancel works while that waits in the queue."""
        with self._as(request) as visitor:
            visitor.cancel.clear()
        return [gr.Button(interactive=False), gr.Button(interactive=True)]

    def train(self, request: gr.Request, progress: gr.Progress = gr.Progress()) -> str:  # noqa: B008
        with self._as(request) as visitor:
            try:
                visitor.train_defo(lambda done, total: progress(done / max(total, 1), "Training DeFo"))
            except Cancelled:
                return "Cancelled; nothing was changed."
        return "Training has finished. Understand shows what the prompts learned."

    def end_training(self, request: gr.Request) -> list[Any]:
        return [gr.Button(interactive=True), gr.Button(interactive=False), *self.show(request)]

    def cancel(self, request: gr.Request) -> None:
        with self._as(request) as visitor:
            visitor.cancel.set()

    def download(self, slim: bool, request: gr.Request) -> str:
        with _refusing():
            path = self._visitors.pack(str(request.session_hash), slim)
        address = f"gradio_api/file={quote(path.as_posix())}"
        return panels.render("download", address=address, name=path.name, size=path.stat().st_size)

    def save(self, request: gr.Request) -> None:
        with self._as(request) as visitor:
            visitor.save()
        gr.Success(html.escape(f"Saved to {visitor.source.bundle}"))
