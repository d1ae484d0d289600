"""The two loops over all ratings."""

import numpy as np
from numba import njit

from streamrec.plugin import Floats, Ints


@njit(cache=True, nogil=True, fastmath=True)  # type: ignore[untyped-decorator]
def share_out(
    users: Ints, items: Ints, levels: Ints, wants: Floats, offers: Floats, met: Floats, seen: Floats
) -> None:
    """Divide each rating among the item classes y, in proportion to its two sides' product.

    The sides are `wants[user, level, y]` and `offers[item, y]`. `seen` gathers the items' shares,
    and `met` the users' shares divided by `wants`.
    """
    for k in range(len(users)):
        user, item, level = users[k], items[k], levels[k]
        total = 1e-300
        for y in range(offers.shape[1]):
            total += wants[user, level, y] * offers[item, y]
        inverse = 1 / total
        for y in range(offers.shape[1]):
            part = offers[item, y] * inverse
            met[user, level, y] += part
            seen[item, y] += part * wants[user, level, y]


@njit(cache=True, nogil=True, fastmath=True)  # type: ignore[untyped-decorator]
def products(users: Ints, items: Ints, left: Floats, right: Floats) -> Floats:
    """`left[user] · right[item]` for each rating."""
    result = np.zeros(len(users))
    for k in range(len(users)):
        for y in range(right.shape[1]):
            result[k] += left[users[k], y] * right[items[k], y]
    return result
