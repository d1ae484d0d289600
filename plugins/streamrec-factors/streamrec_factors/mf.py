"""Biased matrix factorisation: training by SGD, and the fold-in of a user at query time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from streamrec.plugin import Cause, Data, FitRefused, Floats, Ints, Labels, Profile, Row
from streamrec_factors.base import RatingFit, RatingModel, products
from streamrec_factors.explain import base_cause, factor_rows, in_ratings, rating_causes
from streamrec_factors.ratings import History, Side, StandardizedMatrix


class MatrixFactorization(RatingModel):
    """Biased matrix factorisation, learned by stochastic gradient descent.

    r(u, i) ≈ μ + b(u) + b(i) + p(u)·q(i), on the observed ratings only.
    """

    name = "mf"
    size_option = "factors"

    factors: int = Field(default=64, ge=1, le=2000, description="Latent factors.")
    epochs: int = Field(default=40, ge=1, le=10_000, description="Passes over the ratings.")
    rate: float = Field(
        default=0.02, gt=0, le=1, description="The first learning rate; it falls evenly to 0."
    )
    regularization: float = Field(
        default=0.04, ge=1e-6, le=10, description="The penalty on biases and factors, per rating."
    )
    damping: float = Field(
        default=3.0,
        ge=0,
        le=100,
        description="A further penalty per user and item, which steadies the rarely rated.",
    )
    spread: float = Field(
        default=0.02, gt=0, le=1, description="The deviation of the factors' random start."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the start and the order of the steps.")

    def memory(self, users: int, items: int, ratings: int) -> int:
        return (self.factors + 1) * (4 * users + 24 * items + 24 * self.factors)

    def learn(self, matrix: StandardizedMatrix, data: Data) -> "Factors":
        from streamrec_factors.kernels import sgd_epoch

        random = np.random.default_rng(self.seed)
        user_side = self._start(matrix.user_counts, random)
        item_side = self._start(matrix.item_counts, random)
        order = random.permutation(len(matrix.values))
        users, items = (slots.astype(np.int32)[order] for slots in (matrix.users, matrix.items))
        values = matrix.values.astype(np.float32)[order]
        for epoch in data.rounds(self.epochs):
            rate = np.float32(self.rate * (1 - epoch / self.epochs))
            sgd_epoch(users, items, values, user_side, item_side, rate)

        biases, factors, _ = item_side
        if not np.isfinite(factors).all():
            raise FitRefused(f"mf diverged at rate={self.rate:g}; lower its option `rate`")
        vectors = np.column_stack([np.ones(len(factors)), factors])
        return Factors(matrix.encoding, biases.astype(np.float64), vectors, self)

    def _start(self, counts: Floats, random: np.random.Generator) -> Side:
        factors = random.standard_normal((len(counts), self.factors), np.float32)
        factors *= self.spread
        penalties = (self.penalty(counts) / counts).astype(np.float32)
        return np.zeros(len(counts), np.float32), factors, penalties

    def penalty(self, counts: Floats | int) -> Floats:
        """The weight of b² + |p|² in the loss, for a user or item with so many ratings."""
        return np.multiply(self.regularization, counts) + self.damping


@dataclass(frozen=True)
class Factors(RatingFit):
    biases: Floats
    vectors: Floats
    """For each item a 1, which the user's bias multiplies, and then its factors."""
    model: MatrixFactorization

    def estimate(self, history: History, items: Ints) -> Floats:
        rated = self.vectors[history.items]
        user = self._solve(rated, self._residuals(history) @ rated)
        return self.biases[items] + products(self.vectors, items, user)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        history, slot = self.encoding.history(profile), self.encoding.items.of[item]
        if slot >= 0 and len(history.items):
            rated = self.vectors[history.items]
            parts = self._residuals(history) * (rated @ self._solve(rated, self.vectors[slot]))
            weights = in_ratings(self.encoding.scaler, parts, self.biases[slot] + parts.sum())
            yield base_cause(
                self.encoding.scaler, self.biases[slot], "how the item is usually rated"
            )
            yield from rating_causes(profile, self.encoding.items, weights, labels)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        return factor_rows(self.vectors[:, 1:], self.encoding.items, labels, item)

    def _residuals(self, history: History) -> Floats:
        return history.values - self.biases[history.items]

    def _solve(self, rated: Floats, target: Floats) -> Floats:
        """(QᵀQ + penalty·I)⁻¹ · target. The fold-in minimises the fit's own loss, Q frozen."""
        gram = rated.T @ rated
        gram.flat[:: len(gram) + 1] += self.model.penalty(len(rated))
        return np.linalg.solve(gram, target).astype(np.float64, copy=False)
