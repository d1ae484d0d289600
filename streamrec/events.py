"""Events, one at a time and as the columns that the log and the engine exchange."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError, unknown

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
_MANY_OBJECTS = 20_000


class Event(NamedTuple):
    """One event. `item` is empty for `forget`, and `rating` is NaN for all but `rate`, and for
    behaviour, where it is the signal's strength.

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
class Ids:
    """A column of ids: row k is `names[codes[k]]`. Names may repeat, or go unused."""

    names: Sequence[str]
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, names: Sequence[str]) -> Ids:
        """Encode ids that are already valid text."""
        code_of = defaultdict[str, int](count().__next__)
        codes = np.fromiter(map(code_of.__getitem__, names), np.int32, len(names))
        return cls(list(code_of), codes)

    @classmethod
    def parse(cls, column: Column, role: str) -> Ids:
        """Check and encode a user's column of ids."""
        if isinstance(column, str | bytes) or not isinstance(column, Iterable):
            raise EventError(f"expected a list of {role}s, not a single {role}")
        if hasattr(column, "__array__"):
            array = np.asarray(column)
            if array.ndim != 1:
                raise EventError(f"the {role}s must be one column, not of shape {array.shape}")
            if array.dtype.kind in "iu":
                numbers, codes = distinct_integers(array)
                return cls(list(map(str, numbers.tolist())), codes)
            if array.dtype == object and len(array) >= _MANY_OBJECTS:
                rows, codes = _distinct_objects(array)
                if len(rows) < len(array) // 3:
                    return cls(fields.parse_ids(array[rows].tolist(), role), codes)
            column = array.tolist()
        try:
            raw = cls.of(column if isinstance(column, list) else list(column))
        except TypeError:
            raise EventError(f"each {role} must be text or a whole number") from None
        return cls(fields.parse_ids(raw.names, role), raw.codes)

    def take(self, rows: slice | NDArray[Any]) -> Ids:
        """The given rows, with only the names that they use."""
        used, codes = distinct_integers(self.codes[rows])
        return Ids([self.names[code] for code in used.tolist()], codes)

    def tolist(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]


def distinct_integers(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """`np.unique` with its inverse, without a sort where the numbers are small."""
    if len(values) and values.min() >= 0 and (top := int(values.max())) < 4 * len(values):
        present = np.zeros(top + 1, np.bool_)
        present[values] = True
        return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[values]
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct, codes.astype(np.int32)


def _distinct_objects(objects: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Some rows that stand for all, and which of them stands for each.

    A data frame's column mostly repeats the very same objects, and their addresses show that
    without a visit to each. A row that loses its place in the hash table stands for itself.
    """
    addresses, bits = np.frombuffer(objects.tobytes(), np.uintp), len(objects).bit_length() - 1
    hashes = addresses * np.uint64(0x9E3779B97F4A7C15)
    hashes >>= np.uint64(64 - bits)
    slots, rows = hashes.view(np.int64), np.arange(len(objects))
    table = np.empty(1 << bits, np.int64)
    table[slots[::-1]] = rows[::-1]
    firsts = table[slots]
    np.copyto(firsts, rows, where=addresses[firsts] != addresses)
    stands = firsts == rows
    return np.flatnonzero(stands), (np.cumsum(stands, dtype=np.int32) - 1)[firsts]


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
            _join_ids([batch.users for batch in batches]),
            _join_ids([batch.items for batch in batches]),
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
        if (signals := self.kinds == Kind.BEHAVIOR.value).any():
            suspect |= signals & ~((ratings >= 0) & (ratings <= 1))
        rows = np.flatnonzero(suspect).tolist()
        return {row: fault for row in rows if (fault := self.event(row).fault(scale, now))}


def _join_ids(columns: Sequence[Ids]) -> Ids:
    names: list[str] = []
    codes = []
    for column in columns:
        codes.append(column.codes + len(names))
        names.extend(column.names)
    return Ids(names, np.concatenate(codes))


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
        if (
            -fields.MAX_RATING
            <= ratings.min(initial=0)
            <= ratings.max(initial=0)
            <= fields.MAX_RATING
        ):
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
