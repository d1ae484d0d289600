"""Kernels that bring resident rows up to date with a change.

For one user, with l and r the features and w the window's weight for the steps between a and b:

    ΔS[a, b] = l_new(a) · r_new(b) · w_new − l_old(a) · r_old(b) · w_old

Only the terms that can differ are visited: all of a's if l(a) changed, and otherwise those where
r(b) changed or a step came or went between the two. No window means that all share one step.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import EPSILON, Array, kernel, unsigned
from streamrec.engine.change import Change
from streamrec.plugin import Floats, Ints, Mask

OLD, NEW = 0, 1
QUEUED = 4096
VISIT_COST = 2
"""Reaching a row at all costs about as much as this many of its cells."""


class Residence(NamedTuple):
    """Which rows are resident, and where. -1 is none."""

    slot_of: Ints
    row_in: Ints
    credit: Floats
    """For each slot, the patching left before rebuilding the row would have been cheaper."""
    lane: int
    lanes: int
    """Threads share out the slots, in runs that keep them off each other's cache lines."""


@kernel
def _charge(residence: Residence, row: int, cells: int) -> int:
    """Pay for a patch and return the row's slot, or drop the row and return -1."""
    slot = int(residence.slot_of[row])
    residence.credit[slot] -= cells + VISIT_COST
    if residence.credit[slot] >= 0:
        return slot
    residence.slot_of[row] = residence.row_in[slot] = -1
    return -1


@kernel
def _measure(times: Floats, present: Mask, reach: int, steps: Ints, low: Ints, high: Ints) -> None:
    """Number one user's steps, and widen each present entry's [low, high) to its window."""
    size, step, previous = len(times), 0, -1.0
    for k in range(size):
        if present[k] and times[k] != previous:
            step, previous = step + 1, times[k]
        steps[k] = step
    first = ahead = stop = 0
    for k in range(size):
        if present[k]:
            while steps[k] - steps[unsigned(first)] > reach or not present[unsigned(first)]:
                first += 1
            while ahead < size and steps[unsigned(ahead)] - steps[k] <= reach:
                stop = ahead + 1 if present[unsigned(ahead)] else stop
                ahead += 1
            low[k], high[k] = min(low[k], first), max(high[k], stop)


@kernel
def _mark_changes(values: Floats, changed: Mask) -> None:
    for k in range(len(values)):
        changed[k] = False
        for s in range(values.shape[1]):
            changed[k] |= values[k, s, OLD] != values[k, s, NEW]


@kernel
def _scatter(flat: Floats, places: Ints, terms: Floats, size: int) -> None:
    """A long, bare loop lets the processor overlap its cache misses, which are most of the cost."""
    for n in range(size):
        flat[unsigned(places[n])] += terms[n]


@kernel
def _patch_user(
    slab: Floats,
    residue: Floats,
    residence: Residence,
    entries: tuple[Ints, Floats, Mask, Mask],
    left: Floats,
    right: Floats,
    weights: Floats,
    reach: int,
) -> None:
    ids, times, was, now = entries
    size, statistics, middle = len(ids), slab.shape[2], len(weights) // 2
    work = np.zeros((7, size + 1), np.int64)
    old, new, low, high = work[0], work[1], work[2], work[3]
    visits, moved, moved_before = work[4], work[5], work[6]
    flat, changed = slab.reshape(-1), np.empty(size, np.bool_)
    room = QUEUED + size * statistics
    places, terms, queued = np.empty(room, np.int64), np.empty(room), 0
    if middle:
        low[:] = size
        _measure(times, was, reach, old, low, high)
        _measure(times, now, reach, new, low, high)
    else:
        high[:] = size
    _mark_changes(right, changed)
    for b in range(size):
        moved[unsigned(moved_before[b])] = b
        moved_before[b + 1] = moved_before[b] + changed[b]
    _mark_changes(left, changed)

    calm = stir = 0  # the run of entries whose steps moved just as a's did
    for a in range(size):
        if a == stir:
            calm = a
            while stir < size and new[stir] - old[stir] == new[a] - old[a]:
                stir += 1
        slot = residence.slot_of[unsigned(ids[a])]
        if slot < 0 or not (was[a] or now[a]):
            continue
        if np.uint32(slot >> 4) % np.uint32(residence.lanes) != residence.lane:
            continue
        begin, end = (a, a) if changed[a] else (max(low[a], calm), min(high[a], stir))
        cells = 0
        for b in range(low[a], begin):
            visits[unsigned(cells)], cells = b, cells + 1
        for n in range(moved_before[begin], moved_before[end]):
            visits[unsigned(cells)], cells = moved[unsigned(n)], cells + 1
        for b in range(end, high[a]):
            visits[unsigned(cells)], cells = b, cells + 1
        slot = _charge(residence, ids[a], cells) if cells else -1
        if slot < 0:
            continue

        for s in range(statistics):
            l_old, l_new, retracted = left[a, s, OLD], left[a, s, NEW], 0.0
            for n in range(cells):
                other = unsigned(visits[n])
                before, after = l_old * right[other, s, OLD], l_new * right[other, s, NEW]
                if middle:
                    steps_before = min(max(old[other] - old[a], -middle), middle)
                    steps_after = min(max(new[other] - new[a], -middle), middle)
                    before *= weights[unsigned(middle + steps_before), s]
                    after *= weights[unsigned(middle + steps_after), s]
                to = unsigned(queued + n * statistics + s)
                places[to] = (slot * slab.shape[1] + ids[other]) * statistics + s
                terms[to] = after - before
                retracted = max(retracted, abs(before) * (before != after))
            residue[slot, s] += EPSILON * retracted
        queued += cells * statistics
        if queued >= QUEUED:
            _scatter(flat, places, terms, queued)
            queued = 0
    _scatter(flat, places, terms, queued)


@kernel
def patch_sums(
    slab: Floats,
    residue: Floats,
    residence: Residence,
    change: Change,
    left: Floats,
    right: Floats,
    weights: Floats,
    reach: int,
) -> None:
    """Patch all of a slab's statistics, and add to `residue` the error that retracting may leave.

    `left` and `right` are indexed by entry, statistic and OLD or NEW. `weights` is indexed by
    steps, counted from its middle, and by statistic; its ends stand for all steps beyond. A pair's
    statistics lie side by side in the slab, so that one cache miss serves them all.
    """
    for g in range(len(change.owners)):
        own = slice(change.offsets[g], change.offsets[g + 1])
        entries = change.ids[own], change.times[own], change.was[own], change.now[own]
        _patch_user(slab, residue, residence, entries, left[own], right[own], weights, reach)


@kernel
def patch_histogram(
    slab: Array, residence: Residence, change: Change, old: Floats, new: Floats
) -> None:
    """Patch one histogram. Whole numbers leave no residue."""
    ids, was, now = change.ids, change.was, change.now
    moved = np.empty(len(ids), np.int64)
    for g in range(len(change.owners)):
        start, stop, found = change.offsets[g], change.offsets[g + 1], 0
        for b in range(start, stop):
            moved[found] = b
            found += was[b] != now[b]
        for a in range(start, stop):
            if residence.slot_of[ids[a]] < 0 or not (was[a] or now[a]):
                continue
            whole = was[a] != now[a]
            cells = stop - start if whole else found
            slot = _charge(residence, ids[a], cells) if cells else -1
            if slot < 0:
                continue
            for n in range(cells):
                b = start + n if whole else moved[n]
                if was[a] and was[b]:
                    slab[slot, ids[b], int(old[a]), int(old[b])] -= 1
                if now[a] and now[b]:
                    slab[slot, ids[b], int(new[a]), int(new[b])] += 1
