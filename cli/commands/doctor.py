"""`fewclip doctor`."""

from pathlib import Path
from typing import Annotated

from typer import Exit

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Threads


def doctor(
    bundle: Annotated[
        Path | None, options.path_argument("[BUNDLE]", "A bundle or an encoder, to check and to time.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Check this device, its libraries and a bundle, and say how to mend each fault."""
    from fewclip.runtime.tools.doctor import diagnose

    failed = False
    for finding in diagnose(bundle, device, threads):
        failed |= finding.fault
        verdict = "FAULT" if finding.fault else "note" if finding.remedy else "ok"
        terminal.show(f"{verdict:<6}{finding.subject:<17}{finding.detail}")
        if finding.remedy:
            terminal.show(f"{'':<6}{'remedy':<17}{finding.remedy}")
    raise Exit(int(failed))
