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
from streamrec.client import discovery, protocol
from streamrec.client.http import Remote
from streamrec.client.logs import ClientLogs
from streamrec.client.protocol import Exchange, WorkerGoneError
from streamrec.client.through_worker import ThroughWorker
from streamrec.errors import LogError, NoDataError, SettingsError
from streamrec.log.records import Rules
from streamrec.log.time_limit import time_limit
from streamrec.query.request import Request
from streamrec.querying import Queries
from streamrec.results import Answer, Plugins
from streamrec.settings import load_settings
from streamrec.threads import after_fork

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
        self._named = Rules.of(self._settings)
        self._replays: LocalReplays | None = None
        self._replays_lock = threading.Lock()
        self._worker: Remote | None = None
        url, named = self._settings.url, self._settings.model_fields_set
        self._through = ThroughWorker(url, self._settings) if url else None
        """With `url`, the only way to the log."""
        self._own_logs = None if url else ClientLogs(self._settings)
        has_store = self._settings.redis_url or "data_dir" in named
        self._unconfirmed = None if has_store else discovery.named_address(self._settings)
        self._address_is_argument = bool(settings.get("host") or settings.get("port"))
        after_fork(self)

    def _after_fork(self) -> None:
        """Another thread may have been in the middle of a replay, so a child starts its own."""
        self._replays, self._replays_lock = None, threading.Lock()

    @property
    def _logs(self) -> ClientLogs:
        """Every use of a store comes through here."""
        if not (logs := self._own_logs):
            raise SettingsError(
                "this needs the store itself, not a worker's url; give redis_url or data_dir"
            )
        if address := self._unconfirmed:
            discovery.confirm_default_store(logs.current()[0], address, self._address_is_argument)
            self._unconfirmed = None
        return logs

    @property
    def store(self) -> str:
        """Where writes go. It never holds a password."""
        return self._through.remote.url if self._through else self._logs.name()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free all connections and memory. A later call opens them again."""
        for opened in self._worker, self._through and self._through.remote:
            if opened:
                opened.close()
        with self._replays_lock:
            self._drop_replays()
        if self._own_logs:
            self._own_logs.close()

    def _ask(self, request: Request) -> Any:
        """Every query comes through here."""
        self._require_store()
        return self._send(
            lambda: protocol.ask(request, self._settings.wait), lambda: self._answer_here(request)
        )

    def _answer_here(self, request: Request) -> Any:
        replayed = self._with_data(self._local().current())
        answer = replayed.engine.answer(request)
        if isinstance(answer, Answer):
            answer.stale = replayed.is_stale
        return answer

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
            if self._through:
                raise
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
            if not (worker := self._known_worker() or self._connect()):
                break
            try:
                return cast(T, worker.run(exchange()))
            except WorkerGoneError as error:
                self._lose(worker, error)
        return otherwise()

    def _known_worker(self) -> Remote | None:
        """The one that was found last. This never blocks."""
        return self._through.remote if self._through and self._through.is_checked else self._worker

    def _lose(self, worker: Remote, error: WorkerGoneError) -> None:
        if self._through:
            raise LogError(str(error))
        self._worker = None
        worker.close()

    def _connect(self) -> Remote | None:
        if self._through:
            self._through.rules(self._named)
            return self._through.remote
        logs, outage = self._logs, None
        # Unless there are settings to check against the log's, the store need not even be up.
        if not any(self._named) and (
            remote := discovery.named_worker(logs.assumed[0], self._settings)
        ):
            self._worker = remote
            return remote
        with time_limit(self._settings.wait):
            try:
                logs.rules(self._named)
            except LogError as error:
                outage = error
            remote = discovery.find_worker(logs.assumed[0], self._settings)
        if outage and not remote:  # a worker answers through an outage
            raise outage
        self._worker = remote
        return remote

    def _require_store(self) -> None:
        if not self._through and not self._logs.exist():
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
