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
from streamrec.jit.compile import bare, inlined
from streamrec.jit.intrinsics import move, prefetch, unsigned
from streamrec.jit.sort import Groups, sort_by
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

ROW = np.dtype([("item", "i4"), ("order", "i4"), ("detail", "i4"), ("time", "f8")])
"""A stored interaction, in 20 bytes. An impression's `order` holds its recommendation."""
VOID, REFUNDING, REFUNDED, STANDS = range(4)
"""A row's state. A tombstone is void."""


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

    Within a user, `by_user` lists the events by item, and then in the order of the log.
    `context` is the details, the users' ratings, and how many of a type a group may hold.
    Returns the sizes of `merged.before` and `merged.after`.
    """
    (users, offsets, order), (tables, pool, limit), out = by_user, context, merged.rows
    items, to, was, now = arrivals.items, 0, 0, 0
    for g in range(len(users)):
        first, last, read, end = offsets[g], offsets[g + 1], bounds[g], bounds[g + 1]
        needs_statements = False
        for e in range(first, last):
            event = unsigned(order[unsigned(e)])
            prefetch(items, event)
            prefetch(arrivals.times, event)
            prefetch(arrivals.orders, event)
            is_tombstone = tables.types[arrivals.details[event]] == TOMBSTONE
            needs_statements |= is_tombstone and not arrivals.dated[event]
        if needs_statements:
            _mark_statements(pool, users[g], scratch.statements, True)
        while first < last:
            item, stop = items[order[first]], first + 1
            while stop < last and items[order[stop]] == item:
                stop += 1
            begin = _first_from(stored, read, end, item)
            move(stored, read, out, to, begin - read)
            to, read = to + begin - read, _first_from(stored, begin, end, item + 1)
            place = scratch.statements[item] if needs_statements else -1
            stated = pool.times[pool.start[users[g]] + place] if place >= 0 else -np.inf
            old = stored[begin:read]
            found = _gather(old, arrivals, order[first:stop], stated, tables, scratch.rows)
            if found <= limit and _are_rising(scratch.rows[:found]):
                move(scratch.rows, 0, out, to, found)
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


@inlined
def _first_from(rows: Array, low: int, high: int, item: int) -> int:
    """The first of the rows `low:high` whose item is not below this one."""
    while low < high:
        middle = (low + high) >> 1
        if rows[middle]["item"] < item:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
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


@inlined
def _write(rows: Array, at: int, arrivals: Arrivals, event: int) -> int:
    row = rows[at]
    row["item"], row["order"] = arrivals.items[event], arrivals.orders[event]
    row["detail"], row["time"] = arrivals.details[event], arrivals.times[event]
    return at + 1


@inlined
def _are_rising(rows: Array) -> bool:
    are_rising = True
    for k in range(1, len(rows)):
        are_rising &= rows[k - 1]["time"] < rows[k]["time"]
    return bool(are_rising)


@bare
def _sort_and_cut(size: int, tables: Tables, limit: int, scratch: MergeScratch, out: Array) -> int:
    """Write the group in `scratch.rows` to `out`: sorted, each once, and within the limit.

    Older stores have no types, so a typed row replaces an untyped one of its time.
    """
    rows, keys, picks, found = scratch.rows, scratch.keys, scratch.picks, 0
    for k in range(size):
        keys[k], picks[k] = rows[k]["time"], k
    first = sort_by(keys, picks, size)
    last = first + size
    while first < last:
        stop = first + 1
        while stop < last and keys[stop] == keys[first]:
            stop += 1
        is_typed, begun = stop - first > 1 and _sort_ties(picks[first:stop], tables, scratch), found
        for k in range(first, stop):
            row = rows[picks[k]]
            if is_typed and tables.types[row["detail"]] == UNTYPED and not row["order"]:
                continue
            if found > begun and _is_repeat(tables, row, out[found - 1]):
                out[found - 1]["detail"] = _greater(tables, row["detail"], out[found - 1]["detail"])
            else:
                move(rows, picks[k], out, found, 1)
                found += 1
        first = stop
    return _keep_latest(out[:found], tables, limit, scratch.counts) if found > limit else found


@bare
def _sort_ties(picks: Ints, tables: Tables, scratch: MergeScratch) -> bool:
    """Order rows of one time: the tombstone first, then by the hashes of order id and type.

    Returns whether any of them is an interaction with a type.
    """
    is_typed = False
    for k in range(len(picks)):
        row = scratch.rows[picks[k]]
        kind = tables.types[row["detail"]]
        is_typed |= (kind != TOMBSTONE) & (kind != UNTYPED)
        key = tables.label_hashes[row["order"]] * 2**20 + tables.type_hashes[kind] % 2**20
        scratch.tie_keys[k], scratch.tie_picks[k] = -1 if kind == TOMBSTONE else key, picks[k]
    first = sort_by(scratch.tie_keys, scratch.tie_picks, len(picks))
    move(scratch.tie_picks, first, picks, 0, len(picks))
    return bool(is_typed)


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
    """Drop all but the last `limit` rows of each type, and return how many are left.

    For an untyped row all later ones count, or it would matter when typed ones replace some.
    """
    first = len(rows)
    for k in range(len(rows) - 1, -1, -1):
        kind = tables.types[rows[k]["detail"]]
        counts[kind] += 1
        if (len(rows) - first if kind == UNTYPED else counts[kind] - 1) < limit:
            first -= 1
            move(rows, k, rows, first, 1)
    counts[:] = 0
    move(rows, first, rows, 0, len(rows) - first)
    return len(rows) - first


@inlined
def _are_equal(old: Array, new: Array) -> bool:
    if len(old) != len(new):
        return False
    for k in range(len(old)):
        a, b = old[k], new[k]
        if a["time"] != b["time"] or a["detail"] != b["detail"] or a["order"] != b["order"]:
            return False
    return True


@inlined
def _note(noted: UserRows, at: int, user: int, rows: Array) -> int:
    move(rows, 0, noted.rows, at, len(rows))
    for k in range(len(rows)):
        noted.users[unsigned(at + k)] = user
    return at + len(rows)


@inlined
def group_end(stored: UserRows, first: int) -> int:
    """Where the group that begins at `first` stops."""
    users, rows, stop = stored.users, stored.rows, first + 1
    item = rows[first]["item"]
    while stop < len(rows) and rows[stop]["item"] == item and users[stop] == users[first]:
        stop += 1
    return stop


@inlined
def judge(rows: Array, types: Ints, states: Array) -> None:
    """Fill in the state of each row of one group. `types` is by detail."""
    has_refunds = False
    for k in range(len(rows)):
        kind = types[rows[k]["detail"]]
        states[k] = VOID if kind == TOMBSTONE else REFUNDING if kind == REFUND else STANDS
        has_refunds |= kind == REFUND
    if has_refunds:
        _apply_refunds(rows, types, states)


@bare
def _apply_refunds(rows: Array, types: Ints, states: Array) -> None:
    for k in range(len(rows)):
        if states[k] == REFUNDING and rows[k]["order"]:
            for j in range(len(rows)):
                if rows[j]["order"] == rows[k]["order"] and types[rows[j]["detail"]] == PURCHASE:
                    states[j] = REFUNDED
    # Going back a time at a time, each refund without an order takes the first purchase it meets.
    stop, waiting = len(rows), 0
    while stop:
        first = stop
        while first and rows[first - 1]["time"] == rows[stop - 1]["time"]:
            first -= 1
            waiting += 1 if states[first] == REFUNDING and not rows[first]["order"] else 0
        for k in range(stop - 1, first - 1, -1):
            if waiting and states[k] == STANDS and types[rows[k]["detail"]] == PURCHASE:
                states[k], waiting = REFUNDED, waiting - 1
        stop = first


@bare
def judge_all(stored: UserRows, types: Ints, states: Array) -> None:
    first = 0
    while first < len(states):
        stop = group_end(stored, first)
        judge(stored.rows[first:stop], types, states[first:stop])
        first = stop
