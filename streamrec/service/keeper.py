"""Keeps one partition alive somewhere, and is the front's way to it."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from streamrec.errors import LogError, StreamrecError
from streamrec.service.partition import Home, LostError, Place, Report
from streamrec.settings import Settings

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2
_RETRY_SECONDS = 0.5
# Queries stop waiting for a shard that is silent this long. Whether it is lost is not ours to say.
_SILENCE_SECONDS = 10.0


class Keeper:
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
