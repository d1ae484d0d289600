"""What all pipelines' shortcuts share: the items, the models' leaders, and room to work in."""

import numpy as np

from streamrec.engine.arrays import grown, lazy
from streamrec.engine.backdrop import Backdrop, Surveys
from streamrec.engine.boxes import Box, boxed
from streamrec.engine.desk import rank_tastes
from streamrec.engine.filters import NO_FILTERS, Filters
from streamrec.engine.fits import Fits
from streamrec.engine.lists import Lists
from streamrec.engine.ratings import Ratings
from streamrec.engine.recommend import Part, Ranked
from streamrec.engine.summing import BLANK, Best, Screen, Stock
from streamrec.engine.tastes import Tastes
from streamrec.engine.viewer import Viewer
from streamrec.plugin import Floats, Model
from streamrec.results import Recommendation

MAX_N = 256
"""The kernel sorts by insertion, which does not suit longer lists."""
_NO_ITEMS, _ALL = np.empty(0, np.int32), np.empty(0, np.bool_)


class Scene:
    def __init__(self, ratings: Ratings, fits: Fits) -> None:
        self._items, self._catalog = ratings.items, ratings.catalogs["item"]
        self.surveys = Surveys(ratings, fits)
        self._found, self._sums, self._no_lists = Best.of_shape(1, MAX_N + 1), np.empty(0), Lists()
        self.best = Best._make(column[0] for column in self._found)
        """The latest list, which the next overwrites."""
        self._views = tuple(column.data for column in self.best)

    def stock(self) -> Stock:
        items, catalog = self._items, self._catalog
        return Stock(items.counts, catalog.listed, catalog.hidden, items.vocabulary.ranks)

    def sums(self) -> Floats:
        self._sums = grown(self._sums, len(self._items), BLANK)
        return self._sums

    @lazy
    def no_screen(self) -> Box[Screen]:
        return boxed(Screen(False, _NO_ITEMS, _ALL))

    def screen(self, filters: Filters) -> Box[Screen]:
        if filters is NO_FILTERS:
            return self.no_screen
        vocabulary = self._items.vocabulary
        allowed = filters.narrowed(self._catalog, vocabulary) if filters.narrow else _ALL
        return boxed(Screen(filters.keep_seen, filters.excluded(vocabulary), allowed))

    def rank(
        self, tastes: Tastes, lists: Lists, backdrop: Backdrop, screen: Box[Screen], n: int
    ) -> int:
        """Fill `best` for one viewer, and return what the kernel does."""
        size, room = np.zeros(1, np.int64), (self.stock(), backdrop, self.sums())
        rank_tastes(lists.boxed, *room, False, tastes, screen, n, self._found, size)
        return int(size[0])

    def ranked(self, size: int, sources: tuple[str, str]) -> Ranked:
        items, scores, reached = Best._make(column[:size].copy() for column in self.best)
        return Ranked(items, scores, [sources[is_reached] for is_reached in reached.tolist()])

    def listed(self, size: int, sources: tuple[str, str]) -> list[Recommendation]:
        """`best` as results, with no array on the way."""
        names, title = self._items.vocabulary.names, self._catalog.titles.get
        items, scores, reached = self._views
        return [
            Recommendation(names[items[k]], scores[k], sources[reached[k]], title(items[k]))
            for k in range(size)
        ]

    def by_model(
        self, model: Model, source: str, viewer: Viewer, n: int, filters: Filters, max_age: float
    ) -> Ranked | None:
        """A live `ItemScores` model's own list; None where the general way must answer."""
        if n > MAX_N or not model.live or not (survey := self.surveys.get(model, max_age)):
            return None
        tastes = Tastes(
            np.zeros(2, np.int64), _NO_ITEMS, np.empty(0), *viewer.bounds, viewer.pool.ids
        )
        size = self.rank(tastes, self._no_lists, survey.backdrop, self.screen(filters), n)
        if size < n and not (size and self.surveys.scores_all(survey)):
            return None
        part = Part(source, survey.backdrop.values, origin=survey.fitted)
        return self.ranked(size, (source, source))._replace(parts=(part,))
