"""Read a request's images and parameters. Nothing that a caller sends is ever taken as a path or a URL."""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import anyio
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

BODY_SECONDS = 60.0  # a stalled upload holds its place, and delays SIGTERM, for this long
MAX_BOXES = 300  # the most that the usual detectors give; each costs a pass of the tower
_MAX_FILES = 1000
_MAX_NAME = 255


class Upload(bytes):
    """A file's content. The runtime calls it by its `name` in errors, and as an example's source."""

    name: str

    def __new__(cls, content: bytes, name: str) -> "Upload":
        upload = super().__new__(cls, content)
        upload.name = name[-_MAX_NAME:]
        return upload


@dataclass(frozen=True)
class Posted:
    """What came with a POST."""

    images: list[Upload]
    parameters: dict[str, str]  # from the query and from the form


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    """A mistyped parameter must not be passed over."""
    for name in names:
        if name not in known:
            takes = " and ".join(known) or "none"
            raise HTTPException(400, f"there is no parameter {name!r:.80}; this takes {takes}")


def single_values(pairs: Iterable[tuple[str, str]], known: Collection[str]) -> dict[str, str]:
    """The parameters, of which each must be known and have one value."""
    values: dict[str, str] = {}
    for name, value in pairs:
        check_names([name], known)
        if values.setdefault(name, value) != value:
            raise HTTPException(400, f"{name} is given twice; give it once")
        if "\ufffd" in value:  # what is left of a byte that is not UTF-8
            raise HTTPException(400, f"{name} is not UTF-8; percent-encode it in UTF-8")
    return values


def check_length(length: int, max_body: int) -> None:
    """Raise 413 for a body past the limit."""
    if length > max_body:
        raise HTTPException(
            413, f"the body is past the limit of {max_body:,} bytes; shrink the image, or raise --max-body"
        )


def _counted(request: Request, max_body: int, make_room: Callable[[int], None]) -> Request:
    """The same request, with limits on a body that comes in chunks and states no length."""
    length = 0

    async def receive() -> Message:
        nonlocal length
        message = await request.receive()
        length += len(message.get("body", b""))
        check_length(length, max_body)
        make_room(length)
        return message

    return Request(request.scope, receive)


async def _read_form(request: Request) -> tuple[list[Upload], list[tuple[str, str]]]:
    images, fields = [], []
    async with request.form(max_files=_MAX_FILES) as form:
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                images.append(Upload(await value.read(), value.filename or f"<{name}>"))
            elif value:  # a page sends the fields that were left empty, too
                fields.append((name, value))
    return images, fields


async def read_posted(
    request: Request, known: Collection[str], max_body: int, make_room: Callable[[int], None]
) -> Posted:
    """The files of a multipart form, or else the body itself, whichever type it claims to have."""
    make_room(int(request.headers.get("content-length", 0)))
    request, pairs = _counted(request, max_body, make_room), request.query_params.multi_items()
    try:
        with anyio.fail_after(BODY_SECONDS):
            if request.headers.get("content-type", "").startswith("multipart/form-data"):
                images, fields = await _read_form(request)
                pairs += fields
            else:
                body = await request.body()
                images = [Upload(body, "<body>")] if body else []
    except TimeoutError:
        raise HTTPException(408, f"the body took over {BODY_SECONDS:g} s to arrive; send it again") from None
    if not images:
        raise HTTPException(
            400,
            "the request holds no image; send the file itself, as with curl --data-binary @photo.jpg "
            "or curl -F image=@photo.jpg",
        )
    return Posted(images, single_values(pairs, known))


def parse_boxes(text: str) -> list[Any]:
    """A JSON list of boxes. The runtime checks that each lies in the frame."""
    try:
        boxes = json.loads(text)
    except (ValueError, RecursionError):
        boxes = None
    if not isinstance(boxes, list) or not all(isinstance(box, list) for box in boxes):
        raise HTTPException(
            400,
            f"boxes is {text!r:.80}; give a JSON list of [x, y, width, height] in fractions of the frame, "
            "as in [[0.1, 0.2, 0.5, 0.5]]",
        )
    if len(boxes) > MAX_BOXES:
        raise HTTPException(400, f"{len(boxes):,} boxes are past the limit of {MAX_BOXES}; send fewer")
    return boxes
