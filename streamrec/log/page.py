"""Many entries as offsets into one buffer, so that reading a field makes no Python object.

The backends return such pages, and `decode` reads them a column at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrec.jit.compile import kernel
from streamrec.jit.types import Array, Floats, Ints
from streamrec.log.position import EntryId
from streamrec.log.types import Entry

_ZERO, _NINE = b"09"
# Whole numbers of this many digits are exact as floats.
_MAX_DIGITS = 15


@dataclass(frozen=True, slots=True)
class Entries:
    data: bytes
    spans: Ints
    """The start and end in `data` of each entry's id, and then of its names and values."""
    firsts: Ints
    """Entry k has the spans from `firsts[k]` up to `firsts[k + 1]`."""

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Entries:
        texts = [text for entry, fields in entries for text in (entry, *fields)]
        edges = np.cumsum([0, *map(len, texts)])
        firsts = np.cumsum([0, *(1 + len(fields) for _, fields in entries)])
        return cls(b"".join(texts), np.column_stack([edges[:-1], edges[1:]]), firsts)

    @classmethod
    def join(cls, pages: Sequence[Entries]) -> Entries:
        """Of whole pages, not parts."""
        if len(pages) == 1:
            return pages[0]
        spans = np.empty((sum(len(page.spans) for page in pages), 2), np.int64)
        firsts, size, count = [pages[0].firsts[:1]], 0, 0
        for page in pages:
            np.add(page.spans, size, out=spans[count : count + len(page.spans)])
            firsts.append(page.firsts[1:] + count)
            size, count = size + len(page.data), count + len(page.spans)
        data = b"".join(page.data for page in pages)
        return cls(data, spans, np.concatenate(firsts))

    def __len__(self) -> int:
        return len(self.firsts) - 1

    def part(self, start: int, end: int) -> Entries:
        return Entries(self.data, self.spans, self.firsts[start : end + 1])

    def entry(self, row: int) -> Entry:
        entry, *fields = _texts(self.data, self.spans[self.firsts[row] : self.firsts[row + 1]])
        return entry, fields

    @property
    def last(self) -> EntryId:
        start, end = self.spans[self.firsts[-2]]
        return EntryId.parse(self.data[start:end])

    def sizes(self) -> Ints:
        """The bytes in each entry's names and values."""
        return _sizes(self.spans, self.firsts)

    def arrivals(self) -> tuple[Floats, Floats]:
        """The `time` and the `latest_time` of each entry's id."""
        if not len(self) or self.last.time == self.last.latest_time:
            times = _milliseconds(_view(self.data), self.spans, self.firsts) / 1000
            return times, times
        ids = list(map(EntryId.parse, _texts(self.data, self.spans[self.firsts[:-1]])))
        return np.array([each.time for each in ids]), np.array([each.latest_time for each in ids])

    def begin_with(self, name: bytes) -> Array:
        """Which entries have this as their first field."""
        return _are(_view(self.data), self.spans[self.firsts[:-1] + 1], _view(name))

    def column(self, name: bytes) -> Column:
        return Column(self.data, _values(_view(self.data), self.spans, self.firsts, _view(name)))


class Column(NamedTuple):
    """One field of every entry."""

    data: bytes
    spans: Ints
    """Both are -1 where an entry lacks the field."""

    def only(self, rows: Array) -> Column:
        """As if the entries outside this mask lacked the field."""
        return self if rows.all() else self._replace(spans=np.where(rows[:, None], self.spans, -1))

    def is_absent(self) -> bool:
        return bool(self.spans.max(initial=-1) < 0)

    def present(self) -> dict[int, bytes]:
        """The value of each row that has one, and not an empty one."""
        rows = np.flatnonzero(self.spans[:, 1] > self.spans[:, 0])
        return dict(zip(rows.tolist(), _texts(self.data, self.spans[rows]), strict=True))

    def distinct(self) -> tuple[list[bytes | None], Array]:
        """Each value once, None standing for no value, and each row's place among them."""
        rows, codes = _distinct(_view(self.data), self.spans)
        found: list[bytes | None] = [*_texts(self.data, self.spans[rows])]
        for absent in np.flatnonzero(self.spans[rows, 0] < 0):
            found[absent] = None
        return found, codes

    def whole_numbers(self) -> Floats:
        """NaN for all but a few plain digits."""
        return _whole_numbers(_view(self.data), self.spans)


def _view(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def _texts(data: bytes, spans: Ints) -> list[bytes]:
    return [data[start:end] for start, end in zip(*spans.T.tolist(), strict=True)]


@kernel
def _sizes(spans: Ints, firsts: Ints) -> Ints:
    sizes = np.zeros(len(firsts) - 1, np.int64)
    for row in range(len(sizes)):
        for k in range(firsts[row] + 1, firsts[row + 1]):
            sizes[row] += spans[k, 1] - spans[k, 0]
    return sizes


@kernel
def _milliseconds(data: Array, spans: Ints, firsts: Ints) -> Floats:
    found = np.empty(len(firsts) - 1)
    for row in range(len(found)):
        at, number = spans[firsts[row], 0], 0.0
        while data[at] >= _ZERO:  # up to the id's dash
            number = 10 * number + (data[at] - _ZERO)
            at += 1
        found[row] = number
    return found


@kernel
def _equal(data: Array, start: int, other: Array, other_start: int, length: int) -> bool:
    k = 0
    while k < length and data[start + k] == other[other_start + k]:
        k += 1
    return k == length


@kernel
def _are(data: Array, spans: Ints, text: Array) -> Array:
    found = np.zeros(len(spans), np.bool_)
    for row in range(len(spans)):
        if spans[row, 1] - spans[row, 0] == len(text):
            found[row] = _equal(data, spans[row, 0], text, 0, len(text))
    return found


@kernel
def _values(data: Array, spans: Ints, firsts: Ints, name: Array) -> Ints:
    """Of a name that repeats, the last value counts."""
    found, length = np.full((len(firsts) - 1, 2), -1), len(name)
    for row in range(len(found)):
        for k in range(firsts[row] + 1, firsts[row + 1] - 1, 2):
            if spans[k, 1] - spans[k, 0] == length and _equal(data, spans[k, 0], name, 0, length):
                found[row, 0], found[row, 1] = spans[k + 1, 0], spans[k + 1, 1]
    return found


@kernel
def _distinct(data: Array, spans: Ints) -> tuple[Ints, Array]:
    """The row at which each value first stands, and each row's code, by open addressing."""
    slots = 2
    while slots < 2 * len(spans):
        slots *= 2
    table, codes = np.full(slots, -1, np.int32), np.empty(len(spans), np.int32)
    rows, count = np.empty(len(spans), np.int64), 0
    for row in range(len(spans)):
        start, length, mixed = spans[row, 0], spans[row, 1] - spans[row, 0], 0
        for k in range(start, start + length):
            mixed = (mixed ^ data[k]) * 0x2545F4914F6CDD1D
        slot = (mixed >> 32) & (slots - 1)
        while table[slot] >= 0:
            other, end = spans[rows[table[slot]], 0], spans[rows[table[slot]], 1]
            alike = end - other == length and (other < 0) == (start < 0)
            if alike and _equal(data, start, data, other, length):
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot], rows[count], count = count, row, count + 1
        codes[row] = table[slot]
    return rows[:count], codes


@kernel
def _whole_numbers(data: Array, spans: Ints) -> Floats:
    found = np.full(len(spans), np.nan)
    for row in range(len(spans)):
        if 0 < spans[row, 1] - spans[row, 0] <= _MAX_DIGITS:
            number = 0.0
            for k in range(spans[row, 0], spans[row, 1]):
                number = 10 * number + (data[k] - _ZERO) if _ZERO <= data[k] <= _NINE else np.nan
            found[row] = number
    return found
