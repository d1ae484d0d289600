"""Kernels that add up rows term by term, walking the lists of each row's raters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamrec.engine.arrays import Array, inlined, kernel, prefetch, unsigned
from streamrec.engine.profiles import Pool
from streamrec.engine.reach import Reach
from streamrec.engine.sieve import COUNT, Mesh, sift
from streamrec.plugin import Floats, Ints

AHEAD = 4
SUM = 1
"""The plane beside the count."""

Layout = tuple[Ints, Ints, Ints, Ints]
"""Some rows, their pairs' offsets and partners, and the offsets of the rows' own ratings."""
Terms = tuple[Floats, Floats, Floats]
"""Left values by rating, the right column and the window. The last two are empty for all ones."""


@inlined
def _fetch_ahead(column: Array, first: Ints, stop: Ints, e: int) -> None:
    """Start loading the head of a list that is summed shortly, as each lies somewhere else."""
    ahead = unsigned(min(e + AHEAD, len(first) - 1))
    for at in range(first[ahead], min(stop[ahead], first[ahead] + 64), 64 // column.itemsize):
        prefetch(column, at)


@inlined
def _add_terms(
    row: Floats, planes: int, e: int, reach: Reach, terms: Terms, partners: Ints, steps: Ints
) -> None:
    """Add one rater's left · right · window. With two planes, each sum follows its count."""
    (first, stop, own), (left, right, window) = reach, terms
    value, shift = left[e], len(window) // 2 - own[e]
    _fetch_ahead(partners, first, stop, e)
    _fetch_ahead(right, first, stop, e)
    if len(window):
        _fetch_ahead(steps, first, stop, e)
    for k in range(unsigned(first[e]), unsigned(stop[e])):
        term, cell = value * right[k] if len(right) else value, planes * partners[k]
        term = term * window[unsigned(steps[k] + shift)] if len(window) else term
        row[unsigned(cell + planes - 1)] += term
        if planes == 2:
            row[unsigned(cell + COUNT)] += 1


@kernel
def find_pairs(
    block: tuple[Ints, Ints, Ints],
    reach: Reach,
    terms: Terms,
    raters: Pool,
    mesh: Mesh,
    row: Floats,
) -> tuple[Ints, Ints, Floats, Floats]:
    """The rows' offsets, and the partners, counts and sums of the pairs that pass `mesh`.

    `row` has a count and a sum for each id, and is zero before and after. Where so many pairs tie
    that the mesh holds few back, only the first rows are done.
    """
    (rows, entries, costs), (first, stop, _) = block, reach
    partners, steps, cells, width = raters.ids, raters.steps, row.reshape(-1), len(row)
    most, longest = 1, 0
    for cost in costs:
        most, longest = most + min(cost, width), max(longest, min(cost, width))
    most = min(most, 2 * (mesh.k * len(rows) + longest) + 1) if mesh.k else most
    offsets, ids = np.zeros(len(rows) + 1, np.int64), np.empty(most, np.int32)
    counts, sums, at = np.empty(most), np.empty(most), 0
    dense_from = width // 3 if mesh.k else width
    met = np.empty(longest + 1, np.int32)
    room = np.empty(3 * (width if longest > dense_from else longest) + 1 if mesh.k else 0)
    for r in range(len(rows)):
        if at + min(costs[r], width) >= most:
            offsets = offsets[: r + 1]
            break
        own, is_dense, listed = rows[r], costs[r] > dense_from, 0
        row[own, COUNT] = 1  # as if met before, which keeps the diagonal out
        for e in range(entries[r], entries[r + 1]):
            if not is_dense:
                for k in range(unsigned(first[e]), unsigned(stop[e])):
                    met[unsigned(listed)] = partners[k]
                    listed += cells[unsigned(2 * partners[k] + COUNT)] == 0
            _add_terms(cells, 2, e, reach, terms, partners, steps)
        row[own] = 0
        if mesh.k and (is_dense or listed > mesh.k):
            at += sift(row, SUM, own, met[:listed], mesh, room, ids[at:])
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
    return offsets, ids[:at], counts[:at], sums[:at]


@kernel
def sum_pairs(layout: Layout, reach: Reach, terms: Terms, raters: Pool, row: Floats) -> Floats:
    """One more sum for rows of which all pairs are laid out. `row` is zero before and after."""
    rows, offsets, ids, entries = layout
    partners, steps, sums = raters.ids, raters.steps, np.empty(len(ids))
    for r in range(len(rows)):
        for e in range(entries[r], entries[r + 1]):
            _add_terms(row, 1, e, reach, terms, partners, steps)
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            sums[p], row[unsigned(ids[p])] = row[unsigned(ids[p])], 0
        row[rows[r]] = 0
    return sums


@inlined
def _each_co_rating(
    layout: Layout,
    reach: Reach,
    values: tuple[Floats, Floats],
    partners: Ints,
    width: int,
    note: Callable[[Any, int, float, float], None],
    notes: Any,
) -> None:
    (rows, offsets, ids, entries), (first, stop, _), (left, right) = layout, reach, values
    pair_of = np.empty(width, np.int64)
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


@kernel
def count_cells(
    layout: Layout,
    reach: Reach,
    bins: tuple[Floats, Floats],
    partners: Ints,
    width: int,
    cells: Array,
) -> None:
    _each_co_rating(layout, reach, bins, partners, width, _count, cells)


@kernel
def list_co_ratings(
    layout: Layout,
    reach: Reach,
    values: tuple[Floats, Floats],
    partners: Ints,
    width: int,
    lists: tuple[Ints, Floats, Floats],
) -> None:
    """Write each pair's co-ratings into the last two `lists`, from its cursor in the first."""
    _each_co_rating(layout, reach, values, partners, width, _append, lists)
