"""The general way to build rows of statistics: a sparse matrix product, one row at a time.

For each rater of a row, the rater's ratings are added into an accumulator, which is then read out
as CSR (Gustavson's algorithm). `Side.build` calls it. A long row has a cell for each id. A short
one hands out its cells in the order met, so that they stay in the processor's cache.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.engine.statistics.features import StoredRatings, evaluate
from streamrec.engine.statistics.prefilter import (
    BUFFER_PER_CELL,
    COUNT_PLANE,
    PASS_ALL,
    Criteria,
    Prefilter,
    prefilter_row,
)
from streamrec.engine.statistics.window import NO_WINDOW, Reach, find_reach, reach_of
from streamrec.jit.arrays import offsets_of
from streamrec.jit.compile import bare, inlined
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.types import Array
from streamrec.plugin import (
    COUNT,
    Declared,
    Feature,
    Floats,
    Histogram,
    Ints,
    Statistic,
)

AHEAD, HEAD = 4, 96
"""While one rater is summed, this many entries are fetched of the one so far ahead."""
DENSE_SCAN_FROM = 2
"""A row with terms for one id in this many is scanned whole, which is quicker than listing."""
SUM = 1
"""The plane beside the count."""

Layout = tuple[Ints, Ints, Ints, Ints]
"""Some rows, their pairs' offsets and partners, and the offsets of the rows' own ratings."""
Terms = tuple[Floats, Floats, Floats]
"""Left values by rating, the right column and the window. The last two are empty for all ones."""


class Met(NamedTuple):
    """The partners of a short row. With no `ids`, each partner's cell is the one of its own id."""

    ids: Ints
    """By cell."""
    cells: Ints
    """By id: `base` plus its cell, or less than `base` if this row has not met it."""
    base: int


def histogram_dtype(raters: Profiles) -> type[np.unsignedinteger[Any]]:
    fits = len(raters) <= np.iinfo(np.uint16).max and not raters.has_repeats
    return np.uint16 if fits else np.uint32


class SparseBuilder:
    """The pairs of some rows, all with a co-rater whom `counted` counts, and their `columns`."""

    def __init__(
        self,
        subjects: Profiles,
        raters: Profiles,
        column: Callable[[Feature, Ints], Floats],
        rows: Ints,
        counted: Statistic,
        wanted: Sequence[Declared],
        prefilter: Prefilter | None = None,
    ) -> None:
        self._subjects, self._raters, self._column = subjects, raters, column
        self._entries, positions = subjects.positions(rows)
        self._who, self._times = subjects.pool.ids[positions], subjects.pool.times[positions]
        self._observed = StoredRatings(subjects, positions, raters, self._who)
        self._reaches: dict[int, Reach] = {}
        first, stop, _ = self._reach(reach := reach_of(counted))
        costs = np.diff(offsets_of(stop - first)[self._entries])

        # The pass that finds the pairs sums one statistic too, and shares its cache misses.
        others = [each for each in dict.fromkeys(wanted) if each != counted]
        alike = (each for each in others if isinstance(each, Statistic) and reach_of(each) == reach)
        lead = next(alike, counted)
        criteria = (
            prefilter.criteria
            if prefilter and prefilter.products == lead and {*others} <= {lead}
            else PASS_ALL
        )
        self.offsets, self.ids, counts, sums = find_pairs(
            (rows, self._entries, costs),
            self._reach(reach),
            self._terms(lead),
            raters.pool,
            criteria,
            np.zeros((len(subjects), 2)),
        )
        self.rows = rows[: len(self.offsets) - 1]
        """All the rows or, with a prefilter, at least the first."""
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
        row = np.zeros(len(self._subjects))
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

    def _co_ratings(self) -> tuple[Ints, Floats, Floats, Floats]:
        """The fields of `CoRatings`, and then each co-rater's number of ratings."""
        offsets = offsets_of(self.columns[COUNT].astype(np.int64))
        entries, right = np.empty(offsets[-1]), np.empty(offsets[-1])
        values = np.arange(len(self._who), dtype=np.float64), self._raters.pool.values
        lists = offsets[:-1].copy(), entries, right
        list_co_ratings(self._layout, self._reach(NO_WINDOW), values, *self._partners, lists)
        own, counts = entries.astype(np.intp), self._raters.counts[self._who]
        return offsets, self._observed.rating.take(own), right, counts.take(own)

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


@inlined
def _fetch_ahead(column: Array, per_line: int, first: int, stop: int) -> None:
    """Start loading the head of a list that is summed shortly, as each lies somewhere else."""
    while first < stop:
        prefetch(column, first)
        first += per_line
    prefetch(column, stop - 1)


@inlined
def _add_raters(
    row: Floats, planes: int, raters: range, reach: Reach, terms: Terms, pool: Pool, met: Met
) -> int:
    """Add these raters' left · right · window. With two planes, each sum follows its count.

    Returns how many cells `met` has handed out, of which the first was taken before.
    """
    (first, stop, own), (left, right, window), (ids, cells, base) = reach, terms, met
    partners, steps, listed = pool.ids, pool.steps, 1
    for e in raters:
        ahead = unsigned(min(e + AHEAD, len(first) - 1))
        head = first[ahead], min(stop[ahead], first[ahead] + HEAD)
        _fetch_ahead(partners, 16, head[0], head[1])
        if len(right):
            _fetch_ahead(right, 8, head[0], head[1])
        if len(window):
            _fetch_ahead(steps, 16, head[0], head[1])
        value, shift = left[e], len(window) // 2 - own[e]
        for k in range(unsigned(first[e]), unsigned(stop[e])):
            term, cell = value * right[k] if len(right) else value, np.int64(partners[k])
            term = term * window[unsigned(steps[k] + shift)] if len(window) else term
            if len(ids):
                partner = unsigned(cell)
                known = cells[partner] - base
                is_new = known >> 63  # all ones or zero, as a branch would often be mispredicted
                cell = known + (is_new & (listed - known))
                cells[partner], ids[unsigned(cell)] = base + cell, partner
                listed -= is_new
            row[unsigned(planes * cell + planes - 1)] += term
            if planes == 2:
                row[unsigned(planes * cell + COUNT_PLANE)] += 1
    return listed


def find_pairs(
    block: tuple[Ints, Ints, Ints],
    reach: Reach,
    terms: Terms,
    pool: Pool,
    criteria: Criteria,
    row: Floats,
) -> tuple[Ints, Ints, Floats, Floats]:
    """The rows' offsets, and the partners, counts and sums of the pairs that meet `criteria`.

    `block` is the rows, the offsets of their own ratings, and their numbers of terms. `row` is the
    accumulator: a count and a sum for each id, zero before and after. Where so many pairs tie that
    the prefilter drops few, only the first rows are done.
    """
    pairs = np.minimum(block[2], len(row))
    most, longest = int(pairs.sum()), int(pairs.max(initial=0))
    most = 1 + (min(most, 2 * (criteria.k * len(pairs) + longest)) if criteria.k else most)
    offsets = np.zeros(len(pairs) + 1, np.int64)
    ids, counts, sums = np.empty(most, np.int32), np.empty(most), np.empty(most)
    scanned = min(DENSE_SCAN_FROM * (longest + 2), len(row))
    scratch = (
        np.empty(longest + 2, np.int32),
        np.zeros(len(row), np.int32),
        np.empty(BUFFER_PER_CELL * scanned + 1 if criteria.k else 0),
    )
    done = _find_pairs(
        block, reach, terms, pool, criteria, row, scratch, (offsets, ids, counts, sums)
    )
    return offsets[: done + 1], ids[: offsets[done]], counts[: offsets[done]], sums[: offsets[done]]


@bare
def _find_pairs(
    block: tuple[Ints, Ints, Ints],
    reach: Reach,
    terms: Terms,
    pool: Pool,
    criteria: Criteria,
    row: Floats,
    scratch: tuple[Ints, Ints, Floats],
    found: tuple[Ints, Ints, Floats, Floats],
) -> int:
    (rows, entries, costs), (offsets, ids, counts, sums) = block, found
    (listed, cell_of, estimates), width, base, at = scratch, len(row), 1, 0
    cells = row.reshape(-1)
    for r in range(len(rows)):
        if at + min(costs[r], width) >= len(ids):
            return r
        own, raters, picked = rows[r], range(entries[r], entries[r + 1]), ids[at:]
        is_long = costs[r] * (DENSE_SCAN_FROM if criteria.k else 1) > width
        cell_of[own] = base
        met = Met(listed[:0] if is_long else listed, cell_of, base)
        taken = _add_raters(cells, 2, raters, reach, terms, pool, met)
        used = row if is_long else row[:taken]
        used[own if is_long else 0, COUNT_PLANE] = 0  # which keeps the diagonal out
        listed[0], base, size = own, base + taken, 0
        if criteria.k and len(used) > criteria.k:
            size = prefilter_row(used, SUM, own, met.ids[:taken], criteria, estimates, picked)
        else:
            for cell in range(len(used)):
                picked[unsigned(size)] = cell
                size += cells[2 * cell + COUNT_PLANE] > 0
        for p in range(unsigned(at), unsigned(at + size)):
            cell = unsigned(ids[p])
            counts[p], sums[p] = used[cell, COUNT_PLANE], used[cell, SUM]
            ids[p] = ids[p] if is_long else listed[cell]
        at = offsets[r + 1] = at + size
        for cell in range(2 * len(used)):
            cells[cell] = 0
    return len(rows)


@bare
def sum_pairs(
    layout: Layout, reach: Reach, terms: Terms, pool: Pool, row: Floats, sums: Floats
) -> None:
    """One more sum for rows of which all pairs are laid out. `row` is zero before and after."""
    rows, offsets, ids, entries = layout
    for r in range(len(rows)):
        raters, by_id = range(entries[r], entries[r + 1]), Met(ids[:0], ids[:0], 0)
        _add_raters(row, 1, raters, reach, terms, pool, by_id)
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            sums[p], row[unsigned(ids[p])] = row[unsigned(ids[p])], 0
        row[rows[r]] = 0


@inlined
def _each_co_rating(
    layout: Layout,
    reach: Reach,
    values: tuple[Floats, Floats],
    partners: Ints,
    pair_of: Ints,
    note: Callable[[Any, int, float, float], None],
    notes: Any,
) -> None:
    """Call `note(notes, pair, x, y)` for each co-rating. `pair_of` is scratch, by id."""
    (rows, offsets, ids, entries), (first, stop, _), (left, right) = layout, reach, values
    for r in range(len(rows)):
        for p in range(offsets[r], offsets[r + 1]):
            pair_of[ids[p]] = p
        for e in range(entries[r], entries[r + 1]):
            for k in range(unsigned(first[e]), unsigned(stop[e])):
                if partners[k] != rows[r]:
                    note(notes, unsigned(pair_of[unsigned(partners[k])]), left[e], right[k])


@inlined
def _count(cells: Array, pair: int, x: float, y: float) -> None:
    cells[pair, unsigned(x), unsigned(y)] += 1


@inlined
def _append(lists: tuple[Ints, Floats, Floats], pair: int, x: float, y: float) -> None:
    cursors, left, right = lists
    to = unsigned(cursors[pair])
    left[to], right[to], cursors[pair] = x, y, cursors[pair] + 1


@bare
def count_cells(
    layout: Layout,
    reach: Reach,
    bins: tuple[Floats, Floats],
    partners: Ints,
    pair_of: Ints,
    cells: Array,
) -> None:
    """Count each co-rating in `cells`, which is by pair, left bin and right bin."""
    _each_co_rating(layout, reach, bins, partners, pair_of, _count, cells)


@bare
def list_co_ratings(
    layout: Layout,
    reach: Reach,
    values: tuple[Floats, Floats],
    partners: Ints,
    pair_of: Ints,
    lists: tuple[Ints, Floats, Floats],
) -> None:
    """Write each pair's co-ratings into the last two `lists`, from its cursor in the first."""
    _each_co_rating(layout, reach, values, partners, pair_of, _append, lists)
