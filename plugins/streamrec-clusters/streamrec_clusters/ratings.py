"""The ratings as points: in stars on any scale, and centred on each user's mean."""

from typing import NamedTuple

import numpy as np

from streamrec.plugin import Data, Floats, Ints, Profile, Scale, rated_by_id, slots_of
from streamrec_clusters.points import Points


class Stars(NamedTuple):
    """Measures ratings in quarters of the scale, so that an option means the same on any."""

    scale: Scale
    only_likes: bool
    """Whether all ratings are one and the same like. It then lies a star above the user's mean."""

    def of(self, ratings: Floats) -> Floats:
        return self._straight(self.scale.clip(ratings)) / self._star

    def ratings(self, stars: Floats) -> Floats:
        return np.expm1(stars * self._star) if self.scale.counts else stars * self._star

    @property
    def _star(self) -> float:
        low, high = self._straight(np.array([self.scale.low, self.scale.high]))
        return float(high - low) / 4 or 1.0

    def _straight(self, ratings: Floats) -> Floats:
        return np.log1p(np.maximum(ratings, 0)) if self.scale.counts else ratings


class Taste(NamedTuple):
    """A profile in a fit's terms."""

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

    def taste(self, profile: Profile) -> Taste | None:
        columns = self.of_item[profile.items]
        if not (known := columns >= 0).any():
            return None
        stars = self.stars.of(profile.ratings)
        mean = float(stars.mean()) - self.stars.only_likes
        return Taste(profile.user, mean, columns[known], stars[known] - mean)


class Ratings:
    """A row for each user with ratings. Rows and columns go by id, never by order of arrival."""

    def __init__(self, data: Data, random: np.random.Generator) -> None:
        self.users, items = rated_by_id(data.users), rated_by_id(data.items)
        of_item, width = slots_of(items, len(data.items)), len(items)
        table, scale = data.by_user(self.users), data.scale
        rows = np.arange(len(self.users)).repeat(np.diff(table.offsets))
        cells = rows * width + of_item[table.numbers]
        order = np.argsort(cells)

        is_unstated = scale.low == scale.high or not table.stated.any()
        stars = Stars(scale, is_unstated and not np.ptp(table.ratings))
        self.columns = Columns(items, of_item, stars)
        cells, values = cells[order], stars.of(table.ratings[order])
        self.means = np.bincount(rows, values) / np.bincount(rows) - stars.only_likes
        values = values - self.means[rows]
        if stars.only_likes:
            # Centred, likes would all be 0. As many unrated cells give them something to beat.
            liked = cells
            cells = np.union1d(liked, rows * width + random.integers(width, size=len(rows)))
            values = np.where(np.isin(cells, liked), 1.0, -1.0)
        rows, columns = np.divmod(cells, width)
        self.points = Points(rows, columns, values, np.ones(len(cells)), width)
