"""The Gibbs sampler of `bayesian-mf`. It imports the kernels, so it is imported on first use.

Users and items are treated alike. With N(u) the items that u rated, and f a bias or a factor:

    vector(u, f) ~ Normal(center(f) + Σ implicit(j, f) / √|N(u)| over j in N(u), 1 / precision(f))

A rating's precision is the overall one times a weight of its user and one of its item, so erratic
raters count for less. Every precision and weight has a gamma prior and is sampled too, so there is
no penalty to tune.
"""

from typing import Any

import numpy as np

from streamrec_factors.gibbs_kernels import Rows, draw_implicit, draw_vectors
from streamrec_factors.ratings import Floats32, StandardizedMatrix

FIRST_VARIANCE, FIRST_IMPLICIT_PRECISION = 0.32, 50.0
"""The sampler starts with this prior variance of a whole vector, shared among its factors."""
PRIOR_COUNT, PRIOR_SQUARES = 1.0, 0.2
"""Each precision's prior counts as so many values, whose squares add up to so much."""
USER_WEIGHT_COUNT, ITEM_WEIGHT_COUNT = 20.0, 80.0
"""A weight's prior counts as so many ratings of the usual error."""


class Side:
    """The state of all users, or of all items. `partner_rows` are the other side's ratings."""

    def __init__(
        self,
        rows: Rows,
        partner_rows: Rows,
        width: int,
        weight_count: float,
        random: np.random.Generator,
    ) -> None:
        self._rows, self._partner_rows, self._random = rows, partner_rows, random
        counts = np.diff(rows[0])
        self._weight_count, self._weight_shapes = weight_count, (weight_count + counts) / 2
        self.weights = np.ones(len(counts), np.float32)
        self._norms = (counts**-0.5).astype(np.float32)
        self.vectors = np.float32(0.1) * self._normals(len(counts), width)
        self.implicit = np.zeros((len(partner_rows[0]) - 1, width), np.float32)
        self.center = np.zeros(width, np.float32)
        self.precision = np.full(width, width / FIRST_VARIANCE, np.float32)
        self._implicit_precision = np.full(width, FIRST_IMPLICIT_PRECISION, np.float32)
        self._means = np.zeros_like(self.vectors)

    def draw(self, others: "Side", noise: np.float32, tune: bool) -> float:
        """Draw the vectors and then their prior. Returns the ratings' weighted squared error."""
        normals = self._normals(*self.vectors.shape)
        partners, noises = (others.vectors, others.weights), noise * self.weights
        self.vectors, errors = draw_vectors(
            self._rows, partners, noises, self._means, self.precision, normals
        )
        scales = 2 / (self._weight_count + noise * errors)
        self.weights = self._random.gamma(self._weight_shapes, scales).astype(np.float32)
        residuals, size = self.vectors - self._means, len(self.vectors)
        # The center's own prior is a normal around 0, which weighs as one more owner.
        center = (residuals.sum(axis=0) + size * self.center) / (size + 1)
        center += self._normals(len(center)) / np.sqrt((size + 1) * self.precision)
        residuals -= center - self.center
        self.center = center
        precisions = self.precision, self._implicit_precision
        normals = self._normals(*self.implicit.shape)
        draw_implicit(
            self._partner_rows, self._norms, residuals, self.implicit, precisions, normals
        )
        self._means = self.vectors - residuals
        if tune:
            self.precision = draw_precision(self._random, _squares(residuals), size)
            self._implicit_precision = draw_precision(
                self._random, _squares(self.implicit), len(self.implicit)
            )
        return float(errors @ self.weights)

    def _normals(self, *shape: int) -> Floats32:
        return self._random.standard_normal(shape, np.float32)


def sides_of(
    matrix: StandardizedMatrix, width: int, random: np.random.Generator
) -> tuple[Side, Side]:
    table = matrix.csr(matrix.values.astype(np.float32))
    by_user, by_item = (
        (each.indptr.astype(np.int64), each.indices.astype(np.int32), each.data)
        for each in (table, table.tocsc())
    )
    users = Side(by_user, by_item, width, USER_WEIGHT_COUNT, random)
    return users, Side(by_item, by_user, width, ITEM_WEIGHT_COUNT, random)


def draw_precision(random: np.random.Generator, squares: Any, count: int) -> Any:
    """Given `count` values of mean 0 with these sums of squares."""
    return np.float32(random.gamma((PRIOR_COUNT + count) / 2, 2 / (PRIOR_SQUARES + squares)))


def _squares(values: Floats32) -> Floats32:
    squares: Floats32 = np.einsum("nf,nf->f", values, values)
    return squares
