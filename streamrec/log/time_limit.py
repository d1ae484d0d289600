"""A deadline for one thread's calls to the store, so that a paused Redis holds up no query."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Even a caller who will not wait needs the time for a round trip to a busy server.
_LEAST_SECONDS = 1.0

_deadline = ContextVar("deadline of calls to the store", default=math.inf)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Calls to Redis within the block fail with `LogError` once this time, or 1 s, has passed."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + max(seconds, _LEAST_SECONDS)))
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    """Infinite outside `time_limit`, and negative once its time has passed."""
    return _deadline.get() - time.monotonic()
