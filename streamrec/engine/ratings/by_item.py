"""The transpose of the users' rows: each item's raters. `Ratings` hands it every delta."""

from threading import Lock

import numpy as np

from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.sort import Groups, group
from streamrec.plugin import Floats, Ints
from streamrec.threads import run_all

THREADED_RATINGS = 100_000
AHEAD = 12
SCANNED_AT_ONCE = 64


class ItemProfiles(Profiles):
    """Patched with each delta or, after a bulk change, transposed afresh when next read.

    So a load in many parts lays each item's row out once. The counts are always current.
    """

    _columns = Profiles._columns[:-1]

    def __init__(self, vocabulary: Vocabulary, users: Profiles) -> None:
        super().__init__(vocabulary, users.has_repeats)
        self._users = users
        self.is_postponed = False
        self._transposing = Lock()

    @property
    def pool(self) -> Pool:
        if self.is_postponed:
            with self._transposing:
                self._transpose()
        return self._pool

    def count(self, delta: Delta) -> None:
        _count(self._counts, delta)

    def postpone(self) -> None:
        if not self.is_postponed:
            self.is_postponed, self._pool.held[:] = True, 0
            self._repack(self._pool.held)

    def store(self, delta: Delta) -> None:
        """Take on a delta of the users' lists that has been counted."""
        if self.is_postponed:
            return
        if not delta.added.all():
            gone = delta.take(~delta.added)
            links = np.empty(len(gone.ids), np.int32)
            _remove(self._pool, group(gone.ids, self.scratch), gone, self._users.scratch, links)
        self.reserve(delta.ids, self._counts.take(delta.ids).astype(np.int64))
        _append(self._pool, delta)
        self.changed(delta.ids)

    def transposed(self, delta: Delta) -> Delta:
        """The delta that was stored last, as the items see it."""
        rows = np.argsort(delta.added, kind="stable")
        _, offsets, order = group(delta.ids[rows], self.scratch)
        own, ends = delta.take(rows[order]), offsets[1:].repeat(np.diff(offsets))
        # Newcomers are the last of their list.
        places = (self.pool.length[own.ids] - (ends - np.arange(len(ends)))) * own.added
        return own._replace(owners=own.ids, ids=own.owners, places=places.astype(np.int32))

    def _transpose(self) -> None:
        if not self.is_postponed:
            return
        sizes, users = self._counts.astype(np.int64), self._users
        self._pool.held[:] = 0
        self._repack(sizes)
        pool, totals = self._pool, users.counts.cumsum()
        middle = int(totals.searchsorted(totals[-1] / 2))
        # Two threads fill each list from its two ends, and meet.
        halves = [
            (users.numbers[:middle], pool.start.copy(), 1),
            (users.numbers[middle:][::-1].copy(), pool.start + sizes - 1, -1),
        ]
        threaded_from = 2 if totals[-1] >= THREADED_RATINGS else 3
        run_all(lambda half: _scatter(users.pool, pool, *half), halves, threaded_from)
        pool.length[:] = pool.held[:] = sizes
        self.is_postponed = False


@bare
def _count(counts: Floats, delta: Delta) -> None:
    for row in range(len(delta.ids)):
        counts[unsigned(delta.ids[row])] += 2 * delta.added[row] - 1


@bare
def _fetch(pool: Pool, at: int) -> None:
    prefetch(pool.ids, at)
    prefetch(pool.values, at)
    prefetch(pool.times, at)
    prefetch(pool.kinds, at)


@bare
def _scatter(source: Pool, pool: Pool, users: Ints, cursors: Ints, direction: int) -> None:
    """Copy these users' ratings to their items' `cursors` in `pool`, which move by `direction`."""
    for user in users:
        stop = source.start[user] + source.length[user]
        for position in range(source.start[user], stop):
            _fetch(pool, cursors[unsigned(source.ids[unsigned(min(position + AHEAD, stop - 1))])])
            at = unsigned(position)
            item = unsigned(source.ids[at])
            to = unsigned(cursors[item])
            pool.ids[to], pool.values[to] = user, source.values[at]
            pool.times[to], pool.kinds[to] = source.times[at], source.kinds[at]
            cursors[item] += direction


@bare
def _append(pool: Pool, delta: Delta) -> None:
    """Add the delta's new ratings at the ends of their items' rows, which have the capacity."""
    for row in range(len(delta.ids)):
        soon = unsigned(delta.ids[min(row + AHEAD, len(delta.ids) - 1)])
        _fetch(pool, pool.start[soon] + pool.length[soon])
        if delta.added[row]:
            item = unsigned(delta.ids[row])
            to = unsigned(pool.start[item] + pool.length[item])
            pool.ids[to], pool.values[to] = delta.owners[row], delta.values[row]
            pool.times[to], pool.kinds[to] = delta.times[row], delta.kinds[row]
            pool.length[item] = pool.held[item] = pool.length[item] + 1


@bare
def _skip_to(ids: Ints, at: int, floor: int, user: int) -> int:
    """Go back from `at` over the blocks that lack the user, which a vectorised scan shows."""
    while at - SCANNED_AT_ONCE >= floor:
        found = False
        for k in range(SCANNED_AT_ONCE):
            found |= ids[unsigned(at - SCANNED_AT_ONCE + k)] == user
        if found:
            break
        at -= SCANNED_AT_ONCE
    return at


@bare
def _remove(pool: Pool, by_item: Groups, gone: Delta, heads: Ints, links: Ints) -> None:
    """Take entries out of their items' rows, with one scan of each row.

    `by_item` groups the rows of `gone`. `heads` is scratch, with a -1 for each user. With `links`
    it chains each user's entries that leave the item, as repeats can make them several.
    """
    items, offsets, order = by_item
    for g in range(len(items)):
        item, leaving = items[g], order[offsets[g] : offsets[g + 1]]
        for row in leaving:
            links[row], heads[gone.owners[row]] = heads[gone.owners[row]], row
        end = at = pool.start[item] + pool.length[item]
        if len(leaving) == 1:
            at = _skip_to(pool.ids, at, pool.start[item], gone.owners[leaving[0]])
        pool.length[item] = pool.held[item] = pool.length[item] - len(leaving)
        while end > pool.start[item] + pool.length[item]:
            at -= 1
            if heads[unsigned(pool.ids[unsigned(at)])] >= 0 and _unlink(
                pool, at, gone, heads, links
            ):
                end -= 1
                pool.ids[at], pool.values[at] = pool.ids[end], pool.values[end]
                pool.times[at], pool.kinds[at] = pool.times[end], pool.kinds[end]


@bare
def _unlink(pool: Pool, at: int, gone: Delta, heads: Ints, links: Ints) -> bool:
    """Whether the entry at `at` is among those that leave. If so, it is taken off their chain."""
    previous, row = -1, heads[pool.ids[at]]
    while row >= 0 and (gone.times[row] != pool.times[at] or gone.kinds[row] != pool.kinds[at]):
        previous, row = row, links[row]
    if row >= 0 and previous >= 0:
        links[previous] = links[row]
    elif row >= 0:
        heads[pool.ids[at]] = links[row]
    return bool(row >= 0)
