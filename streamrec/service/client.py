"""`Client`: the methods of `Recommender`, against the log and its worker."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from streamrec.errors import EventError, LogError, NoDataError, SettingsError
from streamrec.events import Batch, Column, Event
from streamrec.results import Answer, Neighborhood, Plugins, Prediction, Rated, Recommendations
from streamrec.service.remote import WorkerGoneError, find_worker
from streamrec.service.status import Status
from streamrec.service.worker_queries import Columns, WorkerQueries
from streamrec.settings import Choices, EngineSettings, explain, load_settings
from streamrec.stream import entries, recorded, rejected
from streamrec.stream.heartbeat import heartbeats
from streamrec.stream.log import open_log
from streamrec.stream.records import Scale
from streamrec.stream.rejected import Rejection

# What folds the log needs numba, which a query to a running worker should not wait for.
if TYPE_CHECKING:
    from streamrec.engine import Recommender
    from streamrec.service.own_fold import OwnFold
    from streamrec.stream.fold import Fold, Progress
    from streamrec.stream.maintenance import Compaction, Repair

logger = logging.getLogger(__name__)

T = TypeVar("T")
Id = str | int

# `status` is asked in order to see the lag, so it does not wait long for that to pass.
_STATUS_WAIT_SECONDS = 5.0


class Client:
    """Writes go to the log. Queries go to its worker or, if none runs, are answered from the log.

    A query sees every event that was appended before it began. `settings` are those of
    `Settings`, and `progress(description, done, total)` is called during long work. Threads may
    share a client.
    """

    def __init__(
        self, config: Path | str | None = None, progress: Progress | None = None, **settings: Any
    ) -> None:
        self._settings = load_settings(config, **settings)
        self._progress = progress
        self._log = open_log(self._settings)
        self._named_scale = self._settings.scale
        self._established = False
        self._worker: WorkerQueries | None = None
        self.store = self._log.name
        """Where writes go. It never holds a password."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        if own := vars(self).pop("_own", None):
            own.close()
        self._log.close()

    def rate(self, user: Id, item: Id, rating: float, timestamp: object = None) -> None:
        """Add a rating, or replace an earlier one. No timestamp means now."""
        self._send(user=user, item=item, rating=rating, timestamp=timestamp)

    def unrate(self, user: Id, item: Id, timestamp: object = None) -> None:
        self._require_store()
        self._send(type="unrate", user=user, item=item, timestamp=timestamp)

    def forget(self, user: Id) -> None:
        """Remove all that the user has so far. `compact` then removes it from the store too."""
        self._require_store()
        self._send(type="forget", user=user)

    def rate_many(
        self, users: Column, items: Column, ratings: Column = None, timestamps: Column = None
    ) -> None:
        """Add columns of ratings, or likes without `ratings`. If one row is bad, none is added."""
        batch = Batch.parse(users, items, ratings, timestamps, time.time())
        self.append(replace(batch, dated=np.ones_like(batch.dated)))

    def append(self, batch: Batch) -> None:
        """Add events as packed entries. After an error, dated ones can safely be added again."""
        for row, fault in batch.faults(self.scale(), time.time()).items():
            raise EventError(f"row {row}: {fault}")
        if len(batch):
            self._establish()
            entries.append_packed(self._log, batch)

    def _send(self, **given: object) -> None:
        now = time.time()
        # Dated once and for all, so that a retry cannot beat a later event.
        event = Event.parse(given, now)._replace(dated=True)
        if fault := event.fault(self.scale(), now):
            raise EventError(fault)
        self._establish()
        self._log.append([entries.plain(event)])

    def _establish(self) -> None:
        if not self._established:
            recorded.establish(self._log, self._named_scale)
            self._established = True

    def scale(self) -> Scale:
        """The scale that the log has recorded or, while it has no settings, the one named here."""
        return recorded.agreed_scale(self._log, self._named_scale)

    def configure(self, scale: Scale) -> None:
        """Record the scale for all later events. None goes back to inferring it."""
        scale = _checked_scale(scale)
        self._require_store()
        recorded.configure(self._log, scale)
        self._named_scale = None

    def recommend(self, user: Id, n: int = 10, **choices: Unpack[Choices]) -> Recommendations:
        """The best n items that the user has not rated."""
        return self._query(lambda source: source.recommend(user, n, **choices))

    def predict(self, user: Id, item: Id, **choices: Unpack[Choices]) -> Prediction:
        """The rating that the user would give the item."""
        return self._query(lambda source: source.predict(user, item, **choices))

    def similar(self, id: Id, n: int = 10, **choices: Unpack[Choices]) -> Neighborhood:
        """An item's nearest items or, with `by="user"`, a user's nearest users."""
        return self._query(lambda source: source.similar(id, n, **choices))

    def predict_many(
        self, users: Column, items: Column, **choices: Unpack[Choices]
    ) -> NDArray[np.float64]:
        """A predicted rating for each user and the item beside it."""
        return self._query(lambda source: source.predict_many(users, items, **choices))

    def recommend_many(self, users: Column, n: int = 10, **choices: Unpack[Choices]) -> Columns:
        """The columns user, item, score and source, with up to n rows for each user."""
        return self._query(lambda source: source.recommend_many(users, n, **choices))

    def similar_many(self, ids: Column, n: int = 100, **choices: Unpack[Choices]) -> Columns:
        """The columns id, neighbor, similarity and support, with up to n rows for each id."""
        return self._query(lambda source: source.similar_many(ids, n, **choices))

    def history(self, user: Id) -> list[Rated]:
        """The user's ratings, newest first."""
        return self._query(lambda source: source.history(user))

    def status(self) -> Status:
        self._require_store()
        wait = min(self._settings.wait, _STATUS_WAIT_SECONDS)
        return self._ask(lambda worker: worker.status(wait), self._own_status)

    def _own_status(self) -> Status:
        fold = self._own.current()
        status = Status.of(fold.engine.summary(), self._log)
        status.stale, status.problems = bool(fold.losses.missed), fold.losses.describe()
        status.add_store(self._log)
        return status

    def plugins(self) -> Plugins:
        """The components of the running worker or, without one, of this process."""

        def own() -> Plugins:
            from streamrec.plugin.registry import Registry

            return Registry(blocked=self._settings.blocked_plugins).describe()

        try:
            return self._ask(WorkerQueries.plugins, own)
        except LogError:
            return own()

    def dump(self) -> Iterator[Batch]:
        """Every rating, like and unrate marker in the log, as dated events."""
        self._require_store()
        self.scale()
        for problem in {problem for beat in heartbeats(self._log) for problem in beat.problems}:
            logger.warning("a worker reports that %s", problem)
        return self._sound(self._own.detached()).engine.dump()

    def rejected(self) -> list[Rejection]:
        """The latest events that were set aside, oldest first."""
        self._read_to_the_end()
        return rejected.listed(self._log)

    def resend_rejected(self) -> int:
        """Append again, with their first times, the rejected events that pass now."""
        self._read_to_the_end()
        return rejected.resend(self._log, self.scale())

    def clear_rejected(self) -> None:
        self._read_to_the_end()
        rejected.clear(self._log)

    def _read_to_the_end(self) -> None:
        """Have every entry so far looked at, by the worker if it can do so in time."""
        self._require_store()
        if self._ask(lambda worker: worker.status(self._settings.wait).stale, lambda: True):
            self._own.current().keep_rejections()

    def compact(self) -> Compaction:
        """Replace every snapshot and trim the whole log, so that only current ratings remain."""
        from streamrec.stream import maintenance

        self._prepare_maintenance()
        return maintenance.compact(self._log, self._settings, self._progress)

    def repair(self) -> Repair:
        """Append again what the log lost and workers still hold, and accept what none holds."""
        from streamrec.stream import maintenance

        self._prepare_maintenance()
        restored = self._own.restore()
        return maintenance.repair(self._log, self._settings, self._progress, restored)

    def _prepare_maintenance(self) -> None:
        self._require_store()
        recorded.establish(self._log, self.scale())

    @cached_property
    def _own(self) -> OwnFold:
        from streamrec.service.own_fold import OwnFold

        return OwnFold(self._log, self._settings, self._progress)

    def _query(self, ask: Callable[[WorkerQueries | Recommender], T]) -> T:
        def answer_here() -> T:
            fold = self._sound(self._own.current())
            answer = ask(fold.engine)
            if isinstance(answer, Answer):
                answer.stale = bool(fold.losses.missed)
            return answer

        self._require_store()
        return self._ask(ask, answer_here)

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
        remote = find_worker(self._log, self._settings)
        if self._named_scale:
            try:
                self.scale()
            except LogError:
                if not remote:  # a worker answers through an outage
                    raise
        self._worker = WorkerQueries(remote, self._settings.wait) if remote else None
        return self._worker

    def _sound(self, fold: Fold) -> Fold:
        """`fold`, once it is known to have data, and its problems have been said."""
        if not fold.position.count and not fold.events:
            raise self._no_data()
        for problem in fold.losses.describe():
            logger.warning(problem)
        return fold

    def _require_store(self) -> None:
        if not self._log.exists():
            raise self._no_data()

    def _no_data(self) -> NoDataError:
        return NoDataError(
            f"there are no ratings in {self.store} yet; load some with `streamrec ingest FILE` "
            "or `streamrec rate USER ITEM RATING`"
        )


def _checked_scale(scale: Scale) -> Scale:
    try:
        return EngineSettings(scale=scale).scale
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None
