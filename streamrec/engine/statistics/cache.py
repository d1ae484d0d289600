"""The cache of dense rows behind `Rows`, which every batch patches.

Each row has credit: what rebuilding it would cost. Patches use that up and a read renews it, so a
row that no one reads is dropped once patching has cost as much as a rebuild.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from streamrec.engine.ratings.delta import WHOLE
from streamrec.engine.statistics.dense import check_precision, place, read
from streamrec.engine.statistics.features import Transition
from streamrec.engine.statistics.patch import Plan, patch_histogram, patch_sums, plan_runs
from streamrec.engine.statistics.prefilter import (
    Prefilter,
)
from streamrec.engine.statistics.window import NO_WINDOW, reach_of
from streamrec.jit.arrays import grown
from streamrec.jit.types import Array
from streamrec.plugin import Declared, Floats, Histogram, Ints, Mask, Statistic
from streamrec.threads import THREADS, run_all

Cacheable = Statistic | Histogram
CachedStatistics = tuple[Statistic, *tuple[Cacheable, ...]]
"""Statistics that are kept together. The first counts each pair's co-raters."""
SPARE_WIDTH = 1.125
THREADED_ENTRIES = 10_000
PATCH_COST = 4
"""Patching a cell in a slab takes about as long as summing this many terms in the cache."""
BUILD_COST = 20_000
"""Setting about a build takes as long as patching this many cells."""
ENTRY_COST = 8
"""Planning for an entry of a change takes about as long as patching this many cells."""


class RowCache:
    """Slots of dense rows: one slab for all the sums, and one for each histogram."""

    def __init__(self, statistics: CachedStatistics, size: int, cell_type: type) -> None:
        self.cell_type, self.width = cell_type, int(size * SPARE_WIDTH) + 16
        self._planes = [kept for kept in statistics if isinstance(kept, Statistic)]
        self._histograms = [kept for kept in statistics if isinstance(kept, Histogram)]
        self._slabs: list[Array] = [np.empty((0, self.width, len(self._planes)))] + [
            np.empty((0, self.width, kept.bins, kept.bins), cell_type) for kept in self._histograms
        ]
        self._weights, self.reach = _weights_of(self._planes)
        """How many steps from an edit a term can change."""
        self.row_bytes = sum(math.prod(slab.shape[1:]) * slab.itemsize for slab in self._slabs)
        self.slot_of = np.full(self.width, -1, np.int32)
        self._row_in = np.empty(0, np.int32)
        self._credit, self._cost = np.empty(0), np.empty(0)
        self._error_bounds = np.empty((0, len(self._planes)))
        self._used = 0
        """The slots ever written. The rest of a slab is address space, not yet memory."""
        self._limit = 0
        self._unread = 0
        """What patching has cost since any row was last read."""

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
        """Keep freshly built rows in their slots."""
        for slab in self._slabs:
            slab[slots] = 0
        for plane, statistic in enumerate(self._planes):
            place(self._slabs[0], plane, slots, offsets, ids, columns[statistic])
        for histogram, slab in zip(self._histograms, self._slabs[1:], strict=True):
            slab[slots.repeat(np.diff(offsets)), ids] = columns[histogram]
        self._cost[slots] = (costs + self.width) / PATCH_COST
        self._row_in[slots], self.slot_of[rows], self._error_bounds[slots] = rows, slots, 0
        self.renew(rows)

    def renew(self, rows: Ints) -> None:
        """Note that these rows were read. Lists are remade after a batch, so they count too."""
        slots = self.slot_of[rows]
        slots = slots[slots >= 0]
        self._credit[slots], self._unread = self._cost[slots] + BUILD_COST, 0

    def check_precision(self, rows: Ints) -> Mask:
        """Which of `rows` are cached and exact. Those spoilt by rounding error are dropped."""
        cached = rows[self.slot_of[rows] >= 0]
        self.drop(
            cached[
                check_precision(self._slabs[0], self._error_bounds, self.slot_of[cached], cached)
            ]
        )
        return self.slot_of[rows] >= 0

    def read(
        self, rows: Ints, size: int, wanted: Collection[Declared], prefilter: Prefilter | None
    ) -> tuple[Ints, Ints, dict[Hashable, Array]]:
        """Cached rows in CSR form: their offsets, ids and `wanted` columns."""
        slots = self.slot_of[rows]
        offsets, ids, columns = read(
            self._slabs[0], self._planes, slots, rows, size, wanted, prefilter
        )
        for histogram, slab in zip(self._histograms, self._slabs[1:], strict=True):
            if histogram in wanted:
                cells = (slots.astype(np.int64) * self.width).repeat(np.diff(offsets)) + ids
                columns[histogram] = slab.reshape(-1, *slab.shape[2:]).take(cells, axis=0)
        return offsets, ids, columns

    def patch(self, transition: Transition) -> None:
        """Apply a piece of a change to the rows for which that still pays."""
        change, size = transition.change, len(transition.change.ids)
        values = (
            transition.stacked(tuple(statistic.left for statistic in self._planes)),
            transition.stacked(tuple(statistic.right for statistic in self._planes)),
        )
        bins = [transition.stacked((histogram,)) for histogram in self._histograms]
        if len(self._weights) == 1:  # no window, so all share one step
            change = change._replace(times=np.zeros(size))
        plan = Plan.blank(size, THREADS if size >= THREADED_ENTRIES else 1)
        cells = plan_runs(plan, change, values, self.reach, self.slot_of, self._credit)
        if not self._keep_paying(cells + ENTRY_COST * size, transition.share):
            return

        def patch_share(thread: int) -> None:
            patch_sums(
                self._slabs[0], self._error_bounds, plan, thread, change.ids, values, self._weights
            )
            for slab, own in zip(self._slabs[1:], bins, strict=True):
                patch_histogram(slab, plan, thread, change, own)

        run_all(patch_share, range(len(plan.sizes)))

    def _keep_paying(self, cost: int, share: float) -> bool:
        """Drop the rows that are out of credit, or all if rebuilding all has become cheaper.

        `cost` is that of one `share` of a change. Returns whether any row is left.
        """
        slots = np.flatnonzero(self._row_in >= 0)
        self._unread += cost
        pays = max(self._unread, cost / share) <= self._cost[slots].sum() + BUILD_COST
        stays = (self._credit[slots] >= 0) & pays
        self.drop(self._row_in[slots[~stays]])
        return bool(stays.any())

    def _resize(self, slots: int) -> None:
        self._used = min(self._used, slots)
        if self._used:
            for slab in self._slabs:
                # In place, as a copy would briefly double the budget. No view outlives a call.
                slab.resize((slots, *slab.shape[1:]), refcheck=False)
        else:
            self._slabs = [np.empty((slots, *slab.shape[1:]), slab.dtype) for slab in self._slabs]
        self._row_in = grown(self._row_in, slots, -1)[:slots]
        self._credit, self._cost = grown(self._credit, slots), grown(self._cost, slots)
        self._error_bounds = np.resize(self._error_bounds, (slots, len(self._planes)))


def _weights_of(statistics: Sequence[Statistic]) -> tuple[Floats, int]:
    """The table of weights by steps that `patch_sums` takes, and how many steps can matter."""
    reaches = [reach_of(statistic) for statistic in statistics]
    middle = max(reaches) + 1
    weights = np.ones((2 * middle + 1, len(statistics)))
    for plane, statistic in enumerate(statistics):
        if statistic.window:
            weights[:, plane] = np.pad(statistic.window, middle - reaches[plane])
    return weights, WHOLE if NO_WINDOW in reaches else max(reaches)
