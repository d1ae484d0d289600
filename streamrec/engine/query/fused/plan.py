"""Prepares the fused kernel's arguments for one pipeline of neighbours, and calls it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from streamrec.engine.neighbors.cache import ListCache, NeighborLists
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.fused.context import FusedContext
from streamrec.engine.query.fused.kernel import (
    CACHE_MISS,
    NO_EVIDENCE,
    Inputs,
    QueryArgs,
    Scratch,
    TopN,
    boxed,
    rank_user,
    rank_user_filtered,
    rank_users,
    sum_and_cut,
)
from streamrec.engine.query.fused.model_top import NO_MODEL_SCORES, ModelScores
from streamrec.engine.query.fused.weights import HistoryWeights, Weigher
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.sources import ListRequest, Ranked, SourceColumn, blend_factor
from streamrec.engine.query.walk import walk_items
from streamrec.engine.ratings.pool import Pool
from streamrec.jit.arrays import as_numbers, ranges
from streamrec.jit.intrinsics import Box
from streamrec.plugin import Floats, Ints, WeightedSum
from streamrec.threads import run_all

USERS_PER_JOB = 1024
USUAL_LIST_BYTES = 4000
"""A list of 100 neighbours, in the cache and on its way there."""


class Blend(NamedTuple):
    """A pipeline's blended model, if it has one, at some version of the ratings."""

    scores: ModelScores = NO_MODEL_SCORES
    columns: tuple[SourceColumn, ...] = ()
    fitted_at: float = math.inf
    """When the model was fitted, if the ratings have changed since."""
    scores_all: bool = False


class Plan:
    """For a pipeline by item with a `WeightedSum`, and at most one blended model, which is live."""

    def __init__(self, context: FusedContext, pipeline: Pipeline, combiner: WeightedSum) -> None:
        self._context, self._pipeline, self._combiner = context, pipeline, combiner
        self._store, self._ratings = context.store, context.store.ratings
        self.sources = (pipeline.blend[0][0].name if pipeline.blend else "", "neighbors")
        """An item's source, by whether the neighbours gave most of its score."""
        self._adopt_scale()

    def top(self, request: ListRequest, n: int) -> Ranked | None:
        if not (blend := self._blend(request.max_age)):
            return None
        if request.filters.explain and self._blend_total:
            return None  # the kernel keeps its factor to itself
        size = self._run(request, blend, n)
        if size == NO_EVIDENCE:
            fallback = self._pipeline.fallback
            ranked = self._context.by_model(fallback, fallback.name, request, n, request.max_age)
            return ranked and ranked._replace(answered=False)
        if size < n and request.filters.narrow and not blend.scores_all:
            return None  # the fallback has more to add
        columns = (self._column(request, size), *blend.columns) if request.filters.explain else ()
        return self._context.ranked(size, self.sources, columns)

    def release_arrays(self) -> None:
        """Drop the prepared arguments, as one of their arrays is about to be replaced."""
        self._args: Box[QueryArgs] | None = None
        self._version, self._fitted_at = -1, math.inf

    def from_cache(self, user: int, n: int, max_age: float, filters: Filters) -> int:
        """Fill the context's list if no component need be asked. A size above 0 says so."""
        if user < 0:
            return CACHE_MISS
        oldest = _oldest(max_age)
        if self._args is None or self._version != self._ratings.version or self._fitted_at < oldest:
            if not (blend := self._blend(max_age)):
                return CACHE_MISS
            self._args = self._prepared(blend)
            self._version, self._fitted_at = self._ratings.version, blend.fitted_at
        if filters is NO_FILTERS:
            return rank_user(self._args, user, n, oldest)
        keep_seen, excluded, allowed, conditions = self._context.item_filter(filters)
        return rank_user_filtered(
            self._args, user, n, oldest, keep_seen, excluded, allowed, *conditions
        )

    def top_of_many(self, users: Ints, n: int, filters: Filters) -> tuple[TopN, Ints] | None:
        """A row and a size for each user. A size of 0 leaves that user to a query of their own."""
        if not len(users) or not (blend := self._blend(0.0)):
            return None
        pool = self._ratings.users.pool
        histories = self._weigh(pool, pool.start[users], pool.start[users] + pool.length[users])
        found, sizes = TopN.of_shape(len(users), n + 1), np.zeros(len(users), np.int64)

        def run(inputs: Inputs, stop: int, start: int) -> None:
            part = slice(start, min(start + USERS_PER_JOB, stop))
            own = inputs._replace(scratch=Scratch.for_items(len(inputs.shown)))
            into = TopN._make(column[part] for column in found)
            rank_users(
                own,
                pool,
                users[part],
                histories._replace(offsets=histories.offsets[start:]),
                n,
                into,
                sizes[part],
            )

        for start, stop, rows in self._within_budget(histories, 0, len(users)):
            with self._cached(rows, 0.0) as lists:
                inputs = self._context.inputs(lists, blend.scores, filters, self._blend_total)
                run_all(partial(run, inputs, stop), range(start, stop, USERS_PER_JOB))
        sizes[sizes < (n if filters.narrow else 0)] = 0
        return found, sizes

    def scores_of(self, users: Ints, item: int) -> Floats:
        """What the neighbours give to one item for each of these users; NaN for nothing."""
        pool, scores = self._ratings.users.pool, np.full(len(users), np.nan)
        histories = self._weigh(pool, pool.start[users], pool.start[users] + pool.length[users])
        owners = np.arange(len(users)).repeat(np.diff(histories.offsets))
        similarity = np.full(len(self._ratings.items), np.nan)
        for _, _, rows in self._within_budget(histories, 0, len(users)):
            with self._cached(rows, 0.0) as lists:
                sizes = lists.size[rows]
                positions = ranges(lists.start[rows], sizes)[1]
                is_item = lists.ids[positions] == item
                similarity[rows.repeat(sizes)[is_item]] = lists.similarity[positions[is_item]]
        terms = histories.weights * similarity[histories.rows]
        reached = owners[~np.isnan(terms)]
        scores[reached] = np.bincount(reached, terms[~np.isnan(terms)])[reached]
        return scores

    def _run(self, request: ListRequest, blend: Blend, n: int) -> int:
        """Fill the context's list, and return what the kernel does."""
        pipeline, _, history, filters, max_age, seen = request
        size, best = CACHE_MISS, self._context.best
        is_stored = history.user >= 0 and not history.basket and not filters.exclude_seen
        has_missed = filters is NO_FILTERS and not pipeline.rerankers  # in `from_cache`
        if is_stored and not has_missed:
            size = self.from_cache(history.user, n, max_age, filters)
        if size == CACHE_MISS:
            bounds = np.array([history.span.start]), np.array([history.span.stop])
            if not len(history.items) or not len((own := self._weigh(history.pool, *bounds)).rows):
                return NO_EVIDENCE
            with self._cached(own.rows, max_age) as lists:
                inputs = self._context.inputs(lists, blend.scores, filters, self._blend_total)
                size = sum_and_cut(inputs, own.rows, own.weights, seen, n, best)
        return size

    def _column(self, request: ListRequest, size: int) -> SourceColumn:
        """The neighbours' part of the scores in the context's list, with what explains it."""
        pipeline, _, history, _, max_age, _ = request
        listed = np.zeros(len(self._ratings.items), np.bool_)
        listed[self._context.best.items[:size]] = True
        view = walk_items(self._store, self._stages, history, pipeline.history, listed, max_age)
        return SourceColumn.of_neighbors(view, self._combiner, len(listed))

    def _blend(self, max_age: float) -> Blend | None:
        """None if the blended model is not one that the kernel can read."""
        if not self._pipeline.blend:
            return Blend()
        ((model, weight),), tops = self._pipeline.blend, self._context.model_tops
        if not (top := tops.get(model, max_age)):
            return None
        (values, _, best), factor = top.scores, blend_factor(weight, top.magnitude)
        column = SourceColumn(model.name, values, factor, top.fitted)
        fitted_at = math.inf if tops.is_current(top) else top.fitted.moment.clock
        return Blend(ModelScores(values, factor, best), (column,), fitted_at, tops.scores_all(top))

    def _within_budget(
        self, histories: HistoryWeights, start: int, stop: int
    ) -> Iterator[tuple[int, int, Ints]]:
        """Ranges of users whose lists fit the cache together, and the rows of those."""
        rows = np.flatnonzero(
            np.bincount(histories.rows[histories.offsets[start] : histories.offsets[stop]])
        )
        if stop - start == 1 or len(rows) * USUAL_LIST_BYTES <= self._store.lists_budget:
            yield start, stop, as_numbers(rows)
        else:
            yield from self._within_budget(histories, start, (start + stop) // 2)
            yield from self._within_budget(histories, (start + stop) // 2, stop)

    def _prepared(self, blend: Blend) -> Box[QueryArgs]:
        ratings, history, cache = (
            self._ratings,
            self._pipeline.history,
            self._current_weigher().cache,
        )
        lists = self._lists.arrays
        inputs = self._context.inputs(lists, blend.scores, NO_FILTERS, self._blend_total)
        return boxed(
            QueryArgs(
                ratings.users.pool,
                history,
                cache,
                ratings.lists_version,
                inputs,
                self._context.best,
            )
        )

    @contextmanager
    def _cached(self, rows: Ints, max_age: float) -> Iterator[NeighborLists]:
        with self._store.cached_lists(self._stages, rows, max_age) as lists:
            if lists is not self._lists:
                self._adopt_lists(lists)
            yield lists.arrays

    def _weigh(self, pool: Pool, starts: Ints, stops: Ints) -> HistoryWeights:
        weigher = self._current_weigher()
        cache = weigher.cache
        histories = weigher.weigh(pool, starts, stops, self._ratings.items.vocabulary.ranks)
        if weigher.cache is not cache:
            self.release_arrays()
        return histories

    def _current_weigher(self) -> Weigher:
        if self._ratings.scale_tracker.scale != self._weigher.scale:
            self._adopt_scale()
        return self._weigher

    def _adopt_scale(self) -> None:
        pipeline, scale = self._pipeline, self._ratings.scale_tracker.scale
        self._stages = pipeline.stages(scale)
        self._blend_total = self._stages.blend_total if pipeline.blend else 0.0
        self._weigher = Weigher(self._combiner, pipeline.history, scale)
        self._adopt_lists(ListCache())

    def _adopt_lists(self, lists: ListCache) -> None:
        self._lists = lists
        lists.readers.add(self)
        self.release_arrays()


def _oldest(max_age: float) -> float:
    """What is out of date may be used if it was made since this time."""
    return time.monotonic() - max_age if max_age else math.inf
