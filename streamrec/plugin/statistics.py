"""Pair statistics: what a component declares, and the core keeps current.

Between items i and j, a statistic is a sum over the users u who rated both:

    S[i, j] = Σ_u left(u, i) · right(u, j)

Between users, read "item" for "user" and the reverse, here and in every component.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from streamrec.jit.types import Floats, Mask
from streamrec.plugin.arrays import denoised


class Observed(Protocol):
    """Some ratings, as a feature sees them: one array element for each."""

    @property
    def rating(self) -> Floats: ...

    @property
    def time(self) -> Floats:
        """Epoch seconds."""

    @property
    def stated(self) -> Mask:
        """False where the user gave no rating, as with a bare like."""

    @property
    def strength(self) -> Floats:
        """Of behaviour, from 0 to 1. It is 1 for a rating or a like."""

    @property
    def mean(self) -> Floats:
        """The mean of all the ratings of the user who gave this one."""

    @property
    def count(self) -> Floats:
        """How many ratings that user has."""


Feature = Callable[[Observed], Floats]
"""A pure, element-wise function with finite values. Equal features share their sums, so use a
module-level function or, for one with parameters, a frozen dataclass with `__call__`."""


def one(observed: Observed) -> Floats:
    return np.ones(len(observed.rating))


def rating(observed: Observed) -> Floats:
    return observed.rating


def strength(observed: Observed) -> Floats:
    return observed.strength


def squared(observed: Observed) -> Floats:
    return observed.rating**2


def centered(observed: Observed) -> Floats:
    """The rating less its user's mean."""
    return denoised(observed.rating - observed.mean, observed.mean)


def centered_squared(observed: Observed) -> Floats:
    return centered(observed) ** 2


@dataclass(frozen=True)
class Scope:
    """What statistics are summed over. By default it is one entry for each user and item.

    That entry is the user's rating or like. Without one, it is their behaviour, with the greatest
    of its strengths and the latest of its times.
    """

    events: tuple[str, ...] = ()
    """Only these types count, such as `purchase` or `rate`. None named means all."""
    repeats: bool = False
    """Each interaction is an entry of its own, so a window follows the user's real path."""
    orders: bool = False
    """Orders take the place of users. Without an order id, a user's timestamp makes an order."""
    latest: int = 20
    """With `repeats`, only so many count of a user's interactions with an item: a bound on bots."""

    def __post_init__(self) -> None:
        named = [self.events] if isinstance(self.events, str) else self.events
        object.__setattr__(self, "events", tuple(sorted(set(named))))
        if self.latest < 1:
            raise ValueError("a scope's `latest` must be at least 1")

    def has(self, type: str) -> bool:
        return not self.events or type in self.events

    def within(self, outer: Scope) -> Scope:
        """This scope, among the events that `outer` leaves."""
        if not outer.events:
            return self
        # No type has the empty name, so it stands for none at all.
        return replace(self, events=tuple(filter(self.has, outer.events)) or ("",))


@dataclass(frozen=True)
class Statistic:
    """Σ left(u, i) · right(u, j), each term weighted by `window` if there is one.

    A window has 2·reach + 1 weights. The middle one is for two ratings at the same time, the
    next for j rated one step after i, the one before for one step earlier. Steps count a user's
    distinct timestamps. Windows exist only between items.
    """

    left: Feature
    right: Feature
    window: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            if len(self.window) % 2 == 0 or not np.isfinite(self.window).all():
                raise ValueError("a window needs an odd number of finite weights")
            object.__setattr__(self, "window", tuple(map(float, self.window)))

    def __hash__(self) -> int:
        # Statistics are looked up all the time, and a whole window is slow to hash.
        return hash((self.left, self.right, self.window and self.window[0]))

    @property
    def transposed(self) -> Statistic:
        """The statistic whose [i, j] is this one's [j, i]."""
        return Statistic(self.right, self.left, self.window and self.window[::-1])


@dataclass(frozen=True)
class Histogram:
    """For each pair, a table that counts co-raters by the bins of their two ratings.

    The rising `edges` part the bins; a rating on an edge falls in the upper one.
    """

    edges: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "edges", tuple(map(float, self.edges)))
        if not np.all(np.diff(self.edges) > 0):
            raise ValueError("a histogram's edges must rise")

    @property
    def bins(self) -> int:
        return len(self.edges) + 1

    def __call__(self, observed: Observed) -> Floats:
        """The feature that a histogram counts by: each rating's bin."""
        return np.searchsorted(self.edges, observed.rating, side="right").astype(np.float64)


@dataclass(frozen=True)
class RawCoRatings:
    """The co-ratings themselves, for a similarity that no sum expresses."""


Declared = Statistic | Histogram | RawCoRatings

COUNT = Statistic(one, one)
SUM_X = Statistic(rating, one)
SUM_Y = SUM_X.transposed
SUM_XX = Statistic(squared, one)
SUM_YY = SUM_XX.transposed
SUM_XY = Statistic(rating, rating)
CO_RATINGS = RawCoRatings()
