"""Spreads jobs that release the GIL over the cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from streamrec.engine.interrupts import uninterrupted

J = TypeVar("J")
T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = min(8, _CORES or 1)


def _hire() -> None:
    """Starting threads takes longer than many a job, so they are kept. A fork has none of them."""
    global _helpers
    _helpers = ThreadPoolExecutor(THREADS, "streamrec-helper")


_helpers: ThreadPoolExecutor
_hire()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hire)


def run_all(work: Callable[[J], T], jobs: Sequence[J], threaded_from: int = 2) -> list[T]:
    """The results in order. No job still runs when this returns or raises.

    The caller works too, so it never waits for a helper that is busy elsewhere.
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

    helping: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # once the main thread has ended, no pool takes jobs
            for _ in range(min(THREADS, len(jobs)) - 1):
                helping.append(_helpers.submit(take_jobs))
        take_jobs()
    finally:
        with uninterrupted():  # a helper's kernel may be writing to arrays that the next call frees
            waiting.clear()
            wait(helping := [helper for helper in helping if not helper.cancel()])
    for helper in helping:
        helper.result()
    return [results[place] for place in range(len(jobs))]


def _next_of(waiting: deque[T]) -> T | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
