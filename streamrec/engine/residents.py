"""The rows of one set of statistics that stay in memory, dense, and follow every batch."""

from collections.abc import Hashable, Mapping

import numpy as np

from streamrec.engine import dense
from streamrec.engine.arrays import Array, grown
from streamrec.engine.features import Transition
from streamrec.engine.patch import Residence, patch_histogram, patch_sums
from streamrec.plugin import Floats, Histogram, Ints, Mask, Statistic

Kept = Statistic | Histogram
KeptSet = tuple[Statistic, *tuple[Kept, ...]]
"""Statistics that are kept together. The first counts each pair's co-raters."""
SPARE_WIDTH = 1.125
PATCH_COST = 3
"""Patching a cell in a slab takes about as long as summing this many terms in the cache."""
_NO_WINDOW = np.empty(0)


class Residents:
    """A slab of slots for each statistic."""

    def __init__(self, statistics: KeptSet, size: int, cell_type: type) -> None:
        self.statistics, self.cell_type = statistics, cell_type
        self.width = int(size * SPARE_WIDTH) + 16
        self._slabs: dict[Kept, Array] = {
            kept: np.zeros((0, self.width, kept.bins, kept.bins), cell_type)
            if isinstance(kept, Histogram)
            else np.zeros((0, self.width))
            for kept in statistics
        }
        self.row_bytes = sum(
            int(np.prod(slab.shape[1:])) * slab.itemsize for slab in self._slabs.values()
        )
        self.slot_of = np.full(self.width, -1, np.int32)
        self._row_in = np.empty(0, np.int32)
        self._credit, self._cost = np.empty(0), np.empty(0)
        self._residues = {kept: np.empty(0) for kept in statistics[1:]}
        self._unsettled = np.empty(0, np.bool_)
        self._used = 0
        """The slots ever written. The rest of a slab is address space, not yet memory."""
        self._limit = 0

    @property
    def bytes(self) -> int:
        return self._used * self.row_bytes

    @property
    def rows(self) -> Ints:
        return self._row_in[self._row_in >= 0]

    def limit(self, budget: int) -> None:
        """Stay within `budget` bytes from now on."""
        self._limit = min(budget // self.row_bytes, self.width)
        if self._used > self._limit:
            self.drop(self.rows[self.slot_of[self.rows] >= self._limit])
            self._resize(self._limit)

    def drop(self, rows: Ints) -> None:
        self._row_in[self.slot_of[rows]] = -1
        self.slot_of[rows] = -1

    def vacancies(self) -> int:
        return self._limit - int(np.count_nonzero(self._row_in >= 0))

    def take_slots(self, wanted: int) -> Ints:
        """Free slots for `fill`, at most `vacancies`."""
        free = np.flatnonzero(self._row_in[: self._used] < 0)[:wanted]
        used = self._used + wanted - len(free)
        if used > len(self._row_in):
            self._resize(self._limit)
        slots = np.concatenate((free, np.arange(self._used, used))).astype(np.int32)
        self._used = used
        return slots

    def fill(
        self,
        rows: Ints,
        slots: Ints,
        offsets: Ints,
        ids: Ints,
        columns: Mapping[Hashable, Array],
        costs: Floats,
    ) -> None:
        """Keep the freshly built rows whose slot is not -1."""
        for kept, slab in self._slabs.items():
            dense.place(slab, slots, offsets, ids, columns[kept])
        rows, costs, slots = rows[slots >= 0], costs[slots >= 0], slots[slots >= 0]
        for residue in self._residues.values():
            residue[slots] = 0
        self._cost[slots] = self._credit[slots] = (
            (costs + self.width) * len(self._slabs) / PATCH_COST
        )
        self._row_in[slots], self.slot_of[rows], self._unsettled[slots] = rows, slots, False

    def renew(self, rows: Ints) -> None:
        """Note that these rows, or lists made from them, were read."""
        slots = self.slot_of[rows]
        slots = slots[slots >= 0]
        self._credit[slots] = self._cost[slots]

    def settle(self, rows: Ints) -> Mask:
        """Which of `rows` are resident and exact. Those that residue has spoilt are dropped."""
        slots = self.slot_of[rows]
        patched = rows[slots >= 0][self._unsettled[slots[slots >= 0]]]
        if len(patched):
            slots, spoilt = self.slot_of[patched], np.zeros(len(patched), np.bool_)
            for kept, residue in self._residues.items():
                if isinstance(kept, Statistic):
                    spoilt |= dense.settle(self._slabs[kept], self._counts, residue, slots, patched)
            self._unsettled[slots] = False
            self.drop(patched[spoilt])
        return self.slot_of[rows] >= 0

    def occupied(self, rows: Ints, size: int) -> tuple[Ints, Ints, Floats]:
        return dense.occupied(self._counts, self.slot_of[rows], rows, size)

    def pick(self, kept: Kept, rows: Ints, offsets: Ints, ids: Ints) -> Array:
        return dense.pick(self._slabs[kept], self.slot_of[rows], offsets, ids)

    def patch(self, transition: Transition) -> None:
        residence, change = Residence(self.slot_of, self._row_in, self._credit), transition.change
        for kept, slab in self._slabs.items():
            if isinstance(kept, Histogram):
                patch_histogram(slab, residence, change, *transition[kept])
            else:
                # Counts are whole numbers, so their residue is of no interest.
                residue = self._residues.get(kept, np.zeros(len(self._row_in)))
                window = np.array(kept.window) if kept.window else _NO_WINDOW
                features = transition[kept.left], transition[kept.right]
                patch_sums(slab, residue, residence, change, *features, window)
        self._unsettled[:] = True

    @property
    def _counts(self) -> Floats:
        return self._slabs[self.statistics[0]]

    def _resize(self, slots: int) -> None:
        self._used = min(self._used, slots)
        for kept, slab in self._slabs.items():
            shape = (slots, *slab.shape[1:])
            if self._used:
                # In place, as a copy would briefly double the budget. No view outlives a call.
                slab.resize(shape, refcheck=False)
            else:
                self._slabs[kept] = np.empty(shape, slab.dtype)
        self._row_in = grown(self._row_in, slots, -1)[:slots]
        self._credit, self._cost = grown(self._credit, slots), grown(self._cost, slots)
        self._unsettled = grown(self._unsettled, slots)
        self._residues = {kept: grown(sums, slots) for kept, sums in self._residues.items()}
