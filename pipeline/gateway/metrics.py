"""Prometheus metrics. No label holds text from a client or a model."""

import os

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from pipeline.gateway.reporting import Report

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where workers keep their counts, so that any of them can report all

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    content_type = CONTENT_TYPE_LATEST

    def __init__(self) -> None:
        own = self._registry = CollectorRegistry()
        self._requests = Counter(
            "unbraid_requests", "Requests that have ended. A stream that failed has its error's status.",
            ["route", "status"], registry=own,
        )  # fmt: skip
        self._seconds = Histogram(
            "unbraid_request_seconds", "From a request to the end of its reply.", ["route"],
            buckets=_SECONDS, registry=own,
        )  # fmt: skip
        self.open = Gauge("unbraid_open_replies", "Replies in progress.", multiprocess_mode="livesum", registry=own)
        self._notes = Counter("unbraid_notes", "Repairs, and calls that were not returned.", ["kind"], registry=own)

    def count(self, report: Report, route: str, seconds: float) -> None:
        self._requests.labels(route, report.status).inc()
        self._seconds.labels(route).observe(seconds)
        for kind in report.notes:
            self._notes.labels(kind).inc()

    def exposition(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
