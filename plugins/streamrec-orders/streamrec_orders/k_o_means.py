"""k-o'means: k-means on the users' orders of preference, with Spearman's ρ as the similarity."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Data,
    Fit,
    Floats,
    Ints,
    ItemScores,
    Labels,
    Profile,
    Row,
    require_memory,
)
from streamrec_orders.orders import BYTES_PER_RATING, Numbering, Orders, PreferenceModel, read

TOLERANCE = 0.005
"""A run ends once no more than this share of the orders moves."""


class Clustering(NamedTuple):
    scores: Floats
    """Clusters by items: the Thurstone scores, or NaN."""
    rhos: Floats
    """Orders by clusters."""

    @property
    def agreement(self) -> float:
        return round(float(self.rhos.max(axis=1).sum()), 9)


class KOMeans(PreferenceModel):
    """Clusters the users' orders, and recommends along the nearest cluster's mean order.

    The distance is 1 − Spearman's ρ. A mean order sorts by Thurstone score: the mean over k of
    Φ⁻¹((n(i, k) + ½) / (n(i, k) + n(k, i) + 1)), where n(i, k) members put i before k.
    """

    name = "k-o-means"

    clusters: int = Field(default=5, ge=1, le=1000, description="How many mean orders to find.")
    restarts: int = Field(default=10, ge=1, le=1000, description="Random starts; the best is kept.")
    sample: int = Field(
        default=500, ge=1, description="How many users the starts compete on; all then refine."
    )
    iterations: int = Field(default=20, ge=1, le=1000, description="The most rounds of a run.")
    length: int = Field(
        default=100, ge=2, le=10_000, description="How many of a user's latest ratings to read."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the sample and the starts.")

    def fit(self, data: Data) -> Fit:
        more = 48 * self.clusters * (len(data.users) + len(data.items))
        require_memory(
            data, self, BYTES_PER_RATING * data.size, more, "lower its option `clusters`"
        )
        orders, numbering = read(data, self, self.order, self.length)
        orders = orders.only(np.maximum.reduceat(orders.levels, orders.offsets[:-1]) > 0)
        if not orders.size:
            return ItemScores(np.full(len(data.items), np.nan))
        random, count = np.random.default_rng(self.seed), min(self.clusters, orders.size)
        sample = orders.only(random.permutation(orders.size) < max(self.sample, count))
        starts = (random.permutation(sample.size) % count for _ in data.rounds(self.restarts))
        best = max((self._run(sample, start, count) for start in starts), key=lambda c: c.agreement)
        if sample.size < orders.size:
            best = self._run(orders, _assigned(_correlations(orders, best.scores)), count)
        sizes = np.bincount(best.rhos.argmax(axis=1), minlength=count)
        kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        scores = best.scores[kept]
        return MeanOrders(self, numbering, scores, _levels(scores), sizes[kept])

    def _run(self, orders: Orders, cluster_of: Ints, count: int) -> Clustering:
        for _ in range(self.iterations):
            scores = mean_orders(orders, cluster_of, count)
            rhos = _correlations(orders, scores)
            before, cluster_of = cluster_of, _assigned(rhos)
            if np.mean(cluster_of != before) <= TOLERANCE:
                break
        return Clustering(scores, rhos)


def mean_orders(orders: Orders, cluster_of: Ints, count: int) -> Floats:
    from streamrec_orders.kernels import thurstone

    sums = np.empty((count, orders.slots))
    for cluster in range(count):
        thurstone(orders, cluster_of, cluster, sums[cluster])
    scores: Floats = sums / np.count_nonzero(~np.isnan(sums), axis=1, keepdims=True)
    return scores.round(12)


def _levels(scores: Floats) -> Ints:
    return np.where(np.isnan(scores), -1, np.unique(scores).searchsorted(scores)).astype(np.int32)


def _correlations(orders: Orders, scores: Floats) -> Floats:
    from streamrec_orders.kernels import correlations

    return correlations(orders.offsets, orders.items, orders.levels, _levels(scores))


def _assigned(rhos: Floats) -> Ints:
    """Each order's nearest cluster. An empty cluster starts anew from the worst-fitted order."""
    cluster_of = rhos.argmax(axis=1)
    empty = np.flatnonzero(np.bincount(cluster_of, minlength=rhos.shape[1]) == 0)
    fits = rhos.max(axis=1)
    worst = np.argsort(fits, kind="stable")[: len(empty)]
    worst = worst[fits[worst] < 1]
    cluster_of[worst] = empty[: len(worst)]
    return np.asarray(cluster_of)


@dataclass(frozen=True)
class MeanOrders:
    """The largest cluster comes first."""

    model: KOMeans
    numbering: Numbering
    scores: Floats
    levels: Ints
    sizes: Ints

    def score(self, profile: Profile, items: Ints) -> Floats:
        rhos = self._correlations(profile)
        if not rhos.any():
            return np.full(len(items), np.nan)
        nearest: Floats = self.scores[rhos.argmax()]
        return nearest[self.numbering.slot_of[items]]

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        rhos = self._correlations(profile)
        cluster = int(rhos.argmax())
        yield Cause(
            self.scores[cluster, self.numbering.slot_of[item]],
            f"its place in the mean order of cluster {cluster + 1} ({self.sizes[cluster]} users), "
            f"which is nearest to this user's (ρ = {rhos[cluster]:.2f})",
        )

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """Every mean order's first item, then every second one, and so on."""
        ranked = np.argsort(-self.scores, axis=1, kind="stable").T
        shown = ~np.isnan(np.take_along_axis(self.scores.T, ranked, axis=0))
        if item is not None:
            shown &= ranked == self.numbering.slot_of[item]
        for place, cluster in np.argwhere(shown):
            yield {
                "cluster": cluster + 1,
                "users": self.sizes[cluster],
                "place": place + 1,
                "item": labels.item(self.numbering.item_in[ranked[place, cluster]]),
                "score": self.scores[cluster, ranked[place, cluster]],
            }

    def _correlations(self, profile: Profile) -> Floats:
        from streamrec_orders.kernels import correlations

        items, levels = self.numbering.latest(profile, self.model.order, self.model.length)
        return correlations(np.array([0, len(items)]), items, levels, self.levels).ravel()
