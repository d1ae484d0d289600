"""Chooses the thread and the engine that answer a query, so that no query holds up the others."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from streamrec.api import requests
from streamrec.deadlines import Deadline
from streamrec.engine import Recommender
from streamrec.engine.turns import TurnOver
from streamrec.query import Request
from streamrec.server.executors import Executors
from streamrec.server.watchdog import Watchdog
from streamrec.worker.loop import Follower

T = TypeVar("T")

# While quick queries keep coming, a query on a copy pauses this long, and then works that long.
_PAUSE_SECONDS, _WORK_SECONDS = 0.02, 0.005
# Soon after a quick query, heavy ones leave the engine alone for as long as they have used it.
_RECENT_SECONDS, _MAX_REST_SECONDS = 1.0, 0.1


class QueryRunner:
    """A quick query runs to its end. A heavy one that keeps others waiting moves to a copy."""

    def __init__(self, worker: Follower, watchdog: Watchdog) -> None:
        self._worker, self._watchdog = worker, watchdog
        self._quick = 0
        """How many quick queries are under way."""
        self._quick_at = self._works_until = self._next_turn = 0.0

    async def run(
        self, request: Request, executors: Executors, work: Callable[[Recommender], T]
    ) -> T:
        """The engine is looked up only in the thread, as a recovery may replace it."""
        watchdog, worker = self._watchdog, self._worker
        deadline = watchdog.deadline()
        if not requests.is_heavy(request):
            self._quick, self._quick_at = self._quick + 1, time.monotonic()
            try:
                return await watchdog.run(executors.quick, lambda: work(worker.engine), deadline)
            finally:
                self._quick -= 1
        in_turn = partial(self._in_turn, work, deadline)
        if answered := await watchdog.run(executors.heavy, in_turn, deadline):
            return answered[0]
        on_copy = partial(self._on_copy, work, deadline)
        return await watchdog.run(executors.detached, on_copy, deadline)

    def _in_turn(self, work: Callable[[Recommender], T], deadline: Deadline) -> tuple[T] | None:
        time.sleep(max(self._next_turn - time.monotonic(), 0))
        engine, began = self._worker.engine, time.monotonic()
        deadline.on_check = partial(engine.end_turn_if_due, threading.get_ident())
        try:
            return (work(engine),)
        except TurnOver:
            return None
        finally:
            deadline.on_check, now = None, time.monotonic()
            # Otherwise each quick query would wait for a heavy one that is too short to give way.
            if now - self._quick_at < _RECENT_SECONDS:
                self._next_turn = now + min(now - began, _MAX_REST_SECONDS)

    def _on_copy(self, work: Callable[[Recommender], T], deadline: Deadline) -> T:
        engine = self._worker.engine.detached()
        deadline.on_check = self._let_others_first
        return work(engine)

    def _let_others_first(self) -> None:
        """A query on a copy still competes for the GIL and the cores, so it makes pauses."""
        if not self._quick or time.monotonic() < self._works_until:
            return
        until = time.monotonic() + _PAUSE_SECONDS
        while self._quick and time.monotonic() < until:
            time.sleep(_PAUSE_SECONDS / 10)
        self._works_until = time.monotonic() + _WORK_SECONDS
