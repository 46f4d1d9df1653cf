"""`fewclip export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewclip.cli import terminal
from fewclip.cli.options import Force, path_option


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

    export(model, output=output, precision=precision, fast=fast, force=force, say=terminal.note)
    terminal.note(f"saved {output}")
