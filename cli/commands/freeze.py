"""The command that writes a bundle as one file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.cli import terminal
from fewclip.cli.options import Bundle, path_option


def freeze(
    bundle: Bundle,
    output: Annotated[Path, path_option("--output", "-o", name="FILE.onnx", meaning="The file to write.")],
    force: Annotated[bool, Option("--force", help="Replace a file that freeze did not write.")] = False,
) -> None:
    """Write the tower and the head as one ONNX file, for onnxruntime in any language."""
    from fewclip.export import freeze

    freeze(bundle, output=output, force=force)
    terminal.note(f"saved {output}")
