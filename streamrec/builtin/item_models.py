"""Live models of the items alone: sales, repeats, likes and age.

The ranker fits them after every write and scores a few hundred items, so a fit only takes hold of
totals that the engine keeps, and does no work for each item.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field

from streamrec.builtin.liking import liking
from streamrec.builtin.models import DAY, LONGEST_LEAD, fading, present
from streamrec.builtin.wording import ago, counted
from streamrec.errors import EventError
from streamrec.fields import parse_time
from streamrec.plugin import (
    COUNT,
    Catalog,
    Cause,
    Data,
    Floats,
    Ints,
    Labels,
    Model,
    Profile,
    Scope,
    Statistic,
    one,
    strength,
)

_REPEATS = Scope(repeats=True)
_ADDED: WeakKeyDictionary[Catalog, tuple[int, Floats]] = WeakKeyDictionary()
"""For each catalog, a version of it and its items' `added` times by then."""


class _Described(ABC):
    """A fit whose whole score has one cause, which `words` names."""

    @abstractmethod
    def score(self, profile: Profile, items: Ints) -> Floats: ...

    @abstractmethod
    def words(self, item: int, score: float) -> str: ...

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        score = float(self.score(profile, np.array([item], np.int32))[0])
        if not math.isnan(score):
            yield Cause(score, self.words(item, score))


@dataclass(frozen=True)
class Sales(_Described):
    grown: Floats
    """By item, and in proportion to the scores."""
    factor: float
    half_life: float

    def score(self, profile: Profile, items: Ints) -> Floats:
        return self.grown.take(items) * self.factor

    def words(self, item: int, score: float) -> str:
        return f"recent demand: {score:,.1f} events, at a half-life of {self.half_life:g} d"


class BestSellers(Model):
    """Each item's recent events, repeats included: Σ strength · 2^(−age / half_life).

    A rating has the strength 1. Age is measured from the newest event of all, unless its user is
    ahead of all others by more than both two days and one half-life.
    """

    name = "best-sellers"
    gives = "score"
    live = True

    half_life: float = Field(default=14.0, ge=1e-4, le=1e6, description="In days.")

    def fit(self, data: Data) -> Sales:
        growth, factor = fading(data, self.half_life * DAY, LONGEST_LEAD)
        return Sales(data.totals(Statistic(growth, strength), _REPEATS), factor, self.half_life)


@dataclass(frozen=True)
class _Share(_Described):
    """(part + prior · damping) / (whole + damping)."""

    part: Floats
    whole: Floats
    prior: float
    damping: float

    def score(self, profile: Profile, items: Ints) -> Floats:
        smoothed = self.part.take(items) + self.prior * self.damping
        return smoothed / (self.whole.take(items) + self.damping)


class _Repeats(_Share):
    def score(self, profile: Profile, items: Ints) -> Floats:
        return 1 - super().score(profile, items)

    def overall(self) -> float:
        """The share of repeats among all items' events."""
        return 1 - float(self.part.sum() / max(self.whole.sum(), 1))

    def words(self, item: int, score: float) -> str:
        events, repeats = self.whole[item], self.whole[item] - self.part[item]
        return f"{counted(repeats, 'repeat')} among its {counted(events, 'event')}"


class RepeatRate(Model):
    """The share of an item's events in which a user came back to it: repeats / (all + damping)."""

    name = "repeat-rate"
    gives = "score"
    live = True

    damping: float = Field(default=10.0, gt=0, description="Added to the number of events.")

    def fit(self, data: Data) -> _Repeats:
        return _Repeats(data.items.count, data.totals(COUNT, _REPEATS), 1.0, self.damping)


class _Likes(_Share):
    def words(self, item: int, score: float) -> str:
        return f"{counted(self.part[item], 'like')} in {counted(self.whole[item], 'rating')}"


class LikeRate(Model):
    """The share of an item's ratings that are likes: (likes + damping / 2) / (all + damping)."""

    name = "like-rate"
    gives = "score"
    live = True

    damping: float = Field(default=10.0, gt=0, description="Added to the number of ratings.")

    def fit(self, data: Data) -> _Likes:
        likes = data.items[Statistic(one, liking(data.scale, 0.0))]
        return _Likes(likes, data.items.count, 0.5, self.damping)


@dataclass(frozen=True)
class Arrivals(_Described):
    times: Floats
    now: float

    def score(self, profile: Profile, items: Ints) -> Floats:
        return 30 * DAY / (30 * DAY + np.maximum(self.now - self.times.take(items), 0))

    def words(self, item: int, score: float) -> str:
        return f"first seen {ago(self.now - self.times[item])}"


class Newest(Model):
    """How new each item is: 1 / (1 + its age in months of 30 days).

    Its age runs from its attribute `added`, if that is a time, and otherwise from its first event.
    """

    name = "newest"
    gives = "score"
    live = True

    since: Literal["added", "first-event"] = Field(
        default="added", description="`first-event` ignores the catalog."
    )

    def fit(self, data: Data) -> Arrivals:
        if self.since == "first-event":
            return Arrivals(data.first_times, present(data))
        added = _added_times(data.item_catalog, len(data.items))
        times = np.where(np.isnan(added), data.first_times, added)
        return Arrivals(times, float(np.nanmax(times, initial=data.now)))


def _added_times(catalog: Catalog, size: int) -> Floats:
    """By item, or NaN. Only the records that have changed are read again."""
    version, known = _ADDED.get(catalog, (0, np.empty(0)))
    times = np.append(known, np.full(size - len(known), np.nan))
    for item in catalog.changed_since(version).tolist():
        times[item], record = np.nan, catalog.records.get(item)
        if record and "added" in record.attributes:
            with suppress(EventError):
                times[item] = parse_time(record.attributes["added"])
    _ADDED[catalog] = catalog.version, times
    return times
