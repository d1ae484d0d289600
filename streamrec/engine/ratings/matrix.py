"""The rating matrix in both directions. `Store` applies each batch of events through it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrec.catalog import CatalogEvent, Subject
from streamrec.engine.ratings.by_item import ItemProfiles
from streamrec.engine.ratings.by_user import apply_events
from streamrec.engine.ratings.catalog import CatalogStore
from streamrec.engine.ratings.conflicts import Events
from streamrec.engine.ratings.delta import Delta, Edits, net
from streamrec.engine.ratings.pool import FORGET, IMPLICIT, RATE, STRENGTH_STEPS, Profiles
from streamrec.engine.ratings.scale import ScaleTracker
from streamrec.events import Batch, Ids, Kind
from streamrec.jit.arrays import chunks, ranges, readonly
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Scale
from streamrec.threads import uninterrupted

MAX_BATCH = 1 << 25
"""Larger batches are applied in parts, which bounds the memory that this takes."""
BULK_FROM = 1000
"""A change is a bulk one once it exceeds half of the ratings by this many."""


class Changes(NamedTuple):
    """What a batch did. The items' view is expensive to make, so it is made on request."""

    is_bulk: bool
    """So much has changed that rebuilding is cheaper than patching. No edits are kept."""
    of_users: Callable[[], Edits]
    of_items: Callable[[], Edits]


class Implied(NamedTuple):
    """The rating values that stand for the weakest and strongest implicit feedback, and a like."""

    weakest: float = 1.0
    strongest: float = 1.0
    like: float = 1.0

    @classmethod
    def on(cls, scale: Scale) -> "Implied":
        return cls(1.0, 5.0, 1.0) if scale.counts else cls(scale.bottom, scale.high, scale.high)

    def values(self, kinds: Array) -> Floats:
        strengths = (kinds - float(IMPLICIT)) / STRENGTH_STEPS
        implicit = self.weakest + (self.strongest - self.weakest) * strengths
        return np.where(kinds >= IMPLICIT, implicit, self.like)


class Ratings:
    """Each user's ratings, each item's raters and the catalog. See docs/reference/events.md."""

    def __init__(self, scale: tuple[float, float] | None) -> None:
        self.users = Profiles()
        self.items = ItemProfiles(self.users)
        self.catalogs: dict[Subject, CatalogStore] = {
            "item": CatalogStore("item", self.items.vocabulary),
            "user": CatalogStore("user", self.users.vocabulary),
        }
        self.scale_tracker = ScaleTracker(self.users, scale)
        self.size = 0
        self.version = 0
        """Rises with every change."""
        self.changes = 0
        """How many ratings and records have come or gone in all."""
        self.forgotten = 0
        """How many batches have held a `forget` and changed something."""
        self.implied = Implied()
        self.imposed: Implied | None = None
        """Set on a shard, whose own ratings do not show the whole scale."""
        self.unstated = 0
        """How many ratings are likes or implicit feedback."""

    @property
    def lists_version(self) -> int:
        """Equal for as long as neighbour lists are."""
        return self.version

    def apply(self, batch: Batch) -> Changes | None:
        """Store a batch. Returns None if no rating changed."""
        users, items, before = self.users, self.items, self.changes
        who, what = self.number(users, batch.users), self.number(items, batch.items)
        events, pool = self._encode(batch, what), users.pool
        forgotten = who[events.kinds == FORGET] if batch.kinds.any() else who[:0]
        changes = self._absorb(apply_events(users, who, events, forgotten, items.scratch))
        self.version += users.pool is not pool  # whoever holds the old arrays must let go
        if len(forgotten):
            names = users.vocabulary.names_of(forgotten)
            self.apply_catalog([CatalogEvent("delete", "user", name) for name in names])
            self.forgotten += self.changes > before
        return changes

    @uninterrupted()
    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        for subject, profiles in (("item", self.items), ("user", self.users)):
            if own := [event for event in events if event.subject == subject]:
                numbers = self.number(profiles, Ids.of([event.id for event in own])).tolist()
                catalog = self.catalogs[own[0].subject]
                self.changes += sum(map(catalog.apply, own, numbers))
                self.version += catalog.outdated_caches()

    def find(self, subject: Subject, ids: Ids) -> Ints:
        """The ids' numbers, and -1 for any that a fresh build would never have heard of."""
        profiles = self.items if subject == "item" else self.users
        numbers = profiles.vocabulary.find(ids)
        if len(profiles):
            exists = (profiles.counts[numbers] > 0) | self.catalogs[subject].listed[numbers]
            numbers[~exists] = -1
        return numbers

    def declare(self, scale: tuple[float, float] | None) -> None:
        self.scale_tracker.declare(scale)
        self.version += 1

    def revalue_unstated(self) -> bool:
        """Keep likes and behaviour in their places on the scale. True if their values moved."""
        if not self.unstated:
            return False
        implied = self.imposed or Implied.on(self.scale_tracker.scale)
        if implied == self.implied:
            return False
        self.implied = implied
        for profiles in (self.users, self.items):
            pool = profiles.pool
            _, positions = ranges(pool.start, pool.held)
            positions = positions[pool.kinds[positions] != RATE]
            pool.values[positions] = implied.values(pool.kinds[positions])
            profiles.changed(profiles.numbers)
        self.version += 1
        return True

    def dump_plan(self, size: int) -> Iterator[Ints]:
        """Groups of users who hold about `size` entries together."""
        users = np.flatnonzero(self.users.pool.held)
        return (users[part] for part in chunks(self.users.pool.held[users], size))

    def dump(self, users: Ints) -> Batch:
        """The events that would restore these users' entries. Their codes are the numbers."""
        pool = self.users.pool
        _, positions = ranges(pool.start[users], pool.held[users])
        who, is_implicit = users.repeat(pool.held[users]), pool.kinds[positions] >= IMPLICIT
        if is_implicit.any():
            # Implicit feedback that stands beside a statement of the same time came after it.
            order = np.argsort(is_implicit, kind="stable")
            positions, who, is_implicit = positions[order], who[order], is_implicit[order]
        kinds = pool.kinds[positions]
        ratings = np.where(kinds == RATE, pool.values[positions], np.nan)
        ratings[is_implicit] = (kinds[is_implicit] - IMPLICIT) / STRENGTH_STEPS
        return Batch(
            np.where(is_implicit, Kind.BEHAVIOR, kinds).astype(np.uint8),
            Ids(self.users.vocabulary.names, who.astype(np.int32)),
            Ids(self.items.vocabulary.names, pool.ids[positions].view(np.int32)),
            ratings,
            pool.times[positions],
            np.ones(len(kinds), np.bool_),
        )

    def number(self, profiles: Profiles, ids: Ids) -> Ints:
        """The ids' numbers. A new id gets the next one, and an empty row."""
        known, numbers = len(profiles), profiles.vocabulary.add(ids)
        if len(profiles) > known:
            profiles.admit_new_owners()
            self.version += 1
        return numbers

    def _encode(self, batch: Batch, items: Ints) -> Events:
        kinds, values = np.zeros(len(batch), np.uint16), batch.ratings
        if batch.kinds.any():
            kinds, implicit = batch.kinds.astype(np.uint16), batch.kinds == Kind.BEHAVIOR.value
            kinds[implicit] = IMPLICIT + np.rint(values[implicit] * STRENGTH_STEPS)
            # A tombstone has no value; it borrows a like's, so that features stay finite.
            values = np.where(kinds == RATE, values, self.implied.values(kinds))
        columns = items, values, batch.times, kinds, batch.dated
        dtypes = np.int32, np.float64, np.float64, np.uint16, np.bool_
        return Events._make(map(readonly, map(np.ascontiguousarray, columns, dtypes)))

    def _absorb(self, deltas: Iterator[Delta]) -> Changes | None:
        """Update the items' rows, the scale and the counters from the users' deltas."""
        users, items, kept, before = self.users, self.items, [], self.changes
        most = self.size // 2 + BULK_FROM if self.size else 0
        for delta in deltas:
            self.unstated += net(delta.added[delta.kinds != RATE])
            self.size += net(delta.added)
            self.changes += len(delta.added)
            self.scale_tracker.record(delta)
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
            items.is_postponed,
            lambda: Edits(users, whole),
            lambda: Edits(items, items.transposed(whole)),
        )
