"""Neighbour lists, sorted and cut for people."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import PairLists
from streamrec.engine.statistics.rows import THREADED_BLOCKS
from streamrec.engine.store import Store
from streamrec.jit import topk
from streamrec.jit.arrays import offsets_of
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import Floats, Ints, Mask
from streamrec.threads import run_all


class Nearest(NamedTuple):
    """`sizes[k]` neighbours for `rows[k]`, the most similar first."""

    rows: Ints
    sizes: Ints
    ids: Ints
    similarities: Floats
    support: Ints


def nearest(lists: PairLists, n: int) -> Nearest:
    ids, similarities = lists.column("ids"), lists.column("similarity")
    ranks = lists.side.subjects.vocabulary.ranks
    offsets, best = topk.best(similarities, lists.offsets, n, ids, ranks)
    support = lists.column("support").take(best).astype(np.int32)
    return Nearest(lists.rows, np.diff(offsets), ids.take(best), similarities.take(best), support)


def nearest_of_many(
    store: Store, stages: Stages, rows: Ints, n: int, allowed: Mask | None = None
) -> Nearest:
    """Lists for known `rows`, which may repeat. Each is cut at once, so memory follows n."""
    order = np.argsort(rows, kind="stable")
    rising = rows[order]
    distinct = rising[np.diff(rising, prepend=-1) > 0]
    blocks = store.select(stages, distinct, partial(nearest, n=n), allowed) if len(rows) else []
    size_of = np.zeros(rows.max(initial=-1) + 1, np.int64)
    for block in blocks:
        size_of[block.rows] = block.sizes
    offsets = offsets_of(size_of[rows])
    columns = (np.empty(offsets[-1], dtype) for dtype in (np.int32, np.float64, np.int64))
    found, starts = Nearest(rows, size_of[rows], *columns), offsets[order]
    run_all(lambda block: _deal(block, rising, starts, found), blocks, THREADED_BLOCKS)
    return found


@kernel
def _deal(block: Nearest, rows: Ints, starts: Ints, found: Nearest) -> None:
    """Copy each of the block's lists to the start of every equal one of the rising `rows`."""
    begin = 0
    for r in range(len(block.rows)):
        row = block.rows[r]
        for start in starts[np.searchsorted(rows, row) : np.searchsorted(rows, row, side="right")]:
            for k in range(block.sizes[r]):
                at, to = unsigned(begin + k), unsigned(start + k)
                found.ids[to], found.support[to] = block.ids[at], block.support[at]
                found.similarities[to] = block.similarities[at]
        begin += block.sizes[r]
