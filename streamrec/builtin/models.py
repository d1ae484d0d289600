"""Live models: cheap enough to follow every event, and so always exact."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from streamrec.builtin.liking import liking
from streamrec.plugin import (
    Cells,
    Data,
    Floats,
    Ints,
    ItemScores,
    Model,
    Observed,
    Profile,
    Scope,
    Statistic,
    one,
    strength,
)

DAY = 86_400.0
HALF_LIVES_PER_ORIGIN = 64
STEPS_PER_HALF_LIFE = 16
LONGEST_LEAD = 2 * DAY
"""How far one user may be ahead of all others and still set the signals' present."""
WITH_REPEATS, STRENGTHS = Scope(repeats=True), Statistic(strength, one)


class Popular(Model):
    """The number of ratings of each item."""

    name = "popular"
    gives = "score"
    live = True

    def fit(self, data: Data) -> ItemScores:
        return ItemScores(data.items.count)


@dataclass(frozen=True)
class Growth:
    """A feature that doubles with every half-life after `origin`, up to `end`."""

    origin: float
    half_life: float
    end: float = np.inf

    def __call__(self, observed: Observed) -> Floats:
        return np.exp2((np.minimum(observed.time, self.end) - self.origin) / self.half_life)


def present(data: Data) -> float:
    """The newest time, unless one user is far ahead of all others: then the newest of theirs."""
    return data.shared_now if data.now > data.shared_now + LONGEST_LEAD else data.now


def fading(data: Data, half_life: float, lead: float = 0.0) -> tuple[Growth, float]:
    """A feature, and the factor that turns its value into 2^(−age / half_life).

    One user sets the present while they are at most a half-life, or `lead`, ahead of all others.
    """
    now, end = data.now, np.inf
    if now > (shared := data.shared_now) + max(half_life, lead):
        # One user must not fade all that the others did. A feature with a new `end` is summed
        # afresh, so the end moves in steps.
        step = half_life / STEPS_PER_HALF_LIFE
        now = end = math.ceil(shared / step) * step
    # An origin that follows the present in long strides keeps the sums from overflowing.
    stride = HALF_LIVES_PER_ORIGIN * half_life
    origin = now // stride * stride
    return Growth(origin, half_life, end), 2 ** ((origin - now) / half_life)


class Trending(Model):
    """Each item's share of the recent likes.

    t / (Σt + damping), with t = Σ l · 2^(−age / half_life) over the item's ratings and each user's
    latest 20 interactions with it, plus `floor` for each of its users. l is 1 for a like. Behaviour
    weighs its strength as a multiple of the mean strength, in the floor too. Age is measured from
    the newest entry, unless its user is more than a half-life ahead of all others. The floor lets
    popularity decide once everything has faded; the damping keeps a few likes from making a trend.
    """

    name = "trending"
    gives = "score"
    live = True

    half_life: float = Field(default=2.0, ge=1e-4, le=1e6, description="In days.")
    others: float = Field(
        default=0.0, ge=0, le=1, description="What a rating weighs that is not a like."
    )
    floor: float = Field(default=0.003, ge=0, description="What any rating weighs for ever.")
    damping: float = Field(default=1000.0, ge=0, description="Added to the sum over all items.")

    def fit(self, data: Data) -> ItemScores:
        growth, to_weight = fading(data, self.half_life * DAY)
        likes = liking(data.scale, self.others)
        faded = data.totals(Statistic(growth, likes), WITH_REPEATS) * to_weight
        users = data.items[STRENGTHS] if data.scale.weakest < 1 else data.items.count
        weights = faded + self.floor * users
        # Scaling the damping equals dividing each weight by the mean strength.
        damping = self.damping * users.sum() / max(data.size, 1)
        return ItemScores(weights / (weights.sum() + damping or 1.0))


@dataclass(frozen=True)
class Biases:
    data: Data
    damping: float

    def score(self, profile: Profile, items: Ints) -> Floats:
        return self.predict(Cells(np.full(len(items), profile.user), items))

    def predict(self, cells: Cells) -> Floats:
        return self.data.baseline(cells, self.damping)


class Baseline(Model):
    """The overall mean, plus the item's and the user's bias."""

    name = "baseline"
    live = True

    damping: float = Field(default=5.0, ge=0, description="Added to each bias's count.")

    def fit(self, data: Data) -> Biases:
        return Biases(data, self.damping)
