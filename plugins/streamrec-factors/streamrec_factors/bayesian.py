"""Bayesian matrix factorisation: its options, the draws that it keeps, and a user's fold-in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Profile, Row, one_blas_thread
from streamrec_factors.base import RatingFit, RatingModel
from streamrec_factors.explain import base_cause, factor_rows, in_ratings, rating_causes
from streamrec_factors.ratings import Floats32, History, StandardizedMatrix

LARGE_FROM = 300_000
FACTORS = 15, 31
"""The defaults for small and for large data. With the bias, these fill whole vector registers."""
SWEEPS = 160, 100
"""Likewise. On few ratings, factors take longer to emerge."""
WARM_UP = 5
"""For so many sweeps the priors stay as they start, or they would shrink the factors to nothing."""
BURN_IN = 0.2


class Draws(NamedTuple):
    """What a fold-in needs of the posterior. The first axis of each array is the draw."""

    vectors: Floats32
    """Each item's bias and factors."""
    weights: Floats32
    """What each item multiplies the precision of its ratings by."""
    implicit: Floats32
    """What having rated an item adds to a user's prior mean."""
    centers: Floats32
    precisions: Floats32
    noises: Floats32
    """The precision of a rating."""


class BayesianFactorization(RatingModel):
    """Matrix factorisation by Gibbs sampling, which also learns from who rated what.

    r(u, i) ≈ μ + b(u) + b(i) + p(u)·q(i), averaged over draws from the posterior.
    """

    name = "bayesian-mf"
    size_option = "draws"

    factors: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description=f"Latent factors; else {FACTORS[0]}, or {FACTORS[1]} on large data.",
    )
    sweeps: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description=f"Rounds of the sampler; else {SWEEPS[0]}, or {SWEEPS[1]} on large data.",
    )
    draws: int = Field(
        default=40, ge=1, le=1000, description="How many sweeps to keep; a query folds into each."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the sampler.")

    def memory(self, users: int, items: int, ratings: int) -> int:
        return 4 * self._width(ratings) * (2 * self.draws * items + 8 * (users + items))

    def learn(self, matrix: StandardizedMatrix, data: Data) -> "Posterior":
        from streamrec_factors.gibbs import draw_precision, sides_of

        random, size = np.random.default_rng(self.seed), len(matrix.values)
        users, items = sides_of(matrix, self._width(size), random)
        sweeps = self.sweeps or SWEEPS[size >= LARGE_FROM]
        spaced = np.linspace(sweeps - 1, BURN_IN * (sweeps - 1), self.draws)
        kept = {sweep: k for k, sweep in enumerate(np.unique(spaced.round().astype(int)).tolist())}
        noise = np.float32(1)

        def state() -> tuple[Any, ...]:
            """The fields of `Draws`, as they are now."""
            prior = users.implicit, users.center, users.precision
            return items.vectors, items.weights, *prior, noise

        draws = Draws._make(np.empty((len(kept), *each.shape), np.float32) for each in state())
        with one_blas_thread():
            for sweep in data.rounds(sweeps):
                items.draw(users, noise, sweep >= WARM_UP)
                error = users.draw(items, noise, sweep >= WARM_UP)
                noise = draw_precision(random, error, size)
                if sweep in kept:
                    for column, value in zip(draws, state(), strict=True):
                        column[kept[sweep]] = value
        return Posterior(matrix.encoding, draws)

    def _width(self, ratings: int) -> int:
        return 1 + (self.factors or FACTORS[ratings >= LARGE_FROM])


@dataclass(frozen=True)
class Posterior(RatingFit):
    """Keeps no user. Given a draw, a user's expected vector is one small linear system."""

    draws: Draws

    def estimate(self, history: History, items: Ints) -> Floats:
        from streamrec_factors.gibbs_kernels import mean_products

        return mean_products(self.draws.vectors, self._fold_in(history)[0], items)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        history, slot = self.encoding.history(profile), self.encoding.items.of[item]
        if slot < 0 or not len(history.items):
            return
        scaler, parts = self.encoding.scaler, self._parts(history, slot)
        total = float(self.estimate(history, np.array([slot]))[0])
        yield base_cause(scaler, total - parts.sum(), "how users who rate the same items rate it")
        weights = in_ratings(scaler, parts, total)
        yield from rating_causes(profile, self.encoding.items, weights, labels)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        factors = self.draws.vectors[:, :, 1:].mean(axis=0, dtype=np.float64)
        return factor_rows(factors, self.encoding.items, labels, item)

    def _parts(self, history: History, slot: int) -> Floats:
        """What each rating adds to an item's value. Given the precisions, the fold-in is linear."""
        draws, noises = self.draws, self._fold_in(history)[1]
        rated, target = draws.vectors[:, history.items], draws.vectors[:, slot].copy()
        residuals = history.values - rated[:, :, 0]
        rated[:, :, 0] = target[:, 0] = 1
        weighted = rated * (noises[:, None] * draws.weights[:, history.items])[:, :, None]
        matrices = weighted.mT @ rated + draws.precisions[:, None] * np.eye(target.shape[1])
        shares = (weighted @ np.linalg.solve(matrices, target[:, :, None]))[:, :, 0]
        parts: Floats = (shares * residuals).mean(axis=0)
        return parts

    def _fold_in(self, history: History) -> tuple[Floats32, Floats32]:
        from streamrec_factors.gibbs import USER_WEIGHT_COUNT
        from streamrec_factors.gibbs_kernels import fold_in

        # In the order of slots, since sums in single precision would show any other order.
        order = np.argsort(history.items)
        items, values = history.items[order].astype(np.int32), history.values[order]
        return fold_in(tuple(self.draws), items, values.astype(np.float32), USER_WEIGHT_COUNT)
