"""Kernels that decide which of a user's events and stored entries stand.

A user and an item have at most one statement (a rating, a like or an unrate marker), the latest.
Beside it stand the signals of behaviour that came after it, as far as they could still matter.
What counts is the statement, unless that is a marker or absent: then the strongest signal, at its
earliest. Weaker signals wait, since an unrate that arrives late may remove the stronger ones.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array, kernel, unsigned
from streamrec.engine.change import Change, blank, trimmed
from streamrec.engine.profiles import FORGET, RATE, SIGNAL, UNRATE, Pool
from streamrec.plugin import Floats, Ints, Mask


class Events(NamedTuple):
    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    dated: Mask


class Desk(NamedTuple):
    """One user's stored entries and then their events. `link` chains those of one item."""

    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    alive: Mask
    counts: Mask
    link: Ints


@kernel
def _strongest(desk: Desk, head: int) -> int:
    """The chain's strongest signal, at its earliest, or -1."""
    best, k = -1, head
    while k >= 0:
        if desk.alive[k] and desk.kinds[k] >= SIGNAL:
            equal = best >= 0 and desk.kinds[k] == desk.kinds[best]
            if (
                best < 0
                or desk.kinds[k] > desk.kinds[best]
                or (equal and desk.times[k] <= desk.times[best])
            ):
                best = k
        k = desk.link[k]
    return best


@kernel
def _retire_if_outdone(desk: Desk, head: int, signal: int) -> None:
    """A signal can never matter again once another is as strong and as late."""
    k = head
    while k >= 0 and desk.alive[signal]:
        outdoes = desk.kinds[k] >= desk.kinds[signal] and desk.times[k] >= desk.times[signal]
        desk.alive[signal] = not (k != signal and desk.alive[k] and outdoes)
        k = desk.link[k]


@kernel
def _contest(desk: Desk, head: int, new: int, dated: bool) -> int:
    """Play the event `new` against its item's chain, and return the chain's new head."""
    times, kinds, alive, link = desk.times, desk.kinds, desk.alive, desk.link
    is_signal, statement, k = kinds[new] >= SIGNAL, -1, head
    while k >= 0:
        statement = k if kinds[k] < SIGNAL else statement
        if not dated and not (is_signal and kinds[k] >= SIGNAL):
            times[new] = max(times[new], times[k])
        k = link[k]
    if statement >= 0:
        same_value = kinds[new] != RATE or desk.values[new] == desk.values[statement]
        repeats = times[new] == times[statement] and kinds[new] == kinds[statement] and same_value
        if (repeats and _strongest(desk, head) < 0) or times[new] < times[statement]:
            return head

    alive[new], link[new], former = True, head, _strongest(desk, head)
    strongest = _strongest(desk, new)
    if is_signal and strongest != new:
        _retire_if_outdone(desk, new, new)
    k = head
    while k >= 0 and alive[new]:
        if not is_signal:
            alive[k] = k != statement and times[k] > times[new]
        elif k != statement and k != strongest:
            alive[k] = kinds[k] > kinds[new] or times[k] > times[new]
        k = link[k]
    if is_signal and former >= 0 and former != strongest:
        _retire_if_outdone(desk, new, former)

    statement = statement if is_signal else new
    stated = statement >= 0 and kinds[statement] != UNRATE
    counting, head, k = statement if stated else _strongest(desk, new), -1, new
    while k >= 0:
        following = link[k]
        desk.counts[k] = k == counting
        if alive[k]:
            link[k], head = head, k
        k = following
    return head


@kernel
def _play(desk: Desk, pool: Pool, user: int, events: Events, rows: Ints, heads: Ints) -> bool:
    """Lay out one user's entries, play their events, and say whether anything changed."""
    items, values, times, kinds, alive, counts, link = desk
    start, length, held, first = pool.start[user], pool.length[user], pool.held[user], 0
    for e in range(len(rows)):
        k, row = held + e, rows[e]
        items[k], values[k], times[k] = events.items[row], events.values[row], events.times[row]
        kinds[k], alive[k], counts[k] = events.kinds[row], False, False
        first = e + 1 if kinds[k] == FORGET else first
    for k in range(held):
        at = unsigned(start + k)
        items[k], values[k], times[k] = pool.ids[at], pool.values[at], pool.times[at]
        kinds[k], alive[k], counts[k] = pool.kinds[at], first == 0, first == 0 and k < length
    for k in range(held if first == 0 else 0):
        link[k], heads[unsigned(items[k])] = heads[unsigned(items[k])], k
    for k in range(held + first, held + len(rows)):
        item = unsigned(items[k])
        if heads[item] < 0:
            alive[k], counts[k], link[k], heads[item] = True, kinds[k] != UNRATE, -1, k
        else:
            heads[item] = _contest(desk, heads[item], k, events.dated[rows[k - held]])
    changed = False
    for k in range(held + len(rows)):
        heads[unsigned(items[k])] = -1
        changed |= alive[k] != (k < held)
    return changed


@kernel
def _risers(desk: Desk, start: int, stop: int) -> Ints:
    """The entries of this range that now count, in time order."""
    risers, found, ordered = np.empty(stop - start, np.int64), 0, True
    for k in range(start, stop):
        if desk.counts[k]:
            ordered &= found == 0 or desk.times[risers[found - 1]] <= desk.times[k]
            risers[found] = k
            found += 1
    risers = risers[:found]
    return risers if ordered else risers[np.argsort(desk.times[risers], kind="mergesort")]


def resolve(pool: Pool, by_user: tuple[Ints, Ints, Ints], events: Events, heads: Ints) -> Change:
    """What the events, grouped by user, do to the users' lists. Nothing is stored yet.

    `heads` is scratch, with an element for each item.
    """
    users, offsets, order = by_user
    entries = pool.held[users] + (offsets[1:] - offsets[:-1])
    # An entry that an event displaces may appear again among the waiting ones.
    change = blank(len(users), int(entries.sum()) + len(order))
    longest = int(entries.max(initial=0))
    desk = Desk._make((*blank(0, longest)[2:], np.empty(longest, np.int32)))
    return trimmed(change, _resolve(pool, by_user, events, heads, desk, change))


@kernel
def _resolve(
    pool: Pool,
    by_user: tuple[Ints, Ints, Ints],
    events: Events,
    heads: Ints,
    desk: Desk,
    change: Change,
) -> int:
    users, offsets, order = by_user
    picks = np.empty(2 * len(desk.items) + 1, np.int64)
    items, values, times, kinds, alive, counts, _ = desk
    _, _, to_ids, to_values, to_times, to_kinds, was, now = change
    owners, at = 0, 0
    for g in range(len(users)):
        user, rows = users[g], order[offsets[g] : offsets[g + 1]]
        if not _play(desk, pool, user, events, rows, heads):
            continue
        length, entries = pool.length[user], pool.held[user] + len(rows)
        risers, old, new = _risers(desk, length, entries), 0, 0
        picked = listed = length + len(risers)
        for n in range(listed):
            if new == len(risers) or (old < length and times[old] <= times[risers[new]]):
                picks[n], old = old, old + 1
            else:
                picks[n], new = risers[new], new + 1
        for k in range(entries):
            picks[unsigned(picked)] = k
            picked += alive[k] & (not counts[k])
        for n in range(picked):
            k, to = unsigned(picks[n]), unsigned(at + n)
            to_ids[to], to_values[to], to_times[to] = items[k], values[k], times[k]
            to_kinds[to], was[to], now[to] = kinds[k], n < listed and picks[n] < length, counts[k]
        at += picked
        change.owners[owners], change.offsets[owners + 1] = user, at
        owners += 1
    return owners
