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
        grains, grain_of = self._cut(data, np.bincount(what, minlength=items))
        vectors = csr_array((ones, (who, grain_of[what])), shape=(users, len(grains)))
        vectors.data /= np.sqrt(vectors.power(2).sum(axis=1)).repeat(np.diff(vectors.indptr))
        likes = csr_array((ones, (who, what)), shape=(users, items))
        rows = np.array(data.users.rank)
        return TaxonomyNeighbors(grains, grain_of, rows, vectors, likes, data.scale, self.k)

    def _cut(self, data: Data, likes: Ints) -> tuple[list[CategoryGroup], Ints]:
        """The grains, and each item's: that of its first category, or -1 if the item is gone."""
        records, by_category = data.item_catalog.records, dict[str, list[int]]()
        for item in {*np.flatnonzero(data.items.count).tolist(), *records}:
            categories = records[item].categories if item in records else ()
            by_category.setdefault(categories[0] if categories else "", []).append(item)
        if not any(by_category):
            raise FitRefused("taxonomy needs the items' categories; add them to the catalog first")
        volumes = {category: int(likes[items].sum()) for category, items in by_category.items()}
        grains, grain_of = list[CategoryGroup](), np.full(len(likes), -1)
        for nodes in cut(volumes, self.grains):
            items = [
                item for node in nodes for name in node.categories for item in by_category[name]
            ]
            grain_of[items] = len(grains)
            grains.append(
                CategoryGroup([node.name for node in nodes], len(items), int(likes[items].sum()))
            )
        return grains, grain_of


@dataclass(frozen=True)
class TaxonomyNeighbors:
    grains: list[CategoryGroup]
    grain_of: Ints
    rows: Ints
    """Each user's row in the two sparse matrices. Rows are in the order of ids."""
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
            if item is None or self.grain_of[item] == at:
                yield {"grain": " | ".join(categories), "items": items, "likes": likes}

    def _vector(self, profile: Profile) -> Floats:
        grains = self.grain_of[profile.items[self.scale.likes(profile.ratings, profile.stated)]]
        counts = np.bincount(grains[grains >= 0], minlength=len(self.grains))
        return counts / max(float(np.linalg.norm(counts)), 1.0)

    def _nearest(self, profile: Profile) -> tuple[Ints, Floats]:
        cosines = (self.vectors @ self._vector(profile)).round(9)
        if profile.user >= 0:
            cosines[self.rows[profile.user]] = 0
        k = min(self.k, len(cosines))
        near = np.flatnonzero((cosines >= np.partition(cosines, -k)[-k]) & (cosines > 0))
        near = near[np.argsort(-cosines[near], kind="stable")[:k]]
        return near, cosines[near]
