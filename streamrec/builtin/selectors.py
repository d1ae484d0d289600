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


class Threshold(Selector):
    """The candidates whose similarity is at least `min`."""

    name = "threshold"

    min: float = Field(default=0.1, description="The lowest similarity to keep.")

    def select(self, candidates: Candidates) -> Mask:
        return candidates.similarity >= self.min


class All(Selector):
    """Every candidate."""

    name = "all"

    def select(self, candidates: Candidates) -> Mask:
        return np.ones(len(candidates), np.bool_)
