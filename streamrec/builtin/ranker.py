"""The reranker `ranker`: a linear model over the signals of candidates from several sources."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from streamrec.builtin.lazy_kernels import kernels
from streamrec.builtin.signals import EXTRA, SIGNALS, Computed, Context, signal_named
from streamrec.builtin.weights import Weights, default_weights, features_of
from streamrec.errors import QueryError
from streamrec.plugin import Cause, Floats, Ints, Labels, Ranking, Reranker, Several

OWN_CANDIDATES, SIMILAR_USERS_CANDIDATES = 60, 60
BEST_SELLERS = {"demand-day": 40, "demand-week": 60}
"""How many candidates each of these signals adds."""
DECIMALS = 9
WIDEST_GAP = 20.0
"""A candidate this far below the best is ruled out, as a disliked one is. It gets the lowest score
of the others, so that it cannot shift theirs, on which boosts and diversity depend."""
USUAL_LENGTH = 16
"""The candidates after so many are sorted only if they are read."""


class _Scored(NamedTuple):
    features: Floats
    sums: Floats
    """The weighted sums, which order the candidates."""
    scores: Floats
    constant: float
    """What a score has beyond its sum."""


class Ranker(Reranker):
    """Scores candidates by many signals at once, with weights that `streamrec learn` can fit.

    The candidates are the pipeline's best items, the best sellers, the user's own most bought, and
    what similar users chose most. A score is a weighted sum of features, plus the constant that
    puts the last candidate level with the pipeline's last. Items past the first window keep their
    order and their scores.
    """

    name = "ranker"
    replaces_scores = True

    window: int = Field(
        default=100, ge=1, le=1000, description="How many of the pipeline's best are candidates."
    )
    signals: Several[str] = Field(
        default=(), description="Pipelines, models or similarities to use as further signals."
    )

    def consults(self) -> tuple[str, ...]:
        return self.signals

    def weights_for(self, context: Context) -> Weights:
        return _with_added(default_weights(_is_behavior(context)), self.signals)

    def extra_items(self, ranking: Ranking) -> Ints:
        if len(ranking.above):
            return super().extra_items(ranking)
        context = Context(ranking)
        sellers = context.kept("best sellers", partial(_best_sellers, context))
        similar = SIGNALS["similar-users-lately" if _is_behavior(context) else "similar-users"]
        sums, profile = similar.by_item(context).copy(), context.profile
        sums[profile.items] = 0  # by which those users were found
        chosen = _best(context, sums, context.data.items.number, SIMILAR_USERS_CANDIDATES)
        if profile.stated.all():  # a rating is not repeated
            return np.concatenate([sellers, chosen])
        counts = SIGNALS["frequency-long"].fit(context).score(profile, profile.items)
        own = _best(context, counts, profile.items, OWN_CANDIDATES)
        return np.concatenate([own, sellers, chosen])

    def rerank(self, ranking: Ranking) -> Iterator[tuple[int, float]]:
        if len(ranking.above):
            yield from enumerate(ranking.given_scores.tolist())
            return
        context = Context(ranking)
        _, sums, scores, _ = context.once("scored", self._scored)
        for start, stop in (0, USUAL_LENGTH), (USUAL_LENGTH, len(sums)):
            order = kernels.in_order(sums, ranking.items, context.data.items.rank, stop)[start:]
            yield from zip(order.tolist(), scores.take(order).tolist(), strict=True)

    def explain(self, ranking: Ranking, index: int, labels: Labels) -> Iterator[Cause]:
        if len(ranking.above):
            yield Cause(float(ranking.given_scores[index]), SIGNALS["pipeline"].topic)
            return
        context = Context(ranking)
        weights = self.weights_for(context)
        features, sums, scores, constant = context.once("scored", self._scored)
        parts = weights.parts(
            features[..., index], context.seen[index], context.is_browsing
        ).tolist()
        by_topic = defaultdict(list)
        for part, signal in zip(parts, map(signal_named, weights.signals), strict=True):
            if round(part, DECIMALS):
                by_topic[signal.topic].append((part, signal))
        for found in by_topic.values():
            # Some have no words beyond their topic.
            _, strongest = max(found, key=lambda each: (type(each[1]) is not Computed, each[0]))
            cause = strongest.cause(context, index, labels)
            yield cause._replace(weight=sum(part for part, _ in found))
        yield Cause(constant, "the same for every candidate")
        if raised := round(float(scores[index] - sums[index]) - constant, DECIMALS - 1):
            yield Cause(raised, "raised to the lowest score of the other candidates")

    def _scored(self, context: Context) -> _Scored:
        """The first window, the only one that the ranker reorders."""
        weights, given = self.weights_for(context), context.ranking.given_scores
        features = features_of(context.values(weights.signals))
        sums = weights.scores(features, context.seen, context.is_browsing).round(DECIMALS)
        lowest = float(sums[sums > sums.max() - WIDEST_GAP].min())
        constant = (max(float(given[-1]), 0.0) if len(given) else 0.0) - lowest
        return _Scored(features, sums, np.maximum(sums, lowest) + constant, constant)


class LearnedRanker(Ranker):
    """A ranker with the weights that the log holds for its pipeline."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    learned: Weights | None
    """None if they cannot be read. That fails this pipeline's lists, and no other query."""

    def weights_for(self, context: Context) -> Weights:
        if self.learned is None:
            raise QueryError(
                "this pipeline's learned weights are damaged, or from a newer streamrec; "
                "upgrade, or drop them with `streamrec learn --reset`"
            )
        return self.learned


def with_learned(
    rerankers: tuple[Reranker, ...], document: Mapping[str, Any], adds: bool = True
) -> tuple[Reranker, ...]:
    """With these weights in the ranker. If there is none and `adds`, one is put first."""
    if adds and not any(type(each) is Ranker for each in rerankers):
        rerankers = Ranker(), *rerankers
    try:
        weights = Weights.parse(document)
    except (LookupError, TypeError, ValueError):
        weights = None
    return tuple(
        LearnedRanker(**dict(each), learned=weights and _with_added(weights, each.signals))
        if type(each) is Ranker
        else each
        for each in rerankers
    )


@lru_cache
def _with_added(weights: Weights, added: tuple[str, ...]) -> Weights:
    """For its built-in signals, and just those others that the ranker is given now."""
    built_in = [name for name in weights.signals if name in SIGNALS]
    return weights.for_signals([*built_in, *(EXTRA + name for name in dict.fromkeys(added))])


def _is_behavior(context: Context) -> bool:
    """Whether most of the log, or most of this user's history, is not ratings."""
    own = context.profile
    is_mostly_unrated = own.user >= 0 and 2 * np.count_nonzero(own.stated) < len(own.stated)
    return bool(context.data.scale.implicit or is_mostly_unrated)


def _best_sellers(context: Context) -> Ints:
    numbers = context.data.items.number
    found = [
        _best(context, SIGNALS[name].fit(context).grown, numbers, count)
        for name, count in BEST_SELLERS.items()
    ]
    return np.concatenate(found)


def _best(context: Context, values: Floats, items: Ints, count: int) -> Ints:
    least = max(np.partition(values, -count)[-count], 0.0) if len(values) > count else 0.0
    return kernels.best_of(values, items, count, least, context.data.items.rank)
