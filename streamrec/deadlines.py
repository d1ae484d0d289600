"""Deadlines for queries and fits. Work is never interrupted: it checks between its blocks.

The server enters a `Deadline` around each query, and the engine one around each fit. Long loops,
in the engine and in plugins, call `check_deadline`.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from streamrec.errors import DeadlineError

T = TypeVar("T")


class Deadline:
    """Ends `seconds` from now, or as soon as nobody wants the result."""

    __slots__ = ("_is_abandoned", "_message", "ends_at", "on_check", "on_pause")

    def __init__(self, seconds: float, message: str) -> None:
        self._message, self._is_abandoned = message, False
        self.ends_at = time.monotonic() + seconds
        self.on_check: Callable[[], None] | None = None
        """Called by each check that passes. The engine uses it to make a query give way."""
        self.on_pause: Callable[[float], None] | None = None
        """Called by `offer_pause`. The server uses it to let others in, and then asks again."""

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` under this deadline, unless it has passed already."""
        self.check()
        token = current_deadline.set(self)
        try:
            return work()
        finally:
            current_deadline.reset(token)

    def has_passed(self, seconds_ahead: float = 0.0) -> bool:
        return time.monotonic() + seconds_ahead > self.ends_at or self._is_abandoned

    def abandon(self) -> None:
        self._is_abandoned = True

    def error(self) -> DeadlineError:
        return DeadlineError(self._message)

    def check(self, seconds_ahead: float = 0.0) -> None:
        if self.has_passed(seconds_ahead):
            raise self.error()
        if on_check := self.on_check:
            on_check()


current_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def check_deadline(seconds_ahead: float = 0.0) -> None:
    """Raise if the query or fit under way is out of time, or its client has gone.

    Call it between blocks of work of up to some 50 ms, where an exception leaves nothing half
    changed. `seconds_ahead` is a low estimate of the work still to come, so that what plainly
    cannot end in time is refused before it starts.
    """
    if deadline := current_deadline.get():
        deadline.check(seconds_ahead)


def offer_pause(since: float) -> None:
    """Say that the query, if ended here and asked again, would keep its work `since` this time."""
    if (deadline := current_deadline.get()) and deadline.on_pause:
        deadline.on_pause(since)
