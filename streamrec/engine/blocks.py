"""Shares out the building of rows among the ways to build them, as jobs that yield blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamrec.engine import dense
from streamrec.engine.arrays import chunks
from streamrec.engine.lines import LINE
from streamrec.engine.panels import Panels, heavy_from
from streamrec.engine.residents import KeptSet
from streamrec.engine.sieve import SIFTED_PER_PAIR, Sieve
from streamrec.engine.triangle import Triangle, triangle_terms
from streamrec.plugin import CO_RATINGS, Declared, Floats, Ints, Statistic

if TYPE_CHECKING:
    from streamrec.engine.side import Side


class Block(NamedTuple):
    """Sparse rows: row k pairs with `ids[offsets[k]:offsets[k + 1]]`, and never with itself."""

    rows: Ints
    offsets: Ints
    ids: Ints
    columns: dict[Hashable, Any]


class Request(NamedTuple):
    """What blocks must hold, and about how many pairs each."""

    wanted: Sequence[Declared]
    sieve: Sieve | None
    """With one, a block may lack the pairs that do not pass it."""
    block_pairs: int

    def dense_parts(self, rows: int, width: int) -> Iterator[slice]:
        pairs = (
            min(width, 2 * (self.sieve.mesh.k + width // SIFTED_PER_PAIR)) if self.sieve else width
        )
        step = max(1, self.block_pairs // max(1, pairs))
        return (slice(start, start + step) for start in range(0, rows, step))

    def parts(self, effort: Floats) -> Iterator[slice]:
        # In a long job, larger blocks spare the threads much waiting for the GIL.
        return chunks(effort, min(max(effort.sum() / 32, self.block_pairs), 4 * self.block_pairs))


Job = Callable[[], Iterator[Block]]


def building(
    side: Side, statistics: KeptSet, asked: Request, rows: Ints, costs: Floats
) -> list[Job]:
    """Jobs for rows of so many terms: all at once, by panels, or term by term, as is quickest."""
    sieve, raw, jobs = asked.sieve, CO_RATINGS in asked.wanted, list[Job]()
    limit = heavy_from(side.subjects)
    panels = None if raw else side.panels(statistics, costs[costs >= limit])
    if panels and sieve and triangle_terms(panels, sieve) < np.minimum(costs, limit).sum():
        triangle = Triangle(panels, sieve)
        held = triangle.holds(rows)
        done, rows, costs = rows[held], rows[~held], costs[~held]
        for part in asked.parts(np.full(len(done), sieve.mesh.k)):
            jobs.append(partial(_from_triangle, triangle, statistics, done[part]))
    if panels:
        heavy, rows, costs = rows[costs >= limit], rows[costs < limit], costs[costs < limit]
        for start in range(0, len(heavy), LINE):
            jobs.append(partial(_from_panel, panels, asked, heavy[start : start + LINE]))
    for part in asked.parts(side.effort(costs, raw, sieve)):
        jobs.append(partial(_term_by_term, side, statistics[0], asked, rows[part]))
    return jobs


def _from_triangle(triangle: Triangle, statistics: KeptSet, rows: Ints) -> Iterator[Block]:
    offsets, ids, counts, sums = triangle.read(rows)
    yield Block(rows, offsets, ids, {statistics[-1]: sums, statistics[0]: counts})


def _from_panel(panels: Panels, asked: Request, rows: Ints) -> Iterator[Block]:
    sums, places = panels.sums(rows), np.arange(len(rows), dtype=np.int32)
    for part in asked.dense_parts(len(rows), width := sums.shape[1]):
        where = places[part], rows[part], width
        yield Block(
            rows[part], *dense.read(sums, panels.statistics, *where, asked.wanted, asked.sieve)
        )


def _term_by_term(side: Side, counted: Statistic, asked: Request, rows: Ints) -> Iterator[Block]:
    size = len(rows)
    while len(rows):
        built = side.build(rows[:size], counted, asked.wanted, asked.sieve)
        yield Block(built.rows, built.offsets, built.ids, built.columns)
        rows, size = rows[len(built.rows) :], 2 * len(built.rows)
