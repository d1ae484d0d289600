"""One user's or guest's ratings, as a query reads them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import RATE, Pool
from streamrec.engine.ratings.records import interactions_of, of_entries
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Kind
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers, lazy, readonly
from streamrec.jit.compile import kernel
from streamrec.plugin import Interactions, Ints, Profile

_BY_ROW = [name for name in Interactions._fields if name not in ("offsets", "type_names")]


class StoredProfile(Profile):
    """A profile that looks its interactions up when they are first read."""

    history: UserHistory | None = None
    """None in a copy that a component has made."""
    known_items: int | None = None

    @lazy
    def interactions(self) -> Interactions:
        if self.history is None:
            return super().interactions
        whole = self.history.interactions
        if self.known_items is None or (known := whole.items < self.known_items).all():
            return whole
        columns = {name: getattr(whole, name)[known] for name in _BY_ROW}
        return whole._replace(offsets=np.array([0, known.sum()]), **columns)

    def among(self, users: int, items: int) -> Profile:
        profile = StoredProfile._make(super().among(users, items))
        profile.history, profile.known_items = self.history, items
        return profile

    def __reduce__(self) -> tuple[object, ...]:
        return Profile, tuple(self)  # a fit that keeps one must not drag the engine along


class UserHistory(NamedTuple):
    """A user, or with the number -1 a guest or an unknown user, and where their ratings are."""

    user: int
    pool: Pool
    span: slice
    ratings: Ratings
    owner: int = -1
    """The user's number even if they have no rating, as they may still have seen items."""
    basket: int = 0
    """How many of the last entries are a query's items, and not stored."""

    @classmethod
    def of_user(cls, ratings: Ratings, user: int) -> UserHistory:
        span = ratings.users.span(user)
        # What a fit learned of a forgotten user must not speak for them.
        exists = span.stop > span.start or user in ratings.catalogs["user"].records
        return cls(user if exists else -1, ratings.users.pool, span, ratings, user)

    @classmethod
    def of_guest(cls, ratings: Ratings, items: Ints) -> UserHistory:
        """Someone who has just now liked these items, all at once."""
        return cls(-1, ratings.users.pool, slice(0, 0), ratings).with_basket(ratings, items)

    def with_basket(self, ratings: Ratings, items: Ints) -> UserHistory:
        """In a pool of its own, with these items as likes, all at one step after the rest."""
        size, scale, now = len(items), ratings.scale_tracker.scale, ratings.scale_tracker.newest
        columns = {
            "ids": as_numbers(items),
            "values": np.full(size, 1.0 if scale.counts else scale.high),
            "times": np.full(size, now),
            "kinds": np.full(size, Kind.LIKE, np.uint16),
            "steps": np.zeros(size, np.int32),
        }
        if len(self.items):
            kept = self.span.start + np.flatnonzero(~np.isin(self.items, items))
            for name, column in columns.items():
                columns[name] = np.concatenate((getattr(self.pool, name)[kept], column))
            is_step = np.diff(columns["times"], prepend=-1.0) > 0
            is_step[len(kept) : len(kept) + 1] = True
            columns["steps"] = is_step.cumsum(dtype=np.int32) - 1
        span = slice(0, len(columns["ids"]))
        return self._replace(pool=self.pool._replace(**columns), span=span, basket=size)

    @property
    def items(self) -> Ints:
        return self.pool.ids[self.span]

    @property
    def seen(self) -> Ints:
        """`items`, and those met only in ways that teach nothing, such as a refunded purchase."""
        stored = self.ratings.seen(self.owner)
        return np.concatenate((stored, self.items[-self.basket :])) if self.basket else stored

    @property
    def profile(self) -> Profile:
        pool, span = self.pool, self.span
        columns = map(readonly, (pool.ids[span], pool.values[span], pool.times[span]))
        profile = StoredProfile._make((self.user, *columns, pool.kinds[span] == RATE))
        profile.history = self
        return profile

    @property
    def interactions(self) -> Interactions:
        pool, stored = self.pool, np.array([self.owner], np.int32)
        if self.owner >= 0 and not self.basket:
            return interactions_of(self.ratings, stored)
        own = slice(self.span.stop - self.basket, self.span.stop)
        columns = pool.ids[own], pool.values[own], pool.times[own], pool.kinds[own]
        basket = of_entries(np.array([0, self.basket]), *columns)
        if self.owner < 0:
            return basket
        earlier = interactions_of(self.ratings, stored)
        both: dict[str, Any] = {
            name: np.concatenate((getattr(earlier, name), getattr(basket, name)))
            for name in _BY_ROW
        }
        return earlier._replace(offsets=earlier.offsets + basket.offsets, **both)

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
