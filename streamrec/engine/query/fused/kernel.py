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
from streamrec.engine.query.program import GREATEST_BOOST, Conditions, listed_score, scaled
from streamrec.engine.ratings.history import latest
from streamrec.engine.ratings.pool import UNRATE, Pool
from streamrec.jit.compile import bare, inlined, kernel
from streamrec.jit.intrinsics import Box, prefetch, unsigned
from streamrec.jit.topk import PRECISION, round_one
from streamrec.plugin import Floats, Ints, Mask

UNREACHED = -0.0
"""It adds like 0, but adding any other number never gives it. So it marks what no list reached."""
LISTS_AHEAD = 4
"""Lists are fetched from memory this long before they are added."""
WAITING = 48
"""So many items wait for their turn while what is known of them is fetched from memory."""
BLOCK = 16
"""A scan tests so many sums at once, with SIMD instructions."""
FIRST_OFFERS = 32
"""Under a filter or a boost, n and so many of the model's top items come before the neighbours."""
NO_EVIDENCE = -1
"""In place of a size: the user's neighbour lists reach no eligible item."""
CACHE_MISS = -2
"""In place of a size: a weight or a neighbour list must first be computed."""


class ItemFilter(NamedTuple):
    """A query's filters and boosts."""

    keep_seen: bool
    excluded: Ints
    """Item numbers."""
    allowed: Mask
    """By item; empty if all are."""
    conditions: Conditions


class Scratch(NamedTuple):
    """One thread's working arrays."""

    sums: Floats
    waiting: Ints
    """Items that may belong in the list, while their data is prefetched."""
    totals: Floats
    """The sums of the waiting items."""
    scans: Ints
    """One number: how often the model's top items ran out, so that all items had to be read."""

    @classmethod
    def for_items(cls, size: int) -> Scratch:
        waiting = np.empty(WAITING, np.int32), np.empty(WAITING)
        return cls(np.full(size, UNREACHED), *waiting, np.zeros(1, np.int32))


class Inputs(NamedTuple):
    """What a query reads besides the user's own ratings."""

    lists: NeighborLists
    shown: Mask
    """By item: whether it exists and is not hidden."""
    ranks: Ints
    """By item: its place in the order of ids, which breaks ties."""
    model: ModelScores
    blend_total: float
    """What the neighbours' scores are scaled to add up to; 0 leaves them as they are."""
    filters: ItemFilter
    scratch: Scratch


class TopN(NamedTuple):
    """A sorted list, with one more slot than is wanted. For many users, a row each."""

    items: Ints
    scores: Floats
    reached: Mask
    """Whether the neighbours gave most of the score."""

    @classmethod
    def of_shape(cls, *shape: int) -> TopN:
        return cls(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape, np.bool_))


@bare
def sum_and_cut(inputs: Inputs, rows: Ints, weights: Floats, seen: Ints, n: int, best: TopN) -> int:
    """Fill `best` with the top n, and return its size or NO_EVIDENCE.

    The neighbour list of the item `rows[k]` counts `weights[k]` times. The items in `seen` are
    ruled out. With no rows, the model alone ranks.
    """
    lists, shown, filters, sums = inputs.lists, inputs.shown, inputs.filters, inputs.scratch.sums
    _set(sums, seen, np.nan)
    size = NO_EVIDENCE
    if len(rows) == 0 or _reach_anything(rows, lists, shown, sums):
        factor = _blend_factor(inputs, rows, weights) if inputs.blend_total else 1.0
        _set(sums, filters.excluded, np.nan)
        terms = _add_lists(rows, weights, factor, lists, sums)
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
def _blend_factor(inputs: Inputs, rows: Ints, weights: Floats) -> float:
    """What scales the scores of the items that are shown and not seen to `blend_total`."""
    lists, sums, total = inputs.lists, inputs.scratch.sums, 0.0
    for k in range(len(rows)):
        start, stop = _span(lists, rows[k])
        for p in range(start, stop):
            item = unsigned(lists.ids[p])
            if inputs.shown[item] and not np.isnan(sums[item]):
                total += weights[k] * lists.similarity[p]
    return inputs.blend_total / total if total else 1.0


@bare
def _add_lists(
    rows: Ints, weights: Floats, factor: float, lists: NeighborLists, sums: Floats
) -> int:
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
            (start, stop), weight = _span(lists, rows[k]), weights[k] * factor
            for p in range(start, stop):
                sums[unsigned(ids[p])] += weight * similarity[p] + 0.0  # never UNREACHED
            terms += lists.size[rows[k]]
    return terms


@bare
def _cut(inputs: Inputs, rows: Ints, terms: int, n: int, best: TopN) -> int:
    """Offer `best` the items that may belong in it, and reset the sums.

    `least` is the score, before any boost, below which no item can enter the list.
    """
    lists, top, sums = inputs.lists, inputs.model.top, inputs.scratch.sums
    # The model's top items come first, until it cannot lift an item into the list by itself.
    # Under a filter that may take long, and the neighbours raise `least` much sooner.
    first = n + FIRST_OFFERS if len(inputs.filters.conditions.program) else len(top)
    size, least, offered, most = _offer_top(inputs, 0, first, n, best, 0, -np.inf)
    gain = max(most, 0.0)  # what any other item can get from the model

    if 2 * terms >= len(inputs.shown):  # there are so many terms that this is quicker
        size = _scan(inputs, gain, n, best, size, least)
    elif most < least or not len(top):
        size = _sweep(inputs, rows, gain, UNREACHED, n, best, size, least)[0]
    else:
        size, least = _sweep(inputs, rows, gain, np.nan, n, best, size, least)
        size, least, offered, most = _offer_top(inputs, offered, len(top), n, best, size, least)
        if most >= least:
            inputs.scratch.scans[0] += 1
            size = _scan(inputs, gain, n, best, size, least)
        for row in rows:
            start, stop = _span(lists, row)
            _set(sums, lists.ids[start:stop], UNREACHED)
    _set(sums, top[:offered], UNREACHED)
    return size


@bare
def _offer_top(
    inputs: Inputs, at: int, stop: int, n: int, best: TopN, size: int, least: float
) -> tuple[int, float, int, float]:
    """Offer the model's top items from `at`, for as long as their values reach `least`.

    Also returns where it stopped, and the most that the model gives to any item not yet offered.
    """
    (values, factor, top), sums = inputs.model, inputs.scratch.sums
    most = values[top[max(at - 1, 0)]] * factor if len(top) else -np.inf
    while at < min(stop, len(top)) and most >= least:
        item = top[at]
        size, least = _offer(inputs, item, sums[item], n, best, size, least)
        sums[item], most, at = np.nan, values[item] * factor, at + 1
    return size, least, at, most


@bare
def _scan(inputs: Inputs, most: float, n: int, best: TopN, size: int, least: float) -> int:
    """Go through all items, and offer those that `most` might lift high enough."""
    sums, allowed = inputs.scratch.sums[: len(inputs.shown)], inputs.filters.allowed
    for start in range(0, len(sums), BLOCK):
        stop = min(start + BLOCK, len(sums))
        if stop - start < BLOCK or _any_reaches(sums, start, most, least):
            for item in range(start, stop):
                total = sums[unsigned(item)]
                if total + most >= least and (not len(allowed) or allowed[unsigned(item)]):
                    size, least = _offer(inputs, item, total, n, best, size, least)
    for item in range(len(sums)):
        sums[item] = UNREACHED
    return size


@inlined
def _any_reaches(sums: Floats, start: int, most: float, least: float) -> bool:
    found = False
    for k in range(BLOCK):
        found |= sums[unsigned(start + k)] + most >= least
    return found


@bare
def _sweep(
    inputs: Inputs,
    rows: Ints,
    most: float,
    mark: float,
    n: int,
    best: TopN,
    size: int,
    least: float,
) -> tuple[int, float]:
    """Go through the lists again, and offer the items that `most` might lift high enough.

    Their sums become `mark`.
    """
    lists, shown, ranks, model, _, _, (sums, waiting, totals, _) = inputs
    ids, count = lists.ids, 0
    for row in rows[::-1]:  # the newest tends to weigh most, and so raises `least` soonest
        start, stop = _span(lists, row)
        for p in range(start, stop):
            item = ids[p]
            total, sums[unsigned(item)] = sums[unsigned(item)], mark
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
    return _offer_waiting(inputs, count, most, n, best, size, least)


@bare
def _offer_waiting(
    inputs: Inputs, count: int, most: float, n: int, best: TopN, size: int, least: float
) -> tuple[int, float]:
    _, waiting, totals, _ = inputs.scratch
    for k in range(count):
        if totals[k] + most >= least:
            size, least = _offer(inputs, waiting[k], totals[k], n, best, size, least)
    return size, least


@bare
def _is_unreached(total: float) -> bool:
    return total == 0 and math.copysign(1.0, total) < 0


@inlined
def _offer(
    inputs: Inputs, item: int, total: float, n: int, best: TopN, size: int, least: float
) -> tuple[int, float]:
    """Put an item in its place. Returns the list's size, and the least score that may enter it.

    It is inlined because a call would copy all of `inputs`, which takes longer than the work.
    """
    _, shown, ranks, model, _, (_, _, allowed, conditions), _ = inputs
    added = model.values[item] * model.factor if item < len(model.values) else np.nan
    is_reached = not _is_unreached(total)
    score = total if is_reached and np.isnan(added) else total + added
    if score >= least and (not len(allowed) or allowed[item]) and shown[item]:
        score, has_conditions = round_one(score), len(conditions.program) > 0
        if has_conditions:
            score = listed_score(conditions, item, score)
        if not np.isnan(score):
            by_neighbors = is_reached and not (
                added > total and round_one(added) > round_one(total)
            )
            _insert(best, size, ranks, item, score, by_neighbors)
            size = min(size + 1, n)
            if size == n:
                least = _before_rounding(best.scores[n - 1])
                if has_conditions:
                    least = _before_rounding(scaled(least, 1 / conditions.program[GREATEST_BOOST]))
    return size, least


@bare
def _insert(best: TopN, size: int, ranks: Ints, item: int, score: float, is_reached: bool) -> None:
    (items, scores, reached), at = best, size
    while at and (
        scores[at - 1] < score or (scores[at - 1] == score and ranks[items[at - 1]] > ranks[item])
    ):
        items[at], scores[at], reached[at] = items[at - 1], scores[at - 1], reached[at - 1]
        at -= 1
    items[at], scores[at], reached[at] = item, score, is_reached


@bare
def _before_rounding(score: float) -> float:
    """A value below all that round to this score."""
    return score - (1 + abs(score)) / PRECISION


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
    return _rank_user(args.content, user, n, oldest)


@kernel
def rank_user_filtered(
    args: Box[QueryArgs],
    user: int,
    n: int,
    oldest: float,
    keep_seen: bool,
    excluded: Ints,
    allowed: Mask,
    program: Floats,
    cells: Floats,
    cell_lists: Floats,
) -> int:
    """`rank_user` with an `ItemFilter`, in parts, as a tuple is slow to pass from Python."""
    pool, history, cache, lists_version, plain, best = args.content
    filters = ItemFilter(keep_seen, excluded, allowed, Conditions(program, cells, cell_lists))
    lists, shown, ranks, model, blend_total, _, scratch = plain
    inputs = Inputs(lists, shown, ranks, model, blend_total, filters, scratch)
    return _rank_user(QueryArgs(pool, history, cache, lists_version, inputs, best), user, n, oldest)


@inlined
def _rank_user(args: QueryArgs, user: int, n: int, oldest: float) -> int:
    pool, history, cache, lists_version, inputs, best = args
    lists, start = inputs.lists, pool.start[user]
    stop = start + pool.length[user]
    prefetch(pool.held, user)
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

    rows = rows[:size]
    for row in rows:
        prefetch(lists.start, int(row))
        prefetch(lists.size, int(row))
        if row >= len(lists.version) or (
            lists.version[row] != lists_version and lists.computed_at[row] < oldest
        ):
            return CACHE_MISS
    return _sum_and_cut_for(inputs, pool, user, rows, weights, n, best)


@inlined
def _sum_and_cut_for(
    inputs: Inputs, pool: Pool, user: int, rows: Ints, weights: Floats, n: int, best: TopN
) -> int:
    """`sum_and_cut` for a stored user.

    What they have seen without rating it lies after their ratings, among the tombstones.
    """
    start, sums = pool.start[user], inputs.scratch.sums
    stop, end = start + pool.length[user], start + pool.held[user]
    if inputs.filters.keep_seen:
        stop = end = start
    for at in range(stop, end):
        if pool.kinds[at] != UNRATE:
            sums[pool.ids[at]] = np.nan
    size = sum_and_cut(inputs, rows, weights, pool.ids[start:stop], n, best)
    for at in range(stop, end):
        sums[pool.ids[at]] = UNREACHED
    return size


@bare
def rank_users(
    inputs: Inputs,
    pool: Pool,
    users: Ints,
    histories: HistoryWeights,
    n: int,
    found: TopN,
    sizes: Ints,
) -> None:
    """Fill a row of `found` and `sizes` for each user who has lists, which must be cached."""
    for k in range(len(users)):
        first, stop = histories.offsets[k], histories.offsets[k + 1]
        if stop > first:
            rows, weights = histories.rows[first:stop], histories.weights[first:stop]
            best = TopN(found.items[k], found.scores[k], found.reached[k])
            sizes[k] = _sum_and_cut_for(inputs, pool, users[k], rows, weights, n, best)
