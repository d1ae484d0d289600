"""The methods of `Client` that ask."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from streamrec.api.status import Status
from streamrec.catalog import Record, Subject
from streamrec.client.http import WorkerGoneError, WorkerQueries, find_worker
from streamrec.errors import LogError, NoDataError, StreamrecError
from streamrec.log import partitions
from streamrec.log import settings as recorded
from streamrec.log.protocol import Log
from streamrec.log.records import Rules
from streamrec.log.settings import Recorded
from streamrec.results import (
    Answer,
    Description,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
)
from streamrec.settings import Choices, Narrowing, Settings, Shaping, load_settings

# What folds the log needs numba, which a query to a running worker should not wait for.
if TYPE_CHECKING:
    from streamrec.client.local import LocalReplays
    from streamrec.worker.replay import Progress
# These need numpy or numba, which a query to a running worker should not wait for.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from streamrec.client.http import Columns
    from streamrec.client.local import Folded
    from streamrec.engine import Recommender
    from streamrec.events import Column
    from streamrec.writing import Id


class OwnLogs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._is_known = self._is_established = False
        self._retirements: int | None = None
        self.assumed: Sequence[Log] = partitions.logs_of(settings, settings.partitions or 1)
        """The latest that were found or, before that, those that the settings suggest."""

    def current(self) -> Sequence[Log]:
        with self._lock:
            if not self._is_known:
                found = partitions.logs_of(self._settings, partitions.count(self._settings))
                partitions.close(self.assumed)
                self.assumed = found
                self._is_known = True
            return self.assumed

    def exist(self) -> bool:
        """See `Log.exists`. Redis is not asked, since a worker answers while it is down."""
        return self.assumed[0].exists() or self.current()[0].exists()

    def name(self) -> str:
        with suppress(StreamrecError):
            self.current()
        return partitions.name_of(self.assumed)

    def rules(self, named: Rules) -> Rules:
        """See `recorded.agreed`. A repartitioning shows here, so call it before each write."""
        found = Recorded.read(log := self.current()[0])
        # The namespace may also have left these logs and come back, with other contents.
        if found and (found.retired or self._retirements not in (None, found.retirements)):
            self._is_known = self._is_established = False
            found = Recorded.read(log := self.current()[0])
        self._retirements = found.retirements if found else 0
        return recorded.agree(log, found, named)

    def established(self, named: Rules) -> Sequence[Log]:
        """The logs, ready to be written to."""
        logs = self.current()
        if not self._is_established:
            partitions.establish(logs, self._settings, named)
            self._is_established = True
        return logs

    def close(self) -> None:
        partitions.close(self.assumed)


T = TypeVar("T")


class ClientBase:
    def __init__(
        self, config: Path | str | None = None, progress: Progress | None = None, **settings: Any
    ) -> None:
        self._settings = load_settings(config, **settings)
        self._progress = progress
        self._logs = OwnLogs(self._settings)
        self._named = Rules.of(self._settings)
        self._folds: LocalReplays | None = None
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

    def _own(self) -> LocalReplays:
        from streamrec.client.local import LocalReplays

        with self._folding:
            logs = self._logs.current()
            if self._folds and self._folds.logs is not logs:
                self._drop_folds()
            self._folds = self._folds or LocalReplays(logs, self._settings, self._progress)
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


logger = logging.getLogger(__name__)

# `status` is asked in order to see the lag, so it does not wait long for that to pass.
_STATUS_WAIT_SECONDS = 5.0


class ClientQueries(ClientBase):
    def recommend(self, user: Id, n: int = 10, **options: Unpack[Shaping]) -> Recommendations:
        """The best n items that the user has not rated."""
        return self._query(lambda source: source.recommend(user, n, **options))

    def recommend_for(
        self, items: Column, n: int = 10, **options: Unpack[Shaping]
    ) -> Recommendations:
        """For a guest who likes these items: "people who bought these also bought"."""
        return self._query(lambda source: source.recommend_for(items, n, **options))

    def trending(self, n: int = 10, **options: Unpack[Shaping]) -> Recommendations:
        """What is rated most just now, overall or in some `categories`."""
        return self._query(lambda source: source.trending(n, **options))

    def predict(
        self, user: Id, item: Id, *, explain: bool = False, **choices: Unpack[Choices]
    ) -> Prediction:
        """The rating that the user would give the item."""
        return self._query(lambda source: source.predict(user, item, explain=explain, **choices))

    def similar(self, id: Id, n: int = 10, **options: Unpack[Narrowing]) -> Neighborhood:
        """An item's nearest items or, with `by="user"`, a user's nearest users."""
        return self._query(lambda source: source.similar(id, n, **options))

    def describe(
        self,
        model: str,
        n: int = 50,
        *,
        item: Id | None = None,
        contains: str | None = None,
        at_least: Mapping[str, float] | None = None,
    ) -> Description:
        """What a model has learned, as a table. See `Recommender.describe`."""
        return self._query(
            lambda source: source.describe(
                model, n, item=item, contains=contains, at_least=at_least
            )
        )

    def record(self, id: Id, of: Subject = "item") -> Record | None:
        """An item's or a user's entry in the catalog."""
        return self._query(lambda source: source.record(id, of))

    def categories(self) -> dict[str, int]:
        """The items' categories, and how many items each holds."""
        return self._query(lambda source: source.categories())

    def predict_many(
        self, users: Column, items: Column, **choices: Unpack[Choices]
    ) -> NDArray[np.float64]:
        """A predicted rating for each user and the item beside it."""
        return self._query(lambda source: source.predict_many(users, items, **choices))

    def recommend_many(self, users: Column, n: int = 10, **options: Unpack[Shaping]) -> Columns:
        """The columns user, item, score and source, with up to n rows for each user."""
        return self._query(lambda source: source.recommend_many(users, n, **options))

    def similar_many(self, ids: Column, n: int = 100, **choices: Unpack[Choices]) -> Columns:
        """The columns id, neighbor, similarity and support, with up to n rows for each id."""
        return self._query(lambda source: source.similar_many(ids, n, **choices))

    def history(self, user: Id) -> list[Rated]:
        """The user's ratings, likes and behaviour, newest first."""
        return self._query(lambda source: source.history(user))

    def status(self) -> Status:
        self._require_store()
        wait = min(self._settings.wait, _STATUS_WAIT_SECONDS)
        return self._ask(lambda worker: worker.status(wait), self._own_status)

    def _own_status(self) -> Status:
        folded, logs = self._own().current(), self._logs.current()
        status = Status.of(folded.engine.summary(), logs)
        status.stale, status.problems = folded.is_stale, folded.problems()
        status.add_store(logs, self._settings)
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

    def _query(self, ask: Callable[[WorkerQueries | Recommender], T]) -> T:
        def answer_here() -> T:
            folded = self._sound(self._own().current())
            answer = ask(folded.engine)
            if isinstance(answer, Answer):
                answer.stale = folded.is_stale
            return answer

        self._require_store()
        return self._ask(ask, answer_here)

    def _sound(self, folded: Folded) -> Folded:
        """`folded`, once it is known to have data, and its problems have been said."""
        if folded.is_empty:
            raise self._no_data()
        for problem in folded.problems():
            logger.warning(problem)
        return folded
