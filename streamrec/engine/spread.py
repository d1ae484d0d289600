"""What the ratings say as a whole: their scale, and the newest time."""

from collections.abc import Callable

import numpy as np

from streamrec.engine.change import Delta, net
from streamrec.engine.profiles import SIGNAL, Profiles
from streamrec.events import Kind
from streamrec.plugin import Floats, Ints, Mask, Scale

LEVEL_DIGITS = 4
MAX_LEVELS = 32
MAX_PENDING = 256
FEW, MANY = 10, 200
"""Below `FEW` ratings none is a stray; from `MANY` on, their shape is trusted."""


class Highest:
    """The maximum of values that come and go. It scans them only when the last holder leaves."""

    def __init__(self, scan: Callable[[], Floats]) -> None:
        self._scan = scan
        self.value, self._holders = -np.inf, 0

    def update(self, values: Floats, added: Mask) -> None:
        highest = float(values.max(initial=-np.inf))
        if highest > self.value:
            self.value, self._holders = highest, 0
        if highest == self.value:
            self._holders += net(added[values == highest])
            if not self._holders and len(values):
                present = self._scan()
                self.value = float(present.max(initial=-np.inf))
                self._holders = int(np.count_nonzero(present == self.value))


class Spread:
    """Follows the deltas, lazily, so that what it infers depends on the current ratings alone."""

    def __init__(self, users: Profiles, declared: tuple[float, float] | None) -> None:
        self._users = users
        self._declared = declared
        self._pending: list[Delta] = []
        self._signals = 0
        self._levels = np.empty(0)
        self._counts = np.empty(0, np.int64)
        self._high = Highest(self._stated_values)
        self._negated_low = Highest(lambda: -self._stated_values())
        self._newest = Highest(lambda: users.pool.times[users.positions(users.numbers)[1]])
        self._scale = self._infer()

    @property
    def declared(self) -> tuple[float, float] | None:
        return self._declared

    def declare(self, bounds: tuple[float, float] | None) -> None:
        self._declared = bounds
        self._scale = self._infer()

    def record(self, delta: Delta) -> None:
        self._pending.append(delta)
        if len(self._pending) > MAX_PENDING or len(delta.values) > MAX_PENDING**2:
            self._catch_up()

    @property
    def scale(self) -> Scale:
        self._catch_up()
        return self._scale

    @property
    def newest(self) -> float:
        self._catch_up()
        return max(self._newest.value, 0.0)

    def _stated_values(self) -> Floats:
        pool, (_, positions) = self._users.pool, self._users.positions(self._users.numbers)
        return pool.values[np.compress(pool.kinds[positions] == Kind.RATE, positions)]

    def _catch_up(self) -> None:
        if not self._pending:
            return
        delta, *later = self._pending
        if later:
            delta = Delta(*map(np.concatenate, zip(*self._pending, strict=True)))
        self._pending = []
        self._newest.update(delta.times, delta.added)
        self._signals += net(delta.added[delta.kinds >= SIGNAL])
        stated = delta.kinds == Kind.RATE.value
        values, added = delta.values[stated], delta.added[stated]
        self._high.update(values, added)
        self._negated_low.update(-values, added)
        self._count(values[added], 1)
        self._count(values[~added], -1)
        self._scale = self._infer()

    def _count(self, values: Floats, sign: int) -> None:
        if not len(values):
            return
        distinct, counts = np.unique(values, return_counts=True)
        places = self._levels.searchsorted(distinct)
        if places[-1] == len(self._levels) or (self._levels[places] != distinct).any():
            # Rounding keeps the levels of a continuous scale few.
            distinct = _to_digits(distinct)
            levels = np.union1d(self._levels, distinct)
            kept = np.zeros(len(levels), np.int64)
            kept[levels.searchsorted(self._levels)] = self._counts
            self._levels, self._counts, places = levels, kept, levels.searchsorted(distinct)
        np.add.at(self._counts, places, sign * counts)

    def _bounds(self, low: float, high: float) -> tuple[float, float]:
        if self._signals:  # behaviour needs a range to spread over, however few the stars
            low, high = min(low, 1.0), max(high, 5.0)
        return self._declared or (low, high)

    def _infer(self) -> Scale:
        used = self._counts > 0
        levels, below = self._levels[used], self._counts[used].cumsum()
        if not len(levels):
            return Scale(*self._bounds(1.0, 1.0), declared=bool(self._declared))
        low, high = -self._negated_low.value, self._high.value
        first, stop = _without_strays(levels, below)
        counts = _look_like_counts(levels[:stop], below[:stop])
        if not counts:
            low = float(levels[first]) if first else low
            high = float(levels[stop - 1]) if stop < len(levels) else high
            levels = levels[first:stop]
        low, high = self._bounds(low, high)
        listed = tuple(levels.tolist()) if len(levels) <= MAX_LEVELS else ()
        return Scale(low, high, counts and high > 0, bool(self._declared), listed)


def _to_digits(values: Floats) -> Floats:
    digits = np.floor(np.log10(np.maximum(np.abs(values), 1e-12))) + 1 - LEVEL_DIGITS
    up, down = 10 ** np.maximum(-digits, 0), 10 ** np.maximum(digits, 0)
    rounded: Floats = np.round(values * up / down) * down / up
    return rounded


def _without_strays(levels: Floats, below: Ints) -> tuple[int, int]:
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
    """Whole numbers, of which three quarters crowd into the bottom quarter of their range."""
    total, low, high = int(below[-1]), float(levels[0]), float(levels[-1])
    if low < 0 or not (high > 10 or (total >= MANY and len(levels) > 3)):
        return False
    crowded = levels[below.searchsorted(0.75 * total)] <= low + (high - low) / 4
    return bool(crowded and len(levels) > 2 and (levels == np.floor(levels)).all())
