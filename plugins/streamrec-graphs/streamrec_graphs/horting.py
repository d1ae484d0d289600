"""Horting: ratings travel along chains of users, each of whom predicts the one before."""

from collections.abc import Iterator
from dataclasses import dataclass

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
    Model,
    Profile,
    rated_by_id,
    ratio,
    slots_of,
)
from streamrec_graphs.csr import CodedRows, check_memory
from streamrec_graphs.horting_types import EDGE, FADING, Criteria, Edges, Reached
from streamrec_graphs.quantize import Grid

STARS = 4
"""The range of the scale on which `tolerance` is given."""
UNBOUNDED = 2**31
BIAS_DAMPING = 5.0


class Horting(Model):
    """Predicts along the shortest paths of users whose ratings are shifts or mirrors of each other.

    With C their common items, a horts u if |C| ≥ common or |C| ≥ share · |items of a|. Then u
    predicts a if some T(x) = ±x + t has a mean |r(a, i) − T(r(u, i))| over C within the tolerance.
    """

    name = "horting"

    common: int = Field(
        default=10, ge=1, le=10**9, description="This many common items are enough to hort."
    )
    share: float = Field(
        default=0.1, gt=0, le=1, description="So is this share of the user's own items."
    )
    min_overlap: int = Field(
        default=3, ge=1, le=10**9, description="The fewest common items in either case."
    )
    tolerance: float = Field(
        default=0.75,
        ge=0,
        le=4,
        description="A predictor's highest mean error, on 1 to 5 stars.",
    )
    depth: int = Field(default=3, ge=1, le=100, description="The most users on a path.")
    damping: float = Field(
        default=20.0, ge=0, le=1e6, description="Paths at the baseline, added to the others."
    )
    clip: bool = Field(default=True, description="Keep what each path says within the scale.")

    def fit(self, data: Data) -> Fit:
        from streamrec_graphs.horting_kernels import predictors

        if data.scale.low == data.scale.high:
            # Equal ratings, such as bare likes, would tie every item; the fallback ranks better.
            return ItemScores(np.full(len(data.items), np.nan))
        users, grid = rated_by_id(data.users), Grid.of(data.scale)
        remedy = "lower its option `tolerance`, raise `common`, `share` or `min_overlap`"
        check_memory(data, self, 0, remedy)
        slots, by_item, by_user = (
            slots_of(users, len(data.users), np.int32),
            data.by_item(),
            data.by_user(users),
        )
        raters = CodedRows.of(by_item, slots, grid.codes(by_item.ratings))
        tolerance = self.tolerance * grid.steps / STARS
        criteria = Criteria(self.common, self.share, self.min_overlap, tolerance, grid.steps)

        # The first step is taken from the live profile, so a depth of 1 needs no edges.
        found, offsets = [np.empty(0, EDGE)], np.zeros(len(users) + 1, np.int64)
        codes, zeros = grid.codes(by_user.ratings), np.zeros(len(users), np.int32)
        for user in data.rounds(len(users) if self.depth > 1 else 0):
            own = slice(by_user.offsets[user], by_user.offsets[user + 1])
            items = by_user.numbers[own].astype(np.int64)
            found.append(predictors(raters, user, items, codes[own], criteria, zeros))
            offsets[user + 1] = offsets[user] + len(found[-1])
            check_memory(data, self, 2 * EDGE.itemsize * int(offsets[user + 1]), remedy)
        edges = np.concatenate(found)
        bounds = (0, grid.steps) if self.clip else (-UNBOUNDED, UNBOUNDED)
        graph = raters, offsets, edges, users, slots
        return Graph(*graph, _item_means(raters), grid, criteria, self.depth, self.damping, bounds)


def _item_means(raters: CodedRows) -> Floats:
    """In steps, and damped toward the overall mean."""
    mean, totals = raters.codes.mean(), np.append(0, raters.codes.cumsum(dtype=np.int64))
    means: Floats = np.diff(totals[raters.offsets]) + BIAS_DAMPING * mean
    return means / (np.diff(raters.offsets) + BIAS_DAMPING)


@dataclass(frozen=True)
class Graph:
    raters: CodedRows
    offsets: Ints
    edges: Edges
    """User k's predictors are `edges[offsets[k]:offsets[k + 1]]`."""
    users: Ints
    slots: Ints
    item_means: Floats
    grid: Grid
    criteria: Criteria
    depth: int
    damping: float
    bounds: tuple[int, int]
    """The fewest and the most steps that a path may end on."""

    def score(self, profile: Profile, items: Ints) -> Floats:
        sums, counts, _ = self._walk(profile, items)
        damped = sums + self.damping * self._baseline(profile, items)
        return self.grid.ratings(ratio(damped, counts + self.damping))

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        """Each shortest path, with what the rating becomes at every step."""
        reached, raters = self._walk(profile, np.array([item]))[2], self.raters
        span = slice(raters.offsets[item], raters.offsets[item + 1])
        users, codes = raters.others[span], raters.codes[span].astype(np.float64)
        depths = reached.depth[users]
        depth = int(depths[depths > 0].min(initial=self.depth))
        ends, damping = np.flatnonzero(depths == depth), self.damping / FADING ** (depth - 1)
        weight = len(ends) + damping
        for user, code in zip(users[ends].tolist(), codes[ends].tolist(), strict=True):
            for_them = reached.sign[user] * code + reached.shift[user]
            text = f"the user {labels.user(self.users[user])} gave it {self._rating(code):.3g}"
            while (user := reached.via[user]) >= 0:
                theirs = self._rating(reached.sign[user] * (for_them - reached.shift[user]))
                text += f" → {theirs:.3g} for {labels.user(self.users[user])}"
            rating = self._rating(np.clip(for_them, *self.bounds))
            yield Cause(rating / weight, f"{text} → {rating:.3g} for this user")
        if self.damping and len(ends):
            usual = self._rating(self._baseline(profile, np.array([item]))[0])
            text = f"what is usual for this user and item, {usual:.3g}"
            yield Cause(usual * damping / weight, text)

    def _baseline(self, profile: Profile, items: Ints) -> Floats:
        """The items' means plus the user's bias. A rare item's few paths say less than this."""
        residuals = self.grid.codes(profile.ratings) - self.item_means[profile.items]
        baselines: Floats = self.item_means[items] + residuals.sum() / (
            len(residuals) + BIAS_DAMPING
        )
        return baselines

    def _walk(self, profile: Profile, items: Ints) -> tuple[Floats, Floats, Reached]:
        from streamrec_graphs.horting_kernels import predictors, walk

        user = int(self.slots[profile.user]) if profile.user >= 0 else -1
        own, codes = profile.items.astype(np.int64), self.grid.codes(profile.ratings)
        zeros = np.zeros(len(self.users), np.int32)
        first = predictors(self.raters, user, own, codes, self.criteria, zeros)
        asked = items.astype(np.int64)
        return walk(
            self.raters, self.offsets, self.edges, user, first, asked, self.depth, self.bounds
        )

    def _rating(self, code: float) -> float:
        return float(self.grid.ratings(np.array(code)))
