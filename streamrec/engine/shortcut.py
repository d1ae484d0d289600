"""Lists from a neighbourhood pipeline, equal to the general way's but with less work.

The general way fills arrays over all items for each query. A shortcut visits only the items that
neighbours reach, and the leaders of the blended model. Where a method returns None, the general
way must answer.
"""

from __future__ import annotations

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streamrec.engine.backdrop import NO_BACKDROP, Backdrop
from streamrec.engine.desk import NOT_AT_HAND
from streamrec.engine.filters import Filters
from streamrec.engine.lists import Shelf
from streamrec.engine.neighbors import NeighborView
from streamrec.engine.pipelines import Pipeline
from streamrec.engine.recommend import Part, Ranked, Scorer, share
from streamrec.engine.scene import MAX_N, Scene
from streamrec.engine.summing import NOWHERE, Best, sum_and_cut
from streamrec.engine.viewer import Viewer
from streamrec.plugin import Combiner, Ints

C = TypeVar("C", bound=Combiner)
_ONLY_ROW, _ONLY_WEIGHT = np.zeros(1, np.int32), np.ones(1)


class Blend(NamedTuple):
    """A pipeline's blended model, if it has one, at some version of the ratings."""

    backdrop: Backdrop = NO_BACKDROP
    parts: tuple[Part, ...] = ()
    born: float = math.inf
    """When the model was fitted, if the ratings have changed since."""
    scores_all: bool = False


class Shortcut(Generic[C]):
    """For any combiner: its values are the one list that the kernel adds the blend to."""

    def __init__(self, scene: Scene, pipeline: Pipeline, combiner: C) -> None:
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

    def one(self, viewer: Viewer, n: int, filters: Filters, max_age: float) -> Ranked | None:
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
        self, viewer: Viewer, blend: Blend, n: int, filters: Filters, max_age: float
    ) -> tuple[int, NeighborView | None]:
        """Fill the scene's list. Returns what the kernel does, and what explains the list."""
        scorer = Scorer(self._store, self._scene.fits, viewer, filters.keep_seen)
        if (neighbors := scorer.walk(self._pipeline, max_age)) is None:
            return NOWHERE, None
        values = neighbors.combined_by(self._combiner)
        scored = ~np.isnan(values)
        shelf = Shelf.of_one(neighbors.targets.items[scored], values[scored])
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
        return Blend(Backdrop(values, factor, leaders), (part,), born, surveys.scores_all(survey))
