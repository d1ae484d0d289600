"""Live models that start from the user's latest items: similar users, and a like popularity."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from streamrec.builtin.lazy_kernels import kernels
from streamrec.builtin.models import DAY, present
from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Model, Profile

CHOSEN_BY_SIMILAR = "users with a similar history chose it"


def latest_items(profile: Profile, ranks: Ints, limit: int) -> tuple[Ints, Floats]:
    """The user's latest items, newest first, each with 1 + its age in steps."""
    return kernels.latest_entries(profile.items, profile.times, ranks, limit)


@dataclass(frozen=True)
class Neighborhood:
    data: Data
    model: "_Neighbors"
    now: float

    def by_item(self, user: int, latest: Ints, steps: Floats) -> Floats:
        """Every item's score, or 0, from what `latest_items` gives."""
        data, model = self.data, self.model
        own = latest[: model.history]
        weights, seconds = model.weights(data, own, steps[: model.history]), model.days * DAY
        return data.of_similar_users(
            user, own, weights, model.k, model.step_decay(), seconds, self.now
        )

    def score(self, profile: Profile, items: Ints) -> Floats:
        latest = latest_items(profile, self.data.items.rank, self.model.history)
        sums = self.by_item(profile.user, *latest).take(items)
        return np.where(sums > 0, sums, np.nan)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        yield Cause(float(self.score(profile, np.array([item], np.int32))[0]), CHOSEN_BY_SIMILAR)


class _Neighbors(Model):
    gives = "score"
    live = True

    k: int = Field(default=50, ge=1, le=10_000, description="How many users count, at most.")
    history: int = Field(default=50, ge=1, le=1000, description="How many latest items count.")
    recency: float = Field(default=0.5, ge=0, le=4, description="How fast they lose weight.")
    days: float = Field(
        default=60.0, ge=0, le=1e6, description="The age at which an entry weighs half; 0 is never."
    )

    @abstractmethod
    def weights(self, data: Data, latest: Ints, steps: Floats) -> Floats: ...

    def step_decay(self) -> float:
        return 1.0

    def fit(self, data: Data) -> Neighborhood:
        return Neighborhood(data, self, present(data))


class SimilarUsers(_Neighbors):
    """What the users chose who share most of this user's latest items.

    Each latest item weighs w = (1 + its age in steps)^−recency / √(its users + 5), as a share of
    the greatest. Another user's entry has the freshness f = 1 / (1 + its age / days). Their
    similarity is Σ w · √f over the shared items / √(their items + 20). Each of the k most similar
    gives similarity² · f to each of their items.
    """

    name = "similar-users"

    def weights(self, data: Data, latest: Ints, steps: Floats) -> Floats:
        return kernels.history_weights(latest, steps, self.recency, data.items.count)


class SimilarSequences(_Neighbors):
    """What other users chose just after, or before, the items that this user chose last.

    Each latest item weighs w = (1 + its age in steps)^−recency. Another user's entry has the
    freshness f = 1 / (1 + its age / days), and they have the norm (their items + 20)^¼. The k users
    of the greatest Σ w · √f / norm, over the shared items, give nearness³ · f / norm to each of
    their items. Nearness is Σ w · decay^steps from the shared items, and half of that for an item
    that came before.
    """

    name = "similar-sequences"

    history: int = Field(default=10, ge=1, le=1000, description="How many latest items count.")
    recency: float = Field(default=1.0, ge=0, le=4, description="How fast they lose weight.")
    decay: float = Field(
        default=0.88, gt=0, lt=1, description="What each step from a shared item leaves."
    )

    def weights(self, data: Data, latest: Ints, steps: Floats) -> Floats:
        return steps**-self.recency

    def step_decay(self) -> float:
        return self.decay


@dataclass(frozen=True)
class _Popularities:
    counts: Floats
    ranks: Ints

    def score(self, profile: Profile, items: Ints) -> Floats:
        return kernels.alike_in_count(self.counts, *latest_items(profile, self.ranks, 10), items)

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
