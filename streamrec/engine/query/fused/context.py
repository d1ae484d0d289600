"""What all pipelines share of the fused kernel: its buffers, and the ways in and out of them."""

import numpy as np

from streamrec.engine.models.fits import Fits
from streamrec.engine.neighbors.cache import NeighborLists
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.fused.kernel import Inputs, ItemFilter, Scratch, TopN, sum_and_cut
from streamrec.engine.query.fused.model_top import ModelScores, ModelTops
from streamrec.engine.query.program import NO_CONDITIONS
from streamrec.engine.query.sources import ListRequest, Ranked, SourceColumn
from streamrec.engine.store import Store
from streamrec.plugin import Model
from streamrec.results import Recommendation

MAX_N = 256
"""The kernel sorts by insertion, which does not suit longer lists."""
SCANS_BEFORE_DEEPENING = 4
_NO_ITEMS, _NO_VALUES, _ALL = np.empty(0, np.int32), np.empty(0), np.empty(0, np.bool_)
_NO_FILTER = ItemFilter(False, _NO_ITEMS, _ALL, NO_CONDITIONS)
_NO_LISTS = NeighborLists.of_one(_NO_ITEMS, _NO_VALUES)


class FusedContext:
    def __init__(self, store: Store, fits: Fits) -> None:
        self.store, self.model_tops = store, ModelTops(store, fits)
        self._items, self._catalog = store.ratings.items, store.ratings.catalogs["item"]
        self._scratch = Scratch.for_items(0)
        self.best = TopN.of_shape(MAX_N + 1)
        """The latest list, which the next overwrites."""
        self._views = tuple(column.data for column in self.best)

    def inputs(
        self, lists: NeighborLists, model: ModelScores, filters: Filters, blend_total: float = 0.0
    ) -> Inputs:
        shown, ranks = self.store.data.shown, self._items.vocabulary.ranks
        if len(self._scratch.sums) < len(shown):
            self._scratch = Scratch.for_items(len(shown) * 5 // 4)
        own = self.item_filter(filters)
        return Inputs(lists, shown, ranks, model, blend_total, own, self._scratch)

    def deepened(self) -> bool:
        """Keep more of the models' top items if queries keep running out of them, and say so."""
        if self._scratch.scans.item() < SCANS_BEFORE_DEEPENING:
            return False
        self._scratch.scans[0] = 0
        return self.model_tops.deepen()

    def ranked(
        self, size: int, sources: tuple[str, str], columns: tuple[SourceColumn, ...]
    ) -> Ranked:
        """A copy of `best`. `sources` names an item's source by `TopN.reached`."""
        items, scores, reached = self.best
        named = [sources[is_reached] for is_reached in reached[:size].tolist()]
        return Ranked(items[:size].copy(), scores[:size].copy(), named, columns=columns)

    def results(self, size: int, sources: tuple[str, str]) -> list[Recommendation]:
        """`best` as results, with no array on the way."""
        items, scores, reached = self._views
        numbers, source = items[:size].tolist(), map(sources.__getitem__, reached)
        # The names come first and together, so that their cache misses overlap.
        names = [*map(self._items.vocabulary.names.__getitem__, numbers)]
        return [*map(Recommendation, names, scores, source, map(self._catalog.titles.get, numbers))]

    def by_model(
        self, model: Model, source: str, request: ListRequest, n: int, max_age: float
    ) -> Ranked | None:
        """A live `ItemScores` model's own list; None where the general source must answer."""
        if not model.live or not (top := self.model_tops.get(model, max_age)):
            return None
        inputs = self.inputs(_NO_LISTS, top.scores, request.filters)
        size = sum_and_cut(inputs, _NO_ITEMS, _NO_VALUES, request.seen, n, self.best)
        if size < n and not (size and self.model_tops.scores_all(top)):
            return None
        column = SourceColumn(source, top.scores.values, origin=top.fitted)
        return self.ranked(size, (source, source), (column,))

    def item_filter(self, filters: Filters) -> ItemFilter:
        if filters is NO_FILTERS:
            return _NO_FILTER
        vocabulary = self._items.vocabulary
        allowed = filters.mask(self._catalog, vocabulary) if filters.needs_mask else _ALL
        return ItemFilter(
            filters.keep_seen, filters.excluded(vocabulary), allowed, filters.conditions
        )
