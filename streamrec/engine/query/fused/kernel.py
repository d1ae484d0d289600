"""The fused kernel: add up some neighbour lists, add the blended model, and keep the best.

One array of sums, by item, is all its state. Between queries each is UNREACHED. During one, an
item that is ruled out or already offered is NaN, which no sum changes and no comparison passes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamrec.engine.neighbors.cache import NeighborLists
from streamrec.engine.query.fused.model_top import ModelScores
from streamrec.engine.query.fused.weights import HistoryWeights, WeightCache, cached_weights
from streamrec.engine.ratings.history import latest
from streamrec.engine.ratings.pool import Pool
from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import Box, prefetch, unsigned
from streamrec.jit.topk import PRECISION, round_one
from streamrec.plugin import Floats, Ints, Mask

UNREACHED = -0.0
"""It adds like 0, but adding any other number never gives it. So it marks what no list reached."""
LISTS_AHEAD = 4
"""Lists are fetched from memory this long before they are added."""
WAITING = 48
"""So many items wait for their turn while what is known of them is fetched from memory."""
NO_EVIDENCE = -1
"""In place of a size: the user's neighbour lists reach no eligible item."""
CACHE_MISS = -2
"""In place of a size: a weight or a neighbour list must first be computed."""


class ItemFilter(NamedTuple):
    """A query's filters."""

    keep_seen: bool
    excluded: Ints
    """Item numbers."""
    allowed: Mask
    """By item; empty if all are."""


class Scratch(NamedTuple):
    """One thread's working arrays."""

    sums: Floats
    waiting: Ints
    """Items that may belong in the list, while their data is prefetched."""
    totals: Floats
    """The sums of the waiting items."""

    @classmethod
    def for_items(cls, size: int) -> Scratch:
        return cls(np.full(size, UNREACHED), np.empty(WAITING, np.int32), np.empty(WAITING))


class Inputs(NamedTuple):
    """What a query reads besides the user's own ratings."""

    lists: NeighborLists
    shown: Mask
    """By item: whether it exists and is not hidden."""
    ranks: Ints
    """By item: its place in the order of ids, which breaks ties."""
    model: ModelScores
    filters: ItemFilter
    scratch: Scratch


class TopN(NamedTuple):
    """A sorted list, with one more slot than is wanted. For many users, a row each."""

    items: Ints
    scores: Floats
    reached: Mask
    """Whether neighbours had a part in the score."""

    @classmethod
    def of_shape(cls, *shape: int) -> TopN:
        return cls(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape, np.bool_))


@bare
def sum_and_cut(inputs: Inputs, rows: Ints, weights: Floats, seen: Ints, n: int, best: TopN) -> int:
    """Fill `best` with the top n, and return its size or NO_EVIDENCE.

    The neighbour list of the item `rows[k]` counts `weights[k]` times. `seen` holds the user's
    items. With no rows, the model alone ranks.
    """
    lists, shown, _, _, filters, (sums, _, _) = inputs
    seen = seen[:0] if filters.keep_seen else seen
    _set(sums, seen, np.nan)
    size = NO_EVIDENCE
    if len(rows) == 0 or _reach_anything(rows, lists, shown, sums):
        _set(sums, filters.excluded, np.nan)
        terms = _add_lists(rows, weights, lists, sums)
        size = _cut(inputs, rows, terms, n, best)
    _set(sums, seen, UNREACHED)
    _set(sums, filters.excluded, UNREACHED)
    return size


@bare
def _set(sums: Floats, items: Ints, value: float) -> None:
    for k in range(len(items)):
        sums[unsigned(items[k])] = value


@bare
def _span(lists: NeighborLists, row: int) -> tuple[int, int]:
    start = lists.start[unsigned(row)]
    return unsigned(start), unsigned(start + lists.size[unsigned(row)])


@bare
def _reach_anything(rows: Ints, lists: NeighborLists, shown: Mask, sums: Floats) -> bool:
    for row in rows:
        start, stop = _span(lists, row)
        for p in range(start, stop):
            if not np.isnan(sums[lists.ids[p]]) and shown[lists.ids[p]]:
                return True
    return False


@bare
def _add_lists(rows: Ints, weights: Floats, lists: NeighborLists, sums: Floats) -> int:
    """Returns the number of terms."""
    ids, similarity, terms = lists.ids, lists.similarity, 0
    for k in range(-LISTS_AHEAD, len(rows)):
        if k + LISTS_AHEAD < len(rows):
            start, stop = _span(lists, rows[k + LISTS_AHEAD])
            for p in range(np.int64(start), np.int64(stop) + 15, 16):
                prefetch(ids, p)
                prefetch(similarity, p)
                prefetch(similarity, p + 8)
        if k >= 0:
            (start, stop), weight = _span(lists, rows[k]), weights[k]
            for p in range(start, stop):
                sums[unsigned(ids[p])] += weight * similarity[p] + 0.0  # never UNREACHED
            terms += lists.size[rows[k]]
    return terms


@bare
def _cut(inputs: Inputs, rows: Ints, terms: int, n: int, best: TopN) -> int:
    """Offer `best` the items that may belong in it, and reset the sums."""
    _, shown, _, (values, factor, top), (_, _, allowed), (sums, _, _) = inputs
    size, least, offered = 0, -np.inf, 0
    # The model's top items come first, until it cannot lift an item into the list by itself.
    most = values[top[0]] * factor if len(top) else -np.inf
    while offered < len(top) and most >= least:
        item = top[offered]
        size, least = _offer(inputs, item, sums[item], n, best, size, least)
        sums[item], most, offered = np.nan, values[item] * factor, offered + 1
    is_settled = most < least or not len(top)
    most = max(most, 0.0)  # what any other item can gain

    if is_settled and 2 * terms < len(shown):
        size = _sweep(inputs, rows, most, n, best, size, least)
    else:  # the top items ran out, or there are so many terms that this is quicker
        for item in range(len(shown)):
            total, sums[item] = sums[item], UNREACHED
            if total + most >= least and (not len(allowed) or allowed[item]):
                size, least = _offer(inputs, item, total, n, best, size, least)
    _set(sums, top[:offered], UNREACHED)
    return size


@bare
def _sweep(
    inputs: Inputs, rows: Ints, most: float, n: int, best: TopN, size: int, least: float
) -> int:
    """Go through the lists again, and offer the items that `most` might lift high enough."""
    lists, shown, ranks, model, _, (sums, waiting, totals) = inputs
    ids, count = lists.ids, 0
    for row in rows[::-1]:  # the newest tends to weigh most, and so raises `least` soonest
        start, stop = _span(lists, row)
        for p in range(start, stop):
            item = ids[p]
            total, sums[unsigned(item)] = sums[unsigned(item)], UNREACHED
            if total + most >= least and not _is_unreached(total):
                prefetch(model.values, item)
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
    inputs: Inputs, count: int, most: float, n: int, best: TopN, size: int, least: float
) -> tuple[int, float]:
    _, waiting, totals = inputs.scratch
    for k in range(count):
        if totals[k] + most >= least:
            size, least = _offer(inputs, waiting[k], totals[k], n, best, size, least)
    return size, least


@bare
def _is_unreached(total: float) -> bool:
    return total == 0 and math.copysign(1.0, total) < 0


@bare
def _offer(
    inputs: Inputs, item: int, total: float, n: int, best: TopN, size: int, least: float
) -> tuple[int, float]:
    """Put an item in its place. Returns the list's size, and the least score that may enter it."""
    _, shown, ranks, model, (_, _, allowed), _ = inputs
    added = model.values[item] * model.factor if item < len(model.values) else np.nan
    is_reached = not _is_unreached(total)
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


class QueryArgs(NamedTuple):
    """All that one pipeline's queries share at one version of the ratings."""

    pool: Pool
    """All users' ratings."""
    history: int
    """How many of a user's latest ratings count."""
    cache: WeightCache
    lists_version: int
    """The version that a current neighbour list has."""
    inputs: Inputs
    best: TopN
    """Where the list goes."""


@kernel
def boxed(args: QueryArgs) -> Box[QueryArgs]:
    """It is in this module so that its disk cache, which names these types, changes with them."""
    return Box(args)


@kernel
def rank_user(args: Box[QueryArgs], user: int, n: int, oldest: float) -> int:
    """Fill `args.best`, and return what `sum_and_cut` does.

    CACHE_MISS if a weight is missing, or a list is neither current nor made since `oldest`.
    """
    pool, history, cache, lists_version, inputs, best = args.content
    lists, start = inputs.lists, pool.start[user]
    stop = start + pool.length[user]
    for at in range(stop - 1, max(start, stop - 64) - 8, -8):  # so that these misses overlap
        prefetch(pool.values, at)
        prefetch(pool.kinds, at)
        prefetch(pool.steps, at)
        prefetch(pool.ids, at)
    positions = latest(pool, start, stop, history, inputs.ranks)
    rows, weights = np.empty(len(positions), np.int32), np.empty(len(positions))
    size = cached_weights(cache, pool, positions, rows, weights)
    if size <= 0:
        return CACHE_MISS if size else NO_EVIDENCE

    rows, seen = rows[:size], pool.ids[start:stop]
    for row in rows:
        prefetch(lists.start, int(row))
        prefetch(lists.size, int(row))
        if row >= len(lists.version) or (
            lists.version[row] != lists_version and lists.computed_at[row] < oldest
        ):
            return CACHE_MISS
    return sum_and_cut(inputs, rows, weights, seen, n, best)


@bare
def rank_users(inputs: Inputs, histories: HistoryWeights, n: int, found: TopN, sizes: Ints) -> None:
    """Fill a row of `found` and `sizes` for each user who has lists, which must be cached."""
    for k in range(len(histories.starts)):
        first, stop = histories.offsets[k], histories.offsets[k + 1]
        if stop > first:
            rows, weights = histories.rows[first:stop], histories.weights[first:stop]
            seen = histories.rated[histories.starts[k] : histories.stops[k]]
            best = TopN(found.items[k], found.scores[k], found.reached[k])
            sizes[k] = sum_and_cut(inputs, rows, weights, seen, n, best)
