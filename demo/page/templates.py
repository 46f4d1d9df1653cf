"""Fill the HTML templates. Jinja escapes every name."""

import io
from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def data_address(picture: Any) -> str:
    """For an `<img>`, from a JPEG's bytes or a PIL image."""
    if isinstance(picture, bytes):
        return f"data:image/jpeg;base64,{b64encode(picture).decode()}"
    picture.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["share"] = "{:.0%}".format
_templates.filters["address"] = data_address
_templates.filters["counted"] = lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}"


def render(template: str, **values: Any) -> str:
    return _templates.get_template(f"{template}.html").render(values)
