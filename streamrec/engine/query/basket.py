"""A basket on top of a user's history, for one query. Nothing is stored."""

import numpy as np

from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.matrix import Ratings
from streamrec.plugin import Ints

_COLUMNS = ("ids", "values", "times", "kinds", "steps")


def with_basket(history: UserHistory, ratings: Ratings, items: Ints) -> UserHistory:
    """As if the user had just now liked these items, all at once."""
    basket, span = UserHistory.of_guest(ratings, items).pool, history.span
    kept = span.start + np.flatnonzero(~np.isin(history.items, items))
    own = {name: getattr(history.pool, name)[kept] for name in _COLUMNS}
    # An entry that the basket replaces may have been the only one at its time.
    distinct, steps = np.unique(own["steps"], return_inverse=True)
    own["steps"], basket.steps[:] = steps.astype(np.int32), len(distinct)
    joined = {name: np.append(own[name], getattr(basket, name)) for name in _COLUMNS}
    return history._replace(pool=basket._replace(**joined), span=slice(0, len(joined["ids"])))
