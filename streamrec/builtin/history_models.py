"""Live models that start from the user's latest items: similar users, and a like popularity."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from streamrec.builtin.models import DAY
from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Model, Profile


def latest_items(profile: Profile, ranks: Ints, limit: int) -> tuple[Ints, Floats]:
    """The user's latest items, newest first, each with 1 + its age in steps."""
    from streamrec.builtin.signal_kernels import latest_entries  # which imports numba

    return latest_entries(profile.items, profile.times, ranks, limit)


@dataclass(frozen=True)
class _Neighborhood:
    data: Data
    model: "SimilarUsers"

    def score(self, profile: Profile, items: Ints) -> Floats:
        data, model = self.data, self.model
        own, steps = latest_items(profile, data.items.rank, model.history)
        weights = steps**-0.7 / np.sqrt(data.items.count.take(own) + 5)
        sums = data.of_similar_users(
            profile.user, own, weights, model.k, model.decay, model.days * DAY
        ).take(items)
        # The sums are cubic in the weights, and so would be too small to survive rounding.
        return np.where(sums > 0, sums / (weights.sum() or 1.0) ** 3, np.nan)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        score = float(self.score(profile, np.array([item], np.int32))[0])
        yield Cause(score, "users with a similar history chose it")


class SimilarUsers(Model):
    """What the users chose who share most of this user's latest items, near where they match.

    Each latest item weighs w = (1 + its age in steps)^−0.7 / √(its users + 5). Another user's
    similarity is Σ w over the shared items, divided by (their number of items + 20)^¼. Each of the
    k most similar gives similarity² · nearness / (1 + age / days) to each of their items. Nearness
    is Σ w · decay^steps from the shared items, and half of that for an item that came before.
    """

    name = "similar-users"
    gives = "score"
    live = True

    k: int = Field(default=50, ge=1, le=10_000, description="How many users count, at most.")
    history: int = Field(default=20, ge=1, le=1000, description="How many latest items count.")
    decay: float = Field(
        default=0.85, gt=0, le=1, description="What each step from a match leaves; 1 ignores steps."
    )
    days: float = Field(default=1e6, gt=0, description="The age at which an entry weighs half.")

    def fit(self, data: Data) -> _Neighborhood:
        return _Neighborhood(data, self)


@dataclass(frozen=True)
class _Popularities:
    counts: Floats
    ranks: Ints

    def score(self, profile: Profile, items: Ints) -> Floats:
        from streamrec.builtin.signal_kernels import alike_in_count

        return alike_in_count(self.counts, *latest_items(profile, self.ranks, 10), items)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        score = float(self.score(profile, np.array([item], np.int32))[0])
        yield Cause(score, "how close it is in popularity to the user's latest items")


class PopularityMatch(Model):
    """How close an item is in popularity to the user's ten latest: 1 / (1 + (1.5 · d)²).

    d is its ln(users + 3) less the mean of theirs, each weighted by 1 / (1 + its age in steps).
    """

    name = "popularity-match"
    gives = "score"
    live = True

    def fit(self, data: Data) -> _Popularities:
        return _Popularities(data.items.count, data.items.rank)
