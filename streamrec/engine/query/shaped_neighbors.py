"""The options `boost`, `pin` and `max_per` for `similar`, with the rules of `placement.py`."""

import numpy as np

from streamrec.engine.query.filters import Filters
from streamrec.engine.query.placement import Caps
from streamrec.engine.query.program import boosted, boosts_of
from streamrec.engine.query.similar import Nearest
from streamrec.engine.store import Store
from streamrec.jit.arrays import as_numbers
from streamrec.plugin import Mask


def shaped(store: Store, whole: Nearest, filters: Filters, allowed: Mask | None, n: int) -> Nearest:
    """The first n places of one item's list, made from all its neighbours that are `allowed`.

    A pinned item that is no neighbour has a similarity and a support of 0.
    """
    ids, similarities, support = whole.ids, whole.similarities, whole.support
    if filters.boost:
        similarities = boosted(similarities, boosts_of(filters.conditions, as_numbers(ids)))
        order = np.argsort(-similarities, kind="stable")
        ids, similarities, support = ids[order], similarities[order], support[order]

    caps = Caps(store.ratings.catalogs["item"].columns, filters.max_per or {})
    pins = _pins(store, int(whole.rows[0]), filters, allowed)
    caps.reserve(pins.values())
    ranked, listed = caps.taken(ids), []
    for place in range(1, n + 1):
        if place in pins:
            listed.append(pins.pop(place))
        elif (at := next(ranked, None)) is not None:
            listed.append(int(ids[at]))
        elif pins:  # the list ends above their places, so they move up
            listed.append(pins.pop(min(pins)))
        else:
            break

    index_of = {int(ids[at]): at for at in np.flatnonzero(np.isin(ids, listed)).tolist()}
    indexes = [index_of.get(item, len(ids)) for item in listed]
    columns = np.append(similarities, 0.0)[indexes], np.append(support, 0)[indexes]
    return Nearest(whole.rows, np.array([len(listed)]), np.array(listed, np.int32), *columns)


def _pins(store: Store, subject: int, filters: Filters, allowed: Mask | None) -> dict[int, int]:
    """The pinned items that may be listed, by place. An unknown item has no list to pin them in."""
    number, data = store.ratings.items.vocabulary.number, store.data
    pins = {place: number(id) for id, place in (filters.pin or {}).items()}
    return {
        place: item
        for place, item in pins.items()
        if item >= 0 and item != subject and data.exists[subject] and data.shown[item]
        if allowed is None or allowed[item]
    }
