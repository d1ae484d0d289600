"""Translates ids to the dense numbers that kernels use, and back. Each `Profiles` has one."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import count, islice, repeat
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from streamrec.events import Ids
from streamrec.jit.arrays import as_numbers
from streamrec.plugin import Ints


class Vocabulary:
    """Numbers ids in order of first sight, and never renumbers."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers = defaultdict[str, int](count().__next__)
        """Indexing adds a name, and `get` does not."""
        self._objects = np.empty(0, object)
        self._sorted = np.empty(0, np.int32)
        self._ranks = np.empty(0, np.int32)
        self._ranking = Lock()

    def __len__(self) -> int:
        return len(self.names)

    def number(self, name: str) -> int:
        """The id's number, or -1. Looking never adds."""
        return self._numbers.get(name, -1)

    def find(self, ids: Ids) -> Ints:
        numbers = map(self._numbers.get, ids.names, repeat(-1))
        return np.fromiter(numbers, np.int32, len(ids.names)).take(ids.codes)

    def add(self, ids: Ids) -> Ints:
        known, names = len(self.names), ids.names
        numbers = np.fromiter(map(self._numbers.__getitem__, names), np.int32, len(names))
        self.names += list(islice(reversed(self._numbers), len(self._numbers) - known))[::-1]
        if known == 0 and len(self.names) == len(names):
            return as_numbers(ids.codes)  # a first load, whose codes are the numbers
        return numbers.take(ids.codes)

    def names_of(self, numbers: Ints) -> list[str]:
        return [self.names[number] for number in numbers.tolist()]

    @property
    def objects(self) -> NDArray[np.object_]:
        """The names as an array, for translating many numbers at once."""
        if len(self._objects) < len(self.names):
            new = np.array(self.names[len(self._objects) :], object)
            self._objects = np.concatenate((self._objects, new))
        return self._objects

    @property
    def ranks(self) -> Ints:
        """Each id's place in text order. Ties break on this, as numbers depend on arrival."""
        with self._ranking:
            if len(self._ranks) < len(self.names):
                self._rank_new_names()
        return self._ranks

    def sorted_after(self, name: str) -> Ints:
        """The numbers of the ids that come after `name`, in text order."""
        _ = self.ranks
        return self._sorted[bisect_right(self._sorted.data, name, key=self.names.__getitem__) :]

    def _rank_new_names(self) -> None:
        known, size = len(self._ranks), len(self.names)
        name_of = self.names.__getitem__
        if size - known > known // 16:
            order = np.array(sorted(range(size), key=name_of), np.int32)
        else:
            new = sorted(range(known, size), key=name_of)
            old = self._sorted.data
            places = [bisect_left(old, name_of(number), key=name_of) for number in new]
            order = np.insert(self._sorted, places, new)
        ranks = np.empty(size, np.int32)
        ranks[order] = np.arange(size, dtype=np.int32)
        self._sorted, self._ranks = order, ranks
