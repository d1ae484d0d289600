"""The engine's public face: people's ids in, results out."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, Unpack

import numpy as np
from pydantic import ValidationError

from streamrec.engine.arrays import Array
from streamrec.engine.fits import Fits, Fitted, Progress
from streamrec.engine.lock import FairLock
from streamrec.engine.pipelines import Pipeline, Pipelines
from streamrec.engine.predict import Predicted, predict
from streamrec.engine.recommend import recommend
from streamrec.engine.similar import nearest, nearest_of_many
from streamrec.engine.store import Store
from streamrec.errors import EventError, NoDataError, QueryError, SettingsError, StreamrecError
from streamrec.events import Batch, Column, Event, Ids
from streamrec.fields import parse_id
from streamrec.plugin import Cells, Floats, Model
from streamrec.plugin.registry import Registry
from streamrec.results import (
    Neighbor,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendation,
    Recommendations,
    Summary,
)
from streamrec.settings import Choices, EngineSettings, PipelineSpec, explain

MAX_N = 10_000
MAX_QUEUED = 50_000
WARM_REST_SECONDS = 1.0

Id = str | int


class Recommender:
    """Ratings in this process's memory, and answers that always equal a fresh build's.

    `settings` are those of `EngineSettings`, such as `memory`, `scale` and `pipelines`. `plugins`
    are modules to use beside the installed ones. All methods may be called from any thread.
    """

    def __init__(
        self, *, plugins: Iterable[object] = (), progress: Progress | None = None, **settings: Any
    ) -> None:
        self._settings = _checked(**settings)
        self._registry = Registry(plugins, self._settings.blocked_plugins)
        self._store = Store(self._settings)
        self._fits = Fits(self._store, self._settings, progress)
        self._lock = FairLock()
        self._queued: list[Event] = []
        self._warm_after = 0.0
        self.set_pipelines(self._settings.pipelines)

    @classmethod
    def from_settings(
        cls, settings: EngineSettings, progress: Progress | None = None
    ) -> Recommender:
        own = {name: getattr(settings, name) for name in EngineSettings.model_fields}
        return cls(progress=progress, **own)

    def rate(self, user: Id, item: Id, rating: float, timestamp: object = None) -> None:
        """Add a rating, or replace an earlier one. No timestamp means now."""
        self._queue({"user": user, "item": item, "rating": rating, "timestamp": timestamp})

    def unrate(self, user: Id, item: Id, timestamp: object = None) -> None:
        self._queue({"type": "unrate", "user": user, "item": item, "timestamp": timestamp})

    def forget(self, user: Id) -> None:
        """Remove all that the user has so far."""
        self._queue({"type": "forget", "user": user})

    def rate_many(
        self, users: Column, items: Column, ratings: Column = None, timestamps: Column = None
    ) -> None:
        """Add columns of ratings, or likes without `ratings`. If one row is bad, none is added."""
        now = time.time()
        batch = Batch.parse(users, items, ratings, timestamps, now)
        for row, fault in batch.faults(self._store.ratings.spread.declared, now).items():
            raise EventError(f"row {row}: {fault}")
        self.apply(batch)

    def apply(self, batch: Batch) -> None:
        """Fold events that are already checked."""
        with self._lock:
            self._current().apply(batch)
            self._fits.tend()

    def recommend(
        self, user: Id, n: int = 10, *, max_staleness: float = 0.0, **choices: Unpack[Choices]
    ) -> Recommendations:
        """The best n items that the user has not rated.

        `max_staleness` allows neighbour lists up to that many seconds old.
        """
        user, n = parse_id(user, "user"), _checked_n(n)
        with self._lock:
            return self._recommend(
                self._pipelines.resolve("recommend", choices), user, n, max_staleness
            )

    def recommend_many(
        self, users: Column, n: int = 10, **choices: Unpack[Choices]
    ) -> dict[str, Array]:
        """The columns user, item, score and source, with up to n rows for each user."""
        names, n = Ids.parse(users, "user").tolist(), _checked_n(n)
        with self._lock:
            pipeline = self._pipelines.resolve("recommend", choices)
        rows = []
        for user in names:
            with self._lock:
                rows += [(user, found) for found in self._recommend(pipeline, user, n, 0.0).items]
        return {
            "user": np.array([user for user, _ in rows], object),
            "item": np.array([found.item for _, found in rows], object),
            "score": np.array([found.score for _, found in rows], np.float64),
            "source": np.array([found.source for _, found in rows], object),
        }

    def predict(self, user: Id, item: Id, **choices: Unpack[Choices]) -> Prediction:
        """The rating that the user would give the item."""
        user, item = parse_id(user, "user"), parse_id(item, "item")
        with self._lock:
            pipeline, cells, predicted = self._predict(Ids.of([user]), Ids.of([item]), choices)
            source, note = "model" if isinstance(pipeline.main, Model) else "neighbors", None
            if predicted.fell_back[0]:
                source = pipeline.fallback.name
                note = self._why_fallback(
                    pipeline, predicted.fitted, cells.users[0], cells.items[0]
                )
        age = predicted.fitted.age if predicted.fitted else None
        return Prediction(user, item, float(predicted.ratings[0]), source, note=note, fit_age=age)

    def predict_many(self, users: Column, items: Column, **choices: Unpack[Choices]) -> Floats:
        """A predicted rating for each user and the item beside it."""
        return self.predict_detailed(users, items, **choices).ratings

    def predict_detailed(
        self, users: Column, items: Column, **choices: Unpack[Choices]
    ) -> Predicted:
        """As `predict_many`, and which of the ratings came from the fallback."""
        who, what = Ids.parse(users, "user"), Ids.parse(items, "item")
        if len(who.codes) != len(what.codes):
            raise QueryError(f"there are {len(who.codes)} users but {len(what.codes)} items")
        with self._lock:
            return self._predict(who, what, choices)[2]

    def similar(
        self, id: Id, n: int = 10, *, max_staleness: float = 0.0, **choices: Unpack[Choices]
    ) -> Neighborhood:
        """An item's nearest items or, with `by="user"`, a user's nearest users."""
        name, n = parse_id(id), _checked_n(n)
        with self._lock:
            store = self._current()
            stages = self._pipelines.resolve("recommend", choices).stages(store.data.scale)
            subjects = store.sides[stages.usage.by].subjects
            row = subjects.vocabulary.number(name)
            if row < 0 or not subjects.counts[row]:
                return Neighborhood(name, [], note=f"this {stages.usage.by} has no ratings")
            found = nearest(store.lists(stages, np.array([row], np.int32), max_staleness), n)
            names = subjects.vocabulary.names_of(found.ids)
        columns = found.similarities.tolist(), found.support.astype(int).tolist()
        return Neighborhood(name, list(map(Neighbor, names, *columns)))

    def similar_many(
        self, ids: Column, n: int = 100, **choices: Unpack[Choices]
    ) -> dict[str, Array]:
        """The columns id, neighbor, similarity and support, with up to n rows for each id."""
        asked, n = Ids.parse(ids, "id"), _checked_n(n)
        with self._lock:
            store = self._current()
            stages = self._pipelines.resolve("recommend", choices).stages(store.data.scale)
            vocabulary = store.sides[stages.usage.by].subjects.vocabulary
            rows = vocabulary.find(asked)
            found = nearest_of_many(store, stages, rows[rows >= 0], n)
            names = np.array(vocabulary.names, object)
        return {
            "id": names[found.rows].repeat(found.sizes),
            "neighbor": names[found.ids],
            "similarity": found.similarities,
            "support": found.support.astype(np.int64),
        }

    def history(self, user: Id) -> list[Rated]:
        """The user's ratings, newest first."""
        user = parse_id(user, "user")
        with self._lock:
            ratings = self._current().ratings
            profile = self._store.data.profile(ratings.users.vocabulary.number(user))
            items = ratings.items.vocabulary.names_of(profile.items)
            values = np.where(profile.stated, profile.ratings, None).tolist()  # type: ignore[call-overload]
            history = map(Rated, items, values, profile.times.tolist())
        return sorted(history, key=lambda rated: (-rated.timestamp, rated.item))

    def summary(self) -> Summary:
        with self._lock:
            store = self._current()
            ratings, scale = store.ratings, store.data.scale
            return Summary(
                ratings.size,
                int(np.count_nonzero(ratings.users.counts)),
                int(np.count_nonzero(ratings.items.counts)),
                (scale.low, scale.high) if ratings.size or scale.declared else None,
                store.bytes,
                int(self._settings.memory),
                self._fits.status(),
            )

    def plugins(self) -> Plugins:
        return self._registry.describe()

    def dump(self, size: int = 250_000) -> Iterator[Batch]:
        """Events that restore this state, about `size` at a time. Write nothing meanwhile."""
        with self._lock:
            ratings = self._current().ratings
            plan = ratings.dump_plan(size)
        for users in plan:
            with self._lock:
                batch = ratings.dump(users)
            yield batch

    def set_scale(self, scale: tuple[float, float] | None) -> None:
        """Declare the scale or, with None, infer it. Stored ratings stay as they are."""
        scale = _checked(scale=scale).scale
        with self._lock:
            self._current().declare(scale)

    def set_pipelines(self, pipelines: Mapping[str, PipelineSpec | Mapping[str, Any]]) -> None:
        """Replace the configured pipelines, unless one of the new ones is invalid."""
        checked = Pipelines(self._registry, _checked(pipelines=pipelines).pipelines)
        with self._lock:
            self._pipelines, self._warm_after = checked, 0.0
            self._fits.configure(model for each in checked.configured for model in each.models)

    def fit_in_background(self) -> None:
        """From now on, fit models in a subprocess, and fall back until a first fit is ready."""
        self._fits.in_background = True

    def warm(self) -> bool:
        """Do a few milliseconds of work that speeds up later queries. False when none is left."""
        with self._lock:
            store = self._current()
            self._fits.start_configured()
            if time.monotonic() < self._warm_after or not store.ratings.size:
                return False
            # A faulty component is for a query to report.
            with suppress(StreamrecError):
                if store.warm(self._pipelines.resolve("recommend", {}).stages(store.data.scale)):
                    return True
            self._warm_after = time.monotonic() + WARM_REST_SECONDS
            return False

    def close(self) -> None:
        """End any fit that runs in the background."""
        with self._lock:
            self._fits.close()

    def _queue(self, fields: Mapping[str, object]) -> None:
        """Single events wait for the next query, as a batch folds far faster."""
        now = time.time()
        event = Event.parse(fields, now)
        if fault := event.fault(self._store.ratings.spread.declared, now):
            raise EventError(fault)
        with self._lock:
            self._queued.append(event)
            if len(self._queued) >= MAX_QUEUED:
                self._current()

    def _current(self) -> Store:
        if self._queued:
            self._store.apply(Batch.of(self._queued))
            self._queued = []
        return self._store

    def _recommend(self, pipeline: Pipeline, user: str, n: int, max_age: float) -> Recommendations:
        store = self._current()
        if not store.ratings.size:
            return Recommendations(user, [], note="there are no ratings yet")
        number = store.ratings.users.vocabulary.number(user)
        ranked = recommend(store, self._fits, pipeline, number, n, max_age)
        items = store.ratings.items.vocabulary.names_of(ranked.items)
        return Recommendations(
            user,
            list(map(Recommendation, items, ranked.scores.tolist(), ranked.sources)),
            note=None if ranked.answered else self._why_fallback(pipeline, ranked.fitted, number),
            fit_age=ranked.fitted.age if ranked.fitted else None,
        )

    def _predict(
        self, users: Ids, items: Ids, choices: Choices
    ) -> tuple[Pipeline, Cells, Predicted]:
        pipeline, store = self._pipelines.resolve("predict", choices), self._current()
        ratings = store.ratings
        if not ratings.size:
            raise NoDataError("there are no ratings to predict from; add some first")
        cells = Cells(ratings.users.vocabulary.find(users), ratings.items.vocabulary.find(items))
        return pipeline, cells, predict(store, self._fits, pipeline, cells)

    def _why_fallback(
        self, pipeline: Pipeline, fitted: Fitted | None, user: int, item: int | None = None
    ) -> str:
        ratings, main = self._store.ratings, pipeline.main
        if isinstance(main, Model) and not fitted:
            reason = f"the first fit of {main.name} is not ready yet"
        elif user < 0 or not ratings.users.counts[user]:
            reason = "this user has no ratings"
        elif item is not None and (item < 0 or not ratings.items.counts[item]):
            reason = "this item has no ratings"
        else:
            reason = f"{main.name if isinstance(main, Model) else 'the neighbors'} had no evidence"
        return f"{reason}, so the fallback ({pipeline.fallback.name}) answered"


def _checked(**settings: Any) -> EngineSettings:
    try:
        return EngineSettings(**settings)
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None


def _checked_n(n: object) -> int:
    if isinstance(n, bool) or not isinstance(n, int | Integral) or not 1 <= int(n) <= MAX_N:
        raise QueryError(f"n must be a whole number from 1 to {MAX_N}, not {n!r}")
    return int(n)
