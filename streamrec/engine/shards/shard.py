"""One shard's side of a query: the calls that the front's `SummedStore` makes on its engine."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.ratings.scale import Tally
from streamrec.engine.ratings.similar_users import SimilarUsers, UserSearch
from streamrec.engine.ratings.two_way import Implied
from streamrec.engine.recommender import Recommender
from streamrec.engine.statistics.build import Block
from streamrec.engine.statistics.cache import CachedStatistics
from streamrec.engine.store import Store
from streamrec.errors import LogError
from streamrec.events import Batch, Ids
from streamrec.plugin import Declared, Floats, Ints, Scope, Statistic

LEASE_SECONDS = 30.0
"""A front that falls silent for this long no longer holds up the shard's writer."""


class Known(NamedTuple):
    """How much of a shard the front has seen. Another epoch is another engine."""

    epoch: str = ""
    version: int = -1
    items: int = 0
    records: int = 0
    hidings: int = -1


class View(NamedTuple):
    """Which of a shard's matrices to read, and the values that the whole scale gives it."""

    scope: Scope
    implied: Implied | None = None


class Sums(NamedTuple):
    """The totals of one of a shard's matrices. Its items go by the shard's own numbers."""

    counts: Floats
    sums: Floats
    tally: Tally
    users: int
    implied: Implied


class Figures(NamedTuple):
    """What has changed on a shard."""

    new_items: list[str]
    sums: Sums
    records: list[CatalogEvent]
    hidden: list[str] | None


class Report(NamedTuple):
    known: Known
    figures: Figures | None
    """None if nothing has changed."""
    memory_used: int
    ratings: Batch
    user_records: list[CatalogEvent]
    weights: dict[str, dict[str, Any]]


class ShardLink(Protocol):
    def submit(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Start `Shard.call`. The result waits for it, and raises `LogError` if it is lost."""


class Shard:
    """Between `hold` and `release` the engine takes no writes, so all reads are of one state."""

    def __init__(self, engine: Callable[[], Recommender]) -> None:
        self._engine = engine
        self._seen: tuple[Recommender | None, str] = None, ""
        self._held, self._calling = ExitStack(), threading.RLock()
        self._store: Store | None = None
        self._lease: threading.Timer | None = None
        self._dump: tuple[str, Iterator[Batch]] = "", iter(())

    def call(self, method: str, *arguments: Any) -> Any:
        with self._calling:
            if self._lease:
                self._lease.cancel()
            try:
                return getattr(self, method)(*arguments)
            finally:
                if self._store:
                    self._lease = threading.Timer(LEASE_SECONDS, self.call, ["release"])
                    self._lease.daemon = True
                    self._lease.start()

    def hold(self, known: Known, users: Sequence[str], with_catalog: bool) -> Report:
        self.release()
        if (engine := self._engine()) is not self._seen[0]:
            self._seen = engine, secrets.token_hex(8)
        self._store = self._held.enter_context(engine.paused())
        return self.report(known, users, with_catalog)

    def release(self) -> None:
        self._store = None
        self._held.close()

    def report(self, known: Known, users: Sequence[str], with_catalog: bool) -> Report:
        """What has changed since `known`, and all that these users have."""
        store, epoch = self._holding(), self._seen[1]
        ratings, catalogs = store.ratings, store.ratings.catalogs
        known = known if known.epoch == epoch else Known()
        now = Known(
            epoch,
            ratings.lists_version,
            len(ratings.items),
            catalogs["item"].version,
            store.hidings,
        )
        numbers = ratings.users.vocabulary.find(Ids.of(users))
        numbers, names = numbers[numbers >= 0], ratings.users.vocabulary.names
        records = ((names[n], catalogs["user"].records.get(n)) for n in numbers.tolist())
        return Report(
            now,
            None if now == known else self._figures(known, with_catalog),
            store.bytes,
            ratings.dump(numbers).take(slice(None)),
            [CatalogEvent("upsert", "user", name, record) for name, record in records if record],
            self._engine().weights(),
        )

    def sums(self, view: View) -> Sums:
        ratings = self._view(view).ratings
        totals, users = ratings.items, int(np.count_nonzero(ratings.users.counts))
        tally = ratings.scale_tracker.tally()
        return Sums(totals.counts.copy(), totals.sums.copy(), tally, users, ratings.implied)

    def outliers(self, n: int) -> tuple[int, list[tuple[str, str, float]]]:
        return self._holding().outliers(n)

    def user_ids(self, after: str, n: int) -> list[str]:
        return self._holding().user_ids(after, n)

    def total(self, view: View, statistic: Statistic, repeats: Scope | None) -> Floats:
        side = self._view(view).sides["item"]
        return side.total_with_repeats(statistic, repeats) if repeats else side.total(statistic)

    def first_times(self, view: View) -> Floats:
        return self._view(view).sides["item"].first_times()

    def similar_users(self, view: View, search: UserSearch, cut: float | None = None) -> Floats:
        """The greatest similarities here or, given the cut over all shards, the sums by item."""
        found = SimilarUsers(self._view(view).ratings, search)
        return found.greatest() if cut is None else found.sums(cut)

    def rows(
        self, view: View, kept: CachedStatistics, wanted: Sequence[Declared], rows: Ints
    ) -> list[Block]:
        return self._view(view).table("item", kept).map(rows, wanted, lambda block: block)

    def dump_user(self, user: str) -> Batch:
        self.release()
        return self._engine().dump_user(user)

    def dump_from(self, start: int, size: int) -> tuple[Batch, int | None]:
        self.release()
        return self._engine().dump_from(start, size)

    def report_part(self, start: int, since: float | None) -> tuple[Any, int | None]:
        self.release()
        return self._engine().report_part(start, since)

    def dump_catalog(self) -> list[CatalogEvent]:
        self.release()  # the engine would wait for a hold that can no longer be released
        return self._engine().dump_catalog()

    def dump(self, name: str, size: int, part: int) -> Batch | None:
        """The next batch of the dump of this name, which part 0 begins."""
        self.release()
        if not part:
            self._dump = name, self._engine().dump(size)
        if self._dump[0] != name:
            raise LogError("a shard was restarted or dumped anew during the dump; ask again")
        return next(self._dump[1], None)

    def _holding(self) -> Store:
        if self._store is None:
            raise LogError("a shard was restarted during the query; ask again")
        return self._store

    def _view(self, view: View) -> Store:
        store = self._holding().within(view.scope)
        if view.implied:
            store.impose(view.implied)
        return store

    def _figures(self, known: Known, with_catalog: bool) -> Figures:
        store = self._holding()
        ratings, catalog = store.ratings, store.ratings.catalogs["item"]
        names, records, hidden = ratings.items.vocabulary.names, [], None
        if with_catalog:
            for number in catalog.changed_since(known.records).tolist():
                record = catalog.records.get(number)
                records.append(
                    CatalogEvent("upsert" if record else "delete", "item", names[number], record)
                )
            if store.hidings != known.hidings:
                hidden = ratings.items.vocabulary.names_of(np.flatnonzero(catalog.hidden))
        return Figures(names[known.items :], self.sums(View(Scope())), records, hidden)


class LocalLink:
    """A `ShardLink` to a shard in this process."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def submit(self, method: str, *arguments: Any) -> Callable[[], Any]:
        return partial(self._shard.call, method, *arguments)
