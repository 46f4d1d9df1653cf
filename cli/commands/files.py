"""`fewclip export`, `freeze` and `embed`: write an encoder, one ONNX file, or images' vectors."""

import atexit
import gc
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Force, Threads, path_option


def export(
    output: Annotated[
        Path, path_option("--output", "-o", name="DIR", meaning="The encoder folder to write.")
    ],
    model: Annotated[
        str, Argument(metavar="MODEL", help="A hub id, a folder, or open_clip's ARCH:WEIGHTS.")
    ] = "google/siglip-base-patch16-224",
    precision: Annotated[str, Option(metavar="NAME", help="int8 for CPUs, fp16 for GPUs, or fp32.")] = "int8",
    fast: Annotated[bool, Option("--fast", help="Merge tokens: quicker, but small defects suffer.")] = False,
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
    output: Annotated[Path, path_option("--output", "-o", name="FILE.onnx", meaning="The file to write.")],
    force: Annotated[bool, Option("--force", help="Replace a file that freeze did not write.")] = False,
    frame: Annotated[
        str | None, Option(metavar="WxH", help="Take only frames of this size.  [default: any]")
    ] = None,
) -> None:
    """Write the tower and the head as one ONNX file, for onnxruntime in any language."""
    from fewclip.export import freeze

    freeze(bundle, output=output, force=force, frame=None if frame is None else re.split("[xX×,]", frame))
    terminal.note(f"saved {output}")


def embed(
    source: options.Source,
    paths: options.Paths,
    output: Annotated[
        Path, options.path_option("--output", "-o", name="FILE.npz", meaning="Gets `vectors` and `paths`.")
    ],
    features: Annotated[
        bool, Option("--features", help="Put the pooled middle features after each vector.")
    ] = False,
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
