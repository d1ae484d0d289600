"""The transactions that rules are mined from: one basket for each user.

A basket's members are the number i for a liked item, and ~i, which is negative, for a disliked one.
"""

from typing import NamedTuple

import numpy as np

from streamrec.plugin import LIKE, Data, Ints, Mask, Profile, Scale, Table, slots_of


class Lists(NamedTuple):
    """List k is `members[offsets[k]:offsets[k + 1]]`."""

    offsets: Ints
    members: Ints

    def row(self, k: int) -> Ints:
        return self.members[self.offsets[k] : self.offsets[k + 1]]


def verdicts(scale: Scale, rated: Table | Profile, dislikes: bool) -> tuple[Mask, Mask]:
    """Which ratings are likes and, if those count, which are dislikes: the scale's bottom 30%."""
    is_low = scale.place(rated.ratings, rated.stated) <= 1 - LIKE + 1e-9 if dislikes else False
    likes = scale.likes(rated.ratings, rated.stated)
    return likes, ~likes & is_low


def liked(data: Data, table: Table) -> Lists:
    """The likes in each row of the table."""
    return _lists(table, table.numbers, data.scale.likes(table.ratings, table.stated))


def _lists(table: Table, members: Ints, wanted: Mask) -> Lists:
    kept = np.flatnonzero(wanted)
    return Lists(kept.searchsorted(table.offsets), members[kept].astype(np.int32))


class Baskets:
    """The members of at least `fewest` baskets have slots: the commonest first, and then by id.

    `numbers` holds each slot's member, and `slots` is indexed by members: dislikes from its end.
    """

    BYTES_PER_RATING = 64

    def __init__(self, data: Data, support: float, fewest: int, dislikes: bool) -> None:
        table, items = data.by_user(), len(data.items)
        is_liked, is_disliked = verdicts(data.scale, table, dislikes)
        members, counted = np.where(is_liked, table.numbers, ~table.numbers), is_liked | is_disliked
        baskets = _lists(table, members, counted)
        self.size = int(np.count_nonzero(np.diff(baskets.offsets)))
        self.fewest = max(fewest, count_for(support, self.size))
        counts = np.bincount(baskets.members + items, minlength=2 * items)
        ranks = np.append(data.items.rank[::-1] + items, data.items.rank)
        common = np.lexsort((ranks, -counts))[: np.sum(counts >= self.fewest)]
        self.numbers, self.counts = common - items, counts[common]
        self.slots = slots_of(self.numbers, 2 * items, np.int32)
        slots = self.slots[members]
        self.by_user = _lists(table, slots, counted & (slots >= 0))

        table = data.by_item(item_of(self.numbers))
        is_like_slot = (self.numbers >= 0).repeat(np.diff(table.offsets))
        wanted = np.where(is_like_slot, *verdicts(data.scale, table, dislikes))
        self.by_slot = _lists(table, table.numbers, wanted)


def item_of(members: Ints) -> Ints:
    return np.maximum(members, ~members)


def count_for(support: float, baskets: int) -> int:
    """The fewest baskets that make this share, although 0.07 · 100 lies just above 7."""
    return int(np.ceil(round(support * baskets, 7)))
