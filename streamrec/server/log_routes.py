"""The handlers of the routes that write to the log, or give out what it holds.

Besides `/v1/events` and `/v1/merge`, they are what `Client(url=...)` uses in place of a store.
"""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from streamrec.api import replies, requests, wire
from streamrec.api.remote import CATALOG, Appended, DumpPart, LogSettings
from streamrec.api.requests import OBJECT, WAIT
from streamrec.engine import Recommender
from streamrec.errors import EventError, LogError, QueryError
from streamrec.log import append, configuring, entries, partitions
from streamrec.log import settings as log_settings
from streamrec.log.merge import Merged, merge
from streamrec.log.position import START
from streamrec.log.records import Rules
from streamrec.log.types import Fields
from streamrec.query.options import Option
from streamrec.query.request import Request
from streamrec.query.values import TEXT, one_id
from streamrec.server.auth import Caller
from streamrec.settings import Settings
from streamrec.worker.loop import Follower

T = TypeVar("T")

MERGE = (
    Option("user", one_id("guest"), "The guest, who is then forgotten.", required=True),
    Option("into", one_id("user"), "The user who gets the guest's events.", required=True),
    WAIT,
)
APPEND = (
    Option("frame", TEXT, "A packed entry of events or of catalog changes.", required=True),
    Option("key", TEXT, "With the same key, the same frame counts once."),
)
SETTINGS = (Option("expected", OBJECT, "Fail unless the log has recorded these settings."),)
CONFIGURE = (Option("changes", OBJECT, "The settings to record.", required=True),)
WEIGHTS = (
    Option("name", TEXT, "The pipeline.", required=True),
    Option("weights", OBJECT, "What it has learned. Without this, its weights are removed."),
)
DUMP = (
    Option("part", TEXT, f"The `next` of the part before, or `{CATALOG}`."),
    Option("user", one_id("user"), "Only this user's events."),
    WAIT,
)

# With no later write to tell, a failure is a problem for this long.
_FAILURE_SECONDS = 300.0
_EVENTS_PER_PART = 200_000


class LogRoutes:
    def __init__(self, worker: Follower, settings: Settings) -> None:
        self._worker, self._settings, self._logs = worker, settings, worker.logs
        self._failure, self._failed_at = "", 0.0

    def problem(self) -> str | None:
        """Why the latest write failed, if the store was to blame."""
        is_recent = self._failure and time.monotonic() - self._failed_at < _FAILURE_SECONDS
        return f"writes are failing: {self._failure}" if is_recent else None

    async def events(self, asked: Request, caller: Caller) -> replies.Receipt:
        """Append one event or a list; none, if one is bad. It answers once the log has them."""
        events, key = asked["events"], asked[requests.IDEMPOTENCY_KEY]
        position = await self._write(caller, lambda: append.submit(self._logs, events, key))
        return replies.Receipt(len(events), position)

    async def append(self, asked: Request, caller: Caller) -> Appended:
        """Append a packed entry, as `Client(url=...)` sends its writes."""

        def work() -> Appended:
            frame = entries.unwrap(START, [entries.PACKED, asked["frame"].encode()])
            rules, key = self._rules(), asked["key"] and asked["key"] + asked["frame"]
            if frame.batch:
                for row, fault in frame.batch.faults(rules.scale, time.time()).items():
                    raise EventError(f"row {row}: {fault}")
                append.append_batch(self._logs, frame.batch, key=key)
            elif frame.catalog:
                append.append_catalog(self._logs, frame.catalog, key=key)
            else:
                raise EventError("the frame holds no events")
            return Appended(len(frame.batch or frame.catalog))

        return await self._write(caller, work)

    async def merge(self, asked: Request, caller: Caller) -> Merged:
        """Give a guest's ratings and behaviour to a user, and forget the guest. Safe to retry."""
        ids = asked["user"], asked["into"]
        return await caller.executors.append(
            lambda: merge(self._logs, *ids, lambda guest: self._caught_up(asked).dump_user(guest))
        )

    async def settings(self, asked: Request, caller: Caller) -> LogSettings:
        """Where the log is, and the settings that it records."""
        expected = dict(asked["expected"] or {})
        expected.pop("expired_before", None)
        named = Rules(**configuring.checked(expected))
        return await caller.executors.wait(lambda: self._described(named))

    async def configure(self, asked: Request, caller: Caller) -> LogSettings:
        """Record settings for all later events, as `streamrec configure` does."""
        changes = configuring.checked(asked["changes"])

        def work() -> LogSettings:
            configuring.record(self._logs, self._settings, self._rules(), changes)
            return self._described(Rules())

        return await self._write(caller, work)

    async def weights(self, asked: Request, caller: Caller) -> LogSettings:
        """Record one pipeline's learned weights, as `streamrec learn` does."""

        def work() -> LogSettings:
            log_settings.set_weights(self._logs, asked["name"], asked["weights"])
            return self._described(Rules())

        return await self._write(caller, work)

    async def dump(self, asked: Request, caller: Caller) -> DumpPart:
        """The events that restore the ratings, some users at a time, or the catalog."""

        def work() -> DumpPart:
            part = asked["part"]
            if part and part != CATALOG:
                return self._users_from(self._worker.engine, part)
            engine = self._caught_up(asked)
            if part:
                return _dump_part(entries.packed_catalog(engine.dump_catalog()))
            if asked["user"]:
                return _dump_part(entries.packed(engine.dump_user(asked["user"])))
            return self._users_from(engine, f"{self._name_of(engine)}:0")

        return await caller.executors.wait(work)

    def _users_from(self, engine: Recommender, part: str) -> DumpPart:
        name, _, start = part.partition(":")
        if name != self._name_of(engine) or not start.isdecimal() or len(start) > 10:
            raise QueryError(
                "this dump was begun on another replica, or before a restart; "
                "begin again, with the url of one worker"
            )
        batch, stop = engine.dump_from(int(start), _EVENTS_PER_PART)
        return _dump_part(entries.packed(batch), f"{name}:{stop}" if stop else None)

    def _name_of(self, engine: Recommender) -> str:
        """Each engine numbers the users in its own way."""
        return f"{self._worker.id}-{engine.serial}"

    def _caught_up(self, asked: Request) -> Recommender:
        seconds = self._settings.wait if asked["wait"] is None else asked["wait"]
        if self._worker.freshness.wait(min(seconds, wire.MAX_WAIT_SECONDS)).stale:
            raise LogError("the worker lacks some of the log's events; see its status, and retry")
        return self._worker.engine

    def _rules(self) -> Rules:
        return log_settings.agreed(self._logs[0], Rules())

    def _described(self, expected: Rules) -> LogSettings:
        rules = log_settings.agreed(self._logs[0], expected)
        return LogSettings(
            partitions.name_of(self._logs), self._settings.namespace, rules._asdict()
        )

    async def _write(self, caller: Caller, work: Callable[[], T]) -> T:
        try:
            result = await caller.executors.append(work)
        except LogError as error:
            self._failure, self._failed_at = str(error), time.monotonic()
            raise
        self._failure = ""
        return result


def _dump_part(packed: Iterable[Fields], following: str | None = None) -> DumpPart:
    return DumpPart([frame.decode() for _, frame in packed], following)
