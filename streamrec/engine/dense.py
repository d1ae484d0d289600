"""Kernels that move rows between their sparse form and a slab of dense ones."""

import numpy as np

from streamrec.engine.arrays import Array, kernel, unsigned
from streamrec.plugin import Floats, Ints, Mask

TRUSTED_RATIO = 1e8
"""A cell counts as exact while it is this many times its row's possible residue."""
NEGLIGIBLE = 1e-10


@kernel
def occupied(counts: Floats, slots: Ints, rows: Ints, width: int) -> tuple[Ints, Ints, Floats]:
    """The offsets, ids and counts of the cells that have a co-rater, less the diagonal."""
    offsets, at = np.zeros(len(rows) + 1, np.int64), 0
    ids, values = np.empty(len(rows) * width + 1, np.int32), np.empty(len(rows) * width + 1)
    for r in range(len(rows)):
        slot = unsigned(slots[r])
        counts[slot, rows[r]] = 0
        for j in range(width):
            ids[unsigned(at)], values[unsigned(at)] = j, counts[slot, j]
            at += counts[slot, j] > 0
        offsets[r + 1] = at
    return offsets, ids[:at], values[:at]


def pick(slab: Array, slots: Ints, offsets: Ints, ids: Ints) -> Array:
    if slab.ndim > 2:
        return slab[np.repeat(slots, np.diff(offsets)), ids]
    return _pick(slab, slots, offsets, ids)


@kernel
def _pick(slab: Floats, slots: Ints, offsets: Ints, ids: Ints) -> Floats:
    values = np.empty(len(ids))
    for r in range(len(slots)):
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            values[p] = slab[unsigned(slots[r]), unsigned(ids[p])]
    return values


def place(slab: Array, slots: Ints, offsets: Ints, ids: Ints, values: Array) -> None:
    """Write each sparse row into its slot, unless that is -1."""
    for r, slot in enumerate(slots.tolist()):
        if slot >= 0:
            pairs, row = slice(offsets[r], offsets[r + 1]), slab[slot]
            row.fill(0)
            row[ids[pairs]] = values[pairs]


@kernel
def settle(slab: Floats, counts: Floats, residue: Floats, slots: Ints, rows: Ints) -> Mask:
    """Zero the cells that hold only residue, and flag the rows where residue may pass as signal."""
    doubtful = np.zeros(len(slots), np.bool_)
    for r in range(len(slots)):
        slot, bound = unsigned(slots[r]), residue[slots[r]]
        if bound == 0:
            continue
        counts[slot, rows[r]] = 0
        # A large residue, as a retracted outlier leaves, may have swallowed a true value whole.
        noise = bound if bound < NEGLIGIBLE else -1.0
        suspects = 0
        for j in range(slab.shape[1]):
            size = abs(slab[slot, j])
            suspects += (counts[slot, j] > 0) & (size > noise) & (size < bound * TRUSTED_RATIO)
            slab[slot, j] = 0.0 if size <= noise else slab[slot, j]
        doubtful[r] = suspects > 0
    return doubtful
