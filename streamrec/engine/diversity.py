"""Reorders the best items, so that near twins do not crowd a list."""

import numpy as np

from streamrec.engine import ranking
from streamrec.engine.arrays import as_numbers
from streamrec.engine.stages import Stages
from streamrec.engine.store import Store
from streamrec.plugin import Floats, Ints

POOL = 200
"""How many of the best items compete. It is fixed, so that pages agree with each other."""


def likeness(store: Store, stages: Stages, items: Ints, max_age: float) -> Floats:
    """From 0 to 1 for each two items: the greater of what ratings and categories say.

    That is their similarity as a share of the nearest neighbour's, and the Jaccard index of their
    categories.
    """
    lists = store.lists(stages, as_numbers(items), max_age)
    place = np.full(len(store.ratings.items), -1)
    place[items] = np.arange(len(items))
    similarity, columns = np.maximum(lists.similarity, 0), place[lists.column("ids")]
    nearest = np.zeros(len(items))
    np.maximum.at(nearest, lists.group, similarity)
    inside = (columns >= 0) & (similarity > 0)
    rows, alike = lists.group[inside], np.zeros((len(items), len(items)))
    alike[rows, columns[inside]] = similarity[inside] / nearest[rows]

    records, codes = store.ratings.catalogs["item"].records, dict[str, int]()
    filed = [
        (row, codes.setdefault(name, len(codes)))
        for row, item in enumerate(items.tolist())
        for name in (records[item].categories if item in records else ())
    ]
    member = np.zeros((len(items), len(codes)))
    member[[row for row, _ in filed], [code for _, code in filed]] = 1
    shared, sizes = member @ member.T, member.sum(axis=1)
    jaccard = shared / np.maximum(sizes[:, None] + sizes - shared, 1)
    greatest: Floats = np.max([alike, alike.T, jaccard], axis=0)
    return greatest


def diversify(
    scores: Floats, alike: Floats, ranks: Ints, diversity: float, n: int
) -> tuple[Ints, Floats]:
    """Greedily take the best, each losing that share of its score × its likeness to any taken.

    Returns the first n places, and their lowered scores. Items beyond `alike` count as twins.
    """
    losses, size = diversity * np.abs(scores), len(alike)
    closest, lowered = np.zeros(size), ranking.rounded(scores - losses)
    waiting = np.argsort(ranks[:size])
    for _ in range(min(n, size)):
        values = ranking.rounded(scores[waiting] - losses[waiting] * closest[waiting])
        best = values.argmax()
        lowered[waiting[best]], closest = values[best], np.maximum(closest, alike[waiting[best]])
        waiting = np.delete(waiting, best)
    order = np.lexsort((ranks, -lowered))[:n]
    return order, lowered[order]
