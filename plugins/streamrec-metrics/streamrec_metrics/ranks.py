"""Kernels for Spearman's correlation.

A rank is kept as the number of values below less the number above. That is twice the mean rank's
distance from the middle, and a whole number, so sums of ranks do not depend on their order.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from streamrec.plugin import Floats, Ints

F = TypeVar("F", bound=Callable[..., Any])
kernel: Callable[[F], F] = numba.njit(cache=True, nogil=True, error_model="numpy")

FEW = 48
"""Up to this many values, comparing each with each is quicker than sorting."""


@kernel
def _rank_by_counting(values: Floats, levels: Floats, tally: Ints, ranks: Floats) -> bool:
    """Rank in linear time. False if a value is none of the `levels`."""
    tally[:] = 0
    for k in range(len(values)):
        level = 0
        for lower in range(len(levels) - 1):
            level += levels[lower] < values[k]
        if levels[level] != values[k]:
            return False
        ranks[k] = level
        tally[level] += 1
    below = 0
    for level in range(len(levels)):
        tied = tally[level]
        tally[level] = 2 * below + tied - len(values)
        below += tied
    for k in range(len(values)):
        ranks[k] = tally[int(ranks[k])]
    return True


@kernel
def _rank_by_comparing(values: Floats, ranks: Floats) -> None:
    for k in range(len(values)):
        rank = 0
        for other in range(len(values)):
            rank += int(values[other] < values[k]) - int(values[other] > values[k])
        ranks[k] = rank


@kernel
def _rank_by_sorting(values: Floats, ranks: Floats) -> None:
    order, first = np.argsort(values), 0
    for stop in range(1, len(values) + 1):
        if stop == len(values) or values[order[stop]] != values[order[first]]:
            for tied in range(first, stop):
                ranks[order[tied]] = first + stop - len(values)
            first = stop


@kernel
def _rank(values: Floats, levels: Floats, tally: Ints, ranks: Floats) -> None:
    if 0 < len(levels) < len(values) and _rank_by_counting(values, levels, tally, ranks):
        return
    if len(values) <= FEW:
        _rank_by_comparing(values, ranks)
    else:
        _rank_by_sorting(values, ranks)


@kernel
def rank_correlations(offsets: Ints, left: Floats, right: Floats, levels: Floats) -> Floats:
    """Each pair's ρ, or NaN where a side does not vary. `levels` only makes it quicker."""
    correlations, longest = np.full(len(offsets) - 1, np.nan), 0
    for pair in range(len(correlations)):
        longest = max(longest, offsets[pair + 1] - offsets[pair])
    x, y, tally = np.empty(longest), np.empty(longest), np.empty(len(levels), np.int64)
    for pair in range(len(correlations)):
        start, stop = offsets[pair], offsets[pair + 1]
        if stop - start < 2:
            continue
        _rank(left[start:stop], levels, tally, x)
        _rank(right[start:stop], levels, tally, y)
        xy = xx = yy = 0.0
        for k in range(stop - start):
            xy += x[k] * y[k]
            xx += x[k] * x[k]
            yy += y[k] * y[k]
        if xx > 0 and yy > 0:
            correlations[pair] = xy / np.sqrt(xx * yy)
    return correlations
