"""The shortcut of a `WeightedSum` by item, whose lists the kernel adds up by itself."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from streamrec.engine.arrays import as_numbers
from streamrec.engine.boxes import Box, boxed
from streamrec.engine.desk import NOT_AT_HAND, Desk, rank_tastes, rank_user
from streamrec.engine.filters import NO_FILTERS, Filters
from streamrec.engine.lists import Lists, Shelf
from streamrec.engine.neighbors import NeighborView
from streamrec.engine.pipelines import Pipeline
from streamrec.engine.profiles import Pool
from streamrec.engine.scene import MAX_N, Scene
from streamrec.engine.shortcut import Blend, Shortcut
from streamrec.engine.summing import NOWHERE, Best, Inputs, Room, sum_and_cut
from streamrec.engine.tastes import Tastes, Weigher
from streamrec.engine.threads import run_all
from streamrec.engine.viewer import Viewer
from streamrec.engine.walk import walk_items
from streamrec.plugin import Ints, WeightedSum

USERS_PER_JOB = 1024
USUAL_LIST_BYTES = 4000
"""A list of 100 neighbours, in the cache and on its way there."""


def _oldest(max_age: float) -> float:
    """What is out of date may be used if it was made since this time."""
    return time.monotonic() - max_age if max_age else math.inf


class SummingShortcut(Shortcut[WeightedSum]):
    def __init__(self, scene: Scene, pipeline: Pipeline, combiner: WeightedSum) -> None:
        super().__init__(scene, pipeline, combiner)
        self._adopt_scale()

    def let_go(self) -> None:
        self._desk: Box[Desk] | None = None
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
        self, viewer: Viewer, blend: Blend, n: int, filters: Filters, max_age: float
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
        self, tastes: Tastes, start: int, stop: int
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

    def _laid(self, blend: Blend, filters: Filters) -> Box[Desk]:
        ratings, history, memo = self._ratings, self._pipeline.history, self._on_scale().memo
        inputs = self._scene.inputs(self._lists.shelf, blend.backdrop, filters)
        return boxed(
            Desk(ratings.users.pool, history, memo, ratings.edition, inputs, self._scene.best)
        )

    @contextmanager
    def _stocked(self, rows: Ints, max_age: float) -> Iterator[Shelf]:
        with self._store.stocked(self._stages, rows, max_age) as lists:
            if lists is not self._lists:
                self._adopt_lists(lists)
            yield lists.shelf

    def _weigh(self, pool: Pool, starts: Ints, stops: Ints) -> Tastes:
        weigher = self._on_scale()
        memo = weigher.memo
        tastes = weigher.tastes(pool, starts, stops, self._ratings.items.vocabulary.ranks)
        if weigher.memo is not memo:
            self.let_go()
        return tastes

    def _on_scale(self) -> Weigher:
        if self._ratings.spread.scale != self._weigher.scale:
            self._adopt_scale()
        return self._weigher

    def _adopt_scale(self) -> None:
        pipeline, scale = self._pipeline, self._ratings.spread.scale
        self._stages = pipeline.stages(scale)
        self._weigher = Weigher(self._combiner, pipeline.history, scale)
        self._adopt_lists(Lists())

    def _adopt_lists(self, lists: Lists) -> None:
        self._lists = lists
        lists.readers.add(self)
        self.let_go()
