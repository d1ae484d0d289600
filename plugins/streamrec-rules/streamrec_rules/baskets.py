"""The transactions that rules are mined from: one basket of liked items for each user."""

from typing import NamedTuple

import numpy as np

from streamrec.plugin import Data, Ints, Table, slots_of


class Lists(NamedTuple):
    """List k is `members[offsets[k]:offsets[k + 1]]`."""

    offsets: Ints
    members: Ints

    def row(self, k: int) -> Ints:
        return self.members[self.offsets[k] : self.offsets[k + 1]]


def liked(data: Data, table: Table, renamed: Ints | None = None) -> Lists:
    """The likes in each row of the table. `renamed` maps their numbers, to -1 for those to drop."""
    members = table.numbers if renamed is None else renamed[table.numbers]
    kept = np.flatnonzero(data.scale.likes(table.ratings, table.stated) & (members >= 0))
    return Lists(kept.searchsorted(table.offsets), members[kept].astype(np.int32))


class Baskets:
    """The items in at least `fewest` baskets have slots: the most liked first, and then by id."""

    BYTES_PER_RATING = 64

    def __init__(self, data: Data, support: float, fewest: int) -> None:
        table = data.by_user()
        likes = liked(data, table)
        self.size = int(np.count_nonzero(np.diff(likes.offsets)))
        self.fewest = max(fewest, count_for(support, self.size))
        counts = np.bincount(likes.members, minlength=len(data.items))
        self.numbers = np.lexsort((data.items.rank, -counts))[: np.sum(counts >= self.fewest)]
        self.counts = counts[self.numbers]
        self.slots = slots_of(self.numbers, len(data.items), np.int32)
        self.by_user = liked(data, table, self.slots)
        self.by_slot = liked(data, data.by_item(self.numbers))


def count_for(support: float, baskets: int) -> int:
    """The fewest baskets that make this share, although 0.07 · 100 lies just above 7."""
    return int(np.ceil(round(support * baskets, 7)))
