"""Writes to an engine in slices short enough for queries to get their turn."""

import time
from collections.abc import Callable, Sequence

from streamrec.catalog import CatalogEvent
from streamrec.engine import Recommender
from streamrec.events import Batch

_SLICE_SECONDS = 0.010
_LONG_SLICE_SECONDS = 0.250
# Below this a slice's fixed cost rules, and smaller ones would only lose throughput.
_MIN_EVENTS = 16
_CATALOG_EVENTS = 500


class Pacer:
    """Learns how many events take about 10 ms. That varies with the statistics in use.

    Events cost less in bulk, so slices are longer while `in_haste()`: when short ones would only
    delay the queries that there are.
    """

    def __init__(self, in_haste: Callable[[], bool] = lambda: False) -> None:
        self._in_haste = in_haste
        self._events = {_SLICE_SECONDS: 256, _LONG_SLICE_SECONDS: 6400}

    def apply(self, engine: Recommender, batch: Batch) -> None:
        start = 0
        while start < len(batch):
            seconds = _LONG_SLICE_SECONDS if self._in_haste() else _SLICE_SECONDS
            size = self._events[seconds]
            part = (
                batch
                if not start and size >= len(batch)
                else batch.take(slice(start, start + size))
            )
            began = time.perf_counter()
            engine.apply(part)
            ratio = seconds / max(time.perf_counter() - began, 1e-6)
            if len(part) == size or ratio < 1:
                self._events[seconds] = max(_MIN_EVENTS, int(size * min(max(ratio, 0.5), 1.5)))
            start += size

    def apply_catalog(self, engine: Recommender, events: Sequence[CatalogEvent]) -> None:
        for start in range(0, len(events), _CATALOG_EVENTS):
            engine.apply_catalog(events[start : start + _CATALOG_EVENTS])
