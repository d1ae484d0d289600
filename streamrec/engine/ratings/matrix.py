"""All that the engine stores. `Store` applies each batch of events through it.

Ratings, likes and tombstones go straight into the matrix. Interactions go into their own store,
and the matrix gets the entries that are derived from them. A view is a further matrix for some
`Scope`, with the same ids, catalog and interactions, which every write keeps current.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamrec.catalog import CatalogEvent, Subject
from streamrec.engine.ratings import batches
from streamrec.engine.ratings.catalog import CatalogStore
from streamrec.engine.ratings.entries import difference
from streamrec.engine.ratings.interactions import NO_ROWS, InteractionStore, RowChange
from streamrec.engine.ratings.outliers import farthest
from streamrec.engine.ratings.pool import FORGET, LIKE, RATE, UNRATE, Profiles
from streamrec.engine.ratings.two_way import Changes, RatingMatrix, Writes
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Batch, Ids, Kind
from streamrec.jit.arrays import chunks
from streamrec.plugin import Ints, Scope
from streamrec.threads import uninterrupted

MAX_BATCH = 1 << 25
"""Larger batches are applied in parts, which bounds the memory that this takes."""
EVERYTHING = Scope()
EXPIRED_AT_ONCE = 1 << 20

Follow = Callable[["Ratings", Changes | None, RowChange | None], None]
"""Told of each write to a matrix, while the changes are the latest: so caches can be patched."""


def _ignore(*_: object) -> None:
    """Follows nothing."""


class Ratings(RatingMatrix):
    """The ratings, the interactions and the catalog. See docs/reference/events.md."""

    def __init__(
        self,
        scale: tuple[float, float] | None,
        scope: Scope = EVERYTHING,
        shared: Ratings | None = None,
    ) -> None:
        users = shared.users.vocabulary if shared and not scope.orders else Vocabulary()
        items = shared.items.vocabulary if shared else Vocabulary()
        super().__init__(users, items, scale, scope.repeats)
        self.scope = scope
        self.interactions: InteractionStore = shared.interactions if shared else InteractionStore()
        self.impressions: InteractionStore = shared.impressions if shared else InteractionStore()
        self.catalogs: dict[Subject, CatalogStore] = {
            "item": CatalogStore("item", items),
            "user": CatalogStore("user", users),
        }
        if shared:
            self.catalogs |= {"item": shared.catalogs["item"]} if scope.orders else shared.catalogs
        self.views: dict[Scope, Ratings] = {}
        self.cutoff = 0.0
        """Events older than this have expired."""
        self.forgotten = 0
        """How many batches have held a `forget`, or were an expiry, and changed something."""
        self._admissions = self._views_made = 0

    @property
    def lists_version(self) -> int:
        """Equal for as long as neighbour lists are. A new id alone changes none."""
        return self.version - self._admissions

    def apply(self, batch: Batch, follow: Follow = _ignore) -> None:
        who, what = self.number(self.users, batch.users), self.number(self.items, batch.items)
        if not batch.kinds.any() and not self.cutoff:
            kinds = np.zeros(len(batch), np.uint16)
            ratings = Writes(who, what, batch.ratings, batch.times, kinds, batch.dated)
            self._distribute(ratings, None, follow)
            return
        kept = batch.times >= self.cutoff
        if len(forgets := np.flatnonzero(batch.kinds == Kind.FORGET.value)):
            kept &= batches.after_last(forgets, who)
            self._forget(np.unique(who[forgets]), what[forgets[0]], follow)
        statements, change = batches.store_interactions(
            batches.Numbered(batch, who, what, kept), self, self.interactions, self.impressions
        )
        self._distribute(statements, change, follow)
        self._collect_garbage()

    def expire(self, before: float, follow: Follow = _ignore) -> None:
        """Remove all that is older than this time, now and when it arrives later."""
        self.cutoff, changes = before, self.changes
        for change in self.interactions.expire(before):
            self._distribute(None, change, follow)
        for _ in self.impressions.expire(before):
            pass
        for each in self._matrices:
            for users in chunks(each.users.pool.held[: len(each.users)], EXPIRED_AT_ONCE):
                old = each.statements(np.arange(users.start, users.stop))
                old = old.take(old.times < before)
                follow(each, each.write(Writes.removing(*old[:2], old.times, old.kinds)), None)
        self._note_forgetting(changes)
        self._collect_garbage()

    @uninterrupted()
    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        for subject, profiles in (("item", self.items), ("user", self.users)):
            if own := [event for event in events if event.subject == subject]:
                numbers = self.number(profiles, Ids.of([event.id for event in own])).tolist()
                catalog = self.catalogs[own[0].subject]
                changes, outdated = sum(map(catalog.apply, own, numbers)), catalog.outdated_caches()
                for each in self._matrices:
                    each.changes += changes
                    each.version += outdated

    def view(self, scope: Scope) -> Ratings:
        """The matrix of a scope. It is built on first use, and kept while it is in `views`."""
        if scope == self.scope:
            return self
        if scope not in self.views:
            view = type(self)(self.scale_tracker.declared, scope, self)
            view._admit()
            if view._takes_statements:
                view._take(self.statements(self.users.numbers), None)
            for rows in self.interactions.in_parts():
                view._take(None, RowChange(NO_ROWS, rows))
            view.revalue_unstated()
            # What was cached for an earlier view of this scope must not pass for current.
            self._views_made += 1
            view.version, view.changes = self._views_made << 40, self.changes
            view.forgotten, self.views[scope] = self.forgotten, view
        return self.views[scope]

    def find(self, subject: Subject, ids: Ids) -> Ints:
        """The ids' numbers, and -1 for any that a fresh build would never have heard of."""
        profiles = self.items if subject == "item" else self.users
        numbers = profiles.vocabulary.find(ids)
        if len(profiles):
            exists = (profiles.counts[numbers] > 0) | self.catalogs[subject].listed[numbers]
            numbers[~exists] = -1
        return numbers

    def seen(self, user: int, types: Sequence[str] = ()) -> Ints:
        """The items that a user has met, by any of these types. The user -1 has met none."""
        if user < 0:
            return np.empty(0, np.int32)
        pool = self.users.pool
        held = slice(pool.start[user], pool.start[user] + pool.held[user])
        items: Ints = pool.ids[held]
        kinds = pool.kinds[held]
        if not types:
            return items.compress(kinds != UNRATE)
        stated = ((kinds == RATE) & ("rate" in types)) | ((kinds == LIKE) & ("like" in types))
        rows = RowChange(NO_ROWS, self.interactions.of(np.array([user])))
        _, met = difference(self.interactions, rows, Scope(tuple(types)))
        return np.concatenate((items[stated], met.items))

    def type_names(self) -> list[str]:
        """The built-in types with rules of their own, and all others that have been stored."""
        return [name for name in self.interactions.details.types.names if name != "unrate"]

    def farthest_outliers(self, n: int) -> list[tuple[str, str, float]]:
        """Each as its user, item and rating."""
        if not len(outliers := self.outliers):
            return []
        users, items = self.users.vocabulary, self.items.vocabulary
        columns = users.names_of(outliers.users), items.names_of(outliers.items)
        return farthest(zip(*columns, outliers.values.tolist(), strict=True), n)

    def declare(self, scale: tuple[float, float] | None) -> None:
        for each in self._matrices:
            each.scale_tracker.declare(scale)
            each.version += 1

    @property
    def stored(self) -> Ints:
        """By user, about how many events a dump has of them. 0 means none."""
        size = len(self.users)
        rows = self.interactions.sizes[:size] + self.impressions.sizes[:size]
        stored: Ints = np.maximum(self.users.pool.held[:size], rows)
        return stored

    def dump_plan(self, size: int) -> Iterator[Ints]:
        """Groups of users who hold about `size` events together."""
        users = np.flatnonzero(stored := self.stored)
        return (users[part] for part in chunks(stored[users], size))

    def dump(self, users: Ints, standing: bool = False) -> Batch:
        """The events that would restore all that these users have. Ids' codes are their numbers.

        With `standing`, only the ratings, the likes and the interactions that count.
        """
        stores = [self.interactions] if standing else [self.interactions, self.impressions]
        return batches.dump(self, stores, users, self.scope, standing)

    def dump_user(self, user: str) -> Batch:
        numbers = self.users.vocabulary.find(Ids.of([user]))
        return Ratings.dump(self, numbers[numbers >= 0]).take(slice(None))

    def number(self, profiles: Profiles, ids: Ids) -> Ints:
        """The ids' numbers. A new id gets the next one, and an empty row."""
        known, numbers = len(profiles), profiles.vocabulary.add(ids)
        if len(profiles) > known:
            for each in self._matrices:
                each._admit()
        return numbers

    @property
    def _matrices(self) -> list[Ratings]:
        return [self, *self.views.values()]

    def _admit(self) -> None:
        self.users.admit_new_owners()
        self.items.admit_new_owners()
        if not self.scope.orders:
            self.interactions.admit(len(self.users))
            self.impressions.admit(len(self.users))
        self.version, self._admissions = self.version + 1, self._admissions + 1

    def _forget(self, users: Ints, no_item: int, follow: Follow) -> None:
        changes, size = self.changes, len(users)
        kinds, dated = np.full(size, FORGET, np.uint16), np.ones(size, np.bool_)
        forgets = Writes(
            users, np.full(size, no_item), np.zeros(size), np.zeros(size), kinds, dated
        )
        self.impressions.forget(users)
        self._distribute(forgets, self.interactions.forget(users), follow)
        names = self.users.vocabulary.names_of(users)
        self.apply_catalog([CatalogEvent("delete", "user", name) for name in names])
        self._note_forgetting(changes)

    def _note_forgetting(self, changes_before: int) -> None:
        if self.changes > changes_before:
            for each in self._matrices:
                each.forgotten += 1

    def _collect_garbage(self) -> None:
        self.interactions.collect_garbage()
        self.impressions.collect_garbage()

    def _distribute(
        self, statements: Writes | None, change: RowChange | None, follow: Follow
    ) -> None:
        """Hand a write to this matrix and to every view."""
        if change and not len(change.before.rows) and not len(change.after.rows):
            change = None
        for each in self._matrices:
            before = each.changes
            changes = each._take(statements, change)
            if change:  # a repeat moves totals and paths, even where it leaves the entries alone
                each.version += 1
                each.changes = max(each.changes, before + 1)
            follow(each, changes, change)

    @property
    def _takes_statements(self) -> bool:
        return not self.scope.orders and (self.scope.has("rate") or self.scope.has("like"))

    def _take(self, statements: Writes | None, change: RowChange | None) -> Changes | None:
        parts = []
        if statements and self._takes_statements:
            parts.append(
                self._own(statements) if statements.kinds.any() or self.scope.events else statements
            )
        if change:
            gone, new = difference(self.interactions, change, self.scope, self.users.vocabulary)
            if self.scope.orders:
                self.users.admit_new_owners()
            parts += [Writes.removing(*gone[:4]), Writes.adding(new, self.implied)]
        return self.write(*parts)

    def _own(self, statements: Writes) -> Writes:
        """A rating or like of a type that is not chosen still displaces an earlier one."""
        kinds = statements.kinds
        for name, kind in (("rate", RATE), ("like", LIKE)):
            if not self.scope.has(name):
                kinds = np.where(kinds == kind, np.uint16(UNRATE), kinds)
        # A tombstone has no value; it borrows a like's, so that features stay finite.
        values = np.where(kinds == RATE, statements.values, self.implied.like)
        return statements._replace(values=values, kinds=kinds)
