"""Builds the sums of a correlation for 56 popular rows at once with SIMD, for `build`.

As in `build_simd`, a tile has a line of 64 bytes for each rater. The first 56 are the rater's
ratings of the tile's rows, in quarters, and the last eight the rater's mean. Each rating of each
subject then takes one line, from which it adds the terms of `build_moments` to all rows.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from streamrec.engine.ratings.pool import Pool, Profiles
from streamrec.engine.statistics.build_moments import Moments, less
from streamrec.engine.statistics.build_simd import MAX_BYTES, blank_tile
from streamrec.engine.statistics.build_simd import TILE_ROWS as LINE
from streamrec.jit.arrays import chunks
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import emit_prefetch, unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints
from streamrec.plugin.arrays import RELATIVE_TOLERANCE
from streamrec.threads import run_all

ROWS, LANES = 56, 8
UNIT, ABSENT = 0.25, -128
_GIVEN_FEATURES = numba.config.CPU_FEATURES  # where kernels are compiled for another CPU
_FEATURES = codegen.get_host_cpu_features() if _GIVEN_FEATURES is None else _GIVEN_FEATURES
RATING_TERMS = 5 if "+avx512bw" in _FEATURES else 20 if "+avx2" in _FEATURES else 40
"""How many terms take as long as a tile's visit to one rating. Only AVX-512's registers hold all
the running sums."""
SETUP_TERMS = 50_000
"""How many take as long as setting up a tile."""
RATINGS_AT_ONCE = 1 << 20
AHEAD = 64
"""While one rating is summed, the line is fetched for the one so far ahead."""


def tile_cost(moments: Moments, subjects: Profiles, raters: Profiles) -> float:
    """How many terms take as long as one tile."""
    cells = ROWS * (len(subjects) * len(moments.planes) + len(raters))
    return float(RATING_TERMS * subjects.counts.sum() + cells / 4 + SETUP_TERMS)


def tiles_for(
    moments: Moments, subjects: Profiles, raters: Profiles, rows: Ints, costs: Floats
) -> list[Ints]:
    """The places in `rows` of each group that is quicker to build as a tile, and can be."""
    cells = len(subjects) * len(moments.planes)
    if costs.sum() < SETUP_TERMS or ROWS * cells * 8 > MAX_BYTES or raters.has_repeats:
        return []
    least = tile_cost(moments, subjects, raters)
    order, means = np.argsort(-costs), moments.means(raters)
    groups = (order[start : start + ROWS] for start in range(0, len(order), ROWS))
    return [
        group
        for group in groups
        if costs[group].sum() > least and _fit(subjects.pool, means, rows[group])
    ]


def tile_sums(moments: Moments, subjects: Profiles, raters: Profiles, rows: Ints) -> Floats:
    """As `Moments.sums`, for one of the groups of `tiles_for`."""
    pool, means, planes = subjects.pool, moments.means(raters), len(moments.planes)
    tile = blank_tile(len(raters)).view(np.int8)
    tile.fill(ABSENT)
    tile.view(np.float64)[ROWS // 8 :: LINE // 8] = means if len(means) else 0.0
    _write(tile, pool, rows)
    slab = np.empty((len(rows), len(subjects), planes))

    def sum_part(part: slice) -> None:
        kind, scratch = (moments.has_sums, moments.has_squares), np.empty((planes, LINE))
        _sum(tile, pool, kind, part.start, part.stop, scratch, slab)

    run_all(sum_part, list(chunks(subjects.counts + ROWS, RATINGS_AT_ONCE)))
    return slab


@bare
def _fit(pool: Pool, means: Floats, rows: Ints) -> bool:
    """Whether these rows' ratings fit in bytes, and none is off its mean by only rounding error."""
    for row in rows:
        misfits = 0
        for at in range(unsigned(pool.start[row]), unsigned(pool.start[row] + pool.length[row])):
            value, mean = pool.values[at], means[unsigned(pool.ids[at])] if len(means) else 0.0
            units = value / UNIT
            misfits += (units != np.floor(units)) | (abs(units) >= -ABSENT)
            misfits += less(value, mean) != value - mean
        if misfits:
            return False
    return True


@bare
def _write(tile: Array, pool: Pool, rows: Ints) -> None:
    for r in range(len(rows)):
        start = pool.start[rows[r]]
        for at in range(unsigned(start), unsigned(start + pool.length[rows[r]])):
            tile[unsigned(pool.ids[at] * LINE + r)] = int(pool.values[at] / UNIT)


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """One loop for each kind of `Moments`, so that its running sums stay in registers."""
    arrays = [
        context.make_array(kind)(context, builder, array)
        for kind, array in zip(signature.args[:4], arguments, strict=False)
    ]
    for kind in (True, False), (False, True), (True, True):
        matches = (
            builder.icmp_unsigned("==", given, cgutils.bool_t(flag))
            for given, flag in zip(arguments[6:], kind, strict=True)
        )
        with builder.if_then(builder.and_(*matches)):
            _generate_loop(builder, arrays, arguments[4:6], *kind)


def _generate_loop(
    builder: Any, arrays: list[Any], span: list[Any], has_sums: bool, has_squares: bool
) -> None:
    """Sum n, xy, x, y, x² and y² over a subject's ratings, for each row that the rater has rated.

    y is the rating less its rater's mean, and x is that rater's rating of the row less the same.
    The last eight counts come from the bytes of the mean, and are never read.
    """
    tile, raters, values, to = arrays
    number, double = cgutils.intp_t, ir.DoubleType()
    doubles, places, bytes_ = (
        ir.VectorType(kind, LANES) for kind in (double, ir.IntType(32), ir.IntType(8))
    )
    line_type, words, row_type = (
        ir.VectorType(kind, LINE) for kind in (ir.IntType(8), ir.IntType(32), double)
    )
    counts = cgutils.alloca_once_value(builder, words(None))
    planes, firsts = range(1, 2 + 2 * (has_sums + has_squares)), range(0, ROWS, LANES)
    sums = {at: cgutils.alloca_once_value(builder, doubles(None)) for at in product(planes, firsts)}
    fused = {"flags": ["contract"]}

    def address(data: Any, offset: int, kind: Any) -> Any:
        return builder.bitcast(builder.gep(data, [number(offset)]), kind.as_pointer())

    def line_of(position: Any) -> Any:
        rater = builder.zext(builder.load(builder.gep(raters.data, [position])), number)
        return builder.gep(tile.data, [builder.mul(rater, number(LINE))])

    def spread(value: Any) -> Any:
        first = builder.insert_element(doubles(None), value, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, places(None))

    with cgutils.for_range(builder, span[1], span[0]) as loop:
        ahead = builder.add(loop.index, number(AHEAD))
        is_inside = builder.icmp_signed("<", ahead, raters.nitems)
        emit_prefetch(builder, line_of(builder.select(is_inside, ahead, loop.index)))
        line = line_of(loop.index)
        rated = builder.load(address(line, 0, line_type), align=1)
        rated = builder.icmp_signed(">", rated, line_type([ABSENT] * LINE))
        builder.store(builder.add(builder.load(counts), builder.zext(rated, words)), counts)
        mean = builder.load(address(line, ROWS, double))
        y = builder.fsub(builder.load(builder.gep(values.data, [loop.index])), mean)
        noise = builder.fmul(mean, double(RELATIVE_TOLERANCE))  # as in `less`
        is_real = builder.fcmp_ordered(">", builder.fmul(y, y), builder.fmul(noise, noise))
        mean, y = spread(mean), spread(builder.select(is_real, y, double(0)))
        for first in firsts:
            units = builder.load(address(line, first, bytes_), align=1)
            present = builder.shuffle_vector(rated, rated, places([*range(first, first + LANES)]))
            x = builder.fmul(builder.sitofp(units, doubles), doubles([UNIT] * LANES), **fused)
            x, own_y = (
                builder.select(present, value, doubles(None))
                for value in (builder.fsub(x, mean, **fused), y)
            )
            terms = [builder.fmul(x, y, **fused)] + [x, own_y] * has_sums
            terms += [builder.fmul(value, value, **fused) for value in (x, own_y)] * has_squares
            for plane, term in zip(planes, terms, strict=True):
                total = sums[plane, first]
                builder.store(builder.fadd(builder.load(total), term, **fused), total)
    counted = builder.uitofp(builder.load(counts), row_type)
    builder.store(counted, address(to.data, 0, row_type), align=8)
    for (plane, first), total in sums.items():
        builder.store(builder.load(total), address(to.data, plane * LINE + first, doubles), align=8)


def _type(
    _: Any,
    tile: Any,
    raters: Any,
    values: Any,
    to: Any,
    start: Any,
    stop: Any,
    has_sums: Any,
    has_squares: Any,
) -> Any:
    span, kind = [numba.intp] * 2, [numba.boolean] * 2
    return numba.void(tile, raters, values, to, *span, *kind), _generate


_add_up: Callable[[Array, Ints, Floats, Floats, int, int, bool, bool], None] = intrinsic(_type)
"""Set `to`, by plane and row, to the sums over the ratings from `start` to `stop` of a pool."""


@bare
def _sum(
    tile: Array,
    pool: Pool,
    kind: tuple[bool, bool],
    first: int,
    stop: int,
    scratch: Floats,
    slab: Floats,
) -> None:
    """Write these subjects' sums with the tile's rows into a slab by row, subject and plane."""
    for j in range(first, stop):
        start, end = pool.start[j], pool.start[j] + pool.length[j]
        _add_up(tile, pool.ids, pool.values, scratch, start, end, kind[0], kind[1])
        for r in range(len(slab)):
            for plane in range(len(scratch)):
                slab[r, unsigned(j), plane] = scratch[plane, r]
