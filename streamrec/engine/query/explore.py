"""The option `explore`: which places of a list it takes, and which items get them.

Both come from hashes of ids, so a user's list is repeatable and equals a fresh build's.
"""

from collections.abc import Callable
from hashlib import blake2b

import numpy as np

from streamrec.engine.store import Store
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers
from streamrec.jit.types import Array
from streamrec.plugin import Ints

FEW_USERS = 5
_PARTS = 10**6


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def explored_places(share: float, seed: str) -> Callable[[int], bool]:
    """Says whether a place is explored. They are evenly spaced, from a start that `seed` picks."""
    step = round(share * _PARTS)
    start = _hash(seed) % _PARTS if step else 0
    return lambda place: (start + place * step) % _PARTS < step


class LittleKnown:
    """The items with fewer than `FEW_USERS` users, and fewer than half of the average item's."""

    def __init__(self, store: Store) -> None:
        self._store, self._version = store, -1
        self._hashes: Array = np.empty(0, np.uint64)
        """Of every item's id."""

    def in_turn(self, seed: str, n: int) -> Ints:
        """The first n in an order of this seed's own.

        It is rendezvous hashing: each item is first for equally many seeds, and one that comes or
        goes moves no other.
        """
        if self._version != self._store.ratings.version:
            self._find()
        draws = (self._own_hashes ^ np.uint64(_hash(seed))) * np.uint64(0x9E3779B97F4A7C15)
        values, offsets = (draws >> np.uint64(11)).astype(np.float64), np.array([0, len(draws)])
        ranks = self._store.ratings.items.vocabulary.ranks
        return self._items[topk.best(values, offsets, n, self._items, ranks)[1]]

    def _find(self) -> None:
        ratings = self._store.ratings
        counts, names = ratings.items.counts, ratings.items.vocabulary.names
        if new := names[len(self._hashes) :]:
            self._hashes = np.append(self._hashes, np.fromiter(map(_hash, new), np.uint64))
        limit = min(FEW_USERS, ratings.size / np.count_nonzero(counts) / 2)
        self._items = as_numbers(np.flatnonzero(self._store.data.shown & (counts < limit)))
        self._own_hashes, self._version = self._hashes[self._items], ratings.version
