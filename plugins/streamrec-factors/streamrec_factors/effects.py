"""Global effects: simple regressions per user and per item, each on what the others left over."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Profile, Row
from streamrec_factors.base import RatingFit, RatingModel
from streamrec_factors.explain import base_cause, in_ratings
from streamrec_factors.ratings import History, StandardizedMatrix

DAY = 86_400
NEGLIGIBLE = 1e-9
"""A covariate whose range is below this is constant."""


class Effect(NamedTuple):
    owner: Literal["user", "item"]
    covariate: str | None
    alpha: float
    meaning: str

    @property
    def name(self) -> str:
        return f"{self.owner} × {self.covariate}" if self.covariate else self.owner


EFFECTS = (
    Effect("item", None, 25, "how the item is usually rated"),
    Effect("user", None, 7, "how the user usually rates"),
    Effect("user", "user-time", 550, "how the user's ratings have drifted"),
    Effect("user", "item-time", 150, "how the user rates items of this age"),
    Effect("item", "item-time", 4000, "how the item's ratings have drifted"),
    Effect("item", "user-time", 500, "how users of this long standing rate the item"),
    Effect("user", "item-mean", 90, "how the user follows others' opinion"),
    Effect("user", "item-count", 90, "how the user rates items this popular"),
    Effect("item", "user-mean", 50, "how users this generous rate the item"),
    Effect("item", "user-count", 50, "how users this active rate the item"),
)


class Summary(NamedTuple):
    """What the covariates are made of, for each user or each item."""

    mean: Floats
    size: Floats
    first: Floats
    """The time of the first dated rating."""

    @classmethod
    def of(cls, owners: Ints, values: Floats, times: Floats) -> "Summary":
        size = np.bincount(owners).astype(np.float64)
        first = np.full(len(size), np.nan)
        np.fmin.at(first, owners, times)
        return cls(np.bincount(owners, values) / size, size, first)

    def covariates(self, side: str, owners: Ints, times: Floats) -> dict[str | None, Floats]:
        return {
            f"{side}-mean": self.mean[owners],
            f"{side}-count": self.size[owners],
            f"{side}-time": np.sqrt(np.maximum(times - self.first[owners], 0.0) / DAY),
        }


def known_times(times: Floats) -> Floats:
    """NaN for the time 0 of a rating that came without a timestamp."""
    return np.where(times == 0, np.nan, times)


class Regressions(NamedTuple):
    """One effect's θ·(x − center), for each owner."""

    theta: Floats
    center: Floats
    low: Floats
    high: Floats

    @classmethod
    def through(
        cls, owners: Ints, x: Floats | None, residuals: Floats, alpha: float, size: int
    ) -> "Regressions":
        """θ = n / (n + alpha) · Σ res·x / Σ x², with x centred, or 1 for a main effect.

        A rating whose x is NaN does not count, and θ is 0 where x does not vary.
        """
        if x is None:
            theta = np.bincount(owners, residuals) / (np.bincount(owners) + alpha)
            return cls(theta, theta[:0], theta[:0], theta[:0])
        if (unknown := np.isnan(x)).any():
            owners, x, residuals = owners[~unknown], x[~unknown], residuals[~unknown]
        n = np.maximum(np.bincount(owners, minlength=size), 1)
        center = np.bincount(owners, x, size) / n
        x, low, high = x - center[owners], np.zeros(size), np.zeros(size)
        np.minimum.at(low, owners, x)
        np.maximum.at(high, owners, x)
        squares = np.where(high - low > NEGLIGIBLE, np.bincount(owners, x * x, size), np.inf)
        theta = n / (n + alpha) * np.bincount(owners, residuals * x, size) / squares
        return cls(theta, center, low, high)

    def at(self, owners: Ints, x: Floats | None) -> Floats:
        if x is None:
            return self.theta[owners]
        # A line through two close points is steep, so it stops where its evidence ends.
        x = np.minimum(np.maximum(x - self.center[owners], self.low[owners]), self.high[owners])
        return np.where(np.isnan(x), 0.0, self.theta[owners] * x)


class GlobalEffects(RatingModel):
    """The overall mean plus shrunken item, user, time and popularity effects, fitted in turn."""

    name = "global-effects"

    effects: int = Field(
        default=len(EFFECTS),
        ge=1,
        le=len(EFFECTS),
        description="How many effects to fit; the first two are the item's and the user's bias.",
    )
    shrink: float = Field(
        default=1.0, ge=0, le=1e6, description="Multiplies every effect's shrinkage constant."
    )

    def memory(self, users: int, items: int, ratings: int) -> int:
        return 40 * ratings + 200 * (users + items)

    def learn(self, matrix: StandardizedMatrix, data: Data) -> "Effects":
        owners, times = {"user": matrix.users, "item": matrix.items}, known_times(matrix.times)
        summary = {side: Summary.of(owners[side], matrix.values, times) for side in owners}
        covariates = summary["user"].covariates("user", matrix.users, times)
        covariates |= summary["item"].covariates("item", matrix.items, times)
        residuals, steps = matrix.values.copy(), []
        for number in data.rounds(self.effects):
            effect = EFFECTS[number]._replace(alpha=EFFECTS[number].alpha * self.shrink)
            owner, x = owners[effect.owner], covariates.get(effect.covariate)
            regressions = Regressions.through(
                owner, x, residuals, effect.alpha, len(summary[effect.owner].size)
            )
            residuals -= regressions.at(owner, x)
            left = float(np.sqrt(np.mean(residuals**2)))
            steps.append(Step(effect, regressions if effect.owner == "item" else None, left))
        return Effects(matrix.encoding, summary["item"], tuple(steps), data.now)


class Step(NamedTuple):
    effect: Effect
    regressions: Regressions | None
    """The items'. A user's regression is fitted when it is needed, from their current ratings."""
    error: float
    """The RMSE left after this step, in standard units."""


@dataclass(frozen=True)
class Effects(RatingFit):
    summary: Summary
    steps: tuple[Step, ...]
    now: float

    needs_history: ClassVar[bool] = False

    def estimate(self, history: History, items: Ints) -> Floats:
        total: Floats = self._parts(history, items).sum(axis=0)
        return total

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if (slot := self.encoding.items.of[item]) >= 0:
            parts = self._parts(self.encoding.history(profile), np.array([slot]))[:, 0]
            weights = in_ratings(self.encoding.scaler, parts, parts.sum())
            yield base_cause(self.encoding.scaler, 0.0, "the mean of all ratings")
            for step, weight in zip(self.steps, weights.tolist(), strict=True):
                if weight:
                    yield Cause(weight, step.effect.meaning)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """The error that each effect leaves, or an item's own θs."""
        deviation = self.encoding.scaler.deviation
        for effect, regressions, error in self.steps:
            row: Row = {"effect": effect.name, "meaning": effect.meaning}
            if item is None:
                yield {**row, "rmse": error * deviation}
            elif regressions and (slot := self.encoding.items.of[item]) >= 0:
                unit = 1.0 if effect.covariate == "user-mean" else deviation
                yield {**row, "theta": regressions.theta[slot] * unit}

    def _parts(self, history: History, targets: Ints) -> Floats:
        """Each effect on each target, as if it were rated along with the user's newest rating."""
        rated, items = len(history.items), np.concatenate([history.items, targets])
        newest = history.times.max() if rated else self.now
        times = known_times(np.concatenate([history.times, np.full(len(targets), newest)]))
        user, unknown = np.zeros(len(items), np.intp), np.full(1, np.nan)
        own = Summary(unknown, unknown, unknown)
        if rated:
            own = Summary.of(user[:rated], history.values, times[:rated])
        covariates = own.covariates("user", user, times)
        covariates |= self.summary.covariates("item", items, times)

        parts, residuals = np.zeros((len(self.steps), len(items))), history.values.copy()
        for part, (effect, regressions, _) in zip(parts, self.steps, strict=True):
            x = covariates.get(effect.covariate)
            if regressions:
                part[:] = regressions.at(items, x)
            elif rated:
                seen = None if x is None else x[:rated]
                part[:] = Regressions.through(user[:rated], seen, residuals, effect.alpha, 1).at(
                    user, x
                )
            residuals -= part[:rated]
        return parts[:, rated:]
