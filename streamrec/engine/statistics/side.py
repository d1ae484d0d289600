"""The rating matrix seen by item or by user. `Store` has both sides, and builds rows from them."""

from __future__ import annotations

from collections.abc import Sequence
from threading import Lock

import numpy as np

from streamrec.engine.ratings.pool import Profiles
from streamrec.engine.statistics.build_simd import SimdBuilder
from streamrec.engine.statistics.build_sparse import SparseBuilder
from streamrec.engine.statistics.features import Column
from streamrec.engine.statistics.prefilter import PREFILTERED_PER_PAIR, Prefilter
from streamrec.engine.statistics.repeats import RepeatTotals, Source
from streamrec.engine.statistics.totals import Diagonals
from streamrec.plugin import Declared, Feature, Floats, Ints, Scope, Statistic

SIMD_TERMS = 4
"""Packing the ratings for SIMD pays from this many terms for each rating."""
TERMS_PER_PAIR = 64
"""Summing this many terms weighs as much in a block as one pair."""
MAX_COLUMNS = 12


class Side:
    """Statistics between `subjects`, summed over `raters`."""

    def __init__(self, subjects: Profiles, raters: Profiles, source: Source | None = None) -> None:
        self.subjects, self.raters = subjects, raters
        self.diagonals = Diagonals(subjects, raters)
        self.repeats = RepeatTotals(source, self.diagonals.read) if source else None
        """Only the side of the items has these."""
        self._columns: dict[Feature, Column] = {}
        self._filling, self._repeating = Lock(), Lock()

    def total(self, statistic: Statistic) -> Floats:
        """Each subject's sum over its own raters."""
        return self.diagonals.read(statistic)

    def total_with_repeats(self, statistic: Statistic, scope: Scope) -> Floats:
        assert self.repeats
        with self._repeating:
            return self.repeats.total(statistic, scope)

    def first_times(self) -> Floats:
        assert self.repeats
        with self._repeating:
            return self.repeats.first_times()

    def count_raters(self) -> int:
        """How many raters have ratings."""
        return int(np.count_nonzero(self.raters.counts))

    @property
    def column_bytes(self) -> int:
        return sum(column.bytes for column in self._columns.values())

    def build(
        self,
        rows: Ints,
        counted: Statistic,
        wanted: Sequence[Declared],
        prefilter: Prefilter | None = None,
    ) -> SparseBuilder:
        return SparseBuilder(
            self.subjects, self.raters, self._column, rows, counted, wanted, prefilter
        )

    def simd(self, statistics: Sequence[Declared], costs: Floats) -> SimdBuilder | None:
        """The SIMD builder for rows of these `costs`, if it can sum these statistics and pays."""
        if self.raters.has_repeats:
            return None  # a tile has one cell for each rater and row
        pays = costs.sum() > SIMD_TERMS * self.subjects.counts.sum()
        return SimdBuilder.of(self.subjects, self.raters, statistics) if pays else None

    def effort(self, costs: Floats, raw: bool, prefilter: Prefilter | None = None) -> Floats:
        """The work and memory that rows of so many terms take, in pairs."""
        pairs: Floats = np.minimum(costs, len(self.subjects))
        if prefilter:
            pairs = np.minimum(pairs, prefilter.criteria.k) + pairs / PREFILTERED_PER_PAIR
        return pairs + costs / (4 if raw else TERMS_PER_PAIR) + 1

    def clear(self) -> None:
        self.diagonals.kept.clear()
        if self.repeats:
            self.repeats.clear()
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
