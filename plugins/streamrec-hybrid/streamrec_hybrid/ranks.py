"""Reciprocal rank fusion: turns scores of any kind into values that can be added."""

import numpy as np

from streamrec.plugin import Floats, Ints, Mask

HALVING_RANK = 60


def reciprocal_rank(above: Floats | Ints) -> Floats:
    """k / (k + the number of items above): 1 at the top, however long the list."""
    return np.divide(HALVING_RANK, HALVING_RANK + above)


def rank_values(scores: Floats, unseen: Mask) -> Floats:
    """Each score's reciprocal rank among the unseen items. Ties share their middle rank."""
    scored = np.flatnonzero(~np.isnan(scores))
    order = scored[np.argsort(-scores[scored])]
    negated = -scores[order]
    unseen_scores = negated[unseen[order]]
    better, as_good = (
        unseen_scores.searchsorted(negated, "left"),
        unseen_scores.searchsorted(negated, "right"),
    )
    values = np.full(len(scores), np.nan)
    values[order] = reciprocal_rank(better + np.maximum(as_good - better - 1, 0) / 2)
    return values


def best_first(scores: Floats, items: Ints) -> Ints:
    """`items` by falling score. Ties keep their order, as do those without a score, at the end."""
    return items[np.argsort(-scores[items], kind="stable")]
