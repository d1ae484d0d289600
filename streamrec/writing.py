"""The methods that change what is stored, alike on `Recommender` and `Client`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from streamrec.catalog import CatalogEvent
from streamrec.errors import EventError, unknown
from streamrec.events import Batch, Column, Event
from streamrec.fields import known_name, parse_id

Id = str | int


class Writer(ABC):
    """Checks what a caller gives, and hands on only events that will be accepted."""

    @abstractmethod
    def _rules(self) -> tuple[tuple[float, float] | None, Mapping[str, float]]:
        """The declared scale, and the strength of each type of behaviour."""

    @abstractmethod
    def _write_event(self, event: Event) -> None: ...

    @abstractmethod
    def _write_batch(self, batch: Batch) -> None: ...

    @abstractmethod
    def _events_of(self, user: str) -> Batch:
        """All that is stored of a user, as dated events."""

    @abstractmethod
    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        """Make many changes to the catalog at once."""

    def rate(self, user: Id, item: Id, rating: float, timestamp: object = None) -> None:
        """Add a rating, or replace an earlier one. No timestamp means now."""
        now = time.time()
        self._accept(Event.of_rating(user, item, rating, timestamp, now), now)

    def unrate(self, user: Id, item: Id, timestamp: object = None) -> None:
        """Remove the user's rating of the item, and their behaviour on it so far."""
        self._event(type="unrate", user=user, item=item, timestamp=timestamp)

    def forget(self, user: Id) -> None:
        """Remove all that the user has so far, their catalog record too."""
        self._event(type="forget", user=user)

    def merge(self, guest: Id, into: Id) -> None:
        """Give a guest's ratings and behaviour to a user, and forget the guest. Safe to retry."""
        source, target = parse_id(guest, "guest"), parse_id(into, "user")
        if source == target:
            raise EventError(f"user {source[:40]!r} cannot be merged into itself")
        self._merge(source, target)

    def track(
        self,
        user: Id,
        item: Id,
        type: str,
        timestamp: object = None,
        seconds: float | None = None,
        *,
        order: Id | None = None,
        value: float | None = None,
        recommendation: str | None = None,
    ) -> None:
        """Record behaviour, such as a `view`, a `purchase`, or a `dwell` of some `seconds`.

        It may name its `order`, its `value` in money, and the `recommendation` that led to it.
        """
        behaviors = self._rules()[1]
        if type not in behaviors and (type := known_name(str(type), behaviors)) not in behaviors:
            raise EventError(unknown("type of behavior", type[:40], behaviors))
        details = {"order": order, "value": value, "recommendation": recommendation}
        self._event(
            type=type, user=user, item=item, timestamp=timestamp, seconds=seconds, **details
        )

    def rate_many(
        self, users: Column, items: Column, ratings: Column = None, timestamps: Column = None
    ) -> None:
        """Add columns of ratings, or likes without `ratings`. If one row is bad, none is added."""
        self._batch(Batch.parse(users, items, ratings, timestamps, time.time()))

    def track_many(
        self,
        users: Column,
        items: Column,
        types: str | Column,
        timestamps: Column = None,
        seconds: Column = None,
        *,
        orders: Column = None,
        values: Column = None,
        recommendations: Column = None,
    ) -> None:
        """Add columns of behaviour, of one type or of a column of types."""
        likes = Batch.parse(users, items, None, timestamps, time.time())
        details = orders, values, recommendations
        self._batch(likes.as_behavior(types, seconds, self._rules()[1], *details))

    def upsert_item(self, item: Id, /, **fields: object) -> None:
        """Set an item's whole record: `title`, `categories`, `text` and any attributes."""
        self._upsert("item", "item", item, fields)

    def update_item(self, item: Id, /, **fields: object) -> None:
        """Change these fields of an item's record, and keep the others. None removes a field."""
        self._upsert("update-item", "item", item, fields)

    def upsert_user(self, user: Id, /, **fields: object) -> None:
        self._upsert("user", "user", user, fields)

    def delete_item(self, item: Id) -> None:
        """Remove an item's record. Its ratings stay; `hide` keeps it out of lists."""
        self._catalog(type="delete-item", item=item)

    def delete_user(self, user: Id) -> None:
        """Remove a user's record. Their ratings stay; `forget` removes both."""
        self._catalog(type="delete-user", user=user)

    def hide(self, item: Id) -> None:
        """Keep an item out of every list. Its ratings still inform the others."""
        self._catalog(type="hide", item=item)

    def unhide(self, item: Id) -> None:
        self._catalog(type="unhide", item=item)

    def _merge(self, guest: str, into: str) -> None:
        # The copies are dated, so after an interruption a second run adds nothing twice.
        if len(copies := self._events_of(guest).merged_into(into)):
            self._write_batch(copies)
        self.forget(guest)

    def _event(self, **fields: object) -> None:
        now = time.time()
        self._accept(Event.parse(fields, now, self._rules()[1]), now)

    def _accept(self, event: Event, now: float) -> None:
        if fault := event.fault(self._rules()[0], now):
            raise EventError(fault)
        self._write_event(event)

    def _batch(self, batch: Batch) -> None:
        for row, fault in batch.faults(self._rules()[0], time.time()).items():
            raise EventError(f"row {row}: {fault}")
        self._write_batch(batch)

    def _upsert(self, type: str, subject: str, id: Id, fields: dict[str, object]) -> None:
        # Nested, so that an attribute may be called `type` or `item`.
        named = {key: fields.pop(key) for key in ("title", "categories", "text") if key in fields}
        nested = fields.pop("attributes", None) or {}
        if not isinstance(nested, Mapping):
            raise EventError("`attributes` must be a mapping")
        self._catalog(type=type, **{subject: id}, **named, attributes={**fields, **nested})

    def _catalog(self, **fields: object) -> None:
        self.apply_catalog([CatalogEvent.parse(fields)])
