"""Sifts all rows of a symmetric statistic at once, and sums each pair only once.

Subjects go from the most rated down, and each panel of 64 meets only those after it. So the long
lists of raters are read by few panels. A pair is offered to the shortlists of both its sides, and
each shortlist has a bar that rises as it fills.
"""

import math
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Pool
from streamrec.engine.statistics.build_simd import LINE, Packed, Panels, add_up, blank_lines, toggle
from streamrec.engine.statistics.prefilter import Mesh, Prefilter, bar_for, estimate
from streamrec.jit.arrays import as_numbers
from streamrec.jit.compile import bare, inlined, kernel
from streamrec.jit.intrinsics import prefetch, unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask
from streamrec.threads import THREADS, run_all

MEETING_TERMS, PLACE_TERMS = 40, 30
"""How many terms take as long as a panel's meeting a subject, and as filling a list's place."""
MAX_PLACES = 1 << 23
OFFERED_AT_ONCE = 1 << 14
FETCHED_AHEAD = 128
OVERFLOWN = -1
ID, COUNT, UNITS, OWNER = range(4)


class Pile(NamedTuple):
    """Pairs, or for each subject a row of them: their facts, by the names above, and estimates."""

    facts: Array
    estimates: Floats


class Shortlists(NamedTuple):
    pile: Pile
    sizes: Ints
    """`OVERFLOWN` where too many pairs tie."""
    bars: Floats


def triangle_terms(panels: Panels, prefilter: Prefilter) -> float:
    """How many terms take as long as the whole triangle. Infinite where it cannot be used."""
    subjects, products = panels.subjects, prefilter.products
    size, places = len(subjects), len(subjects) * prefilter.mesh.k
    is_alone = len(panels.statistics) <= 2 and panels.statistics[-1] == products
    if not is_alone or products != products.transposed or places > MAX_PLACES:
        return math.inf
    panels_met = np.arange(size, 0, -1) / LINE + 1
    return float((np.sort(subjects.counts) + MEETING_TERMS) @ panels_met + PLACE_TERMS * places)


class Triangle:
    def __init__(self, panels: Panels, prefilter: Prefilter) -> None:
        self._panels, self._mesh = panels, prefilter.mesh
        self._packed = panels.packed[prefilter.products.left]
        size, room = len(panels.subjects), 2 * prefilter.mesh.k + 8
        pile = Pile(np.empty((size, room, OWNER), np.uint32), np.empty((size, room)))
        self._lists = Shortlists(pile, np.zeros(size, np.int64), np.full(size, -np.inf))
        self._order = as_numbers(np.argsort(-panels.subjects.counts))
        self._starts, self._offering = iter(range(0, size, LINE)), Lock()
        run_all(self._work, range(THREADS))

    def holds(self, rows: Ints) -> Mask:
        return np.not_equal(self._lists.sizes[rows], OVERFLOWN)

    def read(self, rows: Ints) -> tuple[Ints, Ints, Floats, Floats]:
        """The offsets, and the partners, counts and sums of the pairs that pass the prefilter."""
        return _read(self._lists, rows, self._mesh.k, self._packed.unit**2)

    def _work(self, _: int) -> None:
        pool, packed, lists = self._panels.subjects.pool, self._packed, self._lists
        lines, most = blank_lines(len(self._panels.raters)), OFFERED_AT_ONCE + LINE
        found = Pile(np.empty((most, OWNER + 1), np.uint32), np.empty(most))
        room = np.empty((2, LINE), np.uint32), np.empty((3, LINE)), np.empty(LINE + 1, np.uint8)
        spare = np.empty(lists.pile.estimates.shape[1] + 1)
        for start in self._starts:
            order, place = self._order[start:], 0
            toggle(lines, pool, order[:LINE], packed.units)
            while place < len(order):
                bars, met = lists.bars, (order, place)
                place, size = _meet(lines, pool, packed, met, self._mesh, bars, room, found)
                with self._offering:
                    _offer_all(lists, found, size, self._mesh, spare)
            toggle(lines, pool, order[:LINE], packed.units)


@bare
def _meet(
    lines: Array,
    pool: Pool,
    packed: Packed,
    met: tuple[Ints, int],
    mesh: Mesh,
    bars: Floats,
    room: tuple[Array, Floats, Array],
    found: Pile,
) -> tuple[int, int]:
    """Find pairs that clear either side's bar. A bar that rises meanwhile does no harm.

    `met` is the subjects from the panel's first on, and the place of the next one to meet. Returns
    the place at which `found` was full, and its size.
    """
    (order, first), (totals, by_row, clearing), (facts, estimates) = met, room, found
    _, squares, damping, shrink, least, _ = mesh
    own_squares, own_bars, values, size = by_row[0], by_row[1], by_row[2], 0
    unit = packed.unit * packed.unit
    for r in range(min(LINE, len(order))):
        own_squares[r], own_bars[r] = squares[order[r]], bars[order[r]]
    for place in range(first, len(order)):
        if size + LINE > len(estimates):
            return place, size
        j, rows, many = unsigned(order[place]), min(LINE, place), 0
        ahead = pool.start[unsigned(order[min(place + 2, len(order) - 1)])]
        for step in range(0, FETCHED_AHEAD, 16):
            prefetch(pool.ids, ahead + step)
            prefetch(packed.units, ahead + step)
        add_up(lines, packed.highest, pool, packed, j, totals)
        its_squares, its_bar = squares[j], bars[j]
        for r in range(rows):
            count, total = float(totals[0, r]), totals[1, r] * unit
            values[r] = estimate(count, total, own_squares[r] * its_squares, damping, shrink, least)
            many += (values[r] > own_bars[r]) | (values[r] > its_bar)
        listed = 0
        for r in range(rows if many else 0):
            clearing[unsigned(listed)] = r
            listed += values[r] > min(own_bars[r], its_bar)
        for n in range(listed):
            r, to, size = unsigned(clearing[n]), unsigned(size), size + 1
            facts[to, OWNER], facts[to, ID], estimates[to] = order[r], j, values[r]
            facts[to, COUNT], facts[to, UNITS] = totals[0, r], totals[1, r]
    return len(order), size


@bare
def _thin(lists: Shortlists, owner: int, k: int, spare: Floats) -> None:
    """Raise a list's bar as far as its pairs allow, and drop those under it."""
    facts, estimates = lists.pile.facts[owner], lists.pile.estimates[owner, : lists.sizes[owner]]
    bar, size = max(bar_for(estimates, k, spare), lists.bars[owner]), 0
    for p in range(len(estimates)):
        to, value = unsigned(size), estimates[p]
        facts[to, ID], facts[to, COUNT], facts[to, UNITS] = (
            facts[p, ID],
            facts[p, COUNT],
            facts[p, UNITS],
        )
        estimates[to], size = value, size + (value > bar)
    lists.sizes[owner], lists.bars[owner] = size, bar


@inlined
def _offer(
    lists: Shortlists, found: Pile, p: int, sides: tuple[int, int], mesh: Mesh, spare: Floats
) -> None:
    ((facts, estimates), sizes, bars), (owner, other) = lists, sides
    if found.estimates[p] > bars[owner] and (len(mesh.allowed) == 0 or mesh.allowed[other]):
        to, room = unsigned(sizes[owner]), estimates.shape[1]
        facts[owner, to, ID], estimates[owner, to] = other, found.estimates[p]
        facts[owner, to, COUNT] = found.facts[p, COUNT]
        facts[owner, to, UNITS] = found.facts[p, UNITS]
        sizes[owner] += 1
        if sizes[owner] == room:
            _thin(lists, owner, mesh.k, spare)
            if sizes[owner] >= room - mesh.k // 4:
                sizes[owner], bars[owner] = OVERFLOWN, math.inf


@bare
def _offer_all(lists: Shortlists, found: Pile, size: int, mesh: Mesh, spare: Floats) -> None:
    for p in range(size):
        a, b = unsigned(found.facts[p, OWNER]), unsigned(found.facts[p, ID])
        _offer(lists, found, p, (a, b), mesh, spare)
        _offer(lists, found, p, (b, a), mesh, spare)


@kernel
def _read(lists: Shortlists, rows: Ints, k: int, unit: float) -> tuple[Ints, Ints, Floats, Floats]:
    facts, offsets = lists.pile.facts, np.zeros(len(rows) + 1, np.int64)
    spare = np.empty(facts.shape[1] + 1)
    for r in range(len(rows)):
        _thin(lists, unsigned(rows[r]), k, spare)
        offsets[r + 1] = offsets[r] + lists.sizes[rows[r]]
    size = offsets[-1]
    ids, counts, sums = np.empty(size, np.int32), np.empty(size), np.empty(size)
    for r in range(len(rows)):
        row = unsigned(rows[r])
        for p in range(lists.sizes[row]):
            to = unsigned(offsets[r] + p)
            ids[to], counts[to] = facts[row, p, ID], facts[row, p, COUNT]
            sums[to] = facts[row, p, UNITS] * unit
    return offsets, ids, counts, sums
