"""Neighbour lists, sorted and cut for people."""

from typing import NamedTuple

import numpy as np

from streamrec.engine import ranking
from streamrec.engine.arrays import offsets_of, ranges
from streamrec.engine.pairs import PairLists
from streamrec.engine.stages import Stages
from streamrec.engine.store import Store
from streamrec.plugin import Floats, Ints, Mask


class Nearest(NamedTuple):
    """`sizes[k]` neighbours for `rows[k]`, the most similar first."""

    rows: Ints
    sizes: Ints
    ids: Ints
    similarities: Floats
    support: Floats


def nearest(lists: PairLists, n: int) -> Nearest:
    ids, similarities = lists.column("ids"), lists.column("similarity")
    ranks = lists.side.subjects.vocabulary.ranks
    offsets, best = ranking.best(similarities, lists.offsets, n, ids, ranks)
    support = lists.column("support")
    return Nearest(lists.rows, np.diff(offsets), ids[best], similarities[best], support[best])


def nearest_of_many(
    store: Store, stages: Stages, rows: Ints, n: int, allowed: Mask | None = None
) -> Nearest:
    """Lists for known `rows`, which may repeat. Each is cut at once, so memory follows n."""
    if not len(rows):
        return Nearest(rows, rows, rows, np.empty(0), np.empty(0))

    def cut(scored: PairLists) -> Nearest:
        return nearest(stages.select(store.showable(scored, allowed)), n)

    blocks = store.map(stages, np.unique(rows), cut)
    done = Nearest(*map(np.concatenate, zip(*blocks, strict=True)))
    order = np.argsort(done.rows)
    places = order[done.rows[order].searchsorted(rows)]
    _, at = ranges(offsets_of(done.sizes)[places], done.sizes[places])
    return Nearest(rows, done.sizes[places], done.ids[at], done.similarities[at], done.support[at])
