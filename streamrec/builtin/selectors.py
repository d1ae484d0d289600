"""Selectors."""

import numpy as np
from pydantic import Field

from streamrec.plugin import Candidates, Mask, Selector


class TopK(Selector):
    """The k most similar candidates."""

    name = "top-k"

    k: int = Field(default=30, ge=1, le=2**31, description="How many to keep.")

    def select(self, candidates: Candidates) -> Mask:
        return candidates.top(candidates.similarity, self.k)

    def among(self) -> int:
        return self.k


class Threshold(Selector):
    """The candidates whose similarity is at least `min`."""

    name = "threshold"

    min: float = Field(default=0.1, description="The lowest similarity to keep.")

    def select(self, candidates: Candidates) -> Mask:
        return candidates.similarity >= self.min


class Budget(Selector):
    """Fewer candidates where they are strong: the best n · total / Σs of n, rounded up.

    Long lists of strong neighbours all hold the same popular items, which then win every sum.
    """

    name = "budget"

    total: float = Field(default=5.0, gt=0, description="Lists that add up to more are cut.")

    def select(self, candidates: Candidates) -> Mask:
        sums = np.maximum(candidates.sum(candidates.similarity), self.total)
        # The margin keeps the order of summing from tipping a whole number over.
        k = np.ceil(candidates.sizes * self.total / sums * (1 - 1e-12))
        return candidates.top(candidates.similarity, k.astype(np.int64))


class All(Selector):
    """Every candidate."""

    name = "all"

    def select(self, candidates: Candidates) -> Mask:
        return np.ones(len(candidates), np.bool_)
