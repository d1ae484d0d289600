"""The one for whom a list is made."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamrec.engine import ranking
from streamrec.engine.arrays import as_numbers, readonly
from streamrec.engine.profiles import RATE, Pool
from streamrec.engine.ratings import Ratings
from streamrec.engine.vocabulary import Vocabulary
from streamrec.events import Kind
from streamrec.plugin import Ints, Profile


class Viewer(NamedTuple):
    """A user, or with the number -1 a guest or a stranger, and where their ratings are."""

    user: int
    pool: Pool
    span: slice

    @classmethod
    def of_user(cls, ratings: Ratings, user: int) -> Viewer:
        span = ratings.users.span(user)
        # What a fit learned of a forgotten user must not speak for them.
        exists = span.stop > span.start or user in ratings.catalogs["user"].records
        return cls(user if exists else -1, ratings.users.pool, span)

    @classmethod
    def of_guest(cls, ratings: Ratings, items: Ints) -> Viewer:
        """Someone who has just now liked these items, all at once."""
        size, scale = len(items), ratings.spread.scale
        pool = ratings.users.pool._replace(
            ids=as_numbers(items),
            values=np.full(size, 1.0 if scale.counts else scale.high),
            times=np.full(size, ratings.spread.newest),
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
        """Where the latest ratings are in the pool. Among equal times: the highest, then by id."""
        pool, span = self.pool, self.span
        cut = max(span.start, span.stop - history)
        if cut == span.start or pool.times[cut - 1] != pool.times[cut]:
            return np.arange(cut, span.stop)
        first = span.start + pool.times[span].searchsorted(pool.times[cut], "left")
        stop = span.start + pool.times[span].searchsorted(pool.times[cut], "right")
        offsets, wanted = np.array([0, stop - first]), np.array([stop - cut])
        kept = ranking.top(
            pool.values[first:stop], offsets, wanted, pool.ids[first:stop], items.ranks
        )
        return np.concatenate((first + np.flatnonzero(kept), np.arange(stop, span.stop)))
