"""Starts one shard for the `Front`, polls its health, and restarts it when it is lost."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from streamrec.errors import LogError, StreamrecError
from streamrec.settings import Settings
from streamrec.worker.shard import LostError, Report, ShardHost, StartShard

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 0.5
# Queries stop waiting for a shard that is silent this long. Whether it is lost is not ours to say.
_SILENCE_SECONDS = 10.0


class Supervisor:
    """A `ShardLink`. `run` takes a thread until `stop`."""

    def __init__(self, number: int, settings: Settings, start_shard: StartShard) -> None:
        self.number, self._start_shard = number, start_shard
        self.settings = settings
        """Replace them, and the partition takes their pipelines."""
        self.report = Report()
        """The latest."""
        self.absence: str | None = f"partition {number} is still loading"
        """Why the shard cannot answer, while it cannot."""
        self.unsaved: str | None = None
        """See `Worker.unsaved`."""
        self._patience = 0.0
        self._host: ShardHost | None = None
        self._has_served = False
        self._stopping, self._poll_now = threading.Event(), threading.Event()

    def submit(self, method: str, *args: Any) -> Callable[[], Any]:
        return self.start("call", method, *args)

    def start(self, method: str, *args: Any) -> Callable[[], Any]:
        """Start a method of the `Partition`. The result waits for it, unless the shard goes."""
        host = self._host
        future = host.submit(method, *args) if host and not self.absence else None

        def result() -> Any:
            while future and not _is_done(future, _POLL_SECONDS):
                if self.absence or self._host is not host:
                    raise self._unavailable()
            if not future or isinstance(future.exception(), LostError):
                self.poll_soon()
                raise self._unavailable()
            return future.result()

        return result

    def poll_soon(self) -> None:
        """Have `report` renewed at once."""
        self._poll_now.set()

    def stop(self, patience: float = 0) -> None:
        self._patience = patience
        self._stopping.set()
        self._poll_now.set()

    def run(self) -> None:
        """What keeps a partition from ever starting is raised. After a first start, it retries."""
        while not self._stopping.is_set():
            try:
                self._supervise()
            except StreamrecError as error:
                if not self._has_served and not isinstance(error, LogError):
                    raise StreamrecError(f"partition {self.number}: {error}") from error
                self._mark_down(f"is down: {error}")
                self._stopping.wait(_RETRY_SECONDS)

    def _supervise(self) -> None:
        settings = self.settings
        self._host = host = self._start_shard(settings, self.number)
        logger.info("partition %d starts in %s", self.number, host.location)
        try:
            while not self._stopping.is_set():
                self._poll_now.clear()
                if settings is not self.settings:
                    settings = self.settings
                    self._send_pipelines(host, settings)
                self._accept(self._ask(host, "report"))
                self._poll_now.wait(_POLL_SECONDS)
            with suppress(LogError):
                self.unsaved = host.submit("stop", self._patience).result()
        finally:
            self._host = None
            host.release()

    def _send_pipelines(self, host: ShardHost, settings: Settings) -> None:
        try:
            self._ask(host, "set_pipelines", settings.pipelines)
        except LogError:
            raise
        except StreamrecError as error:
            logger.error("partition %d kept the old pipelines: %s", self.number, error)

    def _ask(self, host: ShardHost, method: str, *args: Any) -> Any:
        future, began = host.submit(method, *args), time.monotonic()
        while not _is_done(future, _POLL_SECONDS):
            if time.monotonic() - began > _SILENCE_SECONDS:
                self._mark_down(f"does not answer from {host.location}")
                if self._stopping.is_set():
                    raise LostError("it cannot be told to stop")
        return future.result()

    def _accept(self, report: Report) -> None:
        if report.failure:
            raise StreamrecError(report.failure)
        self.report = report
        if not report.ready:
            self.absence = f"partition {self.number} is still loading"
        elif self.absence:
            logger.info("partition %d is ready", self.number)
            self.absence, self._has_served = None, True

    def _mark_down(self, why: str) -> None:
        if (absence := f"partition {self.number} {why}") != self.absence:
            self.absence = absence
            logger.warning(absence)

    def _unavailable(self) -> LogError:
        absence = self.absence or f"partition {self.number} was lost"
        return LogError(f"{absence}; no answer can do without it, so try again shortly")


def _is_done(future: Future[Any], seconds: float) -> bool:
    return bool(wait([future], seconds).done)
