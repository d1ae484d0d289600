"""Predicts a user's centred ratings from the clusters. Tables are columns by clusters."""

from typing import NamedTuple, Protocol

import numpy as np

from streamrec.plugin import Floats, Ints, ratio
from streamrec_clusters.points import Points
from streamrec_clusters.ratings import CenteredProfile, Ratings


class Predictor(Protocol):
    def deviations(self, centered: CenteredProfile, columns: Ints) -> Floats:
        """How many stars above the user's mean each column lies; NaN without evidence."""

    def source(self, centered: CenteredProfile) -> str:
        """Where the deviations come from, in words for an explanation."""


def distances(centers: Floats, centered: CenteredProfile) -> Floats:
    """d², the mean squared difference from each centre over the user's rated items."""
    squares: Floats = ((centers[centered.columns] - centered.values[:, None]) ** 2).mean(0)
    return squares


def _nearest(centers: Floats, centered: CenteredProfile) -> str:
    return f"cluster {distances(centers, centered).argmin() + 1}"


class Nearest(NamedTuple):
    """The opinion of the nearest cluster."""

    centers: Floats
    opinions: Floats

    def deviations(self, centered: CenteredProfile, columns: Ints) -> Floats:
        return self.opinions[:, int(distances(self.centers, centered).argmin())][columns]

    def source(self, centered: CenteredProfile) -> str:
        return _nearest(self.centers, centered)


class Soft:
    """The opinions of all clusters that have one, weighted by exp(−d² / temperature)."""

    def __init__(self, centers: Floats, opinions: Floats, temperature: float) -> None:
        self.centers, self.temperature = centers, temperature
        self.opinions, self.known = np.nan_to_num(opinions), np.isfinite(opinions).astype(float)

    def deviations(self, centered: CenteredProfile, columns: Ints) -> Floats:
        squares = distances(self.centers, centered)
        weights = np.exp((squares.min() - squares) / self.temperature)
        sums, masses = (table.take(columns, 0) @ weights for table in (self.opinions, self.known))
        return ratio(sums, masses)

    def source(self, centered: CenteredProfile) -> str:
        return f"the near clusters, above all {_nearest(self.centers, centered)}"


class Members:
    """Σ w · deviation / Σ |w| over the other members of the nearest cluster, by Pearson's w."""

    def __init__(
        self, centers: Floats, ratings: Ratings, groups: Ints, shrink: float, negative: bool
    ) -> None:
        self.centers, self.shrink, self.negative = centers, shrink, negative
        points, order = ratings.points, np.argsort(groups, kind="stable")
        self.prior = points.column_means(shrink)
        self.users = ratings.users[order]
        self.bounds = groups[order].searchsorted(np.arange(centers.shape[1] + 1))
        self.offsets = np.append(0, np.diff(points.offsets)[order].cumsum())
        entries = np.argsort(groups[points.rows], kind="stable")
        self.columns, self.values = points.columns[entries].astype(np.int32), points.values[entries]

    def deviations(self, centered: CenteredProfile, columns: Ints) -> Floats:
        from streamrec_clusters.kernels import add_weighted_ratings, correlate

        cluster = distances(self.centers, centered).argmin()
        first, stop = self.bounds[cluster : cluster + 2]
        members = self.offsets[first : stop + 1], self.columns, self.values
        own, rated = np.zeros((2, len(self.prior)))
        own[centered.columns], rated[centered.columns] = centered.values, 1
        weights = correlate(*members, own, rated)
        weights[self.users[first:stop] == centered.user] = 0
        if not self.negative:
            weights = np.maximum(weights, 0)
        if weights.any():
            # The mean member then weighs 1, which is what `shrink` counts in.
            weights *= np.count_nonzero(weights) / np.abs(weights).sum()
        sums, masses = self.shrink * self.prior, np.full(len(self.prior), self.shrink)
        add_weighted_ratings(*members, weights, sums, masses)
        return ratio(sums[columns], masses[columns])

    def source(self, centered: CenteredProfile) -> str:
        return f"like-minded members of {_nearest(self.centers, centered)}"


class SegmentProfiles:
    """Σ w · deviation / Σ w over the most similar of the segments that rated the item."""

    def __init__(self, ratings: Ratings, groups: Ints, shrink: float, neighbors: int) -> None:
        """A user whose group is -1 is in no segment."""
        points, count = ratings.points, groups.max() + 1
        stars = points.values + ratings.means[points.rows]
        uncentered = Points(points.rows, points.columns, stars, points.weights, points.width)
        sums, raters = (table[:, 1:] for table in uncentered.totals(groups + 1, count + 1))
        sums = sums - raters * (sums.sum(0) / raters.sum(0))
        prior = shrink * points.column_means(shrink)[:, None]
        self.covers = np.ascontiguousarray(raters.T > 0)
        self.profiles = np.where(self.covers, ratio(sums + prior, raters + shrink).T, 0.0)
        self.neighbors = neighbors

    def deviations(self, centered: CenteredProfile, columns: Ints) -> Floats:
        covers, shared = self.covers[:, centered.columns], self.profiles[:, centered.columns]
        norms = np.sqrt((covers @ centered.values**2) * (shared**2).sum(1))
        weights = ratio(shared @ centered.values, np.where(covers.sum(1) >= 2, norms, 0).round(12))
        sums, masses, used = np.zeros((3, len(columns)))
        for segment in np.argsort(-weights, kind="stable")[: np.sum(weights > 0)]:
            is_used = self.covers[segment].take(columns) & (used < self.neighbors)
            used += is_used
            masses += weights[segment] * is_used
            sums += weights[segment] * is_used * self.profiles[segment].take(columns)
        return ratio(sums, masses)

    def source(self, centered: CenteredProfile) -> str:
        return "the most similar segments"
