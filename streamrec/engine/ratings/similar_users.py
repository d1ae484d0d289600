"""Sums the items of the users who are most like a history, for `Data.of_similar_users`.

It takes two passes, so that shards can agree on a cut between them and then add up their sums.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Pool
from streamrec.engine.ratings.two_way import RatingMatrix
from streamrec.jit.compile import inlined, kernel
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
    """Below 1, it is a search for sequences: other users' entries count near their matches."""
    seconds: float
    """The age at which an entry weighs half; 0 if none fades."""
    now: float


class SimilarUsers:
    """The users of one matrix who have any of a search's items, and their similarities."""

    def __init__(self, ratings: RatingMatrix, search: UserSearch) -> None:
        self._ratings, self._search, users = ratings, search, ratings.users
        skipped = -1 if search.skipped is None else users.vocabulary.number(search.skipped)
        self._users, self._similarities = _similarities(
            ratings.items.pool, users.pool.length, skipped, *search[:2], *search[4:]
        )

    def greatest(self) -> Floats:
        """The similarities that decide the cut."""
        return _greatest(self._similarities, self._search.k + 1)

    def sums(self, cut: float) -> Floats:
        """By item, over the users whose similarity is above `cut`."""
        items, weights, _, _, decay, seconds, now = self._search
        sums = np.zeros(len(self._ratings.items))
        found = self._ratings.users.pool, self._users, self._similarities, cut
        if decay < 1:
            _add_near_matches(sums, *found, items, weights, decay, seconds, now)
        else:
            _add_rows(sums, *found, seconds, now)
        return sums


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


@inlined
def _freshness(time: float, seconds: float, now: float) -> float:
    return seconds / (seconds + max(now - time, 0.0))


@kernel
def _similarities(
    raters: Pool,
    lengths: Ints,
    skipped: int,
    items: Ints,
    weights: Floats,
    decay: float,
    seconds: float,
    now: float,
) -> tuple[Ints, Floats]:
    """Σ weight · √freshness over a user's matches, divided by a root of their damped length."""
    sums, users, found = np.zeros(len(lengths)), np.empty(len(lengths), np.int32), 0
    for k in range(len(items)):
        start, weight = raters.start[items[k]], weights[k]
        row = slice(start, start + raters.length[items[k]])
        ids, times = raters.ids[row], raters.times[row]
        if seconds:
            terms = np.empty(len(ids))
            for at in range(len(ids)):  # a loop of its own, so that it runs with SIMD
                terms[at] = weight * np.sqrt(_freshness(times[at], seconds, now))
            for at in range(len(ids)):
                sums[unsigned(ids[at])] += terms[at]
        else:
            for at in range(len(ids)):
                sums[unsigned(ids[at])] += weight
    if skipped >= 0:
        sums[skipped] = 0.0
    sizes = np.empty(len(lengths))
    for user in range(len(lengths)):  # moves those with a match to the front, without a branch
        to, total = unsigned(found), sums[user]
        users[to], sums[to], sizes[to] = user, total, lengths[user]
        found += int(total > 0)
    roots = np.sqrt(sizes[:found] + LENGTH_DAMPING)
    return users[:found], sums[:found] / (np.sqrt(roots) if decay < 1 else roots)


@kernel
def _add_rows(
    sums: Floats,
    pool: Pool,
    users: Ints,
    similarities: Floats,
    cut: float,
    seconds: float,
    now: float,
) -> None:
    """Each of a user's items gains their similarity² · its freshness."""
    for k in range(len(users)):
        if similarities[k] > cut:
            start, weight = pool.start[users[k]], similarities[k] ** 2
            row = slice(start, start + pool.length[users[k]])
            ids, times = pool.ids[row], pool.times[row]
            terms = np.empty(len(ids))
            for at in range(len(ids)):  # a loop of its own, so that it runs with SIMD
                terms[at] = weight * _freshness(times[at], seconds, now) if seconds else weight
            for at in range(len(ids)):
                sums[unsigned(ids[at])] += terms[at]


@kernel
def _add_near_matches(
    sums: Floats,
    pool: Pool,
    users: Ints,
    similarities: Floats,
    cut: float,
    items: Ints,
    weights: Floats,
    decay: float,
    seconds: float,
    now: float,
) -> None:
    """Each of a user's items gains its nearness³ · freshness / their damped length^¼."""
    matches = np.zeros(len(sums))
    matches[items] = weights
    for k in range(len(users)):
        if similarities[k] > cut:
            start = pool.start[users[k]]
            row = slice(start, start + pool.length[users[k]])
            ids, times, steps = pool.ids[row], pool.times[row], pool.steps[row]
            weight = 1 / np.sqrt(np.sqrt(len(ids) + LENGTH_DAMPING))
            nearness, when = _by_step(ids, times, steps, matches, decay)
            for step in range(len(nearness)):
                fresh = _freshness(when[step], seconds, now) if seconds else 1.0
                nearness[step] *= nearness[step] * nearness[step] * weight * fresh
            for at in range(len(ids)):
                sums[unsigned(ids[at])] += nearness[unsigned(steps[at])]


@inlined
def _by_step(
    ids: Ints, times: Floats, steps: Ints, matches: Floats, decay: float
) -> tuple[Floats, Floats]:
    """The nearness and the time of each step of one user's row. `matches` is by item."""
    matched, nearness, when = np.zeros((3, steps[-1] + 1))
    for at in range(len(ids)):
        when[unsigned(steps[at])] = times[at]
        if matches[unsigned(ids[at])] > 0:
            matched[steps[at]] += matches[ids[at]]
    since, until = 0.0, 0.0
    for step in range(len(matched)):  # forwards and back at once
        back = unsigned(len(matched) - 1 - step)
        since = since * decay + matched[step]
        nearness[step] += since
        nearness[back] += EARLIER * until
        until = (until + matched[back]) * decay
    return nearness, when
