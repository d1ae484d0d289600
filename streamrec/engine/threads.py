"""Spreads jobs that release the GIL over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

J = TypeVar("J")
T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = min(8, _CORES or 1)


def run_all(work: Callable[[J], T], jobs: Sequence[J], threaded_from: int = 2) -> list[T]:
    """The results in order. No job still runs when this returns or raises."""
    if len(jobs) < threaded_from or THREADS == 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, jobs))
