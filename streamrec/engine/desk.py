"""The shortcut's two ways into its kernel: one user from what is at hand, and weighed viewers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import kernel, prefetch
from streamrec.engine.backdrop import Backdrop
from streamrec.engine.boxes import Box
from streamrec.engine.lists import Shelf
from streamrec.engine.profiles import Pool
from streamrec.engine.summing import NOWHERE, Best, Screen, Stock, sum_and_cut
from streamrec.engine.tastes import Memo, Tastes, recall
from streamrec.engine.viewer import latest
from streamrec.plugin import Floats, Ints

NOT_AT_HAND = -2


class Desk(NamedTuple):
    """All that one pipeline's queries share at one version of the ratings."""

    pool: Pool
    history: int
    memo: Memo
    edition: int
    stock: Stock
    backdrop: Backdrop
    sums: Floats
    best: Best


@kernel
def rank_user(
    boxed_desk: Box[Desk],
    boxed_shelf: Box[Shelf],
    screen: Box[Screen],
    user: int,
    n: int,
    oldest: float,
) -> int:
    """Fill the desk's list and return its size; NOT_AT_HAND if a weight or a list is missing."""
    pool, history, memo, edition, stock, backdrop, sums, best = boxed_desk.content
    shelf, start = boxed_shelf.content, pool.start[user]
    stop = start + pool.length[user]
    for at in range(stop - 1, max(start, stop - 64) - 8, -8):  # so that these misses overlap
        prefetch(pool.values, at)
        prefetch(pool.kinds, at)
        prefetch(pool.steps, at)
        prefetch(pool.ids, at)
    positions = latest(pool, start, stop, history, stock.ranks)
    rows, weights = np.empty(len(positions), np.int32), np.empty(len(positions))
    size = recall(memo, pool, positions, rows, weights)
    if size <= 0:
        return NOT_AT_HAND if size else NOWHERE
    rows, seen = rows[:size], pool.ids[start:stop]
    for row in rows:
        prefetch(shelf.start, row)
        prefetch(shelf.size, row)
        if row >= len(shelf.version) or (
            shelf.version[row] != edition and shelf.born[row] < oldest
        ):
            return NOT_AT_HAND
    return sum_and_cut(rows, weights, seen, shelf, stock, backdrop, screen.content, sums, n, best)


@kernel
def rank_tastes(
    boxed_shelf: Box[Shelf],
    stock: Stock,
    backdrop: Backdrop,
    sums: Floats,
    needs_lists: bool,
    tastes: Tastes,
    boxed_screen: Box[Screen],
    n: int,
    found: Best,
    sizes: Ints,
) -> None:
    """Fill a row of `found` and `sizes` for each viewer. Their lists must be on the shelf.

    With `needs_lists`, a viewer who has none is skipped, and not ranked by the backdrop alone.
    """
    shelf, screen = boxed_shelf.content, boxed_screen.content
    for k in range(len(tastes.starts)):
        own = slice(tastes.offsets[k], tastes.offsets[k + 1])
        rows, weights = tastes.rows[own], tastes.weights[own]
        seen = tastes.rated[tastes.starts[k] : tastes.stops[k]]
        best = Best(found.items[k], found.scores[k], found.reached[k])
        if len(rows) or not needs_lists:
            sizes[k] = sum_and_cut(
                rows, weights, seen, shelf, stock, backdrop, screen, sums, n, best
            )
