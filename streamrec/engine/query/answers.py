"""Turns queries in people's ids into results. The caller holds the lock."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamrec.builtin.pipelines import Task
from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.query.explain import NeighborReasons, completed, model_reasons
from streamrec.engine.query.filters import Filters
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.predict import Predicted, predict, predict_alone
from streamrec.engine.query.recommend import Recommending, why_fallback
from streamrec.engine.query.similar import nearest, nearest_of_many
from streamrec.engine.query.sources import Scorer
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.pool import IMPLICIT, RATE, STRENGTH_STEPS
from streamrec.engine.store import Store
from streamrec.errors import NoDataError, QueryError
from streamrec.events import Ids
from streamrec.jit.types import Array
from streamrec.plugin import Cells, Floats, Model, Profile
from streamrec.results import (
    Neighbor,
    Neighborhood,
    Prediction,
    Rated,
)


class Answers(Recommending):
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
            why = why_fallback(pipeline, fitted, next(lacks, None))
            answer.note = "; ".join(filter(None, [why, answer.note]))
            answer.source, fitted = pipeline.fallback.name, self._fits.get(pipeline.fallback)
        if explain:
            value = float(predicted.unclipped[0])
            if fitted:
                profile = UserHistory.of_user(self._ratings, who).profile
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
            "support": found.support,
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
                (kind - IMPLICIT) / STRENGTH_STEPS if kind >= IMPLICIT else None,
                self._catalog.titles.get(item),
            )
            for item, value, time, kind in zip(*columns, strict=True)
        ]
        return sorted(history, key=lambda rated: (-rated.timestamp, rated.item))

    def fitted(self, model: Model) -> Fitted | None:
        self._require_ratings()
        return self._fits.get(model)

    def _require_ratings(self) -> None:
        if not self._ratings.size:
            raise NoDataError("there are no ratings yet; add some first")

    def _cells(self, users: Ids, items: Ids) -> Cells:
        self._require_ratings()
        return Cells(self._ratings.find("user", users), self._ratings.find("item", items))


class Consulting:
    """`Consultant`."""

    def __init__(self, store: Store, fits: Fits, pipelines: Pipelines) -> None:
        self._store, self._fits, self._pipelines = store, fits, pipelines
        self._under_way: list[str] = []

    def ranked_by(self, pipeline: str, profile: Profile) -> Floats:
        ratings = self._store.ratings
        viewer = UserHistory.of_user(ratings, profile.user)
        if profile.user < 0:
            viewer = UserHistory.of_guest(ratings, np.array(profile.items))
        with self._consulting("recommend", pipeline) as resolved:
            scorer = Scorer(self._store, self._fits, viewer, keep_seen=True)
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
