"""Reorders the best items, so that near twins do not crowd a list."""

from typing import NamedTuple

import numpy as np

from streamrec.engine.neighbors.select import Stages
from streamrec.engine.store import Store
from streamrec.jit.arrays import as_numbers, offsets_of
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.topk import round_one, rounded
from streamrec.plugin import Floats, Ints

POOL = 200
"""How many of the best items compete. It is fixed, so that pages agree with each other."""


class Filed(NamedTuple):
    """The k-th item is in the categories `codes[offsets[k]:offsets[k + 1]]`."""

    offsets: Ints
    codes: Ints


def diversify(
    store: Store,
    stages: Stages,
    items: Ints,
    scores: Floats,
    diversity: float,
    n: int,
    max_age: float,
) -> tuple[Ints, Floats]:
    """Greedily take the best, each losing that share of its score × its likeness to any taken.

    Likeness runs from 0 to 1, and is the greater of two items' similarity as a share of the
    nearest neighbour's, and the Jaccard index of their categories. Items beyond the pool count as
    twins. Returns the first n places, and their lowered scores.
    """
    pool, ratings = as_numbers(items[:POOL]), store.ratings
    lists, places = store.lists(stages, pool, max_age), np.zeros(len(ratings.items), np.int16)
    places[pool] = np.arange(1, len(pool) + 1)
    assert lists.index is not None
    columns = lists.shared["ids"], lists.shared["similarity"]
    alike = _by_ratings(lists.offsets, lists.index, *columns, places)

    records, codes = ratings.catalogs["item"].records, dict[str, int]()
    named = [record.categories if record else () for record in map(records.get, pool.tolist())]
    coded = [codes.setdefault(name, len(codes)) for names in named for name in names]
    filed = Filed(offsets_of(np.fromiter(map(len, named), np.int64)), np.array(coded, np.int64))

    ranks, losses = ratings.items.vocabulary.ranks[items], diversity * np.abs(scores)
    lowered = rounded(scores - losses)
    _take_greedily(scores, losses, ranks, alike, filed, min(n, len(pool)), lowered)
    order = np.lexsort((ranks, -lowered))[:n]
    return order, lowered[order]


@kernel
def _by_ratings(
    offsets: Ints, positions: Ints, ids: Ints, similarity: Floats, places: Ints
) -> Floats:
    """Each item's likeness to each, as its own list says. Places count from 1; 0 is any other."""
    alike = np.zeros((len(offsets), len(offsets)))
    for row in range(1, len(offsets)):
        nearest = 0.0
        for at in positions[offsets[row - 1] : offsets[row]]:
            value = similarity[unsigned(at)]
            alike[row, unsigned(places[unsigned(ids[unsigned(at)])])] = value
            nearest = max(nearest, value)
        for other in range(len(offsets)):
            alike[row, other] = alike[row, other] / nearest if alike[row, other] > 0 else 0.0
    return alike


@kernel
def _take_greedily(
    scores: Floats,
    losses: Floats,
    ranks: Ints,
    alike: Floats,
    filed: Filed,
    n: int,
    lowered: Floats,
) -> None:
    """Write the scores at which n items are taken into `lowered`."""
    size, (offsets, codes) = len(alike) - 1, filed
    closest, is_taken, filer = np.zeros(size), np.zeros(size, np.bool_), np.full(len(codes), -1)
    for _ in range(n):
        best, highest = 0, -np.inf
        for k in range(size):
            value = round_one(scores[k] - losses[k] * closest[k])
            if not is_taken[k] and (
                value > highest or (value == highest and ranks[k] < ranks[best])
            ):
                best, highest = k, value
        lowered[best], is_taken[best] = highest, True
        for at in range(offsets[best], offsets[best + 1]):
            filer[codes[at]] = best
        for k in range(size):
            shared = 0
            for at in range(offsets[k], offsets[k + 1]):
                shared += filer[codes[at]] == best
            either = offsets[k + 1] - offsets[k] + offsets[best + 1] - offsets[best] - shared
            by_ratings = max(alike[k + 1, best + 1], alike[best + 1, k + 1])
            closest[k] = max(closest[k], by_ratings, shared / max(either, 1))
