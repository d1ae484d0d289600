"""The ratings to evaluate on, as columns with one row for each user and item."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamrec.catalog import CatalogEvent
from streamrec.engine.ratings.matrix import Ratings
from streamrec.errors import EventError, NoDataError
from streamrec.events import Batch, Column, Ids, Kind
from streamrec.plugin import Floats, Ints, Mask, Scale

Bounds = tuple[float, float] | None


@dataclass(frozen=True)
class Dataset:
    """The ratings that stand once all edits, repeats and deletions have been played.

    No pair has two rows, so a held-out rating has no twin in training. Rows are in order of ids,
    so a split does not depend on the order of a file.
    """

    events: Batch
    scale: Scale
    catalog: tuple[CatalogEvent, ...] = ()
    """What every pipeline knows from the start."""

    @classmethod
    def of(cls, batches: Iterable[Batch], scale: Bounds = None) -> Dataset:
        """Play checked events, such as those of `Client.dump`, by the engine's own rules."""
        current = Ratings(scale)
        for batch in batches:
            current.apply(batch)
        if not current.size:
            raise NoDataError("there are no ratings to evaluate on; name a file that holds some")
        held = current.dump(current.users.numbers)
        held = held.take(held.kinds != Kind.UNRATE)
        users, items = _sorted(held.users), _sorted(held.items)
        pairs = users.codes.astype(np.int64) * len(items.names) + items.codes
        # A pair's first entry is the one that counts; behaviour may wait behind it.
        _, order = np.unique(pairs, return_index=True)
        return cls(replace(held, users=users, items=items).take(order), current.scale_tracker.scale)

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
    def likes(self) -> Mask:
        stated = self.stated
        return self.scale.likes(np.where(stated, self.events.ratings, self.scale.high), stated)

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

    def take(self, rows: Ints) -> Dataset:
        """These rows, on the same scale. Users and items are numbered afresh."""
        return replace(self, events=self.events.take(np.sort(rows)))


def _sorted(ids: Ids) -> Ids:
    names, codes = np.unique(np.array(ids.names, object), return_inverse=True)
    return Ids(names.tolist(), codes.astype(np.int32)[ids.codes])
