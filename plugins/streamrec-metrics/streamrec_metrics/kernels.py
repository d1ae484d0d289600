"""Kernels for `spearman` and `bm25`. This module loads numba, so it is imported on first use.

A rank is kept as the number of values below less the number above. That is twice the mean rank's
distance from the middle, and a whole number, so sums of ranks do not depend on their order.
"""

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Floats, Ints, kernel, unsigned

Codes = NDArray[np.uint8]

FEW = 48
"""Up to this many values, comparing each with each is quicker than sorting."""
MOST_LEVELS = 255
BLOCK = 2048
"""So many values stay in the cache while they are compared with each level."""


@kernel
def _coded(values: Floats, levels: Floats) -> Codes:
    """Each value's place among the levels, from 1; 0 for a value that is none of them."""
    codes = np.zeros(len(values), np.uint8)
    for start in range(0, len(values), BLOCK):
        some, their = values[start : start + BLOCK], codes[start : start + BLOCK]
        for place, level in enumerate(levels):
            for k in range(len(some)):
                their[k] |= np.uint8(place + 1) if some[k] == level else np.uint8(0)
    return codes


@kernel(allocates=False)
def _sums_by_counting(left: Codes, right: Codes, tally: Ints) -> tuple[float, float, float]:
    """Σxy, Σx² and Σy² of the ranks, in linear time. NaN if a value has no level."""
    for level in range(len(tally)):
        tally[level, 0] = tally[level, 1] = 0
    for k in range(len(left)):
        tally[left[k], 0] += 1
        tally[right[k], 1] += 1
    if tally[0, 0] or tally[0, 1]:
        return np.nan, np.nan, np.nan
    xy, xx, yy = 0.0, _tally_to_ranks(tally, 0, len(left)), _tally_to_ranks(tally, 1, len(left))
    for k in range(len(left)):
        xy += tally[left[k], 0] * tally[right[k], 1]
    return xy, xx, yy


@kernel(allocates=False)
def _tally_to_ranks(tally: Ints, side: int, size: int) -> float:
    """Returns the sum of the squared ranks."""
    below, squares = 0, 0.0
    for level in range(len(tally)):
        tied = tally[level, side]
        rank = tally[level, side] = 2 * below + tied - size
        below, squares = below + tied, squares + float(tied) * (rank * rank)
    return squares


@kernel(allocates=False)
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
def _rank(values: Floats, ranks: Floats) -> None:
    if len(values) <= FEW:
        _rank_by_comparing(values, ranks)
    else:
        _rank_by_sorting(values, ranks)


@kernel
def _sums_by_ranking(
    left: Floats, right: Floats, x: Floats, y: Floats
) -> tuple[float, float, float]:
    _rank(left, x)
    _rank(right, y)
    xy = xx = yy = 0.0
    for k in range(len(left)):
        xy += x[k] * y[k]
        xx += x[k] * x[k]
        yy += y[k] * y[k]
    return xy, xx, yy


@kernel
def rank_correlations(offsets: Ints, left: Floats, right: Floats, levels: Floats) -> Floats:
    """Each pair's ρ, or NaN where a side does not vary. `levels` only makes it quicker."""
    correlations, longest = np.full(len(offsets) - 1, np.nan), 0
    for pair in range(len(correlations)):
        longest = max(longest, offsets[pair + 1] - offsets[pair])
    x, y, levels = np.empty(longest), np.empty(longest), levels[:MOST_LEVELS]
    lefts, rights = _coded(left, levels), _coded(right, levels)
    tally = np.empty((len(levels) + 1, 2), np.int64)
    for pair in range(len(correlations)):
        start, stop = offsets[pair], offsets[pair + 1]
        if stop - start < 2:
            continue
        xy, xx, yy = _sums_by_counting(lefts[start:stop], rights[start:stop], tally)
        if np.isnan(xy):
            xy, xx, yy = _sums_by_ranking(left[start:stop], right[start:stop], x, y)
        if xx > 0 and yy > 0:
            correlations[pair] = xy / np.sqrt(xx * yy)
    return correlations


@kernel
def bm25_sums(
    offsets: Ints,
    left: Floats,
    right: Floats,
    counts: Floats,
    squared_idfs: Floats,
    left_norms: Floats,
    right_norms: Floats,
) -> Floats:
    """Each pair's Σ idf² · x / (x + its left norm) · y / (y + its right norm), for x, y above 0.

    `counts` lies beside the co-ratings, and indexes `squared_idfs`.
    """
    sums = np.zeros(len(offsets) - 1)
    for pair in range(len(sums)):
        total, a, b = 0.0, left_norms[pair], right_norms[pair]
        for k in range(unsigned(offsets[pair]), unsigned(offsets[pair + 1])):
            x, y = left[k], right[k]
            if x > 0 and y > 0:
                total += squared_idfs[unsigned(counts[k])] * x * y / ((x + a) * (y + b))
        sums[pair] = total
    return sums
