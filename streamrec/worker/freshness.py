"""A worker's lag, and waiting until it has caught up.

The loop publishes its position here, and the threads that answer queries read it.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streamrec.errors import LogError
from streamrec.log.position import Position
from streamrec.log.protocol import Log, LogState
from streamrec.log.time_limit import time_limit

# A worker that has not seen the end of the log for this long is behind.
_BEHIND_SECONDS = 1.5
_QUIET_SECONDS = 5.0


class Staleness(NamedTuple):
    stale: bool
    lag: int
    """In entries, as far as is known."""


class Freshness:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._moved = threading.Condition()
        self._drained_at: float | None = None
        self._added = self._missed = self._waiting = 0
        self._quiet_from = 0.0
        self._mismatch = self._closed = False
        self.position: Position | None = None
        self.outage: str | None = None
        """Why the worker cannot read the log, while it cannot."""

    def publish(self, position: Position, state: LogState, drained: bool, missed: int) -> None:
        with self._moved:
            self.position, self.outage, self._missed = position, None, missed
            self._added = position.count if drained else max(state.added, position.count + 1)
            if drained:
                self._drained_at = time.monotonic()
            self._moved.notify_all()

    def close(self) -> None:
        """Let waiting queries answer with what there is."""
        with self._moved:
            self._closed = True
            self._moved.notify_all()

    def take_mismatch(self) -> bool:
        """Whether a query has found the log at odds with the position since the last call."""
        mismatch, self._mismatch = self._mismatch, False
        return mismatch

    def all_queries_wait(self) -> bool:
        """Whether a query waits for the backlog, and none has lately wanted an answer at once."""
        return self._waiting > 0 and time.monotonic() >= self._quiet_from

    def current(self) -> Staleness:
        """What is known without asking the store."""
        self._quiet_from = time.monotonic() + _QUIET_SECONDS
        behind = self._drained_at is None or time.monotonic() - self._drained_at > _BEHIND_SECONDS
        return self._staleness(self._added) if behind or self.outage else self._staleness(None)

    def wait(self, seconds: float) -> Staleness:
        """Wait until all that was appended before this call is applied, or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            here = self.position
            try:
                with time_limit(deadline - time.monotonic()):
                    end = self._log.state()
            except LogError:
                return self._staleness(self._added)
            if here and here.identity == end.identity and here.count <= end.added:
                break
            # The worker has yet to load, or to notice that the log has lost entries.
            self._mismatch = True
            if not self._until(partial(self._has_left, here), deadline):
                return self._staleness(end.added)
        reached = self._until(partial(self._has_reached, end), deadline)
        return self._staleness(None if reached else end.added)

    def _has_left(self, position: Position | None) -> bool:
        return self.position != position

    def _has_reached(self, end: LogState) -> bool:
        here = self.position
        return here is not None and here.entry >= end.last and here.count >= end.added

    def _until(self, condition: Callable[[], bool], deadline: float) -> bool:
        with self._moved:
            self._waiting += 1
            self._moved.wait_for(lambda: condition() or self._closed, deadline - time.monotonic())
            self._waiting -= 1
            return condition()

    def _staleness(self, added: int | None) -> Staleness:
        """Given how many entries the worker should have read, unless it has read them."""
        if added is None:
            return Staleness(self._missed > 0, 0)
        return Staleness(True, max(added - (self.position.count if self.position else 0), 0))
