"""What `/metrics` tells Prometheus. No label's value is a caller's free text, so none grows without end."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    start_http_server,
)

from fewclip.runtime import LiveBundle, open_image
from fewclip.runtime.views.exposure import light_and_sharpness
from fewclip.serve.changes import Record
from fewclip.serve.drift import CAUSES, LEAST_SIZE, Drift, parts_of
from fewclip.serve.settings import Say, cannot_serve
from fewclip.serve.watch import Outlet, Trigger, Watch

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_MEASURED = 4  # one image in so many is decoded again for its exposure, and each one after an odd one


class _Metrics:
    """What both commands tell. `by` names the labels that set several sources apart."""

    def __init__(self, bundle: LiveBundle, *by: str) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.counter = partial(Counter, registry=self.registry)
        self.gauge = partial(Gauge, registry=self.registry)
        examples = self.gauge("fewclip_examples", "Examples in the bundle.")
        examples.set_function(lambda: len(bundle.current().examples))
        self._answers = self.counter("fewclip_answers", "By label or verdict.", [*by, "answer", "unknown"])
        self._alarms = self.gauge("fewclip_drift", "1 while images are unlike the examples.", [*by, "cause"])

    def follow(self, drift: Drift, *source: str) -> None:
        for cause in CAUSES:
            self._alarms.labels(*source, cause).set_function(partial(drift.causes.__contains__, cause))

    def count(self, answer: Record, *source: str) -> None:
        """A verdict counts once, and labels once for each region."""
        for part in [answer] if "verdict" in answer else parts_of(answer):
            outcome = "error" if "error" in part else part.get("verdict") or part.get("label") or "objects"
            self._answers.labels(*source, outcome, str(bool(part.get("unknown"))).lower()).inc()


class ServerMetrics(_Metrics):
    """With the requests, and the drift of the images that are posted."""

    def __init__(self, bundle: LiveBundle, say: Say) -> None:
        super().__init__(bundle)
        self._bundle, self._say, self._lock = bundle, say, threading.Lock()
        self._drift, self._skips = Drift(), 0
        self.follow(self._drift)
        self.held = self.gauge("fewclip_requests_held", "Requests waiting or running.", ["lane"])
        self._requests = self.counter("fewclip_requests", "Requests that were answered.", ["route", "status"])
        meaning = "From a successful request's headers to its answer."
        self._seconds = Histogram(
            "fewclip_request_seconds", meaning, ["route"], buckets=_SECONDS, registry=self.registry
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status < 400:  # refusals are quick, and would make an overloaded server look fast
            self._seconds.labels(route).observe(seconds)

    def count_answers(self, image: bytes, answers: Iterable[Record]) -> None:
        """On a lane's thread."""
        with self._lock:
            self._drift.follow(self._bundle.current())
            self._skips -= 1
        is_due = self._skips <= 0
        exposure = light_and_sharpness(open_image(image, self._drift.range, LEAST_SIZE)) if is_due else None
        with self._lock:
            if exposure:
                self._skips = 0 if self._drift.see(exposure) else _MEASURED
            for answer in answers:
                self._drift.hear(answer)
                self.count(answer)
            if message := self._drift.news():
                self._say(message)


class _Counted(Outlet):
    def __init__(self, metrics: _Metrics, name: str, available: Gauge) -> None:
        self._metrics, self._name, self._available = metrics, name, available.labels(name)

    def on_available(self, available: bool) -> None:
        self._available.set(available)

    def on_answer(self, record: Record, trigger: Trigger | None) -> None:
        self._metrics.count(record, self._name)


@contextmanager
def serving_metrics(address: tuple[str, int], watches: Sequence[Watch]) -> Iterator[None]:
    """Each source's answers and drift, and whether it works."""
    metrics = _Metrics(watches[0].bundle, "source")
    available = metrics.gauge("fewclip_available", "1 while the camera or folder works.", ["source"])
    for watch in watches:
        metrics.follow(watch.drift, watch.name)
        watch.outlets.append(_Counted(metrics, watch.name, available))
    try:
        server, _ = start_http_server(address[1], address[0], metrics.registry)
    except (OSError, UnicodeError):
        raise cannot_serve("metrics", address) from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
