"""`fewclip embed`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Threads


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
