"""Asks all shards at once for `SummedStore`, and adds up their parts under its item numbers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamrec.engine.shards.shard import Figures, Known, Report, ShardLink, View
from streamrec.engine.statistics.build import Block
from streamrec.engine.statistics.cache import CachedStatistics
from streamrec.errors import LogError
from streamrec.events import Ids, distinct_integers
from streamrec.jit.arrays import as_numbers, offsets_of
from streamrec.jit.types import Array
from streamrec.plugin import Declared, Floats, Ints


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

    def rows(
        self,
        view: View,
        kept: CachedStatistics,
        wanted: Sequence[Declared],
        rows: Ints,
        size: int,
    ) -> Block:
        """Whole rows: statistics are sums over users, so the shards' partial rows add."""
        place_of = np.full(size, -1, np.int64)
        place_of[rows] = np.arange(len(rows))
        asked = [
            (view, kept, wanted, np.flatnonzero(place_of[peer.numbers] >= 0)) for peer in self.peers
        ]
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
    if isinstance(columns[0], tuple):
        parts = zip(columns, pairs_of, strict=True)
        pairs = np.concatenate([own.repeat(np.diff(column[0])) for column, own in parts])
        order = np.argsort(pairs, kind="stable")
        values = (np.concatenate([column[k] for column in columns])[order] for k in (1, 2, 3))
        return offsets_of(np.bincount(pairs, minlength=size)), *values
    is_histogram = columns[0].ndim > 1
    total: Array = np.zeros(
        (size, *columns[0].shape[1:]), np.uint32 if is_histogram else np.float64
    )
    for column, pairs in zip(columns, pairs_of, strict=True):
        total[pairs] += column
    return total
