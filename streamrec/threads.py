"""Threading tools for the engine, the worker and the file readers.

`uninterrupted` defers Ctrl-C, `FairLock` guards an engine, `after_fork` renews an object in a
child, `run_all` spreads jobs that release the GIL over the cores, and `map_ahead` reads ahead of a
consumer.
"""

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import TYPE_CHECKING, Protocol, TypeVar
from weakref import WeakValueDictionary

J = TypeVar("J")
T = TypeVar("T")


def cpu_quota(membership: Path, mount: Path) -> float:
    """How many cores this process's Linux control groups allow it, as in a container."""
    quota, groups = math.inf, {"/"}
    with suppress(OSError):
        groups |= {line.split(":", 2)[2] for line in membership.read_text().splitlines()}
    for group in {each for own in map(PurePosixPath, groups) for each in (own, *own.parents)}:
        for root, files in _QUOTA_FILES.items():
            with suppress(OSError, ValueError):  # no limit is written as `max` or -1
                texts = [(mount / root / str(group)[1:] / name).read_text() for name in files]
                allowed, period = map(int, " ".join(texts).split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


# For version 2 of control groups, and for version 1.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
CORES = math.ceil(min(_CORES or 1, cpu_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))))
THREADS = min(8, CORES)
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
    """A lock whose holder cannot take it again ahead of a waiter, so a busy writer starves none.

    Ctrl-C can strike anywhere in a Python `__enter__` or `__exit__`, and would leave the lock held
    for good. So here both are properties, which hand `with` the C methods of a plain lock.
    """

    def __init__(self) -> None:
        self._after_fork()
        after_fork(self)

    def _after_fork(self) -> None:
        self._turnstile, self._held = Lock(), Lock()
        self._take, self._give = self._held.__enter__, self._held.__exit__
        self.release = self._held.release
        self.wanted_since: float | None = None
        """Since when the next thread in line has been that."""

    def is_held(self) -> bool:
        return self._held.locked()

    def _note_wait(self, seconds: float) -> None:
        """A thread has waited this long for the holder who has just left."""

    def acquire(self, seconds: float) -> bool:
        """Take it if it comes free within this time. `release` gives it back."""
        if not self._turnstile.acquire(timeout=seconds):
            return False
        try:
            return self._held.acquire(timeout=seconds)
        finally:
            self._turnstile.release()

    if TYPE_CHECKING:

        def __enter__(self) -> None: ...
        def __exit__(self, *_: object) -> None: ...

    else:

        @property
        def __enter__(self):
            if self._held.locked() or self._turnstile.locked():
                with self._turnstile:
                    try:
                        since = self.wanted_since = time.monotonic()
                        with self._held:
                            self._note_wait(time.monotonic() - since)
                    finally:
                        self.wanted_since = None
            return self._take

        __exit__ = property(attrgetter("_give"))


class _ForkAware(Protocol):
    def _after_fork(self) -> None: ...


_fork_aware: WeakValueDictionary[int, _ForkAware] = WeakValueDictionary()


def after_fork(owner: _ForkAware) -> None:
    """Call `owner._after_fork()` in every forked child, for as long as `owner` lives.

    A child has none of the other threads, so what they held stays locked. It also shares each
    socket with its parent.
    """
    _fork_aware[id(owner)] = owner


def _in_child() -> None:
    _start_pool()
    for owner in list(_fork_aware.values()):
        owner._after_fork()


def _start_pool() -> None:
    """Starting threads takes longer than many a job, so they are kept. A fork has none of them."""
    global _pool
    _pool = ThreadPoolExecutor(THREADS, "streamrec-helper")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)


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
