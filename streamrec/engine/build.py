"""Builds sparse rows of statistics from nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamrec.engine.arrays import Array, kernel, offsets_of, prefetch, unsigned
from streamrec.engine.features import Stored, evaluate
from streamrec.engine.panels import Panels
from streamrec.engine.profiles import Pool, Profiles
from streamrec.plugin import CoRatings, Declared, Feature, Floats, Histogram, Ints, Statistic, one

NO_WINDOW = -1
SEARCHES = 128
AHEAD = 4
_NO_SUMS = np.empty((0, 0))

Layout = tuple[Ints, Ints, Ints, Ints]
"""Some rows, their pairs' offsets and partners, and the offsets of the rows' own ratings."""
Reach = tuple[Ints, Ints, Ints]
"""For each rating in some rows: the first and stop positions of the ratings that it pairs with in
its rater's list, and its own step there."""


def reach_of(statistic: Declared) -> int:
    window = statistic.window if isinstance(statistic, Statistic) else None
    return NO_WINDOW if window is None else len(window) // 2


def histogram_dtype(raters: Profiles) -> type[np.unsignedinteger[Any]]:
    return np.uint16 if len(raters) <= np.iinfo(np.uint16).max else np.uint32


class RowBuilder:
    """The pairs of some rows: all that have a co-rater within `reach`, less the diagonal."""

    def __init__(
        self,
        subjects: Profiles,
        raters: Profiles,
        column: Callable[[Feature, Ints], Floats],
        rows: Ints,
        reach: int,
        panels: Panels | None = None,
    ) -> None:
        self._subjects, self._raters, self._column, self.rows = subjects, raters, column, rows
        self._entries, positions = subjects.positions(rows)
        self._who, self._times = subjects.pool.ids[positions], subjects.pool.times[positions]
        self._observed = Stored(subjects, positions, raters, self._who)
        self._reaches: dict[int, Reach] = {}
        self._width = len(subjects)
        first, stop, _ = self._reach(reach)
        self.costs = np.diff(offsets_of(stop - first)[self._entries])
        """Each row's number of terms."""
        self._panels = panels
        head_start, stop = self._split(one, np.ones(len(first)), first, stop)
        with subjects.zeros(np.int32) as seen:
            self.offsets, self.ids, self.counts = _find_pairs(
                rows, self._entries, (first, stop), raters.pool.ids, self.costs, head_start, seen
            )

    def sums(self, statistic: Statistic) -> Floats:
        pool, (first, stop, own) = self._raters.pool, self._reach(reach_of(statistic))
        left = evaluate(statistic.left, self._observed)
        right = self._column(statistic.right, self._who)
        window, head_start = np.array(statistic.window or ()), _NO_SUMS
        if not statistic.window:
            head_start, stop = self._split(statistic.right, left, first, stop)
        with self._subjects.zeros(np.float64) as row:
            terms = left, right, window
            return _sum_pairs(self._layout, (first, stop, own), terms, pool, head_start, row)

    def histogram(self, histogram: Histogram) -> Array:
        shape = (len(self.ids), histogram.bins, histogram.bins)
        cells = np.zeros(shape, histogram_dtype(self._raters))
        bins = evaluate(histogram, self._observed), self._column(histogram, self._who)
        _count_cells(self._layout, self._reach(NO_WINDOW), *bins, *self._partners, cells)
        return cells

    def co_ratings(self) -> CoRatings:
        offsets = offsets_of(self.counts.astype(np.int64))
        left, right = np.empty(offsets[-1]), np.empty(offsets[-1])
        values = np.array(self._observed.rating), self._raters.pool.values
        cursors = offsets[:-1].copy()
        reach = self._reach(NO_WINDOW)
        _list_co_ratings(self._layout, reach, *values, *self._partners, cursors, left, right)
        return CoRatings(offsets, left, right)

    def _split(self, right: Feature, left: Floats, first: Ints, stop: Ints) -> tuple[Floats, Ints]:
        """The dense sums over the raters that panels cover, and stops that skip those raters."""
        if self._panels:
            places = self._panels.place_of[self._who]
            if (sums := self._panels.sums(right, self._entries, places, left)) is not None:
                return sums, np.where(places < 0, stop, first)
        return _NO_SUMS, stop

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


@kernel
def _fetch_ahead(column: Array, first: Ints, stop: Ints, e: int) -> None:
    """Start loading the head of a list that is summed shortly, as each lies somewhere else."""
    ahead = unsigned(min(e + AHEAD, len(first) - 1))
    for at in range(first[ahead], min(stop[ahead], first[ahead] + 64), 64 // column.itemsize):
        prefetch(column, at)


@kernel
def _find_pairs(
    rows: Ints,
    entries: Ints,
    spans: tuple[Ints, Ints],
    partners: Ints,
    costs: Ints,
    head_start: Floats,
    seen: Ints,
) -> tuple[Ints, Ints, Floats]:
    """Each row's offset, partners and their counts, which begin at `head_start` if there is one."""
    (first, stop), width, most = spans, len(seen), 1
    for cost in costs:
        most += min(cost, width)
    offsets, ids, counts = (
        np.zeros(len(rows) + 1, np.int64),
        np.empty(most, np.int32),
        np.empty(most),
    )
    at = 0
    for r in range(len(rows)):
        if len(head_start):
            for j in range(width):
                seen[j] = head_start[r, j]
        if costs[r] > width or len(head_start):
            for e in range(entries[r], entries[r + 1]):
                _fetch_ahead(partners, first, stop, e)
                for k in range(unsigned(first[e]), unsigned(stop[e])):
                    seen[unsigned(partners[k])] += 1
            seen[rows[r]] = 0
            for j in range(width):
                ids[unsigned(at)] = j
                at += seen[j] > 0
        else:
            seen[rows[r]] = 1
            for e in range(entries[r], entries[r + 1]):
                _fetch_ahead(partners, first, stop, e)
                for k in range(unsigned(first[e]), unsigned(stop[e])):
                    ids[unsigned(at)] = partners[k]
                    at += seen[unsigned(partners[k])] == 0
                    seen[unsigned(partners[k])] += 1
            seen[rows[r]] = 0
        for p in range(unsigned(offsets[r]), unsigned(at)):
            counts[p] = seen[unsigned(ids[p])]
            seen[unsigned(ids[p])] = 0
        offsets[r + 1] = at
    return offsets, ids[:at], counts[:at]


@kernel
def _sum_pairs(
    layout: Layout,
    reach: Reach,
    terms: tuple[Floats, Floats, Floats],
    raters: Pool,
    head_start: Floats,
    row: Floats,
) -> Floats:
    """Σ left · right · window for each pair. An empty `right` or `window` is all ones."""
    rows, offsets, ids, entries = layout
    first, stop, own = reach
    (left, right, window), partners, steps = terms, raters.ids, raters.steps
    sums = np.empty(len(ids))
    for r in range(len(rows)):
        for e in range(entries[r], entries[r + 1]):
            value, begin, end = left[e], unsigned(first[e]), unsigned(stop[e])
            if value == 0 or begin == end:
                continue
            if len(window):
                _fetch_ahead(partners, first, stop, e)
                _fetch_ahead(steps, first, stop, e)
                _fetch_ahead(right, first, stop, e)
                shift = len(window) // 2 - own[e]
                for k in range(begin, end):
                    term = value * right[k] if len(right) else value
                    row[unsigned(partners[k])] += term * window[unsigned(steps[k] + shift)]
            elif len(right):
                for k in range(begin, end):
                    row[unsigned(partners[k])] += value * right[k]
            else:
                for k in range(begin, end):
                    row[unsigned(partners[k])] += value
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
