"""Walks from a user's history through neighbour lists, to the pairs that a combiner scores."""

import numpy as np

from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import Evidence, NeighborView
from streamrec.engine.query.per_target import walk_per_target
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.store import Store
from streamrec.errors import QueryError
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import Cells, Ints, Mask


def walk(
    store: Store, pipeline: Pipeline, history: UserHistory, eligible: Mask, max_age: float
) -> NeighborView | None:
    """The neighbours that speak for the eligible items; None for a user without ratings."""
    if not len(history.items):
        return None
    stages = pipeline.stages(store.data.scale)
    if stages.usage.by == "item":
        return walk_items(store, stages, history, pipeline.history, eligible, max_age)
    if history.user < 0:
        raise QueryError("a guest has no neighbouring users; use a pipeline by item, or a model")
    if stages.per_target:
        return walk_per_target(store, stages, history.user, eligible)
    return walk_users(store, stages, history.user, eligible)


def walk_items(
    store: Store, stages: Stages, history: UserHistory, limit: int, eligible: Mask, max_age: float
) -> NeighborView:
    """Go to the selected neighbours of the user's latest items."""
    stored = history.latest(limit, store.ratings.items.vocabulary)
    lists = store.lists(stages, history.pool.ids[stored], max_age)
    assert lists.index is not None
    targets, group, pairs, runs = _reach(lists.offsets, lists.index, lists.shared["ids"], eligible)
    return NeighborView(
        lists.side,
        lists.data,
        "item",
        (lists.shared, pairs, {"ids": lists.rows.take(runs)}),
        Cells(np.full(len(targets), history.user), targets),
        Evidence(group, history.pool, stored, runs),
    )


def walk_users(store: Store, stages: Stages, user: int, eligible: Mask) -> NeighborView:
    """Go to all that the user's selected neighbours have rated."""
    # This list rests on the user's own ratings, which are always current, so it is never stale.
    users, lists = store.ratings.users, store.lists(stages, np.array([user], np.int32), 0.0)
    assert lists.index is not None
    offsets, positions = users.positions(lists.column("ids"))
    targets, group, stored, runs = _reach(offsets, positions, users.pool.ids, eligible)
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
    offsets: Ints, positions: Ints, items: Ints, eligible: Mask
) -> tuple[Ints, Ints, Ints, Ints]:
    """Follow CSR rows to eligible items. Row k is `items[positions[offsets[k]:offsets[k + 1]]]`.

    Returns the distinct items, and for each position that leads to one: the item's index among
    them, the position, and its row.
    """
    size = len(positions) + 1
    targets, places = np.empty(size, np.int32), np.zeros(len(eligible), np.int32)
    group, kept, runs = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    at = 0
    for run in range(len(offsets) - 1):
        for p in range(unsigned(offsets[run]), unsigned(offsets[run + 1])):
            kept[unsigned(at)], runs[unsigned(at)] = positions[p], run
            at += eligible[unsigned(items[unsigned(positions[p])])]
    found = 0
    for k in range(at):
        item = targets[unsigned(found)] = items[unsigned(kept[k])]
        place = places[unsigned(item)]
        found += place == 0
        place = places[unsigned(item)] = place if place else found
        group[k] = place - 1
    return targets[:found], group[:at], kept[:at], runs[:at]
