"""The arrays that similarities and selectors see, each gathered only when it is asked for."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from streamrec.engine import ranking
from streamrec.engine.arrays import Array, as_numbers, lazy, readonly
from streamrec.engine.side import Side
from streamrec.plugin import CoRatings, Data, Declared, Floats, Ints, Mask, Scale, Statistic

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
            raise LookupError(f"it reads a statistic that it does not declare: {statistic}")
        column = self.column(statistic)
        return CoRatings(*map(readonly, column)) if isinstance(column, tuple) else readonly(column)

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
        return ranking.top(
            values, offsets, ks, as_numbers(ids), self.side.subjects.vocabulary.ranks
        )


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

    def keep(self, positions: Ints) -> PairLists:
        """The same runs, with only the pairs at these rising positions."""
        return self.take(positions, self.rows, positions.searchsorted(self.offsets))
