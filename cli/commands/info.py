"""`fewclip info` and `doctor`: describe a folder or a labelled set, and check a device."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Exit

from fewclip.cli import terminal
from fewclip.cli.options import Device, Json, Threads, path_argument, path_option, switch


def _fact(value: object) -> str:
    """As it would be typed on the command line."""
    if isinstance(value, dict):
        pairs = (f"{key}={_fact(item) if isinstance(item, tuple) else item}" for key, item in value.items())
        return " ".join(pairs) or "none"
    if isinstance(value, tuple):
        return ",".join(f"{item:.10g}" for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else str(value)


def _show_facts(facts: dict[str, Any], lists: Collection[str]) -> None:
    """Each of `lists` gets a line for each of its items."""
    for key, value in facts.items():
        for number, line in enumerate(value if key in lists else [_fact(value)]):
            terminal.show(f"{'' if number else key:<11} {line}")


def _describe_set(path: Path, as_json: bool, page: Path | None) -> None:
    from fewclip.runtime.tools.set_summary import SetSummary

    summary = SetSummary(path)
    if page:
        terminal.save_text(page, summary.html())
    if as_json:
        terminal.show_json(summary.as_json())
        return
    _show_facts(summary.facts(), ("splits", "notes"))
    terminal.show()
    terminal.show_table(*summary.table())


def info(
    path: Annotated[Path, path_argument("PATH", "An encoder, a bundle or a labelled set.")],
    as_json: Json = False,
    examples: Annotated[bool, switch("--examples", "List each example of a bundle, with its id.")] = False,
    page: Annotated[Path | None, path_option("FILE.html", "Draw a set's labels here.", "--report")] = None,
) -> None:
    """Describe an encoder or a bundle, or show how a labelled set is read."""
    from fewclip.runtime import Encoder, load
    from fewclip.runtime.kinds import is_bundle
    from fewclip.runtime.tools.set_summary import is_set

    if is_set(path):
        if examples:
            raise BadParameter("it is for a bundle; --report shows a set's", param_hint="--examples")
        _describe_set(path, as_json, page)
        return
    if page:
        raise BadParameter("it is for a labelled set; `evaluate` reports on a bundle", param_hint="--report")
    model = load(path, device="cpu") if is_bundle(path) else None
    facts, taught = (model or Encoder(path, "cpu")).describe(), model.examples if model else []
    if as_json:
        terminal.show_json(facts | ({"examples": list(map(asdict, taught))} if examples else {}))
        return
    classes = facts.pop("classes")
    _show_facts(facts, ("templates",))
    if classes:
        terminal.show()
        terminal.show_table(("class", "examples"), classes.items())
    if examples:
        terminal.show()
        terminal.show_table(("id", "class", "source"), ((e.id, e.label, e.source) for e in taught))


def doctor(
    bundle: Annotated[Path | None, path_argument("[BUNDLE]", "A bundle or an encoder, to try.")] = None,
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
