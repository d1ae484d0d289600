"""Answers a request: ids in, results out. The caller holds the engine's lock.

`Consulting` answers the sub-queries that a hybrid model puts to other pipelines.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from streamrec import query
from streamrec.builtin.pipelines import Task
from streamrec.catalog import Record
from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.query.explain import NeighborReasons, completed, model_reasons
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.predict import Predicted, predict, predict_alone
from streamrec.engine.query.recommend import Recommending, why_fallback
from streamrec.engine.query.similar import nearest, nearest_of_many
from streamrec.engine.query.sources import Scorer
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import IMPLICIT, RATE, STRENGTH_STEPS
from streamrec.engine.store import Store
from streamrec.errors import NoDataError, QueryError
from streamrec.events import Ids
from streamrec.jit.types import Array
from streamrec.plugin import Cells, Floats, Model, Profile
from streamrec.query import Query, Request
from streamrec.results import Answer, Neighbor, Neighborhood, Prediction, Rated, Recommendations
from streamrec.settings import PipelineSpec, query_defaults

A = TypeVar("A", bound=Answer)

_PLAIN = frozenset({"user", "n", "max_staleness"})
_FILTERS = frozenset(option.name for option in query.FILTERS)


class Answers(Recommending):
    def __init__(
        self, store: Store, fits: Fits, pipelines: Pipelines, named: Mapping[str, PipelineSpec]
    ) -> None:
        super().__init__(store, fits, pipelines)
        defaults = {name: query_defaults(spec) for name, spec in (pipelines.named | named).items()}
        self._defaults = {name: own for name, own in defaults.items() if own}

    def with_defaults(self, request: Request, filters: bool = True) -> Request:
        """The request, with its pipeline's defaults for the options that it leaves out."""
        if not (defaults := self._defaults.get(request.pipeline or "")):
            return request
        wanted = {key: value for key, value in defaults.items() if filters or key not in _FILTERS}
        return request.with_defaults(wanted)

    def pipeline(self, request: Request) -> Pipeline:
        task: Task = "predict" if request.query.pipeline == "predict" else "recommend"
        return self._pipelines.resolve(task, request.choices())

    def _recommend(self, request: Request) -> Recommendations:
        values = (self.with_defaults(request) if self._defaults else request).values
        n, max_age = values.get("n", query.N.default), values.get("max_staleness", 0.0)
        if values.keys() <= _PLAIN:  # the usual query, for which a microsecond is a tenth
            pipeline = self._pipelines.resolve("recommend", {})
            return self.recommend(pipeline, values["user"], n, NO_FILTERS, max_age)
        pipeline, who = self.pipeline(request), values.get("user") or values.get("items", [])
        answer = self.recommend(pipeline, who, n, Filters.of(values), max_age)
        return _noted(answer, request.note(by_model=isinstance(pipeline.main, Model)))

    def _trending(self, request: Request) -> Recommendations:
        answer = self._recommend(request.replace(model=request["model"] or "trending"))
        for found in answer.items:
            found.source = "trending" if found.source == "model" else found.source
        return answer

    def predict_many(self, request: Request, users: Ids, items: Ids) -> Predicted:
        return predict(self._store, self._fits, self.pipeline(request), self._cells(users, items))

    def _predict(self, request: Request) -> Prediction:
        request, pipeline = self.with_defaults(request), self.pipeline(request)
        user, item = request["user"], request["item"]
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
            why = why_fallback(pipeline, fitted, next(lacks, None))
            answer.note = "; ".join(filter(None, [why, answer.note]))
            answer.source, fitted = pipeline.fallback.name, self._fits.get(pipeline.fallback)
        if request["explain"]:
            value = float(predicted.unclipped[0])
            if fitted:
                profile = UserHistory.of_user(self._ratings, who).profile
                reasons = model_reasons(fitted, profile, what, value, self._labels, rating=True)
            else:
                assert not isinstance(main, Model)
                reasons = NeighborReasons(evidence[0], main.combiner, self._labels).of(what, value)
            answer.because = completed(reasons, answer.rating, "scale", "clipped to the scale")
        return _noted(answer, request.note())

    def _neighbor_query(self, request: Request) -> tuple[Stages, int, Filters]:
        stages = self._pipelines.for_similar(request.choices()).stages(self._store.data.scale)
        # A pipeline's filters are about items, so they do not apply to a list of users.
        request = self.with_defaults(request, filters=stages.usage.by == "item")
        return stages, request["n"], Filters.of(request.values)

    def _similar(self, request: Request) -> Neighborhood:
        store, name, max_age = self._store, request["id"], request["max_staleness"] or 0.0
        stages, n, filters = self._neighbor_query(request)
        subjects, catalog = (
            store.sides[stages.usage.by].subjects,
            self._ratings.catalogs[stages.usage.by],
        )
        row = subjects.vocabulary.number(name)
        if row < 0 or not subjects.counts[row]:
            note = f"this {stages.usage.by} has no ratings"
            return _noted(
                Neighborhood(name, [], catalog.titles.get(row), note=note), request.note()
            )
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
        answer = Neighborhood(name, neighbors, catalog.titles.get(row), note=filters.note(catalog))
        return _noted(answer, request.note())

    def similar_many(self, request: Request, ids: Ids) -> dict[str, Array]:
        stages, n, filters = self._neighbor_query(request)
        vocabulary = self._store.sides[stages.usage.by].subjects.vocabulary
        allowed = filters.allowed(self._ratings.catalogs[stages.usage.by], vocabulary)
        rows = vocabulary.find(ids)
        found = nearest_of_many(self._store, stages, rows[rows >= 0], filters.offset + n, allowed)
        columns = {
            "id": vocabulary.objects[found.rows].repeat(found.sizes),
            "neighbor": vocabulary.objects[found.ids],
            "similarity": found.similarities,
            "support": found.support,
        }
        if not filters.offset:
            return columns
        places = np.arange(len(found.ids)) - (found.sizes.cumsum() - found.sizes).repeat(
            found.sizes
        )
        return {name: column[places >= filters.offset] for name, column in columns.items()}

    def _history(self, request: Request) -> list[Rated]:
        _, pool, span = self._history_of(request["user"])
        columns = (
            column[span].tolist() for column in (pool.ids, pool.values, pool.times, pool.kinds)
        )
        history = [
            Rated(
                self._items.names[item],
                value if kind == RATE else None,
                time,
                (kind - IMPLICIT) / STRENGTH_STEPS if kind >= IMPLICIT else None,
                self._catalog.titles.get(item),
            )
            for item, value, time, kind in zip(*columns, strict=True)
        ]
        return sorted(history, key=lambda rated: (-rated.timestamp, rated.item))

    def _record(self, request: Request) -> Record | None:
        number = self._store.sides[request["of"]].subjects.vocabulary.number(request["id"])
        return self._ratings.catalogs[request["of"]].records.get(number)

    def _categories(self, request: Request) -> dict[str, int]:
        return self._catalog.category_sizes

    def fit_of(self, name: str) -> tuple[Model, Fitted | None, Ratings]:
        """A model or a named pipeline's, its fit if that is ready, and the ratings."""
        model = self._pipelines.model(name)
        self._require_ratings()
        return model, self._fits.get(model), self._ratings

    def _require_ratings(self) -> None:
        if not self._ratings.size:
            raise NoDataError("there are no ratings yet; add some first")

    def _cells(self, users: Ids, items: Ids) -> Cells:
        self._require_ratings()
        return Cells(self._ratings.find("user", users), self._ratings.find("item", items))


SHORT_QUERIES: dict[Query, Callable[[Answers, Request], Any]] = {
    query.RECOMMEND: Answers._recommend,
    query.TRENDING: Answers._trending,
    query.SIMILAR: Answers._similar,
    query.PREDICT: Answers._predict,
    query.HISTORY: Answers._history,
    query.RECORD: Answers._record,
    query.CATEGORIES: Answers._categories,
}
"""The queries that hold the lock from start to end. The others are in `batches.py`."""


def _noted(answer: A, note: str | None) -> A:
    if note:
        answer.note = f"{answer.note}; {note}" if answer.note else note
    return answer


class Consulting:
    """The `Consultant` through which a hybrid model gets other pipelines' scores and ratings."""

    def __init__(self, store: Store, fits: Fits, pipelines: Pipelines) -> None:
        self._store, self._fits, self._pipelines = store, fits, pipelines
        self._under_way: list[str] = []

    def ranked_by(self, pipeline: str, profile: Profile) -> Floats:
        ratings = self._store.ratings
        history = UserHistory.of_user(ratings, profile.user)
        if profile.user < 0:
            history = UserHistory.of_guest(ratings, np.array(profile.items))
        with self._consulting("recommend", pipeline) as resolved:
            scorer = Scorer(self._store, self._fits, history, keep_seen=True)
            scores = scorer.score(resolved, 0.0)
        return scores.total(scorer.eligible & scores.answered)

    def predicted_by(self, pipeline: str, cells: Cells) -> Floats:
        with self._consulting("predict", pipeline) as resolved:
            return self._store.data.scale.clip(
                predict_alone(self._store, self._fits, resolved, cells)[0]
            )

    @contextmanager
    def _consulting(self, task: Task, name: str) -> Iterator[Pipeline]:
        if name in self._under_way:
            raise QueryError(f"pipeline {name!r} is among its own parts")
        self._under_way.append(name)
        try:
            yield self._pipelines.part(task, name)
        finally:
            self._under_way.pop()
