"""One partition's worker loop and shard, in whichever process holds its ratings."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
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

    def stop(self) -> None:
        """Write a snapshot and end."""
        self._worker.stop()
        self._loop.join()


class Home(Protocol):
    """Where a `Partition` lives."""

    place: str

    def submit(self, method: str, *args: Any) -> Future[Any]:
        """Start one of its methods. The outcome is a `LostError` if it is gone for good."""

    def leave(self) -> None:
        """Let go of it, without waiting. It stops unless it has."""


Place = Callable[[Settings, int], Home]
"""Starts the partition of this number somewhere, or raises `LogError` if it cannot just now."""


class ThreadHome:
    """A `Home` on threads of this process."""

    place = "this process"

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

    def leave(self) -> None:
        self.submit("stop")
        self._threads.shutdown(wait=False)


_LOOK_SECONDS = 0.2
_RETRY_SECONDS = 0.5
# Queries stop waiting for a shard that is silent this long. Whether it is lost is not ours to say.
_SILENCE_SECONDS = 10.0


class Supervisor:
    """A `ShardLink`. `run` takes a thread until `stop`."""

    def __init__(self, number: int, settings: Settings, place: Place) -> None:
        self.number, self._place = number, place
        self.settings = settings
        """Replace them, and the partition takes their pipelines."""
        self.report = Report()
        """The latest."""
        self.absence: str | None = f"partition {number} is still loading"
        """Why the shard cannot answer, while it cannot."""
        self._home: Home | None = None
        self._has_served = False
        self._stopping, self._curious = threading.Event(), threading.Event()

    def submit(self, method: str, *args: Any) -> Callable[[], Any]:
        return self.start("call", method, *args)

    def start(self, method: str, *args: Any) -> Callable[[], Any]:
        """Start a method of the `Partition`. The result waits for it, unless the shard goes."""
        home = self._home
        future = home.submit(method, *args) if home and not self.absence else None

        def result() -> Any:
            while future and not _is_done(future, _LOOK_SECONDS):
                if self.absence or self._home is not home:
                    raise self._unavailable()
            if not future or isinstance(future.exception(), LostError):
                self.look_soon()
                raise self._unavailable()
            return future.result()

        return result

    def look_soon(self) -> None:
        """Have `report` renewed at once."""
        self._curious.set()

    def stop(self) -> None:
        self._stopping.set()
        self._curious.set()

    def run(self) -> None:
        """What keeps a partition from ever starting is raised. After a first start, it retries."""
        while not self._stopping.is_set():
            try:
                self._keep()
            except StreamrecError as error:
                if not self._has_served and not isinstance(error, LogError):
                    raise StreamrecError(f"partition {self.number}: {error}") from error
                self._miss(f"is down: {error}")
                self._stopping.wait(_RETRY_SECONDS)

    def _keep(self) -> None:
        settings = self.settings
        self._home = home = self._place(settings, self.number)
        logger.info("partition %d starts in %s", self.number, home.place)
        try:
            while not self._stopping.is_set():
                self._curious.clear()
                if settings is not self.settings:
                    settings = self.settings
                    self._pass_on(home, settings)
                self._take(self._ask(home, "report"))
                self._curious.wait(_LOOK_SECONDS)
            with suppress(LogError):
                home.submit("stop").result()
        finally:
            self._home = None
            home.leave()

    def _pass_on(self, home: Home, settings: Settings) -> None:
        try:
            self._ask(home, "set_pipelines", settings.pipelines)
        except LogError:
            raise
        except StreamrecError as error:
            logger.error("partition %d kept the old pipelines: %s", self.number, error)

    def _ask(self, home: Home, method: str, *args: Any) -> Any:
        future, began = home.submit(method, *args), time.monotonic()
        while not _is_done(future, _LOOK_SECONDS):
            if time.monotonic() - began > _SILENCE_SECONDS:
                self._miss(f"does not answer from {home.place}")
                if self._stopping.is_set():
                    raise LostError("it cannot be told to stop")
        return future.result()

    def _take(self, report: Report) -> None:
        if report.failure:
            raise StreamrecError(report.failure)
        self.report = report
        if not report.ready:
            self.absence = f"partition {self.number} is still loading"
        elif self.absence:
            logger.info("partition %d is ready", self.number)
            self.absence, self._has_served = None, True

    def _miss(self, why: str) -> None:
        if (absence := f"partition {self.number} {why}") != self.absence:
            self.absence = absence
            logger.warning(absence)

    def _unavailable(self) -> LogError:
        absence = self.absence or f"partition {self.number} was lost"
        return LogError(f"{absence}; no answer can do without it, so try again shortly")


def _is_done(future: Future[Any], seconds: float) -> bool:
    return bool(wait([future], seconds).done)
