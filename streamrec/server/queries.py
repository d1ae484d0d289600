"""Chooses the thread and the engine that answer a query, so that no query holds up the others."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from streamrec.api import requests
from streamrec.deadlines import Deadline
from streamrec.engine.turns import TurnOver
from streamrec.query import Request
from streamrec.server.executors import Executors
from streamrec.server.watchdog import Watchdog
from streamrec.worker.loop import Follower

T = TypeVar("T")

# While quick queries keep coming, work outside the engine alternates between these two.
_PAUSE_SECONDS, _WORK_SECONDS = 0.02, 0.005
# Soon after a quick query, heavy ones leave the engine alone for as long as they have used it.
_RECENT_SECONDS, _MAX_REST_SECONDS = 1.0, 0.1
# A named pipeline that has held the engine for the first of these is heavy for the second.
_SLOW_SECONDS, _SLOW_FOR_SECONDS = 0.25, 60.0


class QueryRunner:
    """A quick query runs to its end. A heavy one that keeps others waiting moves to a copy."""

    def __init__(self, worker: Follower, watchdog: Watchdog) -> None:
        self._worker, self._watchdog = worker, watchdog
        self._quick = 0
        """How many quick queries are under way."""
        self._quick_at = self._works_until = self._next_turn = 0.0
        self._slow_until: dict[str, float] = {}
        """By pipeline, how long its queries count as heavy."""

    async def run(self, request: Request, executors: Executors, finish: Callable[[Any], T]) -> T:
        """What `finish` makes of the answer, in the same thread and within the same deadline.

        The engine is looked up only in that thread, as a recovery may replace it.
        """
        watchdog, worker = self._watchdog, self._worker
        deadline = watchdog.deadline()
        is_slow = time.monotonic() < self._slow_until.get(request.values.get("pipeline") or "", 0)
        if not is_slow and not requests.is_heavy(request):
            self._quick, self._quick_at = self._quick + 1, time.monotonic()
            try:
                return await watchdog.run(
                    executors.quick, lambda: finish(self._answer_at_once(request)), deadline
                )
            finally:
                self._quick -= 1

        def in_turn() -> tuple[T] | None:
            try:
                return (finish(self._answer_in_turn(request, deadline)),)
            except TurnOver:
                return None

        if answered := await watchdog.run(executors.heavy, in_turn, deadline):
            return answered[0]
        return await watchdog.run(
            executors.detached, lambda: finish(worker.engine.detached().answer(request)), deadline
        )

    def _answer_at_once(self, request: Request) -> Any:
        began = time.monotonic()
        try:
            return self._worker.engine.answer(request)
        finally:
            now, name = time.monotonic(), request.values.get("pipeline") or ""
            if now - began > _SLOW_SECONDS and name in self._worker.pipelines:
                self._slow_until[name] = now + _SLOW_FOR_SECONDS

    def _answer_in_turn(self, request: Request, deadline: Deadline) -> Any:
        time.sleep(max(self._next_turn - time.monotonic(), 0))
        engine, began = self._worker.engine, time.monotonic()
        deadline.on_check = engine.begin_turn()
        try:
            return engine.answer(request)
        finally:
            deadline.on_check, now = self._let_others_first, time.monotonic()
            # Otherwise each quick query would wait for a heavy one that is too short to give way.
            if now - self._quick_at < _RECENT_SECONDS:
                self._next_turn = now + min(now - began, _MAX_REST_SECONDS)

    def _let_others_first(self) -> None:
        """Work outside the engine still competes for the GIL and the cores, so it makes pauses."""
        if not self._quick or time.monotonic() < self._works_until:
            return
        until = time.monotonic() + _PAUSE_SECONDS
        while self._quick and time.monotonic() < until:
            time.sleep(_PAUSE_SECONDS / 10)
        self._works_until = time.monotonic() + _WORK_SECONDS
