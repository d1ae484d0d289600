"""The cache of selected neighbour lists, which `Store` fills and queries read."""

import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol
from weakref import WeakSet

import numpy as np

from streamrec.jit.arrays import grown, ranges
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints

Computed = tuple[Ints, Ints, dict[Hashable, Array]]
"""Some rows, the offsets of their lists, and the lists' columns."""


class NeighborLists(NamedTuple):
    """The lists as a kernel reads them: four arrays by row, and two columns.

    Row r has `size[r]` entries from `start[r]`. It was made at the ratings' `version[r]`, and at
    the monotonic time `computed_at[r]`.
    """

    start: Ints
    size: Ints
    version: Ints
    computed_at: Floats
    ids: Ints
    similarity: Floats

    @staticmethod
    def of_one(ids: Ints, values: Floats) -> "NeighborLists":
        """A single list, as the row 0."""
        zero = np.zeros(1, np.int64)
        return NeighborLists(zero, np.array([len(ids)]), zero, np.zeros(1), ids, values)


class Reader(Protocol):
    def release_arrays(self) -> None: ...


class ListCache:
    """One pipeline's lists, end to end in a pool of columns."""

    def __init__(self) -> None:
        self.readers: WeakSet[Reader] = WeakSet()
        """Those who keep `arrays`, and are told when it is replaced."""
        self.release()

    def release(self) -> None:
        """Drop every list, so that whoever still holds this cache finds it empty."""
        self.columns: dict[Hashable, Array] = {}
        self._start, self._size = np.empty(0, np.int64), np.empty(0, np.int64)
        self._version, self._born = np.empty(0, np.int64), np.empty(0)
        self._end = 0
        self._held: list[Ints] = []
        """The rows that have a list, so that making room costs nothing for those that do not."""
        self._tolerated = 0.0
        self._publish()

    @property
    def bytes(self) -> int:
        return self._index_bytes + sum(column.nbytes for column in self.columns.values())

    @property
    def _index_bytes(self) -> int:
        return sum(by_row.nbytes for by_row in self.arrays[:4])

    def bytes_with(self, computed: Sequence[Computed], needed: Ints) -> int:
        """At most what it takes with the `computed` lists, once it keeps only those `needed`."""
        pairs = int(self._size[needed].sum()) + _count_pairs(computed)
        return self._index_bytes + pairs * _pair_bytes(computed[0][2])

    def missing(self, rows: Ints, size: int, version: int, max_age: float) -> Ints:
        """Those of `rows` whose list is neither of this version nor younger than `max_age`."""
        if size > len(self._start):
            self._start, self._size = grown(self._start, size), grown(self._size, size)
            self._version = grown(self._version, size, -1)
            self._born = grown(self._born, size, -np.inf)
            self._publish()
        self._tolerated = max(self._tolerated, max_age)
        return rows[~self._usable(rows, version, max_age)]

    def due(self, version: int, max_age: float) -> Ints:
        """The rows whose lists are about to expire, or have just done so."""
        ages = (time.monotonic() - self._born) / max_age
        return np.flatnonzero((ages > 0.8) & (ages < 1.5) & (self._version != version))

    def store(self, computed: Sequence[Computed], version: int, needed: Ints, limit: int) -> None:
        """Add lists. To stay near `limit` bytes, any but the `needed` ones may go."""
        for rows, _, _ in computed:
            self._size[rows] = 0
        extra = _count_pairs(computed)
        if not self.columns or self._end + extra > len(self.columns["ids"]):
            self._repack(computed[0][2], extra, version, needed, limit)
        now = time.monotonic()
        for rows, offsets, columns in computed:
            if len(new := rows[self._version[rows] < 0]):
                self._held.append(new)
            self._start[rows], self._size[rows] = self._end + offsets[:-1], np.diff(offsets)
            self._version[rows], self._born[rows] = version, now
            for key, column in columns.items():
                self.columns[key][self._end : self._end + len(column)] = column
            self._end += int(offsets[-1])

    def locate(self, rows: Ints) -> tuple[Ints, Ints]:
        """The offsets of these rows' lists, and their positions in `columns`."""
        return ranges(self._start[rows], self._size[rows])

    def _usable(self, rows: Ints, version: int, max_age: float) -> Array:
        usable: Array = self._version[rows] == version
        if max_age:
            usable |= self._born[rows] >= time.monotonic() - max_age
        return usable

    def _repack(
        self, like: dict[Hashable, Array], extra: int, version: int, needed: Ints, limit: int
    ) -> None:
        most = (limit - self._index_bytes) // _pair_bytes(like)
        held = np.unique(np.concatenate([needed[:0], *self._held]))
        keep = self._usable(held, version, self._tolerated)
        if self._size[held[keep]].sum() + extra > 0.8 * most:
            keep[:] = False
        keep |= np.isin(held, needed)
        gone, held = held[~keep], held[keep]
        self._size[gone], self._version[gone], self._born[gone] = 0, -1, -np.inf
        offsets, positions = self.locate(held)
        self._start[held], self._end, self._held = offsets[:-1], len(positions), [held]
        size = self._end + extra
        spare = min(1 << 17, len(self._start) ** 2)  # there are no more pairs than that
        capacity = max(size, min(most, 2 * size + spare))
        for key, column in like.items():
            packed = np.empty((capacity, *column.shape[1:]), column.dtype)
            if key in self.columns:
                packed[: self._end] = self.columns[key][positions]
            self.columns[key] = packed
        self._publish()

    def _publish(self) -> None:
        ids = self.columns.get("ids", np.empty(0, np.int32))
        similarity = self.columns.get("similarity", np.empty(0))
        self.arrays = NeighborLists(
            self._start, self._size, self._version, self._born, ids, similarity
        )
        for reader in self.readers:
            reader.release_arrays()


def _count_pairs(computed: Sequence[Computed]) -> int:
    return sum(int(offsets[-1]) for _, offsets, _ in computed)


def _pair_bytes(columns: dict[Hashable, Array]) -> int:
    return sum(int(np.prod(column.shape[1:])) * column.itemsize for column in columns.values())
