"""Writes to an engine in slices short enough for queries to get their turn.

The loop hands its `Pacer` to `Replay.advance` once it has first caught up.
"""

import time
from collections.abc import Callable, Sequence

from streamrec.catalog import CatalogEvent
from streamrec.engine import Recommender
from streamrec.events import Batch

_SLICE_SECONDS = 0.010
_LONG_SLICE_SECONDS = 0.250
_LONG_WAIT_SECONDS = 0.1
_FEW_EVENTS, _MANY_EVENTS = 50_000, 500_000
# Below this a slice's fixed cost rules, and smaller ones would only lose throughput.
_MIN_EVENTS = 16
_CATALOG_EVENTS = 500


class Pacer:
    """Learns how many events take about 10 ms. That varies with the statistics in use.

    Events cost less in bulk, so slices are longer while `in_bulk()`: when short ones would only
    delay the queries that there are. And while slow queries hold it up, the writer keeps the
    engine for as long as it has waited, or it would get one short slice for each of them.
    """

    def __init__(self, in_bulk: Callable[[], bool] = lambda: False) -> None:
        self._in_bulk = in_bulk
        self._events = {_SLICE_SECONDS: 256, _LONG_SLICE_SECONDS: 6400}
        self._was_held_up = False

    def events_a_turn(self) -> int:
        """How many events to read before applying any."""
        return _MANY_EVENTS if self._was_held_up or self._in_bulk() else _FEW_EVENTS

    def apply(self, engine: Recommender, batch: Batch) -> None:
        done, self._was_held_up = 0, False
        while done < len(batch):
            began = time.perf_counter()
            seconds = _LONG_SLICE_SECONDS if self._in_bulk() else _SLICE_SECONDS
            done = self._apply_slice(engine.apply, batch, done, seconds)
            if time.perf_counter() - began > seconds + _LONG_WAIT_SECONDS:
                self._was_held_up = True
                done = self._catch_up(engine, batch, done, began) if done < len(batch) else done

    def _catch_up(self, engine: Recommender, batch: Batch, done: int, since: float) -> int:
        """Keep the engine for as long as it has taken to get one slice in, and the engine again."""
        with engine.paused() as store:
            until = 2 * time.perf_counter() - since
            while done < len(batch) and time.perf_counter() < until:
                done = self._apply_slice(store.apply, batch, done, _LONG_SLICE_SECONDS)
        return done

    def _apply_slice(
        self, apply: Callable[[Batch], None], batch: Batch, start: int, seconds: float
    ) -> int:
        """Apply about `seconds` of the events from `start` on, and say where that ended."""
        size = self._events[seconds]
        part = batch if not start and size >= len(batch) else batch.take(slice(start, start + size))
        began = time.perf_counter()
        apply(part)
        ratio = seconds / max(time.perf_counter() - began, 1e-6)
        if len(part) == size or ratio < 1:
            self._events[seconds] = max(_MIN_EVENTS, int(size * min(max(ratio, 0.5), 1.5)))
        return start + len(part)

    def apply_catalog(
        self, apply: Callable[[Sequence[CatalogEvent]], None], events: Sequence[CatalogEvent]
    ) -> None:
        for start in range(0, len(events), _CATALOG_EVENTS):
            apply(events[start : start + _CATALOG_EVENTS])
