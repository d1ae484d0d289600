"""Mutual information, estimated from a pair's joint histogram of ratings.

    MI = Σ p(x, y) · log2(p(x, y) / (p(x) · p(y)))

Among n co-raters, independent ratings in a and b occupied bins show about
(a − 1)(b − 1) / (2n · ln 2) bits by chance. The correction subtracts that, and stops at 0.
"""

from functools import lru_cache

import numpy as np
from pydantic import BaseModel, Field

from streamrec.plugin import Floats, Histogram, Ints, Pairs, Scale

MAX_LEVELS = 11
"""Enough for half stars and for 0 to 10. A pair's histogram has the square of this in cells."""
CONTINUOUS_BINS = 5


class Estimator(BaseModel, defer_build=True):
    """The options, and the estimate, that all components here share."""

    min_support: int = Field(default=10, ge=1, description="The fewest co-raters that count.")
    correction: bool = Field(
        default=True, description="Subtract the information that a small sample shows by chance."
    )
    bins: int | None = Field(
        default=None,
        ge=2,
        le=32,
        description=f"The most bins. By default each of up to {MAX_LEVELS} rating levels has one, "
        f"and any other scale has {CONTINUOUS_BINS}.",
    )

    def histogram(self, scale: Scale) -> Histogram:
        return _histogram(scale, self.bins)

    def bits(self, pairs: Pairs, signed: bool = False) -> Floats:
        """Each pair's MI, and 0 below `min_support`."""
        from streamrec_information.kernels import information

        cells = pairs[self.histogram(pairs.scale)]
        return information(cells, float(self.min_support), self.correction, signed)


@lru_cache(maxsize=64)
def _histogram(scale: Scale, bins: int | None) -> Histogram:
    levels = np.array(scale.levels)
    if 0 < len(levels) <= (bins or MAX_LEVELS):
        return Histogram(tuple((levels[:-1] + levels[1:]) / 2))
    points = (bins or CONTINUOUS_BINS) + 1
    if scale.counts:
        # Counts crowd at the bottom, so bins widen. Rounding the top up to a power of two spares
        # the kept histograms a rebuild at each new record.
        bottom, top = np.log2(1 + max(scale.low, 0)), np.ceil(np.log2(1 + scale.high))
        edges = np.exp2(np.linspace(bottom, top, points)) - 1
    else:
        edges = np.linspace(scale.low, scale.high, points)
    return Histogram(tuple(np.unique(edges[1:-1])))


def share_of(sizes: Ints, share: float) -> Ints:
    """`share` of each size, rounded up; 0.28 of 25 is 7, though as floats it is a little more."""
    return np.ceil(share * sizes * (1 - 1e-12)).astype(np.int64)
