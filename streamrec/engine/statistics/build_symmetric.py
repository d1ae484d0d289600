"""Builds and prefilters all rows of a symmetric statistic at once, summing each pair only once.

`build` picks it when most rows are asked for. Subjects go from the most rated down, and each tile
of 64 (see `build_simd`) is summed only with those after it. So the long rows of raters are read by
few tiles. A pair is offered to the top-k buffers of both its subjects, and each buffer has a
threshold that rises as it fills.
"""

import math
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.ratings.pool import Pool
from streamrec.engine.statistics.build_simd import (
    TILE_ROWS,
    Packed,
    SimdBuilder,
    add_up,
    blank_tile,
    toggle,
)
from streamrec.engine.statistics.prefilter import Criteria, Prefilter, estimate, threshold_for
from streamrec.jit.arrays import as_numbers
from streamrec.jit.compile import bare, inlined, kernel
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask
from streamrec.threads import THREADS, run_all

VISIT_TERMS, PLACE_TERMS = 40, 30
"""How many terms take as long as a tile's visit to a subject, and as filling a buffer's place."""
MAX_PLACES = 1 << 23
OFFERED_AT_ONCE = 1 << 14
FETCHED_AHEAD = 128
OVERFLOWED = -1
ID, COUNT, UNITS, OWNER = range(4)


class PairBuffer(NamedTuple):
    """Pairs in a flat list, or in a row for each subject.

    The last axis of `fields` is ID, COUNT, UNITS (the sum) and, in a flat list, OWNER (the row's
    subject). `estimates` are the pairs' approximate similarities.
    """

    fields: Array
    estimates: Floats


class TopKBuffers(NamedTuple):
    """For each subject, its best pairs so far, their number, and what a new one must exceed."""

    pairs: PairBuffer
    sizes: Ints
    """`OVERFLOWED` where too many pairs tie."""
    thresholds: Floats


def symmetric_cost(simd: SimdBuilder, prefilter: Prefilter) -> float:
    """How many terms take as long as building all rows this way. Infinite where it cannot."""
    subjects, products = simd.subjects, prefilter.products
    size, places = len(subjects), len(subjects) * prefilter.criteria.k
    is_alone = len(simd.statistics) <= 2 and simd.statistics[-1] == products
    if not is_alone or products != products.transposed or places > MAX_PLACES:
        return math.inf
    tiles_met = np.arange(size, 0, -1) / TILE_ROWS + 1
    return float((np.sort(subjects.counts) + VISIT_TERMS) @ tiles_met + PLACE_TERMS * places)


class SymmetricBuilder:
    """Does all the work when it is made. Rows that it `holds` can then be `read`."""

    def __init__(self, simd: SimdBuilder, prefilter: Prefilter) -> None:
        self._simd, self._criteria = simd, prefilter.criteria
        self._packed = simd.packed[prefilter.products.left]
        size, capacity = len(simd.subjects), 2 * prefilter.criteria.k + 8
        pairs = PairBuffer(np.empty((size, capacity, OWNER), np.uint32), np.empty((size, capacity)))
        self._lists = TopKBuffers(pairs, np.zeros(size, np.int64), np.full(size, -np.inf))
        self._order = as_numbers(np.argsort(-simd.subjects.counts))
        self._starts, self._offering = iter(range(0, size, TILE_ROWS)), Lock()
        run_all(self._work, range(THREADS))

    def holds(self, rows: Ints) -> Mask:
        return np.not_equal(self._lists.sizes[rows], OVERFLOWED)

    def read(self, rows: Ints) -> tuple[Ints, Ints, Floats, Floats]:
        """The offsets, and the partners, counts and sums of the pairs that pass the prefilter."""
        return _read(self._lists, rows, self._criteria.k, self._packed.unit**2)

    def _work(self, _: int) -> None:
        pool, packed, lists = self._simd.subjects.pool, self._packed, self._lists
        tile, most = blank_tile(len(self._simd.raters)), OFFERED_AT_ONCE + TILE_ROWS
        found = PairBuffer(np.empty((most, OWNER + 1), np.uint32), np.empty(most))
        scratch = (
            np.empty((2, TILE_ROWS), np.uint32),
            np.empty((3, TILE_ROWS)),
            np.empty(TILE_ROWS + 1, np.uint8),
        )
        buffer = np.empty(lists.pairs.estimates.shape[1] + 1)
        for start in self._starts:
            check_deadline()
            order, place = self._order[start:], 0
            toggle(tile, pool, order[:TILE_ROWS], packed.units)
            while place < len(order):
                thresholds, remaining = lists.thresholds, (order, place)
                place, size = _scan_tile(
                    tile, pool, packed, remaining, self._criteria, thresholds, scratch, found
                )
                with self._offering:
                    _offer_all(lists, found, size, self._criteria, buffer)
            toggle(tile, pool, order[:TILE_ROWS], packed.units)


@bare
def _scan_tile(
    tile: Array,
    pool: Pool,
    packed: Packed,
    remaining: tuple[Ints, int],
    criteria: Criteria,
    thresholds: Floats,
    scratch: tuple[Array, Floats, Array],
    found: PairBuffer,
) -> tuple[int, int]:
    """List in `found` the tile's pairs that exceed either subject's threshold.

    `remaining` is the subjects from the tile's first on, and the place of the next one to visit.
    Returns the place at which `found` was full, and its size. A threshold that another thread
    raises meanwhile does no harm.
    """
    (order, first), (totals, by_row, passing), (fields, estimates) = remaining, scratch, found
    _, squares, damping, shrink, least, _ = criteria
    own_squares, own_thresholds, values, size = by_row[0], by_row[1], by_row[2], 0
    unit = packed.unit * packed.unit
    for r in range(min(TILE_ROWS, len(order))):
        own_squares[r], own_thresholds[r] = squares[order[r]], thresholds[order[r]]
    for place in range(first, len(order)):
        if size + TILE_ROWS > len(estimates):
            return place, size
        j, rows, many = unsigned(order[place]), min(TILE_ROWS, place), 0
        ahead = pool.start[unsigned(order[min(place + 2, len(order) - 1)])]
        for step in range(0, FETCHED_AHEAD, 16):
            prefetch(pool.ids, ahead + step)
            prefetch(packed.units, ahead + step)
        add_up(tile, packed.highest, pool, packed, j, totals)
        its_squares, its_threshold = squares[j], thresholds[j]
        for r in range(rows):
            count, total = float(totals[0, r]), totals[1, r] * unit
            values[r] = estimate(count, total, own_squares[r] * its_squares, damping, shrink, least)
            many += (values[r] > own_thresholds[r]) | (values[r] > its_threshold)
        listed = 0
        for r in range(rows if many else 0):
            passing[unsigned(listed)] = r
            listed += values[r] > min(own_thresholds[r], its_threshold)
        for n in range(listed):
            r, to, size = unsigned(passing[n]), unsigned(size), size + 1
            fields[to, OWNER], fields[to, ID], estimates[to] = order[r], j, values[r]
            fields[to, COUNT], fields[to, UNITS] = totals[0, r], totals[1, r]
    return len(order), size


@bare
def _prune(lists: TopKBuffers, owner: int, k: int, buffer: Floats) -> None:
    """Raise a buffer's threshold as far as its pairs allow, and drop those under it."""
    fields, estimates = (
        lists.pairs.fields[owner],
        lists.pairs.estimates[owner, : lists.sizes[owner]],
    )
    threshold, size = max(threshold_for(estimates, k, buffer), lists.thresholds[owner]), 0
    for p in range(len(estimates)):
        to, value = unsigned(size), estimates[p]
        fields[to, ID], fields[to, COUNT], fields[to, UNITS] = (
            fields[p, ID],
            fields[p, COUNT],
            fields[p, UNITS],
        )
        estimates[to], size = value, size + (value > threshold)
    lists.sizes[owner], lists.thresholds[owner] = size, threshold


@inlined
def _offer(
    lists: TopKBuffers,
    found: PairBuffer,
    p: int,
    sides: tuple[int, int],
    criteria: Criteria,
    buffer: Floats,
) -> None:
    ((fields, estimates), sizes, thresholds), (owner, other) = lists, sides
    if found.estimates[p] > thresholds[owner] and (
        len(criteria.allowed) == 0 or criteria.allowed[other]
    ):
        to, capacity = unsigned(sizes[owner]), estimates.shape[1]
        fields[owner, to, ID], estimates[owner, to] = other, found.estimates[p]
        fields[owner, to, COUNT] = found.fields[p, COUNT]
        fields[owner, to, UNITS] = found.fields[p, UNITS]
        sizes[owner] += 1
        if sizes[owner] == capacity:
            _prune(lists, owner, criteria.k, buffer)
            if sizes[owner] >= capacity - criteria.k // 4:
                sizes[owner], thresholds[owner] = OVERFLOWED, math.inf


@bare
def _offer_all(
    lists: TopKBuffers, found: PairBuffer, size: int, criteria: Criteria, buffer: Floats
) -> None:
    for p in range(size):
        a, b = unsigned(found.fields[p, OWNER]), unsigned(found.fields[p, ID])
        _offer(lists, found, p, (a, b), criteria, buffer)
        _offer(lists, found, p, (b, a), criteria, buffer)


@kernel
def _read(lists: TopKBuffers, rows: Ints, k: int, unit: float) -> tuple[Ints, Ints, Floats, Floats]:
    fields, offsets = lists.pairs.fields, np.zeros(len(rows) + 1, np.int64)
    buffer = np.empty(fields.shape[1] + 1)
    for r in range(len(rows)):
        _prune(lists, unsigned(rows[r]), k, buffer)
        offsets[r + 1] = offsets[r] + lists.sizes[rows[r]]
    size = offsets[-1]
    ids, counts, sums = np.empty(size, np.int32), np.empty(size), np.empty(size)
    for r in range(len(rows)):
        row = unsigned(rows[r])
        for p in range(lists.sizes[row]):
            to = unsigned(offsets[r] + p)
            ids[to], counts[to] = fields[row, p, ID], fields[row, p, COUNT]
            sums[to] = fields[row, p, UNITS] * unit
    return offsets, ids, counts, sums
