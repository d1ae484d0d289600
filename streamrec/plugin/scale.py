"""The rating scale, and what "like" means on it."""

from dataclasses import dataclass

import numpy as np

from streamrec.jit.types import Floats, Mask
from streamrec.plugin.arrays import RELATIVE_TOLERANCE

LIKE = 0.7
"""A rating from this place on, the top 30% of the scale, is a like."""


@dataclass(frozen=True, slots=True)
class Scale:
    """The declared or inferred range of the ratings."""

    low: float
    high: float
    counts: bool = False
    """Whether the ratings are counts, such as plays. A count is never a dislike."""
    declared: bool = False
    levels: tuple[float, ...] = ()
    """The distinct ratings in use, rising; empty where there are too many to call them levels."""
    strength: float = 1.0
    """The median strength of all entries, rounded up to hundredths. A rating or like has 1."""
    weakest: float = 1.0
    """The lowest strength, likewise."""
    implicit: bool = False
    """Whether most entries are behaviour."""
    day: int = 0
    """If they are, `Data.shared_now` in whole days since 1970, for features that fade."""

    def place(self, ratings: Floats, stated: Mask | None = None) -> Floats:
        """Where ratings lie on the scale, from 0 to 1. What was not stated is at least a like."""
        if self.counts:
            size = np.log1p(np.clip(ratings, 0, self.high)) / np.log1p(self.high)
            places: Floats = LIKE + (1 - LIKE) * size
            return places
        bottom = self.bottom
        if bottom == self.high:
            return np.ones(len(ratings))
        places = (np.minimum(np.maximum(ratings, bottom), self.high) - bottom) / (
            self.high - bottom
        )
        return places if stated is None else np.where(stated, places, LIKE + (1 - LIKE) * places)

    def likes(self, ratings: Floats, stated: Mask | None = None) -> Mask:
        liked = ratings >= self.lowest_like
        return liked if stated is None else liked | ~stated

    @property
    def lowest_like(self) -> float:
        """The rating from which on a stated one is a like; −∞ where every one is."""
        if self.counts or self.bottom == self.high:
            return -np.inf
        return self.bottom + (LIKE - RELATIVE_TOLERANCE) * (self.high - self.bottom)

    @property
    def bottom(self) -> float:
        """The rating at place 0. Seeing only 4s and 5s so far does not make a 4 the worst."""
        return self.low if self.declared else min(self.low, 1.0)

    def clip(self, ratings: Floats) -> Floats:
        return np.minimum(np.maximum(ratings, self.low), self.high)
