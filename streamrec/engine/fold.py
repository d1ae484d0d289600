"""Kernels that store a change in both directions of the ratings."""

import numpy as np

from streamrec.engine.arrays import kernel, unsigned
from streamrec.engine.change import Change, Delta, blank, trimmed
from streamrec.engine.profiles import Pool
from streamrec.plugin import Ints

STAYS, LEAVES = np.int32(-1), np.int32(0)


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
def item_lengths(pool: Pool, items: Ints, offsets: Ints, order: Ints, delta: Delta) -> Ints:
    """The room that each item needs for the delta, which is grouped by item."""
    lengths = np.empty(len(items), np.int64)
    for g in range(len(items)):
        lengths[g] = pool.length[items[g]]
        for row in order[offsets[g] : offsets[g + 1]]:
            lengths[g] += 1 if delta.added[row] else -1
    return lengths


@kernel
def _mark_leavers(delta: Delta, rows: Ints, marks: Ints, mark: np.int32) -> int:
    leavers = 0
    for row in rows:
        if not delta.added[row]:
            marks[delta.users[row]] = mark
            leavers += 1
    return leavers


@kernel
def store_items(
    pool: Pool, items: Ints, offsets: Ints, order: Ints, delta: Delta, marks: Ints
) -> None:
    """A new rater is appended; an item's list is scanned only if some rater leaves it."""
    for g in range(len(items)):
        item, rows = items[g], order[offsets[g] : offsets[g + 1]]
        start = pool.start[item]
        end = start + pool.length[item]
        leavers = _mark_leavers(delta, rows, marks, LEAVES)
        if leavers:
            at = end - 1
            while leavers:
                if marks[unsigned(pool.ids[unsigned(at)])] != STAYS:
                    end, leavers = end - 1, leavers - 1
                    pool.ids[at], pool.values[at] = pool.ids[end], pool.values[end]
                    pool.times[at], pool.kinds[at] = pool.times[end], pool.kinds[end]
                at -= 1
            _mark_leavers(delta, rows, marks, STAYS)
        for row in rows:
            if delta.added[row]:
                pool.ids[end], pool.values[end] = delta.users[row], delta.values[row]
                pool.times[end], pool.kinds[end] = delta.times[row], delta.kinds[row]
                end += 1
        pool.length[item] = pool.held[item] = end - start


def item_change(pool: Pool, items: Ints, offsets: Ints, order: Ints, delta: Delta) -> Change:
    """The change as the items see it, once `store_items` has run."""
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
