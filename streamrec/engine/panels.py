"""Builds the dearest rows as panels of 64, each with one pass over all ratings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streamrec.engine.arrays import Array, bare, unsigned
from streamrec.engine.lines import LINE, Packed, add_up, blank_lines, pack, toggle
from streamrec.engine.profiles import Pool, Profiles
from streamrec.engine.sieve import COUNT
from streamrec.plugin import Declared, Feature, Floats, Ints, Statistic

HEAVY_SHARE = 1 / 100
"""A row is quicker to build in a panel once its terms are this share of the panel's work."""
MAX_BYTES = 96 << 20
"""The most that one panel's sums may take."""


def heavy_from(subjects: Profiles) -> float:
    """The number of terms that take as long as a row of a panel."""
    return float(HEAVY_SHARE * (subjects.counts.sum() + LINE * len(subjects)))


class Panels:
    """Sums some statistics, of which the first is the count, for any rows."""

    def __init__(
        self,
        subjects: Profiles,
        raters: Profiles,
        statistics: Sequence[Statistic],
        packed: dict[Feature, Packed],
    ) -> None:
        self.subjects, self.raters = subjects, raters
        self.statistics, self.packed = statistics, packed

    @classmethod
    def of(cls, subjects: Profiles, raters: Profiles, wanted: Sequence[Declared]) -> Panels | None:
        """None unless all are plain sums of values that fit in bytes."""
        statistics = [each for each in wanted if isinstance(each, Statistic) and not each.window]
        if len(statistics) < len(wanted) or LINE * len(subjects) * len(wanted) * 8 > MAX_BYTES:
            return None
        packed: dict[Feature, Packed] = {}
        for each in statistics[1:] or statistics:
            for feature in {each.left, each.right} - packed.keys():
                if not (fitting := pack(feature, subjects, raters)):
                    return None
                packed[feature] = fitting
        return cls(subjects, raters, statistics, packed)

    def sums(self, rows: Ints) -> Floats:
        """Up to `LINE` dense rows, by row, id and statistic."""
        pool, planes = self.subjects.pool, len(self.statistics)
        slab = np.empty((len(rows), len(self.subjects), planes))
        lines = blank_lines(len(self.raters))
        for plane in range(min(1, planes - 1), planes):  # each pass counts as well
            statistic = self.statistics[plane]
            left, right = self.packed[statistic.left], self.packed[statistic.right]
            toggle(lines, pool, rows, left.units)
            _sum(lines, pool, (left, right), np.empty((2, LINE), np.uint32), slab, plane)
            toggle(lines, pool, rows, left.units)
        return slab


@bare
def _sum(
    lines: Array, pool: Pool, packed: tuple[Packed, Packed], room: Array, slab: Floats, plane: int
) -> None:
    left, right = packed
    for j in range(slab.shape[1]):
        add_up(lines, left.highest, pool, right, j, room)
        for r in range(len(slab)):
            slab[r, j, COUNT] = room[0, r]
            slab[r, j, unsigned(plane)] = room[1, r] * (left.unit * right.unit)
