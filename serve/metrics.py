"""What `/metrics` tells Prometheus."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from fewclip.runtime import LiveBundle
from fewclip.serve.lanes import Lane

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """One server's counters. No label's value is a caller's free text, so they cannot grow without end."""

    def __init__(self, bundle: LiveBundle, lanes: Iterable[Lane]) -> None:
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

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status < 400:  # refusals are quick, and would make an overloaded server look fast
            self._seconds.labels(route).observe(seconds)

    def count_answer(self, answer: Mapping[str, Any]) -> None:
        unknown = "true" if answer.get("unknown") else "false"
        self._answers.labels(answer.get("verdict") or answer["label"], unknown).inc()

    def as_text(self) -> bytes:
        return generate_latest(self._registry)
