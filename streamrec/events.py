"""Events, one at a time and as the columns that the log and the engine exchange."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from dataclasses import fields as fields_of
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError, unknown
from streamrec.ids import Ids as Ids
from streamrec.ids import distinct_integers as distinct_integers

# A list, an array or a data frame's column.
Column = Any


class Kind(IntEnum):
    """What an event does. The numbers are stored, so they never change."""

    RATE = 0
    UNRATE = 1
    FORGET = 2
    LIKE = 3
    BEHAVIOR = 4


_KINDS = dict(zip(fields.STATEMENT_TYPES, Kind, strict=True))
_RATE, _BEHAVIOR = Kind.RATE, Kind.BEHAVIOR  # looking a member up is slow

UNTYPED, PURCHASE, REFUND, IMPRESSION = "behavior", "purchase", "refund", "impression"
"""The types of interaction that have rules of their own."""


class Event(NamedTuple):
    """One event. `item` is empty for `forget`, and `rating` is NaN for all but `rate`, and for
    behaviour, where it is its strength as implicit feedback.

    An event that is not `dated` carries the time of its arrival, and wins by log order.
    Only behaviour, also called an interaction, has the fields from `type` on.
    """

    kind: Kind
    user: str
    item: str
    rating: float
    time: float
    dated: bool
    type: str = ""
    """Such as `view`. It is empty for behaviour that has a strength alone."""
    order: str = ""
    value: float | None = None
    recommendation: str = ""
    """The id of the list that showed the item."""

    @classmethod
    def parse(
        cls,
        given: Mapping[str, object],
        now: float,
        behaviors: Mapping[str, float] = fields.BEHAVIORS,
    ) -> Event:
        """Read the fields that a producer sent at `now`. Other fields are ignored."""
        name = str(given.get("type", "rate"))
        if name not in _KINDS and name not in behaviors:
            raise EventError(unknown("event type", name[:40], [*_KINDS, *behaviors]))
        kind, stamp = _KINDS.get(name, Kind.BEHAVIOR), given.get("timestamp")
        return cls(
            kind,
            fields.parse_id(given.get("user"), "user"),
            "" if kind is Kind.FORGET else fields.parse_id(given.get("item"), "item"),
            _value(kind, name, given, behaviors),
            now if stamp is None else fields.parse_time(stamp),
            stamp is not None,
            *(_details(name, given) if kind is Kind.BEHAVIOR else ()),
        )

    @classmethod
    def of_rating(
        cls, user: object, item: object, rating: object, stamp: object, now: float
    ) -> Event:
        """`parse` for the commonest event, without the fields' names."""
        return cls(
            _RATE,
            fields.parse_id(user, "user"),
            fields.parse_id(item, "item"),
            fields.parse_rating(rating),
            now if stamp is None else fields.parse_time(stamp),
            stamp is not None,
        )

    @property
    def type_name(self) -> str:
        """The `type` that a producer would send."""
        return self.type or fields.STATEMENT_TYPES[self.kind]

    def fields(self) -> dict[str, str | float]:
        """What `parse` reads this event from, whatever strengths the types have by then."""
        given: dict[str, str | float | None] = {
            "type": None if self.kind is _RATE else fields.STATEMENT_TYPES[self.kind],
            "user": self.user,
            "item": self.item,
            "rating": self.rating if self.kind is _RATE else None,
            "strength": self.rating if self.kind is _BEHAVIOR else None,
            "timestamp": self.time if self.dated else None,
            "behavior": self.type,
            "order": self.order,
            "value": self.value,
            "recommendation": self.recommendation,
        }
        return {name: value for name, value in given.items() if value is not None and value != ""}

    def fault(self, scale: tuple[float, float] | None, now: float) -> str | None:
        """Why this event is refused on `scale` when it arrives at `now`, if it is."""
        if self.time > now + fields.MAX_SECONDS_AHEAD:
            return f"timestamp {self.time:.0f} is more than a day in the future"
        if scale and self.kind is _RATE and not scale[0] <= self.rating <= scale[1]:
            return f"rating {self.rating:g} is outside the scale [{scale[0]:g}, {scale[1]:g}]"
        if self.kind is _BEHAVIOR and not 0 <= self.rating <= 1:
            return f"strength {self.rating:g} is not between 0 and 1"
        return None


def _value(
    kind: Kind, name: str, given: Mapping[str, object], behaviors: Mapping[str, float]
) -> float:
    if kind is Kind.RATE:
        return fields.parse_rating(given.get("rating"))
    if name in behaviors:
        return fields.parse_strength(name, given.get("seconds"), behaviors)
    return (
        fields.parse_rating(given.get("strength"), "strength")
        if kind is Kind.BEHAVIOR
        else math.nan
    )


def _details(name: str, given: Mapping[str, object]) -> tuple[str, str, float | None, str]:
    """An interaction's type, order, value and recommendation."""
    if name == UNTYPED:
        name = _optional_id(given.get("behavior"), "behavior") or UNTYPED
        if name != UNTYPED and name in _KINDS:
            raise EventError(f"{name!r} is not a type of behavior")
    return (
        "" if name == UNTYPED else name,
        _optional_id(given.get("order"), "order"),
        _optional_value(given.get("value")),
        _recommendation(given.get("recommendation")),
    )


def _recommendation(cell: object) -> str:
    """A malformed one is for the report to leave out, and must not cost the event."""
    try:
        return _optional_id(cell, "recommendation")
    except EventError:
        return "malformed"


def _is_blank(cell: object) -> bool:
    return not cell if isinstance(cell, str) else fields.is_missing(cell)


def _optional_id(cell: object, role: str) -> str:
    return "" if _is_blank(cell) else fields.parse_id(cell, role)


def _optional_value(cell: object) -> float | None:
    return None if _is_blank(cell) else fields.parse_rating(cell, "value")


@dataclass(frozen=True, slots=True)
class Batch:
    """Events in log order, as one column for each field of `Event`.

    A column from `types` on may be None, if no event has that field. Otherwise an event lacks it
    where the column has an empty text, or NaN.
    """

    kinds: NDArray[np.uint8]
    users: Ids
    items: Ids
    ratings: NDArray[np.float64]
    times: NDArray[np.float64]
    dated: NDArray[np.bool_]
    types: Ids | None = None
    orders: Ids | None = None
    values: NDArray[np.float64] | None = None
    recommendations: Ids | None = None

    @classmethod
    def of(cls, events: Sequence[Event]) -> Batch:
        kinds, users, items, ratings, times, dated, types, orders, values, recommendations = (
            zip(*events, strict=True) if events else [()] * len(Event._fields)
        )
        return cls(
            np.array(bytearray(kinds), np.uint8),
            Ids.of(users),
            Ids.of(items),
            np.array(ratings, np.float64),
            np.array(times, np.float64),
            np.array(dated, np.bool_),
            Ids.of(types) if any(types) else None,
            Ids.of(orders) if any(orders) else None,
            np.array(values, np.float64) if values.count(None) < len(values) else None,
            Ids.of(recommendations) if any(recommendations) else None,
        )

    @classmethod
    def parse(
        cls, users: Column, items: Column, ratings: Column, timestamps: Column, now: float
    ) -> Batch:
        """Check a user's columns. Without ratings they are likes; without timestamps, undated."""
        if isinstance(users, Set) or isinstance(items, Set):
            raise EventError("a set has no order, so it cannot be a column; give a list")
        user_ids, item_ids = Ids.parse(users, "user"), Ids.parse(items, "item")
        size = len(user_ids.codes)
        batch = cls(
            np.full(size, Kind.LIKE if ratings is None else Kind.RATE, np.uint8),
            user_ids,
            item_ids,
            np.full(size, math.nan) if ratings is None else _parse_ratings(ratings),
            np.full(size, now) if timestamps is None else _parse_times(timestamps),
            np.full(size, timestamps is not None),
        )
        for name, length in [
            ("items", len(item_ids.codes)),
            ("ratings", len(batch.ratings)),
            ("timestamps", len(batch.times)),
        ]:
            if length != size:
                raise EventError(f"there are {size} users but {length} {name}")
        return batch

    @classmethod
    def join(cls, batches: Sequence[Batch]) -> Batch:
        """One batch of all the events in `batches`, in order."""
        if len(batches) <= 1:
            return batches[0] if batches else cls.of([])
        columns: dict[str, Any] = {}
        for name in COLUMNS:
            if any(getattr(batch, name) is not None for batch in batches):
                parts = [batch.column(name) for batch in batches]
                is_text = isinstance(parts[0], Ids)
                columns[name] = Ids.join(parts) if is_text else np.concatenate(parts)
        return cls(**columns)

    def column(self, name: str) -> Any:
        """A column by name. An absent one is made, with every row empty."""
        if (column := getattr(self, name)) is not None:
            return column
        size = len(self)
        return np.full(size, math.nan) if name == "values" else Ids([""], np.zeros(size, np.int32))

    def as_behavior(
        self,
        types: str | Column,
        seconds: Column,
        behaviors: Mapping[str, float],
        orders: Column = None,
        values: Column = None,
        recommendations: Column = None,
    ) -> Batch:
        """The same users, items and times as behaviour of one type, or of a column of types."""
        size = len(self)
        named = (
            Ids([types], np.zeros(size, np.int32))
            if isinstance(types, str)
            else Ids.parse(types, "type")
        )
        durations = None if seconds is None else _as_array(seconds, "duration")
        if len(named.codes) != size or (durations is not None and len(durations) != size):
            raise EventError(f"there are {size} users, but not as many types or durations")
        named = Ids([fields.known_name(name, behaviors) for name in named.names], named.codes)
        for name in set(named.names) - behaviors.keys():
            raise EventError(unknown("type of behavior", name[:40], behaviors))
        strengths = np.array([behaviors[name] for name in named.names]).take(named.codes)
        if "dwell" in named.names:
            dwells = np.array([name == "dwell" for name in named.names])[named.codes]
            lengths = [None] * dwells.sum() if durations is None else durations[dwells].tolist()
            strengths[dwells] = [fields.parse_strength("dwell", s, behaviors) for s in lengths]
        details: dict[str, Any] = {
            "orders": _parse_optional_ids(orders, "order"),
            "values": _parse_values(values),
            "recommendations": _parse_optional_ids(recommendations, "recommendation"),
        }
        for name, column in details.items():
            if column is not None and (length := len(getattr(column, "codes", column))) != size:
                raise EventError(f"there are {size} users but {length} {name}")
        kinds = np.full(size, Kind.BEHAVIOR, np.uint8)
        return replace(self, kinds=kinds, ratings=strengths, types=named, **details)

    def merged_into(self, user: str) -> Batch:
        """A guest's stored events as `user`'s, but no tombstone: it would erase `user`'s own."""
        kept = self.take(self.kinds != Kind.UNRATE.value)
        return replace(kept, users=Ids([user], np.zeros(len(kept), np.int32)))

    def __len__(self) -> int:
        return len(self.kinds)

    def take(self, rows: slice | NDArray[Any]) -> Batch:
        """The events at a slice, a mask or an array of row numbers."""
        return Batch(*(_take(getattr(self, name), rows) for name in COLUMNS))

    def event(self, row: int) -> Event:
        kind, user, item, rating, time, dated, type, order, value, recommendation = (
            _cell(getattr(self, name), row) for name in COLUMNS
        )
        value = None if value is None or math.isnan(value) else value
        details = type or "", order or "", value, recommendation or ""
        return Event(Kind(kind), user, item, rating, time, dated, *details)

    def faults(self, scale: tuple[float, float] | None, now: float) -> dict[int, str]:
        """`Event.fault` for each row that has one."""
        suspect, ratings = self.times > now, self.ratings
        if scale:
            suspect |= (self.kinds == Kind.RATE.value) & (
                (ratings < scale[0]) | (ratings > scale[1])
            )
        if (implicit := self.kinds == Kind.BEHAVIOR.value).any():
            suspect |= implicit & ~((ratings >= 0) & (ratings <= 1))
        rows = np.flatnonzero(suspect).tolist()
        return {row: fault for row in rows if (fault := self.event(row).fault(scale, now))}


COLUMNS = tuple(field.name for field in fields_of(Batch))


def _take(column: Any, rows: slice | NDArray[Any]) -> Any:
    if column is None:
        return None
    # With row numbers, `take` is quicker than indexing.
    are_numbers = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return column.take(rows) if are_numbers or isinstance(column, Ids) else column[rows]


def _cell(column: Any, row: int) -> Any:
    if column is None:
        return None
    return column.names[column.codes[row]] if isinstance(column, Ids) else column[row].item()


def _parse_optional_ids(column: Column, role: str) -> Ids | None:
    if column is None:
        return None
    try:
        return Ids.parse(column, role)
    except EventError:  # some rows have none, or one is bad
        cells = _as_array(np.asarray(column, object), role).tolist()
        if role == "recommendation":
            return Ids.of(list(map(_recommendation, cells)))
        return Ids.of(fields.parse_each(lambda cell: _optional_id(cell, role), cells))


def _parse_values(column: Column) -> NDArray[np.float64] | None:
    if column is None:
        return None
    array = _as_array(column, "value")
    if array.dtype.kind in "iuf" and not (np.abs(array) > fields.MAX_RATING).any():
        return array.astype(np.float64)
    return np.array(
        fields.parse_each(_optional_value, np.asarray(column, object).tolist()), np.float64
    )


def _as_array(column: Column, role: str) -> NDArray[Any]:
    try:
        array = np.asarray(column)
    except ValueError:
        array = np.empty(())
    if array.ndim != 1:
        raise EventError(f"the {role}s must be a list, an array or one column")
    return array


def _parse_ratings(column: Column) -> NDArray[np.float64]:
    array = _as_array(column, "rating")
    if array.dtype.kind in "iuf":
        ratings = array.astype(np.float64)
        low, high = ratings.min(initial=0), ratings.max(initial=0)
        if -fields.MAX_RATING <= low <= high <= fields.MAX_RATING:
            return ratings
    return np.array(fields.parse_each(fields.parse_rating, array.tolist()), np.float64)


def _parse_times(column: Column) -> NDArray[np.float64]:
    array = _as_array(column, "timestamp")
    if array.dtype.kind == "M":
        array = (array.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    is_whole = array.dtype.kind in "iu" and len(array) > 0
    if is_whole and fields.may_be_date(array.min()) and fields.may_be_date(array.max()):
        distinct, codes = distinct_integers(array)
        return np.array([fields.parse_time(number) for number in distinct.tolist()]).take(codes)
    if array.dtype.kind in "iuf":
        times = array.astype(np.float64)
        if times.min(initial=0) >= 0 and (latest := times.max(initial=0)) < fields.MAX_EPOCH:
            return fields.in_seconds(times) if latest >= fields.MILLISECONDS_FROM else times
    return np.array(fields.parse_each(fields.parse_time, array.tolist()), np.float64)
