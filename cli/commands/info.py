"""`fewclip info`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Json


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
    from fewclip.runtime.opening import is_bundle
    from fewclip.runtime.tools.describing import describe

    model = load(bundle, device="cpu") if is_bundle(bundle) else None
    facts, taught = describe(model or Encoder(bundle, "cpu")), model.examples if model else []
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
