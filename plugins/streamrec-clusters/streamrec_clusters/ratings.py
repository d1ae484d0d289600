"""The ratings as points: in stars on any scale, and centred on each user's mean."""

from typing import NamedTuple

import numpy as np

from streamrec.plugin import (
    Data,
    Floats,
    Ints,
    Profile,
    Scale,
    TrainingMatrix,
    exp_counts,
    log_counts,
)
from streamrec_clusters.points import Points


class Stars(NamedTuple):
    """Measures ratings in quarters of the scale, so that an option means the same on any."""

    scale: Scale
    only_likes: bool
    """Whether all ratings are one and the same like. It then lies a star above the user's mean."""

    def of(self, ratings: Floats) -> Floats:
        return log_counts(self.scale.clip(ratings), self.scale) / self._star

    def ratings(self, stars: Floats) -> Floats:
        return exp_counts(stars * self._star, self.scale)

    @property
    def _star(self) -> float:
        low, high = log_counts(np.array([self.scale.low, self.scale.high]), self.scale)
        return float(high - low) / 4 or 1.0


class CenteredProfile(NamedTuple):
    """A user's ratings in stars, less their mean, by the fit's columns."""

    user: int
    mean: float
    columns: Ints
    values: Floats


class Columns(NamedTuple):
    """Translates between the core's items and a fit's columns."""

    items: Ints
    of_item: Ints
    """-1 for an item without ratings."""
    stars: Stars

    def center(self, profile: Profile) -> CenteredProfile | None:
        columns = self.of_item[profile.items]
        if not (known := columns >= 0).any():
            return None
        stars = self.stars.of(profile.ratings)
        mean = float(stars.mean()) - self.stars.only_likes
        return CenteredProfile(profile.user, mean, columns[known], stars[known] - mean)


class Ratings:
    """A row for each user with ratings. Rows and columns go by id, never by order of arrival."""

    def __init__(self, data: Data, random: np.random.Generator) -> None:
        matrix, scale = TrainingMatrix.of(data), data.scale
        is_implicit = scale.low == scale.high or not matrix.stated.any()
        stars = Stars(scale, is_implicit and not np.ptp(matrix.ratings))
        self.users, self.columns = matrix.users, Columns(matrix.items, matrix.column_of, stars)
        rows, columns, values = matrix.rows, matrix.columns, stars.of(matrix.ratings)
        self.means = np.bincount(rows, values) / np.bincount(rows) - stars.only_likes
        values = values - self.means[rows]
        if stars.only_likes:
            # Centred, likes would all be 0, so they are set against negative samples.
            rows, columns, is_liked = matrix.with_negatives(random)
            values = np.where(is_liked, 1.0, -1.0)
        self.points = Points(rows, columns, values, np.ones(len(rows)), len(matrix.items))
