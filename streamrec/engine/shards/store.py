"""Asks all shards at once, and adds up their parts under the front's own item numbers."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.data import DataView
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import PairLists
from streamrec.engine.ratings.delta import Delta
from streamrec.engine.ratings.matrix import Implied, Ratings
from streamrec.engine.shards.shard import Figures, Known, Report, ShardLink
from streamrec.engine.statistics.build import Block, Side
from streamrec.engine.statistics.cache import KeptSet
from streamrec.engine.statistics.prefilter import Prefilter
from streamrec.engine.store import Store
from streamrec.errors import LogError, QueryError
from streamrec.events import Batch, Event, Ids, Kind, distinct_integers
from streamrec.jit.arrays import as_numbers, chunks, offsets_of
from streamrec.jit.types import Array
from streamrec.plugin import CO_RATINGS, CoRatings, Declared, Floats, Ints, Statistic
from streamrec.settings import EngineSettings
from streamrec.threads import FairLock


@dataclass
class Peer:
    """What the front knows of one shard."""

    link: ShardLink
    known: Known = field(default_factory=Known)
    figures: Figures | None = None
    numbers: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    """The front's number for each of the shard's items."""
    memory_used: int = 0

    def learn(self, report: Report, number: Callable[[Ids], Ints]) -> None:
        if figures := report.figures:
            kept = self.numbers if report.known.epoch == self.known.epoch else self.numbers[:0]
            self.numbers = np.concatenate((kept, number(Ids.of(figures.new_items))))
            self.figures = figures
        self.known, self.memory_used = report.known, report.memory_used


class Shards:
    def __init__(self, links: Sequence[ShardLink]) -> None:
        self.peers = [Peer(link) for link in links]

    def ask(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Each shard's reply to its own arguments. If one fails, so does this, after the rest."""
        waiting, replies, errors = [], [], list[Exception]()
        for peer, own in zip(self.peers, arguments, strict=True):
            try:
                waiting.append(peer.link.submit(method, *own))
            except LogError as error:
                errors.append(error)
        for reply in waiting:
            try:
                replies.append(reply())
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return replies

    def ask_alike(self, method: str, *arguments: Any) -> list[Any]:
        return self.ask(method, [arguments] * len(self.peers))

    def add(self, parts: Sequence[Floats], size: int) -> Floats:
        """The sum of one array by item from each shard."""
        total = np.zeros(size)
        for peer, part in zip(self.peers, parts, strict=True):
            total[peer.numbers] += part
        return total

    def rows(self, kept: KeptSet, wanted: Sequence[Declared], rows: Ints, size: int) -> Block:
        """Whole rows: statistics are sums over users, so the shards' partial rows add."""
        place_of = np.full(size, -1, np.int64)
        place_of[rows] = np.arange(len(rows))
        asked = [(kept, wanted, np.flatnonzero(place_of[peer.numbers] >= 0)) for peer in self.peers]
        cells, parts = [np.empty(0, np.int64)], []
        for peer, blocks in zip(self.peers, self.ask("rows", asked), strict=True):
            for block in blocks:
                places = place_of[peer.numbers[block.rows]].repeat(np.diff(block.offsets))
                cells.append(places * size + peer.numbers.take(block.ids))
                parts.append(block.columns)
        distinct, pairs = distinct_integers(np.concatenate(cells))
        pairs_of = np.split(pairs, np.cumsum([len(each) for each in cells[1:-1]], dtype=int))
        columns: dict[Hashable, Any] = {
            each: _added([part[each] for part in parts], pairs_of, len(distinct)) for each in wanted
        }
        offsets = distinct.searchsorted(np.arange(len(rows) + 1) * size)
        return Block(rows, offsets, as_numbers(distinct % size), columns)


def _added(columns: Sequence[Any], pairs_of: Sequence[Ints], size: int) -> Any:
    """One column from partial ones, whose elements belong to the pairs `pairs_of`."""
    if not columns:
        return np.empty(0)
    if isinstance(columns[0], CoRatings):
        parts = zip(columns, pairs_of, strict=True)
        pairs = np.concatenate([own.repeat(np.diff(column.offsets)) for column, own in parts])
        order = np.argsort(pairs, kind="stable")
        left, right = (np.concatenate([column[k] for column in columns])[order] for k in (1, 2))
        return CoRatings(offsets_of(np.bincount(pairs, minlength=size)), left, right)
    is_histogram = columns[0].ndim > 1
    total: Array = np.zeros(
        (size, *columns[0].shape[1:]), np.uint32 if is_histogram else np.float64
    )
    for column, pairs in zip(columns, pairs_of, strict=True):
        total[pairs] += column
    return total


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
    def edition(self) -> int:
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

    @contextmanager
    def held(self, users: Sequence[str] = ()) -> Iterator[None]:
        """Pause all shards' writers, and be level with them, with these users at hand."""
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
        """No shard can tell from its own sums which pairs are the best, so none sifts."""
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
