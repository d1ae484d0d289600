"""EASE: each item as a ridge regression on all the others, solved in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Data,
    FitRefused,
    Floats,
    Ints,
    Labels,
    Mask,
    Model,
    Observed,
    Profile,
    Row,
    Scale,
    Statistic,
    require_memory,
)
from streamrec_factors.explain import descending, rating_causes
from streamrec_factors.ratings import Floats32, Slots

BYTES_PER_PAIR = 12
"""The inverse in double precision, beside the weights in single."""
ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class BinaryFeedback:
    """The feature X: 1 for a like or, without a scale, for any rating."""

    scale: Scale | None

    def __call__(self, observed: Observed) -> Floats:
        if self.scale is None:
            return np.ones(len(observed.rating))
        return self.scale.likes(observed.rating, observed.stated).astype(np.float64)


class Ease(Model):
    """Ranks by item-to-item weights that best rebuild each user's likes from their other likes.

    P = (XᵀX + λ·I)⁻¹;  B[i, j] = −P[i, j] / P[j, j], and 0 for i = j;  score = x·B
    """

    name = "ease"
    gives = "score"

    regularization: float = Field(default=250.0, ge=1e-3, le=1e9, description="The penalty λ.")
    max_items: int = Field(
        default=5000,
        ge=0,
        description="The most items, the most liked first; 0 is as many as `fit_memory` allows.",
    )
    feedback: Literal["likes", "all"] = Field(
        default="likes", description="Which ratings count as a 1."
    )

    def fit(self, data: Data) -> "Weights":
        scale = data.scale if self.feedback == "likes" else None
        cooccurrence = Statistic(BinaryFeedback(scale), BinaryFeedback(scale))
        counts = data.items[cooccurrence]
        popular = np.lexsort((data.items.rank, -counts))[: np.count_nonzero(counts)]
        require_memory(data, self, BYTES_PER_PAIR * min(len(popular), 2) ** 2)
        room = isqrt(data.memory // BYTES_PER_PAIR)
        items = Slots.holding(popular[: min(room, self.max_items or room)], data.items)
        if not len(popular):
            return Weights(items, np.empty((0, 0), np.float32), scale)
        ridge = counts[items.numbers] + self.regularization
        return Weights(items, _weights(_inverse(_gram(data, cooccurrence, items), ridge)), scale)


def _gram(data: Data, cooccurrence: Statistic, items: Slots) -> Floats:
    """XᵀX without its diagonal."""
    size = len(items.numbers)
    gram = np.zeros((size, size))
    for block in data.rounds(-(-size // ROWS_AT_ONCE)):
        rows = items.numbers[block * ROWS_AT_ONCE :][:ROWS_AT_ONCE]
        for pairs in data.pairs([cooccurrence], rows):
            left, right = items.of[pairs.left.number], items.of[pairs.right.number]
            kept = right >= 0
            gram.ravel()[(left * size + right)[kept]] = pairs[cooccurrence][kept]
    return gram


def _inverse(gram: Floats, diagonal: Floats) -> Floats32:
    """One triangle of the inverse, with 0 in the other. It is worked out in place."""
    from scipy.linalg.lapack import dpotrf, dpotri

    np.fill_diagonal(gram, diagonal)
    # The transpose is the same matrix, in the order that LAPACK can overwrite.
    factor, failed = dpotrf(gram.T, overwrite_a=True)
    if failed:
        raise FitRefused("ease found no stable solution; raise its option `regularization`")
    inverse: Floats = dpotri(factor, overwrite_c=True)[0]
    return inverse.T.astype(np.float32)


def _weights(triangle: Floats32) -> Floats32:
    weights = triangle + triangle.T
    weights /= -triangle.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


@dataclass(frozen=True)
class Weights:
    items: Slots
    weights: Floats32
    """B: row i is what liking i adds to each item's score."""
    scale: Scale | None

    def score(self, profile: Profile, items: Ints) -> Floats:
        sources = self.items.of[profile.items[self._counts(profile)]]
        sources = np.sort(sources[sources >= 0])
        # The last element stays 0, and is where an item without a slot lands.
        totals = np.zeros(len(self.weights) + 1)
        for first in range(0, len(sources), ROWS_AT_ONCE):
            totals[:-1] += self.weights[sources[first : first + ROWS_AT_ONCE]].sum(axis=0)
        scores = totals[self.items.of[items]]
        return np.where(scores == 0, np.nan, scores)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if (target := self.items.of[item]) >= 0:
            sources = self.items.of[profile.items]
            parts = (self.weights[sources, target] * self._counts(profile))[sources >= 0]
            yield from rating_causes(profile, self.items, parts.astype(np.float64), labels)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """The strongest weight from each item, or all the positive ones from one."""
        sources = np.arange(len(self.weights))
        if not len(sources) or (item is not None and self.items.of[item] < 0):
            return
        if item is None:
            targets = self.weights.argmax(axis=1)
        else:
            sources, targets = np.full(len(sources), self.items.of[item]), sources
        weights = self.weights[sources, targets].astype(np.float64)
        for at in descending(weights)[: np.sum(weights > 0)]:
            source, target = self.items.numbers[[sources[at], targets[at]]]
            yield {"from": labels.item(source), "to": labels.item(target), "weight": weights[at]}

    def _counts(self, profile: Profile) -> Mask:
        if self.scale is None:
            return np.ones(len(profile.items), np.bool_)
        return self.scale.likes(profile.ratings, profile.stated)
