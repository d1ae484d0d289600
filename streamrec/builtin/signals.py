"""What the ranker knows of its candidates: a table of signals, and their values for one list.

Most signals are ordinary components, a live model or a similarity, under a name of their own.
Learned weights are stored by these names, so a name must keep its meaning.
"""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from streamrec.builtin.cooccurrence import Follows
from streamrec.builtin.history_models import (
    CHOSEN_BY_SIMILAR,
    PopularityMatch,
    SimilarSequences,
    SimilarUsers,
    latest_items,
)
from streamrec.builtin.item_models import BestSellers, LikeRate, Newest, RepeatRate
from streamrec.builtin.lazy_kernels import kernels
from streamrec.builtin.models import Popular, present
from streamrec.builtin.own_items import Due, Frequency, Recency
from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Mask, Model, Ranking, Similarity

T = TypeVar("T")

NEIGHBORS = 100
LONGEST_HISTORY = 80
SESSION_SECONDS = 1800
EXTRA = "extra "
"""Begins the name of a signal that the ranker's option `signals` adds."""

_KEPT: weakref.WeakKeyDictionary[Data, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


class Context:
    """One user's candidates, and the work that their signals share."""

    def __init__(self, ranking: Ranking) -> None:
        self.ranking, self.items = ranking, ranking.items
        self.data, self.profile = ranking.data, ranking.profile
        self._kept, self._shared = _KEPT.setdefault(self.data, {}), ranking.shared

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key, unless there has been a write since."""
        if key not in self._kept:
            self._kept[key] = make()
        found: T = self._kept[key]
        return found

    def once(self, key: Hashable, make: Callable[["Context"], T]) -> T:
        """What `make` gave for this key earlier in the query."""
        if (found := self._shared.get(key)) is None:
            found = self._shared[key] = make(self)
        return cast(T, found)

    def values(self, names: tuple[str, ...]) -> Floats:
        """A row for each named signal, and a column for each candidate.

        Each is a share of its row's greatest, but for the signals in `ABSOLUTE`.
        """
        (signals, are_absolute), values = _looked_up(names), np.empty((len(names), len(self.items)))
        for row, signal in enumerate(signals):
            values[row] = signal.values(self)
        kernels.to_shares(values, are_absolute)
        return values

    @cached_property
    def seen(self) -> Mask:
        return self.among(self.profile.items)

    def latest(self) -> tuple[Ints, Floats]:
        """The user's latest items, newest first, each with 1 + its age in steps."""
        return self.once("latest", _latest)

    def among(self, own: Ints) -> Mask:
        return kernels.are_among(self.items, own)

    @property
    def is_browsing(self) -> bool:
        """Whether the user is in the middle of a session. A purchase ends one."""
        profile = self.profile
        if not len(profile.items) or present(self.data) - profile.times[-1] > SESSION_SECONDS:
            return False
        if profile.stated[-1]:
            return True
        own = profile.interactions
        last = own.types[own.times.searchsorted(own.times[-1]) :].tolist()
        return all(own.type_names[code] != "purchase" for code in last)


def _latest(context: Context) -> tuple[Ints, Floats]:
    return latest_items(context.profile, context.data.items.rank, LONGEST_HISTORY)


class Signal(Protocol):
    @property
    def topic(self) -> str:
        """An explanation adds up the signals of one topic, in the words of the strongest."""

    def values(self, context: Context) -> Floats | Mask:
        """One for each candidate. NaN counts as 0."""

    def cause(self, context: Context, index: int, labels: Labels) -> Cause:
        """What speaks for one candidate. The ranker sets the weight."""


@dataclass(frozen=True, eq=False)
class FromModel:
    """A live model's scores."""

    topic: str
    model: Model

    def fit(self, context: Context) -> Any:
        # Through a proxy, or a fit that holds the data would keep itself in the cache.
        return context.kept(self, lambda: self.model.fit(weakref.proxy(context.data)))

    def values(self, context: Context) -> Floats:
        scores: Floats = self.fit(context).score(context.profile, context.items)
        return scores

    def cause(self, context: Context, index: int, labels: Labels) -> Cause:
        fit, item = self.fit(context), int(context.items[index])
        causes = fit.explain(context.profile, item, labels) if hasattr(fit, "explain") else ()
        return next(iter(causes), Cause(0.0, self.topic))


class FromSimilarUsers(FromModel):
    """One search serves both for finding candidates and for scoring them."""

    def by_item(self, context: Context) -> Floats:
        return context.once(self, self._search)

    def values(self, context: Context) -> Floats:
        return self.by_item(context).take(context.items)

    def cause(self, context: Context, index: int, labels: Labels) -> Cause:
        return Cause(0.0, CHOSEN_BY_SIMILAR)

    def _search(self, context: Context) -> Floats:
        sums: Floats = self.fit(context).by_item(context.profile.user, *context.latest())
        return sums


@dataclass(frozen=True, eq=False)
class FromNeighbors:
    """Σ similarity · (1 + age)^−decay, over the neighbour lists of the user's latest items."""

    topic: str
    """Also the words before the item that counts most."""
    similarity: Similarity
    history: int
    decay: float

    def values(self, context: Context) -> Floats:
        own, steps = context.latest()
        if not len(own):
            return np.zeros(len(context.items))
        lists = context.ranking.neighbors(self.similarity, own[: self.history], NEIGHBORS)
        return kernels.sum_lists(*lists, steps[: self.history] ** -self.decay, context.items)

    def cause(self, context: Context, index: int, labels: Labels) -> Cause:
        own, steps = context.latest()
        lists = context.ranking.neighbors(self.similarity, own[: self.history], NEIGHBORS)
        spans = map(slice, lists.starts.tolist(), (lists.starts + lists.sizes).tolist())
        found = [lists.similarity[s][lists.ids[s] == context.items[index]].sum() for s in spans]
        item = int(own[np.argmax(found * steps[: self.history] ** -self.decay)])
        return Cause(0.0, f"{self.topic} {labels.item(item)}", item)


@dataclass(frozen=True, eq=False)
class Computed:
    """What is read off the list or the user's history. Its topic is all its explanation."""

    topic: str
    values: Callable[[Context], Floats | Mask]

    def cause(self, context: Context, index: int, labels: Labels) -> Cause:
        return Cause(0.0, self.topic)


def _given_scores(context: Context) -> Floats:
    given, scores = context.ranking.given_scores, np.zeros(len(context.items))
    scores[: len(given)] = _from_zero(given)
    return scores


def _from_zero(scores: Floats) -> Floats:
    return scores - float(np.fmin.reduce(scores, initial=0.0))


def _share_of_steps(context: Context) -> Floats:
    """In how many of the user's orders, or other steps, the item came."""
    times = context.profile.interactions.times
    steps = 1 + int(np.count_nonzero(times[1:] != times[:-1]))
    return _EVER.values(context) / (steps + 2)


def _users_repeats(context: Context) -> Floats:
    """For the user's own items, the share of repeats among all that the user did."""
    own = context.profile
    events = max(len(own.interactions.items), len(own.items), 1)
    return np.where(context.seen, 1 - len(own.items) / events, 0.0)


def _logs_repeats(context: Context) -> Floats:
    """For the user's own items, the share of repeats in the whole log."""
    share: float = context.kept("repeats", lambda: _REPEAT_RATE.fit(context).overall())
    return np.where(context.seen, share, 0.0)


def _disliked(context: Context) -> Mask:
    own = context.profile
    return context.among(own.items[~context.data.scale.likes(own.ratings, own.stated)])


def _only_rated(context: Context) -> Mask:
    """The items that the user has rated, and never bought or opened."""
    if not len(rated := context.profile.items[context.profile.stated]):
        return np.zeros(len(context.items), np.bool_)
    own = context.profile.interactions
    return context.among(rated) & ~context.among(own.items[~own.stated])


_OWN, _DEMAND = "in the user's history", "recent demand"
_EVER, _REPEAT_RATE = FromModel(_OWN, Frequency(decay=1)), FromModel("repeats", RepeatRate())
SIGNALS: dict[str, Any] = {
    "pipeline": Computed("its score from the pipeline, before the ranker", _given_scores),
    "seen": Computed(_OWN, lambda context: context.seen),
    "disliked": Computed("the user did not like it", _disliked),
    "only-rated": Computed("the user has rated it already", _only_rated),
    "frequency-medium": FromModel(_OWN, Frequency(decay=0.8)),
    "frequency-long": FromModel(_OWN, Frequency(decay=0.95)),
    "share-of-steps": Computed(_OWN, _share_of_steps),
    "users-repeats": Computed(_OWN, _users_repeats),
    "logs-repeats": Computed(_OWN, _logs_repeats),
    "recency-steps": FromModel(_OWN, Recency()),
    "recency-days": FromModel(_OWN, Recency(unit="days")),
    "due": FromModel(_OWN, Due()),
    "demand-hour": FromModel(_DEMAND, BestSellers(half_life=1 / 24)),
    "demand-day": FromModel(_DEMAND, BestSellers(half_life=1)),
    "demand-week": FromModel(_DEMAND, BestSellers(half_life=7)),
    "demand-months": FromModel(_DEMAND, BestSellers(half_life=60)),
    "demand-year": FromModel(_DEMAND, BestSellers(half_life=365)),
    "users": FromModel(_DEMAND, Popular()),
    "repeat-rate": _REPEAT_RATE,
    "like-rate": FromModel("likes", LikeRate()),
    "newness": FromModel("age", Newest(since="first-event")),
    "follows": FromNeighbors("often follows", Follows(), 10, 1.5),
    # No default has this one, but stored weights may.
    "rated-after": FromNeighbors("often follows", Follows(repeats=False), 10, 1.0),
    "popularity-match": FromModel("popularity", PopularityMatch()),
    "similar-users": FromSimilarUsers("similar users", SimilarSequences(k=70)),
    "similar-users-lately": FromSimilarUsers("similar users", SimilarUsers(k=100, days=30)),
    "similar-users-ever": FromSimilarUsers(
        "similar users", SimilarUsers(history=LONGEST_HISTORY, recency=0.25, days=0)
    ),
}
ABSOLUTE = frozenset({"share-of-steps", "users-repeats", "logs-repeats", "recency-days"})
"""These run from 0 to 1 as they are, and their level tells users and logs apart."""


@lru_cache
def _looked_up(names: tuple[str, ...]) -> tuple[list[Signal], Mask]:
    return [*map(signal_named, names)], np.array([name in ABSOLUTE for name in names], np.bool_)


def signal_named(name: str) -> Signal:
    if name in SIGNALS:
        signal: Signal = SIGNALS[name]
        return signal
    source = name.removeprefix(EXTRA)
    return Computed(f"its score from {source}", lambda c: _from_zero(c.ranking.sources[source]))
