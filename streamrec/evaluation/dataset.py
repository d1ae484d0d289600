"""The events to evaluate on, as columns with a row for each rating, like and interaction."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.ratings.matrix import Ratings
from streamrec.errors import EventError, NoDataError, QueryError, unknown
from streamrec.events import UNTYPED, Batch, Column, Ids, Kind
from streamrec.plugin import Floats, Ints, Mask, Scale

Bounds = tuple[float, float] | None


@dataclass(frozen=True)
class Dataset:
    """The ratings and interactions that stand once all edits, refunds and deletions are played.

    No pair has two ratings, so a held-out one has no twin in training. Rows are in order of ids
    and then of time, so a split does not depend on the order of a file.
    """

    events: Batch
    scale: Scale
    catalog: tuple[CatalogEvent, ...] = ()
    """What every pipeline knows from the start."""
    target: tuple[str, ...] = ()
    """The types of event that a list should foresee. None named means all."""

    @classmethod
    def of(cls, batches: Iterable[Batch], scale: Bounds = None) -> Dataset:
        """Play checked events, such as those of `Client.dump`, by the engine's own rules."""
        current = Ratings(scale)
        for batch in batches:
            current.apply(batch)
        if not current.size:
            raise NoDataError("there are no ratings to evaluate on; name a file that holds some")
        held = current.dump(current.users.numbers, standing=True).take(slice(None))
        types, orders = (None if ids is None else _sorted(ids) for ids in (held.types, held.orders))
        users, items = _sorted(held.users), _sorted(held.items)
        held = replace(held, users=users, items=items, types=types, orders=orders)
        keys: list[Any] = [ids.codes for ids in (orders, types) if ids is not None]
        pairs = users.codes.astype(np.int64) * len(items.names) + items.codes
        order = np.lexsort([*keys, held.kinds, held.times, pairs])
        return cls(held.take(order), current.scale_tracker.scale)

    @classmethod
    def from_columns(
        cls,
        users: Column,
        items: Column,
        ratings: Column = None,
        timestamps: Column = None,
        *,
        scale: Bounds = None,
    ) -> Dataset:
        """Lists, arrays or a data frame's columns. Without ratings, each row is a like."""
        batch = Batch.parse(users, items, ratings, timestamps, now=0.0)
        for row, fault in batch.faults(scale, time.time()).items():
            raise EventError(f"row {row}: {fault}")
        return cls.of([batch], scale)

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        scale: Bounds = None,
        event_types: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Dataset:
        """A file that `streamrec ingest` reads, with `ReadOptions`. A bad row is an error.

        An export brings its catalog and, unless one is given, its scale.
        """
        from streamrec.files import ReadOptions, read_ratings

        with read_ratings(path, ReadOptions(**options), scale, event_types) as source:
            batches = list(source.batches())
        source.refuse_bad_rows()
        return cls.of(batches, scale or source.settings.scale).with_catalog(source.catalog)

    def __len__(self) -> int:
        return len(self.events)

    @property
    def users(self) -> Ints:
        """Each row's user, as a place in `events.users.names`."""
        return self.events.users.codes

    @property
    def items(self) -> Ints:
        """Each row's item, as a place in `events.items.names`."""
        return self.events.items.codes

    @property
    def ratings(self) -> Floats:
        """NaN for a bare like, and for behaviour."""
        return np.where(self.stated, self.events.ratings, np.nan)

    @property
    def times(self) -> Floats:
        return self.events.times

    @property
    def stated(self) -> Mask:
        """The rows that have a rating to predict."""
        stated: Mask = self.events.kinds == Kind.RATE.value
        return stated

    @property
    def behavior(self) -> Mask:
        behavior: Mask = self.events.kinds == Kind.BEHAVIOR.value
        return behavior

    @property
    def likes(self) -> Mask:
        """The rows that a list should foresee: likes and behaviour, of the `target` types."""
        stated = self.stated
        likes = self.scale.likes(np.where(stated, self.events.ratings, self.scale.high), stated)
        if not self.target:
            return likes
        types = self._types()
        return likes & np.isin(types.names, self.target)[types.codes]

    @property
    def pairs(self) -> Ints:
        """For each row, a number that it shares with the rows of the same user and item."""
        return self.users.astype(np.int64) * len(self.events.items.names) + self.items

    @cached_property
    def steps(self) -> Ints:
        """Each row's step, numbered from 0 in order of first rows. No split divides a step.

        A step is an order or, without an order id, a user's behaviour and likes of one timestamp.
        A rating is a step by itself.
        """
        rows, orders = np.arange(len(self)), self.events.column("orders")
        has_order = np.array([bool(name) for name in orders.names])[orders.codes]
        grouped = rows[has_order | (~self.stated & self.is_dated)]
        _, moments = np.unique(self.times[grouped], return_inverse=True)
        within_user = np.where(has_order[grouped], len(self) + orders.codes[grouped], moments)
        keys = self.users[grouped].astype(np.int64) * 2 * len(self) + within_user
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        leaders = rows.copy()
        leaders[grouped] = grouped[first][group]
        steps: Ints = (np.cumsum(leaders == rows) - 1)[leaders]
        return steps

    @property
    def is_dated(self) -> bool:
        return bool(self.times.min() < self.times.max())

    @property
    def all_items(self) -> list[str]:
        """The rated items by their numbers, and then those that are only in the catalog."""
        listed = (event.id for event in self.catalog if event.subject == "item")
        return list(dict.fromkeys([*self.events.items.names, *listed]))

    def with_catalog(self, events: Iterable[CatalogEvent]) -> Dataset:
        """With the records of these events. What is hidden today was not when it was rated."""
        records = {e[1:3]: e for e in events if e.action in ("upsert", "delete")}
        return replace(self, catalog=tuple(e for e in records.values() if e.action == "upsert"))

    def with_target(self, types: str | Iterable[str] | None) -> Dataset:
        """With only these types of event as the right answers. All types are still learned."""
        if not (target := (types,) if isinstance(types, str) else tuple(types or ())):
            return self
        found = self._types()
        present = [found.names[code] for code in np.unique(found.codes).tolist()]
        for name in target:
            if name not in present:
                raise QueryError(unknown("target type", name, present))
        return replace(self, target=target)

    def _types(self) -> Ids:
        types = self.events.column("types")
        codes = np.where(self.behavior, types.codes + 2, np.where(self.stated, 0, 1))
        return Ids(["rate", "like", *(name or UNTYPED for name in types.names)], codes)

    def take(self, rows: Ints) -> Dataset:
        """These rows, on the same scale. Users and items are numbered afresh."""
        return replace(self, events=self.events.take(np.sort(rows)))


def _sorted(ids: Ids) -> Ids:
    names, codes = np.unique(np.array(ids.names, object), return_inverse=True)
    return Ids(names.tolist(), codes.astype(np.int32)[ids.codes])
