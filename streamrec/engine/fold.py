"""Kernels that store a change in both directions of the ratings."""

import numpy as np

from streamrec.engine.arrays import group, kernel, unsigned
from streamrec.engine.change import Change, Delta, blank, trimmed
from streamrec.engine.profiles import Pool, Profiles
from streamrec.plugin import Ints


@kernel
def summarize(change: Change) -> tuple[Ints, Delta]:
    """How many entries each user will hold, and the ratings that came or went."""
    size = 0
    for k in range(len(change.ids)):
        size += change.was[k] != change.now[k]
    delta = Delta(
        np.empty(size, np.int32),
        np.empty(size, np.int32),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        np.empty(size, np.uint16),
        np.empty(size, np.bool_),
    )
    needed, at = np.empty(len(change.owners), np.int64), 0
    for g in range(len(change.owners)):
        needed[g] = change.offsets[g + 1] - change.offsets[g]
        for position in range(change.offsets[g], change.offsets[g + 1]):
            k = unsigned(position)
            if change.was[k] != change.now[k]:
                delta.users[at], delta.items[at] = change.owners[g], change.ids[k]
                delta.values[at], delta.times[at] = change.values[k], change.times[k]
                delta.kinds[at], delta.added[at] = change.kinds[k], change.now[k]
                needed[g] -= change.was[k]
                at += 1
    return needed, delta


@kernel
def store_users(pool: Pool, change: Change) -> None:
    for g in range(len(change.owners)):
        user = change.owners[g]
        start = at = pool.start[user]
        length, step, previous = 0, -1, -1.0
        for position in range(change.offsets[g], change.offsets[g + 1]):
            k, to = unsigned(position), unsigned(at)
            if change.now[k] or not change.was[k]:
                step += change.times[k] != previous
                previous = change.times[k]
                pool.ids[to], pool.values[to] = change.ids[k], change.values[k]
                pool.times[to], pool.kinds[to], pool.steps[to] = previous, change.kinds[k], step
                length += change.now[k]
                at += 1
        pool.length[user], pool.held[user] = length, at - start


@kernel
def item_lengths(pool: Pool, delta: Delta, scratch: Ints) -> tuple[Ints, Ints]:
    """The items that the delta touches, and how many raters each will have."""
    most = min(len(delta.items), len(scratch))
    items, lengths, found = np.empty(most, np.int32), np.empty(most, np.int64), 0
    for row in range(len(delta.items)):
        item = unsigned(delta.items[row])
        if scratch[item] < 0:
            items[found], lengths[found], scratch[item] = item, pool.length[item], found
            found += 1
        lengths[unsigned(scratch[item])] += 2 * delta.added[row] - 1
    for k in range(found):
        scratch[items[k]] = -1
    return items[:found], lengths[:found]


@kernel
def remove_raters(pool: Pool, by_item: tuple[Ints, Ints, Ints], users: Ints, marks: Ints) -> None:
    """Take these users out of their items' lists, with one scan of each list."""
    items, offsets, order = by_item
    for g in range(len(items)):
        for k in range(offsets[g], offsets[g + 1]):
            marks[users[order[k]]] = 0
        end = at = pool.start[items[g]] + pool.length[items[g]]
        pool.length[items[g]] -= offsets[g + 1] - offsets[g]
        new_end = pool.start[items[g]] + pool.length[items[g]]
        while end > new_end:
            at -= 1
            user = unsigned(pool.ids[unsigned(at)])
            if marks[user] == 0:
                marks[user], end = -1, end - 1
                pool.ids[at], pool.values[at] = pool.ids[end], pool.values[end]
                pool.times[at], pool.kinds[at] = pool.times[end], pool.kinds[end]
        pool.held[items[g]] = pool.length[items[g]]


@kernel
def append_raters(pool: Pool, delta: Delta) -> None:
    for row in range(len(delta.items)):
        if delta.added[row]:
            item = unsigned(delta.items[row])
            to = unsigned(pool.start[item] + pool.length[item])
            pool.ids[to], pool.values[to] = delta.users[row], delta.values[row]
            pool.times[to], pool.kinds[to] = delta.times[row], delta.kinds[row]
            pool.length[item] = pool.held[item] = pool.length[item] + 1


def item_change(profiles: Profiles, delta: Delta) -> Change:
    """The change as the items see it, once the delta is stored."""
    pool, (items, offsets, order) = profiles.pool, group(delta.items, profiles.scratch)
    change = blank(len(items), int(pool.length[items].sum()) + len(order))
    _list_raters(pool, items, offsets, order, delta, change)
    return trimmed(change, len(items))


@kernel
def _list_raters(
    pool: Pool, items: Ints, offsets: Ints, order: Ints, delta: Delta, change: Change
) -> None:
    _, _, ids, values, times, kinds, was, now = change
    at = 0
    for g in range(len(items)):
        start = pool.start[items[g]]
        for k in range(start, start + pool.length[items[g]]):
            ids[at], values[at] = pool.ids[k], pool.values[k]
            times[at], kinds[at] = pool.times[k], pool.kinds[k]
            was[at], now[at] = True, True
            at += 1
        newest = at
        for row in order[offsets[g] : offsets[g + 1]]:
            if delta.added[row]:
                newest -= 1
                was[newest] = False
            else:
                ids[at], values[at] = delta.users[row], delta.values[row]
                times[at], kinds[at] = delta.times[row], delta.kinds[row]
                was[at], now[at] = True, False
                at += 1
        change.owners[g], change.offsets[g + 1] = items[g], at
