"""Fits the ranker's weights to recorded candidates, by a softmax loss over each question's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrec.builtin.weights import Weights, features_of
from streamrec.plugin import Floats, Mask, one_blas_thread

PENALTY = 2.0
"""How hard each weight is pulled towards its prior, beside questions that weigh about 1 each."""
CURVATURE_SAMPLE = 600
POWER, USUAL_CHANCE = 0.4, 1 / 30
"""The loss takes a power of each chance where cross-entropy takes its logarithm. So right answers
that have no hope of the top ten count for less, as in nDCG@10."""


class Example(NamedTuple):
    """One question's candidates."""

    values: Floats
    """By signal and candidate."""
    seen: Mask
    is_browsing: bool
    gains: Floats
    """What each candidate would add to the list's nDCG at its top: 0 unless it was right."""


def fit(examples: Sequence[Example], prior: Weights, penalty: float = PENALTY) -> Weights:
    """Minimise the loss + penalty / 2 · |weights − prior|², by L-BFGS.

    The loss is a generalised cross-entropy, −Σ gain · (softmax / USUAL_CHANCE)^POWER / POWER.
    Features are highly correlated, so the search runs in coordinates in which the loss is about
    round. That takes a few dozen passes in place of hundreds.
    """
    from scipy.linalg import cholesky, solve_triangular
    from scipy.optimize import minimize

    if not (useful := [each for each in examples if each.gains.any()]):
        return prior
    loss, start = _Loss(useful), prior.table.ravel()
    with one_blas_thread():
        curvature = loss.curvature(start) + penalty * np.eye(len(start))
        whitening = solve_triangular(cholesky(curvature), np.eye(len(start)))

        def objective(point: Floats) -> tuple[float, Floats]:
            change = whitening @ point
            value, gradient = loss.with_gradient(start + change)
            return value + penalty / 2 * change @ change, (gradient + penalty * change) @ whitening

        options = {"maxiter": 100, "ftol": 3e-6}
        best = minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options).x
    return Weights(prior.signals, (start + whitening @ best).reshape(prior.table.shape))


def losses(examples: Sequence[Example], weights: Weights) -> Floats:
    """Each question's part of the loss that `fit` lowers."""
    found, is_useful = np.zeros(len(examples)), np.array([each.gains.any() for each in examples])
    if is_useful.any():
        useful = [each for each in examples if each.gains.any()]
        found[is_useful] = _Loss(useful).by_question(weights.table.ravel())
    return found


class _Loss:
    """All candidates end to end, in single precision, as there may be a million."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._sizes = np.array([len(each.seen) for each in examples])
        self._starts = self._sizes.cumsum() - self._sizes
        self._features = np.empty((self._sizes.sum(), 2 * len(examples[0].values)), np.float32)
        for start, each in zip(self._starts, examples, strict=True):
            features = features_of(each.values.astype(np.float64)).reshape(-1, len(each.seen))
            self._features[start : start + len(each.seen)] = features.T
        seen = np.concatenate([each.seen for each in examples])
        browsing = np.repeat([each.is_browsing for each in examples], self._sizes)
        self._conditions = np.array([np.ones(len(seen)), seen, browsing], np.float32)
        self._gains = np.concatenate([each.gains for each in examples])
        self._right = np.flatnonzero(self._gains)
        self._totals = np.add.reduceat(self._gains, self._starts)

    def with_gradient(self, weights: Floats) -> tuple[float, Floats]:
        logs = self._log_chances(weights)
        earned = self._earned(logs)
        excess = np.exp(logs) * np.add.reduceat(earned, self._starts).repeat(self._sizes) - earned
        gradient = (self._conditions * excess.astype(np.float32)) @ self._features
        return -float(earned.sum()) / POWER, gradient.ravel().astype(np.float64)

    def by_question(self, weights: Floats) -> Floats:
        return -np.add.reduceat(self._earned(self._log_chances(weights)), self._starts) / POWER

    def curvature(self, weights: Floats) -> Floats:
        """The second derivatives of plain cross-entropy, estimated from some of the questions."""
        chances, stride = (
            np.exp(self._log_chances(weights)),
            -(-len(self._sizes) // CURVATURE_SAMPLE),
        )
        total = np.zeros((len(weights), len(weights)))
        for question in range(0, len(self._sizes), stride):
            rows = slice(self._starts[question], self._starts[question] + self._sizes[question])
            crossed = self._conditions.T[rows, :, None] * self._features[rows, None, :]
            crossed = crossed.reshape(len(crossed), -1)
            centered = crossed - chances[rows] @ crossed
            total += stride * self._totals[question] * (centered.T * chances[rows]) @ centered
        return total

    def _earned(self, logs: Floats) -> Floats:
        earned, right = np.zeros(len(logs)), self._right
        earned[right] = self._gains[right] * (np.exp(logs[right]) / USUAL_CHANCE) ** POWER
        return earned

    def _log_chances(self, weights: Floats) -> Floats:
        by_condition = weights.reshape(3, -1).astype(np.float32) @ self._features.T
        scores = (by_condition * self._conditions).sum(axis=0, dtype=np.float64)
        scores -= np.maximum.reduceat(scores, self._starts).repeat(self._sizes)
        totals = np.add.reduceat(np.exp(scores), self._starts)
        logs: Floats = scores - np.log(totals).repeat(self._sizes)
        return logs
