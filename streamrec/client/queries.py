"""The part of `Client` that asks: a running worker, or else its own replay of the log.

It imports neither numpy nor numba, so that a command which only asks a worker starts quickly.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from streamrec.api.status import Status
from streamrec.client import protocol
from streamrec.client.http import Remote, find_worker
from streamrec.client.logs import ClientLogs
from streamrec.client.protocol import Exchange, WorkerGoneError
from streamrec.errors import LogError, NoDataError
from streamrec.log.records import Rules
from streamrec.query import Request
from streamrec.querying import Queries
from streamrec.results import Answer, Plugins
from streamrec.settings import load_settings

if TYPE_CHECKING:
    from streamrec.client.local import LocalReplays, Replayed
    from streamrec.worker.replay import Progress

logger = logging.getLogger(__name__)

T = TypeVar("T")

# `status` is asked in order to see the lag, so it does not wait long for that to pass.
_STATUS_WAIT_SECONDS = 5.0


class ClientQueries(Queries):
    def __init__(
        self, config: Path | str | None = None, progress: Progress | None = None, **settings: Any
    ) -> None:
        self._settings = load_settings(config, **settings)
        self._progress = progress
        self._logs = ClientLogs(self._settings)
        self._named = Rules.of(self._settings)
        self._replays: LocalReplays | None = None
        self._replays_lock = threading.Lock()
        self._worker: Remote | None = None

    @property
    def store(self) -> str:
        """Where writes go. It never holds a password."""
        return self._logs.name()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._drop_replays()
        self._logs.close()

    def _ask(self, request: Request) -> Any:
        """Every query comes through here."""

        def answer_here() -> Any:
            replayed = self._with_data(self._local().current())
            answer = replayed.engine.answer(request)
            if isinstance(answer, Answer):
                answer.stale = replayed.is_stale
            return answer

        self._require_store()
        return self._send(lambda: protocol.ask(request, self._settings.wait), answer_here)

    def status(self) -> Status:
        self._require_store()
        wait = min(self._settings.wait, _STATUS_WAIT_SECONDS)
        return self._send(
            lambda: protocol.get("status", Status, fresh=True, wait=wait), self._local_status
        )

    def _local_status(self) -> Status:
        replayed, logs = self._local().current(), self._logs.current()
        status = Status.of(replayed.engine.summary(), logs)
        status.stale, status.problems = replayed.is_stale, replayed.problems()
        status.add_store(logs, self._settings)
        return status

    def plugins(self) -> Plugins:
        """The components of the running worker or, without one, of this process."""

        def own() -> Plugins:
            from streamrec.plugin.registry import Registry

            return Registry(blocked=self._settings.blocked_plugins).describe()

        try:
            return self._send(lambda: protocol.get("plugins", Plugins), own)
        except LogError:
            return own()

    def _local(self) -> LocalReplays:
        from streamrec.client.local import LocalReplays

        with self._replays_lock:
            logs = self._logs.current()
            if self._replays and self._replays.logs is not logs:
                self._drop_replays()
            self._replays = self._replays or LocalReplays(logs, self._settings, self._progress)
            return self._replays

    def _drop_replays(self) -> None:
        replays, self._replays = self._replays, None
        if replays:
            replays.close()

    def _send(self, exchange: Callable[[], Exchange], otherwise: Callable[[], T]) -> T:
        """The worker's answer or, if none runs, what `otherwise` gives."""
        for _ in range(2):
            if not (worker := self._worker or self._connect()):
                break
            try:
                return cast(T, worker.run(exchange()))
            except WorkerGoneError:
                self._worker = None
                worker.close()
        return otherwise()

    def _connect(self) -> Remote | None:
        outage = None
        try:
            self._logs.rules(self._named)
        except LogError as error:
            outage = error
        remote = find_worker(self._logs.assumed[0], self._settings)
        if outage and not remote:  # a worker answers through an outage
            raise outage
        self._worker = remote
        return self._worker

    def _require_store(self) -> None:
        if not self._logs.exist():
            raise self._no_data()

    def _no_data(self) -> NoDataError:
        return NoDataError(
            f"there are no ratings in {self.store} yet; load some with `streamrec ingest FILE` "
            "or `streamrec rate USER ITEM RATING`"
        )

    def _with_data(self, replayed: Replayed) -> Replayed:
        """`replayed`, once it is known to have data, and its problems have been said."""
        if replayed.is_empty:
            raise self._no_data()
        for problem in replayed.problems():
            logger.warning(problem)
        return replayed
