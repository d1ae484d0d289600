"""Infers the rating scale and the newest time from the current ratings, for `RatingMatrix`.

A level is a distinct rating value. The scale is read from the levels' histogram, without outliers:
levels that only a few users reach, and levels that lie far from nearly all ratings.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.latest import KEPT_USERS, LatestUsers
from streamrec.engine.ratings.outliers import TOLERANCE, Outliers
from streamrec.engine.ratings.pool import IMPLICIT, RATE, STRENGTH_STEPS, Pool, Profiles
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
FEW, MANY, SETTLED = 10, 200, 1000
"""Below `FEW` ratings none is an outlier; from `MANY` on, their shape is trusted; and from
`SETTLED` on, even the next level is an outlier until several users have reached it."""
EXTREME_USERS, FEW_USERS = 32, 20
RATINGS_PER_QUORUM = 25_000
"""A level needs two users who reach it, and one more for each so many ratings, up to eight."""
FAR_COUNT = 10
STRENGTH_BINS = 100
UNBOUNDED = (-math.inf, math.inf)


class Tally(NamedTuple):
    """All that a `ScaleTracker` knows, in a form that adds up over shards."""

    declared: tuple[float, float] | None
    levels: Floats
    counts: Ints
    strengths: Ints
    newest: float
    extremes: Floats
    latest: Floats


class Extremes(NamedTuple):
    """Row 0 is about the users with the highest ratings, and row 1 about the negated lowest."""

    values: Floats
    """Each one's own extreme, falling, and padded with −∞."""
    users: Ints


class ScaleTracker:
    """Follows the deltas so that what it infers depends on the current ratings alone."""

    def __init__(
        self, users: Profiles, outliers: Outliers, declared: tuple[float, float] | None
    ) -> None:
        self._users, self._outliers = users, outliers
        self.declared = declared
        self._levels, self._counts = np.empty(0), np.empty(0, np.int64)
        self._strengths = np.zeros(STRENGTH_BINS + 1, np.int64)
        """The likes in bin 0, and then the behaviour by its strength, rounded up."""
        # The newest time, and how many entries hold it. With no holder left, it is only a bound.
        self._newest = np.array([-np.inf, 0.0])
        self._latest = LatestUsers(users)
        shape = 2, EXTREME_USERS
        self._extremes = Extremes(np.full(shape, -np.inf), np.full(shape, -1))
        self._are_extremes_stale = False
        self._inferred: tuple[Scale, tuple[float, float]] | None = None

    def declare(self, bounds: tuple[float, float] | None) -> None:
        self.declared, self._inferred = bounds, None

    def record(self, delta: Delta) -> None:
        """Take in entries that came or went, with their ratings as they were given."""
        if len(delta.values) > SAMPLE and len(self._levels) < 2:
            # So that the kernel knows the usual levels.
            self._count(delta.values[:SAMPLE][delta.kinds[:SAMPLE] == RATE], 0)
        rest = np.empty(len(delta.values), np.int32)
        histograms = self._levels, self._counts, self._strengths
        found, is_stale = _tally(delta, histograms, self._newest, self._extremes, rest)
        if len(rest := rest[:found]):
            self._count(delta.values[rest], np.where(delta.added[rest], 1, -1))
        self._are_extremes_stale |= is_stale
        self._latest.note(delta.owners)
        self._inferred = None

    def tally(self) -> Tally:
        histograms = self._levels, self._counts.copy(), self._strengths.copy()
        extremes, latest = self._current_extremes(), self._latest.times
        return Tally(self.declared, *histograms, self.newest, extremes, latest)

    def assume(self, tallies: Sequence[Tally]) -> None:
        """Take on the totals of ratings that are stored in shards."""
        levels = np.concatenate([each.levels for each in tallies])
        self._levels, places = np.unique(levels, return_inverse=True)
        counts = np.concatenate([each.counts for each in tallies])
        self._counts = np.bincount(places, counts).astype(np.int64)
        self._strengths = np.sum([each.strengths for each in tallies], axis=0)
        self._newest[:] = max(each.newest for each in tallies), 1
        self._latest.assume([each.latest for each in tallies])
        extremes = -np.sort(-np.hstack([each.extremes for each in tallies]))
        self._extremes = self._extremes._replace(values=extremes[:, :EXTREME_USERS])
        self.declare(tallies[0].declared)

    @property
    def scale(self) -> Scale:
        return (self._inferred or self._infer())[0]

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the scale if any rating is an outlier, and otherwise `UNBOUNDED`."""
        return (self._inferred or self._infer())[1]

    @property
    def unstated(self) -> int:
        """How many entries are likes or behaviour."""
        return int(self._strengths.sum())

    @property
    def implicit(self) -> int:
        """How many entries are behaviour."""
        return int(self._strengths[1:].sum())

    @property
    def newest(self) -> float:
        if not self._newest[1] and self._newest[0] > -np.inf:
            self._newest[:] = _find_newest(self._users.pool)
        return max(float(self._newest[0]), 0.0)

    @property
    def shared_newest(self) -> float:
        """The newest time that two users have reached, once there are enough users to tell."""
        times = self._latest.times
        return float(times[1]) if len(times) == KEPT_USERS else self.newest

    def _current_extremes(self) -> Floats:
        if self._are_extremes_stale:
            users = self._users
            own = np.full((2, max(len(users), EXTREME_USERS)), -np.inf)
            _find_extremes(users.pool, len(users), own)
            if len(self._outliers):
                who, at = users.held(clipped := np.unique(self._outliers.users))
                pool, stated = users.pool, users.pool.kinds[at] == RATE
                given = self._outliers.as_given(who, pool.ids[at], pool.values[at], stated)
                own[:, clipped] = -np.inf
                np.maximum.at(own[0], who[stated], given[stated])
                np.maximum.at(own[1], who[stated], -given[stated])
            best = np.argpartition(-own, EXTREME_USERS - 1)[:, :EXTREME_USERS].copy()
            self._extremes = Extremes(-np.sort(-np.take_along_axis(own, best, 1)), best)
            self._are_extremes_stale = False
        return self._extremes.values

    def _count(self, values: Floats, signs: Array | int) -> None:
        # Rounding keeps the levels of a continuous scale few.
        values = _to_digits(values)
        distinct = np.unique(values)
        places = self._levels.searchsorted(distinct)
        new = np.append(self._levels, np.nan)[places] != distinct
        self._levels = np.insert(self._levels, places[new], distinct[new])
        self._counts = np.insert(self._counts, places[new], 0)
        np.add.at(self._counts, self._levels.searchsorted(values), signs)

    def _infer(self) -> tuple[Scale, tuple[float, float]]:
        used = self._counts > 0
        every = _Histogram.of(self._levels[used], self._counts[used])
        low, high, counts, kept = 1.0, 1.0, False, every
        if every.total:
            highs, lows = self._current_extremes().tolist()
            are_stars = self.declared is not None and self.declared[1] <= MOST_STARS
            kept = _reached_by_several(every, highs, lows, are_stars)
            near = kept.without_far_levels()
            counts = not are_stars and _are_counts(kept, near)
            kept = kept if counts else near
            low = -lows[0] if kept.low == every.low else kept.low
            high = highs[0] if kept.high == every.high else kept.high
        strengths = self._describe_strengths(every.total)
        # Behaviour needs a range to spread over, before the stated ratings show one.
        if strengths and (low == high or every.total < FEW):
            low, high = min(low, 1.0), max(high, 5.0)
        low, high = self.declared or (low, high)
        listed = tuple(map(float, kept.levels)) if len(kept.levels) <= MAX_LEVELS else ()
        scale = Scale(low, high, counts and high > 0, bool(self.declared), listed, *strengths)
        has_outliers = kept.total < every.total and not self.declared
        self._inferred = scale, (low, high) if has_outliers else UNBOUNDED
        return self._inferred

    def _describe_strengths(self, stated: int) -> tuple[float, float, bool, int] | tuple[()]:
        """The last four fields of `Scale`, if there is any behaviour."""
        if not np.count_nonzero(self._strengths[1:]):
            return ()
        below = self._strengths[1:].cumsum()
        total = int(below[-1] + self._strengths[0]) + stated
        median, weakest = below.searchsorted(((total + 1) // 2, 1)).tolist()
        median = min(median + 1, STRENGTH_BINS)
        implicit = bool(2 * below[-1] > total)
        day = int(self.shared_newest // 86_400) if implicit else 0
        return median / STRENGTH_BINS, (weakest + 1) / STRENGTH_BINS, implicit, day


class _Histogram(NamedTuple):
    """Rising levels. Short ones are lists, as this is read after every write."""

    levels: Any
    below: Any
    """A running count of the ratings, from before the first level to after the last."""

    @classmethod
    def of(cls, levels: Floats, counts: Ints) -> "_Histogram":
        if len(levels) > MAX_LEVELS:
            return cls(levels, np.append(0, counts.cumsum()))
        return cls(levels.tolist(), [0, *counts.cumsum().tolist()])

    @property
    def total(self) -> int:
        return int(self.below[-1] - self.below[0])

    @property
    def low(self) -> float:
        return float(self.levels[0])

    @property
    def high(self) -> float:
        return float(self.levels[-1])

    def level_of(self, rank: float) -> float:
        """Of the rating of this rank, counted from 1."""
        return float(self.levels[bisect_left(self.below, self.below[0] + rank) - 1])

    def within(self, low: float, high: float) -> "_Histogram":
        first = bisect_left(self.levels, low - TOLERANCE * abs(low))
        stop = bisect_right(self.levels, high + TOLERANCE * abs(high))
        return _Histogram(self.levels[first:stop], self.below[first : stop + 1])

    def around(self, low: float, high: float) -> "_Histogram":
        """The levels that are not far from this range."""
        reach = max(high - low, abs(low), abs(high)) * (0.9 if self.total >= MANY else 4)
        return self.within(low - reach, high + reach)

    def without_far_levels(self) -> "_Histogram":
        """What is left once a few far ratings, such as a 500 among stars, are cut."""
        total = self.total
        if total < FEW:
            return self
        tail = max(1, total // 200)
        low, high = self.level_of(tail + 1), self.level_of(total - tail)
        return self if low == high else self.around(low, high)


def _reached_by_several(
    every: _Histogram, highs: list[float], lows: list[float], are_stars: bool
) -> _Histogram:
    """Without the levels by which a few users stand apart, however many ratings they give."""
    if highs[FEW_USERS - 1] == -math.inf:
        return every
    quorum = min(2 + every.total // RATINGS_PER_QUORUM, EXTREME_USERS // 4)
    low, high = -lows[quorum - 1], highs[quorum - 1]
    if (low, high) == (-lows[0], highs[0]):
        return every
    shared = every.within(low, high)
    if not are_stars and _are_counts(shared, shared.without_far_levels()):
        return every.within(0, FAR_COUNT * high)
    if every.total >= SETTLED and len(shared.levels) <= MAX_LEVELS:
        return every.within(min(low, 1.0), high)  # a scale begins at 1 or lower anyway
    return every.around(low, high)


def _are_counts(every: _Histogram, near: _Histogram) -> bool:
    """Whole numbers of which three quarters crowd into the bottom quarter of their range or, in a
    range as short as that of stars, onto its lowest value. The far high ones are left aside."""
    low, high = every.low, near.high
    if low < 0 or not (high > MOST_STARS or (near.total >= MANY and len(near.levels) > 3)):
        return False
    own, crowd_ends = every.within(low, high), low + (high - low) / 4 if high > MOST_STARS else low
    crowded = own.level_of(0.75 * own.total) <= crowd_ends
    return bool(crowded and len(own.levels) > 2 and (own.levels == np.floor(own.levels)).all())


@bare
def _follow(peak: tuple[float, float], value: float, sign: int) -> tuple[float, float]:
    """A maximum and its number of holders, once a value has come or gone."""
    if value > peak[0]:
        return value, float(sign)
    return peak[0], peak[1] + (sign if value == peak[0] else 0)


@bare
def _tally(
    delta: Delta,
    histograms: tuple[Floats, Ints, Ints],
    newest: Floats,
    extremes: Extremes,
    rest: Ints,
) -> tuple[int, bool]:
    """Count a delta in, and list in `rest` the rows on no known level.

    Returns the number of those rows, and whether the `extremes` may have changed.
    """
    (levels, counts, strengths), peak, unknown = histograms, (newest[0], newest[1]), 0
    high, low, is_stale = extremes.values[0, -1], -extremes.values[1, -1], False
    for k in range(len(rest)):
        sign, value, kind = 1 if delta.added[k] else -1, delta.values[k], np.int64(delta.kinds[k])
        peak = _follow(peak, delta.times[k], sign)
        if kind == RATE:
            is_stale |= (value > high) | (value < low)
            if sign < 0 and (value >= high or value <= low):
                for place in range(EXTREME_USERS):
                    is_stale |= extremes.users[0, place] == delta.owners[k]
                    is_stale |= extremes.users[1, place] == delta.owners[k]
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
        else:
            rounded_up = -((IMPLICIT - kind) * STRENGTH_BINS // STRENGTH_STEPS)
            strengths[rounded_up if kind > IMPLICIT else 0] += sign
    newest[0], newest[1] = peak
    return unknown, is_stale


@bare
def _find_newest(pool: Pool) -> tuple[float, float]:
    peak = -np.inf, 0.0
    for user in range(len(pool.start)):
        for at in range(pool.start[user] + pool.length[user] - 1, pool.start[user] - 1, -1):
            if pool.times[at] < peak[0]:
                break  # a row is in time order
            peak = _follow(peak, pool.times[at], 1)
    return peak


@bare
def _find_extremes(pool: Pool, users: int, extremes: Floats) -> None:
    """Fill in each user's highest stated rating, and their negated lowest."""
    for user in range(users):
        high, low, start = -np.inf, np.inf, pool.start[user]
        for at in range(unsigned(start), unsigned(start + pool.length[user])):
            if pool.kinds[at] == RATE:
                high, low = max(high, pool.values[at]), min(low, pool.values[at])
        extremes[0, user], extremes[1, user] = high, -low


def _to_digits(values: Floats) -> Floats:
    digits = np.floor(np.log10(np.maximum(np.abs(values), 1e-12))) + 1 - LEVEL_DIGITS
    up, down = 10 ** np.maximum(-digits, 0), 10 ** np.maximum(digits, 0)
    rounded: Floats = np.round(values * up / down) * down / up
    return rounded
