"""The HTTP routes, behind one gate that checks and counts every request."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fewclip.runtime import FewclipError, LiveBundle
from fewclip.serve import actions, guard, openapi, uploads
from fewclip.serve.lanes import Lane
from fewclip.serve.metrics import Metrics

Fail = Callable[[Request, Exception], Response]
_FAILURES = (HTTPException, ClientDisconnect, FewclipError)
_COUNTED = {"POST /predict", "POST /examples", "GET /examples", "DELETE /examples", "GET /info"}
# No other page may frame the OpenAPI page, and borrow a click on its buttons.
_HEADERS = [(b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")]


@dataclass(frozen=True)
class Settings:
    """How a bundle is served."""

    host: str
    token: str | None
    max_body: int  # bytes
    workers: int  # images that are answered at once


def _refusal(error: HTTPException) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def _gated(app: ASGIApp, settings: Settings, metrics: Metrics) -> ASGIApp:
    """A request that is refused here has had none of its body read."""

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        start, headers, route = (
            time.perf_counter(),
            Headers(scope=scope),
            f"{scope['method']} {scope['path']}",
        )

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - start
                metrics.count_request(route if route in _COUNTED else "other", message["status"], seconds)
                message = {**message, "headers": [*message["headers"], *_HEADERS]}
            await send(message)

        try:
            guard.check_request(scope["path"], headers, settings.token, settings.host)
            uploads.check_length(int(headers.get("content-length", 0)), settings.max_body)
        except HTTPException as error:
            await _refusal(error)(scope, receive, send_counted)
        else:
            await app(scope, receive, send_counted)

    return gate


def _failure(say: Callable[[str], None], _: Request, error: Exception) -> Response:
    """Each is answered as {"error": "the problem; the remedy"}."""
    if isinstance(error, HTTPException):
        return _refusal(error)
    if isinstance(error, ClientDisconnect):
        return _refusal(HTTPException(400, "the body is cut short; send it again"))
    say(f"error: {error}")
    return _refusal(HTTPException(500, str(error)))


def _new_api(fail: Fail) -> FastAPI:
    """Without routes."""
    api: FastAPI = FastAPIOffline(
        title="fewclip",
        version=version("fewclip"),
        redoc_url=None,
        static_url=guard.DOCS_FILES,
        telemetry={"auto_configure": False},  # no environment variable may send requests' details elsewhere
        exception_handlers=dict.fromkeys(_FAILURES, fail),
    )
    return api


def _with_short_cut(api: FastAPI, predict: Callable[[Request], Awaitable[Response]], fail: Fail) -> ASGIApp:
    """`POST /predict` skips FastAPI's layers. It needs none, and they take half a millisecond."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["method"], scope["path"]) != ("POST", "/predict"):
            await api(scope, receive, send)
            return
        request = Request({**scope, "app": api}, receive)  # with an app, a bad form raises HTTPException
        try:
            response = await predict(request)
        except _FAILURES as error:
            response = fail(request, error)
        await response(scope, receive, send)

    return app


def build_app(bundle: LiveBundle, settings: Settings, say: Callable[[str], None]) -> ASGIApp:
    """Changes have a lane of their own, so that no answer waits for a disk or for another writer."""
    answering = Lane("predict", settings.workers, settings.max_body)
    changing = Lane("examples", 1, settings.max_body)
    fail = partial(_failure, say)
    api, metrics = _new_api(fail), Metrics(bundle, [answering, changing])

    @api.post("/predict", openapi_extra=openapi.PREDICT)
    async def predict(request: Request) -> Response:
        """Answer one image, with the keys of `fewclip predict --json`. With boxes, the answer is a list."""
        with answering.place() as make_room:
            posted = await uploads.read_posted(request, ["boxes"], settings.max_body, make_room)
            if len(posted.images) > 1:
                raise HTTPException(400, f"the form holds {len(posted.images)} files; send one at a time")
            boxes = uploads.parse_boxes(posted.parameters["boxes"]) if posted.parameters else None
            answers, seconds = await answering.run(partial(actions.predict, bundle, posted.images[0], boxes))
        for answer in answers:
            metrics.count_answer(answer)
        timing = {"Server-Timing": f"predict;dur={1000 * seconds:.2f}"}
        return JSONResponse(answers[0] if boxes is None else answers, headers=timing)

    @api.post("/examples", openapi_extra=openapi.TEACH)
    async def teach(request: Request) -> Response:
        """Learn one or more photos. The answer gives their ids, and comes once they are saved."""
        with changing.place() as make_room:
            posted = await uploads.read_posted(request, ["label"], settings.max_body, make_room)
            work = partial(actions.teach, bundle, posted.images, posted.parameters.get("label"))
            return JSONResponse(await changing.run(work))

    @api.get("/examples")
    def examples(request: Request) -> Response:
        """List each example's id, label and source."""
        uploads.check_names(request.query_params, [])
        return JSONResponse(actions.list_examples(bundle))

    @api.delete("/examples", openapi_extra=openapi.FORGET)
    async def forget(request: Request) -> Response:
        """Remove examples by id, or a whole class. The answer gives the ids that went."""
        uploads.check_names(request.query_params, ["id", "label"])
        ids, labels = request.query_params.getlist("id"), request.query_params.getlist("label")
        if len(labels) + bool(ids) != 1:
            raise HTTPException(400, "it is not clear what to remove; give either ?id= or one ?label=")
        with changing.place():
            work = partial(actions.forget, bundle, ids, labels[0] if labels else None)
            return JSONResponse(await changing.run(work))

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
        return Response(metrics.as_text(), media_type="text/plain; version=0.0.4; charset=utf-8")

    @api.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    if settings.token:
        openapi.require_token(api.openapi())
    return _gated(_with_short_cut(api, predict, fail), settings, metrics)
