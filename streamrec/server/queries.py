"""Chooses the thread and the engine that answer a query, so that no query holds up the others."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, Generic, TypeVar

from streamrec.api import requests
from streamrec.deadlines import Deadline
from streamrec.engine.turns import TurnOver
from streamrec.query.options import MAX_STALENESS
from streamrec.query.request import Request
from streamrec.server.executors import Executor, Executors
from streamrec.server.watchdog import Watchdog
from streamrec.worker.loop import Follower

T = TypeVar("T")

# While quick queries keep coming, work outside the engine alternates between these two.
_PAUSE_SECONDS, _WORK_SECONDS = 0.02, 0.005
# Soon after a quick query, heavy ones leave the engine alone for as long as they have used it.
_RECENT_SECONDS, _MAX_REST_SECONDS = 1.0, 0.1
# Quick queries that follow each other more closely than this are a backlog.
_GAP_SECONDS = 0.002
# A named pipeline that has held the engine for the first of these is heavy for the second.
_SLOW_SECONDS, _SLOW_FOR_SECONDS = 0.25, 60.0
# A query that can keep its work pauses after the first of these or, if it is quick, the second.
_TURN_SECONDS, _QUICK_SECONDS = 0.01, 0.03
# A pause may lose this much more work than it keeps, such as a model's scores.
_LOST_SECONDS = 0.03
# With a tight budget, other lists may displace those of a query before it comes back.
_MAX_PAUSES = 200


class _Paused(BaseException):
    """Ends a query at `offer_pause`. Like `TurnOver`, it passes any `except Exception`."""


def _pause_after(seconds: float) -> Callable[[float], None]:
    began = time.monotonic()

    def pause(since: float) -> None:
        lost, kept = since - began, time.monotonic() - since
        if lost + kept > seconds and lost < kept + _LOST_SECONDS:
            raise _Paused

    return pause


class _GaveWay(Enum):
    """Why an attempt ended without an answer."""

    PAUSED = auto()
    TURN_OVER = auto()


@dataclass(slots=True)
class _Query(Generic[T]):
    request: Request
    finish: Callable[[Any], T]
    deadline: Deadline
    arrived: float

    def attempt(self, answer: Callable[[Request, Deadline], Any]) -> T | _GaveWay:
        try:
            return self.finish(answer(self.request, self.deadline))
        except _Paused:
            return _GaveWay.PAUSED
        except TurnOver:
            return _GaveWay.TURN_OVER
        finally:
            self.deadline.on_pause = None


class QueryRunner:
    """A query that may reuse neighbour lists makes them in turns. Any other runs to its end if it
    is quick. If it is heavy and keeps others waiting, it moves to a copy of the engine."""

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
        query = _Query(request, finish, self._watchdog.deadline(), time.monotonic())
        if self._is_quick(query):
            outcome = await self._run_at_once(query, executors.quick)
            if not isinstance(outcome, _GaveWay):
                return outcome
        outcome = await self._run_in_turns(query, executors.heavy)
        if not isinstance(outcome, _GaveWay):
            return outcome
        return await self._run_on_a_copy(query, executors.detached)

    def _is_quick(self, query: _Query[T]) -> bool:
        slow_until = self._slow_until.get(query.request.values.get("pipeline") or "", 0)
        return query.arrived >= slow_until and not requests.is_heavy(query.request)

    async def _run_at_once(self, query: _Query[T], executor: Executor) -> T | _GaveWay:
        self._quick, self._quick_at = self._quick + 1, query.arrived
        try:
            work = partial(query.attempt, self._answer_at_once)
            return await self._watchdog.run(executor, work, query.deadline)
        finally:
            self._quick, self._quick_at = self._quick - 1, time.monotonic()

    async def _run_in_turns(self, query: _Query[T], executor: Executor) -> T | _GaveWay:
        for pauses_left in range(_MAX_PAUSES, -1, -1):
            answer = partial(self._answer_in_turn, arrived=query.arrived, pauses_left=pauses_left)
            work = partial(query.attempt, answer)
            outcome = await self._watchdog.run(executor, work, query.deadline)
            if outcome is not _GaveWay.PAUSED:
                break
        return outcome

    async def _run_on_a_copy(self, query: _Query[T], executor: Executor) -> T:
        def work() -> T:
            self._await_turn()  # copying holds the engine too
            return query.finish(self._worker.engine.detached().answer(query.request))

        return await self._watchdog.run(executor, work, query.deadline)

    def _answer_at_once(self, request: Request, deadline: Deadline) -> Any:
        began, deadline.on_pause = time.monotonic(), _pause_after(_QUICK_SECONDS)
        try:
            return self._worker.engine.answer(request)
        finally:
            now, name = time.monotonic(), request.values.get("pipeline") or ""
            if now - began > _SLOW_SECONDS and name in self._worker.pipelines:
                self._slow_until[name] = now + _SLOW_FOR_SECONDS

    def _answer_in_turn(
        self, request: Request, deadline: Deadline, arrived: float, pauses_left: int
    ) -> Any:
        self._await_turn()
        engine, began = self._worker.engine, time.monotonic()
        deadline.on_check = engine.begin_turn()
        if pauses_left and (max_age := request.values.get(MAX_STALENESS.name)):
            # A list's age counts up to the query's arrival, so its own lists never expire.
            request = request.replace(max_staleness=max_age + began - arrived)
            deadline.on_pause = _pause_after(_TURN_SECONDS)
        try:
            return engine.answer(request)
        finally:
            deadline.on_check, now = self._let_others_first, time.monotonic()
            # Otherwise each quick query would wait for a heavy one that is too short to give way.
            if now - self._quick_at < _RECENT_SECONDS:
                self._next_turn = now + min(now - began, _MAX_REST_SECONDS)

    def _await_turn(self) -> None:
        """Rest, and then let a backlog of quick queries or writes end, unless that takes long."""
        time.sleep(max(self._next_turn - time.monotonic(), 0))
        until = time.monotonic() + _MAX_REST_SECONDS
        while (now := time.monotonic()) < until and (
            self._quick or now < self._quick_at + _GAP_SECONDS or self._worker.engine.is_busy()
        ):
            time.sleep(_GAP_SECONDS)

    def _let_others_first(self) -> None:
        """Work outside the engine still competes for the GIL and the cores, so it makes pauses."""
        if not self._quick or time.monotonic() < self._works_until:
            return
        until = time.monotonic() + _PAUSE_SECONDS
        while self._quick and time.monotonic() < until:
            time.sleep(_PAUSE_SECONDS / 10)
        self._works_until = time.monotonic() + _WORK_SECONDS
