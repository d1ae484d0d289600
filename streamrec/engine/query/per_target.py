"""A list by user whose selectors choose other neighbours for each item, as `predict` does."""

import numpy as np

from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import Evidence, NeighborView, PairLists
from streamrec.engine.store import Store
from streamrec.jit.arrays import offsets_of
from streamrec.plugin import Cells, Mask


def walk_per_target(store: Store, stages: Stages, user: int, eligible: Mask) -> NeighborView:
    """Each eligible item's neighbours, selected among the user's candidates who rated it."""
    users = store.ratings.users

    def select(scored: PairLists) -> NeighborView:
        offsets, stored = users.positions(scored.column("ids"))
        pairs, items = np.arange(len(scored)).repeat(np.diff(offsets)), users.pool.ids[stored]
        wanted = np.flatnonzero(eligible[items])
        order = wanted[np.argsort(items[wanted], kind="stable")]
        targets, sizes = np.unique(items[order], return_counts=True)
        rows = np.full(len(targets), user, np.int32)
        lists = scored.take(pairs[order], rows, offsets_of(sizes), stored=stored[order])
        kept = stages.select(lists, targets)
        answered = kept.sizes > 0
        group = np.arange(answered.sum()).repeat(kept.sizes[answered])
        return NeighborView(
            scored.side,
            scored.data,
            "user",
            (stages.evidence(kept), None, {}),
            Cells(rows[answered], targets[answered]),
            Evidence(group, users.pool, kept.column("stored")),
        )

    (neighbors,) = store.map(stages, np.array([user], np.int32), select)
    return neighbors
