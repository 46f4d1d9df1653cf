"""What the OpenAPI page says of the bodies and parameters that the routes read for themselves."""

from typing import Any

_FILE = {"type": "string", "format": "binary"}
_ERRORS = {
    400: "A bad image or parameter",
    401: "The token is missing or wrong",
    403: "It came from another web page",
    404: "There is no such example or class",
    409: "The bundle has been taught nothing",
    413: "The body is past `--max-body`",
    503: "Too many requests are waiting",
}


def _operation(parameters: dict[str, str], errors: list[int], image: object = None) -> dict[str, Any]:
    error = {"application/json": {"schema": {"type": "object", "properties": {"error": {"type": "string"}}}}}
    operation: dict[str, Any] = {
        "parameters": [
            {"name": name, "in": "query", "description": meaning, "schema": {"type": "string"}}
            for name, meaning in parameters.items()
        ],
        "responses": {str(s): {"description": _ERRORS[s], "content": error} for s in (401, 403, *errors)},
    }
    if image:
        form = {"type": "object", "properties": {"image": image}, "required": ["image"]}
        content = {"multipart/form-data": {"schema": form}, "application/octet-stream": {"schema": _FILE}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


PREDICT = _operation(
    {"boxes": "A JSON list of `[x, y, width, height]`, in fractions of the frame."},
    [400, 409, 413, 503],
    _FILE,
)
TEACH = _operation(
    {"label": "The photos' class, which may be new. For an inspector, `good` (the default) or a defect."},
    [400, 413, 503],
    {"type": "array", "items": _FILE},
)
FORGET = _operation(
    {"id": "An example's id. It may be repeated.", "label": "A class, with all its examples."},
    [400, 404, 503],
)


def require_token(schema: dict[str, Any]) -> None:
    """Give the page its Authorize button."""
    schema.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
