"""Builds all the sums of a correlation in one pass, for `build`.

Pearson's and the centred cosines need several of n, Σx, Σy, Σx², Σy² and Σxy, where x and y are two
ratings, perhaps less their rater's mean. `build_sparse` takes a pass for each sum, and stores each
feature for every rating, which any write by that rater outdates. Here the features are worked out
on the way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.jit.compile import bare, inlined
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.plugin import (
    Declared,
    Floats,
    Ints,
    Statistic,
    centered,
    centered_squared,
    one,
    rating,
    squared,
)
from streamrec.plugin.arrays import RELATIVE_TOLERANCE

AHEAD, HEAD = 3, 96
"""While one rater is summed, this many entries are fetched of the one so far ahead."""


class Moments(NamedTuple):
    """n and Σxy, then Σx and Σy if `has_sums`, and then Σx² and Σy² if `has_squares`."""

    is_centered: bool
    has_sums: bool
    has_squares: bool

    @property
    def planes(self) -> list[Statistic]:
        x, xx = (centered, centered_squared) if self.is_centered else (rating, squared)
        planes = [Statistic(one, one), Statistic(x, x)]
        for feature in [x] * self.has_sums + [xx] * self.has_squares:
            planes += Statistic(feature, one), Statistic(one, feature)
        return planes

    def means(self, raters: Profiles) -> Floats:
        """What to subtract, by rater. Empty for ratings as they are."""
        return raters.means if self.is_centered else np.empty(0)

    def sums(self, subjects: Profiles, raters: Profiles, rows: Ints) -> Floats:
        """Dense rows, by row, id and plane."""
        slab = np.zeros((len(rows), len(subjects), len(self.planes)))
        means = self.means(raters)
        _sum(subjects.pool, raters.pool, means, self.has_sums, self.has_squares, rows, slab)
        return slab


_KINDS = [
    Moments(is_centered, *parts)
    for parts in ((True, False), (False, True), (True, True))
    for is_centered in (True, False)
]


def moments_for(wanted: Sequence[Declared]) -> Moments | None:
    """The smallest kind that has all of `wanted`, unless the general way takes one pass too."""
    if len(wanted) <= 2:
        return None
    return next((kind for kind in _KINDS if {*kind.planes} >= {*wanted}), None)


@inlined
def less(value: float, mean: float) -> float:
    """As the feature `centered`."""
    difference = value - mean
    return difference if abs(difference) > RELATIVE_TOLERANCE * abs(mean) else 0.0


@bare
def _sum(
    subjects: Pool,
    raters: Pool,
    means: Floats,
    has_sums: bool,
    has_squares: bool,
    rows: Ints,
    slab: Floats,
) -> None:
    planes = slab.shape[2]
    for r in range(len(rows)):
        cells, first = slab[r].reshape(-1), subjects.start[rows[r]]
        stop = first + subjects.length[rows[r]]
        for e in range(first, stop):
            soon = raters.start[subjects.ids[min(e + AHEAD, stop - 1)]]
            for step in range(0, HEAD, 8):
                prefetch(raters.ids, soon + step)
                prefetch(raters.values, soon + step)
            rater = subjects.ids[e]
            mean, start = means[rater] if len(means) else 0.0, raters.start[rater]
            x = less(subjects.values[e], mean)
            for k in range(unsigned(start), unsigned(start + raters.length[rater])):
                y, cell = less(raters.values[k], mean), planes * raters.ids[k]
                cells[unsigned(cell)] += 1
                cells[unsigned(cell + 1)] += x * y
                if has_sums:
                    cells[unsigned(cell + 2)] += x
                    cells[unsigned(cell + 3)] += y
                if has_squares:
                    cells[unsigned(cell + planes - 2)] += x * x
                    cells[unsigned(cell + planes - 1)] += y * y
