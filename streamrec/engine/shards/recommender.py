"""A `Recommender` whose ratings stay in shards."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NoReturn

import numpy as np

from streamrec import query
from streamrec.catalog import CatalogEvent
from streamrec.engine.plugin_calls import describe
from streamrec.engine.query import batches
from streamrec.engine.query.audience import audience
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.predict import Predicted
from streamrec.engine.recommender import Recommender
from streamrec.engine.report.build import Reader
from streamrec.engine.shards.shard import ShardLink
from streamrec.engine.shards.store import SummedStore, refuse
from streamrec.errors import EventError
from streamrec.events import Batch
from streamrec.fields import parse_id
from streamrec.plugin import Usage
from streamrec.query.request import Request
from streamrec.results import Summary
from streamrec.settings import EngineSettings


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
        self._partition_of = partition_of
        settings = settings.model_copy(update={"expire_after": None})  # the shards' logs decide
        self._start(settings, SummedStore(settings, links, partition_of), plugins, None)

    def _answer(self, request: Request) -> Any:
        """A batch goes some users at a time, so that the front never holds everyone's ratings."""
        if request.query is query.RECOMMEND_MANY:
            return batches.by_slices(request, self._ask_held)
        if request.query is query.PREDICT_MANY:
            return self._predict_in_parts(request).ratings
        if request.query is query.PREDICT_DETAILED:
            return self._predict_in_parts(request)
        if request.query is query.AUDIENCE:
            return audience(request, self._ask_held)
        return self._ask_held(request)

    def _ask_held(self, request: Request) -> Any:
        with self._store.held(_users_of(request)):
            if self._store.weights != self._weights:
                self.set_weights(self._store.weights)
            return super()._answer(request)

    def _predict_in_parts(self, request: Request) -> Predicted:
        users, items = batches.column(request, "users"), batches.column(request, "items")
        size, step = len(users.codes), batches.USERS_AT_ONCE
        whole = Predicted(np.empty(size), np.empty(size, np.bool_), np.empty(size), None)
        for first in range(0, max(len(users.names), 1), step):
            rows = np.flatnonzero((users.codes >= first) & (users.codes < first + step))
            some = request.values | {"users": users.take(rows), "items": items.take(rows)}
            part = self._ask_held(Request(query.PREDICT_DETAILED, some))
            whole.ratings[rows], whole.fell_back[rows], whole.unclipped[rows], _ = part
        return whole

    def _report_readers(self) -> list[Reader]:
        def read(link: ShardLink, start: int, since: float | None) -> Any:
            with self._store.querying:
                return link.submit("report_part", start, since)()

        return [partial(read, peer.link) for peer in self._store.shards.peers]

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

    def dump_from(self, start: int, size: int) -> tuple[Batch, int | None]:
        """`start` holds a shard's number and that of one of its users."""
        peers = self._store.shards.peers
        user, shard = divmod(start, len(peers))
        with self._store.querying:
            batch, stop = peers[shard].link.submit("dump_from", user, size)()
        if stop:
            return batch, stop * len(peers) + shard
        return batch, shard + 1 if shard + 1 < len(peers) else None

    def dump_user(self, user: str | int) -> Batch:
        name = parse_id(user, "user")
        with self._store.querying:
            link = self._store.shards.peers[self._partition_of(name)].link
            batch: Batch = link.submit("dump_user", name)()
        return batch

    def dump_catalog(self) -> list[CatalogEvent]:
        with self._store.querying:
            first, *others = self._store.shards.ask_alike("dump_catalog")
        return [*first, *(event for each in others for event in each if event.subject == "user")]

    def begin_turn(self) -> None:
        """The front has no ratings to copy, so a query keeps the shards until its deadline."""

    def fit_in_background(self) -> None:
        """There is nothing to fit."""

    def warm(self) -> bool:
        """The shards warm their own rows."""
        return False

    def _takes_no_writes(self, *_: Any, **__: Any) -> NoReturn:
        raise EventError("the front of several shards takes no writes; append them to the log")

    apply = apply_catalog = _write_event = _write_batch = _merge = _takes_no_writes

    @staticmethod
    def _vet(pipeline: Pipeline) -> None:
        if isinstance(pipeline.main, Usage) and pipeline.main.by == "user":
            refuse("comparing users")
        for model in pipeline.models:
            if not model.live:
                refuse(f"the fitted {describe(model)}")


def _users_of(request: Request) -> Sequence[str]:
    """The users whose ratings or record the front must borrow from their shards."""
    values = request.values
    if "users" in values:
        return batches.column(request, "users").names
    if values.get("of") == "user":
        return [values["id"]]
    return [values["user"]] if "user" in values else []
