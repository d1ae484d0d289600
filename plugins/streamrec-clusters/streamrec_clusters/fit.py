"""A fitted clustering: its predictions, and its table of clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamrec.plugin import Cause, Floats, Ints, Labels, Profile, Row
from streamrec_clusters.predictors import Predictor
from streamrec_clusters.ratings import Columns, Ratings

SHOWN = 5
"""Items named in a cell."""


class Census:
    """Who is in the clusters, and what sets them apart. A group of -1 is none."""

    def __init__(self, ratings: Ratings, groups: Ints) -> None:
        sizes = np.bincount(groups + 1)
        sums, raters = ratings.points.totals(groups + 1, len(sizes))
        self.sizes, self.sums, self.raters = sizes[1:], sums[:, 1:], raters[:, 1:]
        self.overall, self.popularity, self.users = sums.sum(1), raters.sum(1), len(groups)

    def leaning(self, cluster: int) -> Floats:
        """Each item's centred ratings per member, less those per user outside the cluster.

        It is 0 unless the members themselves lean that way.
        """
        own, size = self.sums[:, cluster], self.sizes[cluster]
        leaning = own / size - (self.overall - own) / max(self.users - size, 1)
        return np.where(leaning * own > 0, leaning, 0.0)


@dataclass(frozen=True)
class ClusterFit:
    columns: Columns
    predictor: Predictor
    census: Census
    names: Sequence[str] = ()
    """What the clusters are called, if not by number."""
    medoids: Sequence[int] = ()
    item_groups: Ints | None = None

    def score(self, profile: Profile, items: Ints) -> Floats:
        columns, scores = self.columns.of_item[items], np.full(len(items), np.nan)
        if taste := self.columns.taste(profile):
            known = columns >= 0
            stars = taste.mean + self.predictor.deviations(taste, columns[known])
            scores[known] = self.columns.stars.ratings(stars)
        return scores

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if taste := self.columns.taste(profile):
            usual = float(self.columns.stars.ratings(np.array(taste.mean)))
            yield Cause(usual, "how the user usually rates")
            rating = self.score(profile, np.array([item]))[0]
            yield Cause(rating - usual, f"the opinion of {self.predictor.whose(taste)}")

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
        census = self.census
        for cluster, size in enumerate(census.sizes):
            name = self.names[cluster] if self.names else cluster + 1
            row: dict[str, str | float] = {"cluster": name, "size": size}
            if self.medoids:
                row["medoid"] = labels.user(self.medoids[cluster])
            if column is None:
                leaning = census.leaning(cluster)
                row["typical items"] = self._highest(leaning, labels)
                row["disliked items"] = self._highest(-leaning, labels)
                yield row
            elif census.raters[column, cluster]:
                yield row | _opinion(census.sums[column, cluster], census.raters[column, cluster])

    def _item_clusters(self, groups: Ints, labels: Labels, column: int | None) -> Iterator[Row]:
        census = self.census
        for cluster, size in enumerate(np.bincount(groups)):
            row = {"cluster": cluster + 1, "size": size}
            if column is None:
                typical = self._highest(census.popularity * (groups == cluster), labels)
                yield {**row, "typical items": typical, "disliked items": ""}
            elif groups[column] == cluster:
                yield {**row, **_opinion(census.overall[column], census.popularity[column])}

    def _highest(self, weights: Floats, labels: Labels) -> str:
        best = np.argsort(-weights, kind="stable")[: min(SHOWN, np.count_nonzero(weights > 0))]
        return ", ".join(labels.item(item) for item in self.columns.items[best].tolist())


def _opinion(total: float, raters: float) -> dict[str, float]:
    return {"raters": int(raters), "stars above mean": round(total / raters, 3)}
