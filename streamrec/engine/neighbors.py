"""The evidence that a combiner sees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array, lazy, offsets_of, readonly
from streamrec.engine.guard import checked_values, guarded
from streamrec.engine.pairs import Columns, PairLists, PairView, TotalsView
from streamrec.engine.profiles import Pool
from streamrec.engine.side import Side
from streamrec.events import Kind
from streamrec.plugin import Cells, Circle, Combiner, Data, Floats, Ints, Mask
from streamrec.settings import By


class Evidence(NamedTuple):
    """For each pair: the target that it speaks for, and where its rating is stored."""

    group: Ints
    pool: Pool
    positions: Ints
    source: Ints | None = None
    """Each pair's element of `positions`, where those are one user's latest ratings."""


class NeighborView(PairView):
    """`Neighbors`."""

    def __init__(
        self,
        side: Side,
        data: Data,
        by: By,
        columns: tuple[Columns, Ints | None, Columns],
        targets: Cells,
        evidence: Evidence,
        selection: PairLists | None = None,
    ) -> None:
        super().__init__(side, data, *columns)
        self._by, self._evidence, self._selection = by, evidence, selection
        self.targets = Cells(*map(readonly, targets))
        self.group = readonly(evidence.group)

    def combined_by(self, combiner: Combiner) -> Floats:
        if not len(self.group):
            return np.empty(0)
        result = guarded(combiner, combiner.combine, self)
        return checked_values(combiner, result, len(self.targets.items))

    def explained_by(self, combiner: Combiner) -> Floats:
        return checked_values(combiner, guarded(combiner, combiner.explain, self), len(self))

    @lazy
    def rated_for(self) -> Ints:
        """The target item that each pair speaks for."""
        return self.targets.items.take(self.group)

    @lazy
    def kinds(self) -> Array:
        """Each rating's stored kind."""
        return self._for_pairs(self._stored(self._evidence.pool.kinds))

    @lazy
    def subjects(self) -> TotalsView:
        return TotalsView(self.side, self._subject_numbers)

    @lazy
    def left(self) -> TotalsView:
        return TotalsView(self.side, self._subject_numbers.take(self.group))

    @lazy
    def rated(self) -> Cells:
        neighbors = readonly(self.column("ids"))
        if self._by == "item":
            return Cells(readonly(self.targets.users.take(self.group)), neighbors)
        return Cells(neighbors, readonly(self.rated_for))

    @lazy
    def rating(self) -> Floats:
        return self._for_pairs(self._stored(self._evidence.pool.values))

    @lazy
    def time(self) -> Floats:
        return self._for_pairs(self._stored(self._evidence.pool.times))

    @lazy
    def place(self) -> Floats:
        pool = self._evidence.pool
        stated = self._stored(pool.kinds) == Kind.RATE.value
        return self._for_pairs(self.scale.place(self._stored(pool.values), stated))

    @lazy
    def age(self) -> Ints:
        if self._by == "user":
            return readonly(np.zeros(len(self), np.int32))
        pool = self._evidence.pool
        steps = self._stored(pool.steps)
        if self._evidence.source is not None:
            return self._for_pairs(steps.max() - steps)
        users = self.rated.users
        return readonly(pool.steps[pool.start[users] + pool.length[users] - 1] - steps)

    @lazy
    def sizes(self) -> Ints:
        return readonly(np.bincount(self.group, minlength=len(self.targets.items)))

    def sum(self, values: Floats) -> Floats:
        return np.bincount(self.group, values, len(self.targets.items)).astype(
            np.float64, copy=False
        )

    def top(self, values: Floats, k: int | Ints) -> Mask:
        order, mask = np.argsort(self.group, kind="stable"), np.empty(len(self), np.bool_)
        ids = self.column("ids")
        mask[order] = self.top_of(np.asarray(values)[order], offsets_of(self.sizes), k, ids[order])
        return mask

    def circles(self) -> Iterator[Circle]:
        targets = np.arange(len(self.targets.items))
        if (shared := self._selection) is not None:
            yield Circle(targets, shared.right.number, shared.similarity)
            return
        order, offsets = np.argsort(self.group, kind="stable"), offsets_of(self.sizes)
        for target in targets:
            pairs = order[offsets[target] : offsets[target + 1]]
            yield Circle(np.array([target]), self.right.number[pairs], self.similarity[pairs])

    @property
    def _subject_numbers(self) -> Ints:
        return self.targets.items if self._by == "item" else self.targets.users

    def _stored(self, column: Array) -> Array:
        return column.take(self._evidence.positions)

    def _for_pairs(self, values: Array) -> Array:
        source = self._evidence.source
        return readonly(values if source is None else values.take(source))
