"""Kernels that move rows between their sparse form and a slab of (slot, id, plane)."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from streamrec.engine.arrays import Array, bare, kernel, unsigned
from streamrec.engine.sieve import COUNT, OPEN, ROOM, Mesh, Sieve, sift
from streamrec.plugin import Declared, Floats, Ints, Mask

TRUSTED_RATIO = 1e8
"""A cell counts as exact while it is this many times its row's possible residue."""
NEGLIGIBLE = 1e-10
STRETCH = 128
"""Cells are first checked this many at a time, on vectors, since few are ever in doubt."""


def read(
    slab: Floats,
    planes: Sequence[Declared],
    slots: Ints,
    rows: Ints,
    width: int,
    wanted: Collection[Declared],
    sieve: Sieve | None,
) -> tuple[Ints, Ints, dict[Hashable, Array]]:
    """The offsets, ids and `wanted` columns of the pairs with a co-rater that pass `sieve`."""
    chosen = [plane for plane, statistic in enumerate(planes) if statistic in wanted]
    mesh, sifted = (sieve.mesh, planes.index(sieve.products)) if sieve else (OPEN, COUNT)
    offsets, ids, sums = _occupied(slab, slots, rows, width, np.array(chosen, int), mesh, sifted)
    return offsets, ids, {planes[plane]: sums[n, : len(ids)] for n, plane in enumerate(chosen)}


@kernel
def _occupied(
    slab: Floats, slots: Ints, rows: Ints, width: int, planes: Ints, mesh: Mesh, sifted: int
) -> tuple[Ints, Ints, Floats]:
    offsets, at = np.zeros(len(rows) + 1, np.int64), 0
    ids = np.empty(len(rows) * width + 1, np.int32)
    room = np.empty(ROOM * width + 1 if mesh.k else 0)
    values = np.empty((len(planes), len(ids)))
    for r in range(len(rows)):
        row = slab[slots[r]]
        row[rows[r], COUNT] = 0
        if mesh.k:
            at += sift(row, sifted, rows[r], ids[:0], mesh, room, ids[at:])
        for j in range(0 if mesh.k else width):
            ids[unsigned(at)] = j
            at += row[j, COUNT] > 0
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
def settle(slab: Floats, residue: Floats, slots: Ints, rows: Ints) -> Mask:
    """Zero the cells that hold only residue, and flag the rows where residue may pass as signal."""
    doubtful = np.zeros(len(slots), np.bool_)
    for r in range(len(slots)):
        slot = unsigned(slots[r])
        slab[slot, rows[r], COUNT] = 0
        for plane in range(COUNT + 1, slab.shape[2]):
            if residue[slot, plane]:
                doubtful[r] |= _settle_plane(slab[slot], plane, residue[slot, plane])
    return doubtful


@bare
def _any_small(values: Floats, small: float) -> bool:
    found = 0
    for k in range(len(values)):
        found += (values[k] != 0) & (abs(values[k]) < small)
    return found > 0


@bare
def _settle_plane(row: Floats, plane: int, bound: float) -> bool:
    cells, (width, planes), small = row.reshape(-1), row.shape, bound * TRUSTED_RATIO
    # A large residue, as a retracted outlier leaves, may have swallowed a true value.
    noise, suspects = bound if bound < NEGLIGIBLE else -1.0, 0
    for start in range(0, width, STRETCH):
        stop = min(start + STRETCH, width)
        if noise > 0 and not _any_small(cells[start * planes : stop * planes], small):
            continue
        for j in range(start, stop):
            size = abs(row[j, plane])
            suspects += (row[j, COUNT] > 0) & (size > noise) & (size < small)
            row[j, plane] = 0.0 if size <= noise else row[j, plane]
    return suspects > 0
