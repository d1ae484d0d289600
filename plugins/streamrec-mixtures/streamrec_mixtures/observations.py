"""The training data of a mixture: every rating, quantised to one of a few levels."""

from typing import NamedTuple, Self

import numpy as np

from streamrec.plugin import (
    Data,
    Floats,
    Ints,
    Mask,
    TrainingMatrix,
    log_counts,
)

MOST_LEVELS = 11


class Levels(NamedTuple):
    values: Floats
    """The mean rating of each level, rising."""
    edges: Floats

    @classmethod
    def of(cls, ratings: Floats) -> Self:
        """A level for each distinct rating or, where there are many, for each quantile."""
        centers = np.unique(ratings)
        if len(centers) > MOST_LEVELS:
            centers = np.unique(
                np.quantile(ratings, np.linspace(0, 1, MOST_LEVELS), method="lower")
            )
        edges = centers[:-1] + np.diff(centers) / 2
        levels = edges.searchsorted(ratings)
        return cls(np.bincount(levels, ratings) / np.maximum(np.bincount(levels), 1), edges)

    def find(self, ratings: Floats) -> Ints:
        return self.edges.searchsorted(ratings)


class Sample(NamedTuple):
    """Some ratings, one array element each."""

    users: Ints
    items: Ints
    levels: Ints

    def take(self, chosen: Mask) -> "Sample":
        return Sample(*(column[chosen] for column in self))


class Observations:
    """Every rating. Users and items are numbered by id, so the order of arrival cannot matter."""

    def __init__(self, data: Data, random: np.random.Generator) -> None:
        matrix, self.scale = TrainingMatrix.of(data), data.scale
        self.items, self.column_of = matrix.items, matrix.column_of
        self.user_count = len(matrix.users)
        rows, columns = matrix.rows, matrix.columns
        ratings = log_counts(self.scale.clip(matrix.ratings), self.scale)
        if not np.ptp(ratings) and (self.scale.low == self.scale.high or not matrix.stated.any()):
            # Likes alone have nothing to differ from, so negative samples form a lower level.
            rows, columns, is_liked = matrix.with_negatives(random)
            ratings = np.where(is_liked, ratings[0], ratings[0] - 1)
        self.levels = Levels.of(ratings)
        self.sample = Sample(rows, columns, self.levels.find(ratings))
