"""The routes and their handlers. The server and the OpenAPI document are made from this table.

Each query in `query.QUERIES` gets its route without a handler of its own.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, get_type_hints

from streamrec.api import replies, requests, wire
from streamrec.api.status import Status
from streamrec.builtin.pipelines import with_built_ins
from streamrec.errors import LogError, NoDataError, QueryError, StreamrecError
from streamrec.log import rejected
from streamrec.log.partitions import describe
from streamrec.log.position import EntryId
from streamrec.log.time_limit import time_limit
from streamrec.query import QUERIES, USERS
from streamrec.query.options import MAX_STALENESS, Option
from streamrec.query.request import Query, Request
from streamrec.query.values import whole_number
from streamrec.results import Plugins
from streamrec.server import log_routes
from streamrec.server.auth import Caller, RefusedError
from streamrec.server.encoding import Encoder, serializer_of
from streamrec.server.metrics import Metrics
from streamrec.server.queries import QueryRunner
from streamrec.server.watchdog import Watchdog
from streamrec.settings import Settings
from streamrec.worker.freshness import Staleness
from streamrec.worker.loop import Follower

GET, POST, BOTH = ("GET",), ("POST",), ("GET", "POST")

_USERS_TO_TRY = Option("n", whole_number(0, 100), "How many users to name.", default=8)
_LATEST = Option("n", whole_number(1, 10**9), "Only the newest n.", default=20)
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.001, 0.05
# How long the store may take over a question that it answers at once when it is well.
_STORE_SECONDS = 1.0
# How long a scrape waits for the report's counters. A later one gets them otherwise.
_COUNTING_SECONDS = 0.25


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
    needs_api_key: bool = False
    """Whether the read-only key is refused, although it does not write."""


# Not in `api.replies`, which clients import: `log.rejected` would make them load numpy.
@dataclass(slots=True)
class Rejections:
    rejections: list[rejected.Rejection]
    """Newest first."""


class Routes:
    def __init__(
        self,
        worker: Follower,
        settings: Settings,
        address: str,
        metrics: Metrics,
        watchdog: Watchdog,
    ) -> None:
        self._worker, self._settings, self._address = worker, settings, address
        self._metrics, self._watchdog = metrics, watchdog
        self._counting: asyncio.Task[None] | None = None
        self._runner = QueryRunner(worker, watchdog)
        self._log = log_routes.LogRoutes(worker, settings)

    def table(self) -> list[Route]:
        return [
            _route("/v1/events", POST, self._log.events, asks=requests.EVENTS, writes=True),
            _route("/v1/merge", POST, self._log.merge, *log_routes.MERGE, writes=True),
            _route("/v1/append", POST, self._log.append, *log_routes.APPEND, writes=True),
            _route("/v1/configure", POST, self._log.configure, *log_routes.CONFIGURE, writes=True),
            _route("/v1/weights", POST, self._log.weights, *log_routes.WEIGHTS, writes=True),
            _route("/v1/settings", POST, self._log.settings, *log_routes.SETTINGS),
            _route("/v1/dump", POST, self._log.dump, *log_routes.DUMP, needs_api_key=True),
            *map(self._query_route, QUERIES),
            _route("/v1/plugins", GET, self.plugins),
            _route("/v1/rejected", GET, self.rejected, _LATEST),
            _route("/v1/overview", GET, self.overview, _USERS_TO_TRY),
            _route("/v1/status", GET, self.status, *requests.FRESHNESS),
            _route("/v1/access", GET, self.access),
            _route("/metrics", GET, self.metrics),
            _route("/healthz", GET, self.healthz, is_open=True),
            _route("/readyz", GET, self.readyz, is_open=True),
        ]

    def _query_route(self, kind: Query) -> Route:
        form = replies.REPLIES[kind]
        encoder = Encoder(form)

        async def answer(asked: Request, caller: Caller) -> bytes:
            staleness, request = await self._staleness(asked, caller), self._for_engine(kind, asked)
            is_loading = staleness.stale and not self._worker.ready.is_set()
            if is_loading and asked["fresh"] and not self._worker.events:
                raise _still_loading()  # an answer from no events would pass for an empty log
            if caller.read_only:
                request = request.narrowing()

            encode = partial(encoder.encode, asked=asked, staleness=staleness)
            try:
                return await self._runner.run(request, caller.executors, encode)
            except NoDataError:
                if not is_loading:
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

    async def plugins(self, asked: Request, caller: Caller) -> Plugins:
        """The components that the worker has, and the plugins that failed to load."""
        return await caller.executors.wait(lambda: self._worker.engine.plugins())

    async def rejected(self, asked: Request, caller: Caller) -> Rejections:
        """The latest entries of the log that were set aside."""

        def work() -> Rejections:
            kept = [each for log in self._worker.logs for each in rejected.listed(log)]
            return Rejections(sorted(kept, key=lambda each: each.time)[::-1][: asked["n"]])

        return await caller.executors.wait(work)

    async def overview(self, asked: Request, caller: Caller) -> replies.Overview:
        """The pipelines, and some users to try them on."""
        specs = with_built_ins(self._worker.pipelines).items()
        named = {name: spec.model_dump(exclude_none=True) for name, spec in specs}
        pipelines: dict[str, dict[str, Any]] = {"recommend": {}, "predict": {}} | named
        experiments = {
            name: spec.variants for name, spec in self._worker.engine.experiments.items()
        }
        users: list[str] = []
        if asked["n"]:
            some = USERS.request({"n": asked["n"]})
            users = await self._runner.run(some, caller.executors, lambda page: page.users)
        return replies.Overview(pipelines, users, experiments, self._settings.catalog_only)

    async def status(self, asked: Request, caller: Caller) -> Status:
        """What the worker holds, how far behind it is, and what needs an operator."""
        return await self._status(await self._staleness(asked, caller), asked["fresh"], caller)

    async def access(self, asked: Request, caller: Caller) -> replies.Access:
        """What the request's key may do."""
        return replies.Access(caller.read_only)

    async def metrics(self, asked: Request, caller: Caller) -> bytes:
        """Metrics for Prometheus."""
        status = await self._status(self._worker.freshness.current(), False, caller)
        with_report = not caller.read_only  # it holds revenue
        if with_report and self._worker.ready.is_set() and self._metrics.report.take_turn():
            self._counting = asyncio.create_task(self._count_report(caller))
            await asyncio.wait([self._counting], timeout=_COUNTING_SECONDS)
        return self._metrics.render(status, self._worker, with_report)

    async def _count_report(self, caller: Caller) -> None:
        with suppress(StreamrecError):  # the counters then stay as they are
            await caller.executors.wait(lambda: self._metrics.report.refresh(self._worker.engine))

    async def healthz(self, asked: Request, caller: Caller) -> replies.Health:
        """Answers 200 while the process serves, and 503 while it is stuck."""
        self._require_unstuck()
        store = wire.fingerprint(self._worker.logs[0].name)
        return replies.Health("ok", self._worker.id, store)

    async def readyz(self, asked: Request, caller: Caller) -> replies.Readiness:
        """Answers 503 until the first catch-up, and 200 from then on unless it is stuck."""
        self._require_unstuck()
        if not self._worker.ready.is_set():
            raise _still_loading()
        return replies.Readiness("ready")

    def _require_unstuck(self) -> None:
        if stuck := self._watchdog.stuck():
            store = wire.fingerprint(self._worker.logs[0].name)
            identity = {wire.STORE_HEADER: store, wire.WORKER_HEADER: self._worker.id}
            raise RefusedError(503, LogError(stuck), **identity)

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
        try:  # this asks the store for its end, and a paused one would take its own time
            async with asyncio.timeout(max(deadline - time.monotonic(), _STORE_SECONDS)):
                return await caller.executors.wait(
                    lambda: freshness.wait(max(deadline - time.monotonic(), 0))
                )
        except TimeoutError:
            return Staleness(True, freshness.current().lag)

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

    async def _status(self, staleness: Staleness, is_fresh: bool, caller: Caller) -> Status:
        """It waits neither for a query nor for a store that is silent."""
        worker = self._worker
        summary, misses_events = await self._watchdog.summary()
        status = Status.of(summary, worker.logs)
        status.worker, status.lag = self._address, staleness.lag
        status.stale = staleness.stale or misses_events
        own = filter(None, [self._watchdog.stuck(), self._log.problem()])
        status.problems = [*worker.absences(), *worker.problems(), *own]
        status.warnings = worker.warnings()

        def with_store() -> Status:
            whole = deepcopy(status)  # this thread may go on after the reply
            with time_limit(_STORE_SECONDS):
                whole.add_store(worker.logs, self._settings, worker.loops())
            whole.lag = whole.lag if is_fresh else worker.freshness.wait(0).lag
            return whole

        if not worker.freshness.outage:
            with suppress(LogError, TimeoutError):
                return await asyncio.wait_for(caller.executors.wait(with_store), _STORE_SECONDS)
        status.problems = status.problems or ["the worker is behind: the log cannot be reached"]
        return status


def _route(
    path: str,
    methods: tuple[str, ...],
    handler: Callable[[Request, Caller], Awaitable[Any]],
    *options: Option,
    asks: Query | None = None,
    **access: bool,
) -> Route:
    hints = get_type_hints(handler)
    encode = bytes if hints["return"] is bytes else serializer_of(hints["return"]).to_json

    async def answer(asked: Request, caller: Caller) -> bytes:
        return encode(await handler(asked, caller))

    summary = handler.__doc__ or ""
    asks = asks or Query(handler.__name__, summary, *options)
    return Route(path, methods, summary, asks, hints["return"], answer, **access)


def _still_loading() -> LogError:
    return LogError("the worker is still loading, or compiling its kernels; try again shortly")
