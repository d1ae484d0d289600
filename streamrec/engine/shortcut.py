"""Unfiltered lists from any `WeightedSum` pipeline in one kernel, equal to the general way's.

The general way fills arrays over all items for each query. This one visits only the items that a
user's lists reach, and the leaders of the blended model.
"""

from __future__ import annotations

import time

import numpy as np

from streamrec.engine.arrays import as_numbers, lazy, offsets_of, readonly
from streamrec.engine.fits import Fits
from streamrec.engine.guard import checked_values, guarded
from streamrec.engine.lists import Lists
from streamrec.engine.pipelines import Pipeline
from streamrec.engine.profiles import RATE, Pool
from streamrec.engine.ranking import rounded
from streamrec.engine.recommend import Scorer, best_of
from streamrec.engine.store import Store
from streamrec.engine.summing import (
    LEADERS,
    LIST_MISSING,
    Found,
    Scene,
    Scratch,
    Tastes,
    sum_and_cut,
)
from streamrec.engine.threads import run_all
from streamrec.engine.viewer import Viewer
from streamrec.plugin import Floats, Ints, ItemScores, Scale, Usage, WeightedSum

MAX_N = 128
TASTE_OVERHEAD = 60
MAX_REMEMBERED = 1 << 21
"""The most ratings whose weights are kept between queries, each user counting as some more."""
NEW_ITEMS = 2048
_NEW_RANKS = np.arange(NEW_ITEMS, dtype=np.int32)
USERS_PER_JOB = 512
USUAL_LIST_BYTES = 4000
"""A list of 100 neighbours, in the cache and on its way there."""


class LatestRatings:
    """`Given`: the latest ratings of some users."""

    def __init__(self, pool: Pool, positions: Ints, newest: Ints, scale: Scale) -> None:
        self._pool, self._positions, self._newest, self._scale = pool, positions, newest, scale

    @lazy
    def rating(self) -> Floats:
        return readonly(self._pool.values[self._positions])

    @lazy
    def place(self) -> Floats:
        return self._scale.place(self.rating, self._pool.kinds[self._positions] == RATE)

    @lazy
    def time(self) -> Floats:
        return self._pool.times[self._positions]

    @lazy
    def age(self) -> Ints:
        return self._pool.steps[self._newest] - self._pool.steps[self._positions]


class Shortcut:
    """One pipeline's shortcut. Where it returns None, the general way must answer."""

    def __init__(self, store: Store, fits: Fits, pipeline: Pipeline, combiner: WeightedSum) -> None:
        self._store, self._fits, self._pipeline, self._combiner = store, fits, pipeline, combiner
        self._ratings = store.ratings
        self.sources = (pipeline.blend[0][0].name if pipeline.blend else "", "neighbors")
        """An item's source, by whether neighbours reached it."""
        self._version, self._scale = -1, store.data.scale
        self._stages, self._lists = pipeline.stages(self._scale), Lists()
        self._scene: Scene | None = None
        self._tastes: dict[int, tuple[int, Tastes]] = {}
        self._remembered, self._born, self._hidings = 0, 0.0, 0
        self._scratch, self._found = Scratch.for_items(0), Found.for_users(1, MAX_N)

    @staticmethod
    def of(store: Store, fits: Fits, pipeline: Pipeline) -> Shortcut | None:
        usage, blend = pipeline.main, [model for model, _ in pipeline.blend]
        if not (isinstance(usage, Usage) and usage.by == "item"):
            return None
        combiner, is_simple = usage.combiner, len(blend) <= 1 and all(m.live for m in blend)
        if isinstance(combiner, WeightedSum) and type(combiner).combine is WeightedSum.combine:
            return Shortcut(store, fits, pipeline, combiner) if is_simple else None
        return None

    def one(self, user: int, n: int, max_age: float) -> Found | None:
        """The user's list, which the next call overwrites."""
        scene = self._scene if self._version == self._ratings.version else self._set_scene(max_age)
        if user < 0 or n > MAX_N or scene is None:
            return None
        stamp, tastes = self._tastes.get(user, (-1, None))
        if tastes is None or stamp != self._ratings.users.stamps[user]:
            tastes = self._weigh(np.array([user], np.int32))
            self._remembered += len(tastes.rows) + TASTE_OVERHEAD
            if self._remembered > MAX_REMEMBERED:
                self._tastes, self._remembered = {}, 0
            self._tastes[user] = int(self._ratings.users.stamps[user]), tastes
        scratch, found, version = self._scratch, self._found, self._ratings.edition
        oldest = time.monotonic() - max_age if max_age else np.inf
        size = sum_and_cut(tastes, self._lists.shelf, scene, scratch, version, oldest, n, found)
        if size == LIST_MISSING:
            with self._store.stocked(self._stages, tastes.rows, max_age) as self._lists:
                size = sum_and_cut(tastes, self._lists.shelf, scene, scratch, 0, -np.inf, n, found)
        return found if size else None

    def many(self, users: Ints, n: int) -> Found | None:
        """The lists of users who have ratings."""
        scene = self._scene if self._version == self._ratings.version else self._set_scene(0.0)
        if n > MAX_N or scene is None or not len(users):
            return None
        found = Found.for_users(len(users), n)
        self._fill(self._weigh(as_numbers(users)), scene, n, found)
        return found

    def _fill(self, tastes: Tastes, scene: Scene, n: int, found: Found) -> None:
        users, offsets = tastes.users, tastes.offsets

        def part(start: int, stop: int) -> tuple[Tastes, Found]:
            own = tastes._replace(users=users[start:stop], offsets=offsets[start:])
            return own, Found._make(column[start:stop] for column in found)

        rows = np.unique(tastes.rows[offsets[0] : offsets[len(users)]])
        if len(users) > 1 and len(rows) * USUAL_LIST_BYTES > self._store.lists_budget:
            for own, into in (part(0, len(users) // 2), part(len(users) // 2, len(users))):
                self._fill(own, scene, n, into)
            return
        with self._store.stocked(self._stages, rows, 0.0) as self._lists:

            def run(start: int) -> None:
                own, into = part(start, start + USERS_PER_JOB)
                scratch = Scratch.for_items(len(scene.ranks))
                sum_and_cut(own, self._lists.shelf, scene, scratch, 0, -np.inf, n, into)

            run_all(run, range(0, len(users), USERS_PER_JOB))

    def _set_scene(self, max_age: float) -> Scene | None:
        store, ratings, pipeline = self._store, self._ratings, self._pipeline
        pool, size = ratings.users.pool, len(ratings.items)
        if (scale := store.ratings.spread.scale) != self._scale:
            self._stages, self._lists, self._scale = pipeline.stages(scale), Lists(), scale
            self._tastes, self._scene = {}, None
        is_young = time.monotonic() - self._born < max_age and self._hidings == store.hidings
        if self._scene and is_young and size <= len(self._scene.background):
            return Scene(pool.start, pool.length, pool.ids, *self._scene[3:])

        self._scene, fits = None, (self._fits.get(model) for model, _ in pipeline.blend)
        if all(fitted and type(fitted.fit) is ItemScores for fitted in fits):
            scorer = Scorer(store, self._fits, Viewer.of_user(ratings, -1))
            added = np.full(size, np.nan)
            for part in scorer.blend(pipeline):
                added = np.where(scorer.is_open, part.values * part.factor, np.nan)
            leaders = best_of(store, rounded(added), LEADERS)
            added[np.isnan(added) & scorer.is_open] = 0
            # With room for the items that arrive while this scene may still be used.
            added = np.concatenate((added, np.zeros(NEW_ITEMS)))
            ranks = np.concatenate((ratings.items.vocabulary.ranks, size + _NEW_RANKS))
            self._scene = Scene(pool.start, pool.length, pool.ids, added, leaders, ranks)
            if len(self._scratch.sums) < len(added):
                self._scratch = Scratch.for_items(2 * len(added))
        self._version, self._born, self._hidings = ratings.version, time.monotonic(), store.hidings
        return self._scene

    def _weigh(self, users: Ints) -> Tastes:
        ratings, history, combiner = self._ratings, self._pipeline.history, self._combiner
        pool, items = ratings.users.pool, ratings.items.vocabulary
        latest = [Viewer.of_user(ratings, user).latest(history, items) for user in users.tolist()]
        positions, sizes = np.concatenate(latest), np.array([len(each) for each in latest])
        newest = (pool.start[users] + pool.length[users] - 1).repeat(sizes)
        given = LatestRatings(pool, positions, newest, self._scale)
        weights = checked_values(combiner, guarded(combiner, combiner.weigh, given), len(positions))
        counted = np.flatnonzero(weights > 0)
        offsets = counted.searchsorted(offsets_of(sizes))
        return Tastes(users, offsets, pool.ids[positions[counted]], weights[counted])
