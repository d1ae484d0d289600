"""One direction of the ratings: each user's items, or each item's users, in shared arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array, exact_sums, grown, kernel, offsets_of, ranges, unsigned
from streamrec.engine.vocabulary import Vocabulary
from streamrec.events import Kind
from streamrec.plugin import Floats, Ints

RATE, UNRATE, FORGET = int(Kind.RATE), int(Kind.UNRATE), int(Kind.FORGET)
SIGNAL, SIGNAL_STEPS = 1000, 60_000
"""A stored kind is a `Kind` or, for behaviour, SIGNAL + strength × SIGNAL_STEPS."""
SPARE_POOL = 1.25
_ALL = np.empty(0, np.bool_)


class Pool(NamedTuple):
    """Owner k has the entries from `start[k]`: `length[k]` ratings, then markers and waiting
    signals up to `held[k]`, then free room. A user's ratings are in time order, and `steps`
    numbers their distinct times. An item has only ratings, in no order and without steps."""

    start: Ints
    length: Ints
    held: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    steps: Ints


_ENTRY_COLUMNS = ("ids", "values", "times", "kinds", "steps")


class Profiles:
    """Growable lists in one pool. A list that outgrows its room moves to the pool's end."""

    def __init__(self, ordered: bool) -> None:
        self.vocabulary = Vocabulary()
        dtypes = (np.int64, np.int64, np.int64, np.int32, float, float, np.uint16, np.int32)
        self.pool = Pool._make(np.empty(0, dtype) for dtype in dtypes)
        self.scratch = np.empty(0, np.int32)
        """-1 for each owner, except while a kernel of the one writer uses it."""
        self.stamps = np.empty(0, np.int64)
        """The revision at which each list last changed or moved."""
        self.revision = 0
        self._columns = _ENTRY_COLUMNS if ordered else _ENTRY_COLUMNS[:-1]
        self._room = np.empty(0, np.int64)
        self._end = 0
        self._zeros: dict[type, SimpleQueue[Array]] = {}
        self._counts = np.empty(0)
        self._sums = np.empty(0)
        self._means = np.empty(0)
        self._summed_at = 0
        self._summing = Lock()

    def __len__(self) -> int:
        return len(self.vocabulary)

    def admit_new_owners(self) -> None:
        """Give an empty list to each id that the vocabulary has gained."""
        size, pool = len(self), self.pool
        if size > len(pool.start):
            self.pool = pool._replace(
                start=grown(pool.start, size),
                length=grown(pool.length, size),
                held=grown(pool.held, size),
            )
            self._room, self.stamps = grown(self._room, size), grown(self.stamps, size)
            self._counts, self._sums = grown(self._counts, size), grown(self._sums, size)
            self._means = grown(self._means, size, np.nan)
            self.scratch = grown(self.scratch, size, -1)

    def reserve(self, owners: Ints, needed: Ints) -> None:
        """Make room for `needed` entries in each owner's list."""
        cramped = needed > self._room[owners]
        if cramped.any():
            movers, room = owners[cramped], needed[cramped] * 5 // 4
            offsets = offsets_of(room)
            if self._end + offsets[-1] > len(self.pool.ids):
                self._repack(owners, needed)
                return
            starts = self._end + offsets[:-1]
            old, held = self.pool.start[movers], self.pool.held[movers]
            for name in self._columns:
                column = getattr(self.pool, name)
                _copy_ranges(column, old, column, starts, held)
            self.pool.start[movers], self._room[movers] = starts, room
            self._end += int(offsets[-1])

    def changed(self, owners: Ints) -> None:
        self.revision += 1
        self.stamps[owners] = self.revision
        self._counts[owners] = self.pool.length[owners]

    def assume(self, counts: Floats, sums: Floats) -> None:
        """Take on the totals of lists that are stored elsewhere."""
        size = len(self)
        self._counts[:size], self._sums[:size] = counts, sums
        self._means[:size] = sums / np.where(counts > 0, counts, np.nan)

    def positions(self, owners: Ints) -> tuple[Ints, Ints]:
        """The offsets and pool positions of these owners' ratings."""
        return ranges(self.pool.start[owners], self.pool.length[owners])

    @contextmanager
    def zeros(self, dtype: type) -> Iterator[Array]:
        """Lend a zero for each owner, to be left zero. Fresh pages cost more than a sparse row."""
        spare = self._zeros.setdefault(dtype, SimpleQueue())
        try:
            array = grown(spare.get_nowait(), len(self))
        except Empty:
            array = np.zeros(len(self), dtype)
        yield array[: len(self)]
        spare.put(array)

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
        # Summing a changed list afresh leaves no residue, as adding and retracting would.
        with self._summing:
            if self._summed_at < self.revision:
                stale, pool = np.flatnonzero(self.stamps > self._summed_at), self.pool
                sums, counts = exact_sums(pool.values, _ALL, pool.start[stale], pool.length[stale])
                self._sums[stale] = sums
                self._means[stale] = sums / np.where(counts > 0, counts, np.nan)
                self._summed_at = self.revision

    def _repack(self, owners: Ints, needed: Ints) -> None:
        """Move every list into a new pool without holes, one column at a time."""
        sizes = self.pool.held.copy()
        sizes[owners] = np.maximum(sizes[owners], needed)
        self._room = sizes * 9 // 8
        offsets = offsets_of(self._room)
        self._end = int(offsets[-1])
        for name in self._columns:
            old = getattr(self.pool, name)
            new = np.empty(int(self._end * SPARE_POOL) + 1024, old.dtype)
            _copy_ranges(old, self.pool.start, new, offsets, self.pool.held)
            self.pool = self.pool._replace(**{name: new})
        self.pool.start[:] = offsets[:-1]
        self.changed(self.numbers)


def _copy_ranges(source: Array, starts: Ints, target: Array, to: Ints, sizes: Ints) -> None:
    _copy_bytes(source.view(np.uint8), starts, target.view(np.uint8), to, sizes, source.itemsize)


@kernel
def _copy_bytes(
    source: Array, starts: Ints, target: Array, to: Ints, sizes: Ints, width: int
) -> None:
    for k in range(len(sizes)):
        read, write = starts[k] * width, to[k] * width
        for step in range(sizes[k] * width):
            target[unsigned(write + step)] = source[unsigned(read + step)]
