"""Features evaluated on stored ratings, and on the two states of a change."""

import numpy as np

from streamrec.engine.arrays import chunks, exact_sums, grown, kernel, lazy, readonly
from streamrec.engine.change import Change
from streamrec.engine.guard import checked_values, describe, guarded
from streamrec.engine.profiles import SPARE_POOL, Profiles
from streamrec.errors import PluginError
from streamrec.events import Kind
from streamrec.plugin import Feature, Floats, Ints, Mask, one, rating

ONES = np.empty(0)
"""Stands for a column of ones, which would be a waste to store."""
REFRESH_SIZE = 1 << 20


class Stored:
    """The ratings at `positions` of a pool, given by `raters`."""

    def __init__(self, source: Profiles, positions: Ints, raters: Profiles, who: Ints) -> None:
        self._pool, self._positions = source.pool, positions
        self._raters, self._who = raters, who

    def __len__(self) -> int:
        return len(self._positions)

    @lazy
    def rating(self) -> Floats:
        return readonly(self._pool.values[self._positions])

    @lazy
    def time(self) -> Floats:
        return readonly(self._pool.times[self._positions])

    @lazy
    def stated(self) -> Mask:
        return np.equal(self._pool.kinds[self._positions], Kind.RATE.value)

    @lazy
    def mean(self) -> Floats:
        return readonly(self._raters.means[self._who])

    @lazy
    def count(self) -> Floats:
        return readonly(self._raters.counts[self._who])


class State:
    """A change's entries, with the means and counts that those `present` give."""

    def __init__(self, change: Change, present: Mask) -> None:
        self._change, self.present = change, present
        self.rating, self.time = readonly(change.values), readonly(change.times)
        self.saw_rater = False

    def __len__(self) -> int:
        return len(self.present)

    @property
    def stated(self) -> Mask:
        return np.equal(self._change.kinds, Kind.RATE.value)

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


def evaluate(feature: Feature, observed: Stored) -> Floats:
    if feature is one:
        return np.ones(len(observed))
    return _finite(feature, guarded(feature, feature, observed), len(observed))


def _finite(feature: Feature, result: object, size: int) -> Floats:
    values = checked_values(feature, result, size)
    if np.isnan(values).any():
        raise PluginError(f"{describe(feature)} returned NaN; features must be finite")
    return values


class Transition:
    """Features before and after a change, each evaluated once, and 0 for an absent entry."""

    def __init__(self, change: Change) -> None:
        self.change = change
        self._before, self._after = State(change, change.was), State(change, change.now)
        self._values: dict[Feature, tuple[Floats, Floats]] = {}
        self._stacks: dict[tuple[Feature, ...], Floats] = {}

    def __getitem__(self, feature: Feature) -> tuple[Floats, Floats]:
        if feature not in self._values:
            self._values[feature] = self._evaluate(feature)
        return self._values[feature]

    def stacked(self, features: tuple[Feature, ...]) -> Floats:
        """The values by entry, feature, and before or after."""
        if features not in self._stacks:
            stack = self._stacks[features] = np.empty((len(self.change.ids), len(features), 2))
            for place, feature in enumerate(features):
                stack[:, place, 0], stack[:, place, 1] = self[feature]
        return self._stacks[features]

    def _evaluate(self, feature: Feature) -> tuple[Floats, Floats]:
        was, now = self.change.was, self.change.now
        if feature is one:
            return was.astype(np.float64), now.astype(np.float64)
        self._before.saw_rater = False
        old = new = guarded(feature, feature, self._before)
        if self._before.saw_rater:
            new = guarded(feature, feature, self._after)
        return _masked(feature, old, was), _masked(feature, new, now)


def _masked(feature: Feature, result: Floats, present: Mask) -> Floats:
    return _finite(feature, guarded(feature, np.where, present, result, 0.0), len(present))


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
            observed = Stored(raters, positions, raters, np.repeat(stale[part], np.diff(offsets)))
            self._values[positions] = evaluate(self._feature, observed)
        self._stamps[stale] = raters.stamps[stale]
        return self._values

    @property
    def bytes(self) -> int:
        return int(self._values.nbytes / SPARE_POOL)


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
