"""The current ratings, in both directions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from streamrec.engine import fold
from streamrec.engine.arrays import as_plain, chunks, group, ranges
from streamrec.engine.profiles import Profiles
from streamrec.engine.spread import Spread
from streamrec.events import Batch, Ids, Kind
from streamrec.plugin import Ints


class Changes(NamedTuple):
    """What a batch did. The items' view is dear to make, so it is made on request."""

    size: int
    of_users: Callable[[], fold.Change]
    of_items: Callable[[], fold.Change]


class Ratings:
    """Each user's ratings and each item's raters, under the rules of docs/events.md."""

    def __init__(self, scale: tuple[float, float] | None) -> None:
        self.users = Profiles(ordered=True)
        self.items = Profiles(ordered=False)
        self.spread = Spread(self.users, scale)
        self.size = 0
        self.version = 0
        """Rises with every change."""
        self.changes = 0
        """How many ratings have come or gone in all."""
        self.forgotten = 0
        """How many batches have changed something and held a `forget`."""
        self._likes = 0
        self._like_value = 1.0

    def apply(self, batch: Batch) -> Changes | None:
        users, items = self.users, self.items
        known = len(users) + len(items)
        who, what = users.vocabulary.add(batch.users), items.vocabulary.add(batch.items)
        self.version += len(users) + len(items) > known
        users.admit_new_owners()
        items.admit_new_owners()
        # A marker has no value; it borrows a like's, so that features stay finite.
        values = np.where(batch.kinds == Kind.RATE.value, batch.ratings, self._like_value)
        times, kinds = as_plain(batch.times, np.float64), as_plain(batch.kinds, np.uint8)
        events = fold.Events(what, values, times, kinds, as_plain(batch.dated, np.bool_))
        change = fold.resolve(users.pool, *group(who, users.scratch), events, items.scratch)
        if not len(change.owners):
            return None

        needed, delta = fold.summarize(change)
        users.reserve(change.owners, needed)
        fold.store_users(users.pool, change)
        users.changed(change.owners)
        by_item = group(delta.items, items.scratch)
        items.reserve(by_item[0], fold.item_lengths(items.pool, *by_item, delta))
        fold.store_items(items.pool, *by_item, delta, users.scratch)
        items.changed(by_item[0])

        likes = delta.added[delta.kinds == Kind.LIKE.value]
        self._likes += 2 * int(np.count_nonzero(likes)) - len(likes)
        self.size += 2 * int(np.count_nonzero(delta.added)) - len(delta.added)
        self.changes += len(delta.added)
        self.forgotten += bool((batch.kinds == Kind.FORGET.value).any())
        self.version += 1
        self.spread.record(delta)
        of_items = partial(fold.item_change, items.pool, *by_item, delta)
        return Changes(len(delta.added), lambda: change, of_items)

    def declare(self, scale: tuple[float, float] | None) -> None:
        self.spread.declare(scale)
        self.version += 1

    def revalue_likes(self) -> bool:
        """Keep bare likes at the top of the scale, or at one count. True if their value moved."""
        if not self._likes:
            return False
        scale = self.spread.scale
        value = 1.0 if scale.counts else scale.high
        if value == self._like_value:
            return False
        self._like_value = value
        for profiles in (self.users, self.items):
            pool, (_, positions) = profiles.pool, profiles.positions(profiles.numbers)
            pool.values[positions[pool.kinds[positions] == Kind.LIKE]] = value
            profiles.changed(profiles.numbers)
        self.version += 1
        return True

    def dump_plan(self, size: int) -> Iterator[Ints]:
        """Groups of users who hold about `size` entries together."""
        users = np.flatnonzero(self.users.pool.held)
        return (users[part] for part in chunks(self.users.pool.held[users], size))

    def dump(self, users: Ints) -> Batch:
        """These users' ratings and markers, as the events that would restore them."""
        pool = self.users.pool
        _, positions = ranges(pool.start[users], pool.held[users])
        kinds = pool.kinds[positions]
        codes = np.repeat(np.arange(len(users), dtype=np.int32), pool.held[users])
        return Batch(
            kinds,
            Ids(self.users.vocabulary.names_of(users), codes),
            Ids(self.items.vocabulary.names, pool.ids[positions].view(np.int32)).take(slice(None)),
            np.where(kinds == Kind.RATE, pool.values[positions], np.nan),
            pool.times[positions],
            np.ones(len(kinds), np.bool_),
        )
