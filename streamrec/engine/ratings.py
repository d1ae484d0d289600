"""The current ratings, in both directions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamrec.catalog import CatalogEvent, Subject
from streamrec.engine import fold, rules
from streamrec.engine.arrays import Array, as_plain, chunks, group, ranges
from streamrec.engine.catalog import CatalogStore
from streamrec.engine.change import Change, Delta, net
from streamrec.engine.profiles import FORGET, RATE, SIGNAL, SIGNAL_STEPS, Profiles
from streamrec.engine.spread import Spread
from streamrec.events import Batch, Ids, Kind
from streamrec.plugin import Floats, Ints, Scale

MAX_BATCH = 1 << 21
"""Larger batches are folded in parts, which bounds the memory that folding takes."""


class Changes(NamedTuple):
    """What a batch did. The items' view is dear to make, so it is made on request."""

    size: int
    of_users: Callable[[], Change]
    of_items: Callable[[], Change]


class Implied(NamedTuple):
    """The values of what users did not state: the weakest and strongest signal, and a like."""

    weakest: float = 1.0
    strongest: float = 1.0
    like: float = 1.0

    @classmethod
    def on(cls, scale: Scale) -> "Implied":
        return cls(1.0, 5.0, 1.0) if scale.counts else cls(scale.bottom, scale.high, scale.high)

    def values(self, kinds: Array) -> Floats:
        strengths = (kinds - float(SIGNAL)) / SIGNAL_STEPS
        signals = self.weakest + (self.strongest - self.weakest) * strengths
        return np.where(kinds >= SIGNAL, signals, self.like)


class Ratings:
    """Each user's ratings, each item's raters and the catalog, by the rules of docs/events.md."""

    def __init__(self, scale: tuple[float, float] | None) -> None:
        self.users = Profiles(ordered=True)
        self.items = Profiles(ordered=False)
        self.catalogs: dict[Subject, CatalogStore] = {
            "item": CatalogStore("item", self.items.vocabulary),
            "user": CatalogStore("user", self.users.vocabulary),
        }
        self.spread = Spread(self.users, scale)
        self.size = 0
        self.version = 0
        """Rises with every change."""
        self.changes = 0
        """How many ratings and records have come or gone in all."""
        self.forgotten = 0
        """How many batches have held a `forget` and changed something."""
        self.implied = Implied()
        self.imposed: Implied | None = None
        self.unstated = 0

    @property
    def edition(self) -> int:
        """Equal for as long as neighbour lists are."""
        return self.version

    def apply(self, batch: Batch) -> Changes | None:
        users, items, before = self.users, self.items, self.changes
        who, what = self.number(users, batch.users), self.number(items, batch.items)
        events = self._encode(batch, what)
        change = rules.resolve(users.pool, group(who, users.scratch), events, items.scratch)
        changes = self._store(change) if len(change.owners) else None
        if len(forgotten := who[events.kinds == FORGET]):
            names = users.vocabulary.names_of(forgotten)
            self.apply_catalog([CatalogEvent("delete", "user", name) for name in names])
            self.forgotten += self.changes > before
        return changes

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        for subject, profiles in (("item", self.items), ("user", self.users)):
            if own := [event for event in events if event.subject == subject]:
                numbers = self.number(profiles, Ids.of([event.id for event in own])).tolist()
                changes = sum(map(self.catalogs[own[0].subject].apply, own, numbers))
                self.changes += changes
                self.version += changes

    def find(self, subject: Subject, ids: Ids) -> Ints:
        """The ids' numbers, and -1 for any that a fresh build would never have heard of."""
        profiles = self.items if subject == "item" else self.users
        numbers = profiles.vocabulary.find(ids)
        if len(profiles):
            exists = (profiles.counts[numbers] > 0) | self.catalogs[subject].listed[numbers]
            numbers[~exists] = -1
        return numbers

    def declare(self, scale: tuple[float, float] | None) -> None:
        self.spread.declare(scale)
        self.version += 1

    def revalue_unstated(self) -> bool:
        """Keep likes and behaviour in their places on the scale. True if their values moved."""
        if not self.unstated:
            return False
        implied = self.imposed or Implied.on(self.spread.scale)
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
        who, is_signal = users.repeat(pool.held[users]), pool.kinds[positions] >= SIGNAL
        if is_signal.any():
            # A signal that stands beside a statement of the same time came after it.
            order = np.argsort(is_signal, kind="stable")
            positions, who, is_signal = positions[order], who[order], is_signal[order]
        kinds = pool.kinds[positions]
        ratings = np.where(kinds == RATE, pool.values[positions], np.nan)
        ratings[is_signal] = (kinds[is_signal] - SIGNAL) / SIGNAL_STEPS
        return Batch(
            np.where(is_signal, Kind.BEHAVIOR, kinds).astype(np.uint8),
            Ids(self.users.vocabulary.names, who.astype(np.int32)),
            Ids(self.items.vocabulary.names, pool.ids[positions].view(np.int32)),
            ratings,
            pool.times[positions],
            np.ones(len(kinds), np.bool_),
        )

    def number(self, profiles: Profiles, ids: Ids) -> Ints:
        known, numbers = len(profiles), profiles.vocabulary.add(ids)
        if len(profiles) > known:
            profiles.admit_new_owners()
            self.version += 1
        return numbers

    def _encode(self, batch: Batch, items: Ints) -> rules.Events:
        kinds, values = batch.kinds.astype(np.uint16), as_plain(batch.ratings, np.float64)
        if kinds.any():
            signals = kinds == Kind.BEHAVIOR.value
            kinds[signals] = SIGNAL + np.rint(values[signals] * SIGNAL_STEPS)
            # A marker has no value; it borrows a like's, so that features stay finite.
            values = np.where(kinds == RATE, values, self.implied.values(kinds))
        times, dated = as_plain(batch.times, np.float64), as_plain(batch.dated, np.bool_)
        return rules.Events(items, values, times, kinds, dated)

    def _store_users(self, change: Change) -> Delta:
        needed, delta = fold.summarize(change)
        users, pool = self.users, self.users.pool
        users.reserve(change.owners, needed)
        self.version += users.pool is not pool  # whoever holds the old arrays must let go
        fold.store_users(users.pool, change)
        users.changed(change.owners)
        return delta

    def _store(self, change: Change) -> Changes | None:
        users, items, delta = self.users, self.items, self._store_users(change)
        if not len(delta.added):
            return None
        touched, lengths = fold.item_lengths(items.pool, delta, items.scratch)
        items.reserve(touched, lengths)
        if not delta.added.all():
            by_item = group(delta.items[~delta.added], items.scratch)
            fold.remove_raters(items.pool, by_item, delta.users[~delta.added], users.scratch)
        fold.append_raters(items.pool, delta)
        items.changed(touched)

        self.unstated += net(delta.added[delta.kinds != RATE])
        self.size += net(delta.added)
        self.changes += len(delta.added)
        self.version += 1
        self.spread.record(delta)
        return Changes(len(delta.added), lambda: change, partial(fold.item_change, items, delta))
