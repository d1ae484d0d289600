"""Figures by item over every interaction, where a `Diagonal` sees one entry a user and item.

They are summed straight from the stored interactions, so repeats need no matrix. `Side` keeps them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrec.engine.ratings.delta import Change, Delta
from streamrec.engine.ratings.entries import EVERY_REPEAT, Entries, difference, entries_of
from streamrec.engine.ratings.interactions import InteractionStore, RowChange
from streamrec.engine.ratings.outliers import pair_keys
from streamrec.engine.ratings.pool import IMPLICIT
from streamrec.engine.ratings.two_way import Changes, RatingMatrix
from streamrec.engine.statistics.features import ChangedRatings, Transition, evaluate
from streamrec.engine.statistics.totals import MAX_DIAGONALS, Diagonal
from streamrec.errors import PluginError, StreamrecError
from streamrec.jit.arrays import grown
from streamrec.plugin import Feature, Floats, Ints, Mask, Scope, Statistic


@dataclass(frozen=True)
class OfStatements:
    """A feature that is 0 for behaviour."""

    feature: Feature

    def __call__(self, observed: Any) -> Floats:
        return np.where(observed.kinds < IMPLICIT, self.feature(observed), 0.0)


@dataclass(frozen=True)
class Source:
    """The interactions behind one matrix."""

    matrix: RatingMatrix
    store: InteractionStore
    scope: Scope

    @property
    def has_statements(self) -> bool:
        return self.matrix.scale_tracker.implicit < self.matrix.size

    def counting(self, entries: Entries, flipped: Ints | None = None) -> Entries:
        """Those that no rating or like overrides; or that none did before these pairs `flipped`."""
        if not len(entries.items) or (flipped is None and not self.has_statements):
            return entries
        overridden = self.matrix.are_stated(entries.owners, entries.items)
        if flipped is not None:
            overridden ^= np.isin(pair_keys(entries.owners, entries.items), flipped)
        return entries.take(~overridden)

    def of_items(self, items: Ints, scope: Scope) -> Iterator[Entries]:
        """The entries of these items, some users at a time."""
        subjects, users = self.matrix.items, None
        if subjects.counts[items].sum() < len(self.matrix.users):
            users = np.unique(subjects.pool.ids[subjects.positions(items)[1]])
        is_wanted = np.zeros(len(subjects), np.bool_)
        is_wanted[items] = True
        for stored in self.store.in_parts(users):
            yield entries_of(self.store, stored.take(is_wanted[stored.rows["item"]]), scope)

    def as_change(self, gone: Entries, new: Entries) -> Change:
        _, items, times, kinds, _ = map(np.concatenate, zip(gone, new, strict=True))
        was, values = np.arange(len(items)) < len(gone.items), self.matrix.implied.values(kinds)
        return Change(np.array([0, len(items)]), items, values, times, kinds, was, ~was)


class RepeatDiagonal(Diagonal):
    def __init__(self, statistic: Statistic, source: Source, scope: Scope) -> None:
        super().__init__(statistic, source.matrix.items, source.matrix.users)
        self._source, self._scope = source, scope

    def _resum(self, rows: Ints) -> None:
        statistic, sums = self._statistic, np.zeros(len(self._sums))
        for entries in map(self._source.counting, self._source.of_items(rows, self._scope)):
            change = self._source.as_change(entries.take(slice(0)), entries)
            observed = _Interactions(change, change.now, self._raters)
            terms = evaluate(statistic.left, observed) * evaluate(statistic.right, observed)
            sums += np.bincount(entries.items, terms, len(sums))
        self._sums[rows], self._error_bounds[rows] = sums[rows], 0


class _Interactions(ChangedRatings):
    def _refuse(self) -> Floats:
        raise PluginError("a feature of `totals` with repeats cannot read `mean` or `count`")

    mean = count = property(_refuse)


class RepeatTotals:
    """The totals that were read last, and each item's first time."""

    def __init__(self, source: Source, diagonal: Callable[[Statistic], Floats]) -> None:
        self._source, self._diagonal = source, diagonal
        self.clear()

    def clear(self) -> None:
        self._kept: dict[tuple[Statistic, Scope], RepeatDiagonal] = {}
        self._first_times: Floats | None = None
        """By item. ∞ is no time at all, and −∞ one that must be looked for again."""

    def total(self, statistic: Statistic, scope: Scope) -> Floats:
        """`scope` has repeats, and the same events as the matrix."""
        source, key = self._source, (statistic, scope)
        if not source.matrix.scale_tracker.implicit:
            return self._diagonal(statistic)
        diagonal = self._kept.pop(key, None) or RepeatDiagonal(statistic, source, scope)
        total, self._kept[key] = diagonal.read(), diagonal
        if len(self._kept) > MAX_DIAGONALS:
            del self._kept[next(iter(self._kept))]
        if source.has_statements:
            total = total + self._diagonal(Statistic(OfStatements(statistic.left), statistic.right))
        return total

    def first_times(self) -> Floats:
        items, kept = self._source.matrix.items, self._first_times
        times = np.full(len(items), -np.inf) if kept is None else grown(kept, len(items), np.inf)
        if len(stale := np.flatnonzero(times == -np.inf)):
            found = np.full(len(times), np.inf)
            offsets, at = items.positions(stale)
            np.minimum.at(found, stale.repeat(np.diff(offsets)), items.pool.times[at])
            for entries in self._source.of_items(stale, EVERY_REPEAT.within(self._source.scope)):
                np.minimum.at(found, entries.items, entries.times)
            times[stale] = found[stale]
        self._first_times, own = times, times[: len(items)]
        return np.where(own < np.inf, own, np.nan)

    def follow(self, rows: RowChange | None, changes: Changes | None) -> None:
        """Patch all that is kept. What a faulty feature spoils is dropped, and fails when read."""
        if not self._kept and self._first_times is None:
            return
        source, flipped = self._source, None
        delta = changes.of_users().delta if changes else Delta.blank(0)
        if (is_stated := delta.kinds < IMPLICIT).any():
            stated = delta.take(is_stated)
            self._move_first_times(stated.ids, stated.times, stated.added)
            keys, counts = np.unique(pair_keys(stated.owners, stated.ids), return_counts=True)
            flipped = keys[counts == 1]  # an edit is there twice
        if rows and self._first_times is not None:
            every = difference(source.store, rows, EVERY_REPEAT.within(source.scope))
            change = source.as_change(*every)
            self._move_first_times(change.ids, change.times, change.now)
        for scope in {scope for _, scope in self._kept}:
            if rows:
                gone, new = difference(source.store, rows, scope)
                self._patch(scope, source.counting(gone, flipped), source.counting(new, flipped))
            if flipped is not None:
                stored = source.store.of(np.unique(flipped >> 32))
                stored = stored.take(np.isin(pair_keys(stored.users, stored.rows["item"]), flipped))
                own = entries_of(source.store, stored, scope)
                self._patch(scope, source.counting(own, flipped), source.counting(own))

    def _patch(self, scope: Scope, gone: Entries, new: Entries) -> None:
        source = self._source
        transition = Transition(source.as_change(gone, new), source.matrix.users, 1, is_whole=False)
        for key, diagonal in list(self._kept.items()):
            try:
                if key[1] == scope and len(transition.change.ids):
                    diagonal.patch(transition)
            except StreamrecError:
                del self._kept[key]
            else:
                if diagonal.unread > source.store.size:
                    del self._kept[key]

    def _move_first_times(self, items: Ints, times: Floats, added: Mask) -> None:
        if self._first_times is None:
            return
        first = self._first_times = grown(self._first_times, len(self._source.matrix.items), np.inf)
        first[items[~added & (times <= first[items])]] = -np.inf
        np.minimum.at(first, items[added], times[added])
