"""Evaluates plugins' features, the values that statistics multiply, for builders and patches.

`StoredRatings` and `ChangedRatings` are what a feature is called with.
"""

from collections.abc import Iterable

import numpy as np

from streamrec.engine.plugin_calls import checked_values, describe, guarded
from streamrec.engine.ratings.delta import Change
from streamrec.engine.ratings.pool import Profiles, strengths_of
from streamrec.errors import PluginError
from streamrec.events import Kind
from streamrec.jit.arrays import chunks, exact_sums, grown, lazy, readonly
from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Declared, Feature, Floats, Ints, Mask, Statistic, one, rating

ONES = np.empty(0)
"""Stands for a column of ones, which would be a waste to store."""
REFRESH_SIZE = 1 << 15
"""Features are evaluated on this many ratings at a time, whose arrays then stay in the cache."""


class StoredRatings:
    """The ratings at `positions` of a pool, given by `raters`."""

    def __init__(self, source: Profiles, positions: Ints, raters: Profiles, who: Ints) -> None:
        self._pool, self._positions = source.pool, positions
        self.raters, self._who = raters, who
        self.saw_rater = False

    def __len__(self) -> int:
        return len(self._positions)

    @lazy
    def rating(self) -> Floats:
        return readonly(self._pool.values[self._positions])

    @lazy
    def time(self) -> Floats:
        return readonly(self._pool.times[self._positions])

    @lazy
    def kinds(self) -> Array:
        return self._pool.kinds[self._positions]

    @lazy
    def stated(self) -> Mask:
        return np.equal(self.kinds, Kind.RATE.value)

    @lazy
    def strength(self) -> Floats:
        return readonly(strengths_of(self.kinds))

    @property
    def mean(self) -> Floats:
        self.saw_rater = True
        return self._means

    @property
    def count(self) -> Floats:
        self.saw_rater = True
        return self._counts

    @lazy
    def _means(self) -> Floats:
        return readonly(self.raters.means[self._who])

    @lazy
    def _counts(self) -> Floats:
        return readonly(self.raters.counts[self._who])


class ChangedRatings:
    """A change's entries, with the means and counts that those `present` give."""

    def __init__(self, change: Change, present: Mask, raters: Profiles) -> None:
        self._change, self.present, self.raters = change, present, raters
        self.rating, self.time = readonly(change.values), readonly(change.times)
        self.kinds, self.saw_rater = change.kinds, False

    def __len__(self) -> int:
        return len(self.present)

    @property
    def stated(self) -> Mask:
        return np.equal(self.kinds, Kind.RATE.value)

    @lazy
    def strength(self) -> Floats:
        return readonly(strengths_of(self.kinds))

    @property
    def mean(self) -> Floats:
        self.saw_rater = True
        return self._means_and_counts[0]

    @property
    def count(self) -> Floats:
        self.saw_rater = True
        return self._means_and_counts[1]

    @lazy
    def _means_and_counts(self) -> tuple[Floats, Floats]:
        offsets = self._change.offsets
        sizes = np.diff(offsets)
        sums, counts = exact_sums(self._change.values, self.present, offsets[:-1], sizes)
        counts = np.maximum(counts, 1)
        return readonly(np.repeat(sums / counts, sizes)), readonly(np.repeat(counts, sizes))


def evaluate(feature: Feature, observed: StoredRatings | ChangedRatings) -> Floats:
    if feature is one:
        return np.ones(len(observed))
    return _finite(feature, _call(feature, observed), len(observed))


def _call(feature: Feature, observed: StoredRatings | ChangedRatings) -> Floats:
    """Call a feature, and note if it looks at the rater: any edit then moves all its values."""
    observed.saw_rater = False
    result = guarded(feature, feature, observed)
    if observed.saw_rater:
        observed.raters.rater_features.add(feature)
    return result


def look_at_raters(statistics: Iterable[Declared], raters: Profiles) -> bool:
    """Whether any of their features is known to, so that an edit moves all its rater's terms."""
    sums = (each for each in statistics if isinstance(each, Statistic))
    known = raters.rater_features
    return any(each.left in known or each.right in known for each in sums)


def _finite(feature: Feature, result: object, size: int) -> Floats:
    values = checked_values(feature, result, size)
    if np.isnan(values).any():
        raise PluginError(f"{describe(feature)} returned NaN; features must be finite")
    return values


class Transition:
    """Features before and after a piece of a change, which is this `share` of it."""

    def __init__(self, change: Change, raters: Profiles, share: float, is_whole: bool) -> None:
        self.change, self.share, self._is_whole = change, share, is_whole
        self._before = ChangedRatings(change, change.was, raters)
        self._after = ChangedRatings(change, change.now, raters)
        self._values: dict[Feature, tuple[Floats, Floats]] = {one: (ONES, ONES)}
        self._stacks: dict[tuple[Feature, ...], Floats] = {}

    def stacked(self, features: tuple[Feature, ...]) -> Floats:
        """The values by entry, feature, and before or after. An absent entry's are 0."""
        if features not in self._stacks:
            stack = np.empty((len(self.change.ids), len(features), 2))
            for place, feature in enumerate(features):
                if feature not in self._values:
                    self._values[feature] = self._evaluate(feature)
                _stack(stack, place, *self._values[feature], self.change.was, self.change.now)
            self._stacks[features] = stack
        return self._stacks[features]

    def _evaluate(self, feature: Feature) -> tuple[Floats, Floats]:
        old, size = _call(feature, self._before), len(self._before)
        if not self._before.saw_rater:
            return (values := _finite(feature, old, size)), values
        if not self._is_whole:
            # Never seen by a user: the sums are dropped, and follow whole lists once rebuilt.
            raise PluginError(f"{describe(feature)} has begun to look at the rater")
        new = _call(feature, self._after)
        return _masked(feature, old, self.change.was), _masked(feature, new, self.change.now)


def _masked(feature: Feature, result: Floats, present: Mask) -> Floats:
    return _finite(feature, guarded(feature, np.where, present, result, 0.0), len(present))


@bare
def _stack(stack: Floats, place: int, old: Floats, new: Floats, was: Mask, now: Mask) -> None:
    for k in range(len(stack)):
        stack[k, unsigned(place), 0] = (old[k] if len(old) else 1.0) * was[k]
        stack[k, unsigned(place), 1] = (new[k] if len(new) else 1.0) * now[k]


class Column:
    """A feature's values, laid out like the raters' pool and refreshed only where needed."""

    def __init__(self, feature: Feature, raters: Profiles) -> None:
        self._feature, self._raters = feature, raters
        self._values = np.empty(0)
        self._stamps = np.empty(0, np.int64)

    def covering(self, who: Ints) -> Floats:
        """The whole column, current at least for the raters `who`, which may repeat."""
        raters = self._raters
        if self._feature is one:
            return ONES
        if self._feature is rating:
            return raters.pool.values
        self._stamps = grown(self._stamps, len(raters), -1)
        if len(self._values) != len(raters.pool.ids):
            self._values = np.empty(len(raters.pool.ids))
            self._stamps[:] = -1
        stale = _stale_among(who, self._stamps, raters.stamps)
        for part in chunks(raters.pool.length[stale], REFRESH_SIZE):
            offsets, positions = raters.positions(stale[part])
            observed = StoredRatings(
                raters, positions, raters, np.repeat(stale[part], np.diff(offsets))
            )
            self._values[positions] = evaluate(self._feature, observed)
        self._stamps[stale] = raters.stamps[stale]
        return self._values

    @property
    def bytes(self) -> int:
        return min(self._values.nbytes, self._raters.extent * self._values.itemsize)


@kernel
def _stale_among(who: Ints, known: Ints, current: Ints) -> Ints:
    """Those of `who` whose stamps differ, each once."""
    stale, found = np.empty(len(who), np.int32), 0
    for rater in who:
        if known[rater] != current[rater]:
            known[rater], stale[found] = current[rater], rater
            found += 1
    for rater in stale[:found]:
        known[rater] = -1
    return stale[:found]
