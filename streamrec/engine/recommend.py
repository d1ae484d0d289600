"""Top-n lists: walk out from a user's ratings, blend in models, and cut."""

from typing import NamedTuple

import numpy as np

from streamrec.engine import ranking
from streamrec.engine.arrays import as_numbers, kernel, unsigned
from streamrec.engine.fits import Fits, Fitted
from streamrec.engine.neighbors import Evidence, NeighborView
from streamrec.engine.pipelines import Pipeline
from streamrec.engine.stages import Stages
from streamrec.engine.store import Store
from streamrec.plugin import Cells, Floats, Ints, Mask, Model

_NO_ITEMS, _NO_SCORES = np.empty(0, np.int32), np.empty(0)


class Ranked(NamedTuple):
    items: Ints
    scores: Floats
    sources: list[str]
    answered: bool
    """False if the pipeline's own neighbours or model found nothing."""
    fitted: Fitted | None


def recommend(
    store: Store, fits: Fits, pipeline: Pipeline, user: int, n: int, max_age: float
) -> Ranked:
    """The best n items that the user has not rated. The number -1 is an unknown user."""
    profile, catalog = store.data.profile(user), store.ratings.items
    # An item whose last rating went must go too, as a fresh build would never have heard of it.
    is_open = catalog.counts > 0
    is_open[profile.items] = False
    items, scores, fitted, source = _NO_ITEMS, _NO_SCORES, None, "neighbors"
    if isinstance(pipeline.main, Model):
        source = "model"
        if fitted := fits.get(pipeline.main):
            items = as_numbers(np.flatnonzero(is_open))
            scores = fitted.score(profile, items)
    elif len(profile.items):
        stages = pipeline.stages(store.data.scale)
        if stages.usage.by == "item":
            neighbors = _walk_items(store, stages, user, pipeline.history, is_open, max_age)
        else:
            neighbors = _walk_users(store, stages, user, is_open)
        items, scores = neighbors.targets.items, neighbors.combined_by(stages.usage.combiner)

    found = ~np.isnan(scores)
    items, scores, answered = items[found], scores[found], bool(found.any())
    others = pipeline.blend if answered else ((pipeline.fallback, 1.0),)
    if not others:
        best, values = _cut(store, items, scores, n)
        return Ranked(best, values, [source] * len(best), answered, fitted)

    parts = [(source, np.full(len(catalog), np.nan))]
    parts[0][1][items] = _shares(scores)
    for model, weight in others:
        if other := fits.get(model):
            values = np.where(catalog.counts > 0, other.score(profile, catalog.numbers), np.nan)
            parts.append((model.name, weight * _shares(values) if answered else values))
    total = _add(np.array([values for _, values in parts]), is_open)
    best, values = _cut(store, catalog.numbers, total, n)
    first_found = np.isnan([values[best] for _, values in parts]).argmin(axis=0)
    return Ranked(best, values, [parts[k][0] for k in first_found.tolist()], answered, fitted)


def _shares(scores: Floats) -> Floats:
    """Scores as shares of their sum, which makes unlike ones fit to add."""
    return scores / (_magnitude(scores) or 1.0)


@kernel
def _magnitude(scores: Floats) -> float:
    total = 0.0
    for score in scores:
        total += 0.0 if np.isnan(score) else abs(score)
    return total


@kernel
def _add(parts: Floats, is_open: Mask) -> Floats:
    """The sum of the parts that score each open item; NaN where none does."""
    total = np.full(parts.shape[1], np.nan)
    for part in range(len(parts)):
        for item in range(len(total)):
            value, so_far = parts[part, item], total[item]
            summed = value if np.isnan(so_far) else so_far + value
            total[item] = summed if is_open[item] & (not np.isnan(value)) else so_far
    return total


def _cut(store: Store, items: Ints, scores: Floats, n: int) -> tuple[Ints, Floats]:
    scores, ranks = ranking.rounded(scores), store.ratings.items.vocabulary.ranks
    _, best = ranking.best(scores, np.array([0, len(scores)]), n, items, ranks)
    return items[best], scores[best]


def _latest(store: Store, user: int, history: int) -> Ints:
    """Where the user's latest ratings are stored. Among equal times: the highest, then by id."""
    pool, span = store.ratings.users.pool, store.ratings.users.span(user)
    cut = max(span.start, span.stop - history)
    if cut == span.start or pool.times[cut - 1] != pool.times[cut]:
        return np.arange(cut, span.stop)
    times = pool.times[span]
    first, stop = (span.start + times.searchsorted(pool.times[cut], s) for s in ("left", "right"))
    ranks, tied = store.ratings.items.vocabulary.ranks, slice(first, stop)
    offsets, wanted = np.array([0, stop - first]), np.array([stop - cut])
    kept = ranking.top(pool.values[tied], offsets, wanted, pool.ids[tied], ranks)
    return np.concatenate((first + np.flatnonzero(kept), np.arange(stop, span.stop)))


def _walk_items(
    store: Store, stages: Stages, user: int, history: int, is_open: Mask, max_age: float
) -> NeighborView:
    pool, stored = store.ratings.users.pool, _latest(store, user, history)
    lists = store.lists(stages, pool.ids[stored], max_age)
    assert lists.index is not None
    targets, group, pairs, runs = _reach(lists.offsets, lists.index, lists.shared["ids"], is_open)
    return NeighborView(
        lists.side,
        lists.data,
        "item",
        (lists.shared, pairs, {"ids": lists.rows.take(runs)}),
        Cells(np.full(len(targets), user), targets),
        Evidence(group, pool, stored, runs),
    )


def _walk_users(store: Store, stages: Stages, user: int, is_open: Mask) -> NeighborView:
    # This list rests on the user's own ratings, which are always current, so it is never stale.
    users, lists = store.ratings.users, store.lists(stages, np.array([user], np.int32), 0.0)
    assert lists.index is not None
    offsets, positions = users.positions(lists.column("ids"))
    targets, group, stored, runs = _reach(offsets, positions, users.pool.ids, is_open)
    return NeighborView(
        lists.side,
        lists.data,
        "user",
        (lists.shared, lists.index.take(runs), {}),
        Cells(np.full(len(targets), user), targets),
        Evidence(group, users.pool, stored),
    )


@kernel
def _reach(
    offsets: Ints, positions: Ints, items: Ints, is_open: Mask
) -> tuple[Ints, Ints, Ints, Ints]:
    """Follow runs of positions to open items.

    Returns the distinct items, and for each position that leads to one: the item's place among
    them, the position, and its run.
    """
    size = len(positions) + 1
    targets, places = np.empty(size, np.int32), np.zeros(len(is_open), np.int32)
    group, kept, runs = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    at = 0
    for run in range(len(offsets) - 1):
        for p in range(unsigned(offsets[run]), unsigned(offsets[run + 1])):
            kept[unsigned(at)], runs[unsigned(at)] = positions[p], run
            at += is_open[unsigned(items[unsigned(positions[p])])]
    found = 0
    for k in range(at):
        item = targets[unsigned(found)] = items[unsigned(kept[k])]
        place = places[unsigned(item)]
        found += place == 0
        place = places[unsigned(item)] = place if place else found
        group[k] = place - 1
    return targets[:found], group[:at], kept[:at], runs[:at]
