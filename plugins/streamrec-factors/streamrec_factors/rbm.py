"""A restricted Boltzmann machine with a softmax unit for each rated item."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from streamrec.plugin import Data, Floats, Ints, Labels, Row
from streamrec_factors.base import RatingFit, RatingModel, products
from streamrec_factors.explain import factor_rows
from streamrec_factors.ratings import History, StandardizedMatrix

START_DEVIATION = 0.01
PRIOR_RATINGS = 10
"""An item's rating frequencies are smoothed with this many ratings, spread as all ratings are."""


class Rbm(RatingModel):
    """A restricted Boltzmann machine over rating levels, learned by contrastive divergence.

    P(h_f = 1 | v) = sigmoid(c_f + Σ over rated i of W[i, r_i, f])
    P(v_i = k | h) = softmax over k of b[i, k] + Σ_f h_f·W[i, k, f]
    """

    name = "rbm"
    size_option = "hidden"

    hidden: int = Field(default=50, ge=1, le=2000, description="Binary hidden units.")
    epochs: int = Field(default=30, ge=1, le=10_000, description="Passes over the users.")
    rate: float = Field(
        default=0.02, gt=0, le=1, description="The first learning rate; it falls evenly to 0."
    )
    decay: float = Field(default=0.02, ge=0, le=1, description="The weight decay.")
    levels: int = Field(
        default=5, ge=2, le=100, description="The most rating levels; more are binned to fit."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the start, the order and the sampling.")

    def memory(self, users: int, items: int, ratings: int) -> int:
        return self.hidden * 8 * users + (12 * self.hidden + 40) * items * self.levels

    def learn(self, matrix: StandardizedMatrix, data: Data) -> "Machine":
        from streamrec_factors.kernels import cd_epoch

        random, (users, items) = np.random.default_rng(self.seed), matrix.shape
        edges = level_edges(matrix.values, self.levels)
        levels, depth = edges.searchsorted(matrix.values), len(edges) + 1
        counts = np.bincount(matrix.items * depth + levels, minlength=items * depth)
        counts = counts.reshape(items, depth)
        overall = counts.sum(axis=0)
        smoothed = counts + PRIOR_RATINGS * overall / overall.sum()

        weights = random.standard_normal((items, depth, self.hidden), np.float32)
        weights *= START_DEVIATION
        level_biases = np.log(smoothed / smoothed.sum(axis=1, keepdims=True)).astype(np.float32)
        machine = weights, level_biases, np.zeros(self.hidden, np.float32)
        rows = matrix.offsets, matrix.items, levels
        for epoch in data.rounds(self.epochs):
            rate = np.float32(self.rate * (1 - epoch / self.epochs))
            uniforms = random.random((users, self.hidden), np.float32)
            order = random.permutation(users)
            cd_epoch(order, rows, machine, uniforms, rate, np.float32(self.decay))

        means = np.bincount(levels, matrix.values) / overall
        return Machine(
            matrix.encoding, edges, means, *(part.astype(np.float64) for part in machine)
        )


def level_edges(values: Floats, most: int) -> Floats:
    """The borders between at most `most` levels, each of which holds some of the values."""
    centers = np.unique(values)
    if len(centers) > most:
        # The ends are always centres, so that one very common value cannot take every level.
        centers = np.unique(np.quantile(values, np.linspace(0, 1, most), method="nearest"))
    return (centers[:-1] + centers[1:]) / 2


@dataclass(frozen=True)
class Machine(RatingFit):
    edges: Floats
    means: Floats
    """The mean value in each level."""
    weights: Floats
    level_biases: Floats
    hidden_biases: Floats

    def estimate(self, history: History, items: Ints) -> Floats:
        """The expected level, given the hidden units' probabilities."""
        levels = self.edges.searchsorted(history.values)
        inputs = self.hidden_biases + self.weights[history.items, levels].sum(axis=0)
        hidden = (1 + np.tanh(inputs / 2)) / 2  # the sigmoid, without overflow
        # One row a level and one column an item, as numpy reduces long rows far faster.
        cells = items * len(self.means) + np.arange(len(self.means))[:, None]
        activations = products(self.weights.reshape(-1, len(hidden)), cells.ravel(), hidden)
        energies = self.level_biases.ravel()[cells] + activations.reshape(cells.shape)
        odds = np.exp(energies - energies.max(axis=0))
        expected: Floats = self.means @ odds / odds.sum(axis=0)
        return expected

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        pulls = (self.means - self.means.mean()) @ self.weights
        return factor_rows(pulls, self.encoding.items, labels, item)
