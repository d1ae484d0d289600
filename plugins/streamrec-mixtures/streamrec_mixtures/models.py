"""The two mixture models: their options, and where EM starts from."""

from abc import abstractmethod
from typing import Self

import numpy as np
from pydantic import Field

from streamrec.plugin import Data, Floats, Model, one_blas_thread, require_memory
from streamrec_mixtures.annealing import Annealer, Stage
from streamrec_mixtures.em import Decoupled, Direct, Response, Tables, normalized
from streamrec_mixtures.fit import MixtureFit
from streamrec_mixtures.observations import MOST_LEVELS, Observations
from streamrec_mixtures.spectral import spectral_start

VALIDATION_SHARE = 0.1
FEWEST_HELD_OUT = 50
"""Fewer ratings cannot tell a good start from a bad one, so the training error does."""
ENOUGH_FOR_ALL_CLASSES = 2000
LAST_STEPS = 3
"""Steps on all the ratings, the held-out ones too, once b is settled."""
BYTES_PER_RATING = 200
OWN_QUANTILE = 0.9


class Mixture(Model):
    user_classes: int = Field(
        default=10, ge=1, le=200, description="User classes; by default fewer on few ratings."
    )
    item_classes: int = Field(
        default=20, ge=1, le=200, description="Item classes; by default fewer on few ratings."
    )
    smoothing: float = Field(
        default=0.01, ge=0, le=1000, description="The pseudo-count in the tables other than P(y|i)."
    )
    item_smoothing: float = Field(
        default=0.1, ge=0, le=1000, description="The pseudo-count in P(y|i); it damps rare items."
    )
    fold_in_smoothing: float = Field(
        default=0.1, ge=0, le=1000, description="The pseudo-count of a user's classes in a query."
    )
    cooling: float = Field(
        default=0.9, ge=0.5, le=1, description="What annealing multiplies b by; 1 is plain EM."
    )
    restarts: int = Field(
        default=5, ge=1, le=100, description="Starts, of which the best is annealed."
    )
    iterations: int = Field(
        default=100, ge=1, le=10_000, description="The most steps of EM at one value of b."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the starts and the held-out ratings.")

    def fit(self, data: Data) -> MixtureFit:
        self._require_memory(data)
        with one_blas_thread():
            return self._sized_for(data.size)._learn(data)

    def _sized_for(self, ratings: int) -> Self:
        """With fewer default classes on few ratings, where pseudo-counts would outweigh those."""
        share = min(1.0, (ratings / ENOUGH_FOR_ALL_CLASSES) ** 0.5)
        defaults = {"user_classes", "item_classes"} - self.model_fields_set
        fewer = {name: max(2, int(share * getattr(self, name))) for name in defaults}
        return self.model_copy(update=fewer)

    def _learn(self, data: Data) -> MixtureFit:
        random = np.random.default_rng(self.seed)
        observed = Observations(data, random)
        sample = observed.sample
        size = int(VALIDATION_SHARE * len(sample.users))
        held = random.permutation(len(sample.users)) < (size if size >= FEWEST_HELD_OUT else 0)
        annealer = Annealer(
            sample.take(~held),
            sample.take(held) if held.any() else sample,
            observed.levels.values,
            self.smoothing,
            self.item_smoothing,
            self.iterations,
        )
        best: Stage | None = None
        for turn in data.rounds(self.restarts + 1):
            if best and turn == self.restarts:
                best = annealer.cool(best, self.cooling)
            else:
                start = self.start(observed, random)
                if turn % 2:
                    start = spectral_start(start, annealer.training, annealer.values, turn, random)
                stage = annealer.run_em(start, 1.0)
                best = best if best and best.error <= stage.error else stage
        assert best is not None
        tables = best.tables
        for _ in range(LAST_STEPS):
            tables = tables.step(sample, best.b, self.smoothing, self.item_smoothing)
        return MixtureFit(observed, tables, self.fold_in_smoothing)

    def start(self, observed: Observations, random: np.random.Generator) -> Tables:
        user_probs = random.dirichlet(np.ones(self.user_classes), observed.user_count)
        item_probs = random.dirichlet(np.ones(self.item_classes), len(observed.items))
        rating_probs, response = self._start_response(observed, random)
        return Tables(user_probs, rating_probs, item_probs, response)

    @abstractmethod
    def _start_response(
        self, observed: Observations, random: np.random.Generator
    ) -> tuple[Floats, Response]:
        """P(s|u), and the response."""

    def _rating_classes(self) -> int:
        return 1

    def _require_memory(self, data: Data) -> None:
        users, items = (np.count_nonzero(side.count) for side in (data.users, data.items))
        levels = min(max(len(data.scale.levels) or MOST_LEVELS, 2), MOST_LEVELS)
        classes, outcomes = self.user_classes * self._rating_classes(), levels * self.item_classes
        per_user = 3 * classes + 2 * outcomes + 6 * self.user_classes
        cells = users * per_user + 9 * items * self.item_classes + 10 * classes * outcomes
        remedy = "lower its option `item_classes` or `user_classes`"
        require_memory(data, self, BYTES_PER_RATING * data.size, int(8 * cells), remedy)


class FlexibleMixture(Mixture):
    """The flexible mixture model: a rating depends on a hidden user class and item class."""

    name = "fmm"

    def _start_response(
        self, observed: Observations, random: np.random.Generator
    ) -> tuple[Floats, Response]:
        shape = self.user_classes, self.item_classes
        ratings = random.dirichlet(np.ones(len(observed.levels.values)), shape)
        return np.ones((observed.user_count, 1)), Direct(ratings)


class Decoupling(Mixture):
    """A mixture model that tells what a user prefers from how that user rates."""

    name = "decoupling"

    rating_classes: int = Field(
        default=5, ge=1, le=50, description="The number of rating habits, such as harsh or kind."
    )
    preferences: int = Field(
        default=2, ge=2, le=10, description="The number of hidden degrees of preference."
    )

    def _rating_classes(self) -> int:
        return self.rating_classes

    def _start_response(
        self, observed: Observations, random: np.random.Generator
    ) -> tuple[Floats, Response]:
        # From a random start, rating classes often take over the work of the user classes.
        (users, _, levels), classes = observed.sample, self.rating_classes
        means = np.bincount(users, observed.levels.values[levels]) / np.bincount(users)
        own = np.quantile(means, np.arange(1, classes) / classes).searchsorted(means)
        rating_probs = np.full((len(own), classes), (1 - OWN_QUANTILE) / max(classes - 1, 1))
        rating_probs[np.arange(len(own)), own] = OWN_QUANTILE

        usage = np.ones((classes, len(observed.levels.values)))
        np.add.at(usage, (own[users], levels), 1)
        usage = normalized(usage)
        # The higher a preference, the more it favours the upper part of its class's ratings.
        mid_quantiles = usage.cumsum(1) - usage / 2
        tilts = np.linspace(-4, 4, self.preferences)[:, None]
        ratings = normalized(usage[:, None] * np.exp(tilts * mid_quantiles[:, None]))
        shape = self.user_classes, self.item_classes
        preferences = random.dirichlet(np.ones(self.preferences), shape)
        return normalized(rating_probs), Decoupled(preferences, ratings)
