"""Turns queries in people's ids into results. The caller holds the lock."""

from dataclasses import replace
from functools import cache

import numpy as np

from streamrec.engine import diversity
from streamrec.engine.arrays import Array
from streamrec.engine.filters import NO_FILTERS, Filters
from streamrec.engine.fits import Fits, Fitted
from streamrec.engine.neighbors import NeighborView
from streamrec.engine.pipelines import Pipeline, Pipelines
from streamrec.engine.predict import Predicted, predict
from streamrec.engine.profiles import RATE, SIGNAL, SIGNAL_STEPS
from streamrec.engine.reasons import Labeller, NeighborReasons, completed, model_reasons
from streamrec.engine.recommend import Scorer, Scores, best_of
from streamrec.engine.shortcut import Shortcut
from streamrec.engine.similar import nearest, nearest_of_many
from streamrec.engine.store import Store
from streamrec.engine.summing import Found
from streamrec.engine.viewer import Viewer
from streamrec.errors import NoDataError
from streamrec.events import Ids
from streamrec.plugin import Cells, Floats, Ints, Model, Profile
from streamrec.results import (
    Neighbor,
    Neighborhood,
    Prediction,
    Rated,
    Reason,
    Recommendation,
    Recommendations,
)

MAX_SHORTCUTS = 8


class Answers:
    def __init__(self, store: Store, fits: Fits, pipelines: Pipelines) -> None:
        self._store, self._fits, self._pipelines = store, fits, pipelines
        self._ratings, self._labels = store.ratings, Labeller(store.ratings)
        self._users, self._items = store.ratings.users.vocabulary, store.ratings.items.vocabulary
        self._catalog = store.ratings.catalogs["item"]
        self._shortcuts: dict[Pipeline, Shortcut | None] = {}

    def recommend(
        self, pipeline: Pipeline, who: str | list[str], n: int, filters: Filters, max_age: float
    ) -> Recommendations:
        """For a user, or for a guest who likes the listed items."""
        user = who if isinstance(who, str) else None
        if not self._ratings.size:
            return Recommendations(user, [], note="there are no ratings yet")
        if user and filters is NO_FILTERS and (shortcut := self._shortcut(pipeline)):
            quick = shortcut.one(self._users.number(user), n, max_age)
            if quick:
                return Recommendations(user, self._listed(quick, shortcut.sources))
        scorer = Scorer(self._store, self._fits, self._viewer(who), filters.keep_seen)
        scores = scorer.score(pipeline, max_age)
        if filters.narrow and scores.answered:
            scorer.fill(scores, pipeline)
        allowed = filters.allowed(self._catalog, self._items)
        total = scores.total(scorer.is_open if allowed is None else scorer.is_open & allowed)
        page = slice(filters.offset, filters.offset + n)
        items, values = self._order(total, page.stop, filters.diversity, max_age)

        titles, sources = map(self._catalog.titles.get, items.tolist()), scores.sources(items)
        found = list(
            map(Recommendation, self._items.names_of(items), values.tolist(), sources, titles)
        )
        if filters.explain:
            self._explain(found[page], items[page], scores, scorer.viewer.profile, pipeline)
        if len(found) < page.stop:
            found += self._strangers(filters, float(values.min(initial=0.0)) - 1)
        notes = [filters.note(self._catalog)]
        if not scores.answered:
            lacks = "this user has no ratings" if user else "none of these items has ratings"
            is_blank = not self._ratings.items.counts[scorer.viewer.items].any()
            notes.append(_why_fallback(pipeline, scores.fitted, lacks if is_blank else None))
        age, missing = self._freshness(pipeline, scores.fitted)
        note = "; ".join(filter(None, [*notes, missing])) or None
        return Recommendations(user, found[page], note=note, fit_age=age)

    def recommend_many(
        self, pipeline: Pipeline, users: Ids, n: int, filters: Filters
    ) -> tuple[dict[str, Array], Ints]:
        """The columns for those whom the shortcut serves, and how many rows each user has there."""
        numbers, sizes = self._ratings.find("user", users), np.zeros(len(users.codes), np.int64)
        shortcut = (
            self._shortcut(pipeline) if filters is NO_FILTERS and self._ratings.size else None
        )
        if not shortcut or not (found := shortcut.many(numbers[numbers >= 0], n)):
            return {}, sizes
        sizes[numbers >= 0], filled = found.sizes, np.arange(n + 1) < found.sizes[:, None]
        return {
            "item": self._items.objects[found.items[filled]],
            "score": found.scores[filled],
            "source": np.array(shortcut.sources, object)[found.reached[filled].astype(np.intp)],
        }, sizes

    def predict_many(self, pipeline: Pipeline, users: Ids, items: Ids) -> Predicted:
        return predict(self._store, self._fits, pipeline, self._cells(users, items))

    def predict(self, pipeline: Pipeline, user: str, item: str, explain: bool) -> Prediction:
        cells, evidence = self._cells(Ids.of([user]), Ids.of([item])), list[NeighborView]()
        predicted = predict(self._store, self._fits, pipeline, cells, evidence)
        who, what, main = int(cells.users[0]), int(cells.items[0]), pipeline.main
        source, fitted = "model" if isinstance(main, Model) else "neighbors", predicted.fitted
        answer = Prediction(
            user, item, float(predicted.ratings[0]), source, self._catalog.titles.get(what)
        )
        answer.fit_age, answer.note = self._freshness(pipeline, fitted)
        if predicted.fell_back[0]:
            sides = (("user", who, self._ratings.users), ("item", what, self._ratings.items))
            lacks = (
                f"this {s} has no ratings" for s, k, side in sides if k < 0 or not side.counts[k]
            )
            why = _why_fallback(pipeline, fitted, next(lacks, None))
            answer.note = "; ".join(filter(None, [why, answer.note]))
            answer.source, fitted = pipeline.fallback.name, self._fits.get(pipeline.fallback)
        if explain:
            value = float(predicted.unclipped[0])
            if fitted:
                profile = Viewer.of_user(self._ratings, who).profile
                reasons = model_reasons(fitted, profile, what, value, self._labels, rating=True)
            else:
                assert not isinstance(main, Model)
                reasons = NeighborReasons(evidence[0], main.combiner, self._labels).of(what, value)
            answer.because = completed(reasons, answer.rating, "scale", "clipped to the scale")
        return answer

    def similar(
        self, pipeline: Pipeline, name: str, n: int, filters: Filters, max_age: float
    ) -> Neighborhood:
        store = self._store
        stages = pipeline.stages(store.data.scale)
        subjects, catalog = (
            store.sides[stages.usage.by].subjects,
            self._ratings.catalogs[stages.usage.by],
        )
        row = subjects.vocabulary.number(name)
        if row < 0 or not subjects.counts[row]:
            note = f"this {stages.usage.by} has no ratings"
            return Neighborhood(name, [], catalog.titles.get(row), note=note)
        rows, stop = np.array([row], np.int32), filters.offset + n
        if (allowed := filters.allowed(catalog, subjects.vocabulary)) is None:
            found = nearest(store.lists(stages, rows, max_age), stop)
        else:
            found = nearest_of_many(store, stages, rows, stop, allowed)
        names, titles = (
            subjects.vocabulary.names_of(found.ids),
            map(catalog.titles.get, found.ids.tolist()),
        )
        columns = found.similarities.tolist(), found.support.astype(int).tolist()
        neighbors = list(map(Neighbor, names, *columns, titles))[filters.offset :]
        return Neighborhood(name, neighbors, catalog.titles.get(row), note=filters.note(catalog))

    def similar_many(self, pipeline: Pipeline, ids: Ids, n: int) -> dict[str, Array]:
        stages = pipeline.stages(self._store.data.scale)
        vocabulary = self._store.sides[stages.usage.by].subjects.vocabulary
        rows = vocabulary.find(ids)
        found = nearest_of_many(self._store, stages, rows[rows >= 0], n)
        return {
            "id": vocabulary.objects[found.rows].repeat(found.sizes),
            "neighbor": vocabulary.objects[found.ids],
            "similarity": found.similarities,
            "support": found.support.astype(np.int64),
        }

    def history(self, user: str) -> list[Rated]:
        _, pool, span = self._viewer(user)
        columns = (
            column[span].tolist() for column in (pool.ids, pool.values, pool.times, pool.kinds)
        )
        history = [
            Rated(
                self._items.names[item],
                value if kind == RATE else None,
                time,
                (kind - SIGNAL) / SIGNAL_STEPS if kind >= SIGNAL else None,
                self._catalog.titles.get(item),
            )
            for item, value, time, kind in zip(*columns, strict=True)
        ]
        return sorted(history, key=lambda rated: (-rated.timestamp, rated.item))

    def fitted(self, model: Model) -> Fitted | None:
        self._require_ratings()
        return self._fits.get(model)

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

    def _shortcut(self, pipeline: Pipeline) -> Shortcut | None:
        if pipeline not in self._shortcuts:
            if len(self._shortcuts) >= MAX_SHORTCUTS:
                del self._shortcuts[next(iter(self._shortcuts))]
            self._shortcuts[pipeline] = Shortcut.of(self._store, self._fits, pipeline)
        return self._shortcuts[pipeline]

    def _listed(self, found: Found, sources: tuple[str, str]) -> list[Recommendation]:
        size, names, titles = found.sizes[0], self._items.names, self._catalog.titles
        columns = found.items[0, :size].tolist(), found.scores[0, :size].tolist()
        return [
            Recommendation(names[item], score, sources[reached], titles.get(item))
            for item, score, reached in zip(
                *columns, found.reached[0, :size].tolist(), strict=False
            )
        ]

    def _require_ratings(self) -> None:
        if not self._ratings.size:
            raise NoDataError("there are no ratings yet; add some first")

    def _cells(self, users: Ids, items: Ids) -> Cells:
        self._require_ratings()
        return Cells(self._ratings.find("user", users), self._ratings.find("item", items))

    def _viewer(self, who: str | list[str]) -> Viewer:
        if isinstance(who, str):
            return Viewer.of_user(self._ratings, self._users.number(who))
        items = self._ratings.find("item", Ids.of(who))
        return Viewer.of_guest(self._ratings, items[items >= 0])

    def _order(self, total: Floats, n: int, variety: float, max_age: float) -> tuple[Ints, Floats]:
        items = best_of(self._store, total, max(n, diversity.POOL) if variety else n)
        if not variety or not len(items):
            return items, total[items]
        stages = self._pipelines.default_neighbors().stages(self._store.data.scale)
        alike = diversity.likeness(self._store, stages, items[: diversity.POOL], max_age)
        order, values = diversity.diversify(
            total[items], alike, self._items.ranks[items], variety, n
        )
        return items[order], values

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
        scores: Scores,
        profile: Profile,
        pipeline: Pipeline,
    ) -> None:
        @cache
        def neighbor_reasons(neighbors: NeighborView) -> NeighborReasons:
            assert not isinstance(pipeline.main, Model)
            return NeighborReasons(neighbors, pipeline.main.combiner, self._labels)

        for result, item in zip(found, items.tolist(), strict=True):
            reasons = []
            for source, values, factor, origin in scores.parts:
                if np.isnan(value := float(values[item])):
                    continue
                if isinstance(origin, NeighborView):
                    own = neighbor_reasons(origin).of(item, value)
                elif origin:
                    own = model_reasons(origin, profile, item, value, self._labels)
                else:
                    own = [Reason(value, source, f"filled in by {source}, below all others")]
                reasons += [replace(reason, weight=reason.weight * factor) for reason in own]
            text = "lowered for being like an item above it"
            result.because = completed(reasons, result.score, "diversity", text)


def _why_fallback(pipeline: Pipeline, fitted: Fitted | None, lack: str | None) -> str:
    main = pipeline.main
    if isinstance(main, Model) and not fitted:
        lack = f"the first fit of {main.name} is not ready yet"
    lack = lack or f"{main.name if isinstance(main, Model) else 'the neighbors'} had no evidence"
    return f"{lack}, so the fallback ({pipeline.fallback.name}) answered"
