"""The statistics between items, or those between users: the same code on transposed ratings."""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from streamrec.engine.build import RowBuilder
from streamrec.engine.features import Column
from streamrec.engine.panels import Panels
from streamrec.engine.profiles import Profiles
from streamrec.engine.rows import TERMS_PER_PAIR
from streamrec.engine.totals import Diagonals
from streamrec.plugin import Declared, Feature, Floats, Ints, Statistic

PANEL_TERMS = 4
"""Panels pay from this many terms for each rating and each dense cell."""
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
        panels: Panels | None = None,
    ) -> RowBuilder:
        return RowBuilder(self.subjects, self.raters, self._column, rows, counted, wanted, panels)

    def panels(self, counted: Statistic, costs: Floats) -> Panels | None:
        """A quicker way to build rows of so many terms, where making it pays."""
        width = len(self.subjects)
        if counted.window or costs.sum() < PANEL_TERMS * (
            self.raters.counts.sum() + len(costs) * width
        ):
            return None
        return Panels(width, self.raters, self._column)

    def effort(self, costs: Floats, raw: bool, dense: bool = False) -> Floats:
        """The work and memory that rows of so many terms take, in pairs."""
        pairs: Floats = np.minimum(np.inf if dense else costs, len(self.subjects))
        return pairs + costs / (4 if raw else 4 * TERMS_PER_PAIR) + 1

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
