"""What all pipelines' shortcuts share: the items, the models' leaders, and room to work in."""

import numpy as np

from streamrec.engine.backdrop import Backdrop, Surveys
from streamrec.engine.filters import NO_FILTERS, Filters
from streamrec.engine.fits import Fits
from streamrec.engine.lists import Shelf
from streamrec.engine.recommend import Part, Ranked
from streamrec.engine.store import Store
from streamrec.engine.summing import Best, Inputs, Room, Screen, sum_and_cut
from streamrec.engine.viewer import Viewer
from streamrec.plugin import Model
from streamrec.results import Recommendation

MAX_N = 256
"""The kernel sorts by insertion, which does not suit longer lists."""
_NO_ITEMS, _NO_VALUES, _ALL = np.empty(0, np.int32), np.empty(0), np.empty(0, np.bool_)
_NO_SCREEN, _NO_SHELF = Screen(False, _NO_ITEMS, _ALL), Shelf.of_one(_NO_ITEMS, _NO_VALUES)


class Scene:
    def __init__(self, store: Store, fits: Fits) -> None:
        self.store, self.fits, self.surveys = store, fits, Surveys(store, fits)
        self._items, self._catalog = store.ratings.items, store.ratings.catalogs["item"]
        self._room = Room.for_items(0)
        self.best = Best.of_shape(MAX_N + 1)
        """The latest list, which the next overwrites."""
        self._views = tuple(column.data for column in self.best)

    def inputs(self, shelf: Shelf, backdrop: Backdrop, filters: Filters) -> Inputs:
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
        self, model: Model, source: str, viewer: Viewer, n: int, filters: Filters, max_age: float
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
