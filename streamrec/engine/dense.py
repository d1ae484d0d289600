"""Kernels that move rows between their sparse form and a slab of (slot, id, plane)."""

import numpy as np

from streamrec.engine.arrays import kernel, unsigned
from streamrec.plugin import Floats, Ints, Mask

COUNT = 0
"""The plane that counts co-raters. Whole numbers leave no residue."""
TRUSTED_RATIO = 1e8
"""A cell counts as exact while it is this many times its row's possible residue."""
NEGLIGIBLE = 1e-10


@kernel
def occupied(
    slab: Floats, slots: Ints, rows: Ints, width: int, planes: Ints
) -> tuple[Ints, Ints, Floats]:
    """The offsets and ids of the cells with a co-rater, less the diagonal, and their `planes`."""
    offsets, at = np.zeros(len(rows) + 1, np.int64), 0
    ids = np.empty(len(rows) * width + 1, np.int32)
    values = np.empty((len(planes), len(ids)))
    for r in range(len(rows)):
        slot = unsigned(slots[r])
        slab[slot, rows[r], COUNT] = 0
        for j in range(width):
            ids[unsigned(at)] = j
            at += slab[slot, j, COUNT] > 0
        offsets[r + 1] = at
        for n in range(len(planes)):
            plane = unsigned(planes[n])
            for p in range(unsigned(offsets[r]), unsigned(at)):
                values[n, p] = slab[slot, unsigned(ids[p]), plane]
    return offsets, ids[:at], values


@kernel
def place(slab: Floats, plane: int, slots: Ints, offsets: Ints, ids: Ints, values: Floats) -> None:
    """Write one plane of each sparse row into its slot, unless that is -1."""
    for r in range(len(slots)):
        if slots[r] >= 0:
            for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
                slab[unsigned(slots[r]), unsigned(ids[p]), unsigned(plane)] = values[p]


@kernel
def settle(slab: Floats, residue: Floats, slots: Ints, rows: Ints) -> Mask:
    """Zero the cells that hold only residue, and flag the rows where residue may pass as signal."""
    doubtful = np.zeros(len(slots), np.bool_)
    for r in range(len(slots)):
        slot, suspects = unsigned(slots[r]), 0
        slab[slot, rows[r], COUNT] = 0
        for plane in range(COUNT + 1, slab.shape[2]):
            bound = residue[slot, plane]
            if bound == 0:
                continue
            # A large residue, as a retracted outlier leaves, may have swallowed a true value.
            noise = bound if bound < NEGLIGIBLE else -1.0
            for j in range(slab.shape[1]):
                size, counted = abs(slab[slot, j, plane]), slab[slot, j, COUNT] > 0
                suspects += counted & (size > noise) & (size < bound * TRUSTED_RATIO)
                slab[slot, j, plane] = 0.0 if size <= noise else slab[slot, j, plane]
        doubtful[r] = suspects > 0
    return doubtful
