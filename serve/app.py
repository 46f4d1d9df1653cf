"""The HTTP routes, behind one gate that checks and counts every request."""

import ipaddress
import re
import time
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from secrets import compare_digest
from typing import Annotated, Any
from urllib.parse import urlsplit

import anyio
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import generate_latest
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fewclip.runtime import FewclipError, LiveBundle
from fewclip.serve import actions, uploads
from fewclip.serve.lanes import Lane
from fewclip.serve.metrics import ServerMetrics
from fewclip.serve.settings import Say, ServerSettings

_FAILURES = (HTTPException, RequestValidationError, ValidationError, ClientDisconnect, FewclipError)
_COUNTED = re.compile("POST /(predict|examples|update)|GET /(examples|info)|DELETE /examples")
# No other page may frame the OpenAPI page, and borrow a click on its buttons.
_HEADERS = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]
#: What tells nothing about the bundle. A health check and a browser's address bar send no token.
_OPEN_PATHS, _DOCS_FILES = ("/", "/health", "/docs", "/openapi.json"), "/docs/files"
_PAUSE = 2.0  # seconds without a byte, after which a refused caller is taken to have stopped sending


def _names_this_machine(host: str, own_name: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _check_request(path: str, headers: Headers, token: str | None, own_name: str) -> None:
    """Raise 401 or 403 unless the request may go on. `own_name` is the address as it was given."""
    host, origin = headers.get("host", own_name), headers.get("origin")
    # A page can point its own name at 127.0.0.1, and is then its own origin. It cannot know a token.
    if token is None and not _names_this_machine(host, own_name):
        raise HTTPException(
            403, f"the Host {host!r:.80} is not this machine; use 127.0.0.1, or serve with --token-file"
        )
    if origin is not None and origin.lower().partition("://")[2] != host.lower():
        raise HTTPException(
            403, f"the request comes from a web page at {origin!r:.80}; send it from a program instead"
        )
    if token is None or path in _OPEN_PATHS or path.startswith(f"{_DOCS_FILES}/"):
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not compare_digest(given.strip().encode("latin-1"), token.encode()):
        raise HTTPException(
            401,
            f"the token is {'wrong' if given else 'missing'}; send the header Authorization: Bearer TOKEN",
            {"WWW-Authenticate": "Bearer"},
        )


def _refusal(error: HTTPException) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


async def _drain(receive: Receive) -> None:
    """Many clients read no answer until they have sent their whole body. Closing on them would hide it."""
    with anyio.move_on_after(uploads.BODY_SECONDS):
        message: Message = {"more_body": True}
        while message.get("more_body"):
            message = {}
            with anyio.move_on_after(_PAUSE):
                message = await receive()


def _gated(app: ASGIApp, settings: ServerSettings, metrics: ServerMetrics) -> ASGIApp:
    """A request that is refused here has none of its body kept."""

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        start, headers = time.perf_counter(), Headers(scope=scope)
        route, is_refused, is_read = f"{scope['method']} {scope['path']}", False, False

        async def receive_noted() -> Message:
            nonlocal is_read
            is_read = not (message := await receive()).get("more_body")
            return message

        async def send_counted(message: Message) -> None:
            nonlocal is_refused
            if message["type"] == "http.response.start":
                seconds, is_refused = time.perf_counter() - start, message["status"] >= 400
                metrics.count_request(
                    route if _COUNTED.fullmatch(route) else "other", message["status"], seconds
                )
                message = {**message, "headers": [*message["headers"], *_HEADERS]}
            elif is_refused and not is_read and not message.get("more_body"):
                await send({**message, "more_body": True})
                await _drain(receive)
                message = {**message, "body": b""}
            await send(message)

        try:
            _check_request(scope["path"], headers, settings.token, settings.host)
        except HTTPException as error:
            await _refusal(error)(scope, receive, send_counted)
        else:
            await app(scope, receive_noted, send_counted)

    return gate


async def _failure(say: Say, _: object, error: Exception) -> Response:
    """Each is answered as {"error": "the problem; the remedy"}."""
    if isinstance(error, RequestValidationError | ValidationError):  # only a name can be wrong
        name = error.errors()[0]["loc"][-1]
        error = HTTPException(400, f"there is no parameter {name!r:.80}; /docs lists them")
    elif isinstance(error, ClientDisconnect):
        error = HTTPException(400, "the body is cut short; send it again")
    elif not isinstance(error, HTTPException):
        say(f"error: {error}")
        error = HTTPException(500, str(error))
    return _refusal(error)


def _only(files: list[Any]) -> Any:
    if len(files) > 1:
        raise HTTPException(400, f"the form holds {len(files)} files; send one at a time")
    return files[0]


def build_app(bundle: LiveBundle, settings: ServerSettings, say: Say) -> ASGIApp:
    """Changes have a lane of their own, so that no answer waits for a disk or for another writer."""
    answering, changing = Lane("predict", settings.workers, settings), Lane("examples", 1, settings)
    metrics = ServerMetrics(bundle, say)
    for lane in (answering, changing):
        metrics.held.labels(lane.name).set_function(partial(len, lane.bodies))
    api: FastAPI = FastAPIOffline(
        title="fewclip",
        version=version("fewclip"),
        redoc_url=None,
        static_url=_DOCS_FILES,
        telemetry={"auto_configure": False},  # no environment variable may send requests' details elsewhere
        exception_handlers=dict.fromkeys(_FAILURES, partial(_failure, say)),
        responses={"4XX": {"description": 'A refusal: `{"error": "the problem; the remedy"}`'}},
    )

    def answer(image: Any, boxes: list[Any] | None) -> Response:
        answers, seconds = actions.predict(bundle, image, boxes)
        metrics.count_answers(image, answers)
        timing = {"Server-Timing": f"predict;dur={1000 * seconds:.2f}"}
        return JSONResponse(answers[0] if boxes is None else answers, headers=timing)

    @api.post("/predict", openapi_extra=uploads.body_of(several=False))
    async def predict(request: Request, query: Annotated[uploads.Asking, Query()]) -> Response:
        """Answer one image, with the keys of `fewclip predict --json`. With boxes, the answer is a list."""
        with answering.place(request) as request:
            images, query = await uploads.read_posted(request, query)
            boxes = None if query.boxes is None else uploads.parse_boxes(query.boxes)
            return await answering.run(partial(answer, _only(images), boxes), images)

    @api.post("/examples", openapi_extra=uploads.body_of(several=True))
    async def teach(request: Request, query: Annotated[uploads.Teaching, Query()]) -> actions.Json:
        """Learn one or more photos. The answer gives their ids, and comes once they are saved."""
        with changing.place(request) as request:
            images, query = await uploads.read_posted(request, query)
            return await changing.run(partial(actions.teach, bundle, images, query), images)

    @api.get("/examples")
    def examples(_: Annotated[uploads.Parameters, Query()]) -> Response:
        """List the examples, as `fewclip info --examples --json` does."""
        return JSONResponse([asdict(example) for example in bundle.current().examples])

    @api.delete("/examples")
    async def forget(request: Request, query: Annotated[uploads.Forgetting, Query()]) -> actions.Json:
        """Remove examples by id, or a whole class. The answer gives the ids that went."""
        if len(query.label) + bool(query.id) != 1:
            raise HTTPException(400, "it is not clear what to remove; give either ?id= or one ?label=")
        with changing.place(request):
            return await changing.run(partial(actions.forget, bundle, query.id, *query.label))

    @api.post("/update", openapi_extra=uploads.body_of(several=False))
    async def update(request: Request, query: Annotated[uploads.Parameters, Query()]) -> actions.Json:
        """Become a newer bundle, from its state-*.safetensors file, and keep the changes made here."""
        with changing.place(request) as request:
            files, _ = await uploads.read_posted(request, query)
            return await changing.run(partial(actions.update, bundle, _only(files)))

    @api.get("/info")
    def info() -> dict[str, Any]:
        """Describe the bundle, as `fewclip info --json` does."""
        return bundle.info()

    @api.get("/health")
    async def health() -> dict[str, str]:
        """Say that the bundle is loaded and the server is up, however busy. It needs no token."""
        return {"status": "ok"}

    @api.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        """Requests, times, answers and memory, in Prometheus's text format."""
        return Response(
            generate_latest(metrics.registry), media_type="text/plain; version=0.0.4; charset=utf-8"
        )

    @api.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    if settings.token:  # give the page its Authorize button
        schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        api.openapi().update(
            components=api.openapi().get("components", {}) | schemes, security=[{"token": []}]
        )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        """`POST /predict` skips FastAPI's layers. It needs none, and they take most of a millisecond."""
        if (scope["method"], scope["path"]) != ("POST", "/predict"):
            return await api(scope, receive, send)
        request = Request({**scope, "app": api}, receive)  # with an app, a bad form raises HTTPException
        try:
            response = await predict(request, uploads.Asking(boxes=None))
        except _FAILURES as error:
            response = await _failure(say, request, error)
        return await response(scope, receive, send)

    return _gated(app, settings, metrics)
