"""Similarities from the distance between two items' ratings, or from their ranks.

x and y are a co-rater's ratings of the two items, and n counts the co-raters.
"""

from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from streamrec.plugin import (
    CO_RATINGS,
    COUNT,
    SUM_XX,
    SUM_XY,
    SUM_YY,
    Floats,
    Pairs,
    Similarity,
    denoised,
)

EXACT_MATCH = 1e9
"""What 1 / 0 counts as: so much that exact matches share all the weight."""


def _squared_distance(pairs: Pairs) -> Floats:
    """Σ (x − y)²."""
    squares = pairs[SUM_XX] + pairs[SUM_YY]
    return np.maximum(denoised(squares - 2 * pairs[SUM_XY], squares), 0.0)


class MeanSquaredDifference(Similarity):
    """How little the co-raters' two ratings differ: 1 / (1 + Σ(x − y)² / n)."""

    name = "msd"
    statistics = (COUNT, SUM_XX, SUM_YY, SUM_XY)

    def score(self, pairs: Pairs) -> Floats:
        return 1 / (1 + _squared_distance(pairs) / pairs[COUNT])


class InverseDistance(Similarity):
    """1 / d², d being the distance between the co-raters' ratings.

    d² is Σ(x − y)² / n. `shrink=0` asks for the textbook value, whose d² is Σ(x − y)², unless
    `distance` is given. A few co-raters match exactly by chance, and no shrinking tames 1 / 0,
    hence the high `min_support`.
    """

    name = "inverse-distance"
    statistics = (COUNT, SUM_XX, SUM_YY, SUM_XY)

    min_support: int = Field(default=10, ge=1, description="The fewest co-raters that count.")
    distance: Literal["mean", "euclidean"] = Field(
        default="mean",
        description="`mean` divides d² by the co-raters, so that having more does not count "
        "against a pair. `euclidean` is the default under `shrink=0`.",
    )

    @model_validator(mode="wrap")
    @classmethod
    def _unshrunk_is_euclidean(cls, options: dict[str, Any], validate: Any) -> Any:
        similarity = validate(options)
        return similarity if similarity.shrink else validate({"distance": "euclidean", **options})

    def score(self, pairs: Pairs) -> Floats:
        squared = _squared_distance(pairs)
        if self.distance == "mean":
            squared = squared / pairs[COUNT]
        return EXACT_MATCH / np.maximum(squared * EXACT_MATCH, 1.0)


class Spearman(Similarity):
    """The correlation of the ranks of the co-raters' ratings. Ties share their mean rank."""

    name = "spearman"
    statistics = (CO_RATINGS,)

    min_support: int = Field(default=2, ge=1, description="The fewest co-raters that count.")

    def score(self, pairs: Pairs) -> Floats:
        from streamrec_metrics.kernels import rank_correlations

        levels = np.array(pairs.scale.levels, np.float64)
        correlations: Floats = rank_correlations(*pairs[CO_RATINGS], levels)
        return correlations
