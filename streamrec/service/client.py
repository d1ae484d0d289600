"""`Client`: the methods of `Recommender`, against the log and its worker."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from streamrec.catalog import CatalogEvent, Record, Subject
from streamrec.errors import EventError, LogError, SettingsError
from streamrec.events import Batch, Column, Event, Kind
from streamrec.results import (
    Answer,
    Description,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
)
from streamrec.service.client_maintenance import ClientMaintenance
from streamrec.service.status import Status
from streamrec.service.worker_queries import Columns, WorkerQueries
from streamrec.settings import Choices, EngineSettings, Narrowing, Shaping, explain
from streamrec.stream import entries, partitions, recorded, routing
from streamrec.stream.heartbeat import heartbeats
from streamrec.stream.log import Log
from streamrec.stream.records import Rules, Scale
from streamrec.writing import Id, Writer

# What folds the log needs numba, which a query to a running worker should not wait for.
if TYPE_CHECKING:
    from streamrec.engine import Recommender
    from streamrec.service.own_fold import Folded

logger = logging.getLogger(__name__)

T = TypeVar("T")

# `status` is asked in order to see the lag, so it does not wait long for that to pass.
_STATUS_WAIT_SECONDS = 5.0


class Client(ClientMaintenance, Writer):
    """Writes go to the log. Queries go to its worker or, if none runs, are answered from the log.

    A query sees every event that was appended before it began. `settings` are those of
    `Settings`, and `progress(description, done, total)` is called during long work. Threads may
    share a client.
    """

    def append(self, batch: Batch) -> None:
        """Add events as packed entries. After an error, dated ones can safely be added again."""
        for row, fault in batch.faults(self.scale(), time.time()).items():
            raise EventError(f"row {row}: {fault}")
        if len(batch):
            routing.append_batch(self._writable(), batch)

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        self._rules()
        # Packed first, so that a bad event leaves nothing behind.
        if any(shares := routing.pack_catalog(self._logs.current(), events)):
            for log, share in zip(self._writable(), shares, strict=True):
                entries.append(log, share)

    def _rules(self) -> tuple[Scale, dict[str, float]]:
        rules = self._logs.rules(self._named)
        return rules.scale, rules.behaviors

    def _write_event(self, event: Event) -> None:
        if event.kind in (Kind.UNRATE, Kind.FORGET):
            self._require_store()
        routing.append_events(self._writable(), [event])

    def _write_batch(self, batch: Batch) -> None:
        # Dated once and for all, so that a retry cannot beat a later event.
        self.append(replace(batch, dated=np.ones_like(batch.dated)))

    def _catalog(self, **fields: object) -> None:
        if fields["type"] not in ("item", "user"):
            self._require_store()
        super()._catalog(**fields)

    def _writable(self) -> Sequence[Log]:
        return self._logs.established(self._named)

    def scale(self) -> Scale:
        """The scale that the log has recorded or, while it has no settings, the one named here."""
        return self._rules()[0]

    def event_types(self) -> dict[str, float]:
        """The strength of each type of behaviour, built-in ones too, recorded like the scale."""
        return self._rules()[1]

    def configure(
        self,
        scale: Scale | EllipsisType = ...,
        event_types: Mapping[str, float] | EllipsisType | None = ...,
    ) -> None:
        """Record settings for all later events. One that is left out stays as it is.

        A scale of None is inferred. `event_types` replace those that were recorded before.
        """
        changes = _checked(scale=scale, event_types=event_types or {})
        self._require_store()
        named = self._named._replace(**changes)
        self._logs.rules(Rules())
        partitions.establish(logs := self._logs.current(), self._settings, named)
        # Writers go by the first partition, so the others must accept what it does by then.
        for log in reversed(logs):
            recorded.configure(log, **changes)
        self._named = named._replace(**{name: Rules._field_defaults[name] for name in changes})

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

    def dump(self) -> Iterator[Batch]:
        """Every rating, like, signal and unrate marker in the log, as dated events."""
        self._prepare_dump()
        beats = [beat for log in self._logs.current() for beat in heartbeats(log)]
        for problem in {problem for beat in beats for problem in beat.problems}:
            logger.warning("a worker reports that %s", problem)
        return self._sound(self._own().detached()).engine.dump()

    def dump_catalog(self) -> list[CatalogEvent]:
        """Events that restore the catalog. Call it before `dump`, and the log is read only once."""
        self._prepare_dump()
        return self._sound(self._own().current()).engine.dump_catalog()

    def _prepare_dump(self) -> None:
        self._require_store()
        self._rules()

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


def _checked(**given: Any) -> dict[str, Any]:
    """The settings that are not left out, in their checked form."""
    named = {name: value for name, value in given.items() if value is not ...}
    try:
        return EngineSettings(**named).model_dump(include=set(named))
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None
