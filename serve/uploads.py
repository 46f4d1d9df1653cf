"""Read a request's images and parameters. Nothing that a caller sends is ever taken as a path or a URL."""

from typing import Annotated, Any, TypeVar

import anyio
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fewclip.runtime.images.image import NamedBytes

BODY_SECONDS = 60.0  # a stalled upload holds its place, and delays SIGTERM, for this long
MAX_BOXES = 300  # the most that the usual detectors give; each costs a pass of the tower
_MAX_FILES = 1000
_MAX_NAME = 255
_FILE = {"type": "string", "format": "binary"}
_BOX = "[x, y, width, height] in fractions of the frame"


class Parameters(BaseModel, extra="forbid"):
    """A route's query. A mistyped parameter must not be passed over."""


class Asking(Parameters):
    boxes: str | None = Field(None, description=f"A JSON list of up to {MAX_BOXES} {_BOX}.")


class Teaching(Parameters):
    label: str | None = Field(None, description="The photos' class. An inspector's default is `good`.")
    region: str | None = Field(None, description="The region that shows it, in a bundle that has regions.")
    boxes: str | None = Field(None, description='For a detector: a JSON list of {"label": ..., "box": ...}.')


class Forgetting(Parameters):
    id: list[str] = Field([], description="An example's id. It may be repeated.")
    label: list[str] = Field([], description="A class, with all its examples.")


class _Object(BaseModel):
    label: str
    box: list[float]


P = TypeVar("P", bound=Parameters)
_BOXES = TypeAdapter[Any](Annotated[list[list[float]], Field(max_length=MAX_BOXES)])
_OBJECTS = TypeAdapter(list[_Object])


def body_of(several: bool) -> dict[str, Any]:
    """What the OpenAPI page says of a body that `read_posted` reads."""
    form = {
        "type": "object",
        "properties": {"image": {"type": "array", "items": _FILE} if several else _FILE},
    }
    content = {"multipart/form-data": {"schema": form}, "application/octet-stream": {"schema": _FILE}}
    return {"requestBody": {"required": True, "content": content}}


async def read_posted(request: Request, query: P) -> tuple[list[NamedBytes], P]:
    """The files of a multipart form, or else the body itself, and the query with the form's fields added."""
    pairs, files = request.query_params.multi_items(), []
    try:
        with anyio.fail_after(BODY_SECONDS):
            if request.headers.get("content-type", "").startswith("multipart/form-data"):
                async with request.form(max_files=_MAX_FILES) as form:
                    for name, value in form.multi_items():
                        if isinstance(value, UploadFile):
                            name = (value.filename or f"<{name}>")[-_MAX_NAME:]
                            files.append(NamedBytes(await value.read(), name))
                        elif value:  # a page sends the fields that were left empty, too
                            pairs.append((name, value))
            elif body := await request.body():
                files.append(NamedBytes(body, "<body>"))
    except TimeoutError:
        raise HTTPException(408, f"the body took over {BODY_SECONDS:g} s to arrive; send it again") from None
    if not files:
        raise HTTPException(
            400,
            "the request holds no image; send the file itself, as with curl --data-binary @photo.jpg "
            "or curl -F image=@photo.jpg",
        )
    for name, text in pairs:
        if dict(pairs)[name] != text:
            raise HTTPException(400, f"{name:.80} is given twice; give it once")
        if "\ufffd" in text:  # what is left of a byte that is not UTF-8
            raise HTTPException(400, f"{name:.80} is not UTF-8; percent-encode it in UTF-8")
    return files, query.model_validate(dict(pairs))


def _parsed(adapter: TypeAdapter[Any], text: str, wanted: str) -> list[Any]:
    try:
        return list(adapter.validate_json(text))
    except ValidationError:
        raise HTTPException(400, f"boxes is {text!r:.80}; give a JSON list of {wanted}") from None


def parse_boxes(text: str) -> list[list[float]]:
    """The runtime checks that each lies in the frame."""
    return _parsed(_BOXES, text, f"{_BOX}, as in [[0.1, 0.2, 0.5, 0.5]], within the limit of {MAX_BOXES}")


def parse_objects(text: str) -> list[tuple[str, list[float]]]:
    """As an answer lists its `objects`, so that corrected ones can be sent back."""
    return [
        (found.label, found.box) for found in _parsed(_OBJECTS, text, f'{{"label": "nut", "box": {_BOX}}}')
    ]
