"""The four clustering models: their options, and how each finds its clusters."""

from abc import abstractmethod
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.plugin import Data, FitRefused, Floats, Ints, Model, ratio, require_memory
from streamrec_clusters.fit import ClusterFit, ClusterSummary
from streamrec_clusters.kmeans import Search, by_size, rows_of
from streamrec_clusters.points import Points
from streamrec_clusters.predictors import Members, Nearest, Predictor, SegmentProfiles, Soft
from streamrec_clusters.ratings import Ratings

BYTES_PER_RATING = 200
BYTES_PER_CELL = 96
"""For each entry of a centre, in all the tables that a fit holds at once."""

Predict = Literal["center", "members", "soft"]
_PREDICT = "Predict from the nearest centre, from its cluster's members, or from all centres."


class Clustering(Model):
    clusters: int = Field(default=20, ge=1, le=10_000, description="The most clusters of users.")
    shrink: float = Field(
        default=10.0,
        ge=0,
        le=1e6,
        description="Pull a cluster's opinion of an item to everyone's, as by this many members.",
    )
    restarts: int = Field(default=5, ge=1, le=100, description="Random starts; the best is kept.")
    iterations: int = Field(default=20, ge=1, le=1000, description="The most passes in a start.")
    seed: int = Field(default=0, ge=0, description="Seeds the starts.")

    def fit(self, data: Data) -> ClusterFit:
        users, items = (int(np.count_nonzero(side.count)) for side in (data.users, data.items))
        self._require_memory(data, items * min(self.clusters, users), "lower `clusters`")
        random = np.random.default_rng(self.seed)
        search = Search(random, self.restarts, self.iterations)
        return self._learn(Ratings(data, random), search, data)

    @abstractmethod
    def _learn(self, ratings: Ratings, search: Search, data: Data) -> ClusterFit: ...

    def _k_means(self, points: Points, search: Search, data: Data) -> Ints:
        return search.means(points, self.clusters, self.shrink, data.rounds(self.restarts))

    def _require_memory(self, data: Data, cells: int, remedy: str) -> None:
        require_memory(data, self, BYTES_PER_RATING * data.size, BYTES_PER_CELL * cells, remedy)


class Centered(Clustering):
    """A clustering in which a user belongs to the nearest centre."""

    predict: Predict = Field(default="soft", description=_PREDICT)
    temperature: float = Field(
        default=0.1, ge=1e-6, description="With predict=soft, a centre weighs exp(−d² / this)."
    )
    negative: bool = Field(
        default=False, description="With predict=members, also ask those of opposite taste."
    )

    def _predictor(
        self, ratings: Ratings, groups: Ints, centers: Floats, opinions: Floats
    ) -> Predictor:
        centers = np.nan_to_num(centers)
        if self.predict == "members":
            return Members(centers, ratings, groups, self.shrink, self.negative)
        if self.predict == "soft":
            return Soft(centers, opinions, self.temperature)
        return Nearest(centers, opinions)


class KMeans(Centered):
    """Clusters users around the means of their ratings."""

    name = "k-means"

    def _learn(self, ratings: Ratings, search: Search, data: Data) -> ClusterFit:
        groups = self._k_means(ratings.points, search, data)
        centers = ratings.points.centers(groups, self.shrink)
        predictor = self._predictor(ratings, groups, centers, centers)
        return ClusterFit(ratings.columns, predictor, ClusterSummary(ratings, groups))


class KMedoids(Centered):
    """Clusters users around real users, the most central member of each cluster."""

    name = "k-medoids"

    predict: Predict = Field(default="members", description=_PREDICT)

    def _learn(self, ratings: Ratings, search: Search, data: Data) -> ClusterFit:
        points = ratings.points
        groups, medoids = search.medoids(points, self.clusters, data.rounds(self.restarts))
        centers = rows_of(points, medoids)
        prior = self.shrink * points.column_means(self.shrink)[:, None]
        opinions = ratio(np.nan_to_num(centers) + prior, np.isfinite(centers) + self.shrink)
        predictor = self._predictor(ratings, groups, centers, opinions)
        users = ratings.users[medoids].tolist()
        return ClusterFit(
            ratings.columns, predictor, ClusterSummary(ratings, groups), medoids=users
        )


class Segments(Clustering):
    """Treats each segment's mean ratings as one user, and asks the most similar of those."""

    name = "segments"

    neighbors: int = Field(default=3, ge=1, description="How many segments to ask about an item.")
    attribute: str | None = Field(
        default=None, description="Segment by this attribute of the users, in place of k-means."
    )

    def _learn(self, ratings: Ratings, search: Search, data: Data) -> ClusterFit:
        names: list[str] = []
        if self.attribute is None:
            groups = self._k_means(ratings.points, search, data)
        else:
            groups, names = _by_attribute(ratings, data, self.attribute)
            cells = ratings.points.width * len(names)
            self._require_memory(data, cells, "choose an `attribute` with fewer values")
        predictor = SegmentProfiles(ratings, groups, self.shrink, self.neighbors)
        return ClusterFit(ratings.columns, predictor, ClusterSummary(ratings, groups), names)


class TwoWayClusters(Centered):
    """Clusters the items, and then the users by their mean rating of each cluster of items."""

    name = "two-way-clusters"

    item_clusters: int = Field(default=20, ge=1, le=10_000, description="The most item clusters.")
    items: Literal["ratings", "categories"] = Field(
        default="ratings", description="What the items are first clustered by."
    )
    alternations: int = Field(
        default=0, ge=0, le=100, description="How often to cluster both sides again by the other."
    )

    def _learn(self, ratings: Ratings, search: Search, data: Data) -> ClusterFit:
        points = ratings.points
        cells = (len(points) + points.width) * min(self.item_clusters, points.width)
        cells += points.width * min(self.clusters, len(points))
        self._require_memory(data, cells, "lower `item_clusters`")
        by_item = points.transposed()
        items = by_item if self.items == "ratings" else self._categories(ratings, data)
        shrink = self.shrink if self.items == "ratings" else 0.0
        for _ in data.rounds(self.alternations + 1):
            item_groups = search.means(items, self.item_clusters, shrink)
            users = by_item.columns_by(item_groups)
            groups = search.means(users, self.clusters, self.shrink)
            items, shrink = points.columns_by(groups), self.shrink

        # Over a user's items, these centres are as far as from the user's weighted means.
        centers = users.centers(groups, self.shrink)[item_groups]
        usual = users.column_means(0)[item_groups]
        counts = np.diff(by_item.offsets)
        item_biases = (points.column_means(0) - usual) * counts / (counts + self.shrink)
        predictor = self._predictor(ratings, groups, centers, centers + item_biases[:, None])
        summary = ClusterSummary(ratings, groups)
        return ClusterFit(ratings.columns, predictor, summary, item_groups=item_groups)

    def _categories(self, ratings: Ratings, data: Data) -> Points:
        """A point for each item, with 1 for its categories and 0 for the others."""
        names, offsets, codes = data.item_catalog.categories
        owners = ratings.columns.of_item[np.arange(len(offsets) - 1).repeat(np.diff(offsets))]
        codes, owners = codes[owners >= 0], owners[owners >= 0]
        if not len(codes):
            raise FitRefused(
                "no rated item has a category; load some with `streamrec catalog items FILE`, "
                "or use items=ratings"
            )
        used, places = np.unique(np.array(names, object)[codes], return_inverse=True)
        shape = ratings.points.width, len(used)
        self._require_memory(data, shape[0] * shape[1], "use items=ratings")
        member = np.zeros(shape)
        member[owners, places] = 1
        rows, columns = np.divmod(np.arange(member.size), len(used))
        return Points(rows, columns, member.ravel(), np.ones(member.size), len(used))


def _by_attribute(ratings: Ratings, data: Data, attribute: str) -> tuple[Ints, list[str]]:
    """Each user's segment, -1 without the attribute, and the segments' names."""
    records = data.user_catalog.records
    values = {
        row: str(records[user].attributes[attribute])
        for row, user in enumerate(ratings.users.tolist())
        if user in records and attribute in records[user].attributes
    }
    if not values:
        raise FitRefused(
            f"no user with ratings has the attribute {attribute!r}; load it with "
            "`streamrec catalog users FILE`, or leave out `attribute`"
        )
    _, codes = np.unique(np.array(list(values.values()), object), return_inverse=True)
    groups = np.full(len(ratings.users), -1)
    groups[list(values)] = by_size(codes)
    names = {groups[row]: value for row, value in values.items()}
    return groups, [names[segment] for segment in sorted(names)]
