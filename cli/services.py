"""What the commands that run for months share: a clean stop, and a secret that no process list shows."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fewclip.base.errors import FewclipError


@contextmanager
def stop_signal() -> Iterator[threading.Event]:
    """Set by SIGTERM or Ctrl-C. An exception in its place could cut a line or a saved frame short."""
    stop = threading.Event()
    earlier = {kind: signal.signal(kind, lambda *_: stop.set()) for kind in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for kind, handler in earlier.items():
            signal.signal(kind, handler)


def read_secret(path: Path, what: str) -> str:
    """The first line of a file. `what` is "password" or "token"."""
    try:
        secret = path.read_text("utf-8-sig").partition("\n")[0].strip()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
        raise FewclipError(
            f"{path} cannot be read ({reason})", f"give a text file with the {what}"
        ) from error
    if not secret:
        raise FewclipError(f"{path} starts with an empty line", f"write the {what} on its first line")
    return secret
