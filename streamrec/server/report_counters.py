"""The report's figures as Prometheus counters, which `routes` refreshes in the background."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from streamrec.engine import Recommender

REFRESH_SECONDS = 30.0
MAX_SERIES = 200
"""Any producer can make up ids, and each new name would be a series for ever."""
_FIGURES = "impressions", "clicks", "purchases", "revenue"


class ReportCounters(Collector):
    """A counter never falls, though a refund, a `forget` or a day's passing lowers the report."""

    def __init__(self) -> None:
        self._due = 0.0
        self._days: dict[tuple[str, str], dict[str, list[float]]] = {}
        """By experiment and pipeline, the highest figures that each day has had."""

    def take_turn(self) -> bool:
        """Whether the caller is to `refresh` now."""
        if is_due := time.monotonic() >= self._due:
            self._due = time.monotonic() + REFRESH_SECONDS
        return is_due

    def refresh(self, engine: Recommender) -> None:
        whole, highest = engine.report(), {key: dict(days) for key, days in self._days.items()}
        running = (name for name in whole.experiments if name in engine.experiments)
        for report in (whole, *map(engine.report, running)):
            for variant in report.variants:
                key = report.experiment or "", variant.pipeline
                if key not in highest and len(highest) >= MAX_SERIES:
                    continue
                days = highest.setdefault(key, {})
                for day in variant.days:
                    now = [getattr(day, name) for name in _FIGURES]
                    days[day.date] = list(map(max, now, days.get(day.date, now)))
        self._days = highest  # whole, as another thread may be collecting

    def collect(self) -> Iterator[Metric]:
        for place, name in enumerate(_FIGURES):
            meaning = f"The {name} that lists have led to."
            pipelines = CounterMetricFamily(f"streamrec_{name}", meaning, labels=["pipeline"])
            variants = CounterMetricFamily(
                f"streamrec_experiment_{name}", meaning, labels=["experiment", "pipeline"]
            )
            for (experiment, pipeline), days in self._days.items():
                total = sum(figures[place] for figures in days.values())
                if experiment:
                    variants.add_metric([experiment, pipeline], total)
                else:
                    pipelines.add_metric([pipeline], total)
            yield from (pipelines, variants)
