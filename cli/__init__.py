"""The `fewclip` command. Commands import the runtime only when they run, so that `--help` is quick."""

import atexit
import gc
import os
import sys
import threading
import warnings

import typer

from fewclip.base.errors import FewclipError
from fewclip.cli import terminal
from fewclip.cli.commands import changes, files, fit, info, predict, reports, serve, watch

app = typer.Typer(
    help="Class names and a few photos in; a small, fast, offline model that classifies, inspects or counts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_TO_TEACH = (files.export, reports.compare, fit.fit, reports.suggest)
_TO_CHANGE = (changes.add, changes.remove, changes.rename, changes.relabel)
_TO_SHARE = (changes.merge, changes.update, changes.history, changes.rollback)
_TO_USE = (predict.predict, predict.sort, files.embed, watch.watch, serve.serve, serve.demo, files.freeze)
_TO_CHECK = (reports.evaluate, reports.explain, info.info, info.doctor)
for command in (*_TO_TEACH, *_TO_CHANGE, *_TO_SHARE, *_TO_USE, *_TO_CHECK):
    app.command(cls=fit.FitCommand if command is fit.fit else None)(command)


def _reads_a_silent_camera() -> bool:
    """FFmpeg cannot be woken from such a read, and its thread can crash a Python that is shutting down."""
    return any(thread.name == "fewclip-video" for thread in threading.enumerate())


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An expected failure is one line on stderr, and status 1."""
    atexit.register(gc.freeze)  # Python's last collection would take a tenth of a short command's time
    with warnings.catch_warnings():
        warnings.showwarning = terminal.warning_printer()
        try:
            app(arguments, prog_name="fewclip")
        except FewclipError as error:
            terminal.note(f"error: {error}")
            sys.exit(1)
        except SystemExit as end:
            if arguments is None and isinstance(end.code, int) and _reads_a_silent_camera():
                os._exit(end.code)
            raise
