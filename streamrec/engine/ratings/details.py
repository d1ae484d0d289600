"""Dictionary-encodes what interactions say beside their item and time, for `InteractionStore`.

A detail is one combination of type, strength, value and recommendation. A shop has few, so each
interaction holds only a detail's number. Order ids and recommendation ids are numbered as labels.
"""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from streamrec import events
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Ids
from streamrec.jit.arrays import grown
from streamrec.jit.compile import bare
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

FIXED_TYPES = (
    *(events.UNTYPED, events.PURCHASE, events.REFUND, events.IMPRESSION),
    *("unrate", "rate", "like"),
)
UNTYPED, PURCHASE, REFUND, IMPRESSION, TOMBSTONE, RATED, LIKED = range(len(FIXED_TYPES))
NO_VALUE = -np.inf
_PRIME = 2**31 - 1


class Tables(NamedTuple):
    """What kernels read. The first four are by detail, and the hashes by type and by label.

    Numbers depend on the order of arrival, so ties are broken by the hashes of the names.
    """

    types: Ints
    strengths: Ints
    """In `STRENGTH_STEPS`."""
    values: Floats
    recommendations: Ints
    type_hashes: Ints
    label_hashes: Ints


class Details:
    """The types, labels and details met so far. The label 0 is the empty one."""

    def __init__(self, types: Sequence[str] = FIXED_TYPES) -> None:
        self.types, self.labels, self.size = Vocabulary(), Vocabulary(), 0
        dtypes = np.int32, np.int32, np.float64, np.int32, np.int64, np.int64
        self.tables = Tables._make(np.empty(0, dtype) for dtype in dtypes)
        self._slots = np.empty(0, np.int32)
        self.number_types(Ids.of(types))
        self.number_labels(Ids.of([""]))

    def number_types(self, types: Ids) -> Ints:
        named = Ids([name or events.UNTYPED for name in types.names], types.codes)
        return self._number(self.types, named, "type_hashes")

    def number_labels(self, labels: Ids) -> Ints:
        return self._number(self.labels, labels, "label_hashes")

    def number(self, types: Ints, strengths: Ints, values: Floats, recommendations: Ints) -> Ints:
        """Each row's detail. The columns have the dtypes of `Tables`."""
        given, numbers = (types, strengths, values, recommendations), np.empty(len(types), np.int32)
        bits, done = values.view(np.int64), 0
        while True:
            done, self.size = _look_up(
                self.tables, self._slots, self.size, given, bits, numbers, done
            )
            if done == len(numbers):
                return numbers
            self._enlarge()

    def chosen(self, names: Sequence[str]) -> Mask:
        """By type, whether it is named; all are if none is. Refunds go with purchases."""
        chosen = np.array([not names or name in names for name in self.types.names])
        chosen[REFUND] |= chosen[PURCHASE]
        return chosen

    def _number(self, vocabulary: Vocabulary, ids: Ids, table: str) -> Ints:
        known, numbers = len(vocabulary), vocabulary.add(ids)
        if new := vocabulary.names[known:]:
            hashes = grown(getattr(self.tables, table), len(vocabulary))
            hashes[known : len(vocabulary)] = list(map(crc32, map(str.encode, new)))
            self.tables = self.tables._replace(**{table: hashes})
        return numbers

    def _enlarge(self) -> None:
        held: list[Array] = [column[: self.size] for column in self.tables[:4]]
        room = 2 * self.size + 64
        larger = (np.empty(room, column.dtype) for column in held)
        self.tables = Tables._make((*larger, *self.tables[4:]))
        self._slots, self.size = np.full(2 * room + 1, -1, np.int32), 0
        self.number(*held)


@bare
def _look_up(
    tables: Tables,
    slots: Ints,
    size: int,
    given: tuple[Ints, Ints, Floats, Ints],
    bits: Ints,
    numbers: Ints,
    start: int,
) -> tuple[int, int]:
    """Number the rows from `start` on, through the open-addressing hash table `slots`.

    `bits` are the values' own. Returns the row at which the tables were full, and their size.
    """
    types, strengths, values, recommendations = given
    for row in range(start, len(numbers)):
        if size == len(tables.types):
            return row, size
        wanted, last = (types[row], strengths[row], recommendations[row]), max(row - 1, 0)
        if (
            row
            and bits[row] == bits[last]
            and wanted == (types[last], strengths[last], recommendations[last])
        ):
            numbers[row] = numbers[last]
            continue
        key = np.int64(types[row]) * 65_537 + np.int64(strengths[row]) + bits[row] % _PRIME
        key = (key % _PRIME * 1_103_515_245 + np.int64(recommendations[row]) * 950_706_376) % _PRIME
        slot = key * len(slots) >> 31
        while slots[slot] >= 0:
            found = slots[slot]
            held = tables.types[found], tables.strengths[found], tables.recommendations[found]
            if tables.values[found] == values[row] and held == wanted:
                break
            slot = slot + 1 if slot + 1 < len(slots) else 0
        if slots[slot] < 0:
            tables.types[size], tables.strengths[size] = types[row], strengths[row]
            tables.values[size], tables.recommendations[size] = values[row], recommendations[row]
            slots[slot], size = size, size + 1
        numbers[row] = slots[slot]
    return len(numbers), size
