"""The `regression` and `slope-one` combiners, which fit a line to each pair's co-ratings.

As in the core's sums, x is a co-rater's rating of the target and y that of the neighbour.
n counts the co-raters, and r is the neighbour's rating that the target is predicted from. The
similarity only decides which neighbours are asked.
"""

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    COUNT,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_Y,
    SUM_YY,
    Combiner,
    Floats,
    Neighbors,
    Scale,
    denoised,
    ratio,
)

STAR_RANGE = 4.0


class Regression(Combiner):
    """Regression experts: one least-squares line a neighbour, weighted by its inverse error.

    Σ (f(r) / MSE) / Σ (1 / MSE), with f(r) = mean(x) + cov(x, y) / var(y) · (r − mean(y)). The
    slope is 0 where y does not vary. It abstains where no neighbour has enough co-raters.
    """

    name = "regression"
    statistics = (COUNT, SUM_X, SUM_Y, SUM_XX, SUM_YY, SUM_XY)

    k: int = Field(default=30, ge=1, le=2**31, description="How many of the best experts to use.")
    min_support: int = Field(default=10, ge=1, description="The fewest co-raters of an expert.")
    floor: float = Field(
        default=0.05,
        ge=1e-6,
        le=1e6,
        description="The lowest MSE on 1 to 5 stars; it follows the square of the scale's range.",
    )

    def combine(self, neighbors: Neighbors) -> Floats:
        n, x, y = neighbors[COUNT], neighbors[SUM_X], neighbors[SUM_Y]
        xx = _about_means(neighbors[SUM_XX], x, x, n)
        yy = _about_means(neighbors[SUM_YY], y, y, n)
        xy = _about_means(neighbors[SUM_XY], x, y, n)
        slope = np.where(yy > 0, ratio(xy, yy), 0.0)
        predictions = x / n + slope * (neighbors.rating - y / n)

        squared_errors = denoised(xx - slope * xy, xx) / _star(neighbors.scale) ** 2
        errors = np.maximum(squared_errors / n, self.floor)
        # Rounded, so that equally good experts tie however their sums came about.
        scores = np.where(n >= self.min_support, -errors.round(9), np.nan)
        weights = neighbors.top(scores, self.k) / errors
        return ratio(neighbors.sum(weights * predictions), neighbors.sum(weights))


class SlopeOne(Combiner):
    """Slope One: each neighbour's rating, shifted by the pair's mean difference.

    Σ w · (r + mean(x − y)) / Σ w, with w = n, or 1 if not weighted.
    """

    name = "slope-one"
    statistics = (COUNT, SUM_X, SUM_Y)

    weighted: bool = Field(default=True, description="Weigh each neighbour by its co-raters.")

    def combine(self, neighbors: Neighbors) -> Floats:
        n = neighbors[COUNT]
        predictions = neighbors.rating + (neighbors[SUM_X] - neighbors[SUM_Y]) / n
        weights = n if self.weighted else np.ones(len(n))
        return ratio(neighbors.sum(weights * predictions), neighbors.sum(weights))


def _star(scale: Scale) -> float:
    """The step that one star is on 1 to 5. The range of counts says nothing of their precision."""
    return 1.0 if scale.counts else (scale.high - scale.low) / STAR_RANGE or 1.0


def _about_means(products: Floats, x: Floats, y: Floats, n: Floats) -> Floats:
    """Σ (x − mean(x))(y − mean(y)), from Σxy, Σx and Σy."""
    return denoised(products - x * y / n, products)
