"""`fewclip watch`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Threads

_WINDOW, _UNKNOWN_CAP = 5, 100


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    """Set by SIGTERM or Ctrl-C. An exception in its place could cut a line or a saved frame short."""
    stop = threading.Event()
    earlier = {kind: signal.signal(kind, lambda *_: stop.set()) for kind in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for kind, handler in earlier.items():
            signal.signal(kind, handler)


def watch(
    bundle: Bundle,
    source: Annotated[str, Argument(metavar="SOURCE", help="A camera index, a video file or a stream URL.")],
    changes: Annotated[bool, Option("--changes", help="Print only when the smoothed label changes.")] = False,
    smooth: Annotated[
        int | None,
        Option(metavar="N", min=1, help=f"A change needs most of the last N frames.  [default: {_WINDOW}]"),
    ] = None,
    save_unknown: Annotated[
        Path | None, options.path_option(name="DIR", meaning="Keep the frames printed as unknown.")
    ] = None,
    max_unknown: Annotated[
        int | None, Option(metavar="N", min=1, help=f"The most frames in DIR.  [default: {_UNKNOWN_CAP}]")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Classify a camera, a video or a stream, a JSON line a frame. A changed bundle is picked up."""
    if smooth and not changes:
        raise BadParameter("it works only with --changes", param_hint="--smooth")
    if max_unknown and not save_unknown:
        raise BadParameter("it works only with --save-unknown", param_hint="--max-unknown")
    with _stop_signal() as stop:
        from fewclip.runtime.jobs import watching

        for record in watching.watch(
            bundle,
            source,
            stop=stop,
            say=terminal.note,
            window=(smooth or _WINDOW) if changes else None,
            unknown_folder=save_unknown,
            unknown_cap=max_unknown or _UNKNOWN_CAP,
            device=device,
            threads=threads,
        ):
            terminal.show_json(record)
