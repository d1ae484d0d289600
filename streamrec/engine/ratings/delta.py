"""What a batch changed in the rating matrix, as `statistics.update` needs it to patch sums.

A `Delta` lists the entries that came or went. `Edits.around` widens it to a `Change`, which also
has the ratings that those pair with. A step is one distinct timestamp in a user's row, and a reach
is a number of steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.jit.arrays import chunks, offsets_of
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import move, prefetch, unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

ALONE, WHOLE = -1, 2**31 - 1
"""The reaches that give only the ratings that came or went, and whole lists."""
PIECE_ENTRIES = 1 << 16
"""A change is handed on in pieces of about this size, which bounds memory and suits the cache."""
AHEAD = 6
FIRST_ROW, STOP_ROW, START, SIZE = range(4)
"""A segment's rows of the delta, its first position in the pool, and its number of entries."""


class Delta(NamedTuple):
    """The entries that came (`added`) or went. An edit is one of each.

    An owner's rows lie together, in the order of their list.
    """

    owners: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    added: Mask
    counts: Mask
    """False for a tombstone, and for behaviour that has no strength or that a rating overrides."""
    places: Ints
    """Where in its owner's list an entry now stands or, if it went, would stand."""

    @classmethod
    def blank(cls, size: int) -> Delta:
        dtypes = np.int32, np.int32, float, float, np.uint16, np.bool_, np.bool_, np.int32
        return cls._make([np.empty(size, dtype) for dtype in dtypes])

    @classmethod
    def join(cls, parts: Sequence[Delta]) -> Delta:
        if len(parts) <= 1:
            return parts[0] if parts else cls.blank(0)
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: slice | Array) -> Delta:
        return Delta._make([column[rows] for column in self])


class Change(NamedTuple):
    """Segments of changed rows in CSR form, before and after the change at once.

    An entry `was` a rating before, is one `now`, or both. A user's are in time order.
    """

    offsets: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    was: Mask
    now: Mask


def net(added: Mask) -> int:
    """How many more came than went."""
    return 2 * int(np.count_nonzero(added)) - len(added)


class Edits(NamedTuple):
    """A delta, and the lists that it has been stored in."""

    raters: Profiles
    delta: Delta

    def around(self, reach: int) -> Iterator[tuple[Change, float]]:
        """All that lies within `reach` steps of an edit, in pieces, each with its share.

        If an edit changes the term of a pair within reach, both are in one segment.
        """
        delta = self.delta
        if reach == ALONE:
            yield Change(np.array([0, len(delta.ids)]), *delta[1:5], ~delta.added, delta.added), 1
            return
        pool, segments = self.raters.pool, np.empty((len(delta.ids), 4), np.int64)
        segments = segments[: _find_segments(pool, delta, reach, segments)]
        sizes = segments[:, SIZE]
        total = int(sizes.sum())
        for part in chunks(sizes, PIECE_ENTRIES) if total > PIECE_ENTRIES else [slice(None)]:
            offsets = offsets_of(sizes[part])
            size = int(offsets[-1])
            flags = np.ones(size, np.bool_), np.ones(size, np.bool_)
            change = Change._make((offsets, *(np.empty(size, c.dtype) for c in delta[1:5]), *flags))
            _copy_segments(pool, delta, segments[part], change)
            yield change, size / total


@bare
def _walk(pool: Pool, at: int, limit: int, direction: int, time: float, reach: int) -> int:
    """The first position from `at` on that is beyond `reach` steps from `time`, or `limit`."""
    if reach == WHOLE:
        return limit
    while at != limit:
        reach -= pool.times[unsigned(at)] != time
        if reach < 0:
            break
        time, at = pool.times[unsigned(at)], at + direction
    return at


@bare
def _find_segments(pool: Pool, delta: Delta, reach: int, segments: Ints) -> int:
    """Fill `segments` with the ranges within reach of an edit, and return how many they are."""
    owners, places, found, stop = delta.owners, delta.places, 0, 0
    for row in range(len(owners)):
        soon = min(row + AHEAD, len(owners) - 1)
        for step in range(-24, 25, 8):
            prefetch(pool.times, pool.start[owners[soon]] + places[soon] + step)
        owner, time = owners[row], delta.times[row]
        start, follows = pool.start[owner], row > 0 and owners[row - 1] == owner
        at, floor = start + places[row], stop if follows else start
        first = _walk(pool, at - 1, floor - 1, -1, time, reach) + 1
        if not follows or first > floor:
            segments[found, FIRST_ROW], segments[found, START] = row, first
            segments[found, SIZE], found = 0, found + 1
        is_last = row + 1 == len(owners) or owners[row + 1] != owner
        ceiling = start + (pool.length[owner] if is_last else places[row + 1])
        stop = _walk(pool, at + delta.added[row], ceiling, 1, time, reach)
        segments[found - 1, STOP_ROW] = row + 1
        segments[found - 1, SIZE] += stop - first + (not delta.added[row])
    return found


@bare
def _copy(pool: Pool, start: int, change: Change, to: int, size: int) -> None:
    move(pool.ids, start, change.ids, to, size)
    move(pool.values, start, change.values, to, size)
    move(pool.times, start, change.times, to, size)
    move(pool.kinds, start, change.kinds, to, size)


@bare
def _copy_segments(pool: Pool, delta: Delta, segments: Ints, change: Change) -> None:
    """Copy the ratings as they now are, with those that went put back between them."""
    for s in range(len(segments)):
        soon = min(s + AHEAD, len(segments) - 1)
        for step in range(0, min(segments[soon, SIZE], 48) + 8, 8):
            prefetch(pool.ids, segments[soon, START] + step)
            prefetch(pool.values, segments[soon, START] + step)
            prefetch(pool.kinds, segments[soon, START] + step)
        read, to = segments[s, START], change.offsets[s]
        for row in range(segments[s, FIRST_ROW], segments[s, STOP_ROW]):
            before = pool.start[delta.owners[row]] + delta.places[row] - read
            if delta.added[row]:
                change.was[to + before] = False
                continue
            _copy(pool, read, change, to, before)
            read, to = read + before, to + before
            change.ids[to], change.values[to] = delta.ids[row], delta.values[row]
            change.times[to], change.kinds[to] = delta.times[row], delta.kinds[row]
            change.now[to], to = False, to + 1
        _copy(pool, read, change, to, change.offsets[s + 1] - to)
