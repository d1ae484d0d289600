"""Kernels that write, read and check dense rows, for `RowCache` and the SIMD builder.

A slab is an array by slot, subject and plane. The row of the subject `rows[r]` is in `slots[r]`.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from streamrec.engine.statistics.prefilter import (
    BUFFER_PER_CELL,
    COUNT_PLANE,
    PASS_ALL,
    Criteria,
    Prefilter,
    prefilter_row,
)
from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Array
from streamrec.plugin import Declared, Floats, Ints, Mask

TRUSTED_RATIO = 1e8
"""A cell counts as exact while it is this many times its row's possible rounding error."""
NEGLIGIBLE = 1e-10
CHECKED_AT_ONCE = 128
"""Cells are first checked this many at a time, with SIMD, since few are ever in doubt."""


def read(
    slab: Floats,
    planes: Sequence[Declared],
    slots: Ints,
    rows: Ints,
    width: int,
    wanted: Collection[Declared],
    prefilter: Prefilter | None,
) -> tuple[Ints, Ints, dict[Hashable, Array]]:
    """The offsets, ids and `wanted` columns of the pairs with a co-rater that pass `prefilter`."""
    chosen = [plane for plane, statistic in enumerate(planes) if statistic in wanted]
    criteria, products_plane = (
        (prefilter.criteria, planes.index(prefilter.products))
        if prefilter
        else (PASS_ALL, COUNT_PLANE)
    )
    offsets, ids, sums = _to_csr(
        slab, slots, rows, width, np.array(chosen, int), criteria, products_plane
    )
    return offsets, ids, {planes[plane]: sums[n, : len(ids)] for n, plane in enumerate(chosen)}


@kernel
def _to_csr(
    slab: Floats,
    slots: Ints,
    rows: Ints,
    width: int,
    planes: Ints,
    criteria: Criteria,
    products_plane: int,
) -> tuple[Ints, Ints, Floats]:
    """The offsets and ids of the pairs that meet `criteria`, and their values by plane and pair."""
    offsets, at = np.zeros(len(rows) + 1, np.int64), 0
    ids = np.empty(len(rows) * width + 1, np.int32)
    scratch = np.empty(BUFFER_PER_CELL * width + 1 if criteria.k else 0)
    values = np.empty((len(planes), len(ids)))
    for r in range(len(rows)):
        row = slab[slots[r]]
        row[rows[r], COUNT_PLANE] = 0
        if criteria.k:
            at += prefilter_row(row, products_plane, rows[r], ids[:0], criteria, scratch, ids[at:])
        for j in range(0 if criteria.k else width):
            ids[unsigned(at)] = j
            at += row[j, COUNT_PLANE] > 0
        offsets[r + 1] = at
        for n in range(len(planes)):
            plane = unsigned(planes[n])
            for p in range(unsigned(offsets[r]), unsigned(at)):
                values[n, p] = row[unsigned(ids[p]), plane]
    return offsets, ids[:at], values


@kernel
def place(slab: Floats, plane: int, slots: Ints, offsets: Ints, ids: Ints, values: Floats) -> None:
    """Write one plane of each sparse row into its slot."""
    for r in range(len(slots)):
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            slab[unsigned(slots[r]), unsigned(ids[p]), unsigned(plane)] = values[p]


@kernel
def check_precision(slab: Floats, error_bounds: Floats, slots: Ints, rows: Ints) -> Mask:
    """Zero the cells that hold only rounding error, and flag the rows where it could matter.

    `error_bounds`, by slot and plane, is the most error that subtracting terms may have left.
    """
    inexact = np.zeros(len(slots), np.bool_)
    for r in range(len(slots)):
        slot = unsigned(slots[r])
        slab[slot, rows[r], COUNT_PLANE] = 0
        for plane in range(COUNT_PLANE + 1, slab.shape[2]):
            if error_bounds[slot, plane]:
                inexact[r] |= _check_plane(slab[slot], plane, error_bounds[slot, plane])
    return inexact


@bare
def _any_small(values: Floats, small: float) -> bool:
    found = 0
    for k in range(len(values)):
        found += (values[k] != 0) & (abs(values[k]) < small)
    return found > 0


@bare
def _check_plane(row: Floats, plane: int, bound: float) -> bool:
    cells, (width, planes), small = row.reshape(-1), row.shape, bound * TRUSTED_RATIO
    # A large error, as a retracted outlier leaves, may have swallowed a true value.
    noise, suspects = bound if bound < NEGLIGIBLE else -1.0, 0
    for start in range(0, width, CHECKED_AT_ONCE):
        stop = min(start + CHECKED_AT_ONCE, width)
        if noise > 0 and not _any_small(cells[start * planes : stop * planes], small):
            continue
        for j in range(start, stop):
            size = abs(row[j, plane])
            suspects += (row[j, COUNT_PLANE] > 0) & (size > noise) & (size < small)
            row[j, plane] = 0.0 if size <= noise else row[j, plane]
    return suspects > 0
