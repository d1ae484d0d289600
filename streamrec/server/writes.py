"""The handlers of the routes that write to the log."""

import time
from collections.abc import Callable
from typing import TypeVar

from streamrec.api import replies
from streamrec.errors import LogError
from streamrec.log.append import submit
from streamrec.query import Request
from streamrec.server.auth import Caller
from streamrec.settings import Settings
from streamrec.worker.loop import Follower

T = TypeVar("T")

# With no later write to tell, a failure is a problem for this long.
_FAILURE_SECONDS = 300.0


class Writes:
    def __init__(self, worker: Follower, settings: Settings) -> None:
        self._worker, self._settings = worker, settings
        self._failure, self._failed_at = "", 0.0

    def problem(self) -> str | None:
        """Why the latest write failed, if the store was to blame."""
        is_recent = self._failure and time.monotonic() - self._failed_at < _FAILURE_SECONDS
        return f"writes are failing: {self._failure}" if is_recent else None

    async def events(self, asked: Request, caller: Caller) -> replies.Receipt:
        """Append one event or a list; none, if one is bad. It answers once the log has them."""
        events = asked["events"]
        position = await self._write(caller, lambda: submit(self._worker.logs, events))
        return replies.Receipt(len(events), position)

    async def _write(self, caller: Caller, work: Callable[[], T]) -> T:
        try:
            result = await caller.executors.append(work)
        except LogError as error:
            self._failure, self._failed_at = str(error), time.monotonic()
            raise
        self._failure = ""
        return result
