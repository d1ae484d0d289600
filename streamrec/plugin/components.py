"""The kinds of component. A component's fields are its options."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Protocol, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from streamrec.errors import QueryError
from streamrec.jit.types import Floats, Ints, Mask
from streamrec.plugin.arrays import ratio
from streamrec.plugin.lists import TopLists
from streamrec.plugin.quotient import Quotient
from streamrec.plugin.scale import Scale
from streamrec.plugin.statistics import Declared, Scope
from streamrec.plugin.views import Candidates, Data, Given, Neighbors, Pairs, Profile, Ranking
from streamrec.settings import By

Gives = Literal["rating", "score", "both"]
"""A rating predicts and ranks, and a score only ranks. A live model that gives `both` ranks with
its fit's `score` and predicts with its `predict`."""


T = TypeVar("T")


def _split(given: object) -> object:
    # A URL turns an unescaped plus into a space.
    return given.replace("+", " ").split() if isinstance(given, str) else given


Several = Annotated[tuple[T, ...], BeforeValidator(_split)]
"""An option that holds a list, which is typed as `a+b+c`."""


def spelled(value: object) -> str:
    """An option's value as it is typed."""
    if isinstance(value, tuple):
        return "+".join(str(each).replace("+", "") for each in value)  # 1e+16 is also 1e16
    return str(value)


class FitRefused(QueryError):  # noqa: N818
    """Raised by `fit` for data that the model cannot take. Its message names the remedy."""


class Component(BaseModel):
    """A named, immutable part of a pipeline. Its methods are pure, and may run on any thread."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    kind: ClassVar[str]
    name: ClassVar[str]

    def __str__(self) -> str:
        """The component as a user would name it, with the options that were given."""
        given = self.model_fields_set
        options = [f"{key}={spelled(value)}" for key, value in self if key in given]
        return f"{self.name}:{','.join(options)}" if options else self.name


class Stage(Component):
    """A similarity, selector or combiner: a component that works on pairs."""

    statistics: ClassVar[tuple[Declared, ...]] = ()

    def declare(self, scale: Scale) -> tuple[Declared, ...]:
        """The pair statistics to keep. Override this where they depend on options or the scale."""
        return self.statistics

    def objection(self, usage: Usage) -> str | None:
        """Why this component makes no sense in `usage`, if it does not."""
        return None


class Similarity(Stage):
    """Says how alike the two sides of each pair are.

    An asymmetric one goes from `left` to `right` in every query: `right` is a neighbour to show
    in the list of `left`. So by item, `left` is an item that the user rated and `right` the item
    to score. By user, `left` is the user who asks.
    """

    kind = "similarity"

    shrink: float = Field(
        default=10.0, ge=0, description="Multiply by n / (n + shrink), n being the co-raters."
    )
    min_support: int = Field(default=1, ge=1, description="The fewest co-raters that count.")

    @abstractmethod
    def score(self, pairs: Pairs) -> Floats:
        """One finite value a pair, from that pair alone: above 0 is alike, NaN is no evidence."""

    def quotient(self, scale: Scale) -> Quotient | None:
        """What `score` computes, if it has this form. The core then scores only the best pairs."""
        return None

    def scope(self) -> Scope:
        """What its statistics and totals are summed over, such as only purchases."""
        return Scope()

    def calibrated(self) -> bool:
        """Whether a blend may add its models to the neighbours' scores as those are.

        Otherwise they are first scaled to a fixed sum, so the similarity's unit does not matter.
        """
        return False


class Selector(Stage):
    """Picks the neighbours to keep."""

    kind = "selector"
    per_target: ClassVar[bool] = False
    """Whether, by user, it chooses anew for each item to score, as `Candidates.target_items`."""

    negative: bool = Field(default=False, description="Also consider similarities of 0 and below.")

    @abstractmethod
    def select(self, candidates: Candidates) -> Mask:
        """True for each candidate to keep."""

    def among(self) -> int | None:
        """A k, if all but the k most similar candidates make no difference to `select`."""
        return None


class Combiner(Stage):
    """Turns each target's neighbours into a rating, or into a score that only ranks."""

    kind = "combiner"
    gives: ClassVar[Gives] = "rating"

    @abstractmethod
    def combine(self, neighbors: Neighbors) -> Floats:
        """One finite value a target, or NaN to abstain. The core clips ratings to the scale."""

    def explain(self, neighbors: Neighbors) -> Floats:
        """Each neighbour's part of its target's value. What is left over is the baseline's.

        Unless a combiner knows better, the value is shared out by absolute similarity.
        """
        weights = np.abs(neighbors.similarity)
        return weights * ratio(self.combine(neighbors), neighbors.sum(weights))[neighbors.group]


class WeightedSum(Combiner):
    """A ranking score of the form Σ similarity · weight, which the core computes much faster.

    It abstains where no neighbour's rating has a weight above 0.
    """

    gives = "score"

    @abstractmethod
    def weigh(self, given: Given) -> Floats:
        """Each rating's weight, from that rating alone. One of 0 or less counts for nothing."""

    def combine(self, neighbors: Neighbors) -> Floats:
        weights = np.fmax(self.weigh(neighbors), 0)
        scores = neighbors.sum(neighbors.similarity * weights)
        return np.where(neighbors.sum(weights) > 0, scores, np.nan)

    def explain(self, neighbors: Neighbors) -> Floats:
        return neighbors.similarity * np.fmax(self.weigh(neighbors), 0)


class Fit(Protocol):
    """What a model learned. Unless the model is live, it must pickle and not keep the `Data`."""

    def score(self, profile: Profile, items: Ints) -> Floats:
        """This user's rating or score of each item, or NaN to abstain.

        The profile is current, so fold it in. It holds, like `items`, only items that the
        fit's data had numbered.
        """


class Model(Component):
    """Answers from something learned on all the ratings, in place of neighbours."""

    kind = "model"
    gives: ClassVar[Gives] = "rating"
    live: ClassVar[bool] = False
    """Whether `fit` is cheap enough to run after every change, which keeps answers exact."""

    @abstractmethod
    def fit(self, data: Data) -> Fit:
        """Learn from at least one rating."""

    def consults(self, predicting: bool) -> tuple[str, ...]:
        """The pipelines that a live model may ask, so that they are checked along with its own."""
        return ()


@dataclass(frozen=True, slots=True)
class ItemScores:
    """A fit that gives every user the same value for an item."""

    scores: Floats

    def score(self, profile: Profile, items: Ints) -> Floats:
        return self.scores[items]


class Reranker(Component):
    """Reorders, rescores or drops the best items of a list, a window at a time.

    It never learns which page was asked for, so pages agree whatever it does.
    """

    kind = "reranker"
    reason: ClassVar[str] = ""
    """What an explanation says of the difference that it made to a score."""
    replaces_scores: ClassVar[bool] = False
    """True if its scores do not scale with those that it is given. A boost then comes after it."""

    window: int = Field(
        default=200, ge=1, le=1000, description="How many of the best items compete at a time."
    )

    @abstractmethod
    def rerank(self, ranking: Ranking) -> Iterable[tuple[int, float]]:
        """The items to list, in order, each as its index in `ranking` and its finite new score.

        The core reads only as many as it needs, so yield them. If it needs more, it calls this
        again with the next window.
        """

    def consults(self) -> tuple[str, ...]:
        """Pipelines or models to use as further sources. Their best items join the first window."""
        return ()

    def extra_items(self, ranking: Ranking) -> Ints:
        """Items to add to this window. The core skips those that are filtered out or listed."""
        return np.empty(0, np.int32)


class Metric(Component):
    """Judges the top-n lists of an evaluation."""

    kind = "metric"

    @abstractmethod
    def measure(self, lists: TopLists) -> Floats:
        """One finite value a list, from that list alone, or NaN to leave it out of the mean."""


@dataclass(frozen=True)
class Usage:
    """The stages of a neighbourhood pipeline, in order."""

    by: By
    similarity: Similarity
    selectors: tuple[Selector, ...]
    combiner: Combiner
