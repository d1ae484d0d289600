"""Quantises ratings for horting: whole steps above the scale's bottom, so shifts are whole."""

from dataclasses import dataclass

import numpy as np

from streamrec.plugin import Floats, Scale, exp_counts, log_counts
from streamrec_graphs.csr import Codes

FINEST = 20


@dataclass(frozen=True)
class Grid:
    scale: Scale
    steps: int

    @classmethod
    def of(cls, scale: Scale) -> "Grid":
        """The coarsest grid that holds every level of the scale, or else the finest."""
        shares = cls(scale, 1)._steps(np.array(scale.levels))
        for steps in range(1, FINEST if scale.levels else 0):
            if np.allclose(shares * steps, np.round(shares * steps), rtol=0, atol=1e-6):
                return cls(scale, steps)
        return cls(scale, FINEST)

    def codes(self, ratings: Floats) -> Codes:
        return np.round(self._steps(ratings)).astype(np.int8)

    def ratings(self, codes: Floats) -> Floats:
        above = codes * self._height(self.scale.high) / self.steps
        ratings: Floats = self.scale.low + exp_counts(above, self.scale)
        return ratings

    def _steps(self, ratings: Floats) -> Floats:
        return self._height(self.scale.clip(ratings)) / self._height(self.scale.high) * self.steps

    def _height(self, ratings: Floats | float) -> Floats:
        """Counts differ by factors, so their steps are logarithmic."""
        return log_counts(np.asarray(ratings) - self.scale.low, self.scale)
