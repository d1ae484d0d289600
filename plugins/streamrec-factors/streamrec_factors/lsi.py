"""Latent semantic indexing: a truncated SVD of the filled and centred ratings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Data,
    Fit,
    Floats,
    Ints,
    Labels,
    Profile,
    Row,
    one_blas_thread,
    ratio,
)
from streamrec_factors.base import RatingFit, RatingModel, products
from streamrec_factors.explain import base_cause, descending, factor_rows, in_ratings, rating_causes
from streamrec_factors.ratings import History, Slots, StandardizedMatrix

NEGLIGIBLE = 1e-6
"""A singular value, length or cosine below this, in standard units, is rounding error."""


class Lsi(RatingModel):
    """A truncated SVD of the ratings, with gaps filled by item means and users centred.

    r(a, j) ≈ m(a) + (x·V·Vᵀ)[j], x being the user's filled and centred row.
    """

    name = "lsi"
    size_option = "rank"

    rank: int = Field(default=14, ge=1, le=1000, description="The most singular values to keep.")
    shrink: float = Field(
        default=10.0, ge=0, description="Ratings at the overall mean, added to each item's mean."
    )
    neighbors: int = Field(
        default=0,
        ge=0,
        le=1_000_000,
        description="Above 0, predict from this many of an item's raters, the nearest in U·√S.",
    )
    damping: float = Field(
        default=1.0, ge=0, description="With `neighbors`, added to the sum of their weights."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the solver's start.")

    def memory(self, users: int, items: int, ratings: int) -> int:
        return 40 * (users + items) * (min(self.rank, users, items) + 5)

    def learn(self, matrix: StandardizedMatrix, data: Data) -> Fit:
        means = matrix.item_means(self.shrink)
        rows = filled(matrix, means)
        with one_blas_thread():
            singular_values, basis = truncated_svd(rows, self.rank, self.seed)
        space = LatentSpace(means, singular_values, basis, means @ basis, basis.sum(axis=0))
        if not self.neighbors or not len(singular_values):
            return Reconstruction(matrix.encoding, space)
        deviations = matrix.values - matrix.user_means()[matrix.users]
        fit = Neighborhood(
            matrix.encoding,
            space,
            matrix.user_slots,
            space.directions(rows @ basis),
            (matrix.offsets, matrix.items.astype(np.int32), deviations),
            self.neighbors,
            self.damping,
        )
        # Compile the query's kernel now, rather than while a query holds the engine.
        fit.estimate(History(-1, matrix.items[:1], matrix.values[:1], means[:1]), matrix.items[:1])
        return fit


def filled(matrix: StandardizedMatrix, means: Floats) -> Any:
    """The filled and centred ratings as an operator: a sparse matrix plus one of rank 2.

    A[u, i] = (r(u, i) − m(i) where rated, else 0) + m(i) − m(u)
    """
    from scipy.sparse.linalg import LinearOperator

    users, items = matrix.shape
    rated = matrix.csr(matrix.values - means[matrix.items])
    left = np.column_stack([np.ones(users), -matrix.user_means()])
    right = np.column_stack([means, np.ones(items)])

    def times(x: Floats) -> Any:
        return rated @ x + left @ (right.T @ x)

    def transposed_times(x: Floats) -> Any:
        return rated.T @ x + right @ (left.T @ x)

    return LinearOperator(
        matrix.shape, times, transposed_times, times, np.float64, transposed_times
    )


def truncated_svd(operator: Any, rank: int, seed: int) -> tuple[Floats, Floats]:
    """S and V for up to `rank` of the largest singular values, leaving out those that are 0."""
    from scipy.sparse.linalg import svds

    users, items = operator.shape
    if min(users, items) <= rank:
        # The solver needs more rows and columns than that. A matrix so thin is no larger than
        # its factors.
        whole = operator @ np.eye(items) if items < users else (operator.T @ np.eye(users)).T
        _, singular_values, axes = np.linalg.svd(whole, full_matrices=False)
    else:
        start = np.random.default_rng(seed).standard_normal(min(users, items))
        if np.linalg.norm((operator if items <= users else operator.T) @ start) < NEGLIGIBLE:
            return np.empty(0), np.empty((items, 0))
        _, singular_values, axes = svds(
            operator, rank, tol=1e-5, v0=start, return_singular_vectors="vh"
        )
    kept = descending(singular_values)[
        : np.sum(singular_values > NEGLIGIBLE * max(1.0, singular_values.max()))
    ]
    return singular_values[kept], np.ascontiguousarray(axes[kept].T)


@dataclass(frozen=True)
class LatentSpace:
    means: Floats
    """Each item's."""
    singular_values: Floats
    """S."""
    basis: Floats
    """V, a row an item."""
    projected_means: Floats
    projected_ones: Floats

    def project(self, history: History) -> Floats:
        """x·V, which is U·S for the user's row x. Only the rated items take any work."""
        rated = self.residuals(history) @ self.basis[history.items]
        projected: Floats = rated + self.projected_means
        return projected - float(history.values.mean()) * self.projected_ones

    def residuals(self, history: History) -> Floats:
        return history.values - self.means[history.items]

    def directions(self, projected: Floats) -> Floats:
        """U·√S at length 1; NaN for a user at the origin."""
        points = projected / np.sqrt(self.singular_values)
        lengths = np.linalg.norm(points, axis=-1, keepdims=True)
        return ratio(points, np.where(lengths > NEGLIGIBLE, lengths, 0.0))


@dataclass(frozen=True)
class LatentSpaceFit(RatingFit):
    space: LatentSpace

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        vectors = self.space.basis * self.space.singular_values
        return factor_rows(vectors, self.encoding.items, labels, item)


@dataclass(frozen=True)
class Reconstruction(LatentSpaceFit):
    def estimate(self, history: History, items: Ints) -> Floats:
        deviations = products(self.space.basis, items, self.space.project(history))
        return float(history.values.mean()) + deviations

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        history, slot = self.encoding.history(profile), self.encoding.items.of[item]
        if slot >= 0 and len(history.items):
            basis = self.space.basis
            parts = self.space.residuals(history) * (basis[history.items] @ basis[slot])
            total = self.estimate(history, np.array([slot]))[0]
            weights = in_ratings(self.encoding.scaler, parts, total)
            text = "the item's and the user's usual ratings"
            yield base_cause(self.encoding.scaler, total - parts.sum(), text)
            yield from rating_causes(profile, self.encoding.items, weights, labels)


@dataclass(frozen=True)
class Neighborhood(LatentSpaceFit):
    """m(a) + Σ w·(r(u, j) − m(u)) / (Σ w + damping), over j's raters with the highest cosine w."""

    users: Slots
    directions: Floats
    rows: tuple[Ints, Ints, Floats]
    """Offsets, items and deviations from the user's mean."""
    neighbors: int
    damping: float

    def estimate(self, history: History, items: Ints) -> Floats:
        from streamrec_factors.kernels import nearest_raters

        cosines = self.directions @ self.space.directions(self.space.project(history))
        if history.user >= 0 and (own := self.users.of[history.user]) >= 0:
            cosines[own] = 0.0
        alike = np.flatnonzero(cosines > NEGLIGIBLE)
        # Rounded, so that equal cosines tie and go by id.
        nearest = alike[descending(cosines[alike].round(9))]
        quotas = np.zeros(len(self.space.means), np.int32)
        quotas[items] = self.neighbors
        sums, weights = nearest_raters(nearest, cosines, self.rows, quotas)
        deviations = ratio(sums, np.where(weights > 0, weights + self.damping, 0.0))
        return float(history.values.mean()) + deviations[items]
