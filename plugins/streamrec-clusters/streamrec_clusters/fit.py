"""A fitted clustering: its predictions, and its table of clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamrec.plugin import Cause, Floats, Ints, Labels, Profile, Row
from streamrec_clusters.predictors import Predictor
from streamrec_clusters.ratings import Columns, Ratings

SHOWN = 5
"""Items named in a cell."""


class ClusterSummary:
    """Each cluster's size and rating totals, for `describe`. A group of -1 is none."""

    def __init__(self, ratings: Ratings, groups: Ints) -> None:
        sizes = np.bincount(groups + 1)
        sums, raters = ratings.points.totals(groups + 1, len(sizes))
        self.sizes, self.sums, self.raters = sizes[1:], sums[:, 1:], raters[:, 1:]
        self.overall, self.popularity, self.users = sums.sum(1), raters.sum(1), len(groups)

    def contrast(self, cluster: int) -> Floats:
        """Each item's centred ratings per member, less those per user outside the cluster.

        It is 0 unless the members' own ratings have that sign.
        """
        own, size = self.sums[:, cluster], self.sizes[cluster]
        contrast = own / size - (self.overall - own) / max(self.users - size, 1)
        return np.where(contrast * own > 0, contrast, 0.0)


@dataclass(frozen=True)
class ClusterFit:
    columns: Columns
    predictor: Predictor
    summary: ClusterSummary
    names: Sequence[str] = ()
    """What the clusters are called, if not by number."""
    medoids: Sequence[int] = ()
    item_groups: Ints | None = None

    def score(self, profile: Profile, items: Ints) -> Floats:
        columns, scores = self.columns.of_item[items], np.full(len(items), np.nan)
        if centered := self.columns.center(profile):
            known = columns >= 0
            stars = centered.mean + self.predictor.deviations(centered, columns[known])
            scores[known] = self.columns.stars.ratings(stars)
        return scores

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if centered := self.columns.center(profile):
            usual = float(self.columns.stars.ratings(np.array(centered.mean)))
            yield Cause(usual, "how the user usually rates")
            rating = self.score(profile, np.array([item]))[0]
            yield Cause(rating - usual, f"the opinion of {self.predictor.source(centered)}")

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """The clusters, largest first. With an item, how each of them rated it."""
        column = None if item is None else int(self.columns.of_item[item])
        if column == -1:
            return
        if self.item_groups is None:
            yield from self._user_clusters(labels, column)
            return
        for row in self._user_clusters(labels, column):
            yield {"of": "users", **row}
        for row in self._item_clusters(self.item_groups, labels, column):
            yield {"of": "items", **row}

    def _user_clusters(self, labels: Labels, column: int | None) -> Iterator[Row]:
        summary = self.summary
        for cluster, size in enumerate(summary.sizes):
            name = self.names[cluster] if self.names else cluster + 1
            row: dict[str, str | float] = {"cluster": name, "size": size}
            if self.medoids:
                row["medoid"] = labels.user(self.medoids[cluster])
            if column is None:
                contrast = summary.contrast(cluster)
                row["typical items"] = self._highest(contrast, labels)
                row["disliked items"] = self._highest(-contrast, labels)
                yield row
            elif summary.raters[column, cluster]:
                yield row | _mean_rating(
                    summary.sums[column, cluster], summary.raters[column, cluster]
                )

    def _item_clusters(self, groups: Ints, labels: Labels, column: int | None) -> Iterator[Row]:
        summary = self.summary
        for cluster, size in enumerate(np.bincount(groups)):
            row = {"cluster": cluster + 1, "size": size}
            if column is None:
                typical = self._highest(summary.popularity * (groups == cluster), labels)
                yield {**row, "typical items": typical, "disliked items": ""}
            elif groups[column] == cluster:
                yield {**row, **_mean_rating(summary.overall[column], summary.popularity[column])}

    def _highest(self, weights: Floats, labels: Labels) -> str:
        best = np.argsort(-weights, kind="stable")[: min(SHOWN, np.count_nonzero(weights > 0))]
        return ", ".join(labels.item(item) for item in self.columns.items[best].tolist())


def _mean_rating(total: float, raters: float) -> dict[str, float]:
    return {"raters": int(raters), "stars above mean": round(total / raters, 3)}
