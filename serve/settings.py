"""What the flags of `fewclip watch` and `fewclip serve` have asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from fewclip.runtime import FewclipError
from fewclip.serve.saved_frames import SavedFrames

Say = Callable[[str], None]


@dataclass(frozen=True)
class WatchSettings:
    window: int | None = None  # with one, only changes are printed
    parts: bool = False
    triggered: bool = False  # whether a video is answered only when a trigger asks
    delay: float | None = None  # seconds from a trigger until a frame may answer; None passes over one frame
    timeout: float = 5  # seconds from then, after which its answer is an error
    passing: Sequence[str] = ()  # the labels that pass, which gives each answer a verdict
    saved: Sequence[SavedFrames] = ()
    allow_blank: bool = False
    frozen: float = 5  # seconds for which a live source may repeat itself; 0 allows any
    new_only: bool = False  # whether to pass over the photos that a folder holds when it is first watched
    start_over: bool = False
    state: Path | None = None
    ca_file: Path | None = None

    @property
    def state_folder(self) -> Path:
        return self.state or platformdirs.user_state_path("fewclip", False)


@dataclass(frozen=True)
class ServerSettings:
    host: str
    token: str | None
    max_body: int  # bytes
    max_pixels: int  # in a request, and in those that a lane works on at once
    workers: int  # images that are answered at once


def find_address(what: str, text: str) -> tuple[str, int]:
    """From [HOST:]PORT. Without a host, only this machine can reach it."""
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
        raise FewclipError(f"the {what} address {text!r:.80} is not PORT or HOST:PORT", "write it as 5020")
    return host.strip("[]") or "127.0.0.1", int(port)


def cannot_serve(what: str, address: tuple[str, int]) -> FewclipError:
    return FewclipError(
        f"cannot serve {what} on {address[0]}, port {address[1]}",
        "choose an address of this machine, and a free port; one below 1024 needs privileges",
    )
