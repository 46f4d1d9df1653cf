"""The Jinja settings of the HTML reports."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def templates_in(folder: Path) -> Environment:
    """Every value is escaped, and a missing one is an error."""
    templates = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["share"] = lambda value: "–" if value is None else f"{value:.1%}"
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    return templates
