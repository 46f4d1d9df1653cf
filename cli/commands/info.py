"""`fewclip info` and `doctor`: describe a folder, and check a device."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Json, Threads


def _fact(value: object) -> str:
    """As it would be typed on the command line."""
    if isinstance(value, dict):
        return (
            " ".join(
                f"{key}={_fact(item) if isinstance(item, tuple) else item}" for key, item in value.items()
            )
            or "none"
        )
    if isinstance(value, tuple):
        return ",".join(f"{item:.10g}" for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else str(value)


def info(
    bundle: options.Source,
    as_json: Json = False,
    examples: Annotated[bool, Option("--examples", help="List each example with its id.")] = False,
) -> None:
    """Describe an encoder or a bundle."""
    from fewclip.runtime import Encoder, load
    from fewclip.runtime.kinds import is_bundle

    model = load(bundle, device="cpu") if is_bundle(bundle) else None
    facts, taught = (model or Encoder(bundle, "cpu")).describe(), model.examples if model else []
    if as_json:
        terminal.show_json(facts | ({"examples": list(map(asdict, taught))} if examples else {}))
        return
    classes = facts.pop("classes")
    for key, value in facts.items():
        for number, line in enumerate(value if key == "templates" else [_fact(value)]):
            terminal.show(f"{'' if number else key:<11} {line}")
    if classes:
        terminal.show()
        terminal.show_table(("class", "examples"), classes.items())
    if examples:
        terminal.show()
        terminal.show_table(("id", "class", "source"), ((e.id, e.label, e.source) for e in taught))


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
