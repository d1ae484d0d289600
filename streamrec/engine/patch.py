"""Kernels that bring resident rows up to date with a change.

For one user, with l and r the features and w the window's weight for the steps between a and b:

    ΔS[a, b] = l_new(a) · r_new(b) · w_new − l_old(a) · r_old(b) · w_old

Only the terms that can differ are visited: all of a's if l(a) changed, and otherwise those where
r(b) changed or a step came or went between the two. No window means that all share one step.
These terms are planned first, so that threads can share them and dropped rows cost nothing more.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import EPSILON, Array, bare, inlined, kernel, prefetch, unsigned
from streamrec.engine.change import Change
from streamrec.plugin import Floats, Ints, Mask

OLD, NEW = 0, 1
SLOT, ENTRY, FIRST, STOP = range(4)
QUEUED = 256
RUN_COST = 4
"""Reaching a row at all costs about as much as this many of its cells."""


class Plan(NamedTuple):
    """Runs of terms. A run pairs one entry, in its row's slot, with some of the `partners`."""

    runs: Ints
    """By lane, run, and SLOT, ENTRY, FIRST or STOP. Each slot belongs to one lane."""
    sizes: Ints
    """How many runs each lane has."""
    partners: Ints
    """All the entries, and then those whose right values changed."""
    steps: Ints
    """By entry, and OLD or NEW."""

    @classmethod
    def blank(cls, entries: int, lanes: int) -> "Plan":
        return cls(
            np.empty((lanes, 3 * entries, 4), np.int32),
            np.zeros(lanes, np.int64),
            np.empty(2 * entries + 1, np.int32),
            np.empty((entries, 2), np.int32),
        )


@bare
def _measure(
    times: Floats, present: Mask, reach: int, steps: Ints, bounds: Ints, edges: Ints
) -> None:
    """Number one stretch's steps, and widen each present entry's bounds to its window."""
    step, previous, stop = 0, -1.0, 0
    for k in range(len(times)):
        edges[unsigned(step + 1), 0] = k
        step += present[k] & (times[k] != previous)
        previous, stop = (times[k], k + 1) if present[k] else (previous, stop)
        steps[k], edges[unsigned(step), 1] = step, stop
    for k in range(len(times)):
        if present[k]:
            bounds[k, 0] = min(bounds[k, 0], edges[unsigned(max(steps[k] - reach, 1)), 0])
            bounds[k, 1] = max(bounds[k, 1], edges[unsigned(min(steps[k] + reach, step)), 1])


@bare
def _has_changed(values: Floats, k: int) -> bool:
    changed = False
    for s in range(values.shape[1]):
        changed |= values[unsigned(k), s, OLD] != values[unsigned(k), s, NEW]
    return changed


@bare
def _calm_until(change: Change, steps: Ints, first: int, stop: int) -> int:
    """The end of the run of entries whose steps moved just as the first one's did."""
    shift, end = steps[first, NEW] - steps[first, OLD], first
    for entry in range(first, stop):
        k = unsigned(entry)
        if change.was[k] & change.now[k]:
            if steps[k, NEW] - steps[k, OLD] != shift:
                break
            end = entry + 1
    return end


@inlined
def _add_run(plan: Plan, slot: int, entry: int, first: int, stop: int) -> int:
    """Returns its cost."""
    if first >= stop:
        return 0
    # Lanes take slots in blocks, which keeps threads off each other's cache lines.
    lane = np.uint32(slot >> 3) % np.uint32(len(plan.sizes))
    run = unsigned(plan.sizes[lane])
    plan.runs[lane, run, SLOT], plan.runs[lane, run, ENTRY] = slot, entry
    plan.runs[lane, run, FIRST], plan.runs[lane, run, STOP] = first, stop
    plan.sizes[lane] += 1
    return stop - first + RUN_COST


@kernel
def plan_runs(
    plan: Plan,
    change: Change,
    values: tuple[Floats, Floats],
    reach: int,
    slot_of: Ints,
    credit: Floats,
) -> int:
    """Plan the terms of the rows that have credit left, charge for them, and return their cost.

    `values` are the left and the right ones, by entry, statistic and OLD or NEW.
    """
    (left, right), offsets, partners, steps = values, change.offsets, plan.partners, plan.steps
    longest, moved, total = np.diff(offsets).max(), len(change.ids), 0
    bounds, edges = np.empty((longest, 2), np.int32), np.empty((longest + 2, 2), np.int32)
    moved_before = np.empty(longest + 1, np.int32)
    for g in range(len(offsets) - 1):
        start, stop = offsets[g], offsets[g + 1]
        for k in range(stop - start):
            bounds[k, 0], bounds[k, 1] = stop - start, 0
            partners[unsigned(start + k)] = partners[unsigned(moved)] = start + k
            moved_before[k], moved = moved, moved + _has_changed(right, start + k)
        moved_before[stop - start], times = moved, change.times[start:stop]
        _measure(times, change.was[start:stop], reach, steps[start:stop, OLD], bounds, edges)
        _measure(times, change.now[start:stop], reach, steps[start:stop, NEW], bounds, edges)
        calm = stir = start
        for a in range(start, stop):
            stays = change.was[unsigned(a)] & change.now[unsigned(a)]
            if a >= stir and stays:
                calm, stir = a, _calm_until(change, steps, a, stop)
            slot = slot_of[unsigned(change.ids[unsigned(a)])]
            if slot < 0 or credit[unsigned(slot)] < 0:
                continue
            own = unsigned(a - start)
            low, high = start + bounds[own, 0], start + bounds[own, 1]
            if stays and not _has_changed(left, a):
                begin, end = max(low, calm), min(high, stir)
                inside = moved_before[unsigned(begin - start)], moved_before[unsigned(end - start)]
                cost = _add_run(plan, slot, a, low, begin) + _add_run(plan, slot, a, end, high)
                cost += _add_run(plan, slot, a, inside[0], inside[1])
            else:
                cost = _add_run(plan, slot, a, low, high)
            credit[unsigned(slot)] -= cost
            total += cost
    return total


@inlined
def _scatter(flat: Floats, places: Ints, terms: Floats, size: int, planes: int) -> None:
    for n in range(size):
        for s in range(planes):
            flat[unsigned(places[n] + s)] += terms[unsigned(n * planes + s)]


@inlined
def _patch_planes(
    slab: Floats,
    residue: Floats,
    plan: Plan,
    lane: int,
    ids: Ints,
    values: tuple[Floats, Floats],
    weights: Floats,
    planes: int,
) -> None:
    runs, partners, steps, middle = plan.runs[lane], plan.partners, plan.steps, len(weights) // 2
    flat, right, by_steps = slab.reshape(-1), values[1].reshape(-1), weights.reshape(-1)
    left, room = values[0], QUEUED + min(len(ids), 2 * slab.shape[1])
    places, terms, queued = np.empty(room, np.int64), np.empty(room * planes), 0
    for run in range(plan.sizes[lane]):
        slot, a = unsigned(runs[run, SLOT]), unsigned(runs[run, ENTRY])
        first, size = runs[run, FIRST], runs[run, STOP] - runs[run, FIRST]
        row, own_old, own_new = runs[run, SLOT] * slab.shape[1], steps[a, OLD], steps[a, NEW]
        for s in range(planes):
            l_old, l_new, retracted = left[a, s, OLD], left[a, s, NEW], 0.0
            for n in range(size):
                b = partners[unsigned(first + n)]
                if s == 0:
                    # Cache misses are most of the cost, so cells are fetched well ahead of use.
                    places[unsigned(queued + n)] = place = (row + ids[unsigned(b)]) * planes
                    prefetch(flat, place)
                old = middle + min(max(steps[unsigned(b), OLD] - own_old, -middle), middle)
                new = middle + min(max(steps[unsigned(b), NEW] - own_new, -middle), middle)
                at = 2 * (b * planes + s)
                before = l_old * right[unsigned(at + OLD)] * by_steps[unsigned(old * planes + s)]
                after = l_new * right[unsigned(at + NEW)] * by_steps[unsigned(new * planes + s)]
                terms[unsigned((queued + n) * planes + s)] = after - before
                if s:
                    retracted = max(retracted, abs(before) if before != after else 0.0)
            residue[slot, s] += EPSILON * retracted
        queued += size
        if queued >= QUEUED:
            _scatter(flat, places, terms, queued, planes)
            queued = 0
    _scatter(flat, places, terms, queued, planes)


@kernel
def patch_sums(
    slab: Floats,
    residue: Floats,
    plan: Plan,
    lane: int,
    ids: Ints,
    values: tuple[Floats, Floats],
    weights: Floats,
) -> None:
    """Add one lane's terms, and add to `residue` the error that retracting may leave.

    `weights` is indexed by steps, counted from its middle, and by statistic; its ends stand for
    all steps beyond. A pair's statistics lie side by side, so that one cache miss serves them all.
    """
    if slab.shape[2] == 2:  # the usual case, compiled for that number
        _patch_planes(slab, residue, plan, lane, ids, values, weights, 2)
    else:
        _patch_planes(slab, residue, plan, lane, ids, values, weights, slab.shape[2])


@bare
def patch_histogram(slab: Array, plan: Plan, lane: int, change: Change, bins: Floats) -> None:
    """Count one lane's pairs out and in. Whole numbers leave no residue."""
    ids, was, now, runs = change.ids, change.was, change.now, plan.runs[lane]
    for run in range(plan.sizes[lane]):
        slot, a = runs[run, SLOT], runs[run, ENTRY]
        for b in plan.partners[runs[run, FIRST] : runs[run, STOP]]:
            if was[a] and was[b]:
                slab[slot, ids[b], int(bins[a, 0, OLD]), int(bins[b, 0, OLD])] -= 1
            if now[a] and now[b]:
                slab[slot, ids[b], int(bins[a, 0, NEW]), int(bins[b, 0, NEW])] += 1
