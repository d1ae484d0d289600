"""The probability tables, and one step of EM on them.

x is a user class, s a rating class, y an item class, z a preference and r a level. Both models are
P(r|u,i) = Σ P(x|u) P(s|u) P(y|i) P(r|x,s,y), and differ only in the last factor, the response.
"""

from typing import NamedTuple, Protocol

import numpy as np

from streamrec.plugin import Floats
from streamrec_mixtures.observations import Sample


def normalized(counts: Floats, smoothing: float = 0.0) -> Floats:
    """Counts as probabilities along the last axis. No counts at all give equal ones."""
    counts = counts + max(smoothing, 1e-100)
    probabilities: Floats = counts / counts.sum(-1, keepdims=True)
    return probabilities


class Response(Protocol):
    """How ratings depend on the hidden classes."""

    def joint(self, b: float) -> Floats:
        """P(r|x,s,y) as [x, s, r, y], with every factor raised to b."""

    def updated(self, gradients: Floats, b: float, smoothing: float) -> "Response":
        """The M-step, given that `gradients * joint(b)` are the expected counts."""


class Direct(NamedTuple):
    """The flexible mixture model's response, which has a single rating class."""

    ratings: Floats
    """P(r|x,y) as [x, y, r]."""

    def joint(self, b: float) -> Floats:
        return (self.ratings**b).transpose(0, 2, 1)[:, None]

    def updated(self, gradients: Floats, b: float, smoothing: float) -> "Direct":
        return Direct(normalized(self.ratings**b * gradients[:, 0].transpose(0, 2, 1), smoothing))


class Decoupled(NamedTuple):
    """Taste decides the preference, and the rating class how a preference is put in a rating."""

    preferences: Floats
    """P(z|x,y) as [x, y, z]."""
    ratings: Floats
    """P(r|z,s) as [s, z, r]."""

    def joint(self, b: float) -> Floats:
        joint: Floats = np.einsum("xyz,szr->xsry", self.preferences**b, self.ratings**b)
        return joint

    def updated(self, gradients: Floats, b: float, smoothing: float) -> "Decoupled":
        preferences, ratings = self.preferences**b, self.ratings**b
        return Decoupled(
            normalized(preferences * np.einsum("xsry,szr->xyz", gradients, ratings), smoothing),
            normalized(ratings * np.einsum("xsry,xyz->szr", gradients, preferences), smoothing),
        )


class Tables(NamedTuple):
    user_probs: Floats
    """P(x|u)"""
    rating_probs: Floats
    """P(s|u)"""
    item_probs: Floats
    """P(y|i)"""
    response: Response

    def step(self, sample: Sample, b: float, smoothing: float, item_smoothing: float) -> "Tables":
        """One E-step and M-step, in which a rating's q(x,s,y,z) ∝ its probability to the power b.

        A user's ratings of one level share the sums over x and s, so each costs a pass over y.
        """
        from streamrec_mixtures.kernels import e_step

        users, joint = len(self.user_probs), self.response.joint(b)
        x, s, r, y = joint.shape
        classes, flat = _both(self.user_probs**b, self.rating_probs**b), joint.reshape(x * s, r * y)
        user_terms = (classes @ flat).reshape(users, r, y)
        user_sums, item_sums = np.zeros_like(user_terms), np.zeros_like(self.item_probs)
        e_step(*sample, user_terms, self.item_probs**b, user_sums, item_sums)

        met_flat = user_sums.reshape(users, r * y)
        counts = (classes * (met_flat @ flat.T)).reshape(users, x, s)
        return Tables(
            normalized(counts @ np.ones(s), smoothing),
            normalized(np.ones(x) @ counts, smoothing),
            normalized(item_sums, item_smoothing),
            self.response.updated((classes.T @ met_flat).reshape(joint.shape), b, smoothing),
        )

    def error(self, sample: Sample, values: Floats) -> float:
        """The root mean squared error of the expected rating, where level r is `values[r]`."""
        from streamrec_mixtures.kernels import products

        expected = (values @ self.response.joint(1.0)).reshape(-1, self.item_probs.shape[1])
        by_item_class = _both(self.user_probs, self.rating_probs) @ expected
        errors = (
            products(sample.users, sample.items, by_item_class, self.item_probs)
            - values[sample.levels]
        )
        return float(np.sqrt(np.mean(errors**2)))


def _both(user_probs: Floats, rating_probs: Floats) -> Floats:
    """Each user's P(x|u) P(s|u), in one row."""
    return (user_probs[:, :, None] * rating_probs[:, None, :]).reshape(len(user_probs), -1)
