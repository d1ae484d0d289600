"""The ratings as the models learn from them: in standard units, and in the order of their ids."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import (
    Data,
    Floats,
    Ints,
    Profile,
    Scale,
    Totals,
    TrainingMatrix,
    exp_counts,
    log_counts,
    slots_of,
)

Floats32 = NDArray[np.float32]
Side = tuple[Floats32, Floats32, Floats32]
"""Users' or items' biases, factors and penalties."""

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


class Standardizer(NamedTuple):
    """Turns ratings into values of mean 0 and deviation 1, so that options suit any scale."""

    scale: Scale
    mean: float
    deviation: float

    @classmethod
    def of(cls, ratings: Floats, scale: Scale) -> "Standardizer":
        values = cls(scale, 0.0, 1.0).values(ratings)
        deviation = max(values.std(), np.ptp(values) / WIDEST_RANGE) or 1.0
        return cls(scale, float(values.mean()), float(deviation))

    def values(self, ratings: Floats) -> Floats:
        # Unclipped, one outlier of 500 among stars would be most of the variance.
        values = log_counts(self.scale.clip(ratings), self.scale)
        return (values - self.mean) / self.deviation

    def ratings(self, values: Floats) -> Floats:
        ratings = self.mean + self.deviation * values
        if self.scale.counts:
            ratings = np.minimum(ratings, LARGEST_EXPONENT)
        return exp_counts(ratings, self.scale)


class History(NamedTuple):
    """A profile in a model's terms: item slots and standard values."""

    user: int
    items: Ints
    values: Floats
    times: Floats


class Encoding(NamedTuple):
    """What a fit keeps to translate profiles and answers."""

    items: Slots
    scaler: Standardizer

    def history(self, profile: Profile) -> History:
        slots = self.items.of[profile.items]
        known = slots >= 0
        values = self.scaler.values(profile.ratings[known])
        return History(profile.user, slots[known], values, profile.times[known])


class StandardizedMatrix:
    """The training matrix, standardised. `users` and `items` are each rating's slots."""

    BYTES_PER_RATING = 100

    def __init__(self, data: Data) -> None:
        matrix = TrainingMatrix.of(data)
        self.shape, self.offsets, self.csr = matrix.shape, matrix.offsets, matrix.csr
        self.users, self.items, self.times = matrix.rows, matrix.columns, matrix.times
        self.user_counts = data.users.count[matrix.users]
        self.item_counts = data.items.count[matrix.items]
        self.user_slots = Slots(matrix.users, matrix.row_of)
        item_slots = Slots(matrix.items, matrix.column_of)
        self.encoding = Encoding(item_slots, Standardizer.of(matrix.ratings, data.scale))
        self.values = self.encoding.scaler.values(matrix.ratings)

    def user_means(self) -> Floats:
        return np.bincount(self.users, self.values) / self.user_counts

    def item_means(self, shrink: float) -> Floats:
        return np.bincount(self.items, self.values) / (self.item_counts + shrink)
