"""The catalog's attributes as typed columns, which `filter`, `boost` and `max_per` read.

A column is built when a query first names its attribute, and from then on follows each change of
a record. A cell is one float, so that a test of an item costs one memory access:

    NaN            the item lacks the attribute
    within ±CODE   a number; true and false are 1 and 0, and a date is its Unix time
    k · CODE       the text with the code k, from 1
    −k · CODE      several values: `lists[k]` says how many, and they follow it
"""

import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamrec.catalog import CATEGORY_SEPARATOR, Attribute, Record, with_ancestors
from streamrec.jit.arrays import grown
from streamrec.plugin import Floats, Ints, Mask

CODE = 2.0**100
MAX_COLUMNS = 32
"""With more than these, all are dropped before the next query, and built again on demand."""
WITHIN, FILED_UNDER = ("categories", "with ancestors"), ("categories", "as given")
"""The columns of categories. Their keys are no text, so they never clash with an attribute."""
_SPARE_TEXTS = 10_000
_EXACT = 2**53

Key = str | tuple[str, str]
Value = float | str

# No leading zeros, and no bare E: codes such as 007 and 12E3 are text.
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*)(\.[0-9]*)?|(\.[0-9]+))((?:e[+-]?|E[+-])[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TRUTHS = {"true": 1.0, "false": 0.0}


def typed(given: Attribute) -> Value:
    """A number if it is one, however it arrived, and otherwise text."""
    if not isinstance(given, str):
        is_exact = abs(given) < (CODE if isinstance(given, float) else _EXACT)
        return float(given) if is_exact else str(given)
    text = given.strip()
    if found := _NUMBER.fullmatch(text):
        number = float(text)
        return number if abs(number) < (CODE if any(found.groups()) else _EXACT) else text
    if _DATE.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return _TRUTHS.get(text.lower(), text)


def typed_values(given: Attribute) -> list[Value]:
    """A list is stored as text with `|` between its values. The whole text is a value too."""
    if isinstance(given, str) and CATEGORY_SEPARATOR in given:
        parts = filter(str.strip, given.split(CATEGORY_SEPARATOR))
        return list(dict.fromkeys(map(typed, [*parts, given])))
    return [typed(given)]


class Columns:
    def __init__(self, records: Mapping[int, Record]) -> None:
        self._records = records
        self.names = Counter[str]()
        """How many records have each attribute."""
        self.compiled: dict[Hashable, Any] = {}
        """Queries' compiled conditions. Emptied by any change that might alter one."""
        self.clear()

    def clear(self) -> None:
        self.cells: Floats = np.empty((0, 0))
        """A row for each column, and in it a cell for each item. Later items lack everything."""
        self.lists: Floats = np.zeros(1)
        self._slots: dict[Key, int] = {}
        self._kinds: list[Counter[type]] = []
        self._codes: dict[str, float] = {}
        self._list_cells: dict[tuple[float, ...], float] = {}
        self._lists_end, self._renewals = 1, 0
        self.compiled.clear()

    def trim(self) -> None:
        """Call this before a query asks for its first column."""
        if len(self._slots) > MAX_COLUMNS:
            self.clear()

    def slot(self, key: Key) -> int:
        """The row of `cells` that holds this attribute."""
        if key not in self._slots:
            self._build(key)
        return self._slots[key]

    def holds(self, slot: int, kind: type) -> bool:
        """Whether any item has a value of this type, float or str, in the column."""
        return self._kinds[slot][kind] > 0

    def code(self, value: Value) -> float | None:
        """The value as cells hold it; None for a text that is in no column."""
        return self._codes.get(value) if isinstance(value, str) else value

    def values_of(self, slot: int, item: int) -> list[float]:
        return self._values(self.cells.item(slot, item)) if item < self.cells.shape[1] else []

    def have_any(self, slot: int, items: Ints, values: list[float]) -> Mask:
        """Whether each of these items has one of the values, which are as cells hold them."""
        lists = self.lists[: self._lists_end]
        places = np.flatnonzero(np.isin(lists, values))
        starts = np.fromiter(self._list_cells.values(), np.float64) / -CODE
        owners = np.append(0, starts)[starts.searchsorted(places, side="right")]
        owners = owners[owners != places]  # a list's size is no value
        cells = np.append(self.cells[slot], np.nan).take(items, mode="clip")
        return np.isin(cells, np.append(values, -CODE * owners))

    def _values(self, cell: float) -> list[float]:
        if cell > -CODE:
            return [cell]
        if math.isnan(cell):
            return []
        at = int(-cell / CODE)
        listed: list[float] = self.lists[at + 1 : at + 1 + int(self.lists[at])].tolist()
        return listed

    def change(self, number: int, old: Record | None, new: Record | None) -> None:
        """Follow a change of one record."""
        before, after = old.attributes if old else {}, new.attributes if new else {}
        if before.keys() != after.keys():
            self._count_names(before, after)
        if self._slots and number >= self.cells.shape[1]:
            self._resize(len(self.cells), number * 9 // 8 + 1)
        known = len(self._codes) + self._lists_end
        for key, slot in self._slots.items():
            if (given := _given(new, key)) != _given(old, key):
                self._put(slot, number, self._cell(given, key))
        if len(self._codes) + self._lists_end > known:
            self.compiled.clear()
            self._renewals += 1
            if self._renewals > len(self._records) + _SPARE_TEXTS:
                self.clear()  # or texts that are long gone would pile up

    def _count_names(self, before: Mapping[str, object], after: Mapping[str, object]) -> None:
        names, known = self.names, len(self.names)
        for name in after:
            names[name] += 1
        is_changed = len(names) > known
        for name in before:
            names[name] -= 1
            if not names[name]:
                del names[name]
                is_changed = True
        if is_changed:
            self.compiled.clear()

    def _put(self, slot: int, number: int, cell: float) -> None:
        kinds, old = self._kinds[slot], self._kinds_in(self.cells.item(slot, number))
        self.cells[slot, number] = cell
        if (new := self._kinds_in(cell)) != old:
            kinds.subtract(old)
            kinds.update(new)
            self.compiled.clear()

    def _kinds_in(self, cell: float) -> set[type]:
        return {str if value >= CODE else float for value in self._values(cell)}

    def _build(self, key: Key) -> None:
        given = [_given(record, key) for record in self._records.values()]
        cell_of, kinds = {}, Counter[type]()
        for value, count in Counter(given).items():
            cell = cell_of[value] = self._cell(value, key)
            for kind in self._kinds_in(cell):
                kinds[kind] += count
        numbers = np.fromiter(self._records, np.int64, len(given))
        slot = len(self._slots)
        self._resize(slot + 1, max(self.cells.shape[1], int(numbers.max(initial=-1)) + 1))
        self.cells[slot, numbers] = np.fromiter(map(cell_of.get, given), np.float64, len(given))
        self._kinds.append(kinds)
        self._slots[key] = slot

    def _resize(self, columns: int, items: int) -> None:
        old, self.cells = self.cells, np.full((columns, items), np.nan)
        self.cells[: len(old), : old.shape[1]] = old
        self.compiled.clear()

    def _cell(self, given: Attribute | tuple[str, ...] | None, key: Key) -> float:
        if given is None:
            return math.nan
        if not isinstance(given, tuple):
            values = typed_values(given)
        elif key == WITHIN:
            values = [typed(name) for category in given for name in with_ancestors(category)]
        else:
            values = list(map(typed, given))
        coded = tuple(dict.fromkeys(map(self._coded, values)))
        return coded[0] if len(coded) == 1 else self._list_cell(coded)

    def _coded(self, value: Value) -> float:
        if isinstance(value, str):
            return self._codes.setdefault(value, (len(self._codes) + 1) * CODE)
        return value

    def _list_cell(self, coded: tuple[float, ...]) -> float:
        if coded not in self._list_cells:
            at, end = self._lists_end, self._lists_end + 1 + len(coded)
            self.lists, self._lists_end = grown(self.lists, end), end
            self.lists[at:end] = len(coded), *coded
            self._list_cells[coded] = -at * CODE
        return self._list_cells[coded]


def _given(record: Record | None, key: Key) -> Attribute | tuple[str, ...] | None:
    if record is None:
        return None
    return record.attributes.get(key) if isinstance(key, str) else record.categories or None
