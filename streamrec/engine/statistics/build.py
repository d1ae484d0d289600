"""Shares out the building of rows among the ways to build them, as jobs that yield blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamrec.engine.ratings.pool import Profiles
from streamrec.engine.statistics import cache
from streamrec.engine.statistics.build_simd import LINE, Panels, heavy_from
from streamrec.engine.statistics.build_sparse import RowBuilder
from streamrec.engine.statistics.build_symmetric import Triangle, triangle_terms
from streamrec.engine.statistics.cache import KeptSet
from streamrec.engine.statistics.features import Column
from streamrec.engine.statistics.prefilter import SIFTED_PER_PAIR, Prefilter
from streamrec.engine.statistics.totals import Diagonals
from streamrec.jit.arrays import chunks
from streamrec.plugin import CO_RATINGS, Declared, Feature, Floats, Ints, Statistic

if TYPE_CHECKING:
    pass


class Block(NamedTuple):
    """Sparse rows: row k pairs with `ids[offsets[k]:offsets[k + 1]]`, and never with itself."""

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
            min(width, 2 * (self.prefilter.mesh.k + width // SIFTED_PER_PAIR))
            if self.prefilter
            else width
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
    prefilter, raw, jobs = asked.prefilter, CO_RATINGS in asked.wanted, list[Job]()
    limit = heavy_from(side.subjects)
    panels = None if raw else side.panels(statistics, costs[costs >= limit])
    if panels and prefilter and triangle_terms(panels, prefilter) < np.minimum(costs, limit).sum():
        triangle = Triangle(panels, prefilter)
        held = triangle.holds(rows)
        done, rows, costs = rows[held], rows[~held], costs[~held]
        for part in asked.parts(np.full(len(done), prefilter.mesh.k)):
            jobs.append(partial(_from_triangle, triangle, statistics, done[part]))
    if panels:
        heavy, rows, costs = rows[costs >= limit], rows[costs < limit], costs[costs < limit]
        for start in range(0, len(heavy), LINE):
            jobs.append(partial(_from_panel, panels, asked, heavy[start : start + LINE]))
    for part in asked.parts(side.effort(costs, raw, prefilter)):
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
            rows[part], *cache.read(sums, panels.statistics, *where, asked.wanted, asked.prefilter)
        )


def _term_by_term(side: Side, counted: Statistic, asked: Request, rows: Ints) -> Iterator[Block]:
    size = len(rows)
    while len(rows):
        built = side.build(rows[:size], counted, asked.wanted, asked.prefilter)
        yield Block(built.rows, built.offsets, built.ids, built.columns)
        rows, size = rows[len(built.rows) :], 2 * len(built.rows)


PANEL_TERMS = 4
"""Panels pay from this many terms for each rating."""
TERMS_PER_PAIR = 64
"""Summing this many terms weighs as much in a block as one pair."""
MAX_COLUMNS = 12


class Side:
    """Statistics between `subjects`, summed over `raters`."""

    def __init__(self, subjects: Profiles, raters: Profiles) -> None:
        self.subjects, self.raters = subjects, raters
        self.diagonals = Diagonals(subjects, raters)
        self._columns: dict[Feature, Column] = {}
        self._filling = Lock()

    def total(self, statistic: Statistic) -> Floats:
        """Each subject's sum over its own raters."""
        return self.diagonals.read(statistic)

    @property
    def column_bytes(self) -> int:
        return sum(column.bytes for column in self._columns.values())

    def build(
        self,
        rows: Ints,
        counted: Statistic,
        wanted: Sequence[Declared],
        prefilter: Prefilter | None = None,
    ) -> RowBuilder:
        return RowBuilder(
            self.subjects, self.raters, self._column, rows, counted, wanted, prefilter
        )

    def panels(self, statistics: Sequence[Declared], costs: Floats) -> Panels | None:
        """A quicker way to build heavy rows of so many terms, where there is one and it pays."""
        pays = costs.sum() > PANEL_TERMS * self.subjects.counts.sum()
        return Panels.of(self.subjects, self.raters, statistics) if pays else None

    def effort(self, costs: Floats, raw: bool, prefilter: Prefilter | None = None) -> Floats:
        """The work and memory that rows of so many terms take, in pairs."""
        pairs: Floats = np.minimum(costs, len(self.subjects))
        if prefilter:
            pairs = np.minimum(pairs, prefilter.mesh.k) + pairs / SIFTED_PER_PAIR
        return pairs + costs / (4 if raw else TERMS_PER_PAIR) + 1

    def clear(self) -> None:
        self.diagonals.kept.clear()
        self.release_columns()

    def release_columns(self) -> None:
        self._columns.clear()

    def _column(self, feature: Feature, who: Ints) -> Floats:
        with self._filling:
            if feature not in self._columns:
                if len(self._columns) >= MAX_COLUMNS:
                    self.release_columns()
                self._columns[feature] = Column(feature, self.raters)
            return self._columns[feature].covering(who)
