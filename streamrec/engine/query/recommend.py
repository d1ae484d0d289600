"""Answers queries for recommendations, by a shortcut where there is one."""

from functools import cache
from typing import Any

import numpy as np

from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.query import rerank
from streamrec.engine.query.explain import Labeller, NeighborReasons, completed, model_reasons
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.fused.source import FusedContext, Shortcut, SummingShortcut
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.sources import Part, Ranked, Scorer
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.store import Store
from streamrec.events import Ids
from streamrec.jit.types import Array
from streamrec.plugin import Ints, Model, Profile, WeightedSum
from streamrec.results import Reason, Recommendation, Recommendations

MAX_SHORTCUTS = 8


class Recommending:
    """The part of `Answers` that makes lists of items."""

    def __init__(self, store: Store, fits: Fits, pipelines: Pipelines) -> None:
        self._store, self._fits, self._pipelines = store, fits, pipelines
        self._ratings, self._labels = store.ratings, Labeller(store.ratings)
        self._users, self._items = store.ratings.users.vocabulary, store.ratings.items.vocabulary
        self._catalog, self._scene = store.ratings.catalogs["item"], FusedContext(store, fits)
        self._shortcuts: dict[Pipeline, Shortcut[Any] | None] = {}

    def let_go(self) -> None:
        """Before a write, so that no array which it replaces is kept alive."""
        for shortcut in filter(None, self._shortcuts.values()):
            shortcut.let_go()

    def recommend(
        self, pipeline: Pipeline, who: str | list[str], n: int, filters: Filters, max_age: float
    ) -> Recommendations:
        """For a user, or for a guest who likes the listed items."""
        user = who if isinstance(who, str) else None
        if not self._ratings.size:
            return Recommendations(user, [], note="there are no ratings yet")
        if user and filters is NO_FILTERS and (shortcut := self._shortcut(pipeline)):
            size = shortcut.at_hand(self._users.number(user), n, max_age)
            if size > 0:
                return Recommendations(user, self._scene.listed(size, shortcut.sources))

        viewer, page = self._viewer(who), slice(filters.offset, filters.offset + n)
        ranked = self._rank(pipeline, viewer, page.stop, filters, max_age)
        items, titles = ranked.items, map(self._catalog.titles.get, ranked.items.tolist())
        names, scores = self._items.names_of(items), ranked.scores.tolist()
        found = list(map(Recommendation, names, scores, ranked.sources, titles))
        if filters.explain:
            self._explain(found[page], items[page], ranked.parts, viewer.profile, pipeline)
        if len(found) < page.stop:
            found += self._strangers(filters, min([0.0, *scores]) - 1)
        notes = [filters.note(self._catalog)]
        if not ranked.answered:
            lacks = "this user has no ratings" if user else "none of these items has ratings"
            is_blank = not self._ratings.items.counts[viewer.items].any()
            notes.append(why_fallback(pipeline, ranked.fitted, lacks if is_blank else None))
        age, missing = self._freshness(pipeline, ranked.fitted)
        note = "; ".join(filter(None, [*notes, missing])) or None
        return Recommendations(user, found[page], note=note, fit_age=age)

    def recommend_many(
        self, pipeline: Pipeline, users: Ids, n: int, filters: Filters
    ) -> tuple[dict[str, Array], Ints]:
        """The columns for those whom the shortcut serves, and how many rows each user has there."""
        numbers, sizes = self._ratings.find("user", users), np.zeros(len(users.codes), np.int64)
        is_plain = self._ratings.size and not (filters.offset or filters.diversity)
        shortcut = self._shortcut(pipeline) if is_plain else None
        if not shortcut or not (served := shortcut.many(numbers[numbers >= 0], n, filters)):
            return {}, sizes
        found, sizes[numbers >= 0] = served
        filled = np.arange(n + 1) < sizes[numbers >= 0, None]
        return {
            "item": self._items.objects[found.items[filled]],
            "score": found.scores[filled],
            "source": np.array(shortcut.sources, object)[found.reached[filled].astype(np.intp)],
        }, sizes

    def _rank(
        self, pipeline: Pipeline, viewer: UserHistory, n: int, filters: Filters, max_age: float
    ) -> Ranked:
        if filters.explain:
            max_age = 0.0  # or a list might expire between a score and its reasons
        wanted, ranked = max(n, rerank.POOL) if filters.diversity else n, None
        if shortcut := self._shortcut(pipeline):
            ranked = shortcut.one(viewer, wanted, filters, max_age)
        elif isinstance(pipeline.main, Model) and not pipeline.blend:
            ranked = self._scene.by_model(pipeline.main, "model", viewer, wanted, filters, 0.0)
        if not ranked:
            scorer = Scorer(self._store, self._fits, viewer, filters.keep_seen)
            ranked = scorer.rank(pipeline, wanted, filters, max_age)
        if not filters.diversity or not len(items := ranked.items):
            return ranked
        stages = self._pipelines.default_neighbors().stages(self._store.data.scale)
        order, scores = rerank.diversify(
            self._store, stages, items, ranked.scores, filters.diversity, n, max_age
        )
        sources = [ranked.sources[place] for place in order.tolist()]
        return ranked._replace(items=items[order], scores=scores, sources=sources)

    def _shortcut(self, pipeline: Pipeline) -> Shortcut[Any] | None:
        if pipeline not in self._shortcuts:
            if len(self._shortcuts) >= MAX_SHORTCUTS:
                del self._shortcuts[next(iter(self._shortcuts))]
            self._shortcuts[pipeline] = shortcut_for(self._scene, pipeline)
        return self._shortcuts[pipeline]

    def _freshness(
        self, pipeline: Pipeline, fitted: Fitted | None
    ) -> tuple[float | None, str | None]:
        """The age of the fit, or of its parts' oldest, and a note on the parts that lack one."""
        if not pipeline.parts:
            return fitted.age if fitted else None, None
        fits = self._fits.so_far(pipeline.models)
        age = max((fit.age or 0.0 for fit in fits.values() if fit), default=None)
        waiting = " and ".join(model.name for model, fit in fits.items() if not fit)
        return age, f"this is without {waiting}, whose first fit is not ready" if waiting else None

    def _viewer(self, who: str | list[str]) -> UserHistory:
        if isinstance(who, str):
            return UserHistory.of_user(self._ratings, self._users.number(who))
        items = self._ratings.find("item", Ids.of(who))
        return UserHistory.of_guest(self._ratings, items[items >= 0])

    def _strangers(self, filters: Filters, score: float) -> list[Recommendation]:
        """The candidates of which nothing is known. They come last, so that none goes missing."""
        if not filters.candidates or filters.categories:
            return []
        names, catalog = sorted({*filters.candidates} - {*filters.exclude}), self._catalog
        is_known = np.append(
            (self._ratings.items.counts > 0) | catalog.listed | catalog.hidden, False
        )
        reasons = [Reason(score, "unknown", "nothing is known of it")] if filters.explain else None
        return [
            Recommendation(name, score, "unknown", None, reasons)
            for name in names
            if not is_known[self._items.number(name)]
        ]

    def _explain(
        self,
        found: list[Recommendation],
        items: Ints,
        parts: tuple[Part, ...],
        profile: Profile,
        pipeline: Pipeline,
    ) -> None:
        @cache
        def neighbor_reasons(neighbors: NeighborView) -> NeighborReasons:
            assert not isinstance(pipeline.main, Model)
            return NeighborReasons(neighbors, pipeline.main.combiner, self._labels)

        for result, item in zip(found, items.tolist(), strict=True):
            reasons = []
            for source, values, factor, origin in parts:
                if np.isnan(value := float(values[item])):
                    continue
                if isinstance(origin, NeighborView):
                    own = neighbor_reasons(origin).of(item, value)
                elif origin:
                    own = model_reasons(origin, profile, item, value, self._labels)
                else:
                    own = [Reason(value, source, f"filled in by {source}, below all others")]
                for reason in own:
                    reason.weight *= factor
                reasons += own
            text = "lowered for being like an item above it"
            result.because = completed(reasons, result.score, "diversity", text)


def as_columns(
    users: Array, quick: dict[str, Array], sizes: Ints, rest: list[list[Recommendation]]
) -> dict[str, Array]:
    """What `recommend_many` gave, with the `rest` in the places of the users that it left."""
    is_quick, sizes = sizes > 0, sizes.copy()
    sizes[~is_quick] = [len(found) for found in rest]
    columns, quick_rows = {"user": users.repeat(sizes)}, is_quick.repeat(sizes)
    for name, dtype in (("item", object), ("score", np.float64), ("source", object)):
        column = columns[name] = np.empty(len(quick_rows), dtype)
        column[quick_rows] = quick.get(name, [])
        column[~quick_rows] = [getattr(each, name) for found in rest for each in found]
    return columns


def shortcut_for(scene: FusedContext, pipeline: Pipeline) -> Shortcut[Any] | None:
    usage, blend = pipeline.main, [model for model, _ in pipeline.blend]
    if isinstance(usage, Model) or len(blend) > 1 or not all(model.live for model in blend):
        return None
    combiner = usage.combiner
    is_plain = usage.by == "item" and type(combiner).combine is WeightedSum.combine
    if is_plain and isinstance(combiner, WeightedSum):
        return SummingShortcut(scene, pipeline, combiner)
    return Shortcut(scene, pipeline, combiner)


def why_fallback(pipeline: Pipeline, fitted: Fitted | None, lack: str | None) -> str:
    main = pipeline.main
    if isinstance(main, Model) and not fitted:
        lack = f"the first fit of {main.name} is not ready yet"
    lack = lack or f"{main.name if isinstance(main, Model) else 'the neighbors'} had no evidence"
    return f"{lack}, so the fallback ({pipeline.fallback.name}) answered"
