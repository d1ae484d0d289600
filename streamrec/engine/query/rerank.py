"""The rerank step: hands a reranker its windows of a list, and checks what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, cast
from weakref import WeakKeyDictionary, proxy

import numpy as np

from streamrec.engine.data import are_within
from streamrec.engine.plugin_calls import describe, guarded
from streamrec.engine.query.pipelines import Pipelines, consulted_by
from streamrec.engine.query.sources import Ranked, Rescored, ScoredItems
from streamrec.engine.store import Store
from streamrec.errors import PluginError
from streamrec.jit.arrays import as_numbers, lazy, readonly
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.topk import rounded
from streamrec.plugin import Data, Floats, Ints, NeighborLists, Profile, Reranker, Similarity

Top = Callable[[int], Ranked]
"""Gives the first n items of a list, or fewer if it has no more."""
DEEPER = 4
"""When a reranker has dropped too many candidates, this many times as many are fetched."""


class Reranking:
    """One reranker's part in one query. `top` is its list, made from the list `candidates`."""

    def __init__(
        self,
        store: Store,
        pipelines: Pipelines,
        reranker: Reranker,
        candidates: Top,
        scored: ScoredItems,
    ) -> None:
        self.store, self.pipelines, self.scored = store, pipelines, scored
        self._reranker, self._candidates = reranker, candidates
        self.shared: dict[Any, Any] = {}

    def top(self, n: int) -> Ranked:
        """Windows are cut at fixed places, so a longer list begins with any shorter one."""
        size, explain = self._reranker.window, self.scored.request.filters.explain
        depth = -(-n // size) * size
        ranked, start, has_added = self._candidates(depth), 0, False
        items, scores, sources = np.empty(0, np.int32), np.empty(0), list[str]()
        rescored: dict[int, Rescored] = {}
        while len(items) < n:
            if start == depth == len(ranked.items):
                depth *= DEEPER
                ranked = self._candidates(depth)
            if start and start >= len(ranked.items):
                break
            own = self._window(ranked, slice(start, start + size), items, has_added)
            window = self._extended(own, is_first=not start)
            has_added |= window is not own
            order, new_scores = self._rerank(window, n - len(items))
            items = np.concatenate([items, window.items[order]])
            scores = np.concatenate([scores, new_scores])
            sources += map(window.found_by.__getitem__, order.tolist())
            if explain:
                for index, score in zip(order.tolist(), new_scores.tolist(), strict=True):
                    item = int(window.items[index])
                    rescored[item] = Rescored(self._reranker, window, index, score)
            start += size
        # A source's columns need cover only the items that it listed.
        columns = tuple(self.scored.sources.columns) if has_added and explain else ranked.columns
        steps = (*ranked.rescored, rescored)
        return Ranked(items, scores, sources, ranked.answered, ranked.fitted, columns, steps)

    @lazy
    def profile(self) -> Profile:
        """One for all windows, as it keeps the interactions that it has looked up."""
        return self.scored.request.history.profile

    @lazy
    def consulted(self) -> dict[str, Floats]:
        """Every item's score from each pipeline that the reranker consults."""
        return {
            name: self.scored.by_pipeline(self.pipelines.part("recommend", name))
            for name in consulted_by(self._reranker)
        }

    def _window(self, ranked: Ranked, span: slice, above: Ints, has_added: bool) -> Window:
        items, scores, found_by = ranked.items[span], ranked.scores[span], ranked.sources[span]
        if has_added:  # an added item may have been listed before its own window came
            kept = np.flatnonzero(~np.isin(items, above))
            items, scores, found_by = items[kept], scores[kept], [found_by[k] for k in kept]
        return Window(self, readonly(items), readonly(scores), readonly(above), found_by)

    def _extended(self, window: Window, is_first: bool) -> Window:
        """With the consulted pipelines' best items, and those that the reranker asks for."""
        reranker = self._reranker
        for name, scores in self.consulted.items() if is_first else ():
            window = self._with(window, self.scored.best(scores, reranker.window), name)
        extra = guarded(reranker, lambda: np.asarray(reranker.extra_items(window)))
        if not extra.size:
            return window
        size = len(self.store.ratings.items)
        if extra.ndim != 1 or extra.dtype.kind not in "iu" or not are_within(extra, 0, size):
            raise PluginError(
                f"{describe(reranker)} must add an array of item numbers from 0 to {size - 1}"
            )
        return self._with(window, extra, reranker.name)

    def _with(self, window: Window, items: Ints, source: str) -> Window:
        listed = np.concatenate([window.items, window.above])
        if not len(new := self.scored.further(as_numbers(items), listed)):
            return window
        items = readonly(np.concatenate([window.items, new]))
        found_by = window.found_by + [source] * len(new)
        return Window(self, items, window.given_scores, window.above, found_by)

    def _rerank(self, window: Window, wanted: int) -> tuple[Ints, Floats]:
        """The indexes and scores of the first `wanted` items that the reranker gives."""
        reranker, size = self._reranker, len(window)

        def first() -> tuple[Ints, Floats]:
            pairs = list(islice(reranker.rerank(window), wanted))
            return np.array([k for k, _ in pairs]), np.array([s for _, s in pairs], np.float64)

        order, scores = guarded(reranker, first) if size else (window.items, window.given_scores)
        if not len(order):
            return np.empty(0, np.intp), np.empty(0)
        if order.ndim != 1 or order.dtype.kind not in "iu" or not are_within(order, 0, size):
            raise PluginError(f"{describe(reranker)} must give indexes from 0 to {size - 1}")
        if len(set(order.tolist())) < len(order):
            raise PluginError(f"{describe(reranker)} gave an item twice")
        if scores.ndim != 1 or not np.isfinite(scores := rounded(scores)).all():
            raise PluginError(f"{describe(reranker)} gave a score that is not a finite number")
        return order, scores


class _RerankerData:
    """The store's `Data`, except that reading the catalog leaves no mark.

    Once a similarity or a model has read it, any change of a record drops the cached neighbour
    lists. Those never depend on a reranker.
    """

    _made: ClassVar[WeakKeyDictionary[Data, _RerankerData]] = WeakKeyDictionary()

    def __init__(self, store: Store) -> None:
        self._data, self.item_catalog = proxy(store.data), store.ratings.catalogs["item"]

    @classmethod
    def of(cls, store: Store) -> Data:
        """The same object until the next write, like the store's own."""
        if (made := cls._made.get(store.data)) is None:
            made = cls._made[store.data] = cls(store)
        return cast(Data, made)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._data, name)
        if not callable(value):  # a method would keep the data alive
            setattr(self, name, value)
        return value


@dataclass(eq=False)
class Window:
    """`Ranking`, with what is expensive worked out only if it is read."""

    _reranking: Reranking
    items: Ints
    given_scores: Floats
    above: Ints
    found_by: list[str]
    """Each item's source."""

    def __len__(self) -> int:
        return len(self.items)

    @lazy
    def scores(self) -> Floats:
        if not len(added := self.items[len(self.given_scores) :]):
            return self.given_scores
        return readonly(np.append(self.given_scores, self._reranking.scored.merged[added]))

    def neighbors(self, similarity: Similarity, items: Ints, k: int) -> NeighborLists:
        reranking = self._reranking
        store, max_age = reranking.store, reranking.scored.request.max_age
        if not len(items):
            return NeighborLists(items, items, items, np.empty(0))
        if not are_within(np.asarray(items), 0, len(store.ratings.items)):
            raise IndexError("an item's number is outside those that exist")
        stages = reranking.pipelines.top_k(similarity, k).stages(store.data.scale)
        with store.cached_lists(stages, as_numbers(items), max_age) as cache:
            lists = cache.arrays
        columns = readonly(lists.ids), readonly(lists.similarity)
        return NeighborLists(lists.start.take(items), lists.size.take(items), *columns)

    @property
    def shared(self) -> dict[Any, Any]:
        return self._reranking.shared

    @property
    def user(self) -> str | None:
        return self._reranking.scored.request.user

    @property
    def profile(self) -> Profile:
        return self._reranking.profile

    @property
    def data(self) -> Data:
        return _RerankerData.of(self._reranking.store)

    @lazy
    def sources(self) -> Mapping[str, Floats]:
        columns = self._reranking.scored.sources.by_name(self.items)
        columns |= {name: each[self.items] for name, each in self._reranking.consulted.items()}
        return {name: readonly(column) for name, column in columns.items()}

    @lazy
    def similarity(self) -> Floats:
        reranking, items = self._reranking, as_numbers(self.items.copy())
        store, max_age = reranking.store, reranking.scored.request.max_age
        stages = reranking.pipelines.default_neighbors().stages(store.data.scale)
        lists, slots = (
            store.lists(stages, items, max_age),
            np.zeros(len(store.data.shown), np.int32),
        )
        slots[items] = np.arange(1, len(items) + 1)
        assert lists.index is not None
        columns = lists.shared["ids"], lists.shared["similarity"]
        return readonly(_similarity_matrix(lists.offsets, lists.index, *columns, slots)[:, 1:])


@kernel
def _similarity_matrix(
    offsets: Ints, positions: Ints, ids: Ints, similarity: Floats, slots: Ints
) -> Floats:
    """Spread neighbour lists into dense rows, each divided by its highest similarity.

    List k is `ids` and `similarity` at `positions[offsets[k]:offsets[k + 1]]`. `slots` holds each
    item's column. Column 0 takes all items outside the window, which spares the loop a branch.
    """
    matrix = np.zeros((len(offsets) - 1, len(offsets)))
    for k in range(len(matrix)):
        row, nearest = matrix[k], 0.0
        for at in positions[offsets[k] : offsets[k + 1]]:
            value = similarity[unsigned(at)]
            row[unsigned(slots[unsigned(ids[unsigned(at)])])] = value
            nearest = max(nearest, value)
        for column in range(len(row)):
            row[column] = row[column] / nearest if row[column] > 0 else 0.0
    return matrix
