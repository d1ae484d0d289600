"""What all pipelines' shortcuts share: the items, the models' leaders, and room to work in."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streamrec.engine.models.fits import Fits
from streamrec.engine.neighbors.cache import Lists, NeighborLists
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.fused.kernel import (
    NOT_AT_HAND,
    NOWHERE,
    Best,
    Inputs,
    QueryArgs,
    Room,
    Screen,
    rank_tastes,
    rank_user,
    sum_and_cut,
)
from streamrec.engine.query.fused.model_top import NO_MODEL_SCORES, ModelScores, Surveys
from streamrec.engine.query.fused.weights import HistoryWeights, Weigher
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.sources import Part, Ranked, Scorer, share, walk_items
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.pool import Pool
from streamrec.engine.store import Store
from streamrec.jit.arrays import as_numbers
from streamrec.jit.intrinsics import Box, boxed
from streamrec.plugin import Combiner, Ints, Model, WeightedSum
from streamrec.results import Recommendation
from streamrec.threads import run_all

MAX_N = 256
"""The kernel sorts by insertion, which does not suit longer lists."""
_NO_ITEMS, _NO_VALUES, _ALL = np.empty(0, np.int32), np.empty(0), np.empty(0, np.bool_)
_NO_SCREEN, _NO_SHELF = Screen(False, _NO_ITEMS, _ALL), NeighborLists.of_one(_NO_ITEMS, _NO_VALUES)


class FusedContext:
    def __init__(self, store: Store, fits: Fits) -> None:
        self.store, self.fits, self.surveys = store, fits, Surveys(store, fits)
        self._items, self._catalog = store.ratings.items, store.ratings.catalogs["item"]
        self._room = Room.for_items(0)
        self.best = Best.of_shape(MAX_N + 1)
        """The latest list, which the next overwrites."""
        self._views = tuple(column.data for column in self.best)

    def inputs(self, shelf: NeighborLists, backdrop: ModelScores, filters: Filters) -> Inputs:
        shown, ranks = self.store.data.shown, self._items.vocabulary.ranks
        if len(self._room.sums) < len(shown):
            self._room = Room.for_items(len(shown) * 5 // 4)
        return Inputs(shelf, shown, ranks, backdrop, self._screen(filters), self._room)

    def _screen(self, filters: Filters) -> Screen:
        if filters is NO_FILTERS:
            return _NO_SCREEN
        vocabulary = self._items.vocabulary
        allowed = filters.narrowed(self._catalog, vocabulary) if filters.narrow else _ALL
        return Screen(filters.keep_seen, filters.excluded(vocabulary), allowed)

    def ranked(self, size: int, sources: tuple[str, str], parts: tuple[Part, ...]) -> Ranked:
        items, scores, reached = self.best
        named = [sources[is_reached] for is_reached in reached[:size].tolist()]
        return Ranked(items[:size].copy(), scores[:size].copy(), named, parts=parts)

    def listed(self, size: int, sources: tuple[str, str]) -> list[Recommendation]:
        """`best` as results, with no array on the way."""
        items, scores, reached = self._views
        numbers, source = items[:size].tolist(), map(sources.__getitem__, reached)
        # The names come first and together, so that their cache misses overlap.
        names = [*map(self._items.vocabulary.names.__getitem__, numbers)]
        return [*map(Recommendation, names, scores, source, map(self._catalog.titles.get, numbers))]

    def by_model(
        self,
        model: Model,
        source: str,
        viewer: UserHistory,
        n: int,
        filters: Filters,
        max_age: float,
    ) -> Ranked | None:
        """A live `ItemScores` model's own list; None where the general way must answer."""
        if n > MAX_N or not model.live or not (survey := self.surveys.get(model, max_age)):
            return None
        inputs = self.inputs(_NO_SHELF, survey.backdrop, filters)
        size = sum_and_cut(inputs, _NO_ITEMS, _NO_VALUES, viewer.items, n, self.best)
        if size < n and not (size and self.surveys.scores_all(survey)):
            return None
        part = Part(source, survey.backdrop.values, origin=survey.fitted)
        return self.ranked(size, (source, source), (part,))


C = TypeVar("C", bound=Combiner)
_ONLY_ROW, _ONLY_WEIGHT = np.zeros(1, np.int32), np.ones(1)


class Blend(NamedTuple):
    """A pipeline's blended model, if it has one, at some version of the ratings."""

    backdrop: ModelScores = NO_MODEL_SCORES
    parts: tuple[Part, ...] = ()
    born: float = math.inf
    """When the model was fitted, if the ratings have changed since."""
    scores_all: bool = False


class Shortcut(Generic[C]):
    """For any combiner: its values are the one list that the kernel adds the blend to."""

    def __init__(self, scene: FusedContext, pipeline: Pipeline, combiner: C) -> None:
        self._scene, self._pipeline, self._combiner = scene, pipeline, combiner
        self._store, self._ratings = scene.store, scene.store.ratings
        self.sources = (pipeline.blend[0][0].name if pipeline.blend else "", "neighbors")
        """An item's source, by whether neighbours reached it."""

    def let_go(self) -> None:
        """Keep no array of the ratings or lists alive, as it is about to be replaced."""

    def at_hand(self, user: int, n: int, max_age: float) -> int:
        """Fill the scene's list if no component need be asked. A size above 0 says so."""
        return NOT_AT_HAND

    def many(self, users: Ints, n: int, filters: Filters) -> tuple[Best, Ints] | None:
        """A row and a size for each of some users. A size of 0 leaves that user to `one`."""
        return None

    def one(self, viewer: UserHistory, n: int, filters: Filters, max_age: float) -> Ranked | None:
        if n > MAX_N or not (blend := self._blend(max_age)):
            return None
        size, neighbors = self._fill(viewer, blend, n, filters, max_age)
        if size == NOWHERE:
            fallback = self._pipeline.fallback
            ranked = self._scene.by_model(fallback, fallback.name, viewer, n, filters, max_age)
            return ranked and ranked._replace(answered=False)
        if size < n and filters.narrow and not blend.scores_all:
            return None  # the fallback has more to add
        parts: tuple[Part, ...] = ()
        if filters.explain and neighbors is not None:
            own = Part.of_neighbors(neighbors, self._combiner, len(self._ratings.items))
            parts = own, *blend.parts
        return self._scene.ranked(size, self.sources, parts)

    def _fill(
        self, viewer: UserHistory, blend: Blend, n: int, filters: Filters, max_age: float
    ) -> tuple[int, NeighborView | None]:
        """Fill the scene's list. Returns what the kernel does, and what explains the list."""
        scorer = Scorer(self._store, self._scene.fits, viewer, filters.keep_seen)
        if (neighbors := scorer.walk(self._pipeline, max_age)) is None:
            return NOWHERE, None
        values = neighbors.combined_by(self._combiner)
        scored = ~np.isnan(values)
        shelf = NeighborLists.of_one(neighbors.targets.items[scored], values[scored])
        inputs, best = self._scene.inputs(shelf, blend.backdrop, filters), self._scene.best
        return sum_and_cut(inputs, _ONLY_ROW, _ONLY_WEIGHT, viewer.items, n, best), neighbors

    def _blend(self, max_age: float) -> Blend | None:
        if not self._pipeline.blend:
            return Blend()
        ((model, weight),), surveys = self._pipeline.blend, self._scene.surveys
        if not (survey := surveys.get(model, max_age)):
            return None
        (values, _, leaders), factor = survey.backdrop, share(weight, survey.magnitude)
        part = Part(model.name, values, factor, survey.fitted)
        born = math.inf if surveys.is_current(survey) else survey.fitted.moment.clock
        return Blend(
            ModelScores(values, factor, leaders), (part,), born, surveys.scores_all(survey)
        )


USERS_PER_JOB = 1024
USUAL_LIST_BYTES = 4000
"""A list of 100 neighbours, in the cache and on its way there."""


def _oldest(max_age: float) -> float:
    """What is out of date may be used if it was made since this time."""
    return time.monotonic() - max_age if max_age else math.inf


class SummingShortcut(Shortcut[WeightedSum]):
    def __init__(self, scene: FusedContext, pipeline: Pipeline, combiner: WeightedSum) -> None:
        super().__init__(scene, pipeline, combiner)
        self._adopt_scale()

    def let_go(self) -> None:
        self._desk: Box[QueryArgs] | None = None
        self._version, self._born = -1, math.inf

    def at_hand(self, user: int, n: int, max_age: float) -> int:
        if user < 0 or n > MAX_N:
            return NOT_AT_HAND
        oldest = _oldest(max_age)
        if self._desk is None or self._version != self._ratings.version or self._born < oldest:
            if not (blend := self._blend(max_age)):
                return NOT_AT_HAND
            self._desk = self._laid(blend, NO_FILTERS)
            self._version, self._born = self._ratings.version, blend.born
        return rank_user(self._desk, user, n, oldest)

    def many(self, users: Ints, n: int, filters: Filters) -> tuple[Best, Ints] | None:
        if n > MAX_N or not len(users) or not (blend := self._blend(0.0)):
            return None
        pool = self._ratings.users.pool
        tastes = self._weigh(pool, pool.start[users], pool.start[users] + pool.length[users])
        found, sizes = Best.of_shape(len(users), n + 1), np.zeros(len(users), np.int64)

        def run(inputs: Inputs, stop: int, start: int) -> None:
            part = slice(start, min(start + USERS_PER_JOB, stop))
            own = inputs._replace(room=Room.for_items(len(inputs.shown)))
            into = Best._make(column[part] for column in found)
            rank_tastes(own, tastes.part(part), n, into, sizes[part])

        for start, stop, rows in self._within_budget(tastes, 0, len(users)):
            with self._stocked(rows, 0.0) as shelf:
                inputs = self._scene.inputs(shelf, blend.backdrop, filters)
                run_all(partial(run, inputs, stop), range(start, stop, USERS_PER_JOB))
        sizes[sizes < (n if filters.narrow else 0)] = 0
        return found, sizes

    def _fill(
        self, viewer: UserHistory, blend: Blend, n: int, filters: Filters, max_age: float
    ) -> tuple[int, NeighborView | None]:
        size, best = NOT_AT_HAND, self._scene.best
        if viewer.user >= 0 and filters is not NO_FILTERS:  # without any, `at_hand` has tried
            size = rank_user(self._laid(blend, filters), viewer.user, n, _oldest(max_age))
        if size == NOT_AT_HAND:
            bounds = np.array([viewer.span.start]), np.array([viewer.span.stop])
            if not len(viewer.items) or not len((tastes := self._weigh(viewer.pool, *bounds)).rows):
                return NOWHERE, None
            with self._stocked(tastes.rows, max_age) as shelf:
                inputs = self._scene.inputs(shelf, blend.backdrop, filters)
                size = sum_and_cut(inputs, tastes.rows, tastes.weights, viewer.items, n, best)
        if size == NOWHERE or not filters.explain:
            return size, None
        is_listed, history = np.zeros(len(self._ratings.items), np.bool_), self._pipeline.history
        is_listed[best.items[:size]] = True
        return size, walk_items(self._store, self._stages, viewer, history, is_listed, max_age)

    def _within_budget(
        self, tastes: HistoryWeights, start: int, stop: int
    ) -> Iterator[tuple[int, int, Ints]]:
        """Ranges of viewers whose lists fit the cache together, and the rows of those."""
        rows = np.flatnonzero(
            np.bincount(tastes.rows[tastes.offsets[start] : tastes.offsets[stop]])
        )
        if stop - start == 1 or len(rows) * USUAL_LIST_BYTES <= self._store.lists_budget:
            yield start, stop, as_numbers(rows)
        else:
            yield from self._within_budget(tastes, start, (start + stop) // 2)
            yield from self._within_budget(tastes, (start + stop) // 2, stop)

    def _laid(self, blend: Blend, filters: Filters) -> Box[QueryArgs]:
        ratings, history, memo = self._ratings, self._pipeline.history, self._on_scale().memo
        inputs = self._scene.inputs(self._lists.shelf, blend.backdrop, filters)
        return boxed(
            QueryArgs(ratings.users.pool, history, memo, ratings.edition, inputs, self._scene.best)
        )

    @contextmanager
    def _stocked(self, rows: Ints, max_age: float) -> Iterator[NeighborLists]:
        with self._store.stocked(self._stages, rows, max_age) as lists:
            if lists is not self._lists:
                self._adopt_lists(lists)
            yield lists.shelf

    def _weigh(self, pool: Pool, starts: Ints, stops: Ints) -> HistoryWeights:
        weigher = self._on_scale()
        memo = weigher.memo
        tastes = weigher.tastes(pool, starts, stops, self._ratings.items.vocabulary.ranks)
        if weigher.memo is not memo:
            self.let_go()
        return tastes

    def _on_scale(self) -> Weigher:
        if self._ratings.scale_tracker.scale != self._weigher.scale:
            self._adopt_scale()
        return self._weigher

    def _adopt_scale(self) -> None:
        pipeline, scale = self._pipeline, self._ratings.scale_tracker.scale
        self._stages = pipeline.stages(scale)
        self._weigher = Weigher(self._combiner, pipeline.history, scale)
        self._adopt_lists(Lists())

    def _adopt_lists(self, lists: Lists) -> None:
        self._lists = lists
        lists.readers.add(self)
        self.let_go()
