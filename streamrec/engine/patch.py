"""Kernels that bring resident rows up to date with a change.

For one user, with l and r the features and w the window's weight for the steps between a and b:

    ΔS[a, b] = l_new(a) · r_new(b) · w_new − l_old(a) · r_old(b) · w_old

Only the terms that can differ are visited: all of a's if l(a) changed, and otherwise those where
r(b) changed or a step came or went between the two. No window means that all share one step.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array, kernel, unsigned
from streamrec.engine.fold import Change
from streamrec.plugin import Floats, Ints, Mask

EPSILON = float(np.finfo(np.float64).eps)
VISIT_COST = 8
"""Reaching a row at all costs about as much as this many of its cells."""


class Residence(NamedTuple):
    """Which rows are resident, and where. -1 is none."""

    slot_of: Ints
    row_in: Ints
    credit: Floats
    """For each slot, the patching left before rebuilding the row would have been cheaper."""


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
def _number_steps(times: Floats, present: Mask, start: int, stop: int, steps: Ints) -> None:
    step, previous = 0, -1.0
    for k in range(start, stop):
        if present[k] and times[k] != previous:
            step, previous = step + 1, times[k]
        steps[k - start] = step


@kernel
def _weight(window: Floats, steps: int) -> float:
    at = unsigned(steps + len(window) // 2)
    return float(window[at]) if at < unsigned(len(window)) else 0.0


@kernel
def patch_sums(
    slab: Floats,
    residue: Floats,
    residence: Residence,
    change: Change,
    left: tuple[Floats, Floats],
    right: tuple[Floats, Floats],
    window: Floats,
) -> None:
    """Patch one statistic, and add to `residue` the error that retracting may leave in a row."""
    (left_old, left_new), (right_old, right_new) = left, right
    ids, offsets, slot_of = change.ids, change.offsets, residence.slot_of
    windowed, reach = len(window) > 0, len(window) // 2
    longest = 0
    for g in range(len(change.owners)):
        longest = max(longest, offsets[g + 1] - offsets[g])
    old, new = np.zeros(longest, np.int64), np.zeros(longest, np.int64)
    moved = np.empty(longest + 1, np.int64)
    for g in range(len(change.owners)):
        base, size = offsets[g], offsets[g + 1] - offsets[g]
        if windowed:
            _number_steps(change.times, change.was, base, base + size, old)
            _number_steps(change.times, change.now, base, base + size, new)
        found, largest = 0, 0.0
        for b in range(size):
            largest = max(largest, abs(right_old[unsigned(base + b)]))
            moved[found] = b
            found += right_old[unsigned(base + b)] != right_new[unsigned(base + b)]
        moved[found] = size

        # As `a` advances so do its window [low, high), the run [calm, stir) of entries whose
        # steps moved as its own did, and the part [begin, end) of `moved` inside both.
        low = high = calm = stir = begin = end = 0
        for a in range(size):
            if a == stir:
                calm = a
                while stir < size and new[stir] - old[stir] == new[a] - old[a]:
                    stir += 1
            row, l_old, l_new = ids[base + a], left_old[base + a], left_new[base + a]
            if slot_of[unsigned(row)] < 0 or (l_old == 0 and l_new == 0):
                continue
            while old[a] - old[low] > reach and new[a] - new[low] > reach:
                low += 1
            while high < size and (old[high] - old[a] <= reach or new[high] - new[a] <= reach):
                high += 1
            inner_low, inner_high = max(low, calm), min(high, stir)
            while moved[begin] < inner_low:
                begin += 1
            while moved[end] < inner_high:
                end += 1
            singles = end - begin
            if l_old != l_new or 2 * singles > size:
                inner_low = inner_high = high
                singles = 0
            cells = (inner_low - low) + (high - inner_high) + singles
            slot = _charge(residence, row, cells) if cells else -1
            if slot < 0:
                continue

            retracted, at = 0.0, unsigned(slot)
            if not windowed and not singles:
                for k in range(unsigned(base), unsigned(base + size)):
                    slab[at, unsigned(ids[k])] += l_new * right_new[k] - l_old * right_old[k]
                retracted, cells = abs(l_old) * largest, 0
            for n in range(cells):
                if n < inner_low - low:
                    b = low + n
                elif n < cells - singles:
                    b = inner_high + n - (inner_low - low)
                else:
                    b = moved[unsigned(end - cells + n)]
                k = unsigned(base + b)
                before, after = l_old * right_old[k], l_new * right_new[k]
                if windowed:
                    before *= _weight(window, old[unsigned(b)] - old[a])
                    after *= _weight(window, new[unsigned(b)] - new[a])
                if before != after:
                    slab[at, unsigned(ids[k])] += after - before
                    retracted = max(retracted, abs(before))
            residue[slot] += EPSILON * retracted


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
