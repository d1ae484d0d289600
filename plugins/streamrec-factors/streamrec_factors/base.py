"""The rating models' base classes, which check memory and standardise the ratings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamrec.plugin import (
    Data,
    Fit,
    Floats,
    Ints,
    ItemScores,
    Model,
    Profile,
    one_blas_thread,
    require_memory,
)
from streamrec_factors.ratings import Encoding, History, StandardizedMatrix


class RatingModel(Model):
    """A model that learns from the standardised ratings."""

    size_option: ClassVar[str | None] = None
    """The option that `memory` grows with."""

    def fit(self, data: Data) -> Fit:
        users, items = (int(np.count_nonzero(side.count)) for side in (data.users, data.items))
        least, more = (
            StandardizedMatrix.BYTES_PER_RATING * data.size,
            self.memory(users, items, data.size),
        )
        remedy = f"lower its option `{self.size_option}`" if self.size_option else ""
        require_memory(data, self, least, more, remedy)
        matrix = StandardizedMatrix(data)
        if not np.ptp(matrix.values):
            # Equal ratings, such as bare likes, would tie every item; the fallback ranks better.
            return ItemScores(np.full(len(data.items), np.nan))
        return self.learn(matrix, data)

    @abstractmethod
    def memory(self, users: int, items: int, ratings: int) -> int:
        """The bytes that `learn` needs besides the matrix."""

    @abstractmethod
    def learn(self, matrix: StandardizedMatrix, data: Data) -> Fit: ...


@dataclass(frozen=True)
class RatingFit(ABC):
    encoding: Encoding

    needs_history: ClassVar[bool] = True

    def score(self, profile: Profile, items: Ints) -> Floats:
        history, slots = self.encoding.history(profile), self.encoding.items.of[items]
        ratings, known = np.full(len(items), np.nan), slots >= 0
        if len(history.items) or not self.needs_history:
            with one_blas_thread():
                ratings[known] = self.encoding.scaler.ratings(self.estimate(history, slots[known]))
        return ratings

    @abstractmethod
    def estimate(self, history: History, items: Ints) -> Floats:
        """The standard value of each item slot, for the user whose history this is."""


def products(rows: Floats, chosen: Ints, vector: Floats) -> Floats:
    """`rows[chosen] @ vector`. Copying many rows takes longer than multiplying them all."""
    return (rows @ vector)[chosen] if 4 * len(chosen) > len(rows) else rows[chosen] @ vector
