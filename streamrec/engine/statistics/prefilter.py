"""Picks a row's few pairs that can reach its top k, so that only those are scored.

The builders and the cache call it as they read a row out. It decides nothing: it lets through
whatever comes near the cut, and the pipeline's own similarity and selectors then run on that.
"""

import math
from typing import NamedTuple

import numpy as np

from streamrec.jit.compile import bare, inlined
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.topk import PRECISION, kth_highest
from streamrec.plugin import Floats, Ints, Mask, Statistic

COUNT_PLANE = 0
"""The plane of a dense row that counts co-raters."""
PREFILTERED_PER_PAIR = 32
"""Prefiltering this many cells takes about as long as scoring one pair."""
BUFFER_PER_CELL = 3
MARGIN = 1e-7
"""Far more than the relative error of a similarity."""


class Criteria(NamedTuple):
    """A `Quotient` and its shrinking, as a kernel reads them. A `k` of 0 lets all through."""

    k: int
    squares: Floats
    damping: float
    shrink: float
    min_support: float
    allowed: Mask
    """Who may be a neighbour. Empty for all."""


class Prefilter(NamedTuple):
    """The statistics of a `Quotient`, and how to estimate the similarity from them."""

    products: Statistic
    squares: Statistic
    criteria: Criteria


EVERYONE = np.empty(0, np.bool_)
PASS_ALL = Criteria(0, np.empty(0), 0.0, 0.0, 1.0, EVERYONE)


@inlined
def estimate(
    count: float, total: float, squares: float, damping: float, shrink: float, least: float
) -> float:
    """A pair's shrunk similarity, from its co-raters, its sum, and its two norms' `squares`."""
    below = (math.sqrt(squares) + damping) * (count + shrink)
    return total * count / below if (count >= least) & (below > 0) else -math.inf


@inlined
def _estimate_all(
    cells: Floats,
    planes: int,
    plane: int,
    squares: Floats,
    own: int,
    criteria: Criteria,
    to: Floats,
) -> None:
    mine, damping, shrink, least = (
        criteria.squares[own],
        criteria.damping,
        criteria.shrink,
        criteria.min_support,
    )
    for j in range(len(to)):
        count, total = (
            cells[unsigned(planes * j + COUNT_PLANE)],
            cells[unsigned(planes * j + plane)],
        )
        to[j] = estimate(count, total, mine * squares[j], damping, shrink, least)


@bare
def threshold_for(estimates: Floats, k: int, scratch: Floats) -> float:
    """What a pair's estimate must exceed to have a chance against the k best of these."""
    cut = kth_highest(estimates, k, scratch) if len(estimates) > k else -math.inf
    return cut - (abs(cut) * MARGIN + 2 / PRECISION)


@bare
def _near_the_top(values: Floats, k: int, scratch: Floats, picked: Ints) -> int:
    """Pick the places of the k highest values, and of a few more, but never of a -inf.

    The values are split into groups. The k-th highest of the groups' maxima is a bound that k
    values reach, and only the groups that reach it need a second look.
    """
    size = len(values)
    groups = min(size, max(4 * k, int(math.sqrt(k * size))))
    maxima = scratch[:groups]
    for g in range(groups):
        maxima[g] = values[g]
    for start in range(groups, size, max(groups, 1)):
        dealt = values[start : start + groups]
        for g in range(len(dealt)):
            maxima[g] = dealt[g] if dealt[g] > maxima[g] else maxima[g]
    cut, reaching, found = threshold_for(maxima, k, scratch[groups:]), 0, 0
    for g in range(groups):
        maxima[unsigned(reaching)], reaching = g, reaching + (maxima[g] > cut)
    for g in maxima[:reaching]:
        for p in range(int(g), size, groups):
            picked[unsigned(found)] = p
            found += values[unsigned(p)] > cut
    return found


@bare
def prefilter_row(
    row: Floats,
    plane: int,
    own: int,
    listed: Ints,
    criteria: Criteria,
    scratch: Floats,
    picked: Ints,
) -> int:
    """Put into `picked` the promising cells of a row of (cell, plane), and return how many.

    `listed` are the cells' ids or, if there are none, each id has its own cell. The diagonal must
    count 0. `scratch` holds `BUFFER_PER_CELL` values for each cell, and one more.
    """
    size, squares = len(listed) or len(criteria.squares), criteria.squares
    values, cells, planes, allowed = scratch[:size], row.reshape(-1), row.shape[1], criteria.allowed
    if len(listed):  # gathered first, so that the arithmetic runs as SIMD
        squares = scratch[size : 2 * size]
        for p in range(size):
            squares[p] = criteria.squares[unsigned(listed[p])]
    if planes == 2 and plane == 1:  # SIMD needs these to be constants
        _estimate_all(cells, 2, 1, squares, own, criteria, values)
    else:
        _estimate_all(cells, planes, plane, squares, own, criteria, values)
    for p in range(size if len(allowed) else 0):
        values[p] = values[p] if allowed[listed[p] if len(listed) else p] else -math.inf
    return _near_the_top(values, criteria.k, scratch[size:], picked)
