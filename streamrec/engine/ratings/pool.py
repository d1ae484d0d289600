"""Growable CSR rows: one direction of the rating matrix, which `Ratings` holds twice.

A row's owner is a user, whose entries are items, or the other way round. Unlike plain CSR, each row
has spare capacity, and moves to a larger block of the shared arrays when it runs out.
"""

from collections.abc import Hashable
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Kind
from streamrec.jit.arrays import chunks, exact_sums, grown, offsets_of, ranges
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import move
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, centered, centered_squared
from streamrec.threads import run_all

RATE, UNRATE, FORGET = int(Kind.RATE), int(Kind.UNRATE), int(Kind.FORGET)
LIKE = int(Kind.LIKE)
IMPLICIT, STRENGTH_STEPS = 1000, 60_000
"""A stored kind is a `Kind` or, for behaviour, IMPLICIT + strength × STRENGTH_STEPS.

`IMPLICIT` itself, the strength 0, marks an item as seen and never counts as a rating.
"""
CAPACITIES = np.unique(np.floor(1.125 ** np.arange(-1, 183))).astype(np.int64)
"""A row's possible capacities, by size class. With so few, a freed block is soon reused."""
SPARE_POOL = 2
"""A pool's unused end is address space, not yet memory."""
COPIED_AT_ONCE = 1 << 20
_ALL = np.empty(0, np.bool_)


class Pool(NamedTuple):
    """The arrays that kernels read. The first three are by owner, and the rest by entry.

    Owner k has the entries from `start[k]`: `length[k]` ratings, then tombstones and the behaviour
    that does not count up to `held[k]`, then spare capacity. A user's ratings are in time order,
    and `steps` numbers their distinct times. An item has only ratings, in no order, without steps.
    """

    start: Ints
    length: Ints
    held: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    steps: Ints


_DTYPES = (np.int64, np.int64, np.int64, np.int32, float, float, np.uint16, np.int32)


def strengths_of(kinds: Array) -> Floats:
    """1 for a rating or a like."""
    return np.where(kinds >= IMPLICIT, (kinds - float(IMPLICIT)) / STRENGTH_STEPS, 1.0)


class Profiles:
    """All users' or all items' rows: their `Pool`, its allocator, and each row's count and mean."""

    _columns: tuple[str, ...] = Pool._fields[3:]

    def __init__(self, vocabulary: Vocabulary, has_repeats: bool) -> None:
        self.vocabulary = vocabulary
        self.has_repeats = has_repeats
        """Whether a row may hold one id several times."""
        self._pool = Pool._make(np.empty(0, dtype) for dtype in _DTYPES)
        self.scratch = np.empty(0, np.int32)
        """-1 for each owner, except while a kernel of the one writer uses it."""
        self.stamps = np.empty(0, np.int64)
        """The revision at which each list last changed or moved."""
        self.revision = 0
        self.extent = 0
        """How much of the pool has ever been handed out."""
        self.rater_features: set[Hashable] = {centered, centered_squared}
        """The features that are known to look at these owners' means or counts."""
        self._size_classes = np.empty(0, np.uint8)
        self._free_lists = np.full(len(CAPACITIES), -1)
        self._counts = np.empty(0)
        self._sums = np.empty(0)
        self._means = np.empty(0)
        self._summed_at = 0
        self._summing = Lock()

    def __len__(self) -> int:
        return len(self.vocabulary)

    @property
    def pool(self) -> Pool:
        return self._pool

    def admit_new_owners(self) -> None:
        """Give an empty list to each id that the vocabulary has gained."""
        size, pool = len(self), self._pool
        if size > len(pool.start):
            self._pool = pool._replace(
                start=grown(pool.start, size),
                length=grown(pool.length, size),
                held=grown(pool.held, size),
            )
            self._size_classes, self.stamps = (
                grown(self._size_classes, size),
                grown(self.stamps, size),
            )
            self._counts, self._sums = grown(self._counts, size), grown(self._sums, size)
            self._means = grown(self._means, size, np.nan)
            self.scratch = grown(self.scratch, size, -1)

    def expect(self, entries: int) -> None:
        """Enlarge the pool once for a load. A batch no larger than the lists may be all edits."""
        if entries > self.extent and self.extent + entries * 9 // 8 > len(self._pool.ids):
            self._repack(self._pool.held, entries)

    def reserve(self, owners: Ints, needed: Ints) -> None:
        """Make space for `needed` entries in each owner's list. Follow it with `changed`."""
        allocator = self._size_classes, self._free_lists
        self.extent, fits = _relocate(self._pool, allocator, self.extent, owners, needed)
        if not fits:
            sizes = self._pool.held.copy()
            sizes[owners] = np.maximum(sizes[owners], needed)
            self._repack(sizes)

    def changed(self, owners: Ints) -> None:
        self.revision += 1
        self.stamps[owners] = self.revision
        self._counts[owners] = self._pool.length[owners]

    def assume(self, counts: Floats, sums: Floats) -> None:
        """Take on the totals of lists that are stored elsewhere."""
        size = len(self)
        self._counts[:size], self._sums[:size] = counts, sums
        self._means[:size] = sums / np.where(counts > 0, counts, np.nan)

    def positions(self, owners: Ints) -> tuple[Ints, Ints]:
        """The offsets and pool positions of these owners' ratings."""
        return ranges(self.pool.start[owners], self.pool.length[owners])

    def held(self, owners: Ints) -> tuple[Ints, Ints]:
        """The owner and pool position of every entry of these owners, counted or not."""
        sizes = self.pool.held[owners]
        return owners.repeat(sizes), ranges(self.pool.start[owners], sizes)[1]

    def span(self, owner: int) -> slice:
        """The pool positions of one owner's ratings. The owner -1 has none."""
        start = int(self.pool.start[owner]) if owner >= 0 else 0
        return slice(start, start + int(self.pool.length[owner]) if owner >= 0 else 0)

    @property
    def numbers(self) -> Ints:
        return np.arange(len(self), dtype=np.int32)

    @property
    def counts(self) -> Floats:
        return self._counts[: len(self)]

    @property
    def sums(self) -> Floats:
        self._sum_changed()
        return self._sums[: len(self)]

    @property
    def means(self) -> Floats:
        self._sum_changed()
        return self._means[: len(self)]

    def _sum_changed(self) -> None:
        # Summing a changed list afresh leaves no rounding error, as adding and retracting would.
        pool = self.pool
        with self._summing:
            if self._summed_at < self.revision:
                stale = np.flatnonzero(self.stamps > self._summed_at)
                sums, counts = exact_sums(pool.values, _ALL, pool.start[stale], pool.length[stale])
                self._sums[stale] = sums
                self._means[stale] = sums / np.where(counts > 0, counts, np.nan)
                self._summed_at = self.revision

    def _repack(self, sizes: Ints, expected: int = 0) -> None:
        """Move every list into a new pool without holes, one column at a time."""
        self._size_classes, self._free_lists[:] = (
            CAPACITIES.searchsorted(sizes).astype(np.uint8),
            -1,
        )
        offsets, starts, held = (
            offsets_of(CAPACITIES[self._size_classes]),
            self._pool.start,
            self._pool.held,
        )
        self.extent = int(offsets[-1])
        for name in self._columns:
            old = getattr(self._pool, name)
            new = np.empty((self.extent + expected) * SPARE_POOL + 1024, old.dtype)
            if held.any():
                _copy_lists(old, new, starts, offsets, held)
            self._pool = self._pool._replace(**{name: new})
        starts[:] = offsets[:-1]
        self.revision += 1
        self.stamps[: len(self)] = self.revision


@bare
def shift(pool: Pool, start: int, to: int, size: int) -> None:
    """Move entries within a pool, without their steps."""
    if size:
        move(pool.ids, start, pool.ids, to, size)
        move(pool.values, start, pool.values, to, size)
        move(pool.times, start, pool.times, to, size)
        move(pool.kinds, start, pool.kinds, to, size)


@bare
def _relocate(
    pool: Pool, allocator: tuple[Array, Ints], extent: int, owners: Ints, needed: Ints
) -> tuple[int, bool]:
    """Move the rows that need more capacity. Returns the new extent, and whether all have fitted.

    `allocator` is each owner's size class and each class's first free block. The free blocks of a
    class form a linked list: the first `times` of each holds the next one's start.
    """
    size_classes, free_lists = allocator
    for k in range(len(owners)):
        owner = owners[k]
        old, former, size_class = (
            pool.start[owner],
            size_classes[owner],
            np.int64(size_classes[owner]),
        )
        while CAPACITIES[size_class] < needed[k]:
            size_class += 1
        if size_class == former:
            continue
        if free_lists[size_class] >= 0:
            new = free_lists[size_class]
            free_lists[size_class] = pool.times[new]
        elif extent + CAPACITIES[size_class] <= len(pool.ids):
            new, extent = extent, extent + CAPACITIES[size_class]
        else:
            return extent, False
        shift(pool, old, new, pool.held[owner])
        if len(pool.steps):
            move(pool.steps, old, pool.steps, new, pool.length[owner])
        if former:
            pool.times[old], free_lists[former] = free_lists[former], old
        pool.start[owner], size_classes[owner] = new, size_class
    return extent, True


def _copy_lists(source: Array, target: Array, starts: Ints, to: Ints, sizes: Ints) -> None:
    def copy(part: slice) -> None:
        in_bytes = (source.itemsize * each[part] for each in (starts, to, sizes))
        _copy_bytes(source.view(np.uint8), target.view(np.uint8), *in_bytes)

    run_all(copy, list(chunks(sizes, COPIED_AT_ONCE)))


@bare
def _copy_bytes(source: Array, target: Array, starts: Ints, to: Ints, sizes: Ints) -> None:
    for k in range(len(sizes)):
        move(source, starts[k], target, to[k], sizes[k])
