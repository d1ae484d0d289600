"""The Prometheus metrics: `app` records each request, and `routes` serves `/metrics`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamrec.api.status import Status
from streamrec.server.report_counters import ReportCounters
from streamrec.worker.loop import Follower

_BUCKETS = 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30
_ERRORS = 400, 401, 403, 413, 415, 500, 503


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector("streamrec", registry=self._registry)
        self.report = ReportCounters()
        self._durations = Histogram(
            "streamrec_http_request_duration_seconds",
            "How long requests took, waits included.",
            ["route", "status"],
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def expect(self, routes: Iterable[str]) -> None:
        """Start the series of these routes' errors at 0, or `increase` would miss the first."""
        for route in routes:
            for status in _ERRORS:
                self._durations.labels(route, status)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._durations.labels(route, status).observe(seconds)

    def render(self, status: Status, worker: Follower, with_report: bool) -> bytes:
        text = generate_latest(_State(status, worker)) + generate_latest(self._registry)
        return text + generate_latest(self.report) if with_report else text


@dataclass
class _State(Collector):
    status: Status
    worker: Follower

    def collect(self) -> Iterator[Metric]:
        status, worker, reached = self.status, self.worker, self.status.entries is not None
        yield CounterMetricFamily("streamrec_events", "Events applied.", worker.events)
        yield CounterMetricFamily("streamrec_rejections", "Events set aside.", worker.rejections)
        for name, meaning, value in [
            ("ready", "1 from the first catch-up on.", worker.ready.is_set()),
            ("stale", "1 while answers may miss events.", status.stale),
            ("log_up", "1 while the log can be reached.", reached),
            ("problems", "Problems that need an operator now.", len(status.problems)),
            ("shards_down", "Shards that cannot answer.", len(worker.absences())),
            ("warnings", "Warnings in the status.", len(status.warnings)),
            ("snapshot_failed", "1 if the latest snapshot failed.", bool(worker.warnings())),
            ("lag_entries", "Entries of the log that are not applied yet.", status.lag),
            ("log_entries", "Entries that the log holds.", status.entries),
            (
                "rejected_events",
                "Set aside and not dealt with.",
                status.rejected if reached else None,
            ),
            ("ratings", "Ratings, likes and implicit feedback held.", status.ratings),
            ("outliers", "Ratings outside the inferred scale.", status.outliers),
            ("users", "Users with ratings.", status.users),
            ("items", "Items with ratings.", status.items),
            ("memory_used_bytes", "Statistics and neighbour lists.", status.memory_used),
            ("memory_budget_bytes", "The memory setting.", status.memory),
            ("snapshot_age_seconds", "The age of the newest snapshot.", status.snapshot_age),
        ]:
            if value is not None:
                yield GaugeMetricFamily(f"streamrec_{name}", meaning, value)
        ages = GaugeMetricFamily("streamrec_fit_age_seconds", "A fit's age.", labels=["model"])
        failed = GaugeMetricFamily(
            "streamrec_fit_failed", "1 if the last fit failed.", labels=["model"]
        )
        for fit in (each for each in status.models if each.configured):
            failed.add_metric([fit.model], bool(fit.error))
            if fit.age is not None:
                ages.add_metric([fit.model], fit.age)
        yield from (ages, failed)
