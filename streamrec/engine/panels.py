"""Builds the dearest rows 64 at a time, with vector arithmetic on bytes.

A panel has one line for each rater: 64 bytes, which are that rater's values in the 64 rows. One
pass over all ratings then sums the 64 rows at once, and each rating costs about as much as a
single term does when a row is built by itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from streamrec.engine.arrays import Array, bare, chunks, kernel, unsigned
from streamrec.engine.features import Stored, evaluate
from streamrec.engine.profiles import Pool, Profiles
from streamrec.engine.sieve import COUNT
from streamrec.plugin import Declared, Feature, Floats, Ints, Mask, Statistic, one, rating

LINE = 64
HEAVY_SHARE = 1 / 100
"""A row is quicker to build in a panel once its terms are this share of the panel's work."""
MAX_BYTES = 96 << 20
"""The most that one panel's sums may take."""
UNITS = (1.0, 0.5, 0.25)
PRESENT = 128
"""A byte is this, plus a value of fewer units than this; or 0, where there is no rating."""
MAX_RATERS = 2**32 // PRESENT**2
"""With more for one subject, a sum could overflow."""
EVALUATED_AT_ONCE = 1 << 16


class Packed(NamedTuple):
    """A feature's values in whole units, laid out like the subjects' pool."""

    units: Array
    unit: float
    highest: int


def are_heavy(costs: Floats, ratings: float, width: int) -> Mask:
    """Which rows of so many terms are quicker to build in a panel."""
    return costs >= HEAVY_SHARE * (ratings + LINE * width)


class Panels:
    """Sums some statistics, of which the first is the count, for any rows."""

    def __init__(
        self,
        subjects: Profiles,
        raters: int,
        statistics: Sequence[Statistic],
        packed: dict[Feature, Packed],
    ) -> None:
        self._subjects, self._raters = subjects, raters
        self.statistics, self._packed = statistics, packed

    @classmethod
    def of(
        cls, subjects: Profiles, raters: Profiles, wanted: Sequence[Declared]
    ) -> "Panels | None":
        """None unless all values are small multiples of a quarter, as stars are."""
        statistics = [each for each in wanted if isinstance(each, Statistic) and not each.window]
        if len(statistics) < len(wanted):
            return None
        if (
            LINE * len(subjects) * len(statistics) * 8 > MAX_BYTES
            or subjects.counts.max() > MAX_RATERS
        ):
            return None
        packed: dict[Feature, Packed] = {}
        for each in statistics[1:] or statistics:
            for feature in {each.left, each.right} - packed.keys():
                found = (_pack(feature, unit, subjects, raters) for unit in UNITS)
                if not (fitting := next(filter(None, found), None)):
                    return None
                packed[feature] = fitting
        return cls(subjects, len(raters), statistics, packed)

    def sums(self, rows: Ints) -> Floats:
        """Up to `LINE` dense rows, by row, id and statistic."""
        pool, planes = self._subjects.pool, len(self.statistics)
        slab = np.empty((len(rows), len(self._subjects), planes))
        for plane in range(min(1, planes - 1), planes):  # each pass counts as well
            left, right = (
                self._packed[f] for f in (self.statistics[plane].left, self.statistics[plane].right)
            )
            run = min(255, 0xFFFF // max(1, left.highest * right.highest))
            panel = _panel(pool, rows, left.units, _aligned_lines(self._raters))
            _sum(panel, pool, right.units, run, left.unit * right.unit, slab, plane)
        return slab


def _aligned_lines(count: int) -> Array:
    """Zeros, with each line in a cache line of its own."""
    zeros = np.zeros((count + 1) * LINE, np.uint8)
    return zeros[-zeros.ctypes.data % LINE :][: count * LINE]


def _pack(feature: Feature, unit: float, subjects: Profiles, raters: Profiles) -> Packed | None:
    pool, highest = subjects.pool, 0
    units = np.empty(len(pool.ids), np.uint8)
    if feature is one:
        units.fill(1)
        return Packed(units, 1.0, 1)
    numbers = subjects.numbers
    for part in chunks(subjects.counts, np.inf if feature is rating else EVALUATED_AT_ONCE):
        rows = numbers[part]
        values, starts = pool.values, pool.start[rows]
        if feature is not rating:
            starts, positions = subjects.positions(rows)
            values = evaluate(feature, Stored(subjects, positions, raters, pool.ids[positions]))
        highest = max(highest, _in_units(values, starts, pool, rows, unit, units))
        if highest >= PRESENT:
            return None
    return Packed(units, unit, highest)


@bare
def _in_units(values: Floats, starts: Ints, pool: Pool, rows: Ints, unit: float, to: Array) -> int:
    """Convert these rows' values. Returns the highest, or `PRESENT` if one does not fit."""
    highest = 0
    for r in range(len(rows)):
        start, size, misfits = pool.start[rows[r]], pool.length[rows[r]], 0
        for k in range(size):
            units = values[unsigned(starts[r] + k)] / unit
            whole = np.int32(min(max(units, 0.0), PRESENT))
            to[unsigned(start + k)], highest = whole, max(highest, int(whole))
            misfits += units != whole
        if misfits:
            return PRESENT
    return highest


@kernel
def _panel(pool: Pool, rows: Ints, units: Array, lines: Array) -> Array:
    for r in range(len(rows)):
        start = pool.start[rows[r]]
        for at in range(unsigned(start), unsigned(start + pool.length[rows[r]])):
            lines[unsigned(pool.ids[at] * LINE + r)] = PRESENT + units[at]
    return lines


def _generate_line_sums(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """numba's own loops would keep the 128 running sums in memory, and not in registers."""
    panel, raters, weights, to = (
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(signature.args[:4], arguments, strict=False)
    )
    bytes_, shorts, words = (ir.VectorType(ir.IntType(bits), LINE) for bits in (8, 16, 32))
    counts, sums = (cgutils.alloca_once_value(builder, kind(None)) for kind in (bytes_, shorts))

    def address(data: Any, index: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())

    with cgutils.for_range(builder, arguments[5], arguments[4]) as loop:
        rater = builder.zext(builder.load(builder.gep(raters, [loop.index])), cgutils.intp_t)
        offset = builder.mul(rater, cgutils.intp_t(LINE))
        line = builder.load(address(panel, offset, bytes_), align=1)
        weight = builder.zext(builder.load(builder.gep(weights, [loop.index])), shorts.element)
        weight = builder.insert_element(shorts(None), weight, cgutils.int32_t(0))
        weight = builder.shuffle_vector(weight, shorts(None), words(None))
        values = builder.zext(builder.and_(line, bytes_([PRESENT - 1] * LINE)), shorts)
        present = builder.icmp_signed("<", line, bytes_(None))
        builder.store(builder.add(builder.load(sums), builder.mul(values, weight)), sums)
        builder.store(builder.add(builder.load(counts), builder.zext(present, bytes_)), counts)
    for place, total in enumerate((counts, sums)):
        target = address(to, cgutils.intp_t(place * LINE), words)
        added = builder.zext(builder.load(total), words)
        builder.store(builder.add(builder.load(target, align=4), added), target, align=4)


def _line_sums(
    _: Any, panel: Any, raters: Any, weights: Any, to: Any, start: Any, stop: Any
) -> Any:
    return numba.void(panel, raters, weights, to, numba.intp, numba.intp), _generate_line_sums


_add_lines: Callable[[Array, Ints, Array, Array, int, int], None] = intrinsic(_line_sums)
"""Add a run of raters' lines to `to`: to its first row as counts, and to its second weighted.
The run must be short enough for counts of 8 bits and sums of 16."""


@kernel
def _sum(
    panel: Array, pool: Pool, weights: Array, run: int, unit: float, slab: Floats, plane: int
) -> None:
    raters, to = pool.ids, np.zeros((2, LINE), np.uint32)
    for j in range(slab.shape[1]):
        stop = pool.start[j] + pool.length[j]
        to[:] = 0
        for start in range(pool.start[j], stop, run):
            _add_lines(panel, raters, weights, to, start, min(start + run, stop))
        for r in range(len(slab)):
            slab[r, j, COUNT], slab[r, j, unsigned(plane)] = to[0, r], to[1, r] * unit
