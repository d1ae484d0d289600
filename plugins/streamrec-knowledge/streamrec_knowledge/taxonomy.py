"""The `taxonomy` model: user kNN on likes per group of categories (a grain)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Data,
    FitRefused,
    Floats,
    Ints,
    Labels,
    Model,
    Profile,
    Row,
    Scale,
    require_memory,
)
from streamrec_knowledge.category_tree import cut

BYTES_PER_RATING = 80
NAMED_CATEGORIES = 3


class CategoryGroup(NamedTuple):
    categories: list[str]
    items: int
    likes: int


class Taxonomy(Model):
    """What is liked most by the users whose likes spread alike over the category tree.

    The tree is cut into grains of similar volume. Users are compared by the cosine of their likes
    per grain, and an item scores the sum of the cosines of the neighbours who like it.
    """

    name = "taxonomy"
    gives = "score"

    grains: int = Field(default=30, ge=2, le=100_000, description="How many grains to aim for.")
    k: int = Field(default=100, ge=1, le=2**31, description="How many neighbours to ask.")

    def fit(self, data: Data) -> "TaxonomyNeighbors":
        from scipy.sparse import csr_array

        require_memory(data, self, BYTES_PER_RATING * data.size)
        table, users, items = data.by_user(), len(data.users), len(data.items)
        liked = data.scale.likes(table.ratings, table.stated)
        who = data.users.rank.repeat(np.diff(table.offsets))[liked]
        what, ones = table.numbers[liked], np.ones(len(who))
        likes = csr_array((ones, (who, what)), shape=(users, items))
        grains, members = self._cut(data, np.bincount(what, minlength=items))
        vectors = likes @ members
        vectors.data /= np.sqrt(vectors.power(2).sum(axis=1)).repeat(np.diff(vectors.indptr))
        rows = np.array(data.users.rank)
        return TaxonomyNeighbors(grains, members, rows, vectors, likes, data.scale, self.k)

    def _cut(self, data: Data, likes: Ints) -> tuple[list[CategoryGroup], Any]:
        """The grains, and a sparse 0/1 matrix of items by the grains of all their categories."""
        from scipy.sparse import csr_array

        records, by_category = data.item_catalog.records, dict[str, list[int]]()
        for item in {*np.flatnonzero(data.items.count).tolist(), *records}:
            categories = records[item].categories if item in records else ()
            for category in categories or ("",):
                by_category.setdefault(category, []).append(item)
        if not any(by_category):
            raise FitRefused("taxonomy needs the items' categories; add them to the catalog first")
        volumes = {category: int(likes[items].sum()) for category, items in by_category.items()}
        grains, columns = list[CategoryGroup](), list[Ints]()
        for nodes in cut(volumes, self.grains):
            items = np.unique(
                [item for node in nodes for name in node.categories for item in by_category[name]]
            )
            columns.append(items)
            grains.append(
                CategoryGroup([node.name for node in nodes], len(items), int(likes[items].sum()))
            )
        rows, sizes = np.concatenate(columns), [len(column) for column in columns]
        cells = rows, np.arange(len(grains)).repeat(sizes)
        return grains, csr_array((np.ones(len(rows)), cells), shape=(len(likes), len(grains)))


@dataclass(frozen=True)
class TaxonomyNeighbors:
    grains: list[CategoryGroup]
    members: Any
    """Sparse, of items by grains."""
    rows: Ints
    """Each user's row in the two sparse matrices below. Rows are in the order of ids."""
    vectors: Any
    """Likes per grain, of unit length."""
    likes: Any
    scale: Scale
    k: int

    def score(self, profile: Profile, items: Ints) -> Floats:
        neighbors, cosines = self._nearest(profile)
        scores = (cosines @ self.likes[neighbors])[items]
        return np.where(scores > 0, scores, np.nan)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        neighbors = self._nearest(profile)[0]
        likers = neighbors[self.likes[neighbors][:, [item]].nonzero()[0]]
        parts = self.vectors[likers].sum(axis=0) * self._vector(profile)
        for grain in np.flatnonzero(parts):
            names = self.grains[grain].categories
            more = " and others" if len(names) > NAMED_CATEGORIES else ""
            shared = ", ".join(names[:NAMED_CATEGORIES]) + more
            yield Cause(parts[grain], f"liked by neighbours who share a taste for {shared}")

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        for at, (categories, items, likes) in enumerate(self.grains):
            if item is None or self.members[item, at]:
                yield {"grain": " | ".join(categories), "items": items, "likes": likes}

    def _vector(self, profile: Profile) -> Floats:
        liked = profile.items[self.scale.likes(profile.ratings, profile.stated)]
        counts = np.bincount(self.members[liked].indices, minlength=len(self.grains))
        return counts / max(float(np.linalg.norm(counts)), 1.0)

    def _nearest(self, profile: Profile) -> tuple[Ints, Floats]:
        cosines = (self.vectors @ self._vector(profile)).round(9)
        if profile.user >= 0:
            cosines[self.rows[profile.user]] = 0
        k = min(self.k, len(cosines))
        near = np.flatnonzero((cosines >= np.partition(cosines, -k)[-k]) & (cosines > 0))
        near = near[np.argsort(-cosines[near], kind="stable")[:k]]
        return near, cosines[near]
