"""Kernels that add up rows term by term, walking the lists of each row's raters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamrec.engine.arrays import Array, bare, inlined, prefetch, unsigned
from streamrec.engine.profiles import Pool
from streamrec.engine.reach import Reach
from streamrec.engine.sieve import COUNT, ROOM, Mesh, sift
from streamrec.plugin import Floats, Ints

AHEAD, HEAD = 4, 96
"""While one rater is summed, this many entries are fetched of the one so far ahead."""
DENSE_SIFTING = 3
"""A row with terms for one id in this many is sifted whole, which is quicker than listing."""
SUM = 1
"""The plane beside the count."""

Layout = tuple[Ints, Ints, Ints, Ints]
"""Some rows, their pairs' offsets and partners, and the offsets of the rows' own ratings."""
Terms = tuple[Floats, Floats, Floats]
"""Left values by rating, the right column and the window. The last two are empty for all ones."""


@inlined
def _fetch_ahead(column: Array, per_line: int, first: int, stop: int) -> None:
    """Start loading the head of a list that is summed shortly, as each lies somewhere else."""
    while first < stop:
        prefetch(column, first)
        first += per_line
    prefetch(column, stop - 1)


@inlined
def _add_raters(
    row: Floats, planes: int, raters: range, reach: Reach, terms: Terms, pool: Pool, met: Ints
) -> int:
    """Add these raters' left · right · window. With two planes, each sum follows its count.

    Unless `met` is empty, it gets the partners that counted 0 before. Returns how many.
    """
    (first, stop, own), (left, right, window) = reach, terms
    partners, steps, listed = pool.ids, pool.steps, 0
    for e in raters:
        ahead = unsigned(min(e + AHEAD, len(first) - 1))
        head = first[ahead], min(stop[ahead], first[ahead] + HEAD)
        _fetch_ahead(partners, 16, head[0], head[1])
        if len(right):
            _fetch_ahead(right, 8, head[0], head[1])
        if len(window):
            _fetch_ahead(steps, 16, head[0], head[1])
        value, shift = left[e], len(window) // 2 - own[e]
        for k in range(unsigned(first[e]), unsigned(stop[e])):
            term, cell = value * right[k] if len(right) else value, planes * partners[k]
            term = term * window[unsigned(steps[k] + shift)] if len(window) else term
            if len(met):
                met[unsigned(listed)] = partners[k]
                listed += row[unsigned(cell + COUNT)] == 0
            row[unsigned(cell + planes - 1)] += term
            if planes == 2:
                row[unsigned(cell + COUNT)] += 1
    return listed


def find_pairs(
    block: tuple[Ints, Ints, Ints], reach: Reach, terms: Terms, pool: Pool, mesh: Mesh, row: Floats
) -> tuple[Ints, Ints, Floats, Floats]:
    """The rows' offsets, and the partners, counts and sums of the pairs that pass `mesh`.

    `row` has a count and a sum for each id, and is zero before and after. Where so many pairs tie
    that the mesh holds few back, only the first rows are done.
    """
    pairs = np.minimum(block[2], len(row))
    most, longest = int(pairs.sum()), int(pairs.max(initial=0))
    most = 1 + (min(most, 2 * (mesh.k * len(pairs) + longest)) if mesh.k else most)
    offsets = np.zeros(len(pairs) + 1, np.int64)
    ids, counts, sums = np.empty(most, np.int32), np.empty(most), np.empty(most)
    scanned = min(DENSE_SIFTING * (longest + 1), len(row))
    room = np.empty(longest + 2, np.int32), np.empty(ROOM * scanned + 1 if mesh.k else 0)
    done = _find_pairs(block, reach, terms, pool, mesh, row, room, (offsets, ids, counts, sums))
    return offsets[: done + 1], ids[: offsets[done]], counts[: offsets[done]], sums[: offsets[done]]


@bare
def _find_pairs(
    block: tuple[Ints, Ints, Ints],
    reach: Reach,
    terms: Terms,
    pool: Pool,
    mesh: Mesh,
    row: Floats,
    room: tuple[Ints, Floats],
    found: tuple[Ints, Ints, Floats, Floats],
) -> int:
    (rows, entries, costs), (met, estimates), (offsets, ids, counts, sums) = block, room, found
    cells, width, at = row.reshape(-1), len(row), 0
    for r in range(len(rows)):
        if at + min(costs[r], width) >= len(ids):
            return r
        own, raters = rows[r], range(entries[r], entries[r + 1])
        is_dense = costs[r] * (DENSE_SIFTING if mesh.k else 1) > width
        row[own, COUNT] = 1  # as if met before, which keeps the diagonal out
        listed = _add_raters(cells, 2, raters, reach, terms, pool, met[:0] if is_dense else met)
        row[own, COUNT] = row[own, SUM] = 0
        if mesh.k and (is_dense or listed > mesh.k):
            at += sift(row, SUM, own, met[:listed], mesh, estimates, ids[at:])
        else:
            for j in range(width if is_dense else 0):
                ids[unsigned(at)] = j
                at += cells[2 * j + COUNT] > 0
            for p in range(listed):
                ids[unsigned(at)], at = met[p], at + 1
        for p in range(unsigned(offsets[r]), unsigned(at)):
            j = 2 * ids[p]
            counts[p], sums[p] = cells[unsigned(j + COUNT)], cells[unsigned(j + SUM)]
        offsets[r + 1] = at
        for cell in range(len(cells) if is_dense else 0):
            cells[cell] = 0
        for p in range(listed):
            cells[unsigned(2 * met[p] + COUNT)] = cells[unsigned(2 * met[p] + SUM)] = 0
    return len(rows)


@bare
def sum_pairs(
    layout: Layout, reach: Reach, terms: Terms, pool: Pool, row: Floats, sums: Floats
) -> None:
    """One more sum for rows of which all pairs are laid out. `row` is zero before and after."""
    rows, offsets, ids, entries = layout
    for r in range(len(rows)):
        _add_raters(row, 1, range(entries[r], entries[r + 1]), reach, terms, pool, ids[:0])
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            sums[p], row[unsigned(ids[p])] = row[unsigned(ids[p])], 0
        row[rows[r]] = 0


@inlined
def _each_co_rating(
    layout: Layout,
    reach: Reach,
    values: tuple[Floats, Floats],
    partners: Ints,
    pair_of: Ints,
    note: Callable[[Any, int, float, float], None],
    notes: Any,
) -> None:
    (rows, offsets, ids, entries), (first, stop, _), (left, right) = layout, reach, values
    for r in range(len(rows)):
        for p in range(offsets[r], offsets[r + 1]):
            pair_of[ids[p]] = p
        for e in range(entries[r], entries[r + 1]):
            for k in range(unsigned(first[e]), unsigned(stop[e])):
                if partners[k] != rows[r]:
                    note(notes, unsigned(pair_of[unsigned(partners[k])]), left[e], right[k])


@inlined
def _count(cells: Array, pair: int, x: float, y: float) -> None:
    cells[pair, unsigned(x), unsigned(y)] += 1


@inlined
def _append(lists: tuple[Ints, Floats, Floats], pair: int, x: float, y: float) -> None:
    cursors, left, right = lists
    to = unsigned(cursors[pair])
    left[to], right[to], cursors[pair] = x, y, cursors[pair] + 1


@bare
def count_cells(
    layout: Layout,
    reach: Reach,
    bins: tuple[Floats, Floats],
    partners: Ints,
    pair_of: Ints,
    cells: Array,
) -> None:
    _each_co_rating(layout, reach, bins, partners, pair_of, _count, cells)


@bare
def list_co_ratings(
    layout: Layout,
    reach: Reach,
    values: tuple[Floats, Floats],
    partners: Ints,
    pair_of: Ints,
    lists: tuple[Ints, Floats, Floats],
) -> None:
    """Write each pair's co-ratings into the last two `lists`, from its cursor in the first."""
    _each_co_rating(layout, reach, values, partners, pair_of, _append, lists)
