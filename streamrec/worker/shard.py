"""One partition's worker loop and shard, in whichever process holds its ratings.

A `Supervisor` reaches it through a `ShardHost`: threads of the front's process, or a Dask actor
from `cluster.actors`.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Protocol

from streamrec.engine.shards.shard import Shard
from streamrec.errors import LogError, StreamrecError
from streamrec.log.partitions import open_partition
from streamrec.log.position import EntryId
from streamrec.settings import PipelineSpec, Settings
from streamrec.worker.freshness import Staleness
from streamrec.worker.loop import Worker

logger = logging.getLogger(__name__)

# Clients pass over a heartbeat without a port. Trimming and repairs heed it all the same.
_NO_ADDRESS = "", 0
# More than can wait for the log at once, so that a query never queues behind them.
_THREADS = 128


class LostError(LogError):
    """The process that held a partition is gone, or there is none to hold it."""


class Report(NamedTuple):
    """How a partition's loop is doing."""

    loop: str = ""
    ready: bool = False
    entry: EntryId | None = None
    staleness: Staleness = Staleness(True, 0)
    outage: str | None = None
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    events: int = 0
    rejections: int = 0
    failure: str | None = None
    """Why the loop has ended by itself, if it has."""


class Partition:
    """It follows its stream from the start, until `stop`. Any thread may call any method."""

    def __init__(self, settings: Settings, number: int) -> None:
        self._number = number
        self._failure: str | None = None
        with ExitStack() as opened:
            log = opened.enter_context(closing(open_partition(settings, number)))
            self._worker = worker = Worker(log, settings, _NO_ADDRESS)
            self._opened = opened.pop_all()
        self._shard = Shard(lambda: worker.engine)
        self._loop = threading.Thread(target=self._run, name=f"streamrec-{number}", daemon=True)
        self._loop.start()

    def _run(self) -> None:
        with self._opened:
            try:
                self._worker.run()
            except Exception as error:
                expected = isinstance(error, StreamrecError)
                self._failure = str(error) if expected else repr(error)
                logger.error("partition %d failed: %s", self._number, error, exc_info=not expected)

    def report(self) -> Report:
        worker, freshness = self._worker, self._worker.freshness
        return Report(
            worker.id,
            worker.ready.is_set(),
            position.entry if (position := freshness.position) else None,
            freshness.current(),
            freshness.outage,
            tuple(worker.problems()),
            tuple(worker.warnings()),
            worker.events,
            worker.rejections,
            self._failure,
        )

    def call(self, method: str, *args: Any) -> Any:
        # An error may have left half a batch in the engine.
        if self._failure:
            raise LogError(f"partition {self._number} failed ({self._failure}); try again shortly")
        return self._shard.call(method, *args)

    def wait(self, seconds: float) -> Staleness:
        return self._worker.freshness.wait(seconds)

    def set_pipelines(self, pipelines: Mapping[str, PipelineSpec]) -> None:
        self._worker.set_pipelines(pipelines)

    def stop(self, patience: float = 0) -> str | None:
        """Write a snapshot and end. See `Worker.stop` and `Worker.unsaved`."""
        self._worker.stop(patience)
        self._loop.join()
        return self._worker.unsaved


class ShardHost(Protocol):
    """Where a `Partition` lives."""

    location: str

    def submit(self, method: str, *args: Any) -> Future[Any]:
        """Start one of its methods. The outcome is a `LostError` if it is gone for good."""

    def release(self) -> None:
        """Let go of it, without waiting. It stops unless it has."""


StartShard = Callable[[Settings, int], ShardHost]
"""Starts the partition of this number somewhere, or raises `LogError` if it cannot just now."""


class ThreadHost:
    """A `ShardHost` on threads of this process."""

    location = "this process"

    def __init__(self, settings: Settings, number: int) -> None:
        self._partition = Partition(settings, number)
        self._threads = ThreadPoolExecutor(_THREADS, f"streamrec-{number}-calls")

    def submit(self, method: str, *args: Any) -> Future[Any]:
        try:
            return self._threads.submit(getattr(self._partition, method), *args)
        except RuntimeError:
            gone: Future[Any] = Future()
            gone.set_exception(LostError("it has stopped"))
            return gone

    def release(self) -> None:
        self.submit("stop")
        self._threads.shutdown(wait=False)
