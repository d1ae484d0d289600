"""Work that releases the GIL, done in threads while the caller deals with earlier results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

J = TypeVar("J")
T = TypeVar("T")

# Each job also needs the GIL now and then, so more threads would mostly wait for each other.
THREADS = 2


def map_ahead(work: Callable[[J], T], jobs: Iterable[J]) -> Iterator[T]:
    """Like `map`. Only a few jobs are begun before their turn, which bounds the memory in use."""
    jobs = iter(jobs)
    first = deque(islice(jobs, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    with ThreadPoolExecutor(THREADS, "streamrec-ahead") as threads:
        begun: deque[Future[T]] = deque()
        for job in chain((first.popleft() for _ in range(2)), jobs):
            begun.append(threads.submit(work, job))
            if len(begun) > THREADS:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
