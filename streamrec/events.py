"""Events, one at a time and as the columns that the log and the engine exchange."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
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


class Event(NamedTuple):
    """One event. `item` is empty for `forget`, and `rating` is NaN for all but `rate`, and for
    behaviour, where it is its strength as implicit feedback.

    An event that is not `dated` carries the time of its arrival, and wins by log order.
    """

    kind: Kind
    user: str
    item: str
    rating: float
    time: float
    dated: bool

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


@dataclass(frozen=True, slots=True)
class Batch:
    """Events in log order, as one column for each field of `Event`."""

    kinds: NDArray[np.uint8]
    users: Ids
    items: Ids
    ratings: NDArray[np.float64]
    times: NDArray[np.float64]
    dated: NDArray[np.bool_]

    @classmethod
    def of(cls, events: Sequence[Event]) -> Batch:
        kinds, users, items, ratings, times, dated = (
            zip(*events, strict=True) if events else [()] * len(Event._fields)
        )
        return cls(
            np.array(bytearray(kinds), np.uint8),
            Ids.of(users),
            Ids.of(items),
            np.array(ratings, np.float64),
            np.array(times, np.float64),
            np.array(dated, np.bool_),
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
        return cls(
            np.concatenate([batch.kinds for batch in batches]),
            Ids.join([batch.users for batch in batches]),
            Ids.join([batch.items for batch in batches]),
            np.concatenate([batch.ratings for batch in batches]),
            np.concatenate([batch.times for batch in batches]),
            np.concatenate([batch.dated for batch in batches]),
        )

    def as_behavior(
        self, types: str | Column, seconds: Column, behaviors: Mapping[str, float]
    ) -> Batch:
        """The same users, items and times as behaviour of one type, or of a column of types."""
        size = len(self)
        named = (
            Ids([types], np.zeros(size, np.int32))
            if isinstance(types, str)
            else Ids.parse(types, "type")
        )
        durations = np.full(size, None) if seconds is None else _as_array(seconds, "duration")
        if {len(named.codes), len(durations)} != {size}:
            raise EventError(f"there are {size} users, but not as many types or durations")
        for name in set(named.names) - behaviors.keys():
            raise EventError(unknown("type of behavior", name[:40], behaviors))
        strengths = np.array([behaviors[name] for name in named.names])[named.codes]
        dwells = np.array([name == "dwell" for name in named.names], np.bool_)[named.codes]
        strengths[dwells] = [
            fields.parse_strength("dwell", s, behaviors) for s in durations[dwells].tolist()
        ]
        return replace(self, kinds=np.full(size, Kind.BEHAVIOR, np.uint8), ratings=strengths)

    def __len__(self) -> int:
        return len(self.kinds)

    def take(self, rows: slice | NDArray[Any]) -> Batch:
        """The events at a slice, a mask or an array of row numbers."""
        return Batch(
            self.kinds[rows],
            self.users.take(rows),
            self.items.take(rows),
            self.ratings[rows],
            self.times[rows],
            self.dated[rows],
        )

    def event(self, row: int) -> Event:
        return Event(
            Kind(self.kinds[row]),
            self.users.names[self.users.codes[row]],
            self.items.names[self.items.codes[row]],
            float(self.ratings[row]),
            float(self.times[row]),
            bool(self.dated[row]),
        )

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
    return np.array([fields.parse_rating(value) for value in array.tolist()], np.float64)


def _parse_times(column: Column) -> NDArray[np.float64]:
    array = _as_array(column, "timestamp")
    if array.dtype.kind == "M":
        array = (array.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    if array.dtype.kind in "iuf":
        times = array.astype(np.float64)
        if times.min(initial=0) >= 0 and (latest := times.max(initial=0)) < math.inf:
            if latest >= fields.MILLISECONDS_FROM:
                np.divide(times, 1000, out=times, where=times >= fields.MILLISECONDS_FROM)
            return times
    return np.array([fields.parse_time(value) for value in array.tolist()], np.float64)
