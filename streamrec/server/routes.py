"""The routes and their handlers. The server and the OpenAPI document are made from this table.

Each query in `query.QUERIES` gets its route without a handler of its own.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from streamrec.api import replies, requests, wire
from streamrec.api.status import Status
from streamrec.errors import LogError, NoDataError, QueryError
from streamrec.log import rejected
from streamrec.log.append import submit
from streamrec.log.partitions import describe
from streamrec.log.position import EntryId
from streamrec.query import MAX_STALENESS, QUERIES, Option, Query, Request, whole_number
from streamrec.results import Plugins
from streamrec.server.auth import Caller
from streamrec.server.metrics import Metrics
from streamrec.settings import Settings
from streamrec.worker.freshness import Staleness
from streamrec.worker.loop import Follower

GET, POST, BOTH = ("GET",), ("POST",), ("GET", "POST")

_USERS_TO_TRY = 8
_RATINGS_TO_FIND_THEM = 2000
_LATEST = Option("n", whole_number(1, 1000), "Only the newest n.", default=20)
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.001, 0.05


@dataclass(frozen=True, slots=True)
class Route:
    path: str
    methods: tuple[str, ...]
    summary: str
    asks: Query
    gives: Any
    """The reply's type. `bytes` is plain text."""
    answer: Callable[[Request, Caller], Awaitable[bytes]]
    is_open: bool = False
    """Whether it needs no key."""
    writes: bool = False


# Not in `api.replies`, which clients import: `log.rejected` would make them load numpy.
@dataclass(slots=True)
class Rejections:
    rejections: list[rejected.Rejection]
    """Newest first."""


class Routes:
    def __init__(
        self, worker: Follower, settings: Settings, address: str, metrics: Metrics
    ) -> None:
        self._worker, self._settings, self._address = worker, settings, address
        self._metrics = metrics

    def table(self) -> list[Route]:
        return [
            _route("/v1/events", POST, self.events, asks=requests.EVENTS, writes=True),
            *map(self._query_route, QUERIES),
            _route("/v1/plugins", GET, self.plugins),
            _route("/v1/rejected", GET, self.rejected, _LATEST),
            _route("/v1/overview", GET, self.overview),
            _route("/v1/status", GET, self.status, *requests.FRESHNESS),
            _route("/v1/access", GET, self.access),
            _route("/metrics", GET, self.metrics),
            _route("/healthz", GET, self.healthz, is_open=True),
            _route("/readyz", GET, self.readyz, is_open=True),
        ]

    def _query_route(self, kind: Query) -> Route:
        form = replies.REPLIES[kind]
        encode = _encoder(form.kind)

        async def answer(asked: Request, caller: Caller) -> bytes:
            staleness, request = await self._staleness(asked, caller), self._for_engine(kind, asked)

            def work() -> bytes:
                # The engine is looked up only now, as a recovery may replace it.
                body = form.body(self._worker.engine.answer(request), asked)
                body.stale, body.lag = staleness
                return encode(body)

            executors = caller.executors
            executor = executors.heavy if requests.is_heavy(asked) else executors.quick
            try:
                return await executor.run(work)
            except NoDataError:
                if self._worker.ready.is_set():
                    raise
                raise _still_loading() from None

        methods, asks = POST if kind.batch else BOTH, requests.over_http(kind)
        return Route(f"/v1/{kind.name}", methods, kind.summary, asks, form.kind, answer)

    def _for_engine(self, kind: Query, asked: Request) -> Request:
        """Without the parameters that only HTTP has, and with the worker's `max_staleness`."""
        values = {name: value for name, value in asked.values.items() if name in kind.options}
        if MAX_STALENESS.name in kind.options and not (asked["fresh"] or asked["after"]):
            values.setdefault(MAX_STALENESS.name, self._settings.max_staleness)
        return Request(kind, values)

    async def events(self, asked: Request, caller: Caller) -> replies.Receipt:
        """Append one event or a list; none, if one is bad. It answers once the log has them."""
        events = asked["events"]
        position = await caller.executors.append(lambda: submit(self._worker.logs, events))
        return replies.Receipt(len(events), position)

    async def plugins(self, asked: Request, caller: Caller) -> Plugins:
        """The components that the worker has, and the plugins that failed to load."""
        return await caller.executors.quick.run(lambda: self._worker.engine.plugins())

    async def rejected(self, asked: Request, caller: Caller) -> Rejections:
        """The latest entries of the log that were set aside."""

        def work() -> Rejections:
            kept = [each for log in self._worker.logs for each in rejected.listed(log)]
            return Rejections(sorted(kept, key=lambda each: each.time)[::-1][: asked["n"]])

        return await caller.executors.heavy.run(work)

    async def overview(self, asked: Request, caller: Caller) -> replies.Overview:
        """The configured pipelines, and some users to try them on."""

        def work() -> replies.Overview:
            pipelines = self._worker.pipelines.items()
            named = {name: spec.model_dump(exclude_none=True) for name, spec in pipelines}
            some = next(self._worker.engine.dump(_RATINGS_TO_FIND_THEM), None)
            users = list(dict.fromkeys(some.users.tolist()))[:_USERS_TO_TRY] if some else []
            return replies.Overview({"recommend": {}, "predict": {}} | named, users)

        return await caller.executors.heavy.run(work)

    async def status(self, asked: Request, caller: Caller) -> Status:
        """What the worker holds, how far behind it is, and what needs an operator."""
        staleness = await self._staleness(asked, caller)
        return await caller.executors.wait(lambda: self._status(staleness, asked["fresh"]))

    async def access(self, asked: Request, caller: Caller) -> replies.Access:
        """What the request's key may do."""
        return replies.Access(caller.read_only)

    async def metrics(self, asked: Request, caller: Caller) -> bytes:
        """Metrics for Prometheus."""
        staleness = self._worker.freshness.current()
        status = await caller.executors.wait(lambda: self._status(staleness, is_fresh=False))
        return await caller.executors.wait(lambda: self._metrics.render(status, self._worker))

    async def healthz(self, asked: Request, caller: Caller) -> replies.Health:
        """Answers while the process serves."""
        store = wire.fingerprint(self._worker.logs[0].name)
        return replies.Health("ok", self._worker.id, store)

    async def readyz(self, asked: Request, caller: Caller) -> replies.Readiness:
        """Answers 503 until the first catch-up, and 200 from then on."""
        if not self._worker.ready.is_set():
            raise _still_loading()
        return replies.Readiness("ready")

    async def _staleness(self, asked: Request, caller: Caller) -> Staleness:
        freshness, fresh, after = self._worker.freshness, asked["fresh"], asked["after"]
        if not fresh and not after:
            return freshness.current()
        seconds = self._settings.wait if asked["wait"] is None else asked["wait"]
        deadline = time.monotonic() + min(seconds, caller.max_wait)
        if after and not await self._reaches(self._entries(after), deadline):
            return Staleness(True, freshness.current().lag)
        if not fresh:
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
    handler: Callable[[Request, Caller], Awaitable[Any]],
    *options: Option,
    asks: Query | None = None,
    is_open: bool = False,
    writes: bool = False,
) -> Route:
    hints = get_type_hints(handler)
    encode = bytes if hints["return"] is bytes else _encoder(hints["return"])

    async def answer(asked: Request, caller: Caller) -> bytes:
        return encode(await handler(asked, caller))

    summary = handler.__doc__ or ""
    asks = asks or Query(handler.__name__, summary, *options)
    return Route(path, methods, summary, asks, hints["return"], answer, is_open, writes)


def _encoder(kind: Any) -> Callable[[Any], bytes]:
    return TypeAdapter(kind).serializer.to_json


def _still_loading() -> LogError:
    return LogError("the worker is still loading; try again shortly")
