"""Answers a request: ids in, results out. The caller holds the engine's lock.

`Consulting` answers the sub-queries that a hybrid model puts to other pipelines.
"""

from collections.abc import Callable, Collection, Iterator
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
from streamrec.engine.query.pipelines import MAX_REMEMBERED, Pipeline, Pipelines
from streamrec.engine.query.predict import Predicted, predict, predict_alone
from streamrec.engine.query.recommend import Recommending, why_fallback
from streamrec.engine.query.search import TitleSearch
from streamrec.engine.query.sources import Scorer
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.records import history_rows, interaction_rows
from streamrec.engine.store import Store
from streamrec.errors import NoDataError, QueryError, unknown
from streamrec.events import Ids
from streamrec.fields import BEHAVIORS
from streamrec.jit.topk import rounded
from streamrec.jit.types import Array
from streamrec.notebook import ResultList
from streamrec.plugin import Cells, Floats, Model, Profile, Scope
from streamrec.query.options import FIELDS, FILTERS, LIST_OPTIONS, RERANKER, SHAPING, N
from streamrec.query.request import Query, Request
from streamrec.results import (
    Answer,
    Audience,
    AudienceMember,
    Interaction,
    Neighborhood,
    Prediction,
    Rated,
    Recommendation,
    Recommendations,
    Users,
)
from streamrec.settings import query_defaults

A = TypeVar("A", bound=Answer)

_NEIGHBOR_PARTS = "similarity", "selector", "combiner", "history"
_PLAIN = frozenset({"user", "n", "max_staleness", *_NEIGHBOR_PARTS})
_FILTERS = frozenset(option.name for option in (*FILTERS, *SHAPING, FIELDS))


class Answers(Recommending):
    def __init__(
        self,
        store: Store,
        fits: Fits,
        pipelines: Pipelines,
        event_types: Collection[str] = (),
    ) -> None:
        """`event_types` are the configured types of behaviour, which may change meanwhile."""
        super().__init__(store, fits, pipelines)
        defaults = {name: query_defaults(spec) for name, spec in pipelines.named.items()}
        self._defaults = {name: own for name, own in defaults.items() if own}
        self._plain_pipelines: dict[tuple[Any, ...], Pipeline | None] = {}
        self._titles, self._event_types = TitleSearch(store), event_types
        self._views: dict[Store, tuple[Answers, Consulting]] = {}

    def for_events(self, request: Request) -> "Answers":
        """What answers from only the types of event that the request, with its defaults, names."""
        values = request.values
        for option in ("events", "exclude_seen"):
            for name in values.get(option, ()):
                if name not in BEHAVIORS and name not in (known := self._known_types()):
                    raise QueryError(f"invalid {option}: {unknown('type', name[:100], known)}")
        if not values.get("events"):
            return self
        view = self._store.within(Scope(values["events"]))
        if view not in self._views:
            kept = list(self._ratings.views.values())
            self._views = {old: own for old, own in self._views.items() if old.ratings in kept}
            parts = view, self._fits.within(view), self._all_pipelines
            self._views[view] = Answers(*parts), Consulting(*parts)
            view.consult(self._views[view][1])
        return self._views[view][0]

    def _known_types(self) -> set[str]:
        return {"rate", "like", *BEHAVIORS, *self._event_types, *self._ratings.type_names()}

    def release_arrays(self) -> None:
        super().release_arrays()
        for answers, _ in self._views.values():
            answers.release_arrays()

    def _plain(self, request: Request) -> Pipeline | None:
        """The pipeline of a query with only `_PLAIN` options, unless it adds further steps."""
        parts = tuple(map(request.values.get, _NEIGHBOR_PARTS)) if len(request.values) > 1 else ()
        key = parts, self._ratings.scale_tracker.scale.implicit
        if key not in self._plain_pipelines:
            if len(self._plain_pipelines) >= MAX_REMEMBERED:
                self._plain_pipelines.clear()
            pipeline = self.pipeline(request)
            has_steps = pipeline.rerankers or "recommend" in self._defaults
            is_plain = not has_steps and not isinstance(pipeline.main, Model)
            self._plain_pipelines[key] = pipeline if is_plain else None
        return self._plain_pipelines[key]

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
        # The usual query, of whose time a microsecond is a tenth.
        if values.keys() <= _PLAIN and (plain := self._plain(request)):
            user, n = values["user"], values.get("n", N.default)
            max_age = values.get("max_staleness", 0.0)
            if found := self._fused.from_cache(plain, user, n, max_age, NO_FILTERS):
                return Recommendations(user, found)
        full = self.with_defaults(request)
        values = full.values
        answers = self.for_events(full) if "events" in values or "exclude_seen" in values else self
        n, max_age = values.get("n", N.default), values.get("max_staleness", 0.0)
        pipeline, filters, basket = self.pipeline(request), Filters.of(values), values.get("items")
        answer = answers.recommend(pipeline, values.get("user"), n, filters, max_age, basket or ())
        if filters.fields:
            self._add_fields(answer.items, filters)
        return _noted(answer, request.note(by_model=isinstance(pipeline.main, Model)))

    def _trending(self, request: Request) -> Recommendations:
        answer = self._recommend(request.replace(model=request["model"] or "trending"))
        for found in answer.items:
            found.source = "trending" if found.source == "model" else found.source
        return answer

    def predict_many(self, request: Request, users: Ids, items: Ids) -> Predicted:
        own = self.for_events(self.with_defaults(request))
        return predict(own._store, own._fits, self.pipeline(request), own._cells(users, items))

    def _predict(self, request: Request) -> Prediction:
        request = self.with_defaults(request)
        return self.for_events(request)._prediction(request)

    def _prediction(self, request: Request) -> Prediction:
        user, item, pipeline = request["user"], request["item"], self.pipeline(request)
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
                parts = NeighborReasons(evidence[0], main.combiner, self._labels, who)
                reasons = parts.of(what, value)
            reasons = completed(reasons, answer.rating, "scale", "clipped to the scale")
            answer.because = rounded_reasons(reasons)
        return _noted(answer, request.note())

    def _neighborhoods(self, request: Request) -> Neighborhoods:
        pipeline = self._pipelines.for_similar(request.choices())
        # A pipeline's filters are about items, so they do not apply to a list of users.
        by_item = pipeline.stages(self._store.data.scale).usage.by == "item"
        request = self.with_defaults(request, filters=by_item)
        own = self.for_events(request)
        return Neighborhoods(own._store, own._fits, pipeline, request, self._unused(request))

    def _unused(self, request: Request) -> list[str]:
        """What the pipeline that a request names holds, and its kind of query does not take."""
        spec = self._pipelines.named.get(request.values.get("pipeline", ""))
        options = (*LIST_OPTIONS, RERANKER) if spec else ()
        taken = request.query.options
        return [o.name for o in options if o.name not in taken and getattr(spec, o.name)]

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
        request = self.with_defaults(request)
        return self.for_events(request)._audience(request)

    def _audience(self, request: Request) -> Audience:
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
        filters = Filters.of(request.values)
        # The users come in the order of their ids, which breaks ties. NaN sorts last.
        for at in np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]:
            if item not in self._seen(UserHistory.of_user(ratings, users[at]), filters):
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
        rows = history_rows(self._ratings, request["user"])
        return ResultList(Rated(**row, title=self._title(row["item"])) for row in rows)

    def _interactions(self, request: Request) -> list[Interaction]:
        rows = interaction_rows(self._ratings, request["user"])
        return ResultList(Interaction(**row, title=self._title(row["item"])) for row in rows)

    def _title(self, item: str) -> str | None:
        return self._catalog.titles.get(self._items.number(item))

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
        if self._ratings.size == self._ratings.scale_tracker.unstated:
            raise NoDataError(
                "there are no ratings to predict from, only likes and behaviour; use `recommend`"
            )
        return Cells(self._ratings.find("user", users), self._ratings.find("item", items))


SHORT_QUERIES: dict[Query, Callable[[Answers, Request], Any]] = {
    query.RECOMMEND: Answers._recommend,
    query.TRENDING: Answers._trending,
    query.SIMILAR: Answers._similar,
    query.PREDICT: Answers._predict,
    query.HISTORY: Answers._history,
    query.INTERACTIONS: Answers._interactions,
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
            scorer = Scorer(self._store, self._fits, history)
            scores = scorer.score(resolved, 0.0, history.seen)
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
            scale = self._store.root.ratings.scale_tracker.scale
            yield self._pipelines.suited_to(scale).part(task, name)
        finally:
            self._under_way.pop()
