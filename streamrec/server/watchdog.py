"""Answers for queries that are out of time, and knows when the worker is stuck.

It runs on the event loop, so it works whatever the engine's threads are doing. `routes` submits
every query through it, and takes the figures for status and metrics from it.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, TypeVar

from numba.core import event

from streamrec.deadlines import Deadline
from streamrec.results import Summary
from streamrec.server.executors import Executor
from streamrec.settings import Settings
from streamrec.worker.loop import Follower

T = TypeVar("T")

# Status waits this long for the engine while a query runs, and the longer time while none does.
_QUERY_PATIENCE_SECONDS, _WRITE_PATIENCE_SECONDS = 0.1, 2.0
_SUMMARY_INTERVAL_SECONDS = 1.0
_LEAST_GRACE_SECONDS = 1.0
_COMPILER_LOCK = "numba:compiler_lock"


class _Compiler(event.Listener):  # type: ignore[misc]
    """Notes whether any thread compiles a kernel."""

    def __init__(self) -> None:
        self.under_way: list[None] = []

    def on_start(self, _: object) -> None:
        self.under_way.append(None)

    def on_end(self, _: object) -> None:
        del self.under_way[-1:]


_compiler = _Compiler()
event.register(_COMPILER_LOCK, _compiler)


class Watchdog:
    """Call `tick` several times a second."""

    def __init__(self, worker: Follower, settings: Settings) -> None:
        self._worker, self._timeout = worker, settings.query_timeout
        self._message = (
            f"the query needs more than query_timeout ({self._timeout:g} s), its time in the "
            "queue included; ask for less at once, choose cheaper components, or raise the "
            "worker's query_timeout"
        )
        self._awaited: dict[asyncio.Future[Any], Deadline] = {}
        self._running: dict[Deadline, float] = {}
        """When each began. The executors' threads add and remove their own."""
        self._ticked = self._excused_until = time.monotonic()
        self._summaries = Executor("summary", singly=True)
        self._summary = Summary(0, 0, 0, None, 0, int(settings.memory))
        self._summary_events, self._summary_asked = -1, 0.0
        self._next_summary: asyncio.Future[None] | None = None

    def close(self) -> None:
        self._summaries.close()

    def deadline(self) -> Deadline:
        return Deadline(self._timeout, self._message)

    async def run(self, executor: Executor, work: Callable[[], T], deadline: Deadline) -> T:
        """The result of `work`, or the deadline's error. Cancelling this ends the work too."""

        def watched() -> T:
            self._running[deadline] = time.monotonic()
            try:
                return deadline.run(work)
            finally:
                del self._running[deadline]

        future = executor.run(watched)
        self._awaited[future] = deadline
        try:
            return await future
        except asyncio.CancelledError:
            deadline.abandon()
            raise
        finally:
            del self._awaited[future]

    def tick(self) -> None:
        now, before = time.monotonic(), self._ticked
        self._ticked = now
        # A kernel is compiled once, and the query that happens to need it is not to blame.
        if _compiler.under_way or not self._worker.ready.is_set():
            self._excused_until = now
        for future, deadline in self._awaited.items():
            if _compiler.under_way:
                deadline.ends_at += now - before
            elif deadline.has_passed() and not future.done():
                future.set_exception(deadline.error())
        is_due = now - self._summary_asked >= _SUMMARY_INTERVAL_SECONDS
        if is_due and self._summary_events != self._worker.events:
            self._ask_summary()

    def stuck(self) -> str | None:
        """What has gone on for well past any deadline, if anything has."""
        now, limit = time.monotonic(), self._timeout + max(self._timeout, _LEAST_GRACE_SECONDS)
        remedy = "restart the worker, and see which plugin is in use"
        if (seconds := now - max(self._oldest_query(), self._excused_until)) > limit:
            return f"a query has been stuck for {seconds:.0f} s; {remedy}"
        if self._next_summary and not self._next_summary.done():
            if (seconds := now - max(self._summary_asked, self._excused_until)) > 2 * limit:
                return f"the engine has been stuck for {seconds:.0f} s; {remedy}"
        elif now - self._summary_asked >= _SUMMARY_INTERVAL_SECONDS:
            self._ask_summary()  # so that the next probe knows
        return None

    async def summary(self) -> tuple[Summary, bool]:
        """The engine's figures or, while it is busy, the latest; and whether they miss events."""
        events, began = self._worker.events, time.monotonic()
        while True:
            asked = self._ask_summary()
            await asyncio.wait([asked], timeout=_QUERY_PATIENCE_SECONDS)
            now = time.monotonic()
            if asked.done():
                asked.result()
                if self._summary_asked >= began:
                    return self._summary, False
            elif (
                now - self._oldest_query() >= _QUERY_PATIENCE_SECONDS
                or now - began >= _WRITE_PATIENCE_SECONDS
            ):
                return self._summary, self._summary_events < events

    def _oldest_query(self) -> float:
        return min(self._running.copy().values(), default=time.monotonic())

    def _ask_summary(self) -> asyncio.Future[None]:
        def work() -> None:
            events = self._worker.events
            self._summary, self._summary_events = self._worker.summary(), events

        if not self._next_summary or self._next_summary.done():
            self._summary_asked, self._next_summary = time.monotonic(), self._summaries.run(work)
        return self._next_summary
