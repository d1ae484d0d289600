"""Writes a batch into the users' rows, for `Ratings.apply`, moving only what it displaces.

The kernels work on one user's rows `first:stop` of a `Delta`, as `conflicts.resolve` made it.
"""

from collections.abc import Iterator

import numpy as np

from streamrec.engine.ratings.conflicts import Events, Resolution, resolve
from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.pool import Pool, Profiles, shift
from streamrec.jit.arrays import chunks
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.sort import group
from streamrec.plugin import Ints
from streamrec.threads import THREADS, run_all

SMALLEST_PART, LARGEST_PART = 1 << 12, 1 << 17
"""The events that a thread takes at once. Few enough for its work to stay in the cache."""
USERS_AHEAD = 4


def apply_events(
    users: Profiles, who: Ints, events: Events, whole_users: Ints, heads: Ints
) -> Iterator[Delta]:
    """Store the events, some users at a time, and yield the ratings that came or went.

    `whole_users` are those of whom an event may concern several ratings, as a `forget` does.
    `heads` is scratch, with a -1 for each item.
    """
    owners, offsets, order = group(who, users.scratch)
    size = min(max(len(who) // THREADS * 9 // 8, SMALLEST_PART), LARGEST_PART)
    parts = list(chunks(offsets[1:] - offsets[:-1], size))
    users.expect(len(who))

    def resolve_part(part: slice) -> Resolution:
        by_user = owners[part], offsets[part.start : part.stop + 1], order
        own = heads.copy() if len(parts) > 1 else heads
        return resolve(users.pool, by_user, events, whole_users, own)

    def store(resolution: Resolution) -> Delta:
        _store(users.pool, resolution)
        delta = resolution.delta
        return delta if delta.counts.all() else delta.take(delta.counts)

    for first in range(0, len(parts), THREADS):
        resolutions = run_all(resolve_part, parts[first : first + THREADS])
        changed = np.concatenate([v.users[v.offsets[1:] > v.offsets[:-1]] for v in resolutions])
        users.reserve(
            np.concatenate([resolution.users for resolution in resolutions]),
            np.concatenate([resolution.held for resolution in resolutions]),
        )
        deltas = run_all(store, resolutions)
        users.changed(changed)
        yield from deltas


@bare
def _store(pool: Pool, resolution: Resolution) -> None:
    """Delete and insert each user's entries, and set the delta's `places` to the new rows'."""
    users, offsets, _, delta = resolution
    for g in range(len(users)):
        soon = users[min(g + USERS_AHEAD, len(users) - 1)]
        end = pool.start[soon] + pool.length[soon] - 1
        prefetch(pool.ids, end)
        prefetch(pool.values, end)
        prefetch(pool.times, end)
        prefetch(pool.kinds, end)
        prefetch(pool.steps, end)
        user, first, stop = users[g], offsets[g], offsets[g + 1]
        if first == stop:
            continue
        gone = _delete(pool, user, delta, first, stop)
        _insert(pool, user, delta, first, stop, stop - first - gone)
        if delta.counts[first]:
            _number_steps(pool, user, delta.places[first])
            if gone:
                _locate_deleted(pool, user, delta, first, stop)


@bare
def _delete(pool: Pool, user: int, delta: Delta, first: int, stop: int) -> int:
    """Close the gaps that the deleted entries leave, and return how many they are."""
    start, gone, read = pool.start[user], 0, 0
    for row in range(unsigned(first), unsigned(stop)):
        if not delta.added[row]:
            place = delta.places[row]
            shift(pool, start + read, start + read - gone, place - read if gone else 0)
            read, gone = place + 1, gone + 1
            pool.length[user] -= delta.counts[row]
    shift(pool, start + read, start + read - gone, pool.held[user] - read if gone else 0)
    pool.held[user] -= gone
    return gone


@bare
def _insert(pool: Pool, user: int, delta: Delta, first: int, stop: int, coming: int) -> None:
    """Merge the new entries in from the back, so that no entry moves twice."""
    start, length, end, rated = pool.start[user], pool.length[user], pool.held[user], 0
    pool.held[user] += coming
    for back in range(stop - first):
        row, place = unsigned(stop - 1 - back), end
        if not delta.added[row]:
            continue
        if delta.counts[row]:
            place, rated = min(end, length), rated + 1
            while place and pool.times[unsigned(start + place - 1)] > delta.times[row]:
                place -= 1
        if place < end:
            shift(pool, start + place, start + place + coming, end - place)
        end, coming = place, coming - 1
        to, delta.places[row] = unsigned(start + place + coming), place + coming
        pool.ids[to], pool.values[to] = delta.ids[row], delta.values[row]
        pool.times[to], pool.kinds[to] = delta.times[row], delta.kinds[row]
    pool.length[user] += rated


@bare
def _number_steps(pool: Pool, user: int, place: int) -> None:
    """Number the user's distinct times, from this place on."""
    first = pool.start[user] + place
    step, previous = (pool.steps[first - 1], pool.times[first - 1]) if place else (-1, -1.0)
    for at in range(unsigned(first), unsigned(pool.start[user] + pool.length[user])):
        step += pool.times[at] != previous
        pool.steps[at], previous = step, pool.times[at]


@bare
def _locate_deleted(pool: Pool, user: int, delta: Delta, first: int, stop: int) -> None:
    """Note where each rating that went would stand in the list as it now is."""
    start, length, place = pool.start[user], pool.length[user], delta.places[first]
    for row in range(first, stop):
        if delta.counts[row] and not delta.added[row]:
            while place < length and pool.times[unsigned(start + place)] < delta.times[row]:
                place += 1
            delta.places[row] = place
