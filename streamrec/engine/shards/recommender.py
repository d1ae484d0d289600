"""A `Recommender` whose ratings stay in shards."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn

import numpy as np

from streamrec.catalog import CatalogEvent, Record, Subject
from streamrec.engine.plugin_calls import describe
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.predict import Predicted
from streamrec.engine.recommender import USERS_AT_ONCE, Recommender
from streamrec.engine.shards.shard import ShardLink
from streamrec.engine.shards.store import SummedStore, refuse
from streamrec.errors import EventError
from streamrec.events import Batch, Column, Ids
from streamrec.fields import parse_id
from streamrec.jit.types import Array
from streamrec.plugin import Usage
from streamrec.results import Description, Neighborhood, Prediction, Rated, Recommendations, Summary
from streamrec.settings import Choices, EngineSettings
from streamrec.writing import Id


class ShardedRecommender(Recommender):
    """The same queries and answers. Each runs while all shards hold still, or else fails."""

    _store: SummedStore

    def __init__(
        self,
        settings: EngineSettings,
        links: Sequence[ShardLink],
        partition_of: Callable[[str], int],
        plugins: Iterable[object] = (),
    ) -> None:
        self._start(settings, SummedStore(settings, links, partition_of), plugins, None)

    def predict(self, user: Id, item: Id, **options: Any) -> Prediction:
        with self._store.held([parse_id(user, "user")]):
            return super().predict(user, item, **options)

    def similar(self, id: Id, n: int = 10, **options: Any) -> Neighborhood:
        with self._store.held():
            return super().similar(id, n, **options)

    def similar_many(self, ids: Column, n: int = 100, **choices: Any) -> dict[str, Array]:
        with self._store.held():
            return super().similar_many(ids, n, **choices)

    def describe(self, model: str, n: int = 50, **options: Any) -> Description:
        with self._store.held():
            return super().describe(model, n, **options)

    def history(self, user: Id) -> list[Rated]:
        with self._store.held([parse_id(user, "user")]):
            return super().history(user)

    def record(self, id: Id, of: Subject = "item") -> Record | None:
        with self._store.held([parse_id(id, of)] if of == "user" else []):
            return super().record(id, of)

    def categories(self) -> dict[str, int]:
        with self._store.held():
            return super().categories()

    def summary(self) -> Summary:
        with self._store.held():
            own, budgets = super().summary(), 1 + len(self._store.shards.peers)
            return replace(own, users=self._store.users, memory=own.memory * budgets)

    def dump(self, size: int = 250_000) -> Iterator[Batch]:
        name = secrets.token_hex(8)
        for peer in self._store.shards.peers:
            for part in count():
                with self._store.querying:
                    batch = peer.link.submit("dump", name, size, part)()
                if batch is None:
                    break
                yield batch

    def dump_catalog(self) -> list[CatalogEvent]:
        with self._store.querying:
            first, *others = self._store.shards.ask_alike("dump_catalog")
        return [*first, *(event for each in others for event in each if event.subject == "user")]

    def fit_in_background(self) -> None:
        """There is nothing to fit."""

    def warm(self) -> bool:
        """The shards warm their own rows."""
        return False

    def _takes_no_writes(self, *_: Any, **__: Any) -> NoReturn:
        raise EventError("the front of several shards takes no writes; append them to the log")

    apply = apply_catalog = _write_event = _write_batch = _takes_no_writes

    @staticmethod
    def _vet(pipeline: Pipeline) -> None:
        if isinstance(pipeline.main, Usage) and pipeline.main.by == "user":
            refuse("comparing users")
        for model in pipeline.models:
            if not model.live:
                refuse(f"the fitted {describe(model)}")

    def _recommend(
        self, who: str | list[str], n: int, max_age: float, options: Mapping[str, Any]
    ) -> Recommendations:
        with self._store.held([who] if isinstance(who, str) else []):
            return super()._recommend(who, n, max_age, options)

    def _recommend_some(self, users: Ids, n: int, options: Mapping[str, Any]) -> dict[str, Array]:
        with self._store.held(users.names):
            return super()._recommend_some(users, n, options)

    def _predict(self, users: Ids, items: Ids, choices: Choices) -> Predicted:
        size = len(users.codes)
        whole = Predicted(np.empty(size), np.empty(size, np.bool_), np.empty(size), None)
        # Some users at a time, so that the front never holds everyone's ratings.
        for first in range(0, max(len(users.names), 1), USERS_AT_ONCE):
            rows = np.flatnonzero((users.codes >= first) & (users.codes < first + USERS_AT_ONCE))
            with self._store.held((some := users.take(rows)).names):
                part = super()._predict(some, items.take(rows), choices)
            whole.ratings[rows], whole.fell_back[rows], whole.unclipped[rows], _ = part
        return whole
