"""The table of routes, from which both the server and the OpenAPI document are made."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from numpy.typing import NDArray
from pydantic import TypeAdapter

from streamrec.api import replies, requests, wire
from streamrec.api.status import Status
from streamrec.engine import Recommender
from streamrec.errors import LogError, NoDataError, QueryError
from streamrec.fields import parse_id
from streamrec.log import rejected
from streamrec.log.append import submit
from streamrec.log.partitions import describe
from streamrec.log.position import EntryId
from streamrec.results import Description, Neighborhood, Plugins, Prediction, Recommendations
from streamrec.server.auth import Caller
from streamrec.server.metrics import Metrics
from streamrec.settings import Settings
from streamrec.worker.freshness import Staleness
from streamrec.worker.loop import Follower

_USERS_TO_TRY = 8
_RATINGS_TO_FIND_THEM = 2000


class Queries:
    """Each runs on a executor, and picks up the engine only then, as a recovery may replace it."""

    def __init__(self, worker: Follower, settings: Settings) -> None:
        self._worker, self._max_staleness = worker, settings.max_staleness

    @property
    def _engine(self) -> Recommender:
        return self._worker.engine

    def recommend(self, asked: requests.Recommend) -> Recommendations:
        """The best items for a user, or for a guest who likes some items."""
        if asked.user is None and asked.item is None:
            raise QueryError("parameter user is missing; for a guest, give what they like as item")
        if asked.user is not None and asked.item is not None:
            raise QueryError("give user or item, not both; to rank some items, give candidates")
        engine, reuse, options = self._engine, self._reuse(asked), asked.options()
        if asked.item is None:
            return engine.recommend(asked.user, asked.n, max_staleness=reuse, **options)
        return engine.recommend_for(asked.item, asked.n, max_staleness=reuse, **options)

    def trending(self, asked: requests.Shaped) -> Recommendations:
        """What is rated most just now."""
        return self._engine.trending(asked.n, **asked.options())

    def similar(self, asked: requests.Similar) -> Neighborhood:
        """An item's nearest items, or a user's nearest users."""
        reuse = self._reuse(asked)
        return self._engine.similar(asked.id, asked.n, max_staleness=reuse, **asked.options())

    def predict(self, asked: requests.Predict) -> Prediction:
        """The rating that a user would give an item."""
        return self._engine.predict(asked.user, asked.item, **asked.options())

    def describe(self, asked: requests.Describe) -> Description:
        """What a model has learned, as a table."""
        return self._engine.describe(
            asked.model, asked.n, item=asked.item, contains=asked.contains, at_least=asked.at_least
        )

    def history(self, asked: requests.History) -> replies.History:
        """A user's ratings, likes and behaviour."""
        ratings = self._engine.history(asked.user)
        return replies.History(parse_id(asked.user), ratings[: asked.n], len(ratings))

    def record(self, asked: requests.Lookup) -> replies.CatalogEntry:
        """An item's or a user's entry in the catalog."""
        return replies.CatalogEntry(self._engine.record(asked.id, asked.of))

    def categories(self, asked: requests.Timing) -> replies.Categories:
        """The items' categories."""
        return replies.Categories(self._engine.categories())

    def predict_many(self, asked: requests.PredictMany) -> replies.ManyPredictions:
        """A predicted rating for each user and the item beside it."""
        ratings = self._engine.predict_many(asked.users, asked.items, **asked.options())
        return replies.ManyPredictions(replies.RatingColumn(ratings.tolist()))

    def recommend_many(self, asked: requests.RecommendMany) -> replies.ManyRecommendations:
        """The best items for each of many users."""
        columns = self._engine.recommend_many(asked.users, asked.n, **asked.options())
        return replies.ManyRecommendations(replies.RecommendationColumns(**_listed(columns)))

    def similar_many(self, asked: requests.SimilarMany) -> replies.ManyNeighbors:
        """The nearest neighbours of each of many items or users."""
        columns = self._engine.similar_many(asked.ids, asked.n, **asked.options())
        return replies.ManyNeighbors(replies.NeighborColumns(**_listed(columns)))

    def plugins(self, asked: requests.Asked) -> Plugins:
        """The components that the worker has, and the plugins that failed to load."""
        return self._engine.plugins()

    def rejected(self, asked: requests.Latest) -> replies.Rejections:
        """The latest entries of the log that were set aside."""
        kept = [each for log in self._worker.logs for each in rejected.listed(log)]
        return replies.Rejections(sorted(kept, key=lambda each: each.time)[::-1][: asked.n])

    def overview(self, asked: requests.Survey) -> replies.Overview:
        """The configured pipelines, and some users to try them on."""
        named = {
            n: spec.model_dump(exclude_none=True) for n, spec in self._worker.pipelines.items()
        }
        some = next(self._engine.dump(_RATINGS_TO_FIND_THEM), None)
        users = list(dict.fromkeys(some.users.tolist()))[:_USERS_TO_TRY] if some else []
        return replies.Overview({"recommend": {}, "predict": {}} | named, users)

    def _reuse(self, asked: requests.Reusing) -> float:
        if asked.max_staleness is not None:
            return asked.max_staleness
        return 0.0 if asked.fresh or asked.after else self._max_staleness


def _listed(columns: Mapping[str, NDArray[Any]]) -> dict[str, list[Any]]:
    return {name: column.tolist() for name, column in columns.items()}


GET, POST, BOTH = ("GET",), ("POST",), ("GET", "POST")

_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.001, 0.05


@dataclass(frozen=True, slots=True)
class Route:
    path: str
    methods: tuple[str, ...]
    summary: str
    asks: type[requests.Asked]
    gives: Any
    """The reply's type. `bytes` is plain text."""
    answer: Callable[[Any, Caller], Awaitable[bytes]]
    is_open: bool = False
    """Whether it needs no key."""
    writes: bool = False


class Routes:
    def __init__(
        self, worker: Follower, settings: Settings, address: str, metrics: Metrics
    ) -> None:
        self._worker, self._settings, self._address = worker, settings, address
        self._metrics = metrics

    def table(self) -> list[Route]:
        ask = Queries(self._worker, self._settings)
        lists = ask.recommend, ask.trending, ask.similar, ask.predict, ask.describe
        lookups = ask.history, ask.record, ask.categories, ask.plugins, ask.rejected, ask.overview
        batches = ask.recommend_many, ask.predict_many, ask.similar_many
        return [
            _route("/v1/events", POST, self.events, writes=True),
            *(self._query(query, BOTH) for query in lists),
            *(self._query(query, POST) for query in batches),
            *(self._query(query, GET) for query in lookups),
            _route("/v1/status", GET, self.status),
            _route("/v1/access", GET, self.access),
            _route("/metrics", GET, self.metrics),
            _route("/healthz", GET, self.healthz, is_open=True),
            _route("/readyz", GET, self.readyz, is_open=True),
        ]

    async def events(self, asked: requests.Events, caller: Caller) -> replies.Receipt:
        """Append one event or a list; none, if one is bad. It answers once the log has them."""
        position = await caller.executors.append(lambda: submit(self._worker.logs, asked.events))
        return replies.Receipt(len(asked.events), position)

    async def status(self, asked: requests.Timing, caller: Caller) -> Status:
        """What the worker holds, how far behind it is, and what needs an operator."""
        staleness = await self._staleness(asked, caller)
        return await caller.executors.wait(lambda: self._status(staleness, asked.fresh))

    async def access(self, asked: requests.Asked, caller: Caller) -> replies.Access:
        """What the request's key may do."""
        return replies.Access(caller.read_only)

    async def metrics(self, asked: requests.Asked, caller: Caller) -> bytes:
        """Metrics for Prometheus."""
        status = await self.status(requests.Timing(), caller)
        return await caller.executors.wait(lambda: self._metrics.render(status, self._worker))

    async def healthz(self, asked: requests.Asked, caller: Caller) -> replies.Health:
        """Answers while the process serves."""
        store = wire.fingerprint(self._worker.logs[0].name)
        return replies.Health("ok", self._worker.id, store)

    async def readyz(self, asked: requests.Asked, caller: Caller) -> replies.Readiness:
        """Answers 503 until the first catch-up, and 200 from then on."""
        if not self._worker.ready.is_set():
            raise _still_loading()
        return replies.Readiness("ready")

    def _query(self, query: Callable[[Any], Any], methods: tuple[str, ...]) -> Route:
        hints = get_type_hints(query)
        encode, is_timed = _encoder(hints["return"]), issubclass(hints["asked"], requests.Timing)

        async def answer(asked: Any, caller: Caller) -> bytes:
            staleness = await self._staleness(asked, caller) if is_timed else None

            def work() -> bytes:
                found = query(asked)
                if staleness:
                    found.stale, found.lag = staleness
                return encode(found)

            executor = caller.executors.heavy if asked.is_heavy() else caller.executors.quick
            try:
                return await executor.run(work)
            except NoDataError:
                if self._worker.ready.is_set():
                    raise
                raise _still_loading() from None

        path, summary = f"/v1/{query.__name__}", query.__doc__ or ""
        return Route(path, methods, summary, hints["asked"], hints["return"], answer)

    async def _staleness(self, asked: requests.Timing, caller: Caller) -> Staleness:
        freshness = self._worker.freshness
        if not asked.fresh and not asked.after:
            return freshness.current()
        seconds = self._settings.wait if asked.wait is None else asked.wait
        deadline = time.monotonic() + min(seconds, caller.max_wait)
        if asked.after and not await self._reaches(self._entries(asked.after), deadline):
            return Staleness(True, freshness.current().lag)
        if not asked.fresh:
            return freshness.current()
        return await caller.executors.wait(
            lambda: freshness.wait(max(deadline - time.monotonic(), 0))
        )

    def _entries(self, position: str) -> list[EntryId]:
        entries = position.encode().split(b",")
        if len(entries) != (partitions := len(self._worker.logs)):
            raise QueryError(
                f"after needs one id for each partition, and the log has {describe(partitions)}; "
                "join them by commas, with 0-0 for any that you did not write to"
            )
        return list(map(EntryId.parse, entries))

    async def _reaches(self, entries: list[EntryId], deadline: float) -> bool:
        """Holds no thread, since a caller may name a position that never comes."""
        pause = _FIRST_LOOK_SECONDS
        while not self._worker.has_applied(entries):
            if (left := deadline - time.monotonic()) <= 0 or self._worker.stopping:
                return False
            await asyncio.sleep(min(pause, left))
            pause = min(1.2 * pause, _LAST_LOOK_SECONDS)
        return True

    def _status(self, staleness: Staleness, is_fresh: bool) -> Status:
        worker = self._worker
        status = Status.of(worker.summary(), worker.logs)
        status.worker, (status.stale, status.lag) = self._address, staleness
        status.problems, status.warnings = worker.absences() + worker.problems(), worker.warnings()
        with suppress(LogError):
            if not worker.freshness.outage:
                status.add_store(worker.logs, self._settings, worker.loops())
                if not is_fresh:
                    status.lag = worker.freshness.wait(0).lag
        if status.entries is None and not status.problems:
            status.problems.append("the worker is behind: the log cannot be reached")
        return status


def _route(
    path: str,
    methods: tuple[str, ...],
    handler: Callable[[Any, Caller], Awaitable[Any]],
    **traits: bool,
) -> Route:
    hints = get_type_hints(handler)
    encode = bytes if hints["return"] is bytes else _encoder(hints["return"])

    async def answer(asked: Any, caller: Caller) -> bytes:
        return encode(await handler(asked, caller))

    summary = handler.__doc__ or ""
    return Route(path, methods, summary, hints["asked"], hints["return"], answer, **traits)


def _encoder(kind: Any) -> Callable[[Any], bytes]:
    return TypeAdapter(kind).serializer.to_json


def _still_loading() -> LogError:
    return LogError("the worker is still loading; try again shortly")
