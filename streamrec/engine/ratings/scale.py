"""Infers the rating scale and the newest time from the current ratings, for `Ratings`.

A level is a distinct rating value. The scale is read from the levels' histogram, without outliers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.pool import IMPLICIT, RATE, Pool, Profiles
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Scale

LEVEL_DIGITS = 4
MAX_LEVELS = 32
MOST_STARS = 10
SAMPLE = 1024
COMPARED = 16
"""Among so few levels, comparing with all beats a search, whose branches no one can predict."""
FEW, MANY = 10, 200
"""Below `FEW` ratings none is an outlier; from `MANY` on, their shape is trusted."""
NEWEST, HIGH, NEGATED_LOW = range(3)


class Tally(NamedTuple):
    """All that a `ScaleTracker` knows, in a form that adds up over shards."""

    declared: tuple[float, float] | None
    implicit: int
    levels: Floats
    counts: Ints
    peaks: list[float]


class ScaleTracker:
    """Follows the deltas so that what it infers depends on the current ratings alone."""

    def __init__(self, users: Profiles, declared: tuple[float, float] | None) -> None:
        self._users = users
        self.declared = declared
        self._implicit = 0
        self._levels, self._counts = np.empty(0), np.empty(0, np.int64)
        # Three maxima, and how many ratings hold each. With no holder left, one is only a bound.
        self._peaks, self._holders = np.full(3, -np.inf), np.zeros(3, np.int64)
        self._scale: Scale | None = None

    def declare(self, bounds: tuple[float, float] | None) -> None:
        self.declared, self._scale = bounds, None

    def record(self, delta: Delta) -> None:
        if len(delta.values) > SAMPLE and len(self._levels) < 2:
            self._count(delta.values[:SAMPLE], 0)  # so that the kernel knows the usual levels
        rest = np.empty(len(delta.values), np.int32)
        implicit, found = _tally(
            delta, self._levels, self._counts, self._peaks, self._holders, rest
        )
        if len(rest := rest[:found]):
            self._count(delta.values[rest], np.where(delta.added[rest], 1, -1))
        self._implicit += implicit
        self._scale = None

    def tally(self) -> Tally:
        peaks = [self._peak(which) for which in (NEWEST, HIGH, NEGATED_LOW)]
        return Tally(self.declared, self._implicit, self._levels, self._counts.copy(), peaks)

    def assume(self, tallies: Sequence[Tally]) -> None:
        """Take on the totals of ratings that are stored in shards."""
        levels = np.concatenate([each.levels for each in tallies])
        self._levels, places = np.unique(levels, return_inverse=True)
        counts = np.concatenate([each.counts for each in tallies])
        self._counts = np.bincount(places, counts).astype(np.int64)
        self._peaks, self._holders[:] = np.max([each.peaks for each in tallies], axis=0), 1
        self._implicit = sum(each.implicit for each in tallies)
        self.declare(tallies[0].declared)

    @property
    def scale(self) -> Scale:
        if self._scale is None:
            self._scale = self._infer()
        return self._scale

    @property
    def newest(self) -> float:
        return max(self._peak(NEWEST), 0.0)

    def _peak(self, which: int) -> float:
        if not self._holders[which] and self._peaks[which] > -np.inf:
            self._peaks[which], self._holders[which] = _find_peak(self._users.pool, which)
        return float(self._peaks[which])

    def _count(self, values: Floats, signs: Array | int) -> None:
        # Rounding keeps the levels of a continuous scale few.
        values = _to_digits(values)
        distinct = np.unique(values)
        places = self._levels.searchsorted(distinct)
        new = np.append(self._levels, np.nan)[places] != distinct
        self._levels = np.insert(self._levels, places[new], distinct[new])
        self._counts = np.insert(self._counts, places[new], 0)
        np.add.at(self._counts, self._levels.searchsorted(values), signs)

    def _bounds(self, low: float, high: float) -> tuple[float, float]:
        # Behaviour needs a range to spread over, before the stated ratings show one.
        if self._implicit and (low == high or self._counts.sum() < FEW):
            low, high = min(low, 1.0), max(high, 5.0)
        return self.declared or (low, high)

    def _infer(self) -> Scale:
        used = self._counts > 0
        levels, below = self._levels[used], self._counts[used].cumsum()
        if not len(levels):
            return Scale(*self._bounds(1.0, 1.0), declared=bool(self.declared))
        low, high = -self._peak(NEGATED_LOW), self._peak(HIGH)
        first, stop = _without_outliers(levels, below)
        are_stars = self.declared is not None and self.declared[1] <= MOST_STARS
        counts = not are_stars and _look_like_counts(levels[:stop], below[:stop])
        if not counts:
            low = float(levels[first]) if first else low
            high = float(levels[stop - 1]) if stop < len(levels) else high
            levels = levels[first:stop]
        low, high = self._bounds(low, high)
        listed = tuple(levels.tolist()) if len(levels) <= MAX_LEVELS else ()
        return Scale(low, high, counts and high > 0, bool(self.declared), listed)


@bare
def _follow(peak: tuple[float, int], value: float, sign: int) -> tuple[float, int]:
    """A maximum and its number of holders, once a value has come or gone."""
    return (value, sign) if value > peak[0] else (peak[0], peak[1] + sign * (value == peak[0]))


@bare
def _tally(
    delta: Delta, levels: Floats, counts: Ints, peaks: Floats, holders: Ints, rest: Ints
) -> tuple[int, int]:
    """Count a delta in, and list in `rest` the rows on no known level.

    Returns the net number of implicit entries, and the number of those rows.
    """
    newest, high = (peaks[NEWEST], holders[NEWEST]), (peaks[HIGH], holders[HIGH])
    low, unknown, implicit = (peaks[NEGATED_LOW], holders[NEGATED_LOW]), 0, 0
    for k in range(len(rest)):
        sign, value = 2 * delta.added[k] - 1, delta.values[k]
        newest = _follow(newest, delta.times[k], sign)
        implicit += sign * (delta.kinds[k] >= IMPLICIT)
        if delta.kinds[k] == RATE:
            high, low = _follow(high, value, sign), _follow(low, -value, sign)
            at, size = 0, len(levels)
            while size > COMPARED:
                at += (size >> 1) * (levels[unsigned(at + (size >> 1))] <= value)
                size -= size >> 1
            for other in range(unsigned(at), unsigned(at + size - 1 if size else 0)):
                at += levels[other] < value
            if size and levels[unsigned(at)] == value:
                counts[unsigned(at)] += sign
            else:
                rest[unsigned(unknown)] = k
                unknown += 1
    for which, peak in enumerate((newest, high, low)):
        peaks[which], holders[which] = peak
    return implicit, unknown


@bare
def _find_peak(pool: Pool, which: int) -> tuple[float, int]:
    peak, sign = (-np.inf, 0), -1 if which == NEGATED_LOW else 1
    for user in range(len(pool.start)):
        for back in range(pool.length[user]):
            at = unsigned(pool.start[user] + pool.length[user] - 1 - back)
            if which == NEWEST:
                if pool.times[at] < peak[0]:
                    break  # a list is in time order
                peak = _follow(peak, pool.times[at], 1)
            elif pool.kinds[at] == RATE:
                peak = _follow(peak, sign * pool.values[at], 1)
    return peak


def _to_digits(values: Floats) -> Floats:
    digits = np.floor(np.log10(np.maximum(np.abs(values), 1e-12))) + 1 - LEVEL_DIGITS
    up, down = 10 ** np.maximum(-digits, 0), 10 ** np.maximum(digits, 0)
    rounded: Floats = np.round(values * up / down) * down / up
    return rounded


def _without_outliers(levels: Floats, below: Ints) -> tuple[int, int]:
    """The range of levels left once a few far outliers, such as a 500 among stars, are cut."""
    total = int(below[-1])
    if total < FEW:
        return 0, len(levels)
    tail = max(1, total // 200)
    low, high = levels[below.searchsorted((tail + 1, total - tail))].tolist()
    if low == high:
        return 0, len(levels)
    reach = max(high - low, abs(low), abs(high)) * (0.9 if total >= MANY else 4)
    return int(levels.searchsorted(low - reach)), int(levels.searchsorted(high + reach, "right"))


def _look_like_counts(levels: Floats, below: Ints) -> bool:
    """Whole numbers of which three quarters crowd into the bottom quarter of their range or, in a
    range as short as that of stars, onto its lowest value."""
    total, low, high = int(below[-1]), float(levels[0]), float(levels[-1])
    if low < 0 or not (high > MOST_STARS or (total >= MANY and len(levels) > 3)):
        return False
    crowd_ends = low + (high - low) / 4 if high > MOST_STARS else low
    crowded = levels[below.searchsorted(0.75 * total)] <= crowd_ends
    return bool(crowded and len(levels) > 2 and (levels == np.floor(levels)).all())
