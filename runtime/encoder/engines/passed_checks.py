"""Remember that a graph has passed its check on this processor, which saves each later start an inference."""

import contextlib
import os
import platform
from pathlib import Path

import xxhash

from fewclip.runtime.encoder.engines import sessions


def cache_folder() -> Path:
    """Where fewclip keeps what it can always make again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fewclip"  # noqa: PTH111


def _processor() -> str:
    """Its instruction sets choose onnxruntime's kernels, and a disk can move to another board."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return platform.processor()


def _note_of(check: object) -> Path:
    facts = (check, platform.node(), platform.machine(), _processor(), sessions.onnxruntime().__version__)
    return cache_folder() / "checked" / xxhash.xxh3_128_hexdigest(repr(facts).encode())


def has_passed(check: object) -> bool:
    """`check` is anything whose `repr` says what was checked."""
    return os.path.exists(_note_of(check))  # noqa: PTH110 (Path.exists raises where it may not search)


def note_pass(check: object) -> None:
    """On a read-only disk, the check simply runs at each start."""
    with contextlib.suppress(OSError):
        if (note := _note_of(check)).is_absolute():  # a user without a home has no cache
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()
