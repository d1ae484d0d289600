"""Kernels that add a change to cached rows, for `RowCache.patch`.

For one user, with l and r the features and w the window's weight for the steps between a and b:

    ΔS[a, b] = l_new(a) · r_new(b) · w_new − l_old(a) · r_old(b) · w_old

Only the terms that can differ are visited: all of a's if l(a) changed, and otherwise those where
r(b) changed or a step came or went between the two. No window means that all share one step.
These terms are planned first, so that threads can share them and dropped rows cost nothing more.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.delta import Change
from streamrec.jit.arrays import EPSILON
from streamrec.jit.compile import bare, inlined, kernel
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

OLD, NEW = 0, 1
SLOT, ENTRY, FIRST, STOP = range(4)
QUEUED = 256
RUN_COST = 4
"""Reaching a row at all costs about as much as this many of its cells."""


class Plan(NamedTuple):
    """Runs of terms. A run pairs one entry, in its row's slot, with some of the `partners`."""

    runs: Ints
    """By thread, run, and SLOT, ENTRY, FIRST or STOP. Each slot belongs to one thread."""
    sizes: Ints
    """How many runs each thread has."""
    partners: Ints
    """All the entries, and then those whose right values changed."""
    steps: Ints
    """By entry, and OLD or NEW."""
    bounds: Ints
    """By entry, the first and stop of those within its reach."""
    edges: Ints
    """By step of one segment, the first and stop of its entries."""
    moved_before: Ints
    """By entry, where in `partners` those from it on begin whose right values changed."""

    @classmethod
    def blank(cls, entries: int, threads: int) -> "Plan":
        shapes = 2 * entries + 1, (entries, 2), (entries, 2), (entries + 2, 2), entries + 1
        runs, sizes = np.empty((threads, 3 * entries, 4), np.int32), np.zeros(threads, np.int64)
        return cls._make((runs, sizes, *(np.empty(shape, np.int32) for shape in shapes)))


@inlined
def _measure(
    plan: Plan, times: Floats, present: Mask, state: int, start: int, stop: int, reach: int
) -> None:
    """Number one segment's steps, and widen each present entry's bounds to its window."""
    steps, bounds, edges = plan.steps, plan.bounds, plan.edges
    step, previous, end = 0, -1.0, 0
    for entry in range(start, stop):
        k, edges[unsigned(step + 1), 0] = unsigned(entry), entry
        if present[k]:
            step += times[k] != previous
            previous, end = times[k], entry + 1
        steps[k, state], edges[unsigned(step), 1] = step, end
    for k in range(unsigned(start), unsigned(stop)):
        if present[k]:
            own = steps[k, state]
            bounds[k, 0] = min(bounds[k, 0], edges[unsigned(max(own - reach, 1)), 0])
            bounds[k, 1] = max(bounds[k, 1], edges[unsigned(min(own + reach, step)), 1])


@inlined
def _has_changed(values: Floats, k: int) -> bool:
    changed = False
    for s in range(values.shape[1]):
        changed |= values[unsigned(k), s, OLD] != values[unsigned(k), s, NEW]
    return changed


@inlined
def _same_shift_until(change: Change, steps: Ints, first: int, stop: int) -> int:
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
    # Threads take slots in blocks, which keeps them off each other's cache lines.
    thread = unsigned((slot >> 3 & 63) * len(plan.sizes) >> 6)
    run = unsigned(plan.sizes[thread])
    plan.runs[thread, run, SLOT], plan.runs[thread, run, ENTRY] = slot, entry
    plan.runs[thread, run, FIRST], plan.runs[thread, run, STOP] = first, stop
    plan.sizes[thread] += 1
    return stop - first + RUN_COST


@bare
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
    (left, right), offsets, partners, bounds = values, change.offsets, plan.partners, plan.bounds
    moved_before, moved, total = plan.moved_before, len(change.ids), 0
    for g in range(len(offsets) - 1):
        start, stop = offsets[g], offsets[g + 1]
        for entry in range(start, stop):
            k = unsigned(entry)
            bounds[k, 0], bounds[k, 1] = stop, start
            partners[k] = partners[unsigned(moved)] = entry
            moved_before[k], moved = moved, moved + _has_changed(right, entry)
        moved_before[stop] = moved
        _measure(plan, change.times, change.was, OLD, start, stop, reach)
        _measure(plan, change.times, change.now, NEW, start, stop, reach)
        same_from = same_until = start
        for a in range(start, stop):
            k = unsigned(a)
            stays = change.was[k] & change.now[k]
            if a >= same_until and stays:
                same_from, same_until = a, _same_shift_until(change, plan.steps, a, stop)
            slot = slot_of[unsigned(change.ids[k])]
            if slot < 0 or credit[unsigned(slot)] < 0:
                continue
            low, high = bounds[k, 0], bounds[k, 1]
            if stays and not _has_changed(left, a):
                begin, end = max(low, same_from), min(high, same_until)
                inside = moved_before[unsigned(begin)], moved_before[unsigned(end)]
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


@bare
def _term(
    left: tuple[float, float], right: Floats, weights: Floats, at: tuple[int, int, int], s: int
) -> tuple[float, float]:
    """A term's change, and how much it retracts. `at` are its places in plane 0 of the tables."""
    value, plane = at[0] + unsigned(2 * s), unsigned(s)
    before = left[OLD] * right[value] * weights[at[1] + plane]
    after = left[NEW] * right[value + unsigned(NEW)] * weights[at[2] + plane]
    return after - before, abs(before) if before != after else 0.0


@inlined
def _patch_planes(
    slab: Floats,
    error_bounds: Floats,
    plan: Plan,
    thread: int,
    ids: Ints,
    values: tuple[Floats, Floats],
    weights: Floats,
    planes: int,
) -> None:
    runs, partners, steps, middle = plan.runs[thread], plan.partners, plan.steps, len(weights) // 2
    flat, right, by_steps = slab.reshape(-1), values[1].reshape(-1), weights.reshape(-1)
    left, room = values[0], QUEUED + len(ids)
    places, terms, queued = np.empty(room, np.int64), np.empty(room * planes), 0
    for run in range(plan.sizes[thread]):
        slot, a = unsigned(runs[run, SLOT]), unsigned(runs[run, ENTRY])
        first, size = runs[run, FIRST], runs[run, STOP] - runs[run, FIRST]
        row = runs[run, SLOT] * slab.shape[1]
        from_old, from_new = steps[a, OLD] - middle, steps[a, NEW] - middle
        # Two planes at a time share the work of finding a term's places.
        for s in range(0, planes, 2):
            t, most_s, most_t = min(s + 1, planes - 1), 0.0, 0.0
            left_s, left_t = (left[a, s, OLD], left[a, s, NEW]), (left[a, t, OLD], left[a, t, NEW])
            for n in range(size):
                b, to = unsigned(partners[unsigned(first + n)]), queued + n
                # Cells are fetched well ahead of their use, so that the cache misses overlap.
                places[unsigned(to)] = place = (row + ids[b]) * planes
                prefetch(flat, place + t)
                old = min(max(steps[b, OLD] - from_old, 0), 2 * middle)
                new = min(max(steps[b, NEW] - from_new, 0), 2 * middle)
                at = b * unsigned(2 * planes), unsigned(old * planes), unsigned(new * planes)
                terms[unsigned(to * planes + s)], gone_s = _term(left_s, right, by_steps, at, s)
                terms[unsigned(to * planes + t)], gone_t = _term(left_t, right, by_steps, at, t)
                most_s, most_t = max(most_s, gone_s), max(most_t, gone_t)
            if 0 < s < t:  # the counter leaves no rounding error
                error_bounds[slot, s] += EPSILON * most_s
            error_bounds[slot, t] += EPSILON * most_t
        queued += size
        if queued >= QUEUED:
            _scatter(flat, places, terms, queued, planes)
            queued = 0
    _scatter(flat, places, terms, queued, planes)


@kernel
def patch_sums(
    slab: Floats,
    error_bounds: Floats,
    plan: Plan,
    thread: int,
    ids: Ints,
    values: tuple[Floats, Floats],
    weights: Floats,
) -> None:
    """Add one thread's terms, and add to `error_bounds` the error that retracting may leave.

    `weights` is indexed by steps, counted from its middle, and by statistic; its ends stand for
    all steps beyond. A pair's statistics lie side by side, so that one cache miss serves them all.
    """
    if slab.shape[2] == 2:  # the usual case, compiled for that number
        _patch_planes(slab, error_bounds, plan, thread, ids, values, weights, 2)
    else:
        _patch_planes(slab, error_bounds, plan, thread, ids, values, weights, slab.shape[2])


@bare
def patch_histogram(slab: Array, plan: Plan, thread: int, change: Change, bins: Floats) -> None:
    """Count one thread's pairs out and in. Whole numbers leave no rounding error."""
    ids, was, now, runs = change.ids, change.was, change.now, plan.runs[thread]
    for run in range(plan.sizes[thread]):
        slot, a = runs[run, SLOT], runs[run, ENTRY]
        for b in plan.partners[runs[run, FIRST] : runs[run, STOP]]:
            if was[a] and was[b]:
                slab[slot, ids[b], int(bins[a, 0, OLD]), int(bins[b, 0, OLD])] -= 1
            if now[a] and now[b]:
                slab[slot, ids[b], int(bins[a, 0, NEW]), int(bins[b, 0, NEW])] += 1
