"""Each user's ratings as an order, which all three models learn from.

Items go by their slot, which is their position in the order of ids.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Data,
    Floats,
    Interactions,
    Ints,
    Mask,
    Model,
    Profile,
    rated_by_id,
    require_memory,
    slots_of,
)

BYTES_PER_RATING = 120

Source = Literal["rating", "time"]


class PreferenceModel(Model):
    """A model of orders of preference."""

    gives = "score"

    order: Source = Field(
        default="rating", description="What is preferred: the higher rating, or the earlier time."
    )


class Orders(NamedTuple):
    """Order k is the entries `offsets[k]:offsets[k + 1]`, oldest first."""

    offsets: Ints
    items: Ints
    levels: Ints
    """How many distinct keys of this order are lower. Equal ones are unordered."""
    owners: Ints
    item_offsets: Ints
    entries: Ints
    """Item i's entries are `entries[item_offsets[i]:item_offsets[i + 1]]`, rising."""

    @classmethod
    def of(cls, owners: Ints, items: Ints, keys: Floats | Ints, slots: int) -> "Orders":
        """`owners` rise from 0 and skip no number."""
        offsets, by_key = _offsets(np.bincount(owners)), np.lexsort((keys, owners))
        distinct = _starts(keys[by_key]).cumsum()
        levels = np.empty(len(keys), np.int32)
        levels[by_key] = distinct - distinct[offsets[owners]]
        item_offsets = _offsets(np.bincount(items, minlength=slots))
        entries = np.argsort(items, kind="stable")
        return cls(
            offsets, items.astype(np.int32), levels, owners.astype(np.int32), item_offsets, entries
        )

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def slots(self) -> int:
        return len(self.item_offsets) - 1

    def only(self, wanted: Mask) -> "Orders":
        kept, renumbered = wanted[self.owners], wanted.cumsum() - 1
        owners = renumbered[self.owners[kept]]
        return Orders.of(owners, self.items[kept], self.levels[kept], self.slots)

    def level_bounds(self) -> tuple[Ints, Ints]:
        """For each entry, how many of its order are on a lower level, and on a higher one."""
        cells = self.offsets[self.owners] + self.levels
        before = _offsets(np.bincount(cells, minlength=len(cells)))
        lower = before[cells] - self.offsets[self.owners]
        return lower, self.offsets[self.owners + 1] - before[cells + 1]


class Numbering(NamedTuple):
    """Between the core's numbers, which depend on what arrived first, and ours."""

    slot_of: Ints
    item_in: Ints
    order_of: Ints
    """Each user's order, or -1."""

    def own_order(self, profile: Profile) -> int:
        return int(self.order_of[profile.user]) if profile.user >= 0 else -1

    def latest(self, profile: Profile, source: Source, length: int) -> tuple[Ints, Ints]:
        """The slots and levels of the user's latest ratings, as `read` would give them."""
        slots = self.slot_of[profile.items]
        at = np.lexsort((slots, profile.times))[-length:]
        keys = _keys(profile.ratings, profile.times, source)[at]
        return slots[at].astype(np.int32), np.unique(keys).searchsorted(keys).astype(np.int32)

    def latest_path(self, profile: Profile, length: int) -> tuple[Ints, Ints]:
        """The slots and levels of the end of the user's path, as `read_paths` would give them."""
        _, slots, times = _path_entries(profile.interactions, self.slot_of)
        return slots[-length:], np.unique(times[-length:], return_inverse=True)[1]


def read(
    data: Data, model: Model, source: Source, length: int | None = None
) -> tuple[Orders, Numbering]:
    """Each user's latest ratings. Levels rise with preference."""
    require_memory(data, model, BYTES_PER_RATING * data.size)
    users = rated_by_id(data.users)
    table, slot_of = data.by_user(users), np.array(data.items.rank)
    owners, slots = np.arange(len(users)).repeat(np.diff(table.offsets)), slot_of[table.numbers]
    moments = (_starts(table.times) | _starts(owners)).cumsum()
    at = np.argsort(moments * len(slot_of) + slots, kind="stable")
    if length:
        at = at[table.offsets[owners + 1] - np.arange(len(at)) <= length]
    keys = _keys(table.ratings, table.times, source)[at]
    orders = Orders.of(owners[at], slots[at], keys, len(slot_of))
    return orders, Numbering(slot_of, np.argsort(slot_of), slots_of(users, len(data.users)))


def read_paths(data: Data, model: Model) -> tuple[Orders, Numbering]:
    """All that each user did, with repeats. Levels rise with time."""
    require_memory(data, model, BYTES_PER_RATING * data.size)
    users, slot_of = rated_by_id(data.users), np.array(data.items.rank)
    interactions = data.interactions(users)
    require_memory(data, model, BYTES_PER_RATING * len(interactions.items))
    orders = Orders.of(*_path_entries(interactions, slot_of), len(slot_of))
    return orders, Numbering(slot_of, np.argsort(slot_of), slots_of(users, len(data.users)))


def _path_entries(interactions: Interactions, slot_of: Ints) -> tuple[Ints, Ints, Floats]:
    """Owners, slots and times. Several events with one item at one time make one entry."""
    sizes, times = np.diff(interactions.offsets), interactions.times
    owners, slots = np.arange(len(sizes)).repeat(sizes), slot_of[interactions.items]
    moments = (_starts(times) | _starts(owners)).cumsum()
    _, at = np.unique(moments * len(slot_of) + slots, return_index=True)
    return owners[at], slots[at], times[at]


def _keys(ratings: Floats, times: Floats, source: Source) -> Floats:
    return ratings if source == "rating" else -times


def _starts(values: Floats | Ints) -> Mask:
    """True where a run of equal values begins."""
    starts = np.ones(len(values), np.bool_)
    starts[1:] = values[1:] != values[:-1]
    return starts


def _offsets(sizes: Ints) -> Ints:
    return np.append(0, sizes.cumsum())
