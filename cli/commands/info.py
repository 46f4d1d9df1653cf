"""`fewclip info`."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Json

if TYPE_CHECKING:
    pass


def _fact(value: object) -> str:
    """As it would be typed on the command line."""
    if isinstance(value, dict):
        return " ".join(f"{key}={item}" for key, item in value.items()) or "none"
    if isinstance(value, tuple):
        return ",".join(f"{item:g}" for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)


def info(
    bundle: options.Source,
    as_json: Json = False,
    examples: Annotated[bool, Option("--examples", help="List each example with its id.")] = False,
) -> None:
    """Describe an encoder or a bundle."""
    from fewclip.runtime import Classifier, Encoder
    from fewclip.runtime.classifier import keeper_of
    from fewclip.runtime.opening import is_bundle

    taught = is_bundle(bundle)
    classifier = Classifier.load(bundle, device="cpu") if taught else Classifier(Encoder(bundle, "cpu"))
    fitted = keeper_of(classifier).fitted
    manifest, counts = fitted.towers.manifest, Counter(e.label for e in classifier.examples)
    facts = {
        key: getattr(manifest, key)
        for key in ("source", "revision", "space", "precision", "fast", "slim", "dim")
    }
    if taught:
        facts |= asdict(fitted.state.settings) | {"unlabelled": len(fitted.state.unlabelled)}
    classes = {label: counts[label] for label in classifier.labels}
    if as_json:
        listed = {"examples": list(map(asdict, classifier.examples))} if examples else {}
        terminal.show_json({**facts, "classes": classes, **listed})
        return
    for key, value in facts.items():
        for number, line in enumerate(value if key == "templates" else [_fact(value)]):
            terminal.show(f"{'' if number else key:<11} {line}")
    if classes:
        terminal.show()
        terminal.show_table(("class", "examples"), classes.items())
    if examples:
        terminal.show()
        terminal.show_table(
            ("id", "class", "source"), ((e.id, e.label, e.source) for e in classifier.examples)
        )
