"""Rows of statistics, resident or built on request: all that the rest of the engine sees."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from streamrec.engine.arrays import as_numbers, chunks, grown
from streamrec.engine.build import NO_WINDOW, histogram_dtype, plain_costs, reach_of
from streamrec.engine.features import Transition
from streamrec.engine.panels import Panels
from streamrec.engine.residents import KeptSet, Residents
from streamrec.engine.threads import run_all
from streamrec.plugin import CO_RATINGS, Declared, Floats, Histogram, Ints, Mask, Statistic, one

if TYPE_CHECKING:
    from streamrec.engine.side import Side

T = TypeVar("T")

BLOCK_PAIRS = 1 << 16
"""Blocks of about this many pairs keep a component's arrays in the processor's cache."""
TERMS_PER_PAIR = 16
"""Summing this many terms takes about as long as scoring one pair."""
THREADED_BLOCKS = 4
SCAN_ROWS = 512
"""A request for more rows than this is a scan, which keeps only rows asked for before."""
DEMAND_HALF_LIFE = 1 << 20
RATER_COST = 100
"""Reaching a rater's list takes about as long as summing this many of its terms."""
WARM_TERMS = 4e6
WARM_DEMAND = 2


class Block(NamedTuple):
    """Sparse rows: row k pairs with `ids[offsets[k]:offsets[k + 1]]`, and never with itself."""

    rows: Ints
    offsets: Ints
    ids: Ints
    columns: dict[Hashable, Any]


def counter(statistics: Iterable[Declared]) -> Statistic:
    """The statistic that counts the co-raters whom any of `statistics` reaches."""
    reaches = [reach_of(each) for each in statistics]
    if not reaches or NO_WINDOW in reaches:
        return Statistic(one, one)
    return Statistic(one, one, (1.0,) * (2 * max(reaches) + 1))


def kept_for(statistics: Sequence[Declared]) -> KeptSet:
    """What must be kept to serve `statistics`: their counter, then each that is a sum."""
    counted = counter(statistics)
    sums = (each for each in statistics if isinstance(each, Statistic | Histogram))
    return (counted, *(each for each in dict.fromkeys(sums) if each != counted))


class Rows:
    """One set of statistics. Rows that are dear to build stay, as far as the budget allows."""

    def __init__(self, side: Side, statistics: KeptSet) -> None:
        self._side, self.statistics = side, statistics
        self._budget = 0
        self._residents = self._empty()
        self._demand = np.empty(0)
        self._requests = 0

    @property
    def bytes(self) -> int:
        return self._residents.bytes

    @property
    def full_bytes(self) -> int:
        """The size with every row resident."""
        return self._current().row_bytes * self._residents.width

    @property
    def follows_changes(self) -> bool:
        return len(self._residents.rows) > 0

    def limit(self, budget: int) -> None:
        self._budget = budget
        self._residents.limit(budget)

    def clear(self) -> None:
        self._residents = self._empty()

    def patch(self, transition: Transition) -> None:
        self._current().patch(transition)

    def _note_read(self, rows: Ints) -> None:
        """Note that these rows were of use."""
        self._current().renew(rows)
        self._demand = grown(self._demand, len(self._side.subjects))
        self._demand[rows] += 1
        self._requests += len(rows)
        if self._requests > DEMAND_HALF_LIFE:
            self._demand /= 2
            self._requests = 0

    def map(self, rows: Ints, wanted: Sequence[Declared], work: Callable[[Block], T]) -> list[T]:
        """Run `work`, on threads if there is much, over blocks that hold each row once."""
        rows, residents = as_numbers(rows), self._current()
        self._demand = grown(self._demand, len(self._side.subjects))
        # Raw co-ratings come from the ratings, so resident sums would save nothing.
        raw = CO_RATINGS in wanted
        at_hand = np.zeros(len(rows), np.bool_) if raw else residents.settle(rows)
        ready, absent = rows[at_hand], rows[~at_hand]
        per_block = max(1, BLOCK_PAIRS // max(1, len(self._side.subjects)))
        jobs = [
            partial(self._read, ready[start : start + per_block], wanted)
            for start in range(0, len(ready), per_block)
        ]
        if len(absent):
            costs = plain_costs(self._side.subjects.pool, self._side.raters.pool, absent)
            eligible = self._dear(absent, costs) & (not raw)
            if len(rows) > SCAN_ROWS:
                eligible &= self._demand[absent] > 0
            slots = self._admit(absent, eligible, protected=ready)
            panels = self._side.panels(self.statistics[0], costs)
            effort = self._side.effort(costs, raw, panels is not None)
            # In a long job, larger blocks spare the threads much waiting for the GIL.
            for part in chunks(effort, np.clip(effort.sum() / 32, BLOCK_PAIRS, 4 * BLOCK_PAIRS)):
                jobs.append(partial(self._build, absent[part], wanted, slots[part], panels))
        self._note_read(rows)
        return run_all(lambda job: work(job()), jobs, THREADED_BLOCKS)

    def warm(self, unasked: bool) -> bool:
        """Build a few of the most useful absent rows, perhaps `unasked` ones. False if none is."""
        subjects, residents = self._side.subjects, self._current()
        self._demand = grown(self._demand, len(subjects))
        wanted = subjects.counts > 0 if unasked else self._demand[: len(subjects)] >= WARM_DEMAND
        absent = np.flatnonzero(wanted & (residents.slot_of[: len(subjects)] < 0))
        best = as_numbers(absent[np.argsort(-self._worth(absent))[:SCAN_ROWS]])
        costs = plain_costs(subjects.pool, self._side.raters.pool, best)
        dear = self._dear(best, costs)
        best, costs = best[dear], costs[dear]
        step = next(chunks((costs + residents.width) * len(self.statistics), WARM_TERMS), slice(0))
        best = best[step]
        slots = self._admit(best, np.ones(len(best), np.bool_), protected=best[:0])
        if (slots >= 0).any():
            self._build(best[slots >= 0], (), slots[slots >= 0])
            return True
        return False

    def _empty(self) -> Residents:
        side = self._side
        residents = Residents(self.statistics, len(side.subjects), self._cell_type())
        residents.limit(self._budget)
        return residents

    def _cell_type(self) -> type:
        counts_cells = any(isinstance(kept, Histogram) for kept in self.statistics)
        return histogram_dtype(self._side.raters) if counts_cells else np.uint16

    def _current(self) -> Residents:
        """The residents, started afresh if the ratings have outgrown their layout."""
        residents = self._residents
        if residents.width < len(self._side.subjects) or residents.cell_type != self._cell_type():
            self.clear()
        return self._residents

    def _dear(self, rows: Ints, costs: Floats) -> Mask:
        """Whether building a row takes longer than scanning a dense one."""
        subjects = self._side.subjects
        return costs + RATER_COST * subjects.counts[rows] > 2 * len(subjects)

    def _worth(self, rows: Ints) -> Floats:
        return self._side.subjects.counts[rows] * (self._demand[rows] + 0.1)

    def _admit(self, rows: Ints, eligible: Mask, protected: Ints) -> Ints:
        """A slot or -1 for each row. A row displaces only one that is worth clearly less."""
        residents, slots = self._residents, np.full(len(rows), -1, np.int32)
        hopeful = np.flatnonzero(eligible)
        hopeful = hopeful[np.argsort(-self._worth(rows[hopeful]))]
        admitted = min(len(hopeful), residents.vacancies())
        if admitted < len(hopeful):
            rivals = np.setdiff1d(residents.rows, protected, assume_unique=True)
            rivals = rivals[np.argsort(self._worth(rivals))][: len(hopeful) - admitted]
            challengers = rows[hopeful[admitted : admitted + len(rivals)]]
            beaten = rivals[2 * self._worth(rivals) < self._worth(challengers)]
            residents.drop(beaten)
            admitted += len(beaten)
        slots[hopeful[:admitted]] = residents.take_slots(admitted)
        return slots

    def _read(self, rows: Ints, wanted: Sequence[Declared]) -> Block:
        return Block(rows, *self._residents.read(rows, len(self._side.subjects), wanted))

    def _build(
        self, rows: Ints, wanted: Sequence[Declared], slots: Ints, panels: Panels | None = None
    ) -> Block:
        keep = bool((slots >= 0).any())
        block = self._side.build(
            rows, self.statistics[0], (*wanted, *self.statistics * keep), panels
        )
        if keep:
            costs = block.costs + RATER_COST * self._side.subjects.counts[rows]
            self._residents.fill(rows, slots, block.offsets, block.ids, block.columns, costs)
        return Block(rows, block.offsets, block.ids, block.columns)
