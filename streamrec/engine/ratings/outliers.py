"""The ratings that lie far outside the inferred scale, for `Ratings`.

The matrix holds each at the nearer end of the scale, so none can swamp a mean or a fit. What the
user really gave is kept here, for their history, for dumps, and in case the scale comes to hold it.
"""

import heapq
from collections.abc import Iterable

import numpy as np

from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask

TOLERANCE = 1e-3
"""The ends of a scale are rounded to four digits, and what lies beyond by so little is within."""


def beyond(values: Floats, low: float, high: float) -> Mask:
    return (values > high + TOLERANCE * abs(high)) | (values < low - TOLERANCE * abs(low))


def farthest(outliers: Iterable[tuple[str, str, float]], n: int) -> list[tuple[str, str, float]]:
    """Of these users, items and ratings, the n whose ratings are the farthest from 0."""
    return heapq.nsmallest(n, outliers, key=lambda outlier: (-abs(outlier[2]), outlier))


class Outliers:
    """A table from user and item to the rating as it was given."""

    def __init__(self) -> None:
        self._keys, self.values = np.empty(0, np.int64), np.empty(0)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def users(self) -> Ints:
        return self._keys >> 32

    @property
    def items(self) -> Ints:
        return self._keys & 0xFFFFFFFF

    def add(self, users: Ints, items: Ints, values: Floats) -> None:
        keys = np.concatenate((self._keys, pair_keys(users, items)))
        order = np.argsort(keys, kind="stable")
        self._keys, self.values = keys[order], np.concatenate((self.values, values))[order]

    def discard(self, users: Ints, items: Ints) -> None:
        stays = ~np.isin(self._keys, pair_keys(users, items))
        self._keys, self.values = self._keys[stays], self.values[stays]

    def as_given(self, users: Array, items: Ints, values: Floats, stated: Mask) -> Floats:
        """`values`, with the outliers among the `stated` ones as they were given."""
        if not len(self):
            return values
        keys = pair_keys(users, items)
        places = self._keys.searchsorted(keys).clip(max=len(self) - 1)
        return np.where(stated & (self._keys[places] == keys), self.values[places], values)


def pair_keys(users: Array, items: Ints) -> Ints:
    """One number for each pair."""
    return users.astype(np.int64) << 32 | items
