"""The weights that a `WeightedSum` gives to users' latest ratings, and a cache of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamrec.engine.plugin_calls import checked_values, guarded
from streamrec.engine.ratings.history import latest_of_each
from streamrec.engine.ratings.pool import RATE, Pool
from streamrec.jit.arrays import lazy, readonly
from streamrec.jit.compile import bare, inlined
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import Floats, Ints, Scale, WeightedSum

FEWEST_SLOTS, MOST_SLOTS = 1 << 10, 1 << 18
_RATING, _KIND_AND_AGE, _TIME, _WEIGHT = range(4)


class HistoryWeights(NamedTuple):
    """User k sums the lists `rows[offsets[k]:offsets[k + 1]]`, with as many `weights`."""

    offsets: Ints
    rows: Ints
    weights: Floats


class WeightCache(NamedTuple):
    """A hash table from all that `weigh` can see of a rating to its weight.

    Ratings have few levels and ages, so a kernel can soon weigh anyone's without the component.
    """

    slots: Floats
    """A row a slot: the key's three numbers and then the weight, which is NaN in a free slot."""
    timed: bool
    """Whether the component looks at times, which are then part of the key."""

    @classmethod
    def of_size(cls, size: int, timed: bool) -> WeightCache:
        return cls(np.full((size, 4), np.nan), timed)


class LatestRatings:
    """`Given`: the latest ratings of some users."""

    def __init__(self, pool: Pool, positions: Ints, age: Ints, scale: Scale) -> None:
        self._pool, self._positions, self._scale = pool, positions, scale
        self.age, self.saw_time = readonly(age), False

    @lazy
    def rating(self) -> Floats:
        return readonly(self._pool.values[self._positions])

    @lazy
    def place(self) -> Floats:
        return self._scale.place(self.rating, self._pool.kinds[self._positions] == RATE)

    @lazy
    def time(self) -> Floats:
        self.saw_time = True
        return self._pool.times[self._positions]


class Weigher:
    """One combiner's weights on one scale."""

    def __init__(self, combiner: WeightedSum, history: int, scale: Scale) -> None:
        self._combiner, self._history, self.scale = combiner, history, scale
        self.cache, self._filled = WeightCache.of_size(FEWEST_SLOTS, False), 0

    def weigh(self, pool: Pool, starts: Ints, stops: Ints, ranks: Ints) -> HistoryWeights:
        """Of the users whose ratings are these ranges of the pool. It may replace `cache`."""
        offsets, positions, ages = latest_of_each(pool, starts, stops, self._history, ranks)
        combiner, given = self._combiner, LatestRatings(pool, positions, ages, self.scale)
        weights = checked_values(combiner, guarded(combiner, combiner.weigh, given), len(positions))
        if len(starts) == 1 and 2 * len(positions) <= MOST_SLOTS:
            self._make_room(len(positions), given.saw_time or self.cache.timed)
            self._filled += _store(self.cache, pool, positions, ages, weights)
        counted = np.flatnonzero(weights > 0)
        rows = pool.ids[positions[counted]]
        return HistoryWeights(counted.searchsorted(offsets), rows, weights[counted])

    def _make_room(self, more: int, timed: bool) -> None:
        """Start afresh where the table would be over half full."""
        needed = 2 * (self._filled + more)
        if needed > len(self.cache.slots) or timed != self.cache.timed:
            size = min(max(2 << needed.bit_length(), FEWEST_SLOTS), MOST_SLOTS)
            self.cache, self._filled = WeightCache.of_size(size, timed), 0


@bare
def cached_weights(
    cache: WeightCache, pool: Pool, positions: Ints, rows: Ints, weights: Floats
) -> int:
    """Fill in one user's lists and weights. Returns how many, or -1 on a cache miss.

    `positions` are those of the user's latest ratings in the pool, oldest first.
    """
    size, slots = 0, cache.slots
    for at in positions:
        key = _key(cache.timed, pool, at, pool.steps[positions[-1]] - pool.steps[at])
        weight = slots[_find(slots, key), _WEIGHT]
        if np.isnan(weight):
            return -1
        rows[size], weights[size] = pool.ids[at], weight
        size += weight > 0
    return size


@bare
def _store(cache: WeightCache, pool: Pool, positions: Ints, ages: Ints, weights: Floats) -> int:
    """Store the weights of the ratings at these positions. Returns how many keys are new."""
    new, slots = 0, cache.slots
    for k in range(len(positions)):
        key = _key(cache.timed, pool, positions[k], ages[k])
        slot = slots[_find(slots, key)]
        new += np.isnan(slot[_WEIGHT])
        slot[_RATING], slot[_KIND_AND_AGE], slot[_TIME] = key
        slot[_WEIGHT] = weights[k] if weights[k] > 0 else 0.0
    return new


@inlined
def _key(timed: bool, pool: Pool, at: int, age: int) -> tuple[float, float, float]:
    return pool.values[at], 2.0 * age + (pool.kinds[at] == RATE), pool.times[at] if timed else 0.0


@inlined
def _find(slots: Floats, key: tuple[float, float, float]) -> int:
    """The key's slot, or the free one where it belongs."""
    bits = np.float64(key[0] * math.pi + key[1] * math.e + key[2]).view(np.uint64)
    mixed = (bits ^ (bits >> unsigned(32))) * unsigned(0x9E3779B97F4A7C15)
    last = len(slots) - 1
    at = np.int64(mixed >> unsigned(40)) & last
    while not (
        (slots[at, _RATING], slots[at, _KIND_AND_AGE], slots[at, _TIME]) == key
        or np.isnan(slots[at, _WEIGHT])
    ):
        at = (at + 1) & last
    return int(at)
