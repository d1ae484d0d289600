"""The `Store` of the front, which is the engine that answers for several shards.

It holds no ratings of its own: it adds up the shards' rows, and borrows each query's users.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import NoReturn, TypeVar

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.data import DataView
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import PairLists
from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.matrix import Implied, Ratings
from streamrec.engine.shards.peers import Shards
from streamrec.engine.shards.shard import Report, ShardLink
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.statistics.side import Side
from streamrec.engine.store import Store
from streamrec.errors import LogError, QueryError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.jit.arrays import as_numbers, chunks
from streamrec.plugin import CO_RATINGS, Floats, Ints, Statistic
from streamrec.settings import EngineSettings
from streamrec.threads import FairLock

T = TypeVar("T")

PAIRS_PER_CALL = 1 << 19
USUAL_PAIRS_PER_RATER = 200


def refuse(what: str) -> NoReturn:
    raise QueryError(
        f"{what} needs all ratings in one place, so it does not work on several partitions; "
        "use a pipeline by item, or one partition"
    )


class SummedRatings(Ratings):
    """Items have totals and no raters. Users are borrowed from their shards for one query."""

    editions = 0
    """How often the shards' ratings have been seen to change."""

    @property
    def lists_version(self) -> int:
        return self.editions

    def dump(self, users: Ints) -> NoReturn:
        refuse("a fitted model")

    def _absorb(self, deltas: Iterator[Delta]) -> None:
        self.version += len(list(deltas))


class SummedSide(Side):
    def __init__(self, ratings: SummedRatings, shards: Shards) -> None:
        super().__init__(ratings.items, ratings.users)
        self._shards = shards
        self.totals: dict[Statistic, Floats] = {}

    def total(self, statistic: Statistic) -> Floats:
        if statistic not in self.totals:
            parts = self._shards.ask_alike("total", statistic)
            self.totals[statistic] = self._shards.add(parts, len(self.subjects))
        return self.totals[statistic]

    def count_raters(self) -> int:
        return sum(peer.figures.users for peer in self._shards.peers if peer.figures)


class SummedData(DataView):
    """What would show only the borrowed users is refused."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        refuse("a component that reads other users' ratings")

    by_user = by_item = pairs = _refuse
    users = user_catalog = property(_refuse)


class SummedStore(Store):
    ratings: SummedRatings
    view = SummedData

    def __init__(
        self,
        settings: EngineSettings,
        links: Sequence[ShardLink],
        partition_of: Callable[[str], int],
    ) -> None:
        super().__init__(settings, SummedRatings(settings.scale))
        self.shards, self._partition_of = Shards(links), partition_of
        self.sides["item"] = self._side = SummedSide(self.ratings, self.shards)
        # Returning a borrowed user names the empty item, which must not outgrow cached totals.
        self.ratings.number(self.ratings.items, Ids.of([""]))
        self.querying = FairLock()
        """Whoever asks the shards anything holds it, since each has one hold at a time."""
        self._borrowed: list[str] = []

    @property
    def bytes(self) -> int:
        return super().bytes + sum(peer.memory_used for peer in self.shards.peers)

    @property
    def users(self) -> int:
        return sum(peer.figures.users for peer in self.shards.peers if peer.figures)

    def user_ids(self, after: str, n: int) -> list[str]:
        return sorted(chain(*self.shards.ask_alike("user_ids", after, n)))[:n]

    @contextmanager
    def held(self, users: Sequence[str] = ()) -> Iterator[None]:
        """Pause all shards' writers, and be level with them, with these users borrowed."""
        own: list[list[str]] = [[] for _ in self.shards.peers]
        for user in dict.fromkeys(users):
            own[self._partition_of(user)].append(user)
        with self.querying:
            try:
                reports = self._learn("hold", own)
                implied = self.ratings.implied = Implied.on(self.ratings.scale_tracker.scale)
                # A shard alone cannot know the scale, which gives likes and behaviour values.
                if any(
                    p.figures and p.figures.implied not in (None, implied)
                    for p in self.shards.peers
                ):
                    self.shards.ask_alike("impose", implied)
                    reports = self._learn("report", own)
                self._borrow(reports)
                yield
            finally:
                with suppress(LogError):
                    self.shards.ask_alike("release")

    def map(
        self,
        stages: Stages,
        rows: Ints,
        work: Callable[[PairLists], T],
        prefilter: Prefilter | None = None,
    ) -> list[T]:
        """No shard can tell from its own sums which pairs are the best, so none prefilters."""
        items, rows, results = self.ratings.items, as_numbers(rows), []
        pairs = items.counts[rows] * USUAL_PAIRS_PER_RATER + 1
        for part in chunks(
            pairs if CO_RATINGS in stages.wanted else pairs.clip(max=len(items)), PAIRS_PER_CALL
        ):
            block = self.shards.rows(stages.kept, stages.wanted, rows[part], len(items))
            results.append(work(stages.score(self._side, self.data, block)))
        return results

    def _learn(self, method: str, users: Sequence[Sequence[str]]) -> list[Report]:
        peers, ratings = self.shards.peers, self.ratings
        asked = [
            (peer.known, own, peer is peers[0]) for peer, own in zip(peers, users, strict=True)
        ]
        reports: list[Report] = self.shards.ask(method, asked)
        if reports[0].figures:
            self._copy_catalog(reports[0], is_whole=reports[0].known.epoch != peers[0].known.epoch)
        for peer, report in zip(peers, reports, strict=True):
            peer.learn(report, lambda ids: ratings.number(ratings.items, ids))
        if any(report.figures for report in reports):
            figures, size = [peer.figures for peer in peers if peer.figures], len(ratings.items)
            counts = self.shards.add([each.counts for each in figures], size)
            ratings.items.assume(counts, self.shards.add([each.sums for each in figures], size))
            ratings.scale_tracker.assume([each.tally for each in figures])
            ratings.size, ratings.editions = int(counts.sum()), ratings.editions + 1
            ratings.version += 1
            self._side.totals.clear()
        return reports

    def _copy_catalog(self, report: Report, is_whole: bool) -> None:
        assert report.figures
        catalog, vocabulary = self.ratings.catalogs["item"], self.ratings.items.vocabulary
        gone = [vocabulary.names[number] for number in catalog.records] if is_whole else []
        events = [CatalogEvent("delete", "item", name) for name in gone] + report.figures.records
        if report.figures.hidden is not None:
            were = vocabulary.names_of(np.flatnonzero(catalog.hidden))
            events += [CatalogEvent("unhide", "item", name) for name in were]
            events += [CatalogEvent("hide", "item", name) for name in report.figures.hidden]
        self.apply_catalog(events)

    def _borrow(self, reports: Sequence[Report]) -> None:
        records = [record for report in reports for record in report.user_records]
        lent = [report.ratings for report in reports if len(report.ratings)]
        returned = [Event(Kind.FORGET, user, "", math.nan, 0.0, True) for user in self._borrowed]
        self._borrowed = [
            *(user for batch in lent for user in batch.users.names),
            *(r.id for r in records),
        ]
        if returned or lent:
            self.ratings.apply(Batch.join([Batch.of(returned), *lent]))
        self.ratings.apply_catalog(records)
