"""Sums the items of the users who are most like a history, for `Data.of_similar_users`.

It takes two passes, so that shards can agree on a cut between them and then add up their sums.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Pool
from streamrec.engine.ratings.two_way import RatingMatrix
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import Floats, Ints

LENGTH_DAMPING = 20.0
EARLIER = 0.5
"""What an entry before a match weighs, beside one as far after it."""


class UserSearch(NamedTuple):
    items: Ints
    weights: Floats
    skipped: str | None
    """The id of the user whose history this is."""
    k: int
    decay: float
    seconds: float
    now: float


class SimilarUsers:
    """The users of one matrix who have any of a search's items, and their similarities."""

    def __init__(self, ratings: RatingMatrix, search: UserSearch) -> None:
        self._ratings, self._search, users = ratings, search, ratings.users
        skipped = -1 if search.skipped is None else users.vocabulary.number(search.skipped)
        self._users, self._similarities = _similarities(
            ratings.items.pool, users.pool.length, search.items, search.weights, skipped
        )

    def greatest(self) -> Floats:
        """The similarities that decide the cut."""
        return _greatest(self._similarities, self._search.k + 1)

    def sums(self, cut: float) -> Floats:
        """By item, over the users whose similarity is above `cut`."""
        search, kept = self._search, np.flatnonzero(self._similarities > cut)
        matches = np.zeros(len(self._ratings.items))
        matches[search.items] = search.weights
        users, weights = self._users.take(kept), self._similarities.take(kept) ** 2
        return _sums(self._ratings.users.pool, users, weights, matches, *search[4:])


def cut_of(similarities: Floats, k: int) -> float:
    """The greatest that is not among the k best. All who tie with it are left out alike."""
    return float(_greatest(similarities, k + 1).min()) if len(similarities) > k else 0.0


def _greatest(values: Floats, count: int) -> Floats:
    return np.partition(values, -count)[-count:] if len(values) > count else values


@kernel
def _similarities(
    raters: Pool, lengths: Ints, items: Ints, weights: Floats, skipped: int
) -> tuple[Ints, Floats]:
    """Σ weight over a user's matches, divided by the fourth root of their damped length."""
    sums, users, found = np.zeros(len(lengths)), np.empty(len(lengths) + 1, np.int32), 0
    for k in range(len(items)):
        start, weight = raters.start[items[k]], weights[k]
        for at in range(unsigned(start), unsigned(start + raters.length[items[k]])):
            user = users[unsigned(found)] = raters.ids[at]
            found += int(sums[unsigned(user)] == 0)
            sums[unsigned(user)] += weight
    if skipped >= 0:
        sums[skipped] = 0.0
    users = users[:found]
    return users, sums[users] / np.sqrt(np.sqrt(lengths[users] + LENGTH_DAMPING))


@kernel
def _sums(
    pool: Pool,
    users: Ints,
    weights: Floats,
    matches: Floats,
    decay: float,
    seconds: float,
    now: float,
) -> Floats:
    """Each user's row is walked a step at a time, forwards and back. `matches` is by item."""
    sums = np.zeros(len(matches))
    for k in range(len(users)):
        start = pool.start[users[k]]
        row = slice(start, start + pool.length[users[k]])
        ids, times, steps = pool.ids[row], pool.times[row], pool.steps[row]
        matched = np.zeros(steps[-1] + 1)
        for at in range(len(ids)):
            matched[unsigned(steps[at])] += matches[unsigned(ids[at])]
        nearness, since, until = np.zeros(len(matched)), 0.0, 0.0
        for step in range(len(matched)):
            back = len(matched) - 1 - step
            since, until = since * decay + matched[step], until * decay + matched[back]
            nearness[step] += since
            nearness[back] += EARLIER * until
        for at in range(len(ids)):
            near = nearness[unsigned(steps[at])] if decay < 1 else 1.0
            sums[unsigned(ids[at])] += weights[k] * near / (1 + (now - times[at]) / seconds)
    return sums
