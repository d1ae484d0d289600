"""k-means and k-medoids on points with missing values, which the usual libraries do not take."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints
from streamrec_clusters.points import Points, average

TOLERANCE = 0.002
"""k-means ends once no more than this share of the points moves in a pass."""


class Search(NamedTuple):
    random: np.random.Generator
    restarts: int
    iterations: int

    def means(
        self, points: Points, count: int, shrink: float, rounds: Iterable[int] | None = None
    ) -> Ints:
        """Each point's cluster, from the best of the restarts."""
        count, prior = min(count, len(points)), shrink * points.column_means(shrink)[:, None]
        runs = (self._means(points, count, prior, shrink) for _ in rounds or range(self.restarts))
        return by_size(min(runs, key=lambda found: found[1])[0])

    def medoids(self, points: Points, count: int, rounds: Iterable[int]) -> tuple[Ints, Ints]:
        """Each point's cluster and each cluster's medoid, from the best of the restarts."""
        runs = (self._medoids(points, min(count, len(points))) for _ in rounds)
        found, _, medoids = min(runs, key=lambda each: each[1])
        groups = by_size(found)
        return groups, medoids[np.argsort(groups[medoids])]

    def _means(
        self, points: Points, count: int, prior: Floats, shrink: float
    ) -> tuple[Ints, float]:
        # A centre's entry rests on few ratings. Were a point compared with a mean that it is
        # part of, it would seldom leave the cluster that it started in.
        from streamrec_clusters.kernels import reassign

        groups, distances = self.random.permutation(len(points)) % count, np.zeros(len(points))
        is_stale = True
        for _ in range(self.iterations):
            if is_stale:
                sums, masses = points.totals(groups, count)
                sums, masses = sums + prior, masses + shrink
                centers = average(sums, masses)
            before = groups.copy()
            reassign(*_entries(points), sums, masses, centers, groups, distances)
            if np.mean(groups != before) <= TOLERANCE:
                break
            is_stale = restart_empty(groups, distances, count)
        return groups, float(distances.sum())

    def _medoids(self, points: Points, count: int) -> tuple[Ints, float, Ints]:
        from streamrec_clusters.kernels import assign

        medoids = self.random.choice(len(points), count, replace=False)
        groups, distances = np.zeros(len(points), np.int64), np.zeros(len(points))
        for _ in range(self.iterations):
            centers = np.nan_to_num(rows_of(points, medoids))
            assign(*_entries(points), centers, groups, distances)
            groups[medoids], distances[medoids] = np.arange(count), 0
            before, medoids = medoids, most_central(points, groups, count)
            if np.array_equal(before, medoids):
                break
        return groups, float(distances.sum()), medoids


def restart_empty(groups: Ints, distances: Floats, count: int) -> bool:
    """Move the worst-fitted points to the empty clusters, and say whether there were any."""
    empty = np.flatnonzero(np.bincount(groups, minlength=count) == 0)
    groups[np.argsort(-distances, kind="stable")[: len(empty)]] = empty
    return bool(len(empty))


def most_central(points: Points, groups: Ints, count: int) -> Ints:
    """Each cluster's member with the least total d² from the others, in linear time.

    With each member's entries weighted 1 / n, that total is a constant plus Σ x (x W − 2 S) over
    the candidate's own entries x, where W and S are the column's weight and sum in the cluster.
    """
    rows, columns, values = points.rows, points.columns, points.values
    shares = 1 / np.diff(points.offsets)[rows]
    sums, weights = Points(rows, columns, values, shares, points.width).totals(groups, count)
    cells = columns * count + groups[rows]
    costs = np.bincount(rows, values * (values * weights.take(cells) - 2 * sums.take(cells)))
    order = np.lexsort((costs, groups))
    return order[groups[order].searchsorted(np.arange(count))]


def rows_of(points: Points, chosen: Ints) -> Floats:
    """The chosen points as centres, with NaN for their missing values."""
    centers = np.full((points.width, len(chosen)), np.nan)
    for center, row in zip(centers.T, chosen, strict=True):
        own = slice(*points.offsets[row : row + 2])
        center[points.columns[own]] = points.values[own]
    return centers


def by_size(groups: Ints) -> Ints:
    """The same clusters, numbered from the largest on and without empty ones."""
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]


def _entries(points: Points) -> tuple[Ints, Ints, Floats, Floats]:
    return points.offsets, points.columns, points.values, points.weights
