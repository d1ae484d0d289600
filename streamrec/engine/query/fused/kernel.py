"""The kernel of the shortcut: add up some lists, add the blended model, and keep the best.

One array of sums is all its state. Between queries each is BLANK; during one, an item that is
ruled out or already weighed up is NaN, which no sum changes and no comparison lets through.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamrec.engine.neighbors.cache import NeighborLists
from streamrec.engine.query.fused.model_top import ModelScores
from streamrec.engine.query.fused.weights import HistoryWeights, Memo, recall
from streamrec.engine.ratings.history import latest
from streamrec.engine.ratings.pool import Pool
from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import Box, prefetch, unsigned
from streamrec.jit.topk import PRECISION, round_one
from streamrec.plugin import Floats, Ints, Mask

BLANK = -0.0
"""It adds like 0, but adding any other number never gives it. So it marks what no list reached."""
LISTS_AHEAD = 4
"""Lists are fetched from memory this long before they are added."""
WAITING = 48
"""So many items wait for their turn while what is known of them is fetched from memory."""
NOWHERE = -1


class Screen(NamedTuple):
    """A query's filters."""

    keep_seen: bool
    excluded: Ints
    allowed: Mask
    """Empty if all are."""


class Room(NamedTuple):
    """One thread's room to work in."""

    sums: Floats
    waiting: Ints
    totals: Floats
    """The sums of the waiting items."""

    @classmethod
    def for_items(cls, size: int) -> Room:
        return cls(np.full(size, BLANK), np.empty(WAITING, np.int32), np.empty(WAITING))


class Inputs(NamedTuple):
    """What a query reads besides the viewer's own ratings."""

    shelf: NeighborLists
    shown: Mask
    ranks: Ints
    backdrop: ModelScores
    screen: Screen
    room: Room


class Best(NamedTuple):
    """A list, with room for one more item than is wanted."""

    items: Ints
    scores: Floats
    reached: Mask
    """Whether neighbours had a part in the score."""

    @classmethod
    def of_shape(cls, *shape: int) -> Best:
        return cls(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape, np.bool_))


@bare
def sum_and_cut(inputs: Inputs, rows: Ints, weights: Floats, seen: Ints, n: int, best: Best) -> int:
    """Fill `best`, and return its size. NOWHERE if there are lists, but they reach nothing."""
    shelf, shown, _, _, screen, (sums, _, _) = inputs
    seen = seen[:0] if screen.keep_seen else seen
    _set(sums, seen, np.nan)
    size = NOWHERE
    if len(rows) == 0 or _lead_anywhere(rows, shelf, shown, sums):
        _set(sums, screen.excluded, np.nan)
        terms = _add_lists(rows, weights, shelf, sums)
        size = _cut(inputs, rows, terms, n, best)
    _set(sums, seen, BLANK)
    _set(sums, screen.excluded, BLANK)
    return size


@bare
def _set(sums: Floats, items: Ints, value: float) -> None:
    for k in range(len(items)):
        sums[unsigned(items[k])] = value


@bare
def _span(shelf: NeighborLists, row: int) -> tuple[int, int]:
    start = shelf.start[unsigned(row)]
    return unsigned(start), unsigned(start + shelf.size[unsigned(row)])


@bare
def _lead_anywhere(rows: Ints, shelf: NeighborLists, shown: Mask, sums: Floats) -> bool:
    for row in rows:
        start, stop = _span(shelf, row)
        for p in range(start, stop):
            if not np.isnan(sums[shelf.ids[p]]) and shown[shelf.ids[p]]:
                return True
    return False


@bare
def _add_lists(rows: Ints, weights: Floats, shelf: NeighborLists, sums: Floats) -> int:
    """Returns the number of terms."""
    ids, similarity, terms = shelf.ids, shelf.similarity, 0
    for k in range(-LISTS_AHEAD, len(rows)):
        if k + LISTS_AHEAD < len(rows):
            start, stop = _span(shelf, rows[k + LISTS_AHEAD])
            for p in range(np.int64(start), np.int64(stop) + 15, 16):
                prefetch(ids, p)
                prefetch(similarity, p)
                prefetch(similarity, p + 8)
        if k >= 0:
            (start, stop), weight = _span(shelf, rows[k]), weights[k]
            for p in range(start, stop):
                sums[unsigned(ids[p])] += weight * similarity[p] + 0.0  # never BLANK
            terms += shelf.size[rows[k]]
    return terms


@bare
def _cut(inputs: Inputs, rows: Ints, terms: int, n: int, best: Best) -> int:
    """Offer `best` the items that may belong in it, and blank the sums."""
    _, shown, _, (values, factor, leaders), (_, _, allowed), (sums, _, _) = inputs
    size, least, led = 0, -np.inf, 0
    # The model's leaders come first, until it cannot lift an item into the list by itself.
    most = values[leaders[0]] * factor if len(leaders) else -np.inf
    while led < len(leaders) and most >= least:
        item = leaders[led]
        size, least = _offer(inputs, item, sums[item], n, best, size, least)
        sums[item], most, led = np.nan, values[item] * factor, led + 1
    is_settled = most < least or not len(leaders)
    most = max(most, 0.0)  # what any other item can gain

    if is_settled and 2 * terms < len(shown):
        size = _sweep(inputs, rows, most, n, best, size, least)
    else:  # the leaders ran out, or there are so many terms that this is quicker
        for item in range(len(shown)):
            total, sums[item] = sums[item], BLANK
            if total + most >= least and (not len(allowed) or allowed[item]):
                size, least = _offer(inputs, item, total, n, best, size, least)
    _set(sums, leaders[:led], BLANK)
    return size


@bare
def _sweep(
    inputs: Inputs, rows: Ints, most: float, n: int, best: Best, size: int, least: float
) -> int:
    """Go through the lists again, and offer the items that `most` might lift high enough."""
    shelf, shown, ranks, backdrop, _, (sums, waiting, totals) = inputs
    ids, count = shelf.ids, 0
    for row in rows[::-1]:  # the newest tends to weigh most, and so raises `least` soonest
        start, stop = _span(shelf, row)
        for p in range(start, stop):
            item = ids[p]
            total, sums[unsigned(item)] = sums[unsigned(item)], BLANK
            if total + most >= least and not _is_blank(total):
                prefetch(backdrop.values, item)
                prefetch(shown, item)
                prefetch(ranks, item)
                waiting[count], totals[count], count = item, total, count + 1
                if count == WAITING:
                    (size, least), count = (
                        _offer_waiting(inputs, count, most, n, best, size, least),
                        0,
                    )
    return _offer_waiting(inputs, count, most, n, best, size, least)[0]


@bare
def _offer_waiting(
    inputs: Inputs, count: int, most: float, n: int, best: Best, size: int, least: float
) -> tuple[int, float]:
    _, waiting, totals = inputs.room
    for k in range(count):
        if totals[k] + most >= least:
            size, least = _offer(inputs, waiting[k], totals[k], n, best, size, least)
    return size, least


@bare
def _is_blank(total: float) -> bool:
    return total == 0 and math.copysign(1.0, total) < 0


@bare
def _offer(
    inputs: Inputs, item: int, total: float, n: int, best: Best, size: int, least: float
) -> tuple[int, float]:
    """Put an item in its place. Returns the list's size, and the least score that may enter it."""
    _, shown, ranks, backdrop, (_, _, allowed), _ = inputs
    added = backdrop.values[item] * backdrop.factor if item < len(backdrop.values) else np.nan
    is_reached = not _is_blank(total)
    score = total if is_reached and np.isnan(added) else total + added
    if not (score >= least and (not len(allowed) or allowed[item]) and shown[item]):
        return size, least
    (items, scores, reached), score, at = best, round_one(score), size
    while at and (
        scores[at - 1] < score or (scores[at - 1] == score and ranks[items[at - 1]] > ranks[item])
    ):
        items[at], scores[at], reached[at] = items[at - 1], scores[at - 1], reached[at - 1]
        at -= 1
    items[at], scores[at], reached[at] = item, score, is_reached
    if size + 1 < n:
        return size + 1, least
    return n, scores[n - 1] - (1 + abs(scores[n - 1])) / PRECISION


NOT_AT_HAND = -2


class QueryArgs(NamedTuple):
    """All that one pipeline's queries share at one version of the ratings."""

    pool: Pool
    history: int
    memo: Memo
    edition: int
    inputs: Inputs
    best: Best
    """Where the list goes."""


@kernel
def rank_user(desk: Box[QueryArgs], user: int, n: int, oldest: float) -> int:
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
def rank_tastes(inputs: Inputs, tastes: HistoryWeights, n: int, found: Best, sizes: Ints) -> None:
    """Fill a row of `found` and `sizes` for each viewer who has lists, which must be shelved."""
    for k in range(len(tastes.starts)):
        first, stop = tastes.offsets[k], tastes.offsets[k + 1]
        if stop > first:
            rows, weights = tastes.rows[first:stop], tastes.weights[first:stop]
            seen = tastes.rated[tastes.starts[k] : tastes.stops[k]]
            best = Best(found.items[k], found.scores[k], found.reached[k])
            sizes[k] = sum_and_cut(inputs, rows, weights, seen, n, best)
