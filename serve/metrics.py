"""What `/metrics` tells Prometheus, and the drift of the images that are posted."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from fewclip.runtime import LiveBundle, open_image
from fewclip.runtime.views.exposure import light_and_sharpness
from fewclip.serve.drift import CAUSES, LEAST_SIZE, Drift, parts_of
from fewclip.serve.lanes import Lane

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_MEASURED = 4  # one image in so many is decoded again for its exposure, and each one after an odd one


class Metrics:
    """One server's counters. No label's value is a caller's free text, so they cannot grow without end."""

    def __init__(self, bundle: LiveBundle, lanes: Iterable[Lane], say: Callable[[str], None]) -> None:
        self._bundle, self._say, self._drift, self._lock, self._skips = (
            bundle,
            say,
            Drift(),
            threading.Lock(),
            0,
        )
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "fewclip_requests", "Requests that were answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "fewclip_request_seconds",
            "From a successful request's headers to its answer.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._answers = Counter(
            "fewclip_answers", "Answers by label or verdict.", ["answer", "unknown"], registry=registry
        )
        examples = Gauge("fewclip_examples", "Examples in the bundle.", registry=registry)
        examples.set_function(lambda: len(bundle.current().examples))
        held = Gauge("fewclip_requests_held", "Requests waiting or running.", ["lane"], registry=registry)
        for lane in lanes:
            held.labels(lane.name).set_function(partial(getattr, lane, "requests"))
        drift = Gauge(
            "fewclip_drift", "1 while the images are unlike the examples.", ["cause"], registry=registry
        )
        for cause in CAUSES:
            drift.labels(cause).set_function(partial(self._drift.causes.__contains__, cause))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status < 400:  # refusals are quick, and would make an overloaded server look fast
            self._seconds.labels(route).observe(seconds)

    def count_answers(self, image: bytes, answers: Iterable[Mapping[str, Any]]) -> None:
        """On a lane's thread. A verdict counts once, and labels once for each region."""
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
                for part in [answer] if "verdict" in answer else parts_of(answer):
                    outcome = part.get("verdict") or part.get("label") or "objects"
                    self._answers.labels(outcome, str(bool(part.get("unknown"))).lower()).inc()
            if message := self._drift.news():
                self._say(message)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)
