"""The arrays that similarities, selectors and combiners get, each gathered on first use.

These classes implement the protocols of `streamrec.plugin`, which document each attribute.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamrec.engine.neighbors.names import name_of
from streamrec.engine.plugin_calls import checked_values, guarded
from streamrec.engine.ratings.by_item import ItemProfiles
from streamrec.engine.ratings.pool import Pool
from streamrec.engine.statistics.side import Side
from streamrec.events import Kind
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers, lazy, offsets_of, readonly
from streamrec.jit.types import Array
from streamrec.plugin import (
    CO_RATINGS,
    Cells,
    Circle,
    Combiner,
    CoRatings,
    Data,
    Declared,
    Floats,
    Ints,
    Mask,
    Scale,
    Statistic,
)
from streamrec.settings import By

Columns = Mapping[Hashable, Any]
"""Pairs' statistics, and their "ids" (of the right side), "support" and "similarity"."""


class TotalsView:
    """`Totals` of `numbers`, each repeated `repeats` times if that is given; or of all."""

    def __init__(self, side: Side, numbers: Ints | None = None, repeats: Ints | None = None):
        self._side, self._repeats = side, repeats
        self._numbers = None if numbers is None else numbers.astype(np.intp, copy=False)

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, statistic: Statistic) -> Floats:
        if not isinstance(statistic, Statistic):
            raise TypeError(f"only a Statistic has totals, not a {type(statistic).__name__}")
        return self._spread(self._side.total(statistic))

    @lazy
    def number(self) -> Ints:
        if self._numbers is None:
            return readonly(self._side.subjects.numbers)
        return self._repeated(self._numbers)

    @lazy
    def ids(self) -> list[str]:
        return self._side.subjects.vocabulary.names_of(self.number)

    @lazy
    def rank(self) -> Ints:
        return self._spread(self._side.subjects.vocabulary.ranks)

    @lazy
    def count(self) -> Floats:
        return self._spread(self._side.subjects.counts)

    @lazy
    def mean(self) -> Floats:
        return self._spread(self._side.subjects.means)

    def _spread(self, of_all: Array) -> Array:
        return self._repeated(of_all if self._numbers is None else of_all.take(self._numbers))

    def _repeated(self, values: Array) -> Array:
        return readonly(values if self._repeats is None else values.repeat(self._repeats))


class PairView:
    """Pairs whose columns are `own`, or else `shared` ones read through `index`."""

    def __init__(
        self, side: Side, data: Data, shared: Columns, index: Ints | None, own: Columns
    ) -> None:
        self.side, self.data = side, data
        self.shared, self.index = shared, index
        self._own = dict(own)

    def __len__(self) -> int:
        return len(self.column("ids") if self.index is None else self.index)

    def __getitem__(self, statistic: Declared) -> Any:
        if statistic not in self.shared:
            raise LookupError(
                f"it reads a statistic that it does not declare: {name_of(statistic)}"
            )
        column = self.column(statistic)
        if isinstance(column, tuple):
            return CoRatings(*map(readonly, column[:3]))
        return readonly(column)

    @property
    def co_rater_counts(self) -> Floats:
        self[CO_RATINGS]  # fails unless it is declared
        counts: Floats = readonly(self.column(CO_RATINGS)[3])
        return counts

    @property
    def n_users(self) -> int:
        return self.side.count_raters()

    @property
    def n_items(self) -> int:
        return int(np.count_nonzero(self.side.subjects.counts))

    @property
    def n_ratings(self) -> int:
        return int(self.side.subjects.counts.sum())

    def mean_total(self, statistic: Statistic) -> float:
        return float(TotalsView(self.side)[statistic].sum()) / self.n_items

    def column(self, key: Hashable) -> Any:
        if key not in self._own:
            whole = self.shared[key]
            self._own[key] = whole if self.index is None else whole.take(self.index, axis=0)
        return self._own[key]

    @lazy
    def right(self) -> TotalsView:
        return TotalsView(self.side, self.column("ids"))

    @property
    def support(self) -> Floats:
        support: Floats = readonly(self.column("support"))
        return support

    @property
    def similarity(self) -> Floats:
        similarity: Floats = readonly(self.column("similarity"))
        return similarity

    @property
    def scale(self) -> Scale:
        return self.data.scale

    def top_of(self, values: Floats, offsets: Ints, k: int | Ints, ids: Ints) -> Mask:
        # A copy, as kernels are compiled for writable arrays.
        values, ks = np.array(values, np.float64), np.empty(len(offsets) - 1, np.int64)
        if values.shape != ids.shape:
            raise ValueError(f"`top` needs {len(ids)} values, one a pair, not {values.shape}")
        ks[:] = k
        return topk.top(values, offsets, ks, as_numbers(ids), self.side.subjects.vocabulary.ranks)


class PairLists(PairView):
    """`Candidates`: one run of pairs for each of `rows`."""

    def __init__(
        self,
        side: Side,
        data: Data,
        rows: Ints,
        offsets: Ints,
        shared: Columns,
        index: Ints | None = None,
        own: Columns | None = None,
    ) -> None:
        super().__init__(side, data, shared, index, own or {})
        self.rows, self.offsets = rows, offsets

    @lazy
    def sizes(self) -> Ints:
        return readonly(self.offsets[1:] - self.offsets[:-1])

    @lazy
    def group(self) -> Ints:
        return readonly(np.arange(len(self.rows)).repeat(self.sizes))

    @lazy
    def left(self) -> TotalsView:
        return TotalsView(self.side, self.rows, self.sizes)

    def sum(self, values: Floats) -> Floats:
        return np.bincount(self.group, values, len(self.rows)).astype(np.float64, copy=False)

    def top(self, values: Floats, k: int | Ints) -> Mask:
        return self.top_of(values, self.offsets, k, self.column("ids"))

    def take(self, positions: Ints, rows: Ints, offsets: Ints, **more: Array) -> PairLists:
        """The pairs at `positions`, in new runs and with `more` columns."""
        index = positions if self.index is None else self.index.take(positions)
        # What is known of these pairs alone, such as their similarity, is carried along.
        own = {
            key: known.take(positions) for key, known in self._own.items() if key not in self.shared
        }
        return PairLists(self.side, self.data, rows, offsets, self.shared, index, own | more)

    def for_targets(self, items: Ints) -> PairLists:
        """The same pairs, each run being for one of these items."""
        own = self._own | {"target": items.repeat(self.sizes)}
        return PairLists(
            self.side, self.data, self.rows, self.offsets, self.shared, self.index, own
        )

    @property
    def by(self) -> By:
        return "item" if isinstance(self.side.subjects, ItemProfiles) else "user"

    @property
    def target_items(self) -> Ints | None:
        return readonly(self._own["target"]) if "target" in self._own else None

    def keep(self, positions: Ints) -> PairLists:
        """The same runs, with only the pairs at these rising positions."""
        return self.take(positions, self.rows, positions.searchsorted(self.offsets))


class SwappedPairs(PairView):
    """`Pairs` with the rows of some lists on the right. Its columns must be `transposed` ones."""

    def __init__(self, lists: PairLists, columns: Columns) -> None:
        super().__init__(lists.side, lists.data, columns, None, {})
        self._lists = lists

    @lazy
    def left(self) -> TotalsView:
        return self._lists.right

    @lazy
    def right(self) -> TotalsView:
        return self._lists.left


class Evidence(NamedTuple):
    """For each pair: the target that it speaks for, and where its rating is stored."""

    group: Ints
    pool: Pool
    positions: Ints
    source: Ints | None = None
    """Each pair's element of `positions`, where those are one user's latest ratings."""


class NeighborView(PairView):
    """`Neighbors`: the pairs and ratings that a combiner turns into scores."""

    def __init__(
        self,
        side: Side,
        data: Data,
        by: By,
        columns: tuple[Columns, Ints | None, Columns],
        targets: Cells,
        evidence: Evidence,
        selection: PairLists | None = None,
    ) -> None:
        super().__init__(side, data, *columns)
        self._by, self._evidence, self._selection = by, evidence, selection
        self.targets = Cells(*map(readonly, targets))
        self.group = readonly(evidence.group)

    def combined_by(self, combiner: Combiner) -> Floats:
        if not len(self.group):
            return np.empty(0)
        result = guarded(combiner, combiner.combine, self)
        return checked_values(combiner, result, len(self.targets.items))

    def explained_by(self, combiner: Combiner) -> Floats:
        return checked_values(combiner, guarded(combiner, combiner.explain, self), len(self))

    @lazy
    def rated_for(self) -> Ints:
        """The target item that each pair speaks for."""
        return self.targets.items.take(self.group)

    @lazy
    def kinds(self) -> Array:
        """Each rating's stored kind."""
        return self._for_pairs(self._stored(self._evidence.pool.kinds))

    @lazy
    def subjects(self) -> TotalsView:
        return TotalsView(self.side, self._subject_numbers)

    @lazy
    def left(self) -> TotalsView:
        return TotalsView(self.side, self._subject_numbers.take(self.group))

    @lazy
    def rated(self) -> Cells:
        neighbors = readonly(self.column("ids"))
        if self._by == "item":
            return Cells(readonly(self.targets.users.take(self.group)), neighbors)
        return Cells(neighbors, readonly(self.rated_for))

    @lazy
    def rating(self) -> Floats:
        return self._for_pairs(self._stored(self._evidence.pool.values))

    @lazy
    def time(self) -> Floats:
        return self._for_pairs(self._stored(self._evidence.pool.times))

    @lazy
    def place(self) -> Floats:
        pool = self._evidence.pool
        stated = self._stored(pool.kinds) == Kind.RATE.value
        return self._for_pairs(self.scale.place(self._stored(pool.values), stated))

    @lazy
    def age(self) -> Ints:
        if self._by == "user":
            return readonly(np.zeros(len(self), np.int32))
        pool = self._evidence.pool
        steps = self._stored(pool.steps)
        if self._evidence.source is not None:
            return self._for_pairs(steps.max() - steps)
        users = self.rated.users
        return readonly(pool.steps[pool.start[users] + pool.length[users] - 1] - steps)

    @lazy
    def sizes(self) -> Ints:
        return readonly(np.bincount(self.group, minlength=len(self.targets.items)))

    def sum(self, values: Floats) -> Floats:
        return np.bincount(self.group, values, len(self.targets.items)).astype(
            np.float64, copy=False
        )

    def top(self, values: Floats, k: int | Ints) -> Mask:
        order, mask = np.argsort(self.group, kind="stable"), np.empty(len(self), np.bool_)
        ids = self.column("ids")
        mask[order] = self.top_of(np.asarray(values)[order], offsets_of(self.sizes), k, ids[order])
        return mask

    def circles(self) -> Iterator[Circle]:
        targets = np.arange(len(self.targets.items))
        if (shared := self._selection) is not None:
            yield Circle(targets, shared.right.number, shared.similarity)
            return
        order, offsets = np.argsort(self.group, kind="stable"), offsets_of(self.sizes)
        for target in targets:
            pairs = order[offsets[target] : offsets[target + 1]]
            yield Circle(np.array([target]), self.right.number[pairs], self.similarity[pairs])

    @property
    def _subject_numbers(self) -> Ints:
        return self.targets.items if self._by == "item" else self.targets.users

    def _stored(self, column: Array) -> Array:
        return column.take(self._evidence.positions)

    def _for_pairs(self, values: Array) -> Array:
        source = self._evidence.source
        return readonly(values if source is None else values.take(source))
