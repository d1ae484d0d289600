"""A `Client`'s ways to the data: its logs, a running worker, and its own folds."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from streamrec.errors import LogError, NoDataError
from streamrec.service.own_logs import OwnLogs
from streamrec.service.remote import WorkerGoneError, find_worker
from streamrec.service.worker_queries import WorkerQueries
from streamrec.settings import load_settings
from streamrec.stream.records import Rules

# What folds the log needs numba, which a query to a running worker should not wait for.
if TYPE_CHECKING:
    from streamrec.service.own_fold import OwnFolds
    from streamrec.stream.fold import Progress

T = TypeVar("T")


class ClientBase:
    def __init__(
        self, config: Path | str | None = None, progress: Progress | None = None, **settings: Any
    ) -> None:
        self._settings = load_settings(config, **settings)
        self._progress = progress
        self._logs = OwnLogs(self._settings)
        self._named = Rules.of(self._settings)
        self._folds: OwnFolds | None = None
        self._folding = threading.Lock()
        self._worker: WorkerQueries | None = None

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
        self._drop_folds()
        self._logs.close()

    def _own(self) -> OwnFolds:
        from streamrec.service.own_fold import OwnFolds

        with self._folding:
            logs = self._logs.current()
            if self._folds and self._folds.logs is not logs:
                self._drop_folds()
            self._folds = self._folds or OwnFolds(logs, self._settings, self._progress)
            return self._folds

    def _drop_folds(self) -> None:
        folds, self._folds = self._folds, None
        if folds:
            folds.close()

    def _ask(self, ask_worker: Callable[[WorkerQueries], T], otherwise: Callable[[], T]) -> T:
        for _ in range(2):
            if not (worker := self._worker or self._connect()):
                break
            try:
                return ask_worker(worker)
            except WorkerGoneError:
                self._worker = None
                worker.close()
        return otherwise()

    def _connect(self) -> WorkerQueries | None:
        outage = None
        try:
            self._logs.rules(self._named)
        except LogError as error:
            outage = error
        remote = find_worker(self._logs.assumed[0], self._settings)
        if outage and not remote:  # a worker answers through an outage
            raise outage
        self._worker = WorkerQueries(remote, self._settings.wait) if remote else None
        return self._worker

    def _require_store(self) -> None:
        if not self._logs.exist():
            raise self._no_data()

    def _no_data(self) -> NoDataError:
        return NoDataError(
            f"there are no ratings in {self.store} yet; load some with `streamrec ingest FILE` "
            "or `streamrec rate USER ITEM RATING`"
        )
