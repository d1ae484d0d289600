"""Builds 64 popular rows at once with SIMD on bytes, for `build`, where values fit in a byte.

A tile is those rows as a dense byte matrix, by rater: each rater has a line of 64 bytes, which are
that rater's values in the 64 rows. Adding up the lines of one subject's raters gives its 64 sums
and counts, and each rater costs about as much as a single term does in `build_sparse`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.engine.statistics.features import REFRESH_SIZE, StoredRatings, evaluate
from streamrec.engine.statistics.prefilter import COUNT_PLANE
from streamrec.jit.arrays import chunks
from streamrec.jit.compile import bare, inlined
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Declared, Feature, Floats, Ints, Statistic, one, rating

TILE_ROWS = 64
UNITS = (1.0, 0.5, 0.25)
PRESENT = 128
"""A byte is this, plus a value of fewer units than this; or 0, where there is no rating."""
HEAVY_SHARE = 1 / 100
"""A row is quicker to build in a tile once its terms are this share of the tile's work."""
CACHED_WIDTH, UNCACHED_COST = 32_000, 7
"""A wider tile's sums outgrow the processor's cache, and take so many times as long to write."""
MAX_BYTES = 96 << 20
"""The most that one tile's sums may take."""


class Packed(NamedTuple):
    """A feature's values in whole units, laid out like the subjects' pool."""

    units: Array
    unit: float
    highest: int


def heavy_from(subjects: Profiles) -> float:
    """The number of terms that take as long as a row of a tile."""
    cells = TILE_ROWS * len(subjects) * (1 if len(subjects) <= CACHED_WIDTH else UNCACHED_COST)
    return float(HEAVY_SHARE * (subjects.counts.sum() + cells))


class SimdBuilder:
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
    def of(
        cls, subjects: Profiles, raters: Profiles, wanted: Sequence[Declared]
    ) -> SimdBuilder | None:
        """None unless all are plain sums of values that fit in bytes."""
        statistics = [each for each in wanted if isinstance(each, Statistic) and not each.window]
        if len(statistics) < len(wanted) or TILE_ROWS * len(subjects) * len(wanted) * 8 > MAX_BYTES:
            return None
        packed: dict[Feature, Packed] = {}
        for each in statistics[1:] or statistics:
            for feature in {each.left, each.right} - packed.keys():
                if not (fitting := pack(feature, subjects, raters)):
                    return None
                packed[feature] = fitting
        return cls(subjects, raters, statistics, packed)

    def sums(self, rows: Ints) -> Floats:
        """Up to `TILE_ROWS` dense rows, by row, id and statistic."""
        pool, planes = self.subjects.pool, len(self.statistics)
        slab = np.empty((len(rows), len(self.subjects), planes))
        tile = blank_tile(len(self.raters))
        for plane in range(min(1, planes - 1), planes):  # each pass counts as well
            statistic = self.statistics[plane]
            left, right = self.packed[statistic.left], self.packed[statistic.right]
            toggle(tile, pool, rows, left.units)
            _sum(tile, pool, (left, right), np.empty((2, TILE_ROWS), np.uint32), slab, plane)
            toggle(tile, pool, rows, left.units)
        return slab


def pack(feature: Feature, subjects: Profiles, raters: Profiles) -> Packed | None:
    """None unless all values are small multiples of a quarter, as stars are."""
    units, most_raters = np.empty(len(subjects.pool.ids), np.uint8), subjects.counts.max()
    for unit in UNITS:
        highest = _convert(feature, subjects, raters, unit, units)
        if highest < PRESENT and most_raters * highest**2 < 2**32:
            return Packed(units, unit, highest)
    return None


def blank_tile(count: int) -> Array:
    """A tile for `count` raters, aligned so that each one's bytes fill one CPU cache line."""
    zeros = np.zeros((count + 1) * TILE_ROWS, np.uint8)
    return zeros[-zeros.ctypes.data % TILE_ROWS :][: count * TILE_ROWS]


def _convert(feature: Feature, subjects: Profiles, raters: Profiles, unit: float, to: Array) -> int:
    if feature is one:
        to.fill(1 / unit)
        return int(1 / unit)
    pool, numbers, highest = subjects.pool, subjects.numbers, 0
    if feature is rating:
        return _in_units(pool.values, pool.start, pool, numbers, unit, to)
    for part in chunks(subjects.counts, REFRESH_SIZE):
        starts, positions = subjects.positions(numbers[part])
        values = evaluate(feature, StoredRatings(subjects, positions, raters, pool.ids[positions]))
        highest = max(highest, _in_units(values, starts, pool, numbers[part], unit, to))
        if highest >= PRESENT:
            break
    return highest


@bare
def _in_units(values: Floats, starts: Ints, pool: Pool, rows: Ints, unit: float, to: Array) -> int:
    """Convert these rows' values. Returns the highest, or `PRESENT` if one does not fit."""
    highest = 0
    for r in range(len(rows)):
        start, first, misfits = pool.start[rows[r]], starts[r], 0
        for k in range(pool.length[rows[r]]):
            units = values[unsigned(first + k)] / unit
            whole = int(min(max(units, 0.0), PRESENT))
            to[unsigned(start + k)], highest = whole, max(highest, whole)
            misfits += units != whole
        if misfits:
            return PRESENT
    return highest


@bare
def toggle(tile: Array, pool: Pool, rows: Ints, units: Array) -> None:
    """Write up to `TILE_ROWS` rows into a blank tile or, the second time, blank it again."""
    for r in range(len(rows)):
        start = pool.start[rows[r]]
        for at in range(unsigned(start), unsigned(start + pool.length[rows[r]])):
            tile[unsigned(pool.ids[at] * TILE_ROWS + r)] ^= PRESENT + units[at]


@inlined
def add_up(tile: Array, highest: int, pool: Pool, right: Packed, subject: int, to: Array) -> None:
    """Set `to[0]` to the subject's counts with the tile's rows, and `to[1]` to its sums."""
    run = min(0xFF, 0xFFFF // max(1, highest * right.highest))
    start, stop = pool.start[subject], pool.start[subject] + pool.length[subject]
    for r in range(TILE_ROWS):
        to[0, r] = to[1, r] = 0
    while start < stop:
        _add_run(tile, pool.ids, right.units, to, start, min(start + run, stop))
        start += run


def _generate_run(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """In LLVM's own terms, since a loop in numba would keep the running sums in memory."""
    tile, raters, weights, to = (
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(signature.args[:4], arguments, strict=False)
    )
    bytes_, shorts, words = (ir.VectorType(ir.IntType(bits), TILE_ROWS) for bits in (8, 16, 32))
    counts, sums = (cgutils.alloca_once_value(builder, kind(None)) for kind in (bytes_, shorts))

    def address(data: Any, index: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())

    with cgutils.for_range(builder, arguments[5], arguments[4]) as loop:
        rater = builder.zext(builder.load(builder.gep(raters, [loop.index])), cgutils.intp_t)
        offset = builder.mul(rater, cgutils.intp_t(TILE_ROWS))
        line = builder.load(address(tile, offset, bytes_), align=1)
        weight = builder.zext(builder.load(builder.gep(weights, [loop.index])), shorts.element)
        weight = builder.insert_element(shorts(None), weight, cgutils.int32_t(0))
        weight = builder.shuffle_vector(weight, shorts(None), words(None))
        values = builder.zext(builder.and_(line, bytes_([PRESENT - 1] * TILE_ROWS)), shorts)
        present = builder.icmp_signed("<", line, bytes_(None))
        builder.store(builder.add(builder.load(sums), builder.mul(values, weight)), sums)
        builder.store(builder.add(builder.load(counts), builder.zext(present, bytes_)), counts)
    for place, total in enumerate((counts, sums)):
        target = address(to, cgutils.intp_t(place * TILE_ROWS), words)
        added = builder.zext(builder.load(total), words)
        builder.store(builder.add(builder.load(target, align=4), added), target, align=4)


def _type_run(_: Any, tile: Any, raters: Any, weights: Any, to: Any, start: Any, stop: Any) -> Any:
    return numba.void(tile, raters, weights, to, numba.intp, numba.intp), _generate_run


_add_run: Callable[[Array, Ints, Array, Array, int, int], None] = intrinsic(_type_run)
"""Add a run of raters' lines to `to`: to its first row as counts, and to its second weighted.
The run must be short enough for counts of 8 bits and sums of 16."""


@bare
def _sum(
    tile: Array, pool: Pool, packed: tuple[Packed, Packed], scratch: Array, slab: Floats, plane: int
) -> None:
    """Write the tile's counts and one `plane` of sums into a slab by row, subject and plane."""
    left, right = packed
    for j in range(slab.shape[1]):
        add_up(tile, left.highest, pool, right, j, scratch)
        for r in range(len(slab)):
            slab[r, j, COUNT_PLANE] = scratch[0, r]
            slab[r, j, unsigned(plane)] = scratch[1, r] * (left.unit * right.unit)
