"""One user's or guest's ratings, as a query reads them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import RATE, Pool
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Kind
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers, readonly
from streamrec.jit.compile import kernel
from streamrec.plugin import Ints, Profile


class UserHistory(NamedTuple):
    """A user, or with the number -1 a guest or an unknown user, and where their ratings are."""

    user: int
    pool: Pool
    span: slice

    @classmethod
    def of_user(cls, ratings: Ratings, user: int) -> UserHistory:
        span = ratings.users.span(user)
        # What a fit learned of a forgotten user must not speak for them.
        exists = span.stop > span.start or user in ratings.catalogs["user"].records
        return cls(user if exists else -1, ratings.users.pool, span)

    @classmethod
    def of_guest(cls, ratings: Ratings, items: Ints) -> UserHistory:
        """Someone who has just now liked these items, all at once."""
        size, scale = len(items), ratings.scale_tracker.scale
        pool = ratings.users.pool._replace(
            ids=as_numbers(items),
            values=np.full(size, 1.0 if scale.counts else scale.high),
            times=np.full(size, ratings.scale_tracker.newest),
            kinds=np.full(size, Kind.LIKE, np.uint16),
            steps=np.zeros(size, np.int32),
        )
        return cls(-1, pool, slice(0, size))

    @property
    def items(self) -> Ints:
        return self.pool.ids[self.span]

    @property
    def profile(self) -> Profile:
        pool, span = self.pool, self.span
        columns = map(readonly, (pool.ids[span], pool.values[span], pool.times[span]))
        return Profile._make((self.user, *columns, pool.kinds[span] == RATE))

    def latest(self, history: int, items: Vocabulary) -> Ints:
        return latest(self.pool, self.span.start, self.span.stop, history, items.ranks)


@kernel
def latest(pool: Pool, start: int, stop: int, history: int, ranks: Ints) -> Ints:
    """The positions of the last `history` ratings in the pool's row `start:stop`.

    Among equal times, the highest ratings count as the latest, and then the lowest of `ranks`,
    which holds each item's place in the order of ids.
    """
    cut, steps = max(start, stop - history), pool.steps
    positions = np.arange(cut, stop)
    if cut > start and steps[cut - 1] == steps[cut]:
        first, last = cut, cut
        while first > start and steps[first - 1] == steps[cut]:
            first -= 1
        while last < stop and steps[last] == steps[cut]:
            last += 1
        offsets, wanted = np.array([0, last - first]), np.array([last - cut])
        kept = topk.top(pool.values[first:last], offsets, wanted, pool.ids[first:last], ranks)
        at = 0
        for tied in range(len(kept)):
            if kept[tied]:
                positions[at], at = first + tied, at + 1
    return positions


@kernel
def latest_of_each(
    pool: Pool, starts: Ints, stops: Ints, history: int, ranks: Ints
) -> tuple[Ints, Ints, Ints]:
    """The latest ratings of the users whose rows of the pool are `starts[k]:stops[k]`, as CSR.

    Returns the offsets, and for each rating its position in the pool and its age in steps.
    """
    offsets = np.zeros(len(starts) + 1, np.int64)
    for k in range(len(starts)):
        offsets[k + 1] = offsets[k] + min(stops[k] - starts[k], history)
    positions, ages = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.int32)
    for k in range(len(starts)):
        for place, at in enumerate(latest(pool, starts[k], stops[k], history, ranks)):
            positions[offsets[k] + place] = at
            ages[offsets[k] + place] = pool.steps[stops[k] - 1] - pool.steps[at]
    return offsets, positions, ages
