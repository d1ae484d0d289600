"""Builds sparse rows of statistics from nothing."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from streamrec.engine.arrays import Array, offsets_of
from streamrec.engine.features import Stored, evaluate
from streamrec.engine.profiles import Profiles
from streamrec.engine.reach import NO_WINDOW, Reach, find_reach, reach_of
from streamrec.engine.sieve import OPEN, Sieve
from streamrec.engine.terms import (
    Layout,
    Terms,
    count_cells,
    find_pairs,
    list_co_ratings,
    sum_pairs,
)
from streamrec.plugin import (
    COUNT,
    CoRatings,
    Declared,
    Feature,
    Floats,
    Histogram,
    Ints,
    Statistic,
)


def histogram_dtype(raters: Profiles) -> type[np.unsignedinteger[Any]]:
    return np.uint16 if len(raters) <= np.iinfo(np.uint16).max else np.uint32


class RowBuilder:
    """The pairs of some rows, all with a co-rater whom `counted` counts, and their `columns`."""

    def __init__(
        self,
        subjects: Profiles,
        raters: Profiles,
        column: Callable[[Feature, Ints], Floats],
        rows: Ints,
        counted: Statistic,
        wanted: Sequence[Declared],
        sieve: Sieve | None = None,
    ) -> None:
        self._subjects, self._raters, self._column = subjects, raters, column
        self._entries, positions = subjects.positions(rows)
        self._who, self._times = subjects.pool.ids[positions], subjects.pool.times[positions]
        self._observed = Stored(subjects, positions, raters, self._who)
        self._reaches: dict[int, Reach] = {}
        first, stop, _ = self._reach(reach := reach_of(counted))
        costs = np.diff(offsets_of(stop - first)[self._entries])

        # The pass that finds the pairs sums one statistic too, and shares its cache misses.
        others = [each for each in dict.fromkeys(wanted) if each != counted]
        alike = (each for each in others if isinstance(each, Statistic) and reach_of(each) == reach)
        lead = next(alike, counted)
        mesh = sieve.mesh if sieve and sieve.products == lead and {*others} <= {lead} else OPEN
        with subjects.zeros(np.complex128) as cells:
            self.offsets, self.ids, counts, sums = find_pairs(
                (rows, self._entries, costs),
                self._reach(reach),
                self._terms(lead),
                raters.pool,
                mesh,
                cells.view(np.float64).reshape(-1, 2),
            )
        self.rows = rows[: len(self.offsets) - 1]
        """All the rows or, with a sieve, at least the first."""
        self.columns: dict[Hashable, Any] = {lead: sums, counted: counts}
        for each in wanted:
            if each not in self.columns:
                self.columns[each] = self._column_of(each)

    def _column_of(self, declared: Declared) -> Any:
        if isinstance(declared, Histogram):
            return self._histogram(declared)
        if not isinstance(declared, Statistic):
            return self._co_ratings()
        reach, terms = self._reach(reach_of(declared)), self._terms(declared)
        sums = np.empty(len(self.ids))
        with self._subjects.zeros(np.float64) as row:
            sum_pairs(self._layout, reach, terms, self._raters.pool, row, sums)
        return sums

    def _terms(self, statistic: Statistic) -> Terms:
        left = evaluate(statistic.left, self._observed)
        return left, self._column(statistic.right, self._who), np.array(statistic.window or ())

    def _histogram(self, histogram: Histogram) -> Array:
        shape = (len(self.ids), histogram.bins, histogram.bins)
        cells = np.zeros(shape, histogram_dtype(self._raters))
        bins = evaluate(histogram, self._observed), self._column(histogram, self._who)
        count_cells(self._layout, self._reach(NO_WINDOW), bins, *self._partners, cells)
        return cells

    def _co_ratings(self) -> CoRatings:
        offsets = offsets_of(self.columns[COUNT].astype(np.int64))
        left, right = np.empty(offsets[-1]), np.empty(offsets[-1])
        values = np.array(self._observed.rating), self._raters.pool.values
        lists = offsets[:-1].copy(), left, right
        list_co_ratings(self._layout, self._reach(NO_WINDOW), values, *self._partners, lists)
        return CoRatings(offsets, left, right)

    @property
    def _layout(self) -> Layout:
        return self.rows, self.offsets, self.ids, self._entries

    @property
    def _partners(self) -> tuple[Ints, Ints]:
        """The raters' lists, and room to number one row's pairs."""
        return self._raters.pool.ids, np.empty(len(self._subjects), np.int64)

    def _reach(self, reach: int) -> Reach:
        if reach not in self._reaches:
            self._reaches[reach] = find_reach(self._raters.pool, self._who, self._times, reach)
        return self._reaches[reach]
