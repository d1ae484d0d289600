"""The ratings and the two caches derived from them, within the memory budget.

`Recommender` writes through `apply`. Queries read neighbour lists through `lists`, or scored pairs
through `map` and `select`. A table is the `Rows` of one set of statistics.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.data import Consultant, DataView, sides_of
from streamrec.engine.neighbors.cache import Computed, ListCache
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import PairLists
from streamrec.engine.ratings.matrix import MAX_BATCH, Changes, Implied, Ratings
from streamrec.engine.statistics.build import Block
from streamrec.engine.statistics.cache import CachedStatistics
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.statistics.rows import Rows
from streamrec.engine.statistics.update import patch_caches
from streamrec.events import Batch
from streamrec.plugin import Ints, Mask
from streamrec.settings import By, EngineSettings
from streamrec.threads import uninterrupted

T = TypeVar("T")

LISTS_SHARE = 0.2
RENEWED_TOGETHER, SMALL_CATALOG = 48, 10_000
MAX_TABLES = 6
MAX_LIST_CACHES = 32
IDLE_READS = 20_000
"""A set of statistics gives up its share of the budget after this many reads of others."""


class Store:
    """Hands out rows of statistics and neighbour lists that are exact for the current ratings."""

    view = DataView

    def __init__(self, settings: EngineSettings, ratings: Ratings) -> None:
        self.ratings = ratings
        self.sides = sides_of(self.ratings)
        self._fit_memory = int(settings.fit_memory)
        self.lists_budget = int(settings.memory * LISTS_SHARE)
        self._rows_budget = int(settings.memory) - self.lists_budget
        # Both are in order of last use.
        self._tables: dict[tuple[By, CachedStatistics], Rows] = {}
        self._lists: dict[Hashable, ListCache] = {}
        self._last_read: dict[Rows, int] = {}
        self._reads = self._shared = 0
        self.hidings = 0
        """Rises whenever an item is hidden or shown again."""
        self._needs: dict[Rows, int] = {}
        self._data: DataView | None = None
        self._consultant: Consultant | None = None

    @property
    def data(self) -> DataView:
        if self._data is None or self._data.version != self.ratings.version:
            self._data = self.view(self.ratings, self.sides, self._fit_memory)
            self._data.consultant = self._consultant
        return self._data

    @property
    def bytes(self) -> int:
        tables = sum(table.bytes for table in self._tables.values())
        return tables + sum(lists.bytes for lists in self._lists.values())

    def apply(self, batch: Batch) -> None:
        if len(batch) > MAX_BATCH:
            for start in range(0, len(batch), MAX_BATCH):
                self.apply(batch.take(slice(start, start + MAX_BATCH)))
            return
        with uninterrupted():
            if changes := self.ratings.apply(batch):
                self._follow(changes)

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        self.ratings.apply_catalog(events)
        if any(event.action in ("hide", "unhide") for event in events):
            self.hidings += 1
            for lists in self._lists.values():
                lists.release()  # not even a query that allows stale lists may miss this

    def user_ids(self, after: str, n: int) -> list[str]:
        """The first n users with ratings whose ids come after `after`, in text order."""
        users = self.ratings.users
        numbers = users.vocabulary.sorted_after(after)
        return users.vocabulary.names_of(numbers[users.counts[numbers] > 0][:n])

    def consult(self, consultant: Consultant) -> None:
        """Name who answers when a live model asks another pipeline."""
        # Held weakly: a cycle would keep a dropped engine's memory until a full collection.
        self._consultant = self.data.consultant = weakref.proxy(consultant)

    def declare(self, scale: tuple[float, float] | None) -> None:
        self.ratings.declare(scale)
        if self.ratings.revalue_unstated():
            self._clear()

    def impose(self, implied: Implied) -> None:
        """Give likes and behaviour these values, whatever this store's own ratings suggest."""
        self.ratings.imposed = implied
        if self.ratings.revalue_unstated():
            self._clear()

    def map(
        self,
        stages: Stages,
        rows: Ints,
        work: Callable[[PairLists], T],
        prefilter: Prefilter | None = None,
    ) -> list[T]:
        """Run `work` on the scored pairs of these rows, a block at a time."""
        side, data = self.sides[stages.usage.by], self.data

        def score_and_work(block: Block) -> T:
            return work(stages.score(side, data, block))

        table = self.table(stages.usage.by, stages.kept)
        return table.map(rows, stages.wanted, score_and_work, prefilter)

    def select(
        self,
        stages: Stages,
        rows: Ints,
        work: Callable[[PairLists], T],
        allowed: Mask | None = None,
    ) -> list[T]:
        """Run `work` on these rows' neighbours, chosen among those `allowed` and not hidden."""
        catalog = self.ratings.catalogs["item"]
        if catalog.hidden_count and stages.usage.by == "item":
            allowed = ~catalog.hidden if allowed is None else allowed & ~catalog.hidden

        def select_and_work(candidates: PairLists) -> T:
            if allowed is not None:
                candidates = candidates.keep(np.flatnonzero(allowed[candidates.column("ids")]))
            return work(stages.select(candidates))

        prefilter = stages.prefilter(self.sides[stages.usage.by], allowed)
        return self.map(stages, rows, select_and_work, prefilter)

    def lists(self, stages: Stages, rows: Ints, max_age: float) -> PairLists:
        """The selected neighbours of each row, with the columns of `Stages.evidence`."""
        with self.cached_lists(stages, rows, max_age) as lists:
            offsets, positions = lists.locate(rows)
            side = self.sides[stages.usage.by]
            return PairLists(side, self.data, rows, offsets, dict(lists.columns), positions)

    @contextmanager
    def cached_lists(self, stages: Stages, rows: Ints, max_age: float) -> Iterator[ListCache]:
        """A cache that holds these rows' lists, even beyond the budget until the block ends."""
        size, version = len(self.sides[stages.usage.by].subjects), self.ratings.lists_version
        lists = self._lists.pop(stages.identity, None) or ListCache()
        self._lists[stages.identity] = lists

        def listed(selected: PairLists) -> Computed:
            return selected.rows, selected.offsets, stages.evidence(selected)

        try:
            if len(missing := lists.missing(rows, size, version, max_age)):
                # On a small catalog a call costs as much as several rows.
                if max_age and size <= SMALL_CATALOG:
                    missing = np.union1d(missing, lists.due(version, max_age)[:RENEWED_TOGETHER])
                computed = self.select(stages, missing, listed)
                lists.store(computed, version, rows, self.lists_budget)
            yield lists
        except (KeyboardInterrupt, SystemError):  # numba may turn the one into the other
            lists.release()
            raise
        finally:
            self._trim_lists()

    def table(self, by: By, statistics: CachedStatistics) -> Rows:
        """Rows of these statistics: a set that is kept already, if one covers them."""
        key = (by, statistics)
        if key not in self._tables:
            key = next((known for known in self._tables if _covers(known, key)), key)
        table = self._tables.pop(key, None) or Rows(self.sides[key[0]], key[1])
        self._tables[key] = table
        self._last_read[table] = self._reads = self._reads + 1
        oldest = next(iter(self._tables))
        idle = self._reads - self._last_read[self._tables[oldest]]
        if len(self._tables) > MAX_TABLES or (idle > IDLE_READS and self._is_crowded()):
            del self._last_read[self._tables.pop(oldest)]
            self.sides[oldest[0]].release_columns()
        self._share_budget()
        return table

    def warm(self, default: Stages) -> bool:
        """Build some rows: any of the `default` pipeline's, or others that are in demand."""
        if self.table(default.usage.by, default.kept).warm(unasked=True):
            return True
        return any(table.warm(unasked=False) for table in self._tables.values())

    def _follow(self, changes: Changes) -> None:
        ratings = self.ratings
        if ratings.revalue_unstated() or changes.is_bulk:
            self._clear()
            return
        for by, side in self.sides.items():
            tables = [table for (of, _), table in self._tables.items() if of == by]
            change = changes.of_users if by == "item" else changes.of_items
            patch_caches(change, side.diagonals, tables, ratings.size)

    def _is_crowded(self) -> bool:
        return sum(self._needs.values()) > self._rows_budget

    def _share_budget(self) -> None:
        """Equal shares, with what a small table cannot use going to the larger ones."""
        needs = {table: table.full_bytes for table in self._last_read}
        columns = sum(side.column_bytes for side in self.sides.values())
        left = max(self._rows_budget - columns, self._rows_budget // 2)
        if (needs, left) == (self._needs, self._shared):
            return
        self._needs, self._shared = needs, left
        for place, table in enumerate(sorted(needs, key=needs.__getitem__)):
            share = min(needs[table], left // (len(needs) - place))
            table.limit(share)
            left -= share

    def _trim_lists(self) -> None:
        used = sum(lists.bytes for lists in self._lists.values())
        while used > self.lists_budget or len(self._lists) > MAX_LIST_CACHES:
            oldest = self._lists.pop(next(iter(self._lists)))
            used -= oldest.bytes
            oldest.release()

    def _clear(self) -> None:
        for table in self._tables.values():
            table.clear()
        for side in self.sides.values():
            side.clear()


def _covers(known: tuple[By, CachedStatistics], wanted: tuple[By, CachedStatistics]) -> bool:
    return known[0] == wanted[0] and known[1][0] == wanted[1][0] and {*known[1]} >= {*wanted[1]}
