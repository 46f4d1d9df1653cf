"""`fewclip explain`."""

from pathlib import Path
from typing import Annotated

from fewclip.cli import options, reports, terminal
from fewclip.cli.options import Bundle, Device, Json, Threads


def explain(
    bundle: Bundle,
    image: Annotated[Path, options.path_argument("IMAGE", "An image file.")],
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Show why an image gets its answer."""
    from fewclip.runtime import Classifier

    explanation = Classifier.load(bundle, device=device, threads=threads).explain(image)
    if as_json:
        terminal.show_json(reports.as_data(explanation))
    else:
        reports.show_explanation(explanation)
