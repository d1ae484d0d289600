"""Rows of statistics, resident or built on request: all that the rest of the engine sees."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from streamrec.engine.ratings.delta import ALONE, WHOLE, Edits
from streamrec.engine.statistics.build import Block, Job, Request, building
from streamrec.engine.statistics.build_sparse import histogram_dtype
from streamrec.engine.statistics.cache import KeptSet, RowCache
from streamrec.engine.statistics.features import Transition
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.statistics.totals import Diagonals
from streamrec.engine.statistics.window import NO_WINDOW, plain_costs, reach_of
from streamrec.errors import StreamrecError
from streamrec.jit.arrays import as_numbers, chunks, grown, offsets_of
from streamrec.plugin import CO_RATINGS, Declared, Floats, Histogram, Ints, Mask, Statistic, one
from streamrec.threads import run_all

if TYPE_CHECKING:
    from streamrec.engine.statistics.build import Side


T = TypeVar("T")

BLOCK_PAIRS = 1 << 16
"""Blocks of about this many pairs keep a component's arrays in the processor's cache."""
THREADED_BLOCKS = 4
SCAN_ROWS = 512
"""A request for more rows than this is a scan, which keeps only rows asked for before."""
DEMAND_HALF_LIFE = 1 << 20
RATER_COST = 100
"""Reaching a rater's list takes about as long as summing this many of its terms."""
WARM_TERMS = 4e6
WARM_DEMAND = 2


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
    def reach(self) -> int:
        return self._residents.reach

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
        self._demand[rows] += 1
        self._requests += len(rows)
        if self._requests > DEMAND_HALF_LIFE:
            self._demand /= 2
            self._requests = 0

    def map(
        self,
        rows: Ints,
        wanted: Sequence[Declared],
        work: Callable[[Block], T],
        prefilter: Prefilter | None = None,
    ) -> list[T]:
        """Run `work`, on threads if there is much, over blocks that hold each row once.

        With a `prefilter`, a block may lack the pairs that do not pass it.
        """
        rows, residents = as_numbers(rows), self._current()
        self._demand = grown(self._demand, len(self._side.subjects))
        are_sums = all(isinstance(each, Statistic) for each in wanted)
        asked = Request(wanted, prefilter if are_sums else None, BLOCK_PAIRS)
        # Raw co-ratings come from the ratings, so resident sums would save nothing.
        at_hand = np.zeros(len(rows), np.bool_) if CO_RATINGS in wanted else residents.settle(rows)
        ready, absent = rows[at_hand], rows[~at_hand]
        jobs = self._building(absent, asked, ready, len(rows) > SCAN_ROWS) if len(absent) else []
        for part in asked.dense_parts(len(ready), len(self._side.subjects)):
            jobs.append(partial(self._read, ready[part], asked))
        self._note_read(rows)
        results = run_all(lambda job: list(map(work, job())), jobs, THREADED_BLOCKS)
        return list(chain.from_iterable(results))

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
        best, costs = best[step], costs[step]
        slots = self._admit(best, np.ones(len(best), np.bool_), protected=best[:0])
        kept, nothing = slots >= 0, Request((), None, BLOCK_PAIRS)
        for job in self._keeping(best[kept], costs[kept], slots[kept], nothing):
            deque(job(), maxlen=0)
        return bool(kept.any())

    def _empty(self) -> RowCache:
        side = self._side
        residents = RowCache(self.statistics, len(side.subjects), self._cell_type())
        residents.limit(self._budget)
        return residents

    def _cell_type(self) -> type:
        counts_cells = any(isinstance(kept, Histogram) for kept in self.statistics)
        return histogram_dtype(self._side.raters) if counts_cells else np.uint16

    def _current(self) -> RowCache:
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

    def _building(self, rows: Ints, asked: Request, protected: Ints, is_scan: bool) -> list[Job]:
        side = self._side
        costs = plain_costs(side.subjects.pool, side.raters.pool, rows)
        eligible = self._dear(rows, costs) & (CO_RATINGS not in asked.wanted)
        if is_scan:
            eligible &= self._demand[rows] > 0
        slots = self._admit(rows, eligible, protected)
        kept = slots >= 0
        jobs = self._keeping(rows[kept], costs[kept], slots[kept], asked) if kept.any() else []
        if not kept.all():
            jobs += building(side, self.statistics, asked, rows[~kept], costs[~kept])
        return jobs

    def _keeping(self, rows: Ints, costs: Floats, slots: Ints, asked: Request) -> list[Job]:
        """Jobs that build rows whole into their slots, and then yield what is asked of them."""
        slot_of = dict(zip(rows.tolist(), slots.tolist(), strict=True))

        def keep(job: Job) -> Iterator[Block]:
            for block in job():
                terms = offsets_of(block.columns[self.statistics[0]].astype(np.int64))
                raters = self._side.subjects.counts[block.rows]
                own = np.array([slot_of[row] for row in block.rows.tolist()], np.int32)
                rebuilding = np.diff(terms[block.offsets]) + RATER_COST * raters
                self._residents.fill(block.rows, own, *block[1:], rebuilding)
                yield from self._read(block.rows, asked) if asked.prefilter else [block]

        whole = Request(self.statistics, None, BLOCK_PAIRS)
        return [
            partial(keep, job) for job in building(self._side, self.statistics, whole, rows, costs)
        ]

    def _read(self, rows: Ints, asked: Request) -> Iterator[Block]:
        width = len(self._side.subjects)
        yield Block(rows, *self._residents.read(rows, width, asked.wanted, asked.prefilter))


class Follower(NamedTuple):
    statistics: Sequence[Declared]
    reach: int
    """How many steps from an edit its terms can change, unless a feature looks at the rater."""
    patch: Callable[[Transition], None]
    drop: Callable[[], object]
    goes_on: Callable[[], bool] = lambda: True


def follow(
    edits: Callable[[], Edits], diagonals: Diagonals, tables: Iterable[Rows], ratings: int
) -> None:
    """Patch all that is kept. What a faulty feature spoils is dropped, and fails when read."""
    diagonals.drop_unread(ratings)
    followers = [
        Follower([statistic], ALONE, diagonal.patch, partial(diagonals.kept.pop, statistic))
        for statistic, diagonal in diagonals.kept.items()
    ]
    followers += [_follower(table) for table in tables if table.follows_changes]
    if not followers:
        return
    made, by_reach = edits(), dict[int, list[Follower]]()
    for follower in followers:
        sums = [each for each in follower.statistics if isinstance(each, Statistic)]
        is_local = all(made.raters.onlookers.isdisjoint((each.left, each.right)) for each in sums)
        by_reach.setdefault(follower.reach if is_local else WHOLE, []).append(follower)
    for reach, waiting in by_reach.items():
        for change, share in made.around(reach):
            transition = Transition(change, made.raters, share, is_whole=reach == WHOLE)
            waiting[:] = [follower for follower in waiting if _keeps_up(follower, transition)]
            if not waiting:
                break


def _follower(table: Rows) -> Follower:
    return Follower(
        table.statistics, table.reach, table.patch, table.clear, lambda: table.follows_changes
    )


def _keeps_up(follower: Follower, transition: Transition) -> bool:
    try:
        follower.patch(transition)
    except StreamrecError:
        follower.drop()
        return False
    return follower.goes_on()
