"""`similar` for an item that has no neighbours, such as a new one: it goes by the catalog."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.models.fits import Fits
from streamrec.engine.query.similar import Nearest
from streamrec.engine.ratings.catalog import CatalogStore
from streamrec.engine.ratings.columns import CODE, MAX_COLUMNS, WITHIN, Key, typed
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.store import Store
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers
from streamrec.plugin import Floats, Ints, ItemScores, Mask, Model

MAX_VALUES = 100
"""Of one attribute, only the first so many values are compared."""


class Lookalikes(NamedTuple):
    items: Ints
    similarities: Floats
    source: str
    """What they go by, in words."""


def lookalikes(
    store: Store, fits: Fits, model: Model, item: int, n: int, allowed: Mask | None
) -> Lookalikes:
    """By `model` if that ranks by what a user likes, and else by categories and attributes."""
    check_deadline()
    ratings, shown = store.ratings, store.data.shown
    others = as_numbers(np.flatnonzero(shown if allowed is None else shown & allowed))
    others = others[others != item]
    fitted = fits.get(model) if model.gives == "score" and ratings.size else None
    if fitted and not isinstance(fitted.fit, ItemScores):
        guest = UserHistory.of_guest(ratings, np.array([item]))
        scores, source = fitted.score(guest.profile, others), f"the model {model.name}"
    else:
        scores = _shared_weight(ratings.catalogs["item"], item, len(shown))[others]
        source = "its categories and attributes"
    scores = topk.rounded(scores)
    least = max(np.sort(scores[scores > 0])[-n:][:1], default=np.inf)
    best = np.flatnonzero(scores >= least)
    # Many items share the same few values, and the popular ones are the better guess.
    items, ranks = others[best], ratings.items.vocabulary.ranks
    order = np.lexsort((ranks[items], -ratings.items.counts[items], -scores[best]))[:n]
    return Lookalikes(items[order], scores[best][order], source)


def filled(found: Nearest, alike: Mapping[int, Lookalikes]) -> Nearest:
    """The lists, with these items' lookalikes in place of their empty ones. Their support is 0."""
    if not alike:
        return found
    own = np.flatnonzero(np.isin(found.rows, list(alike)))
    lists, sizes = [alike[row] for row in found.rows[own].tolist()], found.sizes.copy()
    sizes[own] = [len(each.items) for each in lists]
    places = found.sizes.cumsum()[own].repeat(sizes[own])
    ids = np.concatenate([each.items for each in lists])
    similarities = np.concatenate([each.similarities for each in lists])
    return Nearest(
        found.rows,
        sizes,
        np.insert(found.ids, places, ids),
        np.insert(found.similarities, places, similarities),
        np.insert(found.support, places, 0),
    )


def _shared_weight(catalog: CatalogStore, item: int, size: int) -> Floats:
    """For each item, its share of the weight of this one's categories and text values.

    A value that k of the N records hold weighs log(1 + N / k). Numbers are left out, as the same
    stock level or price makes no likeness.
    """
    record, columns = catalog.records[item], catalog.columns
    texts = [name for name, given in record.attributes.items() if isinstance(typed(given), str)]
    keys: list[Key] = [WITHIN, *sorted(texts)[: MAX_COLUMNS - 1]]
    shared, everything = np.zeros(size), np.arange(size)
    columns.trim()
    for key in keys:
        slot = columns.slot(key)
        for value in columns.values_of(slot, item)[:MAX_VALUES]:
            if key == WITHIN or value >= CODE:
                holders = np.flatnonzero(columns.have_any(slot, everything, [value]))
                if len(holders) > 1:  # an address or a description is like no other
                    shared[holders] += np.log1p(len(catalog.records) / len(holders))
    result: Floats = shared / (shared[item] or 1.0)
    return result
