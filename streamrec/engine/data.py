"""The ratings as plugins see them: `plugin.Data`, which `Store` and model fits hand out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.neighbors.views import PairLists, TotalsView
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.engine.ratings.records import interactions_of
from streamrec.engine.ratings.similar_users import SimilarUsers, UserSearch, cut_of
from streamrec.engine.statistics.repeats import Source
from streamrec.engine.statistics.rows import BLOCK_PAIRS, counter
from streamrec.engine.statistics.side import Side
from streamrec.engine.statistics.window import plain_costs
from streamrec.events import Kind
from streamrec.jit.arrays import as_numbers, chunks, lazy, readonly
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import (
    CO_RATINGS,
    Catalog,
    Cells,
    Declared,
    Floats,
    Interactions,
    Ints,
    Mask,
    Profile,
    Scope,
    Statistic,
    Table,
)
from streamrec.settings import By


class Consultant(Protocol):
    """Answers for `Data` from the named pipelines, which live above it."""

    def ranked_by(self, pipeline: str, profile: Profile) -> Floats: ...

    def predicted_by(self, pipeline: str, cells: Cells) -> Floats: ...


class Scoped(Protocol):
    """What `DataView` needs of `Store`, which lives above it."""

    @property
    def data(self) -> "DataView": ...

    def within(self, scope: Scope) -> "Scoped": ...


def sides_of(ratings: Ratings) -> dict[By, Side]:
    users, items, source = (
        ratings.users,
        ratings.items,
        Source(ratings, ratings.interactions, ratings.scope),
    )
    return {"item": Side(items, users, source), "user": Side(users, items)}


class DataView:
    """`Data` at one version of the ratings. It must not outlive that version."""

    def __init__(
        self,
        ratings: Ratings,
        sides: dict[By, Side],
        memory: int,
        report: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self._ratings, self._sides, self._report = ratings, sides, report
        self.version, self.size, self.memory = ratings.version, ratings.size, memory
        self.scale, self.now = ratings.scale_tracker.scale, ratings.scale_tracker.newest
        self.items = TotalsView(sides["item"])
        self.consultant: Consultant | None = None
        self.store: Scoped | None = None
        """Who keeps the views of scopes current. Without one, they are made for this data alone."""
        self._views: dict[Scope, DataView] = {}
        self._root: Ratings | None = None
        self._biases: dict[float, tuple[Floats, Floats]] = {}

    @lazy
    def users(self) -> TotalsView:
        return TotalsView(self._sides["user"])

    @property
    def item_catalog(self) -> Catalog:
        return self._ratings.catalogs["item"].for_components()

    @property
    def user_catalog(self) -> Catalog:
        return self._ratings.catalogs["user"].for_components()

    @lazy
    def mean(self) -> float:
        return float(self._ratings.items.sums.sum() / self.size)

    @property
    def shared_now(self) -> float:
        return self._ratings.scale_tracker.shared_newest

    @lazy
    def exists(self) -> Mask:
        """By item. One that is gone must leave no trace, as a fresh build never heard of it."""
        return (self._ratings.items.counts > 0) | self._ratings.catalogs["item"].listed

    @lazy
    def shown(self) -> Mask:
        """The items that a list may hold."""
        return self._ratings.catalogs["item"].shown(self.exists)

    def by_user(self, users: Ints | None = None) -> Table:
        return _table(self._ratings.users, users)

    def by_item(self, items: Ints | None = None) -> Table:
        return _table(self._ratings.items, items)

    def interactions(self, users: Ints | None = None) -> Interactions:
        profiles = self._ratings.users
        users = profiles.numbers if users is None else _within(users, len(profiles), 0)
        return interactions_of(self._ratings, users)

    def within(self, scope: Scope) -> "DataView":
        if self.store:
            return self.store.within(scope).data
        if scope not in self._views:
            view = (self._root or self._ratings).view(scope.within(self._ratings.scope))
            data = self._views[scope] = DataView(view, sides_of(view), self.memory, self._report)
            data._root = self._root or self._ratings
        return self._views[scope]

    def totals(self, statistic: Statistic, scope: Scope) -> Floats:
        if not scope.repeats or scope.orders or self._ratings.scope.repeats:
            return self.within(scope).items[statistic]
        if (scope := scope.within(self._ratings.scope)).events != self._ratings.scope.events:
            return self.within(Scope(scope.events)).totals(statistic, scope)
        return readonly(self._sides["item"].total_with_repeats(statistic, scope))

    @lazy
    def first_times(self) -> Floats:
        return readonly(self._sides["item"].first_times())

    def of_similar_users(
        self,
        user: int,
        items: Ints,
        weights: Floats,
        k: int,
        decay: float,
        seconds: float,
        now: float,
    ) -> Floats:
        items, weights = _within(items, len(self._ratings.items), 0), np.array(weights, np.float64)
        if weights.shape != items.shape or not all(weight > 0 for weight in weights.tolist()):
            raise ValueError("`of_similar_users` needs a weight above 0 for each item")
        name = self._ratings.users.vocabulary.names[user] if user >= 0 else None
        search = UserSearch(items, weights, name, k, float(decay), float(seconds), float(now))
        return self._sum_similar_users(search)

    def _sum_similar_users(self, search: UserSearch) -> Floats:
        found = SimilarUsers(self._ratings, search)
        return found.sums(cut_of(found.greatest(), search.k))

    def baseline(self, cells: Cells, damping: float) -> Floats:
        users, items = self._ratings.users, self._ratings.items
        if len(self._biases) > 8:
            self._biases = {}
        biases = self._biases.get(damping)
        if biases is None:
            weights = np.where(items.counts > 0, items.counts + damping, 1)
            item_biases = (items.sums - self.mean * items.counts) / weights
            biases = self._biases[damping] = (np.full(len(users), np.nan), item_biases)
        who, what = _within(cells.users, len(users), -1), _within(cells.items, len(items), -1)
        if who.shape != what.shape:
            raise ValueError("`baseline` needs as many users as items")
        return _baseline(users.pool, who, what, self.mean, float(damping), *biases)

    def pairs(
        self, statistics: Sequence[Declared], rows: Ints | None = None, by: By = "item"
    ) -> Iterator[PairLists]:
        side, counted = self._sides[by], counter(statistics)
        if by == "user" and any(isinstance(s, Statistic) and s.window for s in statistics):
            raise ValueError("a window exists only between items")
        rows = side.subjects.numbers if rows is None else _within(rows, len(side.subjects), 0)
        costs = plain_costs(side.subjects.pool, side.raters.pool, rows)
        for part in chunks(side.effort(costs, CO_RATINGS in statistics), BLOCK_PAIRS):
            check_deadline()
            block = side.build(rows[part], counted, statistics)
            columns = block.columns | {"ids": block.ids, "support": block.columns[counted]}
            yield PairLists(side, self, block.rows, block.offsets, columns)

    def ranked_by(self, pipeline: str, profile: Profile) -> Floats:
        return self._consulted().ranked_by(pipeline, profile)

    def predicted_by(self, pipeline: str, cells: Cells) -> Floats:
        users = _within(cells.users, len(self._ratings.users), -1)
        items = _within(cells.items, len(self._ratings.items), -1)
        return self._consulted().predicted_by(pipeline, Cells(users, items))

    def _consulted(self) -> Consultant:
        if self.consultant is None:
            raise LookupError("only a live model can consult other pipelines")
        return self.consultant

    def rounds(self, total: int) -> Iterator[int]:
        for done in range(total):
            check_deadline()
            self._report(done, total)
            yield done


def _within(numbers: Ints, size: int, lowest: int) -> Ints:
    """Check a component's numbers, as kernels do not."""
    if len(numbers) and not are_within(np.asarray(numbers), lowest, size):
        raise IndexError(f"a user's or item's number is outside {lowest} to {size - 1}")
    return as_numbers(numbers)


@kernel
def are_within(numbers: Ints, lowest: int, size: int) -> bool:
    return bool(len(numbers) == 0 or (lowest <= numbers.min() and numbers.max() < size))


def _table(profiles: Profiles, owners: Ints | None) -> Table:
    owners = profiles.numbers if owners is None else _within(owners, len(profiles), 0)
    pool, (offsets, at) = profiles.pool, profiles.positions(owners)
    stated = pool.kinds[at] == Kind.RATE.value
    return Table(offsets, pool.ids[at], pool.values[at], pool.times[at], stated)


@kernel
def _baseline(
    pool: Pool,
    users: Ints,
    items: Ints,
    mean: float,
    damping: float,
    user_biases: Floats,
    item_biases: Floats,
) -> Floats:
    """A user's bias is NaN until someone needs it."""
    baselines = np.full(len(users), mean)
    for k in range(len(users)):
        user = users[k]
        if user >= 0 and pool.length[user]:
            if np.isnan(user_biases[user]):
                residuals = 0.0
                for at in range(pool.start[user], pool.start[user] + pool.length[user]):
                    residuals += pool.values[at] - mean - item_biases[unsigned(pool.ids[at])]
                user_biases[user] = residuals / (pool.length[user] + damping)
            baselines[k] += user_biases[user]
        if items[k] >= 0:
            baselines[k] += item_biases[items[k]]
    return baselines
