"""`fewclip export`, `freeze` and `embed`: write an encoder, one ONNX file, or images' vectors."""

import atexit
import gc
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Force, Threads, option, path_option, switch


def export(
    output: Annotated[Path, path_option("DIR", "The encoder folder to write.", "--output", "-o")],
    model: Annotated[
        str, Argument(metavar="MODEL", help="A hub id, a folder, or open_clip's ARCH:WEIGHTS.")
    ] = "google/siglip-base-patch16-224",
    precision: Annotated[str, option("NAME", "int8 for CPUs, fp16 for GPUs, or fp32.")] = "int8",
    fast: Annotated[bool, switch("--fast", "Merge tokens: quicker, but small defects suffer.")] = False,
    force: Force = False,
) -> None:
    """Turn a CLIP, SigLIP, DINOv2 or timm checkpoint into an encoder folder."""
    from fewclip.export import export

    # `main` skips Python's last collection, and a nanobind library may then list its objects as leaks.
    atexit.unregister(gc.freeze)
    export(model, output=output, precision=precision, fast=fast, force=force, say=terminal.note)
    terminal.note(f"saved {output}")


def freeze(
    bundle: Bundle,
    output: Annotated[Path, path_option("FILE.onnx", "The file to write.", "--output", "-o")],
    force: Annotated[bool, switch("--force", "Replace a file that freeze did not write.")] = False,
    frame: Annotated[str | None, option("WxH", "Take only frames of this size.  [default: any]")] = None,
) -> None:
    """Write the tower and the head as one ONNX file, for onnxruntime in any language."""
    from fewclip.export import freeze

    freeze(bundle, output=output, force=force, frame=None if frame is None else re.split("[xX×,]", frame))
    terminal.note(f"saved {output}")


def embed(
    source: options.Source,
    paths: options.Paths,
    output: Annotated[Path, path_option("FILE.npz", "Gets `vectors` and `paths`.", "--output", "-o")],
    features: Annotated[bool, switch("--features", "Put the pooled features after each vector.")] = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Write images' vectors and paths for NumPy. A bad file is named, and the rest go on."""
    from fewclip.runtime.tools.embed import write_vectors

    errors = []

    def failed(error: FewclipError) -> None:
        errors.append(error)
        terminal.note(f"error: {error}")

    with terminal.progress_bars() as progress:
        count, width = write_vectors(
            source,
            paths,
            output,
            features=features,
            device=device,
            threads=threads,
            progress=progress,
            failed=failed,
        )
    terminal.note(f"saved {output}: {count:,} x {width}")
    raise Exit(int(bool(errors)))
