"""Threading tools for the engine, the worker and the file readers.

`uninterrupted` defers Ctrl-C, `FairLock` guards an engine, `run_all` spreads jobs that release the
GIL over the cores, and `map_ahead` reads ahead of a consumer.
"""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from itertools import chain, islice
from threading import Lock
from typing import TypeVar

J = TypeVar("J")
T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = min(8, _CORES or 1)
# Each job also needs the GIL now and then, so more threads would mostly wait for each other.
READ_AHEAD_THREADS = 2


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back SIGINT until the block ends. Only the main thread ever sees it."""
    if threading.current_thread() is not threading.main_thread() or not callable(
        handler := signal.getsignal(signal.SIGINT)
    ):
        yield
        return
    held: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(held[0], None)


class FairLock:
    """A lock whose holder cannot take it again ahead of a waiter, so a busy writer starves none."""

    def __init__(self) -> None:
        self._turn, self._held = Lock(), Lock()

    def __enter__(self) -> None:
        with self._turn:
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()


def _start_pool() -> None:
    """Starting threads takes longer than many a job, so they are kept. A fork has none of them."""
    global _pool
    _pool = ThreadPoolExecutor(THREADS, "streamrec-helper")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def run_all(work: Callable[[J], T], jobs: Sequence[J], threaded_from: int = 2) -> list[T]:
    """The results in order. No job still runs when this returns or raises.

    The caller works too, so it never waits for a thread that is busy elsewhere.
    """
    if len(jobs) < threaded_from or THREADS == 1:
        return [work(job) for job in jobs]
    waiting, results = deque(enumerate(jobs)), dict[int, T]()

    def take_jobs() -> None:
        try:
            while (job := _next_of(waiting)) is not None:
                results[job[0]] = work(job[1])
        finally:
            waiting.clear()

    futures: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # once the main thread has ended, no pool takes jobs
            for _ in range(min(THREADS, len(jobs)) - 1):
                futures.append(_pool.submit(copy_context().run, take_jobs))  # with its deadline
        take_jobs()
    finally:
        with uninterrupted():  # a kernel may be writing to arrays that the next call frees
            waiting.clear()
            wait(futures := [future for future in futures if not future.cancel()])
    for future in futures:
        future.result()
    return [results[place] for place in range(len(jobs))]


def _next_of(waiting: deque[T]) -> T | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def begin(threads: ThreadPoolExecutor, work: Callable[[], T]) -> Callable[[], T]:
    """Start `work`, and return the call that gives its result."""
    try:
        return threads.submit(work).result
    except RuntimeError:  # once the main thread has ended, no pool takes jobs
        return work


def map_ahead(work: Callable[[J], T], jobs: Iterable[J]) -> Iterator[T]:
    """Like `map`. Only a few jobs are begun before their turn, which bounds the memory in use."""
    jobs = iter(jobs)
    first = deque(islice(jobs, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    with ThreadPoolExecutor(READ_AHEAD_THREADS, "streamrec-ahead") as threads:
        begun: deque[Callable[[], T]] = deque()
        for job in chain((first.popleft() for _ in range(2)), jobs):
            begun.append(begin(threads, partial(work, job)))
            if len(begun) > READ_AHEAD_THREADS:
                yield begun.popleft()()
        while begun:
            yield begun.popleft()()
