"""Similarities. x and y are a co-rater's ratings of the two items, and n counts the co-raters."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from streamrec.builtin.liking import liking
from streamrec.builtin.models import DAY, Growth
from streamrec.plugin import (
    COUNT,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_Y,
    SUM_YY,
    Declared,
    Feature,
    Floats,
    Observed,
    Pairs,
    Quotient,
    Scale,
    Similarity,
    Statistic,
    Totals,
    Usage,
    centered,
    centered_squared,
    denoised,
    one,
    ratio,
)

# As SUM_X and its kin, on ratings less their user's mean.
CENTERED_X = Statistic(centered, one)
CENTERED_Y = CENTERED_X.transposed
CENTERED_XX = Statistic(centered_squared, one)
CENTERED_YY = CENTERED_XX.transposed
CENTERED_XY = Statistic(centered, centered)
LASTING = 0.04
"""What never fades of an entry, so that old items, and slow logs, keep their neighbours."""


def _cosine(xy: Floats, xx: Floats, yy: Floats) -> Floats:
    return np.clip(ratio(xy, np.sqrt(xx * yy)), -1.0, 1.0)


def _about(products: Floats, x: Floats, y: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """Σ (x − a)(y − b), from Σxy, Σx and Σy."""
    return denoised(products - b * x - a * y + n * a * b, products)


class Cosine(Similarity):
    """The cosine of the angle between two vectors of ratings.

    Σxy / √(Σx² · Σy²). The squares run over all ratings, or over those of the co-raters.
    """

    name = "cosine"

    over: Literal["all", "co-raters"] = Field(
        default="all", description="Whose ratings make up the norms."
    )

    def declare(self, scale: Scale) -> tuple[Declared, ...]:
        return (SUM_XY,) if self.over == "all" else (SUM_XY, SUM_XX, SUM_YY)

    def score(self, pairs: Pairs) -> Floats:
        if quotient := self.quotient(pairs.scale):
            return np.clip(quotient.of(pairs), -1.0, 1.0)
        return _cosine(pairs[SUM_XY], pairs[SUM_XX], pairs[SUM_YY])

    def quotient(self, scale: Scale) -> Quotient | None:
        return Quotient(SUM_XY, SUM_XX) if self.over == "all" else None


class Pearson(Similarity):
    """The correlation of the co-raters' ratings.

    Σ(x − a)(y − b) / √(Σ(x − a)² · Σ(y − b)²), summed over the co-raters. a and b are the
    co-raters' means, or the means of all ratings of each item.
    """

    name = "pearson"
    statistics = (COUNT, SUM_X, SUM_Y, SUM_XX, SUM_YY, SUM_XY)

    min_support: int = Field(default=2, ge=1, description="The fewest co-raters that count.")
    center: Literal["co-raters", "overall"] = Field(
        default="co-raters",
        description="Whose means to subtract. `overall` is Resnick's formula, and is not shrunk "
        "unless `shrink` is given.",
    )

    @model_validator(mode="before")
    @classmethod
    def _overall_is_unshrunk(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {"shrink": 0.0, **options} if options.get("center") == "overall" else options

    def score(self, pairs: Pairs) -> Floats:
        n, x, y = pairs[COUNT], pairs[SUM_X], pairs[SUM_Y]
        a, b = (pairs.left.mean, pairs.right.mean) if self.center == "overall" else (x / n, y / n)
        return _cosine(
            _about(pairs[SUM_XY], x, y, n, a, b),
            _about(pairs[SUM_XX], x, x, n, a, a),
            _about(pairs[SUM_YY], y, y, n, b, b),
        )


class AdjustedCosine(Similarity):
    """The cosine of the co-raters' ratings, each less its user's mean."""

    name = "adjusted-cosine"
    statistics = (CENTERED_XY, CENTERED_XX, CENTERED_YY)

    def score(self, pairs: Pairs) -> Floats:
        return _cosine(pairs[CENTERED_XY], pairs[CENTERED_XX], pairs[CENTERED_YY])


class ResidualCosine(Similarity):
    """The cosine of whole vectors of ratings, centred on user and then on item means.

    With d a rating less its user's mean, and e that less its item's mean d:
    Σ e_i·e_j / √(Σe_i² · Σe_j²), the squares over all ratings.
    """

    name = "residual-cosine"
    statistics = (COUNT, CENTERED_X, CENTERED_Y, CENTERED_XY)

    shrink: float = Field(default=50.0, ge=0, description="Multiply by n / (n + shrink).")

    def score(self, pairs: Pairs) -> Floats:
        (a, left_norm), (b, right_norm) = self._spread(pairs.left), self._spread(pairs.right)
        x, y = pairs[CENTERED_X], pairs[CENTERED_Y]
        return _cosine(_about(pairs[CENTERED_XY], x, y, pairs[COUNT], a, b), left_norm, right_norm)

    def _spread(self, item: Totals) -> tuple[Floats, Floats]:
        total, squares = item[CENTERED_X], item[CENTERED_XX]
        mean = total / item.count
        return mean, denoised(squares - total * mean, squares)


class Jaccard(Similarity):
    """Those who rated both items, as a share of those who rated either."""

    name = "jaccard"
    statistics = (COUNT,)

    def score(self, pairs: Pairs) -> Floats:
        return pairs[COUNT] / (pairs.left.count + pairs.right.count - pairs[COUNT])


class Nearby(Similarity):
    """How often users rate the two items at about the same point in their history.

    Σ l_i·l_j·(1 + steps)^−decay / (√(Σl_i² · Σl_j²) + damping), over the users who rated both
    within `window` steps; the squares run over all ratings. l is 1 for a like. For behaviour it is
    the root of its strength as a multiple of the median strength.

    With a `half_life`, on a log of mostly behaviour, each l in the first sum is multiplied by
    √(0.04 + 2^(−age / half_life)). So what goes together now counts most. Age is measured from the
    next multiple of the half-life after `Scale.day`.
    """

    name = "nearby"

    shrink: float = Field(default=0.0, ge=0, description="Multiply by n / (n + shrink).")
    window: int = Field(default=20, ge=0, le=1000, description="The most steps that count.")
    decay: float = Field(default=0.5, ge=0, le=2, description="How fast steps lose weight.")
    others: float = Field(
        default=0.5, ge=0.01, le=1, description="What a rating weighs that is not a like."
    )
    damping: float = Field(default=20.0, ge=0, description="Added to the norm.")
    half_life: int = Field(
        default=0, ge=0, le=100_000, description="In days, for behaviour. With 0 nothing fades."
    )

    def objection(self, usage: Usage) -> str | None:
        return "steps in a history exist only between items" if usage.by == "user" else None

    def calibrated(self) -> bool:
        return True  # its damping makes weak evidence small, which lets the blend take over

    def declare(self, scale: Scale) -> tuple[Statistic]:
        return (self.quotient(scale).products,)

    def score(self, pairs: Pairs) -> Floats:
        return self.quotient(pairs.scale).of(pairs)

    def quotient(self, scale: Scale) -> Quotient:
        likes = liking(scale, self.others, power=0.5)
        faded = likes
        if (days := self.half_life) and scale.implicit:
            # A new feature is summed afresh, so its end moves only once in a half-life.
            end = (scale.day // days + 1) * days * DAY
            faded = _Faded(likes, Growth(end, days * DAY, end))
        closeness = _closeness(faded, self.window, self.decay)
        # Scaling the damping equals dividing each l² by the median, and keeps the sums valid.
        return Quotient(closeness, Statistic(likes, likes), self.damping * scale.strength)


@dataclass(frozen=True)
class _Faded:
    feature: Feature
    growth: Growth

    def __call__(self, observed: Observed) -> Floats:
        return self.feature(observed) * np.sqrt(LASTING + self.growth(observed))


@lru_cache
def _closeness(feature: Feature, window: int, decay: float) -> Statistic:
    steps = np.abs(np.arange(-window, window + 1))
    return Statistic(feature, feature, tuple((1.0 + steps) ** -decay))
