"""The diagonals of statistics, such as each item's sum of squares. `Side.total` reads them."""

from threading import Lock

import numpy as np

from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.engine.statistics.build_moments import less
from streamrec.engine.statistics.features import REFRESH_SIZE, StoredRatings, Transition, evaluate
from streamrec.engine.statistics.patch import NEW, OLD
from streamrec.jit.arrays import EPSILON, chunks, grown
from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import Floats, Ints, Statistic, centered, centered_squared, one
from streamrec.threads import run_all

MAX_DIAGONALS = 32
TRUSTED_RATIO = 1e11
"""A total counts as exact while it is this many times its possible rounding error."""
CENTERED = Statistic(centered, one), Statistic(centered_squared, one)
"""An event moves all its rater's terms of these, so they have a quick way to be summed afresh."""
CENTERED_PATCH_COST = 32
"""Patching them for one entry takes as long as summing this many ratings that way."""
RATINGS_AT_ONCE = 1 << 20
BLOCK = 1024
"""Long sums are taken in blocks, since one running sum loses digits over millions of terms."""


class Diagonal:
    """Patched by every batch, and summed afresh wherever retraction has eaten its precision."""

    def __init__(self, statistic: Statistic, subjects: Profiles, raters: Profiles) -> None:
        self._statistic, self._subjects, self._raters = statistic, subjects, raters
        self._sums = np.zeros(len(subjects))
        self._error_bounds = np.full(len(subjects), np.inf)
        self._settled = False
        self._patch_cost = CENTERED_PATCH_COST if statistic in CENTERED else 1
        self.unread = 0
        """What patching has cost since the last read, in ratings that are summed afresh."""

    def assume(self, sums: Floats) -> None:
        """Take on all subjects' totals, as just summed."""
        self._sums, self._error_bounds = sums, np.zeros(len(sums))

    def read(self) -> Floats:
        self._grow()
        if not self._settled:
            inexact = np.flatnonzero(self._error_bounds * TRUSTED_RATIO > np.abs(self._sums))
            if len(inexact):
                self._resum(inexact)
            self._settled = True
        self.unread = 0
        return self._sums[: len(self._subjects)]

    def patch(self, transition: Transition) -> None:
        self._grow()
        left = transition.stacked((self._statistic.left,))
        right = transition.stacked((self._statistic.right,))
        if _patch(self._sums, self._error_bounds, transition.change.ids, left, right):
            self._settled = False
        self.unread += self._patch_cost * len(transition.change.ids)

    def _grow(self) -> None:
        size = len(self._subjects)
        self._sums, self._error_bounds = grown(self._sums, size), grown(self._error_bounds, size)

    def _resum(self, rows: Ints) -> None:
        for part in chunks(self._subjects.pool.length[rows], REFRESH_SIZE):
            self._resum_part(rows[part])

    def _resum_part(self, rows: Ints) -> None:
        subjects, statistic = self._subjects, self._statistic
        offsets, positions = subjects.positions(rows)
        observed = StoredRatings(subjects, positions, self._raters, subjects.pool.ids[positions])
        terms = evaluate(statistic.left, observed) * evaluate(statistic.right, observed)
        self._sums[rows] = self._error_bounds[rows] = 0
        if len(terms):
            rated = offsets[1:] > offsets[:-1]
            self._sums[rows[rated]] = np.add.reduceat(terms, offsets[:-1][rated])


class Diagonals:
    """The diagonals that were read last."""

    def __init__(self, subjects: Profiles, raters: Profiles) -> None:
        self._subjects, self._raters = subjects, raters
        self.kept: dict[Statistic, Diagonal] = {}
        self._reading = Lock()

    def read(self, statistic: Statistic) -> Floats:
        with self._reading:
            if statistic in CENTERED and statistic not in self.kept:
                self._renew_centered()
            diagonal = self.kept.pop(statistic, None)
            diagonal = diagonal or Diagonal(statistic, self._subjects, self._raters)
            sums = diagonal.read()
            self.kept[statistic] = diagonal
            while len(self.kept) > MAX_DIAGONALS:
                del self.kept[next(iter(self.kept))]
            return sums

    def drop_unread(self, ratings: int) -> None:
        """Let go of those whose patching has cost more than summing `ratings` afresh would."""
        self.kept = {each: kept for each, kept in self.kept.items() if kept.unread <= ratings}

    def _renew_centered(self) -> None:
        subjects, means = self._subjects, self._raters.means
        pool, sums = subjects.pool, np.empty((len(CENTERED), len(subjects)))
        parts = list(chunks(subjects.counts, RATINGS_AT_ONCE))
        run_all(lambda part: _sum_centered(pool, means, part.start, part.stop, sums), parts)
        for statistic, own in zip(CENTERED, sums, strict=True):
            self.kept[statistic] = Diagonal(statistic, subjects, self._raters)
            self.kept[statistic].assume(own)


@bare
def _sum_centered(pool: Pool, means: Floats, first: int, stop: int, sums: Floats) -> None:
    """Write these subjects' totals into `sums`, which is by statistic of `CENTERED` and subject."""
    for j in range(first, stop):
        sums[0, j] = sums[1, j] = 0.0
        end = pool.start[j] + pool.length[j]
        for start in range(pool.start[j], end, BLOCK):
            total, squares = 0.0, 0.0
            for at in range(unsigned(start), unsigned(min(start + BLOCK, end))):
                x = less(pool.values[at], means[unsigned(pool.ids[at])])
                total, squares = total + x, squares + x * x
            sums[0, j] += total
            sums[1, j] += squares


@kernel
def _patch(sums: Floats, error_bounds: Floats, ids: Ints, left: Floats, right: Floats) -> bool:
    """Add each entry's change, and say whether any total may have become inexact.

    `sums` and `error_bounds` are by subject; `left` and `right` are `Transition.stacked`.
    """
    any_inexact = False
    for k in range(len(ids)):
        old, new = left[k, 0, OLD] * right[k, 0, OLD], left[k, 0, NEW] * right[k, 0, NEW]
        at = unsigned(ids[k])
        if old != new:
            if old != 0:
                error_bounds[at] += EPSILON * (abs(old) + abs(sums[at]))
            sums[at] += new - old
            any_inexact |= error_bounds[at] * TRUSTED_RATIO > abs(sums[at])
    return any_inexact
