"""Writes to an engine in slices short enough for queries to get their turn."""

import time
from collections.abc import Sequence

from streamrec.catalog import CatalogEvent
from streamrec.engine import Recommender
from streamrec.events import Batch

_SLICE_SECONDS = 0.010
# Below this a slice's fixed cost rules, and smaller ones would only lose throughput.
_MIN_EVENTS = 16
_CATALOG_EVENTS = 500


class Pacer:
    """Learns how many events take about 10 ms. That varies with the statistics in use."""

    def __init__(self) -> None:
        self._events = 256

    def apply(self, engine: Recommender, batch: Batch) -> None:
        start = 0
        while start < len(batch):
            end = start + self._events
            part = batch if end - start >= len(batch) else batch.take(slice(start, end))
            began = time.perf_counter()
            engine.apply(part)
            ratio = _SLICE_SECONDS / max(time.perf_counter() - began, 1e-6)
            if len(part) == self._events or ratio < 1:
                self._events = max(_MIN_EVENTS, int(self._events * min(max(ratio, 0.5), 1.5)))
            start = end

    def apply_catalog(self, engine: Recommender, events: Sequence[CatalogEvent]) -> None:
        for start in range(0, len(events), _CATALOG_EVENTS):
            engine.apply_catalog(events[start : start + _CATALOG_EVENTS])
