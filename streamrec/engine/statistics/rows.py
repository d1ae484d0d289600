"""The one way to rows of statistics: from the cache if they are there, or else built.

`Store` has one `Rows` for each set of statistics in use. It decides which rows are worth caching.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.statistics.build import Block, Job, Request, build_jobs, tile_shares
from streamrec.engine.statistics.build_sparse import histogram_dtype
from streamrec.engine.statistics.cache import CachedStatistics, RowCache
from streamrec.engine.statistics.features import Transition, look_at_raters
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.statistics.shortlists import Shortlists, can_repair
from streamrec.engine.statistics.side import Side
from streamrec.engine.statistics.window import NO_WINDOW, changed_costs, plain_costs, reach_of
from streamrec.jit.arrays import as_numbers, chunks, grown, offsets_of
from streamrec.plugin import CO_RATINGS, Declared, Floats, Histogram, Ints, Mask, Statistic, one
from streamrec.threads import run_all

T = TypeVar("T")
AfterJob = Callable[[], None] | None
"""Called when blocks that were built together are all done, so that stopping would waste none."""

BLOCK_PAIRS = 1 << 16
"""Blocks of about this many pairs keep a component's arrays in the processor's cache."""
THREADED_BLOCKS = 4
SCAN_ROWS = 512
"""A request for more rows than this is a scan, which keeps only rows asked for before."""
DEMAND_HALF_LIFE = 1 << 20
RATER_COST = 100
"""Reaching a rater's list takes about as long as summing this many of its terms."""
REPATCH_COST = 32
"""Where a write moves all its rater's terms, patching one takes as long as summing eight. This is
four times that, since many a row is never read again."""
FIRST_ROWS = 64
WARM_TERMS = 4e6
WARM_DEMAND = 2


def counter(statistics: Iterable[Declared]) -> Statistic:
    """The statistic that counts the co-raters whom any of `statistics` reaches."""
    reaches = [reach_of(each) for each in statistics]
    if not reaches or NO_WINDOW in reaches:
        return Statistic(one, one)
    return Statistic(one, one, (1.0,) * (2 * max(reaches) + 1))


def statistics_to_cache(statistics: Sequence[Declared]) -> CachedStatistics:
    """What must be kept to serve `statistics`: their counter, then each that is a sum."""
    counted = counter(statistics)
    sums = (each for each in statistics if isinstance(each, Statistic | Histogram))
    return (counted, *(each for each in dict.fromkeys(sums) if each != counted))


class Rows:
    """One set of statistics. Rows that are expensive to build are cached, within the budget."""

    def __init__(self, side: Side, statistics: CachedStatistics) -> None:
        self._side, self.statistics = side, statistics
        self._budget = 0
        self._cache = self._empty()
        self._shortlists: Shortlists | None = None
        self._demand = np.empty(0)
        self._requests = 0
        self._made_at, self._read_at = side.raters.revision, np.empty(0, np.int64)
        """The raters' revision when this was made and, by row, when it was last read."""

    @property
    def bytes(self) -> int:
        return self._cache.bytes

    @property
    def reach(self) -> int:
        return self._cache.reach

    @property
    def full_bytes(self) -> int:
        """The size with every row cached."""
        return self._current().row_bytes * self._cache.width

    @property
    def useful_bytes(self) -> int:
        """What it would soon fill. Rows of centred sums are often not worth caching."""
        if not look_at_raters(self.statistics, self._side.raters):
            return self.full_bytes
        return min(self.full_bytes, 2 * self.bytes + FIRST_ROWS * self._cache.row_bytes)

    @property
    def follows_changes(self) -> bool:
        return self._shortlists is not None or len(self._cache.rows) > 0

    def limit(self, budget: int) -> None:
        self._budget = budget
        self._cache.limit(budget)

    def clear(self) -> None:
        self._cache, self._shortlists = self._empty(), None

    def patch(self, transition: Transition) -> None:
        if len(self._current().rows):
            self._cache.patch(transition)
        if self._shortlists and not self._shortlists.follow(transition):
            self._shortlists = None

    def _note_read(self, rows: Ints) -> None:
        """Note that these rows were of use."""
        self._current().renew(rows)
        self._demand[rows] += 1
        self._read_at[rows] = self._side.raters.revision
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
        after_job: AfterJob = None,
    ) -> list[T]:
        """Run `work`, on threads if there is much, over blocks that hold each row once.

        With a `prefilter`, a block may lack the pairs that do not pass it.
        """

        def run(job: Job) -> list[T]:
            results = list(map(work, job()))
            if after_job:
                after_job()
            return results

        rows = as_numbers(rows)
        self._current()
        are_sums = all(isinstance(each, Statistic) for each in wanted)
        asked = Request(wanted, prefilter if are_sums else None, BLOCK_PAIRS)
        if can_repair(self._side, self.statistics[0], asked, rows):
            return self._map_shortlists(rows, asked, work)
        jobs = self._jobs(rows, asked)
        self._note_read(rows)
        return list(chain.from_iterable(run_all(run, jobs, THREADED_BLOCKS)))

    def _map_shortlists(self, rows: Ints, asked: Request, work: Callable[[Block], T]) -> list[T]:
        """As `map`, but from the last query's shortlists where they serve, and keeping these.

        They are kept only once all are built, so there is no `after_job`.
        """

        def whole(items: Ints) -> Iterator[Block]:
            for job in self._jobs(items, asked._replace(prefilter=None)):
                yield from job()

        def run(job: Job) -> list[T]:
            check_deadline()
            return [work(block) for block in job() if not new.add(block)]

        new = Shortlists(asked)
        rest = new.take_over(self._shortlists, rows, whole) if self._shortlists else rows
        results = run_all(run, self._jobs(rest, new.asked))
        self._shortlists = new
        self._note_read(rows)
        return [*chain.from_iterable(results), *map(work, new.blocks())]

    def _jobs(self, rows: Ints, asked: Request) -> list[Job]:
        # Raw co-ratings come from the ratings, so cached sums would save nothing.
        is_raw = CO_RATINGS in asked.wanted
        is_cached = np.zeros(len(rows), np.bool_) if is_raw else self._cache.check_precision(rows)
        ready, absent = rows[is_cached], rows[~is_cached]
        jobs = self._build_jobs(absent, asked, ready, len(rows) > SCAN_ROWS) if len(absent) else []
        for part in asked.dense_parts(len(ready), len(self._side.subjects)):
            jobs.append(partial(self._read, ready[part], asked))
        return jobs

    def warm(self, unasked: bool) -> bool:
        """Build a few of the most useful absent rows, perhaps `unasked` ones. False if none is."""
        subjects, cache = self._side.subjects, self._current()
        wanted = subjects.counts > 0 if unasked else self._demand[: len(subjects)] >= WARM_DEMAND
        absent = np.flatnonzero(wanted & (cache.slot_of[: len(subjects)] < 0))
        best = as_numbers(absent[np.argsort(-self._worth(absent))[:SCAN_ROWS]])
        costs = plain_costs(subjects.pool, self._side.raters.pool, best)
        pays = self._pays_to_cache(best, costs)
        best, costs = best[pays], costs[pays]
        step = next(chunks((costs + cache.width) * len(self.statistics), WARM_TERMS), slice(0))
        best, costs = best[step], costs[step]
        slots = self._admit(best, np.ones(len(best), np.bool_), protected=best[:0])
        kept, nothing = slots >= 0, Request((), None, BLOCK_PAIRS)
        for job in self._caching_jobs(best[kept], costs[kept], slots[kept], nothing):
            deque(job(), maxlen=0)
        return bool(kept.any())

    def _empty(self) -> RowCache:
        side = self._side
        cache = RowCache(self.statistics, len(side.subjects), self._cell_type())
        cache.limit(self._budget)
        return cache

    def _cell_type(self) -> type:
        counts_cells = any(isinstance(kept, Histogram) for kept in self.statistics)
        return histogram_dtype(self._side.raters) if counts_cells else np.uint16

    def _current(self) -> RowCache:
        """The cache, started afresh if the ratings have outgrown its layout."""
        cache, size = self._cache, len(self._side.subjects)
        self._demand = grown(self._demand, size)
        self._read_at = grown(self._read_at, size, self._made_at)
        if cache.width < size or cache.cell_type != self._cell_type():
            self.clear()
        return self._cache

    def _pays_to_cache(self, rows: Ints, costs: Floats) -> Mask:
        """Whether building a row takes longer than scanning a dense one, and than patching it."""
        subjects, raters = self._side.subjects, self._side.raters
        pays: Mask = costs + RATER_COST * subjects.counts[rows] > 2 * len(subjects)
        if look_at_raters(self.statistics, raters):
            changed = changed_costs(subjects.pool, raters.pool, raters.stamps, rows, self._read_at)
            pays &= REPATCH_COST * changed < costs
        return pays

    def _worth(self, rows: Ints) -> Floats:
        return self._side.subjects.counts[rows] * (self._demand[rows] + 0.1)

    def _admit(self, rows: Ints, eligible: Mask, protected: Ints) -> Ints:
        """A slot or -1 for each row. A row displaces only one that is worth clearly less."""
        cache, slots = self._cache, np.full(len(rows), -1, np.int32)
        wanted = np.flatnonzero(eligible)
        wanted = wanted[np.argsort(-self._worth(rows[wanted]))]
        admitted = min(len(wanted), cache.vacancies())
        if admitted < len(wanted):
            victims = np.setdiff1d(cache.rows, protected, assume_unique=True)
            victims = victims[np.argsort(self._worth(victims))][: len(wanted) - admitted]
            newcomers = rows[wanted[admitted : admitted + len(victims)]]
            evicted = victims[2 * self._worth(victims) < self._worth(newcomers)]
            cache.drop(evicted)
            admitted += len(evicted)
        slots[wanted[:admitted]] = cache.take_slots(admitted)
        return slots

    def _build_jobs(self, rows: Ints, asked: Request, protected: Ints, is_scan: bool) -> list[Job]:
        side = self._side
        costs = plain_costs(side.subjects.pool, side.raters.pool, rows)
        if CO_RATINGS in asked.wanted:
            return build_jobs(side, self.statistics, asked, rows, costs)
        shares = tile_shares(side, self.statistics, rows, costs)
        eligible = self._pays_to_cache(rows, np.minimum(costs, shares))
        if is_scan:
            eligible &= self._demand[rows] > 0
        slots = self._admit(rows, eligible, protected)
        kept = slots >= 0
        jobs = self._caching_jobs(rows[kept], costs[kept], slots[kept], asked) if kept.any() else []
        if not kept.all():
            jobs += build_jobs(side, self.statistics, asked, rows[~kept], costs[~kept])
        return jobs

    def _caching_jobs(self, rows: Ints, costs: Floats, slots: Ints, asked: Request) -> list[Job]:
        """Jobs that build rows whole into their slots, and then yield what is asked of them."""
        place_of = {row: place for place, row in enumerate(rows.tolist())}
        shares = tile_shares(self._side, self.statistics, rows, costs)

        def keep(job: Job) -> Iterator[Block]:
            for block in job():
                terms = offsets_of(block.columns[self.statistics[0]].astype(np.int64))
                raters = self._side.subjects.counts[block.rows]
                own = [place_of[row] for row in block.rows.tolist()]
                rebuilding = np.diff(terms[block.offsets]) + RATER_COST * raters
                self._cache.fill(
                    block.rows, slots[own], *block[1:], rebuilding.clip(max=shares[own])
                )
                yield from self._read(block.rows, asked) if asked.prefilter else [block]

        whole = Request(self.statistics, None, BLOCK_PAIRS)
        return [
            partial(keep, job)
            for job in build_jobs(self._side, self.statistics, whole, rows, costs)
        ]

    def _read(self, rows: Ints, asked: Request) -> Iterator[Block]:
        width = len(self._side.subjects)
        yield Block(rows, *self._cache.read(rows, width, asked.wanted, asked.prefilter))
