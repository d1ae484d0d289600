"""Work that releases the GIL, done in threads while the caller deals with earlier results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TypeVar

J = TypeVar("J")
T = TypeVar("T")

# Each job also needs the GIL now and then, so more threads would mostly wait for each other.
THREADS = 2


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
    with ThreadPoolExecutor(THREADS, "streamrec-ahead") as threads:
        begun: deque[Callable[[], T]] = deque()
        for job in chain((first.popleft() for _ in range(2)), jobs):
            begun.append(begin(threads, partial(work, job)))
            if len(begun) > THREADS:
                yield begun.popleft()()
        while begun:
            yield begun.popleft()()
