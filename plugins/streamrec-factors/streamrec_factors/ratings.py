"""The ratings as the models learn from them: in standard units, and in the order of their ids."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Data, Floats, Ints, Profile, Scale, Totals, rated_by_id, slots_of

Singles = NDArray[np.float32]

LARGEST_EXPONENT = 200
WIDEST_RANGE = 10
"""The most standard units between the lowest and the highest rating, which keeps steps stable."""


class Slots(NamedTuple):
    """A model's own numbering of some users or items."""

    numbers: Ints
    """The core's number for each slot."""
    of: Ints
    """The slot for each of the core's numbers, or -1."""

    @classmethod
    def holding(cls, numbers: Ints, among: Totals) -> "Slots":
        return cls(numbers, slots_of(numbers, len(among)))

    @classmethod
    def rated(cls, totals: Totals) -> "Slots":
        return cls.holding(rated_by_id(totals), totals)


class Units(NamedTuple):
    """Turns ratings into values of mean 0 and deviation 1, so that options suit any scale."""

    scale: Scale
    mean: float
    deviation: float

    @classmethod
    def of(cls, ratings: Floats, scale: Scale) -> "Units":
        values = cls(scale, 0.0, 1.0).values(ratings)
        deviation = max(values.std(), np.ptp(values) / WIDEST_RANGE) or 1.0
        return cls(scale, float(values.mean()), float(deviation))

    def values(self, ratings: Floats) -> Floats:
        # Unclipped, one stray 500 among stars would be most of the variance.
        ratings = self.scale.clip(ratings)
        values = np.log1p(np.maximum(ratings, 0.0)) if self.scale.counts else ratings
        return (values - self.mean) / self.deviation

    def ratings(self, values: Floats) -> Floats:
        ratings = self.mean + self.deviation * values
        return np.expm1(np.minimum(ratings, LARGEST_EXPONENT)) if self.scale.counts else ratings


class History(NamedTuple):
    """A profile in a model's terms: item slots and standard values."""

    user: int
    items: Ints
    values: Floats
    times: Floats


class Coding(NamedTuple):
    """What a fit keeps to translate profiles and answers."""

    items: Slots
    units: Units

    def history(self, profile: Profile) -> History:
        slots = self.items.of[profile.items]
        known = slots >= 0
        values = self.units.values(profile.ratings[known])
        return History(profile.user, slots[known], values, profile.times[known])


class Matrix:
    """Every rating, by user slot and then by item slot. Row u is `offsets[u]:offsets[u + 1]`."""

    BYTES_PER_RATING = 100

    def __init__(self, data: Data) -> None:
        self.user_slots, item_slots = Slots.rated(data.users), Slots.rated(data.items)
        self.shape = len(self.user_slots.numbers), len(item_slots.numbers)
        self.user_counts = data.users.count[self.user_slots.numbers]
        self.item_counts = data.items.count[item_slots.numbers]

        table = data.by_user(self.user_slots.numbers)
        self.offsets = table.offsets.astype(np.int64)
        self.users = np.arange(self.shape[0]).repeat(np.diff(self.offsets))
        items = item_slots.of[table.numbers]
        order = np.argsort(self.users * self.shape[1] + items)
        self.items, self.times, ratings = items[order], table.times[order], table.ratings[order]

        self.coding = Coding(item_slots, Units.of(ratings, data.scale))
        self.values = self.coding.units.values(ratings)

    def user_means(self) -> Floats:
        return np.bincount(self.users, self.values) / self.user_counts

    def item_means(self, shrink: float) -> Floats:
        return np.bincount(self.items, self.values) / (self.item_counts + shrink)
