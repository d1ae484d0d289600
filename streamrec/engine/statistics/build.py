"""Picks the quickest way to build each row that `Rows` lacks, and makes jobs for threads.

All ways give the same sums: `build_sparse` is the general one, `build_simd` takes 64 popular rows
at once, and `build_symmetric` all rows at once. `build_moments` takes all the sums of a correlation
in one pass, and `build_moment_tiles` does that for 56 popular rows at once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamrec.engine.statistics import dense
from streamrec.engine.statistics.build_moment_tiles import tile_cost, tile_sums, tiles_for
from streamrec.engine.statistics.build_moments import Moments, moments_for
from streamrec.engine.statistics.build_simd import TILE_ROWS, SimdBuilder, heavy_from
from streamrec.engine.statistics.build_symmetric import SymmetricBuilder, symmetric_cost
from streamrec.engine.statistics.cache import CachedStatistics
from streamrec.engine.statistics.prefilter import PREFILTERED_PER_PAIR, Prefilter
from streamrec.engine.statistics.side import TERMS_PER_PAIR, Side
from streamrec.jit.arrays import chunks
from streamrec.plugin import CO_RATINGS, Declared, Floats, Ints, Statistic

DENSE_FROM = 0.5
"""A row with this many terms for each id is quickest to sum into a dense one."""


class Block(NamedTuple):
    """CSR rows: row k pairs with `ids[offsets[k]:offsets[k + 1]]`, and never with itself."""

    rows: Ints
    offsets: Ints
    ids: Ints
    columns: dict[Hashable, Any]


class Request(NamedTuple):
    """What blocks must hold, and about how many pairs each."""

    wanted: Sequence[Declared]
    prefilter: Prefilter | None
    """With one, a block may lack the pairs that do not pass it."""
    block_pairs: int

    def dense_parts(self, rows: int, width: int) -> Iterator[slice]:
        pairs = (
            min(width, 2 * (self.prefilter.criteria.k + width // PREFILTERED_PER_PAIR))
            if self.prefilter
            else width
        )
        step = max(1, self.block_pairs // max(1, pairs))
        return (slice(start, start + step) for start in range(0, rows, step))

    def parts(self, effort: Floats) -> Iterator[slice]:
        # In a long job, larger blocks spare the threads much waiting for the GIL.
        return chunks(effort, min(max(effort.sum() / 32, self.block_pairs), 4 * self.block_pairs))


Job = Callable[[], Iterator[Block]]


def build_jobs(
    side: Side, statistics: CachedStatistics, asked: Request, rows: Ints, costs: Floats
) -> list[Job]:
    """Jobs that together yield each of `rows` once. `costs` are the rows' numbers of terms."""
    prefilter, raw, jobs = asked.prefilter, CO_RATINGS in asked.wanted, list[Job]()
    limit = heavy_from(side.subjects)
    simd = None if raw else side.simd(statistics, costs[costs >= limit])
    if simd and prefilter and symmetric_cost(simd, prefilter) < np.minimum(costs, limit).sum():
        symmetric = SymmetricBuilder(simd, prefilter)
        held = symmetric.holds(rows)
        done, rows, costs = rows[held], rows[~held], costs[~held]
        for part in asked.parts(np.full(len(done), prefilter.criteria.k)):
            jobs.append(partial(_from_symmetric, symmetric, statistics, done[part]))
    if simd:
        heavy, rows, costs = rows[costs >= limit], rows[costs < limit], costs[costs < limit]
        for start in range(0, len(heavy), TILE_ROWS):
            jobs.append(partial(_with_simd, simd, asked, heavy[start : start + TILE_ROWS]))
    if moments := moments_for(asked.wanted):
        is_left = np.ones(len(rows), np.bool_)
        for group in tiles_for(moments, side.subjects, side.raters, rows, costs):
            jobs.append(partial(_with_moment_tile, side, moments, asked, rows[group]))
            is_left[group] = False
        rows, costs, width = rows[is_left], costs[is_left], len(side.subjects)
        is_dense = costs >= DENSE_FROM * width
        full, efforts = rows[is_dense], width + costs[is_dense] / TERMS_PER_PAIR
        rows, costs = rows[~is_dense], costs[~is_dense]
        for part in chunks(efforts, asked.block_pairs):
            jobs.append(partial(_with_moments, side, moments, asked, full[part]))
    for part in asked.parts(side.effort(costs, raw, prefilter)):
        jobs.append(partial(_term_by_term, side, statistics[0], asked, rows[part]))
    return jobs


def tile_shares(side: Side, statistics: CachedStatistics, rows: Ints, costs: Floats) -> Floats:
    """Each row's share of the cost of its tile of moments, in terms. Infinite if it is in none."""
    shares = np.full(len(rows), np.inf)
    # Popular rows of plain ratings go to `build_simd` first, and so to no tile of moments.
    if (moments := moments_for(statistics)) and moments.is_centered:
        for group in tiles_for(moments, side.subjects, side.raters, rows, costs):
            shares[group] = tile_cost(moments, side.subjects, side.raters) / len(group)
    return shares


def _from_symmetric(
    symmetric: SymmetricBuilder, statistics: CachedStatistics, rows: Ints
) -> Iterator[Block]:
    offsets, ids, counts, sums = symmetric.read(rows)
    yield Block(rows, offsets, ids, {statistics[-1]: sums, statistics[0]: counts})


def _with_simd(simd: SimdBuilder, asked: Request, rows: Ints) -> Iterator[Block]:
    return _read_out(simd.sums(rows), simd.statistics, asked, rows)


def _with_moments(side: Side, moments: Moments, asked: Request, rows: Ints) -> Iterator[Block]:
    return _read_out(moments.sums(side.subjects, side.raters, rows), moments.planes, asked, rows)


def _with_moment_tile(side: Side, moments: Moments, asked: Request, rows: Ints) -> Iterator[Block]:
    slab = tile_sums(moments, side.subjects, side.raters, rows)
    return _read_out(slab, moments.planes, asked, rows)


def _read_out(
    slab: Floats, planes: Sequence[Statistic], asked: Request, rows: Ints
) -> Iterator[Block]:
    places = np.arange(len(rows), dtype=np.int32)
    for part in asked.dense_parts(len(rows), width := slab.shape[1]):
        where = places[part], rows[part], width
        yield Block(rows[part], *dense.read(slab, planes, *where, asked.wanted, asked.prefilter))


def _term_by_term(side: Side, counted: Statistic, asked: Request, rows: Ints) -> Iterator[Block]:
    size = len(rows)
    while len(rows):
        built = side.build(rows[:size], counted, asked.wanted, asked.prefilter)
        yield Block(built.rows, built.offsets, built.ids, built.columns)
        rows, size = rows[len(built.rows) :], 2 * len(built.rows)
