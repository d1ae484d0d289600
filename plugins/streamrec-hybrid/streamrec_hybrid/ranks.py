"""Turns scores of any kind into ranks, and ranks into values that can be added."""

import numpy as np

from streamrec.plugin import Floats, Ints, Mask

HALVING_RANK = 60


def worth(above: Floats | Ints) -> Floats:
    """What a place with so many items above it is worth: 1 at the top, however long the list."""
    return np.divide(HALVING_RANK, HALVING_RANK + above)


def rank_values(scores: Floats, unseen: Mask) -> Floats:
    """The worth of each score's rank among the unseen items. Ties share their middle rank."""
    scored = np.flatnonzero(~np.isnan(scores))
    order = scored[np.argsort(-scores[scored])]
    falling = -scores[order]
    rivals = falling[unseen[order]]
    better, as_good = rivals.searchsorted(falling, "left"), rivals.searchsorted(falling, "right")
    values = np.full(len(scores), np.nan)
    values[order] = worth(better + np.maximum(as_good - better - 1, 0) / 2)
    return values


def best_first(scores: Floats, items: Ints) -> Ints:
    """`items` by falling score. Ties keep their order, as do those without a score, at the end."""
    return items[np.argsort(-scores[items], kind="stable")]
