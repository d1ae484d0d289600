"""Top-n lists: score with a pipeline, blend in its models, filter, and cut."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import Evidence, NeighborView
from streamrec.engine.query.filters import Filters
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.store import Store
from streamrec.errors import QueryError
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.plugin import Cells, Combiner, Floats, Ints, Mask, Model


def walk_items(
    store: Store, stages: Stages, viewer: UserHistory, history: int, is_open: Mask, max_age: float
) -> NeighborView:
    """To the selected neighbours of the viewer's latest items."""
    stored = viewer.latest(history, store.ratings.items.vocabulary)
    lists = store.lists(stages, viewer.pool.ids[stored], max_age)
    assert lists.index is not None
    targets, group, pairs, runs = _reach(lists.offsets, lists.index, lists.shared["ids"], is_open)
    return NeighborView(
        lists.side,
        lists.data,
        "item",
        (lists.shared, pairs, {"ids": lists.rows.take(runs)}),
        Cells(np.full(len(targets), viewer.user), targets),
        Evidence(group, viewer.pool, stored, runs),
    )


def walk_users(store: Store, stages: Stages, user: int, is_open: Mask) -> NeighborView:
    """To all that the user's selected neighbours have rated."""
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
        lists,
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


class Part(NamedTuple):
    """One source's share of every item's score: `factor` times what it gave, or NaN."""

    source: str
    values: Floats
    factor: float = 1.0
    origin: NeighborView | Fitted | None = None

    @staticmethod
    def of_neighbors(neighbors: NeighborView, combiner: Combiner, size: int) -> "Part":
        values = np.full(size, np.nan)
        values[neighbors.targets.items] = neighbors.combined_by(combiner)
        return Part("neighbors", values, origin=neighbors)


@dataclass
class Scores:
    parts: list[Part]
    answered: bool
    """False if the pipeline's own neighbours or model found nothing."""
    fitted: Fitted | None

    def total(self, allowed: Mask) -> Floats:
        total = np.full(len(allowed), np.nan)
        for part in self.parts:
            _add(total, part.values, part.factor, allowed)
        return topk.rounded(total)

    def sources(self, items: Ints) -> list[str]:
        """For each item, the first part that scores it."""
        first = np.isnan([part.values[items] for part in self.parts]).argmin(axis=0)
        return [self.parts[k].source for k in first.tolist()]


class Ranked(NamedTuple):
    """A viewer's best items, before diversity and paging."""

    items: Ints
    scores: Floats
    sources: list[str]
    answered: bool = True
    """False if they are the fallback's."""
    fitted: Fitted | None = None
    parts: tuple[Part, ...] = ()
    """What explains the scores. A shortcut gives them only when asked to."""


class Scorer:
    """Scores every item for one viewer."""

    def __init__(
        self, store: Store, fits: Fits, viewer: UserHistory, keep_seen: bool = False
    ) -> None:
        self._store, self._fits, self.viewer = store, fits, viewer
        self._exists, self.is_open = store.data.exists, store.data.shown.copy()
        if not keep_seen:
            self.is_open[viewer.items] = False

    def rank(self, pipeline: Pipeline, n: int, filters: Filters, max_age: float) -> Ranked:
        ratings, scores = self._store.ratings, self.score(pipeline, max_age)
        if filters.narrow and scores.answered:
            self.fill(scores, pipeline)
        allowed = filters.allowed(ratings.catalogs["item"], ratings.items.vocabulary)
        total = scores.total(self.is_open if allowed is None else self.is_open & allowed)
        items = best_of(self._store, total, n)
        found = items, total[items], scores.sources(items)
        return Ranked(*found, scores.answered, scores.fitted, tuple(scores.parts))

    def score(self, pipeline: Pipeline, max_age: float) -> Scores:
        """The pipeline's own scores with its blend or, if it has none, its fallback's."""
        main = self._main(pipeline, max_age)
        fitted = main.origin if main and isinstance(main.origin, Fitted) else None
        if main is None or np.isnan(main.values).all():
            return Scores([self.fallback(pipeline)], False, fitted)
        if not pipeline.blend:
            return Scores([main], True, fitted)
        # Neighbours count as they are, so that the more they know, the less the models matter.
        return Scores(
            [_as_share(main, 1.0) if fitted else main, *self.blend(pipeline)], True, fitted
        )

    def blend(self, pipeline: Pipeline) -> list[Part]:
        blended = [(self._model(model), weight) for model, weight in pipeline.blend]
        return [_as_share(part, weight) for part, weight in blended if part]

    def fallback(self, pipeline: Pipeline) -> Part:
        part = self._model(pipeline.fallback)
        assert part, "a fallback is live, and so always ready"
        return part

    def fill(self, scores: Scores, pipeline: Pipeline) -> None:
        """Let the fallback rank, below all others, the items that have no score yet."""
        total = scores.total(self.is_open)
        part = _as_share(self.fallback(pipeline), 0.5)
        below = float(np.nanmin(total, initial=0.0)) - 1 + part.values * part.factor
        scores.parts.append(Part(part.source, np.where(np.isnan(total), below, np.nan)))

    def walk(self, pipeline: Pipeline, max_age: float) -> NeighborView | None:
        """The neighbours that speak for open items; None for a viewer without ratings."""
        store, viewer = self._store, self.viewer
        if not len(viewer.items):
            return None
        stages = pipeline.stages(store.data.scale)
        if stages.usage.by == "item":
            return walk_items(store, stages, viewer, pipeline.history, self.is_open, max_age)
        if viewer.user < 0:
            raise QueryError(
                "a guest has no neighbouring users; use a pipeline by item, or a model"
            )
        return walk_users(store, stages, viewer.user, self.is_open)

    def _main(self, pipeline: Pipeline, max_age: float) -> Part | None:
        if isinstance(pipeline.main, Model):
            part = self._model(pipeline.main, self.is_open)
            return part and part._replace(source="model")
        if (neighbors := self.walk(pipeline, max_age)) is None:
            return None
        return Part.of_neighbors(neighbors, pipeline.main.combiner, len(self.is_open))

    def _model(self, model: Model, among: Mask | None = None) -> Part | None:
        if not (fitted := self._fits.get(model)):
            return None
        items = as_numbers(np.flatnonzero(self._exists if among is None else among))
        values = np.full(len(self._exists), np.nan)
        values[items] = fitted.score(self.viewer.profile, items)
        return Part(model.name, values, origin=fitted)


def best_of(store: Store, total: Floats, n: int) -> Ints:
    items = store.ratings.items
    offsets = np.array([0, len(total)])
    return topk.best(total, offsets, n, items.numbers, items.vocabulary.ranks)[1]


def share(weight: float, magnitude: float) -> float:
    """The factor that scales scores down to a sum of at most `weight`, so that unlike ones add."""
    return weight / max(magnitude, 1.0)


def _as_share(part: Part, weight: float) -> Part:
    return part._replace(factor=share(weight, _magnitude(part.values)))


@kernel
def _magnitude(scores: Floats) -> float:
    total = 0.0
    for score in scores:
        total += 0.0 if np.isnan(score) else abs(score)
    return total


@kernel
def _add(total: Floats, values: Floats, factor: float, allowed: Mask) -> None:
    """Add where allowed. NaN is no score, not a poison."""
    for item in range(len(total)):
        value, so_far = values[item] * factor, total[item]
        summed = value if np.isnan(so_far) else so_far + value
        total[item] = summed if allowed[item] & (not np.isnan(value)) else so_far
