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
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.query.explain import (
    NeighborReasons,
    completed,
    model_reasons,
    rounded_reasons,
)
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.neighborhoods import Neighborhoods
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.predict import Predicted, predict, predict_alone
from streamrec.engine.query.recommend import Recommending, why_fallback
from streamrec.engine.query.search import TitleSearch
from streamrec.engine.query.sources import Scorer
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import IMPLICIT, RATE, STRENGTH_STEPS
from streamrec.engine.store import Store
from streamrec.errors import NoDataError, QueryError
from streamrec.events import Ids
from streamrec.jit.arrays import lazy
from streamrec.jit.topk import rounded
from streamrec.jit.types import Array
from streamrec.notebook import ResultList
from streamrec.plugin import Cells, Floats, Model, Profile
from streamrec.query import Query, Request
from streamrec.results import (
    Answer,
    Audience,
    AudienceMember,
    Neighborhood,
    Prediction,
    Rated,
    Recommendation,
    Recommendations,
    Users,
)
from streamrec.settings import PipelineSpec, query_defaults

A = TypeVar("A", bound=Answer)

_PLAIN = frozenset({"user", "n", "max_staleness"})
_FILTERS = frozenset(option.name for option in (*query.FILTERS, query.FIELDS))


class Answers(Recommending):
    def __init__(
        self, store: Store, fits: Fits, pipelines: Pipelines, named: Mapping[str, PipelineSpec]
    ) -> None:
        super().__init__(store, fits, pipelines)
        defaults = {name: query_defaults(spec) for name, spec in (pipelines.named | named).items()}
        self._defaults = {name: own for name, own in defaults.items() if own}
        self._titles = TitleSearch(store)

    @lazy
    def _plain(self) -> Pipeline | None:
        """The pipeline `recommend`, unless it has defaults for options or a reranker."""
        pipeline = self._pipelines.resolve("recommend", {})
        return None if pipeline.rerankers or "recommend" in self._defaults else pipeline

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
        values = request.values
        if values.keys() <= _PLAIN and self._plain:  # the usual query: a microsecond is a tenth
            user, n = values["user"], values.get("n", query.N.default)
            max_age = values.get("max_staleness", 0.0)
            if found := self._fused.from_cache(self._plain, user, n, max_age, NO_FILTERS):
                return Recommendations(user, found)
        values = self.with_defaults(request).values
        n, max_age = values.get("n", query.N.default), values.get("max_staleness", 0.0)
        pipeline, filters, basket = self.pipeline(request), Filters.of(values), values.get("items")
        answer = self.recommend(pipeline, values.get("user"), n, filters, max_age, basket or ())
        if filters.fields:
            self._add_fields(answer.items, filters)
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
            reasons = completed(reasons, answer.rating, "scale", "clipped to the scale")
            answer.because = rounded_reasons(reasons)
        return _noted(answer, request.note())

    def _neighborhoods(self, request: Request) -> Neighborhoods:
        pipeline = self._pipelines.for_similar(request.choices())
        # A pipeline's filters are about items, so they do not apply to a list of users.
        by_item = pipeline.stages(self._store.data.scale).usage.by == "item"
        request = self.with_defaults(request, filters=by_item)
        return Neighborhoods(self._store, self._fits, pipeline, request)

    def _similar(self, request: Request) -> Neighborhood:
        return _noted(self._neighborhoods(request).of_one(request["id"]), request.note())

    def similar_many(self, request: Request, ids: Ids) -> dict[str, Array]:
        return self._neighborhoods(request).of_many(ids)

    def fields_of(self, item: str, filters: Filters) -> dict[str, Any]:
        return filters.fields_of(self._catalog.records.get(self._items.number(item)))

    def _add_fields(self, found: list[Recommendation], filters: Filters) -> None:
        for each in found:
            each.fields = self.fields_of(each.item, filters)

    def _search(self, request: Request) -> Recommendations:
        filters, names, titles = Filters.of(request.values), self._items.names, self._catalog.titles
        filters.compile(self._catalog)
        found = self._titles.find(request["text"], request.depth(), filters)[filters.offset :]
        results = [Recommendation(names[k], match, "search", titles[k]) for k, match in found]
        if filters.fields:
            self._add_fields(results, filters)
        lack = None if titles else "no item has a title"
        return Recommendations(None, results, note=lack or filters.note(self._catalog))

    def _users_page(self, request: Request) -> Users:
        users = self._store.user_ids(request["start_after"], request["n"] + 1)
        return Users(users[: request["n"]], len(users) > request["n"])

    def _audience_among(self, request: Request) -> Audience:
        name, pipeline, ratings = request["item"], self.pipeline(request), self._ratings
        item = int(ratings.find("item", Ids.of([name]))[0])
        answer = Audience(name, [], self._catalog.titles.get(item))
        if item < 0 or not ratings.items.counts[item]:
            answer.note = "this item has no ratings"
        if item < 0 or not ratings.size:
            return answer
        users = ratings.find("user", Ids.of(request["users"]))
        users = users[users >= 0]
        scores = rounded(self.scores_of(pipeline, users, item))
        keep_seen = self.with_defaults(request)["keep_seen"]
        # The users come in the order of their ids, which breaks ties. NaN sorts last.
        for at in np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]:
            if keep_seen or item not in UserHistory.of_user(ratings, users[at]).items:
                answer.users.append(AudienceMember(self._users.names[users[at]], scores.item(at)))
                if len(answer.users) == request["n"]:
                    break
        if isinstance(pipeline.main, Model):
            fitted = self._fits.get(pipeline.main)
            answer.fit_age = fitted.age if fitted else None
            _noted(
                answer, None if fitted else f"the first fit of {pipeline.main.name} is not ready"
            )
        return _noted(answer, request.note(by_model=isinstance(pipeline.main, Model)))

    def _history(self, request: Request) -> list[Rated]:
        _, pool, span = self._history_of(request["user"])[:3]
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
        return ResultList(sorted(history, key=lambda rated: (-rated.timestamp, rated.item)))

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
    query.SEARCH: Answers._search,
    query.USERS: Answers._users_page,
    query.AUDIENCE_AMONG: Answers._audience_among,
}
"""The queries that hold the lock from start to end. The others are in `batches.py`."""


def _noted(answer: A, *notes: str | None) -> A:
    for note in filter(None, notes):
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
