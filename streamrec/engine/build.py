"""Builds sparse rows of statistics from nothing."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from streamrec.engine.arrays import Array, inlined, kernel, offsets_of, prefetch, unsigned
from streamrec.engine.features import Stored, evaluate
from streamrec.engine.panels import Panels
from streamrec.engine.profiles import Pool, Profiles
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

NO_WINDOW = -1
SEARCHES = 128
AHEAD = 4
_NO_SUMS = np.empty((0, 0))

Layout = tuple[Ints, Ints, Ints, Ints]
"""Some rows, their pairs' offsets and partners, and the offsets of the rows' own ratings."""
Terms = tuple[Floats, Floats, Floats]
"""Left values by rating, the right column and the window. The last two are empty for all ones."""
Reach = tuple[Ints, Ints, Ints]
"""For each rating in some rows: the first and stop positions of the ratings that it pairs with in
its rater's list, and its own step there."""


def reach_of(statistic: Declared) -> int:
    window = statistic.window if isinstance(statistic, Statistic) else None
    return NO_WINDOW if window is None else len(window) // 2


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
        panels: Panels | None = None,
    ) -> None:
        self._subjects, self._raters, self._column, self.rows = subjects, raters, column, rows
        self._entries, positions = subjects.positions(rows)
        self._who, self._times = subjects.pool.ids[positions], subjects.pool.times[positions]
        self._observed = Stored(subjects, positions, raters, self._who)
        self._reaches: dict[int, Reach] = {}
        self._width = len(subjects)
        self._panels = panels
        first, stop, own = self._reach(reach := reach_of(counted))
        self.costs = np.diff(offsets_of(stop - first)[self._entries])
        """Each row's number of terms."""

        # The pass that finds the pairs sums one statistic too, and shares its cache misses.
        lead = next(
            (each for each in wanted if isinstance(each, Statistic) and each != counted), counted
        )
        terms, heavy_sums, light_stop = self._terms(lead if reach_of(lead) == reach else counted)
        counting = self._terms(counted) if panels else (terms, _NO_SUMS, stop)
        if reach_of(lead) != reach or len(heavy_sums) != len(counting[1]):
            lead, (terms, heavy_sums, light_stop) = counted, counting
        with subjects.zeros(np.complex128) as cells:
            self.offsets, self.ids, counts, sums = _find_pairs(
                (rows, self._entries, self.costs),
                (first, light_stop, own),
                terms,
                raters.pool,
                (counting[1], heavy_sums),
                cells.view(np.float64),
            )
        self.columns: dict[Hashable, Any] = {lead: sums, counted: counts}
        for each in wanted:
            if each not in self.columns:
                self.columns[each] = self._column_of(each)

    def _column_of(self, declared: Declared) -> Any:
        if isinstance(declared, Histogram):
            return self._histogram(declared)
        if not isinstance(declared, Statistic):
            return self._co_ratings()
        (first, _, own), (terms, heavy_sums, stop) = (
            self._reach(reach_of(declared)),
            self._terms(declared),
        )
        with self._subjects.zeros(np.float64) as row:
            return _sum_pairs(
                self._layout, (first, stop, own), terms, self._raters.pool, heavy_sums, row
            )

    def _terms(self, statistic: Statistic) -> tuple[Terms, Floats, Ints]:
        """What to multiply, the dense sums of any raters in panels, and stops that skip those."""
        left, (first, stop, _) = (
            evaluate(statistic.left, self._observed),
            self._reach(reach_of(statistic)),
        )
        terms = left, self._column(statistic.right, self._who), np.array(statistic.window or ())
        if self._panels and not statistic.window:
            places = self._panels.place_of[self._who]
            if (
                sums := self._panels.sums(statistic.right, self._entries, places, left)
            ) is not None:
                return terms, sums, np.where(places < 0, stop, first)
        return terms, _NO_SUMS, stop

    def _histogram(self, histogram: Histogram) -> Array:
        shape = (len(self.ids), histogram.bins, histogram.bins)
        cells = np.zeros(shape, histogram_dtype(self._raters))
        bins = evaluate(histogram, self._observed), self._column(histogram, self._who)
        _count_cells(self._layout, self._reach(NO_WINDOW), *bins, *self._partners, cells)
        return cells

    def _co_ratings(self) -> CoRatings:
        offsets = offsets_of(self.columns[COUNT].astype(np.int64))
        left, right = np.empty(offsets[-1]), np.empty(offsets[-1])
        values = np.array(self._observed.rating), self._raters.pool.values
        cursors = offsets[:-1].copy()
        reach = self._reach(NO_WINDOW)
        _list_co_ratings(self._layout, reach, *values, *self._partners, cursors, left, right)
        return CoRatings(offsets, left, right)

    @property
    def _layout(self) -> Layout:
        return self.rows, self.offsets, self.ids, self._entries

    @property
    def _partners(self) -> tuple[Ints, int]:
        return self._raters.pool.ids, self._width

    def _reach(self, reach: int) -> Reach:
        if reach not in self._reaches:
            self._reaches[reach] = _find_reach(self._raters.pool, self._who, self._times, reach)
        return self._reaches[reach]


@kernel
def plain_costs(subjects: Pool, raters: Pool, rows: Ints) -> Floats:
    """How many terms each row has without a window."""
    costs = np.empty(len(rows))
    for r in range(len(rows)):
        start, cost = subjects.start[rows[r]], 0
        for at in range(start, start + subjects.length[rows[r]]):
            cost += raters.length[unsigned(subjects.ids[unsigned(at)])]
        costs[r] = cost
    return costs


@kernel
def _search(times: Floats, at: Ints, sizes: Ints, wanted: Floats) -> None:
    """Move each of `at` to its range's first time that is not below the wanted one, which exists.

    The searches advance together, a level at a time, so that their cache misses overlap.
    """
    while sizes.max() > 1:
        for e in range(len(at)):
            half = sizes[e] >> 1
            at[e] += half * (times[unsigned(at[e] + max(half, 1) - 1)] < wanted[e])
            sizes[e] -= half


@kernel
def _find_reach(pool: Pool, who: Ints, times: Floats, reach: int) -> Reach:
    starts, lengths, steps = pool.start, pool.length, pool.steps
    first, stop = np.empty(len(who), np.int64), np.empty(len(who), np.int64)
    own = np.zeros(len(who), np.int64)
    for e in range(len(who)):
        first[e] = starts[unsigned(who[e])]
        stop[e] = first[e] + lengths[unsigned(who[e])]
    for begin in range(0, len(who) if reach != NO_WINDOW else 0, SEARCHES):
        some = slice(begin, begin + SEARCHES)
        at = first[some].copy()
        _search(pool.times, at, stop[some] - at, times[some])
        for position in at:
            prefetch(steps, position - reach)
            prefetch(steps, position)
            prefetch(steps, position + reach)
        for k in range(len(at)):
            # Steps rise by at most one an entry, so the window spans at least this much.
            e = begin + k
            low, high = max(at[k] - reach, first[e]), min(at[k] + reach + 1, stop[e])
            own[e] = steps[at[k]]
            while low > first[e] and steps[unsigned(low - 1)] >= own[e] - reach:
                low -= 1
            while high < stop[e] and steps[unsigned(high)] <= own[e] + reach:
                high += 1
            first[e], stop[e] = low, high
    return first, stop, own


@inlined
def _fetch_ahead(column: Array, first: Ints, stop: Ints, e: int) -> None:
    """Start loading the head of a list that is summed shortly, as each lies somewhere else."""
    ahead = unsigned(min(e + AHEAD, len(first) - 1))
    for at in range(first[ahead], min(stop[ahead], first[ahead] + 64), 64 // column.itemsize):
        prefetch(column, at)


@inlined
def _add_terms(
    row: Floats, lanes: int, e: int, reach: Reach, terms: Terms, partners: Ints, steps: Ints
) -> None:
    """Add one rater's left · right · window. With two lanes, each sum has its count beside it."""
    (first, stop, own), (left, right, window) = reach, terms
    value, shift = left[e], len(window) // 2 - own[e]
    _fetch_ahead(partners, first, stop, e)
    _fetch_ahead(right, first, stop, e)
    if len(window):
        _fetch_ahead(steps, first, stop, e)
    for k in range(unsigned(first[e]), unsigned(stop[e])):
        term, cell = value * right[k] if len(right) else value, unsigned(lanes * partners[k])
        row[cell] += term * window[unsigned(steps[k] + shift)] if len(window) else term
        if lanes == 2:
            row[cell + unsigned(1)] += 1


@kernel
def _find_pairs(
    block: tuple[Ints, Ints, Ints],
    reach: Reach,
    terms: Terms,
    raters: Pool,
    head_start: tuple[Floats, Floats],
    cells: Floats,
) -> tuple[Ints, Ints, Floats, Floats]:
    """Each row's offset, partners, counts and sums, which begin at any `head_start`."""
    (rows, entries, costs), (first, stop, _), (heavy_counts, heavy_sums) = block, reach, head_start
    partners, steps, width, most = raters.ids, raters.steps, len(cells) // 2, 1
    for cost in costs:
        most += min(cost, width)
    offsets, ids = np.zeros(len(rows) + 1, np.int64), np.empty(most, np.int32)
    counts, sums, at = np.empty(most), np.empty(most), 0
    for r in range(len(rows)):
        own, is_dense = 2 * rows[r], costs[r] > width or len(heavy_counts) > 0
        for j in range(width if len(heavy_counts) else 0):
            cells[2 * j], cells[2 * j + 1] = heavy_sums[r, j], heavy_counts[r, j]
        cells[own + 1] = 1  # as if met before, which keeps the diagonal out
        for e in range(entries[r], entries[r + 1]):
            if not is_dense:
                for k in range(unsigned(first[e]), unsigned(stop[e])):
                    ids[unsigned(at)] = partners[k]
                    at += cells[unsigned(2 * partners[k] + 1)] == 0
            if first[e] < stop[e]:
                _add_terms(cells, 2, e, reach, terms, partners, steps)
        cells[own] = cells[own + 1] = 0
        for j in range(width if is_dense else 0):
            ids[unsigned(at)] = j
            at += cells[2 * j + 1] > 0
        for p in range(unsigned(offsets[r]), unsigned(at)):
            total, count = unsigned(2 * ids[p]), unsigned(2 * ids[p] + 1)
            sums[p], counts[p] = cells[total], cells[count]
            cells[total] = cells[count] = 0
        offsets[r + 1] = at
    return offsets, ids[:at], counts[:at], sums[:at]


@kernel
def _sum_pairs(
    layout: Layout, reach: Reach, terms: Terms, raters: Pool, head_start: Floats, row: Floats
) -> Floats:
    rows, offsets, ids, entries = layout
    (first, stop, _), partners, steps, sums = reach, raters.ids, raters.steps, np.empty(len(ids))
    for r in range(len(rows)):
        for e in range(entries[r], entries[r + 1]):
            if first[e] < stop[e]:
                _add_terms(row, 1, e, reach, terms, partners, steps)
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            j = unsigned(ids[p])
            sums[p], row[j] = row[j] + head_start[r, j] if len(head_start) else row[j], 0
        row[rows[r]] = 0
    return sums


@kernel
def _number_pairs(pair_of: Ints, offsets: Ints, ids: Ints, r: int) -> None:
    for p in range(offsets[r], offsets[r + 1]):
        pair_of[ids[p]] = p


@kernel
def _count_cells(
    layout: Layout,
    reach: Reach,
    left: Floats,
    right: Floats,
    partners: Ints,
    width: int,
    cells: Array,
) -> None:
    rows, offsets, ids, entries = layout
    first, stop, _ = reach
    pair_of = np.empty(width, np.int64)
    for r in range(len(rows)):
        _number_pairs(pair_of, offsets, ids, r)
        for e in range(entries[r], entries[r + 1]):
            x = unsigned(left[e])
            for k in range(unsigned(first[e]), unsigned(stop[e])):
                if partners[k] != rows[r]:
                    cells[unsigned(pair_of[unsigned(partners[k])]), x, unsigned(right[k])] += 1


@kernel
def _list_co_ratings(
    layout: Layout,
    reach: Reach,
    left: Floats,
    right: Floats,
    partners: Ints,
    width: int,
    cursors: Ints,
    left_out: Floats,
    right_out: Floats,
) -> None:
    rows, offsets, ids, entries = layout
    first, stop, _ = reach
    pair_of = np.empty(width, np.int64)
    for r in range(len(rows)):
        _number_pairs(pair_of, offsets, ids, r)
        for e in range(entries[r], entries[r + 1]):
            for k in range(unsigned(first[e]), unsigned(stop[e])):
                if partners[k] != rows[r]:
                    pair = unsigned(pair_of[unsigned(partners[k])])
                    to = unsigned(cursors[pair])
                    left_out[to], right_out[to] = left[e], right[k]
                    cursors[pair] += 1
