"""The statistics between items, or those between users: the same code on transposed ratings."""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from streamrec.engine.build import RowBuilder
from streamrec.engine.features import Column
from streamrec.engine.panels import Panels
from streamrec.engine.profiles import Profiles
from streamrec.engine.sieve import SIFTED_PER_PAIR, Sieve
from streamrec.engine.totals import Diagonals
from streamrec.plugin import Declared, Feature, Floats, Ints, Statistic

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
        self, rows: Ints, counted: Statistic, wanted: Sequence[Declared], sieve: Sieve | None = None
    ) -> RowBuilder:
        return RowBuilder(self.subjects, self.raters, self._column, rows, counted, wanted, sieve)

    def panels(self, statistics: Sequence[Declared], costs: Floats) -> Panels | None:
        """A quicker way to build heavy rows of so many terms, where there is one and it pays."""
        pays = costs.sum() > PANEL_TERMS * self.subjects.counts.sum()
        return Panels.of(self.subjects, self.raters, statistics) if pays else None

    def effort(self, costs: Floats, raw: bool, sieve: Sieve | None = None) -> Floats:
        """The work and memory that rows of so many terms take, in pairs."""
        pairs: Floats = np.minimum(costs, len(self.subjects))
        if sieve:
            pairs = np.minimum(pairs, sieve.mesh.k) + pairs / SIFTED_PER_PAIR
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
