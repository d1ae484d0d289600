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
        search, pool, size = self._search, self._ratings.users.pool, len(self._ratings.items)
        found = self._users, self._similarities
        return _sums(pool, *found, cut, search.items, search.weights, size, *search[4:])


def cut_of(similarities: Floats, k: int) -> float:
    """The greatest that is not among the k best. All who tie with it are left out alike."""
    return float(_greatest(similarities, k + 1)[0]) if len(similarities) > k else 0.0


def _greatest(values: Floats, count: int) -> Floats:
    """If there are as many as `count`, the least of them comes first."""
    if len(values) < count:
        return values
    values = values.copy()
    values.partition(-count)
    return values[-count:]


@kernel
def _similarities(
    raters: Pool, lengths: Ints, items: Ints, weights: Floats, skipped: int
) -> tuple[Ints, Floats]:
    """Σ weight over a user's matches, divided by the root of their damped length."""
    sums, users, found = np.zeros(len(lengths)), np.empty(len(lengths), np.int32), 0
    for k in range(len(items)):
        start, weight = raters.start[items[k]], weights[k]
        for at in range(unsigned(start), unsigned(start + raters.length[items[k]])):
            sums[unsigned(raters.ids[at])] += weight
    if skipped >= 0:
        sums[skipped] = 0.0
    sizes = np.empty(len(lengths))
    for user in range(len(lengths)):  # moves those with a match to the front, without a branch
        to, total = unsigned(found), sums[user]
        users[to], sums[to], sizes[to] = user, total, lengths[user]
        found += int(total > 0)
    return users[:found], sums[:found] / np.sqrt(sizes[:found] + LENGTH_DAMPING)


@kernel
def _sums(
    pool: Pool,
    users: Ints,
    similarities: Floats,
    cut: float,
    items: Ints,
    weights: Floats,
    size: int,
    decay: float,
    seconds: float,
    now: float,
) -> Floats:
    """For `size` items. `items` and `weights` are those of the search."""
    sums, matches = np.zeros(size), np.zeros(size if decay < 1 else 0)
    if decay < 1:
        matches[items] = weights
    for k in range(len(users)):
        if similarities[k] <= cut:
            continue
        start = pool.start[users[k]]
        row = slice(start, start + pool.length[users[k]])
        ids, times, steps = pool.ids[row], pool.times[row], pool.steps[row]
        terms = np.empty(len(ids))
        for at in range(len(ids)):  # a loop of its own, so that it divides with SIMD
            terms[at] = similarities[k] * seconds / (seconds + max(now - times[at], 0.0))
        if decay < 1:
            nearness = _nearness(ids, steps, matches, decay)
            for at in range(len(ids)):
                sums[unsigned(ids[at])] += terms[at] * nearness[unsigned(steps[at])] ** 2
        else:
            for at in range(len(ids)):
                sums[unsigned(ids[at])] += terms[at] * similarities[k]
    return sums


@kernel
def _nearness(ids: Ints, steps: Ints, matches: Floats, decay: float) -> Floats:
    """By step of one user's row, which is walked forwards and back. `matches` is by item."""
    matched, nearness = np.zeros(steps[-1] + 1), np.zeros(steps[-1] + 1)
    for at in range(len(ids)):
        if matches[unsigned(ids[at])] > 0:
            matched[steps[at]] += matches[ids[at]]
    since, until = 0.0, 0.0
    for step in range(len(matched)):
        back = len(matched) - 1 - step
        since = since * decay + matched[step]
        nearness[step] += since
        nearness[back] += EARLIER * until
        until = (until + matched[back]) * decay
    return nearness
