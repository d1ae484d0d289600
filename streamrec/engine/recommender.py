"""The engine's public face: people's ids in, results out."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Unpack

import numpy as np
from pydantic import ValidationError

from streamrec.catalog import CatalogEvent, Record, Subject
from streamrec.engine.models.fits import Fits, Progress
from streamrec.engine.query.answers import Answers, Consulting
from streamrec.engine.query.explain import describe_fit
from streamrec.engine.query.filters import Filters, checked_n, checked_staleness, listed_ids
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.predict import Predicted
from streamrec.engine.query.recommend import as_columns
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.store import Store
from streamrec.errors import QueryError, SettingsError, StreamrecError, unknown
from streamrec.events import Batch, Column, Event, Ids
from streamrec.fields import BEHAVIORS, parse_id
from streamrec.jit.types import Array
from streamrec.plugin import Floats
from streamrec.plugin.registry import Registry
from streamrec.results import (
    Description,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
    Summary,
)
from streamrec.settings import Choices, EngineSettings, Narrowing, PipelineSpec, Shaping, explain
from streamrec.threads import FairLock
from streamrec.writing import Id, Writer

MAX_WAITING = 50_000
BATCH_WEIGHT = 10
"""However few its events, a batch takes the memory of this many more."""


class Backlog:
    """The methods that add say whether it is time to fold."""

    def __init__(self) -> None:
        self.weight = 0
        self._batches: list[Batch] = []
        self._latest: list[Event] = []

    def add_event(self, event: Event) -> bool:
        self._latest.append(event)
        self.weight += 1
        return self.weight >= MAX_WAITING

    def add_batch(self, batch: Batch) -> bool:
        self._batches, self._latest = self._in_order(), []
        self._batches.append(batch)
        self.weight += len(batch) + BATCH_WEIGHT
        return self.weight >= MAX_WAITING

    def joined(self) -> Batch:
        return Batch.join(self._in_order())

    def _in_order(self) -> list[Batch]:
        return [*self._batches, Batch.of(self._latest)] if self._latest else self._batches


USERS_AT_ONCE = 8192
WARM_REST_SECONDS = 1.0


class Recommender(Writer):
    """Ratings in this process's memory, and answers that always equal a fresh build's.

    `settings` are those of `EngineSettings`, such as `memory`, `scale` and `pipelines`. `plugins`
    are modules to use beside the installed ones. All methods may be called from any thread.
    A query's `max_staleness` allows it neighbour lists up to that many seconds old.
    """

    def __init__(
        self, *, plugins: Iterable[object] = (), progress: Progress | None = None, **settings: Any
    ) -> None:
        checked = _checked(**settings)
        self._start(checked, Store(checked, Ratings(checked.scale)), plugins, progress)

    def _start(
        self,
        settings: EngineSettings,
        store: Store,
        plugins: Iterable[object],
        progress: Progress | None,
    ) -> None:
        self._settings, self._store = settings, store
        self._registry = Registry(plugins, settings.blocked_plugins)
        self._fits = Fits(self._store, self._settings, progress)
        self._lock = FairLock()
        self._backlog = Backlog()
        self._warm_after = 0.0
        self.set_event_types(self._settings.event_types)
        self.set_pipelines(self._settings.pipelines)

    @classmethod
    def from_settings(
        cls, settings: EngineSettings, progress: Progress | None = None
    ) -> Recommender:
        own = {name: getattr(settings, name) for name in EngineSettings.model_fields}
        return cls(progress=progress, **own)

    def apply(self, batch: Batch) -> None:
        """Fold events that are already checked."""
        with self._lock:
            self._answers.let_go()
            self._current().apply(batch)
            self._fits.tend()

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        with self._lock:
            self._current().apply_catalog(events)

    def recommend(
        self, user: Id, n: int = 10, *, max_staleness: float = 0.0, **options: Unpack[Shaping]
    ) -> Recommendations:
        """The best n items that the user has not rated."""
        return self._recommend(parse_id(user, "user"), n, max_staleness, options)

    def recommend_for(
        self, items: Column, n: int = 10, *, max_staleness: float = 0.0, **options: Unpack[Shaping]
    ) -> Recommendations:
        """For a guest who likes these items: "people who bought these also bought"."""
        return self._recommend(listed_ids(items), n, max_staleness, options)

    def trending(self, n: int = 10, **options: Unpack[Shaping]) -> Recommendations:
        """What is rated most just now, overall or in some `categories`."""
        answer = self._recommend(
            [], n, 0.0, {**options, "model": options.get("model") or "trending"}
        )
        for found in answer.items:
            found.source = "trending" if found.source == "model" else found.source
        return answer

    def recommend_many(
        self, users: Column, n: int = 10, **options: Unpack[Shaping]
    ) -> dict[str, Array]:
        """The columns user, item, score and source, with up to n rows for each user."""
        asked, n = Ids.parse(users, "user"), checked_n(n)
        parts = [
            self._recommend_some(asked.take(slice(start, start + USERS_AT_ONCE)), n, options)
            for start in range(0, max(len(asked.codes), 1), USERS_AT_ONCE)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def predict(
        self, user: Id, item: Id, *, explain: bool = False, **choices: Unpack[Choices]
    ) -> Prediction:
        """The rating that the user would give the item."""
        user, item = parse_id(user, "user"), parse_id(item, "item")
        with self._lock:
            pipeline = self._pipelines.resolve("predict", choices)
            return self._answering().predict(pipeline, user, item, explain)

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
        return self._predict(who, what, choices)

    def similar(
        self, id: Id, n: int = 10, *, max_staleness: float = 0.0, **options: Unpack[Narrowing]
    ) -> Neighborhood:
        """An item's nearest items or, with `by="user"`, a user's nearest users."""
        name, n, (filters, choices) = parse_id(id), checked_n(n), Filters.split(options, Narrowing)
        with self._lock:
            pipeline, max_age = (
                self._pipelines.for_similar(choices),
                checked_staleness(max_staleness),
            )
            return self._answering().similar(pipeline, name, n, filters, max_age)

    def similar_many(
        self, ids: Column, n: int = 100, **choices: Unpack[Choices]
    ) -> dict[str, Array]:
        """The columns id, neighbor, similarity and support, with up to n rows for each id."""
        asked, n = Ids.parse(ids, "id"), checked_n(n)
        with self._lock:
            return self._answering().similar_many(self._pipelines.for_similar(choices), asked, n)

    def describe(
        self,
        model: str,
        n: int = 50,
        *,
        item: Id | None = None,
        contains: str | None = None,
        at_least: Mapping[str, float] | None = None,
    ) -> Description:
        """What a model, or a named pipeline's, has learned: its rules, trees or clusters.

        Rows may be limited to those about an `item`, those that `contains` some text, and those
        whose named columns are `at_least` so high.
        """
        name, n = None if item is None else parse_id(item, "item"), checked_n(n)
        with ExitStack() as locked:
            locked.enter_context(self._lock)
            found = self._pipelines.model(model)
            fitted = self._answering().fitted(found)
            if not found.live:
                locked.close()  # a fit never changes, and filtering a million rules takes seconds
            return describe_fit(
                found, fitted, self._store.ratings, name, n, contains, at_least or {}
            )

    def history(self, user: Id) -> list[Rated]:
        """The user's ratings, likes and behaviour, newest first."""
        with self._lock:
            return self._answering().history(parse_id(user, "user"))

    def record(self, id: Id, of: Subject = "item") -> Record | None:
        """An item's or a user's entry in the catalog."""
        if of not in self._store.sides:
            raise QueryError(unknown("kind of record", str(of), self._store.sides))
        with self._lock:
            side = self._current().sides[of]
            number = side.subjects.vocabulary.number(parse_id(id, of))
            return self._store.ratings.catalogs[of].records.get(number)

    def categories(self) -> dict[str, int]:
        """The items' categories, and how many items each holds."""
        with self._lock:
            return self._current().ratings.catalogs["item"].category_sizes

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
        """Events that restore the ratings, about `size` at a time. Write nothing meanwhile."""
        with self._lock:
            ratings = self._current().ratings
            plan = ratings.dump_plan(size)
        # Queries change no rating, so they go on meanwhile.
        return (ratings.dump(users).take(slice(None)) for users in plan)

    def dump_catalog(self) -> list[CatalogEvent]:
        """Events that restore the catalog."""
        with self._lock:
            dumps = [catalog.dump() for catalog in self._current().ratings.catalogs.values()]
        return [event for dump in dumps for event in dump]

    def set_scale(self, scale: tuple[float, float] | None) -> None:
        """Declare the scale or, with None, infer it. Stored ratings stay as they are."""
        scale = _checked(scale=scale).scale
        with self._lock:
            self._current().declare(scale)

    def set_event_types(self, event_types: Mapping[str, float]) -> None:
        """Set the strengths of later behaviour. Stored signals keep theirs."""
        self._behaviors = BEHAVIORS | _checked(event_types=event_types).event_types

    def set_pipelines(self, pipelines: Mapping[str, PipelineSpec | Mapping[str, Any]]) -> None:
        """Replace the configured pipelines, unless one of the new ones is invalid."""
        checked = Pipelines(self._registry, _checked(pipelines=pipelines).pipelines, self._vet)
        with self._lock:
            self._pipelines, self._warm_after = checked, 0.0
            self._answers = Answers(self._store, self._fits, checked)
            self._consulting = Consulting(self._store, self._fits, checked)
            self._store.consult(self._consulting)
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

    @contextmanager
    def paused(self) -> Iterator[Store]:
        """The store, with all other use of this engine held up meanwhile."""
        with self._lock:
            yield self._current()

    def _rules(self) -> tuple[tuple[float, float] | None, Mapping[str, float]]:
        return self._store.ratings.scale_tracker.declared, self._behaviors

    def _write_event(self, event: Event) -> None:
        with self._lock:
            if self._backlog.add_event(event):
                self._current()

    def _write_batch(self, batch: Batch) -> None:
        if len(batch) >= MAX_WAITING:
            self.apply(batch)
            return
        with self._lock:
            if self._backlog.add_batch(batch):
                self._current()

    def _current(self) -> Store:
        if self._backlog.weight:
            self._answers.let_go()
            self._store.apply(self._backlog.joined())
            self._backlog = Backlog()
        return self._store

    def _answering(self) -> Answers:
        self._current()
        return self._answers

    @staticmethod
    def _vet(pipeline: Pipeline) -> None:
        """Refuse a pipeline that this kind of engine cannot run."""

    def _predict(self, users: Ids, items: Ids, choices: Choices) -> Predicted:
        with self._lock:
            pipeline = self._pipelines.resolve("predict", choices)
            return self._answering().predict_many(pipeline, users, items)

    def _recommend_some(self, users: Ids, n: int, options: Mapping[str, Any]) -> dict[str, Array]:
        (filters, choices), names = Filters.split(options), np.array(users.tolist(), object)
        with self._lock:
            pipeline = self._pipelines.resolve("recommend", choices)
            quick, sizes = self._answering().recommend_many(pipeline, users, n, filters)
        rest = []
        for name in names[sizes == 0]:
            with self._lock:  # for each user, so that writes and other queries get their turn
                rest.append(self._answering().recommend(pipeline, name, n, filters, 0.0).items)
        return as_columns(names, quick, sizes, rest)

    def _recommend(
        self, who: str | list[str], n: int, max_age: float, options: Mapping[str, Any]
    ) -> Recommendations:
        n, (filters, choices) = checked_n(n), Filters.split(options)
        with self._lock:
            pipeline = self._pipelines.resolve("recommend", choices)
            return self._answering().recommend(
                pipeline, who, n, filters, checked_staleness(max_age)
            )


def _checked(**settings: Any) -> EngineSettings:
    try:
        return EngineSettings(**settings)
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None
