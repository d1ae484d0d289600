"""One rating matrix, kept by user and by item. `Ratings` turns events into its `Writes`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.by_item import ItemProfiles
from streamrec.engine.ratings.by_user import apply_events
from streamrec.engine.ratings.conflicts import REMOVE, Events
from streamrec.engine.ratings.delta import Delta, Edits, net
from streamrec.engine.ratings.entries import Entries
from streamrec.engine.ratings.outliers import Outliers, beyond, pair_keys
from streamrec.engine.ratings.pool import FORGET, IMPLICIT, RATE, STRENGTH_STEPS, UNRATE, Profiles
from streamrec.engine.ratings.scale import UNBOUNDED, ScaleTracker
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.jit.arrays import as_numbers, readonly
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

BULK_FROM = 1000
"""A change is a bulk one once it exceeds half of the ratings by this many."""


class Changes(NamedTuple):
    """What a batch did. The items' view is expensive to make, so it is made on request."""

    is_bulk: bool
    """Rebuilding is cheaper than patching, or stored values have moved. No edits are kept."""
    of_users: Callable[[], Edits]
    of_items: Callable[[], Edits]


class Implied(NamedTuple):
    """What the scale makes of entries: the values that stand for the weakest and strongest
    behaviour and for a like, and the limits at which outliers are held."""

    weakest: float = 1.0
    strongest: float = 1.0
    like: float = 1.0
    limits: tuple[float, float] = UNBOUNDED

    @classmethod
    def by(cls, tracker: ScaleTracker) -> "Implied":
        scale = tracker.scale
        if scale.counts:
            return cls(1.0, 5.0, 1.0, tracker.limits)
        return cls(scale.bottom, scale.high, scale.high, tracker.limits)

    def values(self, kinds: Array) -> Floats:
        values: Floats = np.subtract(kinds, IMPLICIT, dtype=np.float64)
        values /= STRENGTH_STEPS
        values *= self.strongest - self.weakest
        values += self.weakest
        values[kinds < IMPLICIT] = self.like
        return values


class Writes(NamedTuple):
    """Events for one matrix, with users and items as numbers and kinds as `pool` stores them."""

    users: Ints
    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    dated: Mask

    @classmethod
    def removing(cls, users: Ints, items: Ints, times: Floats, kinds: Array) -> "Writes":
        removals, dated = np.full(len(kinds), REMOVE, np.uint16), np.ones(len(kinds), np.bool_)
        return cls(users, items, kinds.astype(np.float64), times, removals, dated)

    @classmethod
    def adding(cls, entries: Entries, implied: Implied) -> "Writes":
        owners, items, times, kinds, _ = entries
        return cls(
            owners, items, implied.values(kinds), times, kinds, np.ones(len(kinds), np.bool_)
        )

    def take(self, rows: Array) -> "Writes":
        return Writes._make([column[rows] for column in self])


class RatingMatrix:
    """Each user's entries and each item's raters, with the scale that they show."""

    keeps_raters = True
    """False where items have only totals, as on the front of several shards."""

    def __init__(
        self,
        users: Vocabulary,
        items: Vocabulary,
        scale: tuple[float, float] | None,
        has_repeats: bool,
    ) -> None:
        self.users = Profiles(users, has_repeats)
        self.items = ItemProfiles(items, self.users)
        self.outliers = Outliers()
        self.scale_tracker = ScaleTracker(self.users, self.outliers, scale)
        self.size = 0
        self.version = 0
        """Rises with every change."""
        self.changes = 0
        """How many ratings and records have come or gone in all."""
        self.implied = Implied()
        self.imposed: Implied | None = None
        """Set on a shard, whose own ratings do not show the whole scale."""

    @property
    def unstated(self) -> int:
        """How many ratings are likes or behaviour."""
        return self.scale_tracker.unstated

    def write(self, *parts: Writes) -> Changes | None:
        """Store these events, one part after the other. Returns None if no rating changed."""
        if not (filled := [part for part in parts if len(part.kinds)]):
            return None
        who, *columns = (
            filled[0] if len(filled) == 1 else map(np.concatenate, zip(*filled, strict=True))
        )
        dtypes = np.int32, np.float64, np.float64, np.uint16, np.bool_
        plain: Iterator[Array] = map(readonly, map(np.ascontiguousarray, columns, dtypes))
        events, who = Events._make((*plain, not len(self.outliers))), as_numbers(who)
        forgotten = who[events.kinds == FORGET] if events.kinds.any() else who[:0]
        whole = who if self.users.has_repeats else forgotten
        users, pool = self.users, self.users.pool
        changes = self._absorb(apply_events(users, who, events, whole, self.items.scratch))
        self.version += users.pool is not pool  # whoever holds the old arrays must let go
        return changes

    def as_given(self, users: Array, positions: Ints) -> Floats:
        """The values at these positions of the users' pool, with outliers not clipped."""
        pool = self.users.pool
        if not len(self.outliers):
            return pool.values[positions]
        columns = pool.ids[positions], pool.values[positions], pool.kinds[positions] == RATE
        return self.outliers.as_given(users, *columns)

    def statements(self, users: Ints) -> Writes:
        """These users' ratings, likes and tombstones."""
        (who, at), pool = self.users.held(users), self.users.pool
        if not (is_statement := pool.kinds[at] < IMPLICIT).all():
            who, at = who[is_statement], at[is_statement]
        columns = pool.ids[at], self.as_given(who, at), pool.times[at], pool.kinds[at]
        return Writes(who, *columns, np.ones(len(at), np.bool_))

    def are_stated(self, users: Ints, items: Ints) -> Mask:
        """Which of these pairs have a rating or a like, which overrides their behaviour."""
        stated = self.statements(np.unique(users))
        keys = pair_keys(stated.users, stated.items)[stated.kinds != UNRATE]
        return np.isin(pair_keys(users, items), keys)

    def revalue_unstated(self) -> bool:
        """Keep likes, behaviour and outliers in their places on the scale. True if any moved."""
        old = self.implied
        new = self.implied = self.imposed or Implied.by(self.scale_tracker)
        moved = old[:3] != new[:3] and self.unstated > 0
        # Postponed items' rows will be made from the users'.
        has_items = self.keeps_raters and not self.items.is_postponed
        stored = [self.users, self.items] if has_items else [self.users]
        for profiles in stored if moved else ():
            pool, (_, at) = profiles.pool, profiles.held(profiles.numbers)
            at = at[pool.kinds[at] != RATE]
            pool.values[at] = new.values(pool.kinds[at])
            profiles.changed(profiles.numbers)
        if old.limits != new.limits:
            moved |= self._clip_all()
        self.version += moved
        return moved

    def _clip_all(self) -> bool:
        """Find the outliers afresh. True if there are any, or have been."""
        users, outliers, limits = self.users, self.outliers, self.implied.limits
        pool, (who, at) = users.pool, users.held(users.numbers)
        given = self.as_given(who, at)
        are_outliers = (pool.kinds[at] == RATE) & beyond(given, *limits)
        if not len(outliers) and not are_outliers.any():
            return False
        outliers.discard(outliers.users, outliers.items)
        outliers.add(who[are_outliers], pool.ids[at[are_outliers]], given[are_outliers])
        pool.values[at] = np.where(are_outliers, given.clip(*limits), given)
        users.changed(users.numbers)
        if self.keeps_raters:
            self.items.postpone()
        return True

    def _track_outliers(self, delta: Delta) -> Delta:
        """Clip the outliers that came, in the users' rows and the delta, and drop those that went.

        Returns a delta with all ratings as they were given.
        """
        pool, limits, outliers = self.users.pool, self.implied.limits, self.outliers
        if limits == UNBOUNDED:
            return delta
        went = ~delta.added & (delta.kinds == RATE)
        given = np.array(outliers.as_given(delta.owners, delta.ids, delta.values, went))
        if len(gone := np.flatnonzero(given != delta.values)):
            outliers.discard(delta.owners[gone], delta.ids[gone])
        if len(new := np.flatnonzero(delta.added & (delta.kinds == RATE) & beyond(given, *limits))):
            outliers.add(delta.owners[new], delta.ids[new], given[new])
            at = pool.start[delta.owners[new]] + delta.places[new]
            pool.values[at] = delta.values[new] = given[new].clip(*limits)
        return delta._replace(values=given)

    def _absorb(self, deltas: Iterator[Delta]) -> Changes | None:
        """Update the items' rows, the scale and the counters from the users' deltas."""
        users, items, kept, before = self.users, self.items, [], self.changes
        most = self.size // 2 + BULK_FROM if self.size else 0
        for delta in deltas:
            self.scale_tracker.record(self._track_outliers(delta))
            self.size += net(delta.added)
            self.changes += len(delta.added)
            items.count(delta)
            kept.append(delta)
            if self.changes - before > most:
                kept.clear()
                items.postpone()
        if self.changes == before:
            return None
        self.version += 1
        items.store(whole := Delta.join(kept))
        return Changes(
            self.revalue_unstated() or items.is_postponed,
            lambda: Edits(users, whole),
            lambda: Edits(items, items.transposed(whole)),
        )
