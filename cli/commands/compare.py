"""`fewclip compare`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Json, Threads

if TYPE_CHECKING:
    from fewclip.runtime.tools.compare import Choice


def _as_data(choice: "Choice", pick: "Choice") -> dict[str, Any]:
    return {
        "encoder": str(choice.encoder),
        "depth": choice.depth,
        "accuracy": choice.estimate.accuracy,
        "low": choice.estimate.low,
        "high": choice.estimate.high,
        "milliseconds": choice.milliseconds,
        "megabytes": choice.megabytes,
        "picked": choice is pick,
    }


def _as_row(choice: "Choice", pick: "Choice") -> tuple[object, ...]:
    estimate = choice.estimate
    return (
        "*" * (choice is pick),
        choice.encoder,
        choice.depth if choice.is_cut else "whole",
        f"{estimate.accuracy:.1%}",
        f"{estimate.low:.0%} to {estimate.high:.0%}",
        f"{choice.milliseconds:.1f} ms",
        f"{choice.megabytes:.1f} MB",
    )


def compare(
    photos: Annotated[Path, options.path_argument("PHOTOS", "A folder of class folders, as for `fit`.")],
    encoders: Annotated[list[Path], options.path_argument("ENCODER", "Folders that `fewclip export` wrote.")],
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Find the quickest encoder and depth that is as good as the best on your photos."""
    from fewclip.runtime.tools import compare

    with terminal.progress_bars() as progress:
        choices, pick = compare.compare(photos, encoders, device, threads, progress)
    paths = [f"./{path}" if str(path).startswith("-") else str(path) for path in (pick.encoder, photos)]
    command = shlex.join(
        ["fewclip", "fit", *paths, "-o", "bundle", *["--depth", str(pick.depth)] * pick.is_cut]
    )
    if as_json:
        terminal.show_json({"choices": [_as_data(choice, pick) for choice in choices], "command": command})
        return
    header = ("", "encoder", "depth", "accuracy", "95% interval", "time", "slim size")
    terminal.show_table(header, (_as_row(choice, pick) for choice in choices))
    terminal.show()
    terminal.show("* is the quickest that is as good as the best. To use it:")
    terminal.show(f"  {command}")
