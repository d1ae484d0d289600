"""Lists from any `WeightedSum` pipeline in one kernel, equal to the general way's.

The general way fills arrays over all items for each query. This one visits only the items that a
user's lists reach, and the leaders of the blended model. Where a method returns None, the general
way must answer.
"""

from __future__ import annotations

import math
import time

import numpy as np

from streamrec.engine.backdrop import NO_BACKDROP, Backdrop
from streamrec.engine.boxes import Box, boxed
from streamrec.engine.desk import NOT_AT_HAND, Desk, rank_tastes, rank_user
from streamrec.engine.filters import Filters
from streamrec.engine.lists import Lists
from streamrec.engine.pipelines import Pipeline
from streamrec.engine.profiles import Pool
from streamrec.engine.recommend import Part, Ranked, share
from streamrec.engine.scene import MAX_N, Scene
from streamrec.engine.store import Store
from streamrec.engine.summing import BLANK, NOWHERE, Best, Screen
from streamrec.engine.tastes import Tastes, Weigher
from streamrec.engine.threads import run_all
from streamrec.engine.viewer import Viewer
from streamrec.engine.walk import walk_items
from streamrec.plugin import Ints, Usage, WeightedSum

USERS_PER_JOB = 512
USUAL_LIST_BYTES = 4000
"""A list of 100 neighbours, in the cache and on its way there."""


class Shortcut:
    def __init__(
        self, store: Store, scene: Scene, pipeline: Pipeline, combiner: WeightedSum
    ) -> None:
        self._store, self._scene, self._pipeline, self._combiner = store, scene, pipeline, combiner
        self._ratings = store.ratings
        self.sources = (pipeline.blend[0][0].name if pipeline.blend else "", "neighbors")
        """An item's source, by whether neighbours reached it."""
        self._adopt_scale()
        self.let_go()

    @staticmethod
    def of(store: Store, scene: Scene, pipeline: Pipeline) -> Shortcut | None:
        usage, blend = pipeline.main, [model for model, _ in pipeline.blend]
        if not (isinstance(usage, Usage) and usage.by == "item"):
            return None
        combiner, is_simple = usage.combiner, len(blend) <= 1 and all(m.live for m in blend)
        if isinstance(combiner, WeightedSum) and type(combiner).combine is WeightedSum.combine:
            return Shortcut(store, scene, pipeline, combiner) if is_simple else None
        return None

    def let_go(self) -> None:
        """Hold none of the ratings' arrays, which a write may replace."""
        self._desk: Box[Desk] | None = None
        self._version = -1

    def at_hand(self, user: int, n: int, screen: Box[Screen], max_age: float) -> int:
        """Fill the scene's list if no component need be asked, and return what the kernel does."""
        desk = self._desk if self._version == self._ratings.version else self._lay(max_age)
        if desk is None or user < 0 or n > MAX_N:
            return NOT_AT_HAND
        oldest = time.monotonic() - max_age if max_age else math.inf
        return rank_user(desk, self._lists.boxed, screen, user, n, oldest)

    def one(self, viewer: Viewer, n: int, filters: Filters, max_age: float) -> Ranked | None:
        scene, screen = self._scene, self._scene.screen(filters)
        size = self.at_hand(viewer.user, n, screen, max_age)
        if self._desk is None or n > MAX_N:
            return None
        if size == NOT_AT_HAND:
            tastes = self._weigh(viewer.pool, *viewer.bounds)
            size = NOWHERE
            if len(tastes.rows):
                with self._store.stocked(self._stages, tastes.rows, max_age) as self._lists:
                    size = scene.rank(tastes, self._lists, self._backdrop, screen, n)
        if size == NOWHERE:
            fallback = self._pipeline.fallback
            ranked = scene.by_model(fallback, fallback.name, viewer, n, filters, max_age)
            return ranked and ranked._replace(answered=False)
        if size < n and filters.narrow and not self._scores_all:
            return None  # the fallback has more to add
        ranked = scene.ranked(size, self.sources)
        return (
            ranked._replace(parts=self._parts(viewer, ranked.items)) if filters.explain else ranked
        )

    def many(self, users: Ints, n: int, filters: Filters) -> tuple[Best, Ints] | None:
        """A row and a size for each of some users. A size of 0 leaves that user to `one`."""
        if self._version != self._ratings.version:
            self._lay(0.0)
        if self._desk is None or n > MAX_N or not len(users):
            return None
        pool = self._ratings.users.pool
        tastes = self._weigh(pool, pool.start[users], pool.start[users] + pool.length[users])
        found, sizes = Best.of_shape(len(users), n + 1), np.zeros(len(users), np.int64)
        self._fill(tastes, self._scene.screen(filters), n, found, sizes)
        sizes[sizes < (n if filters.narrow else 0)] = 0
        return found, sizes

    def _fill(self, tastes: Tastes, screen: Box[Screen], n: int, found: Best, sizes: Ints) -> None:
        def part(start: int, stop: int) -> tuple[Tastes, Box[Screen], int, Best, Ints]:
            rows = Best._make(column[start:stop] for column in found)
            return tastes.part(start, stop), screen, n, rows, sizes[start:stop]

        users, stock = len(sizes), self._scene.stock()
        rows = np.flatnonzero(np.bincount(tastes.rows[tastes.offsets[0] : tastes.offsets[users]]))
        if users > 1 and len(rows) * USUAL_LIST_BYTES > self._store.lists_budget:
            self._fill(*part(0, users // 2))
            self._fill(*part(users // 2, users))
            return
        with self._store.stocked(self._stages, rows.astype(np.int32), 0.0) as self._lists:
            shelf = self._lists.boxed

            def run(start: int) -> None:
                sums = np.full(len(stock.ranks), BLANK)
                rank_tastes(shelf, stock, self._backdrop, sums, True, *part(start, start + job))

            job = max(USERS_PER_JOB, len(stock.ranks) // 256)
            run_all(run, range(0, users, job))

    def _parts(self, viewer: Viewer, items: Ints) -> tuple[Part, ...]:
        """The general way's parts of these items' scores."""
        is_listed = np.zeros(len(self._ratings.items), np.bool_)
        is_listed[items] = True
        neighbors = walk_items(
            self._store, self._stages, viewer, self._pipeline.history, is_listed, 0.0
        )
        return Part.of_neighbors(neighbors, self._combiner, len(is_listed)), *self._blend

    def _weigh(self, pool: Pool, starts: Ints, stops: Ints) -> Tastes:
        memo = self._weigher.memo
        tastes = self._weigher.tastes(pool, starts, stops, self._ratings.items.vocabulary.ranks)
        if self._weigher.memo is not memo:
            self.let_go()
        return tastes

    def _adopt_scale(self) -> None:
        scale = self._scale = self._ratings.spread.scale
        self._stages, self._lists = self._pipeline.stages(scale), Lists()
        self._weigher = Weigher(self._combiner, self._pipeline.history, scale)

    def _lay(self, max_age: float) -> Box[Desk] | None:
        """Lay the desk for the current ratings, with a blend that may be `max_age` old."""
        ratings, scene, history = self._ratings, self._scene, self._pipeline.history
        if ratings.spread.scale != self._scale:
            self._adopt_scale()
        self.let_go()
        self._backdrop: Backdrop = NO_BACKDROP
        self._blend: list[Part] = []
        self._scores_all, is_exact = False, True
        for model, weight in self._pipeline.blend:
            if not (survey := scene.surveys.get(model, max_age)):
                return None
            (values, _, leaders), factor = survey.backdrop, share(weight, survey.magnitude)
            self._backdrop = Backdrop(values, factor, leaders)
            self._blend = [Part(model.name, values, factor, survey.fitted)]
            is_exact = scene.surveys.is_current(survey)
            self._scores_all = scene.surveys.scores_all(survey)
        known = ratings.users.pool, history, self._weigher.memo, ratings.edition, scene.stock()
        self._desk = boxed(Desk(*known, self._backdrop, scene.sums(), scene.best))
        self._version = ratings.version if is_exact else -1
        return self._desk
