"""What both models need: ratings as small codes in compressed rows, and the memory check."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Data, FitRefused, Ints, Model, Table

Codes = NDArray[np.int8]
BYTES_PER_RATING = 64


class Coded(NamedTuple):
    """Row k is `offsets[k]:offsets[k + 1]` of the other arrays."""

    offsets: Ints
    others: Ints
    codes: Codes

    @classmethod
    def of(cls, table: Table, slots: Ints, codes: Codes) -> "Coded":
        """The table with its numbers as slots, less those that have none."""
        others = slots[table.numbers]
        kept = np.flatnonzero(others >= 0)
        return cls(kept.searchsorted(table.offsets), others[kept], codes[kept])


def slots_of(numbers: Ints, size: int) -> Ints:
    """For each number below `size`, where it stands in `numbers`, or -1."""
    slots = np.full(size, -1, np.int32)
    slots[numbers] = np.arange(len(numbers))
    return slots


def rated_users(data: Data) -> Ints:
    """In the order of their ids, so that a fit does not depend on the order of arrival."""
    by_id = np.argsort(data.users.rank)
    return by_id[data.users.count[by_id] > 0]


def claim(data: Data, model: Model, size: int, remedy: str) -> None:
    """Refuse a fit that needs `size` bytes besides the ratings, if that is too much."""
    ratings = BYTES_PER_RATING * data.size
    if ratings + size > data.memory:
        raise FitRefused(
            f"{model.name} needs more than the {data.memory / 1e6:,.3f} MB that it may use;"
            f" {f'{remedy}, or ' if ratings < data.memory else ''}raise the setting `fit_memory`"
        )
