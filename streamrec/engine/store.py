"""The ratings and the two caches derived from them, within the memory budget.

`Recommender` writes through `apply`. Queries read neighbour lists through `lists`, or scored pairs
through `map` and `select`. `within` gives a view: a `Store` for reading, of some events only.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from threading import Lock
from typing import Any, Self, TypeVar

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.deadlines import offer_pause
from streamrec.engine.caches import Caches
from streamrec.engine.data import Consultant, DataView, sides_of
from streamrec.engine.neighbors.cache import Computed, ListCache
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import PairLists
from streamrec.engine.ratings.interactions import RowChange
from streamrec.engine.ratings.matrix import MAX_BATCH, Ratings
from streamrec.engine.ratings.two_way import Changes, Implied
from streamrec.engine.statistics.build import Block
from streamrec.engine.statistics.cache import CachedStatistics
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.statistics.rows import AfterJob, Rows
from streamrec.engine.statistics.side import Side
from streamrec.engine.statistics.update import patch_caches
from streamrec.errors import QueryError
from streamrec.events import Batch
from streamrec.plugin import Ints, Mask, Scope
from streamrec.settings import By, EngineSettings
from streamrec.threads import uninterrupted

T = TypeVar("T")

RENEWED_TOGETHER, SMALL_CATALOG = 48, 10_000
MAX_VIEWS = 8
MAX_INTERACTIONS = 1 << 22
"""A larger batch of them is applied in parts, which bounds the memory that this takes."""


class Store:
    """Hands out rows of statistics and neighbour lists that are exact for the current ratings."""

    view = DataView

    def __init__(self, settings: EngineSettings, ratings: Ratings) -> None:
        self._fit_memory, self._caches = int(settings.fit_memory), Caches(settings.memory)
        self.lists_budget = self._caches.lists_budget
        self.scope: Scope | None = None
        """That of a view."""
        self.hidings = 0
        """Rises whenever an item is hidden or shown again."""
        # Held weakly, here and below: a cycle would keep a dropped engine's memory for long.
        self._root: Callable[[], Any] = weakref.ref(self)
        self._views: dict[Scope, Any] = {}
        self._choosing = Lock()
        self._uses = 0
        """How often views have been asked for; in a view, when it last was."""
        self._adopt(ratings)

    def _adopt(self, ratings: Ratings) -> None:
        self.ratings = ratings
        self.sides = self._sides()
        self._caches.sides += self.sides.values()
        self._data: DataView | None = None
        self._consultant: Consultant | None = None

    def _sides(self) -> dict[By, Side]:
        return sides_of(self.ratings)

    @property
    def root(self) -> Self:
        """The store of all events, which is this one unless it is a view."""
        return self._root() or self

    @property
    def data(self) -> DataView:
        if self._data is None or self._data.version != self.ratings.version:
            self._data = self.view(self.ratings, self.sides, self._fit_memory)
            self._data.consultant, self._data.store = self._consultant, weakref.proxy(self)
        return self._data

    @property
    def bytes(self) -> int:
        return self._caches.bytes

    def within(self, scope: Scope) -> Self:
        """The view of a scope, among this store's events. It shares the memory budget."""
        root, scope = self.root, scope.within(self.ratings.scope)
        if scope == root.ratings.scope:
            return root
        with root._choosing:  # components may ask from several threads
            if scope not in root._views:
                root._add_view(scope)
            view: Self = root._views[scope]
            root._uses = view._uses = root._uses + 1
        return view

    def apply(self, batch: Batch) -> None:
        most = MAX_INTERACTIONS if batch.types else MAX_BATCH
        if len(batch) > most:
            for start in range(0, len(batch), most):
                self.apply(batch.take(slice(start, start + most)))
            return
        with uninterrupted():
            self.ratings.apply(batch, self._follow)

    @uninterrupted()
    def expire(self, before: float) -> None:
        """Remove all events that are older than this time, now and when they arrive later."""
        self.ratings.expire(before, self._follow)

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        self.ratings.apply_catalog(events)
        if any(event.action in ("hide", "unhide") for event in events):
            self.hidings += 1
            for lists in self._caches.lists.values():
                lists.release()  # not even a query that allows stale lists may miss this

    def outliers(self, n: int) -> tuple[int, list[tuple[str, str, float]]]:
        """How many ratings lie outside the inferred scale, and the n farthest, with their ids."""
        return len(self.ratings.outliers), self.ratings.farthest_outliers(n)

    def user_ids(self, after: str, n: int) -> list[str]:
        """The first n users with ratings whose ids come after `after`, in text order."""
        users = self.ratings.users
        numbers = users.vocabulary.sorted_after(after)
        return users.vocabulary.names_of(numbers[users.counts[numbers] > 0][:n])

    def consult(self, consultant: Consultant) -> None:
        """Name who answers when a live model asks another pipeline."""
        self._consultant = self.data.consultant = weakref.proxy(consultant)

    def declare(self, scale: tuple[float, float] | None) -> None:
        self.ratings.declare(scale)
        for each in (self, *self._views.values()):
            if each.ratings.revalue_unstated():
                each._clear()

    def impose(self, implied: Implied) -> None:
        """Give likes, behaviour and outliers these values, whatever the ratings here suggest."""
        self.ratings.imposed = implied
        if self.ratings.revalue_unstated():
            self._clear()

    def map(
        self,
        stages: Stages,
        rows: Ints,
        work: Callable[[PairLists], T],
        prefilter: Prefilter | None = None,
        after_job: AfterJob = None,
    ) -> list[T]:
        """Run `work` on the scored pairs of these rows, a block at a time."""
        side, data = self._summed_for(stages), self.data

        def score_and_work(block: Block) -> T:
            return work(stages.score(side, data, block))

        table = self._caches.table(side, stages.kept)
        return table.map(rows, stages.wanted, score_and_work, prefilter, after_job)

    def select(
        self,
        stages: Stages,
        rows: Ints,
        work: Callable[[PairLists], T],
        allowed: Mask | None = None,
        after_job: AfterJob = None,
    ) -> list[T]:
        """Run `work` on these rows' neighbours, chosen among those `allowed` and not hidden."""
        catalog = self.ratings.catalogs["item"]
        if catalog.hidden_count and stages.usage.by == "item":
            allowed = ~catalog.hidden if allowed is None else allowed & ~catalog.hidden

        def select_and_work(candidates: PairLists) -> T:
            if allowed is not None:
                candidates = candidates.keep(np.flatnonzero(allowed[candidates.column("ids")]))
            return work(stages.select(candidates))

        prefilter = stages.prefilter(self._summed_for(stages), allowed)
        return self.map(stages, rows, select_and_work, prefilter, after_job)

    def lists(self, stages: Stages, rows: Ints, max_age: float) -> PairLists:
        """The selected neighbours of each row, with the columns of `Stages.evidence`."""
        with self.cached_lists(stages, rows, max_age) as lists:
            offsets, positions = lists.locate(rows)
            side = self.sides[stages.usage.by]
            return PairLists(side, self.data, rows, offsets, dict(lists.columns), positions)

    @contextmanager
    def cached_lists(self, stages: Stages, rows: Ints, max_age: float) -> Iterator[ListCache]:
        """A cache that holds these rows' lists, even beyond the budget until the block ends."""
        side, version = self.sides[stages.usage.by], self.ratings.lists_version
        size, lists = len(side.subjects), self._caches.list_cache(side, stages.identity)

        computed: list[Computed] = []
        held = lists.arrays

        def list_block(selected: PairLists) -> None:
            computed.append((selected.rows, selected.offsets, stages.evidence(selected)))

        def pause_partway() -> None:
            is_partway = max_age and 0 < sum(len(each[0]) for each in computed) < len(missing)
            if is_partway and lists.bytes_with(computed, rows) <= self.lists_budget:
                offer_pause(began)  # what is listed so far will do when the query comes back

        try:
            if len(missing := lists.missing(rows, size, version, max_age)):
                # On a small catalog a call costs as much as several rows.
                if max_age and size <= SMALL_CATALOG:
                    missing = np.append(missing, lists.due(version, max_age)[:RENEWED_TOGETHER])
                missing, began = np.unique(missing), time.monotonic()  # a plugin may repeat a row
                try:
                    self.select(stages, missing, list_block, after_job=pause_partway)
                finally:
                    if computed:
                        lists.store(computed, version, rows, self.lists_budget)
            yield lists
        except (KeyboardInterrupt, SystemError):  # numba may turn the one into the other
            lists.release()
            raise
        finally:
            if lists.arrays is not held:  # or else it has not grown
                self._caches.trim_lists()

    def table(self, by: By, statistics: CachedStatistics) -> Rows:
        return self._caches.table(self.sides[by], statistics)

    def warm(self, default: Stages) -> bool:
        """Build some rows: any of the `default` pipeline's, or others that are in demand."""
        if self._caches.table(self._summed_for(default), default.kept).warm(unasked=True):
            return True
        return any(table.warm(unasked=False) for table in self._caches.tables.values())

    def _summed_for(self, stages: Stages) -> Side:
        """The side whose sums and totals the similarity reads."""
        if stages.scope.orders and stages.usage.by == "user":
            raise QueryError("a similarity of orders exists only between items")
        return self.within(stages.scope).sides[stages.usage.by]

    def _follow(self, ratings: Ratings, changes: Changes | None, rows: RowChange | None) -> None:
        store = self if ratings is self.ratings else self._views[ratings.scope]
        if changes and changes.is_bulk:
            store._clear()
            return
        repeats = store.sides["item"].repeats
        assert repeats
        repeats.follow(rows, changes)
        if not changes:
            return
        for by, side in store.sides.items():
            change = changes.of_users if by == "item" else changes.of_items
            patch_caches(change, side.diagonals, self._caches.tables_of(side), ratings.size)

    @uninterrupted()
    def _add_view(self, scope: Scope) -> None:
        if len(self._views) >= MAX_VIEWS:
            self._drop_view(min(self._views, key=lambda each: self._views[each]._uses))
        view = copy(self)
        view.scope, view._views = scope, {}
        view._adopt(self.ratings.view(scope))
        self._views[scope] = view

    def _drop_view(self, scope: Scope) -> None:
        self._caches.drop(self._views.pop(scope).sides.values())
        del self.ratings.views[scope]

    def _clear(self) -> None:
        for side in self.sides.values():
            for table in self._caches.tables_of(side):
                table.clear()
            side.clear()
