"""The kernel of the shortcut: add up a user's lists, add the blended model, and keep the best."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array, kernel, unsigned
from streamrec.engine.lists import Shelf
from streamrec.engine.ranking import PRECISION, round_one
from streamrec.plugin import Floats, Ints, Mask

LEADERS = 512
"""How many of the blended model's best items are at hand."""
LIST_MISSING = -1
REACHED, SEEN = 1, 2


class Tastes(NamedTuple):
    """User k sums the lists `rows[offsets[k]:offsets[k + 1]]`, with as many `weights`."""

    users: Ints
    offsets: Ints
    rows: Ints
    weights: Floats


class Scene(NamedTuple):
    """What all users' queries share at one version of the ratings."""

    start: Ints
    length: Ints
    rated: Ints
    background: Floats
    """What the blend adds to each item: 0 for nothing, and NaN for an item that is not shown."""
    leaders: Ints
    ranks: Ints


class Scratch(NamedTuple):
    """One thread's room, zero between queries."""

    sums: Floats
    marks: Array
    reached: Ints

    @classmethod
    def for_items(cls, size: int) -> Scratch:
        return cls(np.zeros(size), np.zeros(size, np.uint8), np.empty(size + 1, np.int32))


class Found(NamedTuple):
    """A row for each user. A size of 0 leaves that user to the general way."""

    sizes: Ints
    items: Ints
    scores: Floats
    reached: Mask
    """Whether neighbours had a part in the score."""

    @classmethod
    def for_users(cls, users: int, n: int) -> Found:
        columns = (np.zeros((users, n + 1), dtype) for dtype in (np.int32, np.float64, np.bool_))
        return cls._make((np.zeros(users, np.int64), *columns))


@kernel
def _insert(items: Ints, scores: Floats, size: int, ranks: Ints, item: int, score: float) -> int:
    """Put an item in its place in a sorted list, which has room for one more. Returns the place."""
    at = size
    while at and (
        scores[at - 1] < score or (scores[at - 1] == score and ranks[items[at - 1]] > ranks[item])
    ):
        items[at], scores[at] = items[at - 1], scores[at - 1]
        at -= 1
    items[at], scores[at] = item, score
    return at


@kernel
def sum_and_cut(
    tastes: Tastes,
    shelf: Shelf,
    scene: Scene,
    scratch: Scratch,
    version: int,
    oldest: float,
    n: int,
    found: Found,
) -> int:
    """Fill `found`, and return the last size; or LIST_MISSING, if a list is too old to use."""
    users, offsets, rows, weights = tastes
    starts, sizes, versions, born, neighbors, similarities = shelf
    start, length, rated, background, leaders, ranks = scene
    sums, marks, reached = scratch
    for k in range(offsets[0], offsets[len(users)]):
        if rows[k] >= len(versions) or (versions[rows[k]] != version and born[rows[k]] < oldest):
            return LIST_MISSING

    size = 0
    for u in range(len(users)):
        own = range(unsigned(start[users[u]]), unsigned(start[users[u]] + length[users[u]]))
        for at in own:
            marks[unsigned(rated[at])] = SEEN
        count = 0
        for k in range(offsets[u], offsets[u + 1]):
            weight, first = weights[k], starts[rows[k]]
            for p in range(unsigned(first), unsigned(first + sizes[rows[k]])):
                item = unsigned(neighbors[p])
                sums[item] += weight * similarities[p]
                reached[unsigned(count)], mark = item, marks[item]
                count, marks[item] = count + (mark == 0), mark | REACHED

        items, scores, size, least = found.items[u], found.scores[u], 0, -np.inf
        for k in range(count):
            item = unsigned(reached[k])
            score = sums[item] + background[item]
            if score >= least:
                _insert(items, scores, size, ranks, reached[k], round_one(score))
                size = min(size + 1, n)
                least = scores[n - 1] - 1 / PRECISION if size == n else least
        complete = len(leaders) < LEADERS
        for k in range(len(leaders) if size else 0):
            if marks[leaders[k]] == 0:
                if (
                    _insert(
                        items, scores, size, ranks, leaders[k], round_one(background[leaders[k]])
                    )
                    == n
                ):
                    complete = True
                    break
                size = min(size + 1, n)
        for k in range(size):
            found.reached[u, k] = marks[items[k]] != 0
        size = found.sizes[u] = size if complete else 0

        for k in range(count):
            sums[unsigned(reached[k])], marks[unsigned(reached[k])] = 0.0, 0
        for at in own:
            sums[unsigned(rated[at])], marks[unsigned(rated[at])] = 0.0, 0
    return size
