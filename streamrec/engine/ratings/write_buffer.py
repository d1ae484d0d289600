"""Collects small writes, as applying them in one batch is much cheaper than one by one."""

from streamrec.events import Batch, Event

MAX_BUFFERED = 50_000
BATCH_WEIGHT = 10
"""However few its events, a batch takes the memory of this many more."""


class WriteBuffer:
    """The methods that add return whether it is full."""

    def __init__(self) -> None:
        self.weight = 0
        self._batches: list[Batch] = []
        self._latest: list[Event] = []

    def add_event(self, event: Event) -> bool:
        self._latest.append(event)
        self.weight += 1
        return self.weight >= MAX_BUFFERED

    def add_batch(self, batch: Batch) -> bool:
        self._batches, self._latest = self._in_order(), []
        self._batches.append(batch)
        self.weight += len(batch) + BATCH_WEIGHT
        return self.weight >= MAX_BUFFERED

    def joined(self) -> Batch:
        return Batch.join(self._in_order())

    def _in_order(self) -> list[Batch]:
        return [*self._batches, Batch.of(self._latest)] if self._latest else self._batches
