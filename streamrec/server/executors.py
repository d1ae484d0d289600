"""The threads that run queries and appends, so that the event loop itself never waits.

`auth` makes one `Executors` for each key, and `routes` submits to them.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Job = tuple[Callable[[], Any], asyncio.Future[Any]]
Outcome = tuple[asyncio.Future[Any], Any, Exception | None]

_STORE_THREADS = 32
# The CPU time that a quick query may take without being throttled.
_USUAL_SECONDS = 0.005


class Executor:
    """One thread, as the engine answers one query at a time anyway.

    Waking a thread costs more than a warm query. So the jobs of one turn of the event loop go
    to the thread as one batch, unless they are to go `singly`. To throttle a caller, the thread
    then sleeps `rest` times as long as the batch took or, for quick jobs, as it overran.
    """

    def __init__(self, name: str, singly: bool = False, rest: float = 0.0) -> None:
        self._singly, self._rest = singly, rest
        self._batch: list[Job] = []
        self._queue: SimpleQueue[list[Job]] = SimpleQueue()
        threading.Thread(target=self._serve, name=f"streamrec-{name}", daemon=True).start()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if self._singly:
            self._queue.put([(work, future)])
            return future
        if not self._batch:
            loop.call_soon(self._flush)
        self._batch.append((work, future))
        return future

    def close(self) -> None:
        self._queue.put([])

    def _flush(self) -> None:
        self._queue.put(self._batch)
        self._batch = []

    def _serve(self) -> None:
        # A heavy job may work on other threads, and a quick one may merely wait for the engine.
        clock, usual = (time.monotonic, 0.0) if self._singly else (time.thread_time, _USUAL_SECONDS)
        while jobs := self._queue.get():
            due = clock() + usual * len(jobs)
            outcomes = [_attempt(*job) for job in jobs if not job[1].done()]
            with suppress(RuntimeError):  # the loop has closed meanwhile
                jobs[0][1].get_loop().call_soon_threadsafe(_deliver, outcomes)
            del jobs, outcomes  # a batch's answer may be large
            if self._rest and (overrun := clock() - due) > 0:
                time.sleep(self._rest * overrun)


class Executors:
    """The threads of one kind of caller, who therefore never queues behind the other kind."""

    def __init__(self, rest: float) -> None:
        self.quick = Executor("quick", rest=rest)
        self.heavy = Executor("heavy", singly=True, rest=rest)
        self.detached = Executor("detached", singly=True, rest=rest)
        """For a heavy query that has given way, and runs on a copy of the engine."""
        self._waiting = ThreadPoolExecutor(_STORE_THREADS, "streamrec-waiting")
        self._appending = ThreadPoolExecutor(_STORE_THREADS, "streamrec-appending")

    def wait(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """For what waits on the store, or for the worker to catch up."""
        return asyncio.get_running_loop().run_in_executor(self._waiting, work)

    def append(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._appending, work)

    def close(self) -> None:
        for executor in self.quick, self.heavy, self.detached:
            executor.close()
        for pool in self._waiting, self._appending:
            pool.shutdown(cancel_futures=True)


def _attempt(work: Callable[[], Any], future: asyncio.Future[Any]) -> Outcome:
    try:
        return future, work(), None
    except Exception as error:
        return future, None, error


def _deliver(outcomes: list[Outcome]) -> None:
    for future, result, error in outcomes:
        if future.done():  # cancelled, or out of time
            continue
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)
