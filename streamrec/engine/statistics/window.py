"""Counts the terms of rows, and finds which of a rater's ratings lie within a window."""

import numpy as np

from streamrec.engine.ratings.pool import Pool
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.plugin import Declared, Floats, Ints, Statistic

NO_WINDOW = -1
SEARCHES = 128
ORDER_LINES = 12
"""A step of a shop's log is a whole order, so a window's ends are first sought in such strides."""

Reach = tuple[Ints, Ints, Ints]
"""For each rating in some rows: the first and stop positions of the ratings that it pairs with in
its rater's list, and its own step there."""


def reach_of(statistic: Declared) -> int:
    window = statistic.window if isinstance(statistic, Statistic) else None
    return NO_WINDOW if window is None else len(window) // 2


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
def changed_costs(subjects: Pool, raters: Pool, stamps: Ints, rows: Ints, since: Ints) -> Floats:
    """As `plain_costs`, over the raters whose `stamps` are later than the row's in `since`."""
    costs = np.empty(len(rows))
    for r in range(len(rows)):
        start, cost = subjects.start[rows[r]], 0
        for at in range(start, start + subjects.length[rows[r]]):
            rater = unsigned(subjects.ids[unsigned(at)])
            cost += raters.length[rater] * (stamps[rater] > since[rows[r]])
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
def find_reach(pool: Pool, who: Ints, times: Floats, reach: int) -> Reach:
    """The `Reach` of the ratings that the raters `who` gave at `times`. `pool` is the raters'."""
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
            for stride in (ORDER_LINES, 1):
                while low - stride >= first[e] and steps[unsigned(low - stride)] >= own[e] - reach:
                    low -= stride
                while high + stride <= stop[e] and (
                    steps[unsigned(high + stride - 1)] <= own[e] + reach
                ):
                    high += stride
            first[e], stop[e] = low, high
    return first, stop, own
