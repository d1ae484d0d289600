"""The general source of candidates: a column of scores over all items for each part of a pipeline.

It serves any query. `fused/` gives the same lists faster, for the usual ones.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.query.filters import Filters
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.program import boosted, boosts_of
from streamrec.engine.query.walk import walk
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.store import Store
from streamrec.jit import topk
from streamrec.jit.arrays import as_numbers, lazy
from streamrec.jit.compile import kernel
from streamrec.plugin import Combiner, Floats, Ints, Mask, Model, Ranking, Reranker


class ListRequest(NamedTuple):
    """What a source must know of a query for one list."""

    pipeline: Pipeline
    user: str | None
    history: UserHistory
    filters: Filters
    max_age: float
    """How many seconds old a cached neighbour list may be."""
    seen: Ints
    """The user's own items that the list may not hold."""


class SourceColumn(NamedTuple):
    """One source's part of every item's score: `factor` times its value, or NaN for none."""

    source: str
    values: Floats
    factor: float = 1.0
    origin: NeighborView | Fitted | None = None
    """What can explain the values."""

    @staticmethod
    def of_neighbors(neighbors: NeighborView, combiner: Combiner, size: int) -> SourceColumn:
        values = np.full(size, np.nan)
        values[neighbors.targets.items] = neighbors.combined_by(combiner)
        return SourceColumn("neighbors", values, origin=neighbors)


class Rescored(NamedTuple):
    """The score that a reranker gave to the item at an index of its window."""

    reranker: Reranker
    window: Ranking
    at: int
    score: float


class Adjusted(NamedTuple):
    """The score that an option of the query, such as `boost`, gave to an item."""

    kind: str
    reason: str
    score: float
    replaces: bool = False
    """Whether the score before it has no part in this one."""


class Ranked(NamedTuple):
    """The top of a list, as a source or a reranker hands it on."""

    items: Ints
    scores: Floats
    sources: list[str]
    answered: bool = True
    """False if the items are the fallback's."""
    fitted: Fitted | None = None
    columns: tuple[SourceColumn, ...] = ()
    """What the sources gave. This and `rescored` may be empty unless the query is explained."""
    rescored: tuple[Mapping[int, Rescored | Adjusted], ...] = ()
    """By item, for each later step in turn."""


class ScoredItems:
    """All items for one query. Each step runs when it is first needed."""

    def __init__(self, store: Store, fits: Fits, request: ListRequest) -> None:
        self._store, self._fits, self.request = store, fits, request

    @lazy
    def mask(self) -> Mask:
        """The items that the list may hold."""
        ratings, eligible = self._store.ratings, self._scorer.eligible
        allowed = self.request.filters.allowed(ratings.catalogs["item"], ratings.items.vocabulary)
        return eligible if allowed is None else eligible & allowed

    def passing(self, items: Ints) -> Mask:
        """`mask[items]`, at a cost that does not grow with the catalog."""
        ratings, filters = self._store.ratings, self.request.filters
        passed = self._store.data.shown[items] & ~_among(items, np.sort(self.request.seen))
        return passed & filters.passing(items, ratings.catalogs["item"], ratings.items.vocabulary)

    def further(self, items: Ints, listed: Ints) -> Ints:
        """Those of `items` that pass and are not `listed`, in order and each once."""
        ratings, (pipeline, _, _, filters, _, seen) = self._store.ratings, self.request
        new = _unlisted(items, np.concatenate((listed, seen)), self._store.data.shown)
        if pipeline.main == pipeline.fallback:  # such a list holds only what its model scores
            new = new[~np.isnan(self.merged[new])]
        return new[filters.passing(new, ratings.catalogs["item"], ratings.items.vocabulary)]

    @lazy
    def sources(self) -> Scores:
        pipeline, _, _, filters, max_age, _ = self.request
        scores = self._scorer.score(pipeline, max_age)
        if filters.boost:
            scores.boosts = boosts_of(filters.conditions, self._store.ratings.items.numbers)
        if filters.narrow and scores.answered:
            scores.fill = self._scorer.below_the_rest(scores, pipeline.fallback)
        return scores

    @lazy
    def merged(self) -> Floats:
        """Each item's score; NaN if it has none or is masked."""
        return self.sources.total(self.mask)

    def top(self, n: int) -> Ranked:
        sources, items = self.sources, self.best(self.merged, n)
        found = items, self.merged[items], sources.main_source(items)
        return Ranked(*found, sources.answered, sources.fitted, tuple(sources.columns))

    def best(self, scores: Floats, n: int) -> Ints:
        """The n items of the highest scores, in order, with ties by id."""
        items, offsets = self._store.ratings.items, np.array([0, len(scores)])
        return topk.best(scores, offsets, n, items.numbers, items.vocabulary.ranks)[1]

    def by_pipeline(self, pipeline: Pipeline) -> Floats:
        """As `merged`, but by another pipeline, and NaN where that would fall back."""
        scores = self._scorer.score(pipeline, self.request.max_age)
        return scores.total(self.mask & scores.answered)

    @lazy
    def _scorer(self) -> Scorer:
        return Scorer(self._store, self._fits, self.request.history, self.request.seen)


@dataclass
class Scores:
    own: list[SourceColumn]
    answered: bool
    """False if the pipeline's own neighbours or model found nothing."""
    fitted: Fitted | None
    boosts: Floats | None = None
    """Each item's factor."""
    fill: SourceColumn | None = None
    """For the items that have no other score. It is boosted already."""

    @property
    def columns(self) -> list[SourceColumn]:
        return [*self.own, self.fill] if self.fill else self.own

    def total(self, allowed: Mask) -> Floats:
        total = np.full(len(allowed), np.nan)
        for column in self.own:
            _add(total, column.values, column.factor, allowed)
        if self.boosts is not None:
            total = boosted(topk.rounded(total), self.boosts)
        if self.fill:
            _add(total, self.fill.values, 1.0, allowed)
        return topk.rounded(total)

    def main_source(self, items: Ints) -> list[str]:
        """For each item, the source that gives most of its score. A tie goes to the earlier."""
        columns = self.columns
        parts = np.array([topk.rounded(each.values[items] * each.factor) for each in columns])
        largest = np.where(np.isnan(parts), -np.inf, parts).argmax(axis=0)
        return [columns[k].source for k in largest.tolist()]

    def by_name(self, items: Ints) -> dict[str, Floats]:
        """These items' rows of each column. Sources of one name are added up."""
        named: dict[str, Floats] = {}
        for source, values, factor, _ in self.columns:
            total = named.setdefault(source, np.full(len(items), np.nan))
            _add(total, values[items], factor, np.ones(len(items), np.bool_))
        return {source: topk.rounded(total) for source, total in named.items()}


class Scorer:
    """Computes pipelines' columns for one user."""

    def __init__(
        self, store: Store, fits: Fits, history: UserHistory, seen: Ints | None = None
    ) -> None:
        self._store, self._fits, self._history = store, fits, history
        self.eligible = store.data.shown.copy()
        """The items that are neither hidden nor seen."""
        if seen is not None:
            self.eligible[seen] = False

    def score(self, pipeline: Pipeline, max_age: float, uncounted: Ints | None = None) -> Scores:
        """The pipeline's own scores with its blend or, if it has none, its fallback's.

        The `uncounted` items have no part in the total to which the neighbours' scores are scaled.
        """
        main = self._main(pipeline, max_age)
        fitted = main.origin if main and isinstance(main.origin, Fitted) else None
        if main is None or np.isnan(main.values).all():
            return Scores([self._fallback(pipeline.fallback)], False, fitted)
        # A calibrated similarity counts as it is: the more it knows, the less the models matter.
        if pipeline.blend and fitted:
            main = _normalized(main, 1.0)
        elif pipeline.blend and (total := pipeline.stages(self._store.data.scale).blend_total):
            counted = main.values if uncounted is None else np.delete(main.values, uncounted)
            main = main._replace(factor=total / (_magnitude(counted) or total))
        columns = [main]
        for model, weight in pipeline.blend:
            if column := self._model(model):
                columns.append(_normalized(column, weight))
        return Scores(columns, True, fitted)

    def below_the_rest(self, scores: Scores, fallback: Model) -> SourceColumn:
        """The fallback's ranking of the items that have no score yet, below all that have one."""
        total, column = scores.total(self.eligible), self._fallback(fallback)
        if scores.boosts is not None:
            column = column._replace(values=boosted(column.values, scores.boosts))
        shares = column.values * _normalized(column, 0.5).factor
        below = float(np.nanmin(total, initial=0.0)) - 1 + shares
        return SourceColumn(column.source, np.where(np.isnan(total), below, np.nan))

    def _main(self, pipeline: Pipeline, max_age: float) -> SourceColumn | None:
        if isinstance(pipeline.main, Model):
            column = self._model(pipeline.main, self.eligible)
            return column and column._replace(source="model")
        neighbors = walk(self._store, pipeline, self._history, self.eligible, max_age)
        if neighbors is None:
            return None
        return SourceColumn.of_neighbors(neighbors, pipeline.main.combiner, len(self.eligible))

    def _fallback(self, model: Model) -> SourceColumn:
        column = self._model(model)
        assert column, "a fallback is live, and so always ready"
        return column

    def _model(self, model: Model, among: Mask | None = None) -> SourceColumn | None:
        if not (fitted := self._fits.get(model)):
            return None
        exists = self._store.data.exists
        items = as_numbers(np.flatnonzero(exists if among is None else among))
        values = np.full(len(exists), np.nan)
        values[items] = fitted.score(self._history.profile, items)
        return SourceColumn(model.name, values, origin=fitted)


def blend_factor(weight: float, magnitude: float) -> float:
    """The factor that scales scores down to a sum of at most `weight`, so that unlike ones add."""
    return weight / max(magnitude, 1.0)


def _normalized(column: SourceColumn, weight: float) -> SourceColumn:
    return column._replace(factor=blend_factor(weight, _magnitude(column.values)))


def _among(items: Ints, rising: Ints) -> Mask:
    """As `np.isin`, which takes longer to start than a whole query."""
    found: Mask = rising.searchsorted(items) < rising.searchsorted(items, side="right")
    return found


@kernel
def _unlisted(items: Ints, listed: Ints, shown: Mask) -> Ints:
    is_listed, new, found = np.zeros(len(shown), np.bool_), np.empty_like(items), 0
    for item in listed:
        is_listed[item] = True
    for item in items:
        if shown[item] and not is_listed[item]:
            is_listed[item], new[found] = True, item
            found += 1
    return new[:found]


@kernel
def _magnitude(scores: Floats) -> float:
    total = 0.0
    for score in scores:
        total += 0.0 if np.isnan(score) else abs(score)
    return total


@kernel
def _add(total: Floats, values: Floats, factor: float, allowed: Mask) -> None:
    """Add a column to `total` where allowed. All arrays are by item, and NaN is no score."""
    for item in range(len(total)):
        value, so_far = values[item] * factor, total[item]
        summed = value if np.isnan(so_far) else so_far + value
        total[item] = summed if allowed[item] & (not np.isnan(value)) else so_far
