"""Similarities for top-n lists. None is shrunk by default, so each gives its published value.

i is the left item, which the user has, and j the right one. n counts their co-raters, n_i all the
raters of i, and d_u all the ratings of a user.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    CO_RATINGS,
    COUNT,
    SUM_XX,
    SUM_XY,
    Declared,
    Floats,
    Observed,
    Pairs,
    Scale,
    Similarity,
    Statistic,
    denoised,
    one,
    ratio,
)


class Unshrunk(Similarity):
    shrink: float = Field(default=0.0, ge=0, description="Multiply by n / (n + shrink).")


class LogLikelihood(Unshrunk):
    """How unlikely it is by chance that two items share so many raters.

    Dunning's G² = 2 Σ k · ln(k / expected k), over the four counts k of users who rated both items,
    only i, only j, or neither.
    """

    name = "log-likelihood"
    statistics = (COUNT,)

    bounded: bool = Field(default=True, description="Give 1 − 1 / (1 + G²), or else G² itself.")
    signed: bool = Field(
        default=False, description="Make it negative for fewer co-raters than chance would give."
    )

    def score(self, pairs: Pairs) -> Floats:
        both, left, right, users = pairs[COUNT], pairs.left.count, pairs.right.count, pairs.n_users
        # Each count differs from its expected value by this much, over `users`. It is exact.
        excess = both * users - left * right
        g = 2 * (
            _term(both, excess, left * right)
            + _term(left - both, -excess, left * (users - right))
            + _term(right - both, -excess, (users - left) * right)
            + _term(users - left - right + both, excess, (users - left) * (users - right))
        )
        g = np.maximum(g, 0.0)
        value = g / (1 + g) if self.bounded else g
        return np.copysign(value, excess) if self.signed else value


def _term(count: Floats, excess: Floats, expected: Floats) -> Floats:
    return np.where(count > 0, count * np.log1p(excess / expected), 0.0)


class AsymmetricCosine(Unshrunk):
    """A cosine that weighs the two items' norms differently.

    (Σxy / ((Σx²)^alpha · (Σy²)^(1 − alpha)))^locality, the squares over all ratings.
    """

    name = "asymmetric-cosine"
    statistics = (SUM_XY,)

    alpha: float = Field(
        default=0.75,
        ge=0,
        le=1,
        description="0.5 is the cosine. Higher favours popular items, and 1 is P(j | i) on likes.",
    )
    locality: float = Field(
        default=1.0, gt=0, le=10, description="A power above 1 lets the nearest count for more."
    )

    def score(self, pairs: Pairs) -> Floats:
        norms = pairs.left[SUM_XX] ** self.alpha * pairs.right[SUM_XX] ** (1 - self.alpha)
        cosines = ratio(pairs[SUM_XY], norms)
        return np.copysign(np.abs(cosines) ** self.locality, cosines)


@dataclass(frozen=True)
class Step:
    """The chance of a walk from a user to one of their items, to a power."""

    power: float

    def __call__(self, observed: Observed) -> Floats:
        return observed.count**-self.power


class Rp3Beta(Unshrunk):
    """The chance that a random walk from i reaches j through a user, damped for a popular j.

    Σ (1 / (n_i · d_u))^alpha / n_j^beta, over the co-raters u.
    """

    name = "rp3beta"

    alpha: float = Field(default=1.0, ge=0, le=2, description="The power of each step's chance.")
    beta: float = Field(
        default=0.3, ge=0, le=1, description="How much to damp popular items; 0 is P3alpha."
    )

    def declare(self, scale: Scale) -> tuple[Statistic]:
        return (Statistic(Step(self.alpha), one),)

    def score(self, pairs: Pairs) -> Floats:
        (walks,) = self.declare(pairs.scale)
        return pairs[walks] * pairs.left.count**-self.alpha * pairs.right.count**-self.beta


def frequency(observed: Observed) -> Floats:
    return np.maximum(observed.rating, 0.0)


def log_count(observed: Observed) -> Floats:
    return np.log1p(observed.count)


LENGTH = Statistic(frequency, one)
LOGS, SQUARED_LOGS = Statistic(log_count, one), Statistic(log_count, log_count)


class Bm25(Unshrunk):
    """The product of two items' BM25 vectors, with users as the terms.

    Σ w(u, i) · w(u, j), with w = idf(u) · r · (k1 + 1) / (r + k1 · (1 − b + b · length / mean
    length)). An item's length is the sum of its ratings, and idf(u) = ln(items / (1 + d_u)).
    """

    name = "bm25"

    k1: float = Field(default=1.2, gt=0, le=1e6, description="How slowly a rating saturates.")
    b: float = Field(default=0.75, ge=0, le=1, description="How much to damp long items.")
    feedback: Literal["ratings", "binary"] = Field(
        default="ratings", description="`binary` counts every rating as a 1, and is much faster."
    )

    def declare(self, scale: Scale) -> tuple[Declared, ...]:
        # A weight depends on its rating and its item's length at once, which no sum can hold.
        return (CO_RATINGS,) if self.feedback == "ratings" else (COUNT, LOGS, SQUARED_LOGS)

    def score(self, pairs: Pairs) -> Floats:
        length = LENGTH if self.feedback == "ratings" else COUNT
        if not (mean := pairs.mean_total(length)):
            return np.full(len(pairs), np.nan)
        left, right = (
            self.k1 * (1 - self.b + self.b * side[length] / mean)
            for side in (pairs.left, pairs.right)
        )
        if self.feedback == "binary":
            sums = _squared_idfs(pairs) / ((1 + left) * (1 + right))
        else:
            from streamrec_metrics.kernels import bm25_sums

            counts = pairs.co_rater_counts
            idfs = np.log(pairs.n_items / np.arange(1.0, counts.max() + 2))
            sums = bm25_sums(*pairs[CO_RATINGS], counts, idfs**2, left, right)
        return (self.k1 + 1) ** 2 * sums


def _squared_idfs(pairs: Pairs) -> Floats:
    """Σ (ln items − ln(1 + d_u))², multiplied out because a feature cannot see the items."""
    log_items = np.log(pairs.n_items)
    positive = pairs[COUNT] * log_items**2 + pairs[SQUARED_LOGS]
    return denoised(positive - 2 * log_items * pairs[LOGS], positive)
