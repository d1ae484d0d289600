"""Combiners. s is a neighbour's similarity and r its rating."""

import numpy as np
from pydantic import Field

from streamrec.plugin import Combiner, Floats, Given, Neighbors, WeightedSum, denoised, ratio


class WeightedAverage(Combiner):
    """The neighbours' ratings, averaged by similarity: Σ s·r / Σ|s|."""

    name = "weighted-average"

    def combine(self, neighbors: Neighbors) -> Floats:
        return neighbors.sum(self.explain(neighbors))

    def explain(self, neighbors: Neighbors) -> Floats:
        return _averaged(neighbors, neighbors.rating)


class MeanCentered(Combiner):
    """The target's mean, plus the average of how far the neighbours lie from their own means."""

    name = "mean-centered"

    def combine(self, neighbors: Neighbors) -> Floats:
        return neighbors.subjects.mean + neighbors.sum(self.explain(neighbors))

    def explain(self, neighbors: Neighbors) -> Floats:
        return _averaged(neighbors, neighbors.rating - neighbors.right.mean)


class Baseline(Combiner):
    """The target's baseline, plus the average of how far the neighbours lie from theirs."""

    name = "baseline"

    damping: float = Field(default=0.1, ge=0, description="Added to the sum of the weights.")
    bias_damping: float = Field(default=5.0, ge=0, description="Added to each bias's count.")

    def combine(self, neighbors: Neighbors) -> Floats:
        expected = neighbors.data.baseline(neighbors.targets, self.bias_damping)
        return expected + neighbors.sum(self.explain(neighbors))

    def explain(self, neighbors: Neighbors) -> Floats:
        residuals = neighbors.rating - neighbors.data.baseline(neighbors.rated, self.bias_damping)
        return _averaged(neighbors, residuals, self.damping)


class Sum(WeightedSum):
    """A ranking score: the similarities to what the user liked, added up.

    Σ s · max(0, z − floor) · (1 + age)^−decay, z being the rating's place on the scale. It
    abstains where no rating lies above the floor.
    """

    name = "sum"

    floor: float = Field(
        default=0.3, ge=0, lt=1, description="Ratings up to this place on the scale weigh nothing."
    )
    decay: float = Field(default=0.0, ge=0, description="How fast older ratings lose weight.")

    def weigh(self, given: Given) -> Floats:
        return denoised(given.place - self.floor, given.place) * (1.0 + given.age) ** -self.decay


class RatingSum(WeightedSum):
    """A ranking score: each similarity times its rating, added up.

    Σ s·r, over the ratings above 0. This is the score of most papers on top-n recommendation.
    """

    name = "weighted-sum"

    def weigh(self, given: Given) -> Floats:
        return given.rating


def _averaged(neighbors: Neighbors, values: Floats, damping: float = 0.0) -> Floats:
    """Each term of Σ s·v / (Σ|s| + damping). A signed sum of weights could cancel."""
    weights = neighbors.sum(np.abs(neighbors.similarity))
    return (
        neighbors.similarity
        * values
        * ratio(np.ones(len(weights)), weights + damping)[neighbors.group]
    )
