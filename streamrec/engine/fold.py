"""Kernels that fold a batch of events into both directions of the ratings."""

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array, kernel, unsigned
from streamrec.engine.profiles import Pool
from streamrec.events import Kind
from streamrec.plugin import Floats, Ints, Mask

UNRATE, FORGET = int(Kind.UNRATE), int(Kind.FORGET)
STAYS, LEAVES = np.int32(-1), np.int32(0)


class Events(NamedTuple):
    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    dated: Mask


class Change(NamedTuple):
    """The whole lists of the owners that a batch changed, before and after it at once.

    An entry `was` a rating before, is one `now`, or both; an edit is two entries. A user's entries
    are in time order, followed by the unrate markers that remain, which have neither flag.
    """

    owners: Ints
    offsets: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    was: Mask
    now: Mask


class Delta(NamedTuple):
    """Only the ratings that came (`added`) or went."""

    users: Ints
    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    added: Mask


@kernel
def _blank(owners: int, size: int) -> Change:
    return Change(
        np.empty(owners, np.int32),
        np.zeros(owners + 1, np.int64),
        np.empty(size, np.int32),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        np.empty(size, np.uint8),
        np.empty(size, np.bool_),
        np.empty(size, np.bool_),
    )


@kernel
def _cut(change: Change, owners: int) -> Change:
    size = change.offsets[owners]
    return Change(
        change.owners[:owners],
        change.offsets[: owners + 1],
        change.ids[:size],
        change.values[:size],
        change.times[:size],
        change.kinds[:size],
        change.was[:size],
        change.now[:size],
    )


@kernel
def _decide(
    pool: Pool, user: int, events: Events, rows: Ints, holder: Ints, alive: Mask, times: Floats
) -> bool:
    """Play one user's events, and say whether anything changed.

    `alive` and `times` run over the stored entries and then the events. `holder` is scratch for
    the entry that holds each item.
    """
    start, held = pool.start[user], pool.held[user]
    first = 0
    for e in range(len(rows)):
        alive[held + e] = False
        if events.kinds[rows[e]] == FORGET:
            first = e + 1
    for k in range(held):
        alive[k], times[k] = first == 0, pool.times[unsigned(start + k)]
        if first == 0:
            holder[unsigned(pool.ids[unsigned(start + k)])] = k
    changed = first > 0 and held > 0
    for e in range(first, len(rows)):
        row = rows[e]
        item, time = events.items[row], events.times[row]
        rival = holder[item]
        if rival >= 0:
            if not events.dated[row]:
                time = max(time, times[rival])
            repeat = (
                rival < held
                and time == times[rival]
                and events.kinds[row] == pool.kinds[start + rival]
                and events.values[row] == pool.values[start + rival]
            )
            if repeat or time < times[rival]:
                continue
            alive[rival] = False
        holder[item], alive[held + e], times[held + e] = held + e, True, time
        changed = True
    for k in range(held):
        holder[unsigned(pool.ids[unsigned(start + k)])] = -1
    for e in range(first, len(rows)):
        holder[events.items[rows[e]]] = -1
    return changed


@kernel
def _winners(events: Events, rows: Ints, alive: Mask, times: Floats) -> tuple[Ints, int]:
    """The events that stay, and how many are ratings: those first, by time, then the markers."""
    winners, keys = np.empty(len(rows), np.int64), np.empty(len(rows))
    found, ratings, ordered = 0, 0, True
    for e in range(len(rows)):
        if alive[e]:
            marker = events.kinds[rows[e]] == UNRATE
            winners[found], keys[found] = e, np.inf if marker else times[e]
            ordered &= found == 0 or keys[found - 1] <= keys[found]
            ratings += not marker
            found += 1
    if ordered:
        return winners[:found], ratings
    return winners[np.argsort(keys[:found], kind="mergesort")], ratings


@kernel
def resolve(
    pool: Pool, users: Ints, offsets: Ints, order: Ints, events: Events, holder: Ints
) -> Change:
    """What the events, grouped by user, do to the users' lists. Nothing is stored yet."""
    size, longest = 0, 0
    for g in range(len(users)):
        entries = pool.held[users[g]] + offsets[g + 1] - offsets[g]
        size, longest = size + entries, max(longest, entries)
    change = _blank(len(users), size)
    _, _, ids, values, stamps, kinds, was, now = change
    alive, times = np.empty(longest, np.bool_), np.empty(longest)
    owners, at = 0, 0
    for g in range(len(users)):
        user, rows = users[g], order[offsets[g] : offsets[g + 1]]
        if not _decide(pool, user, events, rows, holder, alive, times):
            continue
        start, length, held = pool.start[user], pool.length[user], pool.held[user]
        winners, new_ratings = _winners(events, rows, alive[held:], times[held:])
        old, new = 0, 0
        while old < held or new < len(winners):
            to = unsigned(at)
            if new == len(winners):
                old_is_next = True
            elif new < new_ratings:
                old_is_next = old < length and times[old] <= times[held + winners[new]]
            else:
                old_is_next = old < held
            if old_is_next:
                source = unsigned(start + old)
                ids[to], values[to] = pool.ids[source], pool.values[source]
                stamps[to], kinds[to] = times[old], pool.kinds[source]
                was[to], now[to] = old < length, old < length and alive[old]
                at += old < length or alive[old]
                old += 1
            else:
                row = rows[winners[new]]
                ids[to], values[to] = events.items[row], events.values[row]
                stamps[to], kinds[to] = times[held + winners[new]], events.kinds[row]
                was[to], now[to] = False, new < new_ratings
                at += 1
                new += 1
        change.owners[owners], change.offsets[owners + 1] = user, at
        owners += 1
    return _cut(change, owners)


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
        np.empty(size, np.uint8),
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


@kernel
def item_change(pool: Pool, items: Ints, offsets: Ints, order: Ints, delta: Delta) -> Change:
    """The change as the items see it, once `store_items` has run."""
    size = len(order)
    for item in items:
        size += pool.length[item]
    change = _blank(len(items), size)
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
    return _cut(change, len(items))
