"""Walks out from a viewer's ratings to the items that they might be shown."""

import numpy as np

from streamrec.engine.arrays import kernel, unsigned
from streamrec.engine.neighbors import Evidence, NeighborView
from streamrec.engine.stages import Stages
from streamrec.engine.store import Store
from streamrec.engine.viewer import Viewer
from streamrec.plugin import Cells, Ints, Mask


def walk_items(
    store: Store, stages: Stages, viewer: Viewer, history: int, is_open: Mask, max_age: float
) -> NeighborView:
    """To the selected neighbours of the viewer's latest items."""
    stored = viewer.latest(history, store.ratings.items.vocabulary)
    lists = store.lists(stages, viewer.pool.ids[stored], max_age)
    assert lists.index is not None
    targets, group, pairs, runs = _reach(lists.offsets, lists.index, lists.shared["ids"], is_open)
    return NeighborView(
        lists.side,
        lists.data,
        "item",
        (lists.shared, pairs, {"ids": lists.rows.take(runs)}),
        Cells(np.full(len(targets), viewer.user), targets),
        Evidence(group, viewer.pool, stored, runs),
    )


def walk_users(store: Store, stages: Stages, user: int, is_open: Mask) -> NeighborView:
    """To all that the user's selected neighbours have rated."""
    # This list rests on the user's own ratings, which are always current, so it is never stale.
    users, lists = store.ratings.users, store.lists(stages, np.array([user], np.int32), 0.0)
    assert lists.index is not None
    offsets, positions = users.positions(lists.column("ids"))
    targets, group, stored, runs = _reach(offsets, positions, users.pool.ids, is_open)
    return NeighborView(
        lists.side,
        lists.data,
        "user",
        (lists.shared, lists.index.take(runs), {}),
        Cells(np.full(len(targets), user), targets),
        Evidence(group, users.pool, stored),
        lists,
    )


@kernel
def _reach(
    offsets: Ints, positions: Ints, items: Ints, is_open: Mask
) -> tuple[Ints, Ints, Ints, Ints]:
    """Follow runs of positions to open items.

    Returns the distinct items, and for each position that leads to one: the item's place among
    them, the position, and its run.
    """
    size = len(positions) + 1
    targets, places = np.empty(size, np.int32), np.zeros(len(is_open), np.int32)
    group, kept, runs = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    at = 0
    for run in range(len(offsets) - 1):
        for p in range(unsigned(offsets[run]), unsigned(offsets[run + 1])):
            kept[unsigned(at)], runs[unsigned(at)] = positions[p], run
            at += is_open[unsigned(items[unsigned(positions[p])])]
    found = 0
    for k in range(at):
        item = targets[unsigned(found)] = items[unsigned(kept[k])]
        place = places[unsigned(item)]
        found += place == 0
        place = places[unsigned(item)] = place if place else found
        group[k] = place - 1
    return targets[:found], group[:at], kept[:at], runs[:at]
