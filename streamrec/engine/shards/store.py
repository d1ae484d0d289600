"""The `Store` of the front, which is the engine that answers for several shards.

It holds no ratings of its own: it adds up the shards' rows, and borrows each query's users.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NoReturn, Self, TypeVar, cast

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.data import DataView
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import PairLists
from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.outliers import farthest
from streamrec.engine.ratings.similar_users import UserSearch, cut_of
from streamrec.engine.ratings.two_way import Implied
from streamrec.engine.shards.peers import Shards
from streamrec.engine.shards.shard import Report, ShardLink, Sums, View
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.statistics.rows import AfterJob
from streamrec.engine.statistics.side import Side
from streamrec.engine.store import Store
from streamrec.errors import LogError, QueryError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.jit.arrays import as_numbers, chunks
from streamrec.plugin import CO_RATINGS, Floats, Ints, Scope, Statistic
from streamrec.settings import By, EngineSettings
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

    keeps_raters = False
    editions = 0
    """How often the shards' ratings have been seen to change."""

    @property
    def lists_version(self) -> int:
        return self.editions

    def dump(self, users: Ints, standing: bool = False) -> NoReturn:
        refuse("a fitted model")

    def _absorb(self, deltas: Iterator[Delta]) -> None:
        for delta in deltas:
            self._track_outliers(delta)
            self.version += 1


class SummedSide(Side):
    def __init__(self, ratings: SummedRatings, shards: Shards) -> None:
        super().__init__(ratings.items, ratings.users)
        self._shards, self.view = shards, View(ratings.scope)
        self.users = 0
        self.totals: dict[tuple[Statistic, Scope | None], Floats] = {}
        self._first_times: Floats | None = None

    def total(self, statistic: Statistic) -> Floats:
        return self._total(statistic, None)

    def total_with_repeats(self, statistic: Statistic, scope: Scope) -> Floats:
        return self._total(statistic, scope)

    def first_times(self) -> Floats:
        if self._first_times is None:
            times = np.full(len(self.subjects), np.nan)
            parts = self._shards.ask_alike("first_times", self.view)
            for peer, part in zip(self._shards.peers, parts, strict=True):
                times[peer.numbers] = np.fmin(times[peer.numbers], part)
            self._first_times = times
        return self._first_times

    def sum_similar_users(self, search: UserSearch) -> Floats:
        shards, asked = self._shards, []
        weights = np.zeros(len(self.subjects))
        weights[search.items] = search.weights
        for peer in shards.peers:
            own = np.full(len(weights), -1, np.int32)
            own[peer.numbers] = np.arange(len(peer.numbers))
            known = search.items[own[search.items] >= 0]
            asked.append((self.view, search._replace(items=own[known], weights=weights[known])))
        cut = cut_of(np.concatenate(shards.ask("similar_users", asked)), search.k)
        parts = shards.ask("similar_users", [(*each, cut) for each in asked])
        return shards.add(parts, len(weights))

    def count_raters(self) -> int:
        return self.users

    def clear(self) -> None:
        self.totals, self._first_times = {}, None

    def _total(self, statistic: Statistic, repeats: Scope | None) -> Floats:
        if (key := (statistic, repeats)) not in self.totals:
            parts = self._shards.ask_alike("total", self.view, statistic, repeats)
            self.totals[key] = self._shards.add(parts, len(self.subjects))
        return self.totals[key]


class SummedData(DataView):
    """What would show only the borrowed users is refused."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        refuse("a component that reads other users' ratings")

    by_user = by_item = interactions = pairs = _refuse
    users = user_catalog = property(_refuse)

    def _sum_similar_users(self, search: UserSearch) -> Floats:
        return cast(SummedSide, self._sides["item"]).sum_similar_users(search)


class SummedStore(Store):
    ratings: SummedRatings
    view = SummedData

    def __init__(
        self,
        settings: EngineSettings,
        links: Sequence[ShardLink],
        partition_of: Callable[[str], int],
    ) -> None:
        self.shards, self._partition_of = Shards(links), partition_of
        super().__init__(settings, SummedRatings(settings.scale))
        self.weights: dict[str, dict[str, Any]] = {}
        """What `learn` has found, as the first shard has it."""
        # Returning a borrowed user names the empty item, which must not outgrow cached totals.
        self.ratings.number(self.ratings.items, Ids.of([""]))
        self.querying = FairLock()
        """Whoever asks the shards anything holds it, since each has one hold at a time."""
        self._borrowed: list[str] = []
        self._is_behind = False

    def _sides(self) -> dict[By, Side]:
        self._side = SummedSide(self.ratings, self.shards)
        return super()._sides() | {"item": self._side}

    @property
    def bytes(self) -> int:
        return super().bytes + sum(peer.memory_used for peer in self.shards.peers)

    @property
    def users(self) -> int:
        return self._side.users

    def within(self, scope: Scope) -> Self:
        """Only while the shards are held."""
        view = super().within(scope)
        if view.ratings.editions != (editions := self.root.ratings.editions):
            view._assume(self.shards.ask_alike("sums", view._side.view), editions)
        return view

    def outliers(self, n: int) -> tuple[int, list[tuple[str, str, float]]]:
        counts, listed = zip(*self.shards.ask_alike("outliers", n), strict=True)
        return sum(counts), farthest(chain(*listed), n)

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
                self._borrow(self._learn(own))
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
        after_job: AfterJob = None,
    ) -> list[T]:
        """No shard can tell from its own sums which pairs are the best, so none prefilters."""
        items, rows, results = self.ratings.items, as_numbers(rows), []
        side = self.within(stages.scope)._side
        pairs = items.counts[rows] * USUAL_PAIRS_PER_RATER + 1
        for part in chunks(
            pairs if CO_RATINGS in stages.wanted else pairs.clip(max=len(items)), PAIRS_PER_CALL
        ):
            block = self.shards.rows(side.view, stages.kept, stages.wanted, rows[part], len(items))
            results.append(work(stages.score(side, self.data, block)))
            if after_job:
                after_job()
        return results

    def _learn(self, users: Sequence[Sequence[str]]) -> list[Report]:
        peers, ratings = self.shards.peers, self.ratings
        asked = [
            (peer.known, own, peer is peers[0]) for peer, own in zip(peers, users, strict=True)
        ]
        reports: list[Report] = self.shards.ask("hold", asked)
        self.weights = reports[0].weights
        if reports[0].figures:
            self._copy_catalog(reports[0], is_whole=reports[0].known.epoch != peers[0].known.epoch)
        for peer, report in zip(peers, reports, strict=True):
            peer.learn(report, lambda ids: ratings.number(ratings.items, ids))
        if self._is_behind or any(report.figures for report in reports):
            self._is_behind = True  # until the shards have answered all that this takes
            parts = self._assume(
                [peer.figures.sums for peer in peers if peer.figures], ratings.editions + 1
            )
            for peer, part in zip(peers, parts, strict=True):
                peer.figures = peer.figures and peer.figures._replace(sums=part)
            self._is_behind = False
        return reports

    def _assume(self, parts: Sequence[Sums], editions: int) -> Sequence[Sums]:
        """Take on the shards' totals. Returns them, as they are on the whole scale."""
        ratings, side, size = self.ratings, self._side, len(self.ratings.items)
        ratings.scale_tracker.assume([part.tally for part in parts])
        # A shard alone cannot know the scale, which gives likes, behaviour and outliers values.
        implied = ratings.imposed = Implied.by(ratings.scale_tracker)
        side.view = View(ratings.scope, implied)
        if any(part.implied != implied for part in parts):
            parts = self.shards.ask_alike("sums", side.view)
        ratings.revalue_unstated()
        counts = self.shards.add([part.counts for part in parts], size)
        ratings.items.assume(counts, self.shards.add([part.sums for part in parts], size))
        ratings.size, side.users = int(counts.sum()), sum(part.users for part in parts)
        ratings.editions, ratings.version = editions, ratings.version + 1
        side.clear()
        return parts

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
