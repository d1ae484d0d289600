"""Kernels for EM's two passes over all ratings: the E-step, and the predictions.

This module loads numba, so it is imported on first use.
"""

import numpy as np

from streamrec.plugin import Floats, Ints, kernel


@kernel(fastmath=True)
def e_step(
    users: Ints,
    items: Ints,
    levels: Ints,
    user_terms: Floats,
    item_terms: Floats,
    user_sums: Floats,
    item_sums: Floats,
) -> None:
    """Sum each rating's posterior over the item classes y, which is the product of two terms.

    The terms are `user_terms[user, level, y]` and `item_terms[item, y]`, normalised over y.
    `item_sums` sums the posteriors by item. `user_sums` sums them by user and level, divided by
    `user_terms`.
    """
    for k in range(len(users)):
        user, item, level = users[k], items[k], levels[k]
        total = 1e-300
        for y in range(item_terms.shape[1]):
            total += user_terms[user, level, y] * item_terms[item, y]
        inverse = 1 / total
        for y in range(item_terms.shape[1]):
            part = item_terms[item, y] * inverse
            user_sums[user, level, y] += part
            item_sums[item, y] += part * user_terms[user, level, y]


@kernel(fastmath=True)
def products(users: Ints, items: Ints, left: Floats, right: Floats) -> Floats:
    """`left[user] · right[item]` for each rating."""
    result = np.zeros(len(users))
    for k in range(len(users)):
        for y in range(right.shape[1]):
            result[k] += left[users[k], y] * right[items[k], y]
    return result
