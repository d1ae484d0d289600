"""Live models that score only the user's own items: how often, how lately, and when again."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.builtin.lazy_kernels import kernels
from streamrec.builtin.models import DAY, present
from streamrec.builtin.wording import ago, counted
from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Model, Profile

_VERBS = {
    "purchase": "bought",
    "view": "viewed",
    "click": "clicked",
    "cart": "put in the cart",
    "rate": "rated",
    "like": "liked",
}


@dataclass(frozen=True)
class _OwnItems(ABC):
    present: float

    def now(self, profile: Profile) -> float:
        """A user who is ahead of all others has a present of their own."""
        times = profile.interactions.times
        return max(self.present, float(times[-1])) if len(times) else self.present

    @abstractmethod
    def score(self, profile: Profile, items: Ints) -> Floats: ...

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        """Such as "bought 6 times, last 9 days ago": of the strongest type that happened."""
        history = profile.interactions
        if not len(rows := np.flatnonzero(history.items == item)):
            return
        types = [history.type_names[code] for code in history.types[rows].tolist()]
        _, strongest = max(zip(history.strengths[rows].tolist(), types, strict=True))
        times = history.times[rows[np.equal(types, strongest)]]
        verb = _VERBS.get(strongest, f"met ({strongest})")
        when = ago(self.now(profile) - times[-1])
        score = float(self.score(profile, np.array([item], np.int32))[0])
        if profile.user < 0:
            text = "one of the guest's items"
        elif len(times) > 1:
            text = f"{verb} {counted(len(times), 'time')}, last {when}"
        else:
            text = f"{verb} {when}"
        yield Cause(score, text, item)


@dataclass(frozen=True)
class _Counts(_OwnItems):
    decay: float

    def score(self, profile: Profile, items: Ints) -> Floats:
        own = profile.interactions
        return kernels.decayed_counts(own.items, own.times, own.strengths, self.decay, items)


class Frequency(Model):
    """How often the user has bought or opened each of their own items.

    Σ strength · decay^steps over their interactions with it, a step being a later timestamp of
    theirs, such as an order. Other items get no score.
    """

    name = "frequency"
    gives = "score"
    live = True

    decay: float = Field(default=0.95, gt=0, le=1, description="What is left after each step.")

    def fit(self, data: Data) -> _Counts:
        return _Counts(present(data), self.decay)


@dataclass(frozen=True)
class _LastMet(_OwnItems):
    in_days: bool

    def score(self, profile: Profile, items: Ints) -> Floats:
        own = profile.interactions
        steps, times = kernels.last_met(own.items, own.times, items)
        return 1 / (1 + ((self.now(profile) - times) / DAY if self.in_days else steps))


class Recency(Model):
    """How lately the user has met each of their own items: 1 / (1 + steps or days since).

    Days run to the newest event, but not to that of another user who is over two days ahead of all
    others. Other items get no score.
    """

    name = "recency"
    gives = "score"
    live = True

    unit: Literal["steps", "days"] = Field(
        default="steps", description="Count the user's later timestamps, or days."
    )

    def fit(self, data: Data) -> _LastMet:
        return _LastMet(present(data), self.unit == "days")


class _Due(_OwnItems):
    def score(self, profile: Profile, items: Ints) -> Floats:
        own = profile.interactions
        return kernels.due_again(own.items, own.times, self.now(profile), DAY, items)


class Due(Model):
    """How near each item that the user repeats is to its usual interval, from 0 to 1.

    The lesser of a / b and b / a, where a is the mean time between their interactions with it and
    b the time since the last, each plus a day. Other items get no score.
    """

    name = "due"
    gives = "score"
    live = True

    def fit(self, data: Data) -> _Due:
        return _Due(present(data))
