"""Write ONNX files: an encoder from a checkpoint (needs torch), or one file from a bundle (does not)."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.bundle.bundle import check_replaceable
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.kinds import load
from fewclip.runtime.model import Model

__all__ = ["export", "freeze"]

DEFAULT_MODEL = "google/siglip-base-patch16-224"


def export(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    output: str | os.PathLike[str],
    precision: str = "int8",
    fast: bool = False,
    force: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> Encoder:
    """Export a hub id, a folder or `ARCH:WEIGHTS`, if its graphs agree with torch. `say` hears each check."""
    if precision not in ("int8", "fp32", "fp16"):
        raise FewclipError(f"unknown precision {precision!r}", "choose int8, fp32 or fp16")
    check = partial(check_replaceable, Path(output), force)
    check()
    sessions.onnxruntime()
    with needs("export"):
        from fewclip.export.pipeline import write_encoder
    write_encoder(os.fspath(model), Path(output), precision, fast, check, say)
    return Encoder(output, device="cpu")


def freeze(
    bundle: Model | str | os.PathLike[str],
    *,
    output: str | os.PathLike[str],
    force: bool = False,
    frame: Sequence[int | str] | None = None,
) -> None:
    """Write a model, or its bundle, as one ONNX file. Only `force` replaces a file of another kind.

    The file takes frames of any size, or only of the (width, height) that `frame` gives.
    """
    with needs("freeze"):
        from fewclip.export.frozen.frozen_file import write_frozen
    write_frozen(
        bundle if isinstance(bundle, Model) else load(bundle, device="cpu"), Path(output), force, frame
    )
