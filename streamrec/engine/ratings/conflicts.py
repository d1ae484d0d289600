"""Conflict resolution: which of a user's late, repeated or contradicting events wins.

`by_user` calls `resolve`, and stores the result. A user and an item have at most one statement (a
rating, a like, or the tombstone of an unrate): the one with the latest timestamp. Beside it are the
entries that `entries` derives from their behaviour, which are added and removed by name. Those
count as ratings unless a rating or a like overrides them.

The kernels take one user at a time. A chain is the linked list, in `EventScratch`, of one item's
entries; `heads[item]` is its first.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.pool import FORGET, IMPLICIT, RATE, UNRATE, Pool
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.sort import Groups, sort_by
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

UNNAMED, NAMED = -1, -2
"""An item's head while it has no chain: whether one of the user's events is about it."""
REMOVE = 100
"""An event that removes the entry of its time, and of the kind that its value names."""
FEW_EVENTS = 8
EVENTS_AHEAD, USERS_AHEAD = 24, 2


class Events(NamedTuple):
    """A batch's columns, with items as numbers and kinds as `pool` stores them."""

    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    dated: Mask
    skips_repeats: bool
    """Whether a rating that equals the stored one is dropped. A stored outlier is clipped, so
    equal values prove nothing where there are any."""


class EventScratch(NamedTuple):
    """The stored entries that one user's events concern, and then those events.

    `link` chains those of one item, and `places` are the stored ones' in the user's list.
    """

    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    alive: Mask
    counts: Mask
    link: Ints
    places: Ints


class Resolution(NamedTuple):
    """What is to be stored. So far, the places in `delta` are the old ones of what goes."""

    users: Ints
    offsets: Ints
    held: Ints
    """How many entries each user will hold."""
    delta: Delta


def resolve(
    pool: Pool, by_user: Groups, events: Events, whole_users: Ints, heads: Ints
) -> Resolution:
    """What the events do to the users' lists. Nothing is stored yet.

    `whole_users` are those of whom an event may concern several ratings, as a `forget` does.
    `heads` is scratch, with a -1 for each item.
    """
    users, offsets, _ = by_user
    sizes, held, length = offsets[1:] - offsets[:-1], pool.held[users], pool.length[users]
    concerned = held - np.maximum(length - sizes, 0)
    if len(whole_users):
        concerned = np.where(np.isin(users, whole_users), held, concerned)
    most = sizes + 2 * concerned
    longest = int(most.max())
    scratch = EventScratch(*Delta.blank(longest)[1:], np.empty(longest, np.int32))
    resolution = Resolution(
        users, np.zeros(len(offsets), np.int64), held, Delta.blank(int(most.sum()))
    )
    sorting = np.empty(2 * longest + 1), np.empty(2 * longest + 1, np.int32)
    _resolve(pool, by_user, events, heads, scratch, sorting, resolution)
    return resolution._replace(delta=resolution.delta.take(slice(resolution.offsets[-1])))


@bare
def _resolve_event(scratch: EventScratch, head: int, new: int, events: Events, row: int) -> int:
    """Resolve the event `new` against its item's chain, and return the chain's new head."""
    times, kinds, alive, link = scratch.times, scratch.kinds, scratch.alive, scratch.link
    rival = head
    if kinds[new] == REMOVE:
        while rival >= 0 and (times[rival] != times[new] or kinds[rival] != scratch.values[new]):
            rival = link[rival]
    elif kinds[new] >= IMPLICIT:
        rival = -1
    else:
        while rival >= 0 and kinds[rival] >= IMPLICIT:
            rival = link[rival]
        if rival >= 0:
            times[new] = times[new] if events.dated[row] else max(times[new], times[rival])
            same_value = events.skips_repeats and scratch.values[new] == scratch.values[rival]
            repeats = kinds[new] == kinds[rival] and (kinds[new] != RATE or same_value)
            if times[new] < times[rival] or (times[new] == times[rival] and repeats):
                return head
    if rival >= 0:
        alive[rival] = scratch.counts[rival] = False
    alive[new], link[new] = kinds[new] != REMOVE, head

    head, k, is_stated = -1, new, False
    while k >= 0:
        following = link[k]
        if alive[k]:
            link[k], head = head, k
            is_stated |= kinds[k] < IMPLICIT and kinds[k] != UNRATE
        k = following
    k = head
    while k >= 0:
        is_statement = kinds[k] < IMPLICIT
        scratch.counts[k] = is_stated if is_statement else kinds[k] > IMPLICIT and not is_stated
        k = link[k]
    return head


@bare
def _holds_any(ids: Ints, events: Events, rows: Ints) -> bool:
    """Most events are about an item new to their user, which a vectorised scan shows quickly."""
    found = False
    for row in rows:
        item = events.items[unsigned(row)]
        for k in range(len(ids)):
            found |= ids[k] == item
    return found


@bare
def _load_stored(
    scratch: EventScratch, pool: Pool, user: int, events: Events, rows: Ints, heads: Ints
) -> int:
    """Chain the stored entries of the items that the events name, and say how many there are."""
    start, forgets, stored = pool.start[user], False, 0
    ids = pool.ids[start : start + pool.held[user]]
    for row in rows[: len(rows) if len(ids) else 0]:
        forgets |= events.kinds[unsigned(row)] == FORGET
    if not len(ids) or not (forgets or len(rows) > FEW_EVENTS or _holds_any(ids, events, rows)):
        return 0
    for row in rows:
        heads[unsigned(events.items[unsigned(row)])] = NAMED
    for place in range(len(ids)):
        item, at, k = unsigned(ids[place]), start + place, stored
        if forgets or heads[item] != UNNAMED:
            scratch.items[k], scratch.values[k], scratch.times[k] = (
                item,
                pool.values[at],
                pool.times[at],
            )
            scratch.kinds[k], scratch.places[k], scratch.link[k] = (
                pool.kinds[at],
                place,
                heads[item],
            )
            scratch.alive[k], scratch.counts[k] = True, place < pool.length[user]
            heads[item], stored = k, stored + 1
    return stored


@bare
def _resolve_events(
    scratch: EventScratch, stored: int, events: Events, rows: Ints, size: int, heads: Ints
) -> None:
    """Resolve the events at the first `size` of `rows`. The rest are later users', to prefetch."""
    items, values, times, kinds, alive, counts, link, _ = scratch
    forgotten = 0
    for e in range(size):
        ahead = rows[unsigned(min(e + EVENTS_AHEAD, len(rows) - 1))]
        prefetch(events.items, ahead)
        prefetch(events.values, ahead)
        prefetch(events.times, ahead)
        k, row = unsigned(stored + e), unsigned(rows[e])
        items[k], values[k], times[k] = events.items[row], events.values[row], events.times[row]
        kinds[k] = events.kinds[row]
        forgotten = stored + e + 1 if kinds[k] == FORGET else forgotten
    for k in range(forgotten):
        alive[k], counts[k], heads[items[k]] = False, False, UNNAMED
    for new in range(max(stored, forgotten), stored + size):
        k = unsigned(new)
        item = unsigned(items[k])
        if heads[item] < 0 and kinds[k] != REMOVE:
            alive[k], link[k], heads[item] = True, -1, new
            counts[k] = (kinds[k] != UNRATE) & (kinds[k] != IMPLICIT)
        else:
            alive[k] = counts[k] = False
            heads[item] = _resolve_event(scratch, heads[item], new, events, rows[new - stored])
    for k in range(stored + size):
        heads[unsigned(items[k])] = UNNAMED


@bare
def _pick(
    scratch: EventScratch, stored: int, size: int, length: int, keys: Floats, picks: Ints
) -> int:
    """List the entries that go, as ~k, and those that come, with keys for their order.

    One that starts or ceases to count does both.
    """
    found = 0
    for k in range(stored):
        counted = scratch.places[k] < length
        if scratch.alive[k] and scratch.counts[k] == counted:
            scratch.alive[k] = False  # it stays where it is
        else:
            keys[found], picks[found] = scratch.times[k] if counted else np.inf, ~k
            found += 1
    for k in range(size):
        keys[unsigned(found)] = scratch.times[k] if scratch.counts[k] else np.inf
        picks[unsigned(found)] = k
        found += scratch.alive[k]
    return found


@bare
def _resolve(
    pool: Pool,
    by_user: Groups,
    events: Events,
    heads: Ints,
    scratch: EventScratch,
    sorting: tuple[Floats, Ints],
    resolution: Resolution,
) -> None:
    """Fill `resolution`, user by user, with the entries that go and come, in time order."""
    (users, offsets, order), (keys, picks), delta, at = by_user, sorting, resolution.delta, 0
    for g in range(len(users)):
        soon = users[min(g + USERS_AHEAD, len(users) - 1)]
        for place in range(0, min(pool.held[soon], 512), 16):
            prefetch(pool.ids, pool.start[soon] + place)
        user, rows, size = users[g], order[offsets[g] :], offsets[g + 1] - offsets[g]
        stored, length = (
            _load_stored(scratch, pool, user, events, rows[:size], heads),
            pool.length[user],
        )
        _resolve_events(scratch, stored, events, rows, size, heads)
        found = _pick(scratch, stored, stored + size, length, keys, picks)
        first, gone = sort_by(keys, picks, found), 0
        for n in range(found):
            pick, to = picks[unsigned(first + n)], unsigned(at + n)
            k = unsigned(max(pick, ~pick))
            delta.owners[to], delta.ids[to], delta.values[to] = (
                user,
                scratch.items[k],
                scratch.values[k],
            )
            delta.times[to], delta.kinds[to] = scratch.times[k], scratch.kinds[k]
            delta.added[to], delta.counts[to] = pick >= 0, keys[unsigned(first + n)] < np.inf
            delta.places[to] = scratch.places[k]
            gone += pick < 0
        at += found
        resolution.offsets[g + 1] = at
        resolution.held[g] += found - 2 * gone
