"""Sparse, weighted points: what is clustered. A missing coordinate is unknown, not 0."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamrec.plugin import Floats, Ints, ratio


def average(sums: Floats, weights: Floats, unknown: float = 0.0) -> Floats:
    return np.where(weights > 0, ratio(sums, weights), unknown)


@dataclass(frozen=True)
class Points:
    """One array element an entry, in order of rows. Every row has an entry."""

    rows: Ints
    columns: Ints
    values: Floats
    weights: Floats
    width: int

    def __len__(self) -> int:
        return int(self.rows[-1]) + 1

    @cached_property
    def offsets(self) -> Ints:
        return self.rows.searchsorted(np.arange(len(self) + 1))

    def column_means(self, shrink: float) -> Floats:
        sums, weights = self.totals(np.zeros(len(self), np.int64), 1)
        return average(sums[:, 0], weights[:, 0] + shrink)

    def totals(self, groups: Ints, count: int) -> tuple[Floats, Floats]:
        """The weighted sums and the weights, by column and by the rows' group."""
        cells, shape = self.columns * count + groups[self.rows], (self.width, count)
        sums = np.bincount(cells, self.values * self.weights, self.width * count)
        weights = np.bincount(cells, self.weights, self.width * count)
        return sums.reshape(shape).astype(float), weights.reshape(shape).astype(float)

    def centers(self, groups: Ints, shrink: float) -> Floats:
        """Each group's mean of each column, pulled to the column's own. NaN without evidence."""
        sums, weights = self.totals(groups, groups.max() + 1)
        return ratio(sums + shrink * self.column_means(shrink)[:, None], weights + shrink)

    def transposed(self) -> "Points":
        order = np.argsort(self.columns, kind="stable")
        swapped = self.columns[order], self.rows[order]
        return Points(*swapped, self.values[order], self.weights[order], len(self))

    def columns_by(self, groups: Ints) -> "Points":
        """A point for each column: its mean in each group of rows, weighted by its entries."""
        sums, weights = self.totals(groups, groups.max() + 1)
        rows, columns = (np.ascontiguousarray(each) for each in np.nonzero(weights))
        known = weights[rows, columns]
        return Points(rows, columns, sums[rows, columns] / known, known, weights.shape[1])
