"""Two ways from a weighted sum into the kernel: one user from what is at hand, and many users."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import bare, kernel, prefetch
from streamrec.engine.boxes import Box
from streamrec.engine.profiles import Pool
from streamrec.engine.summing import NOWHERE, Best, Inputs, sum_and_cut
from streamrec.engine.tastes import Memo, Tastes, recall
from streamrec.engine.viewer import latest
from streamrec.plugin import Ints

NOT_AT_HAND = -2


class Desk(NamedTuple):
    """All that one pipeline's queries share at one version of the ratings."""

    pool: Pool
    history: int
    memo: Memo
    edition: int
    inputs: Inputs
    best: Best
    """Where the list goes."""


@kernel
def rank_user(desk: Box[Desk], user: int, n: int, oldest: float) -> int:
    """Fill the desk's list, and return what `sum_and_cut` does.

    NOT_AT_HAND if a weight is missing, or a list is neither current nor born since `oldest`.
    """
    pool, history, memo, edition, inputs, best = desk.content
    shelf, start = inputs.shelf, pool.start[user]
    stop = start + pool.length[user]
    for at in range(stop - 1, max(start, stop - 64) - 8, -8):  # so that these misses overlap
        prefetch(pool.values, at)
        prefetch(pool.kinds, at)
        prefetch(pool.steps, at)
        prefetch(pool.ids, at)
    positions = latest(pool, start, stop, history, inputs.ranks)
    rows, weights = np.empty(len(positions), np.int32), np.empty(len(positions))
    size = recall(memo, pool, positions, rows, weights)
    if size <= 0:
        return NOT_AT_HAND if size else NOWHERE

    rows, seen = rows[:size], pool.ids[start:stop]
    for row in rows:
        prefetch(shelf.start, int(row))
        prefetch(shelf.size, int(row))
        if row >= len(shelf.version) or (
            shelf.version[row] != edition and shelf.born[row] < oldest
        ):
            return NOT_AT_HAND
    return sum_and_cut(inputs, rows, weights, seen, n, best)


@bare
def rank_tastes(inputs: Inputs, tastes: Tastes, n: int, found: Best, sizes: Ints) -> None:
    """Fill a row of `found` and `sizes` for each viewer who has lists, which must be shelved."""
    for k in range(len(tastes.starts)):
        first, stop = tastes.offsets[k], tastes.offsets[k + 1]
        if stop > first:
            rows, weights = tastes.rows[first:stop], tastes.weights[first:stop]
            seen = tastes.rated[tastes.starts[k] : tastes.stops[k]]
            best = Best(found.items[k], found.scores[k], found.reached[k])
            sizes[k] = sum_and_cut(inputs, rows, weights, seen, n, best)
