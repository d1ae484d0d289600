"""Which interactions are kept, and which of those stand. `InteractionStore` calls these kernels.

A user's rows are sorted by item and then by time. A group is the rows of one user and item. It may
begin with the tombstone of their latest `unrate`, which keeps out what arrives late. Every rule
here depends on the set of a group's events alone, except between an `unrate` and an interaction of
the very same time: there the later entry wins.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.details import (
    PURCHASE,
    RATED,
    REFUND,
    TOMBSTONE,
    UNTYPED,
    Tables,
)
from streamrec.engine.ratings.pool import IMPLICIT, Pool
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import move, prefetch, unsigned
from streamrec.jit.sort import Groups, sort_by
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

ROW = np.dtype([("item", "i4"), ("order", "i4"), ("detail", "i4"), ("time", "f8")])
"""A stored interaction, in 20 bytes. An impression's `order` holds its recommendation."""
VOID, REFUNDING, REFUNDED, STANDS = range(4)
"""A row's state. Void is a tombstone, or untyped behaviour that a typed row of its time repeats."""
AHEAD = 16


class UserRows(NamedTuple):
    """Whole groups, sorted by user, with each row's user beside it."""

    users: Ints
    rows: Array

    def take(self, chosen: Mask) -> "UserRows":
        return UserRows(self.users[chosen], self.rows.compress(chosen))


class Arrivals(NamedTuple):
    """A batch's events. A rating or like is among them only to date a later undated `unrate`."""

    items: Ints
    orders: Ints
    details: Ints
    times: Floats
    """Those of undated events are raised to the time that they are stored with."""
    dated: Mask


class MergeScratch(NamedTuple):
    rows: Array
    """One group, unsorted."""
    event_keys: Floats
    event_picks: Ints
    keys: Floats
    picks: Ints
    tie_keys: Floats
    tie_picks: Ints
    counts: Ints
    """By type. Zero between groups."""
    statements: Ints
    """By item, where the user's statement is in their row of the pool; -1 between users."""


class Merged(NamedTuple):
    """The users' new rows, and the groups that changed, as they were and as they are."""

    rows: Array
    offsets: Ints
    before: UserRows
    after: UserRows


@bare
def merge(
    stored: Array,
    bounds: Ints,
    by_user: Groups,
    arrivals: Arrivals,
    context: tuple[Tables, Pool, int],
    scratch: MergeScratch,
    merged: Merged,
) -> tuple[int, int]:
    """Merge each user's events into their rows `stored[bounds[g]:bounds[g + 1]]`.

    `context` is the details, the users' ratings, and how many of a type a group may hold.
    Returns the sizes of `merged.before` and `merged.after`.
    """
    (users, offsets, order), (tables, pool, limit), out = by_user, context, merged.rows
    keys, picks, to, was, now = scratch.event_keys, scratch.event_picks, 0, 0, 0
    for g in range(len(users)):
        size, read, end = offsets[g + 1] - offsets[g], bounds[g], bounds[g + 1]
        needs_statements = False
        for e in range(size):
            ahead = order[unsigned(min(offsets[g] + e + AHEAD, len(order) - 1))]
            prefetch(arrivals.items, ahead)
            prefetch(arrivals.times, ahead)
            picks[e] = event = order[unsigned(offsets[g] + e)]
            keys[e] = arrivals.items[event]
            if not arrivals.dated[event]:
                needs_statements |= tables.types[arrivals.details[event]] == TOMBSTONE
        if needs_statements:
            _mark_statements(pool, users[g], scratch.statements, True)
        first = sort_by(keys, picks, size)
        last = first + size
        while first < last:
            item, stop = arrivals.items[picks[first]], first + 1
            while stop < last and keys[stop] == keys[first]:
                stop += 1
            begin = _first_from(stored, read, end, item)
            move(stored, read, out, to, begin - read)
            to, read = to + begin - read, _first_from(stored, begin, end, item + 1)
            place = scratch.statements[item] if needs_statements else -1
            stated = pool.times[pool.start[users[g]] + place] if place >= 0 else -np.inf
            old = stored[begin:read]
            found = _gather(old, arrivals, picks[first:stop], stated, tables, scratch.rows)
            if found == 1:
                move(scratch.rows, 0, out, to, 1)
            else:
                found = _sort_and_cut(found, tables, limit, scratch, out[to:])
            if not _are_equal(old, out[to : to + found]):
                was = _note(merged.before, was, users[g], old)
                now = _note(merged.after, now, users[g], out[to : to + found])
            to, first = to + found, stop
        move(stored, read, out, to, end - read)
        merged.offsets[g + 1] = to = to + end - read
        if needs_statements:
            _mark_statements(pool, users[g], scratch.statements, False)
    return was, now


@bare
def _mark_statements(pool: Pool, user: int, places: Ints, marking: bool) -> None:
    for place in range(pool.held[user]):
        if pool.kinds[pool.start[user] + place] < IMPLICIT:
            places[pool.ids[pool.start[user] + place]] = place if marking else -1


@bare
def _first_from(rows: Array, low: int, high: int, item: int) -> int:
    """The first of the rows `low:high` whose item is not below this one."""
    while low < high:
        middle = (low + high) >> 1
        if rows[middle]["item"] < item:
            low = middle + 1
        else:
            high = middle
    return low


@bare
def _gather(
    old: Array, arrivals: Arrivals, events: Ints, stated: float, tables: Tables, rows: Array
) -> int:
    """Put into `rows` all of a group that its latest tombstone leaves, and return how many.

    `stated` is the time of the stored rating, which an undated `unrate` must not be older than.
    """
    times, erased, eraser, latest, found = arrivals.times, -np.inf, -1, stated, 0
    if len(old):
        latest = max(latest, old[-1]["time"])
        erased = old[0]["time"] if tables.types[old[0]["detail"]] == TOMBSTONE else erased
    for e in range(len(events)):
        event = unsigned(events[e])
        is_tombstone = tables.types[arrivals.details[event]] == TOMBSTONE
        if not arrivals.dated[event]:
            times[event] = max(times[event], latest if is_tombstone else erased)
        latest = max(latest, times[event])
        if is_tombstone and times[event] >= erased:
            erased, eraser = times[event], e
    if eraser >= 0:
        found = _write(rows, found, arrivals, events[eraser])
    for k in range(len(old)):
        if eraser < 0 or old[k]["time"] > erased:
            move(old, k, rows, found, 1)
            found += 1
    for e in range(len(events)):
        kind, time = tables.types[arrivals.details[events[e]]], times[events[e]]
        is_later = time > erased or (time == erased and e > eraser)
        if is_later and kind != TOMBSTONE and kind != RATED:
            found = _write(rows, found, arrivals, events[e])
    return found


@bare
def _write(rows: Array, at: int, arrivals: Arrivals, event: int) -> int:
    row = rows[at]
    row["item"], row["order"] = arrivals.items[event], arrivals.orders[event]
    row["detail"], row["time"] = arrivals.details[event], arrivals.times[event]
    return at + 1


@bare
def _sort_and_cut(size: int, tables: Tables, limit: int, scratch: MergeScratch, out: Array) -> int:
    """Write the group in `scratch.rows` to `out`: sorted, each once, and within the limit."""
    rows, keys, picks, found = scratch.rows, scratch.keys, scratch.picks, 0
    for k in range(size):
        keys[k], picks[k] = rows[k]["time"], k
    first = sort_by(keys, picks, size)
    last = first + size
    while first < last:
        stop = first + 1
        while stop < last and keys[stop] == keys[first]:
            stop += 1
        if stop - first > 1:
            _sort_ties(picks[first:stop], tables, scratch)
        for k in range(first, stop):
            row = rows[picks[k]]
            if k > first and _is_repeat(tables, row, out[found - 1]):
                out[found - 1]["detail"] = _greater(tables, row["detail"], out[found - 1]["detail"])
            else:
                move(rows, picks[k], out, found, 1)
                found += 1
        first = stop
    return _keep_latest(out[:found], tables, limit, scratch.counts) if found > limit else found


@bare
def _sort_ties(picks: Ints, tables: Tables, scratch: MergeScratch) -> None:
    """Order rows of one time: the tombstone first, then by the hashes of order id and type."""
    for k in range(len(picks)):
        row = scratch.rows[picks[k]]
        kind = tables.types[row["detail"]]
        key = tables.label_hashes[row["order"]] * 2**20 + tables.type_hashes[kind] % 2**20
        scratch.tie_keys[k], scratch.tie_picks[k] = -1 if kind == TOMBSTONE else key, picks[k]
    first = sort_by(scratch.tie_keys, scratch.tie_picks, len(picks))
    move(scratch.tie_picks, first, picks, 0, len(picks))


@bare
def _is_repeat(tables: Tables, row: np.void, other: np.void) -> bool:
    same_type = tables.types[row["detail"]] == tables.types[other["detail"]]
    return bool(same_type and row["order"] == other["order"])


@bare
def _greater(tables: Tables, a: int, b: int) -> int:
    """Of two details of one interaction, the one that stays whichever came first."""
    hashes, recommendations = tables.label_hashes, tables.recommendations
    own = tables.strengths[a], tables.values[a], hashes[recommendations[a]]
    other = tables.strengths[b], tables.values[b], hashes[recommendations[b]]
    return a if own > other else b


@bare
def _keep_latest(rows: Array, tables: Tables, limit: int, counts: Ints) -> int:
    """Drop all but the last `limit` rows of each type, and return how many are left."""
    found = 0
    for k in range(len(rows)):
        counts[tables.types[rows[k]["detail"]]] += 1
    for k in range(len(rows)):
        kind = tables.types[rows[k]["detail"]]
        counts[kind] -= 1
        if counts[kind] < limit:
            move(rows, k, rows, found, 1)
            found += 1
    return found


@bare
def _are_equal(old: Array, new: Array) -> bool:
    if len(old) != len(new):
        return False
    for k in range(len(old)):
        a, b = old[k], new[k]
        if a["time"] != b["time"] or a["detail"] != b["detail"] or a["order"] != b["order"]:
            return False
    return True


@bare
def _note(noted: UserRows, at: int, user: int, rows: Array) -> int:
    move(rows, 0, noted.rows, at, len(rows))
    for k in range(len(rows)):
        noted.users[unsigned(at + k)] = user
    return at + len(rows)


@bare
def group_end(stored: UserRows, first: int) -> int:
    """Where the group that begins at `first` stops."""
    users, rows, stop = stored.users, stored.rows, first + 1
    item = rows[first]["item"]
    while stop < len(rows) and rows[stop]["item"] == item and users[stop] == users[first]:
        stop += 1
    return stop


@bare
def judge(rows: Array, types: Ints, states: Array) -> None:
    """Fill in the state of each row of one group. `types` is by detail."""
    is_plain = True
    for k in range(len(rows)):
        kind = types[rows[k]["detail"]]
        states[k] = VOID if kind == TOMBSTONE else REFUNDING if kind == REFUND else STANDS
        is_plain &= kind != REFUND and kind != UNTYPED
    if is_plain:
        return
    for k in range(len(rows)):
        if states[k] == REFUNDING and rows[k]["order"]:
            for j in range(len(rows)):
                if rows[j]["order"] == rows[k]["order"] and types[rows[j]["detail"]] == PURCHASE:
                    states[j] = REFUNDED
    # Going back a time at a time, each refund without an order takes the first purchase it meets.
    stop, waiting = len(rows), 0
    while stop:
        first, is_typed = stop, False
        while first and rows[first - 1]["time"] == rows[stop - 1]["time"]:
            first -= 1
            is_typed |= states[first] != VOID and types[rows[first]["detail"]] != UNTYPED
            waiting += 1 if states[first] == REFUNDING and not rows[first]["order"] else 0
        for k in range(stop - 1, first - 1, -1):
            kind = types[rows[k]["detail"]]
            if kind == UNTYPED and is_typed:
                states[k] = VOID
            elif kind == PURCHASE and waiting and states[k] == STANDS:
                states[k], waiting = REFUNDED, waiting - 1
        stop = first


@bare
def judge_all(stored: UserRows, types: Ints, states: Array) -> None:
    first = 0
    while first < len(states):
        stop = group_end(stored, first)
        judge(stored.rows[first:stop], types, states[first:stop])
        first = stop
