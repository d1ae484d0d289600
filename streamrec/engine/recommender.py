"""`Recommender`, the in-memory engine: its lock, its write buffer, and one door for queries.

The methods that write come from `Writer`, and those that ask from `Queries`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import deepcopy
from itertools import count
from threading import get_ident
from typing import Any

import numpy as np
from pydantic import ValidationError

from streamrec import expiry
from streamrec.builtin.pipelines import with_built_ins
from streamrec.catalog import CatalogEvent
from streamrec.engine.models.fits import Fits, FitSchedule, Progress
from streamrec.engine.models.process import RatingsCopy
from streamrec.engine.query.answers import SHORT_QUERIES, Answers, Consulting
from streamrec.engine.query.batches import LONG_QUERIES
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.predict import Predicted
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.write_buffer import MAX_BUFFERED, WriteBuffer
from streamrec.engine.report.build import Reader, build_report, read_part
from streamrec.engine.report.experiments import answer_and_label, check_experiments
from streamrec.engine.store import Store
from streamrec.engine.turns import EngineLock
from streamrec.errors import SettingsError, StreamrecError
from streamrec.events import Batch, Column, Event
from streamrec.fields import BEHAVIORS, parse_id
from streamrec.jit.arrays import chunks
from streamrec.plugin.registry import Registry
from streamrec.query import PREDICT_DETAILED, RECOMMEND, REPORT
from streamrec.query.request import Request
from streamrec.querying import Queries, batch_request
from streamrec.results import Plugins, Summary
from streamrec.settings import EngineSettings, ExperimentSpec, PipelineSpec, explain
from streamrec.threads import FairLock
from streamrec.writing import Writer

WARM_REST_SECONDS = 1.0
DETACHED_MEMORY_SHARE = 0.25
_OUTLIERS_NAMED = 5
_serials = count()


class Recommender(Writer, Queries):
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
        store.ratings.catalogs["item"].only_listed = settings.catalog_only
        self.serial = next(_serials)
        """Differs for each engine of this process."""
        self._plugins = tuple(plugins)
        self._registry = Registry(self._plugins, settings.blocked_plugins)
        self._schedule = FitSchedule(self._store, self._settings, progress)
        self._lock = EngineLock()
        self._configuring = FairLock()
        self._buffer = WriteBuffer()
        self._warm_after, self._expire_after = 0.0, settings.expire_after
        self._weights: dict[str, dict[str, Any]] = {}
        self._event_types: list[str] = []
        """Changed in place, as the queries keep it."""
        self.set_event_types(self._settings.event_types)
        self.set_pipelines(self._settings.pipelines)

    @classmethod
    def from_settings(
        cls, settings: EngineSettings, progress: Progress | None = None
    ) -> Recommender:
        own = {name: getattr(settings, name) for name in EngineSettings.model_fields}
        return cls(progress=progress, **own)

    def apply(self, batch: Batch) -> None:
        """Apply events that are already checked."""
        with self._lock:
            self._answers.release_arrays()
            self._current().apply(batch)
            self._schedule.tend()

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        with self._lock:
            (store := self._current()).apply_catalog(events)
            store.ratings.catalogs["item"].raise_refusals()

    def _ask(self, request: Request) -> Any:
        """Every query comes through here."""
        if request.query is RECOMMEND and "pipeline" not in request.values:
            return self._answer(request)  # a list has the default pipeline's id to begin with
        if request.query is REPORT:
            return build_report(self._report_readers(), self.experiments, request["experiment"])
        return answer_and_label(request, self.experiments, self._answer)

    def _answer(self, request: Request) -> Any:
        if short := SHORT_QUERIES.get(request.query):
            with self._lock:
                self._current()
                return short(self._answers, request)
        return self._ask_long(request)

    def _ask_long(self, request: Request) -> Any:
        holding: Generator[Answers, None, None] | None = None

        def locked() -> AbstractContextManager[Answers]:
            nonlocal holding
            own = holding = self._holding()
            return contextmanager(lambda: own)()

        try:
            return LONG_QUERIES[request.query](request, locked)
        finally:
            if holding:  # Ctrl-C within `contextmanager` itself leaves the generator suspended
                holding.close()

    def _holding(self) -> Generator[Answers, None, None]:
        with self._lock:
            self._current()
            yield self._answers

    def is_busy(self) -> bool:
        """Whether some thread is writing or asking just now."""
        return self._lock.is_held()

    def begin_turn(self) -> Callable[[], None] | None:
        """A check that raises `TurnOver` once this thread's query has delayed others too long."""
        return self._lock.begin_turn(self._store.ratings.size)

    def detached(self) -> Recommender:
        """An engine with a copy of the ratings as they are now, and the same fits."""
        with self._lock:
            store = self._current()
            copy, fits = RatingsCopy.of(store.ratings, store.data), self._schedule.finished()
        memory = int(self._settings.memory * DETACHED_MEMORY_SHARE)
        settings = self._settings.model_copy(update={"memory": memory, "expire_after": None})
        twin = Recommender.__new__(Recommender)
        twin._start(settings, Store(settings, copy.restored()), self._plugins, None)
        twin._behaviors, twin._event_types[:] = self._behaviors, self._event_types
        twin.set_weights(self._weights)
        twin._schedule.answer_only_from(fits)
        return twin

    def predict_detailed(self, users: Column, items: Column, **options: Any) -> Predicted:
        """As `predict_many`, and which of the ratings came from the fallback."""
        request = batch_request(PREDICT_DETAILED, {"users": users, "items": items, **options})
        predicted: Predicted = self._ask(request)
        return predicted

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
                self._schedule.status(),
                *store.outliers(_OUTLIERS_NAMED),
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

    def dump_from(self, start: int, size: int) -> tuple[Batch, int | None]:
        """About `size` events of the users from number `start` on, and the next start, if any."""
        with self._lock:
            ratings = self._current().ratings
            sizes = ratings.stored[start : start + size] + 1
            stop = start + next(chunks(sizes, size), slice(0)).stop
            batch = ratings.dump(ratings.users.numbers[start:stop]).take(slice(None))
            return batch, stop if stop < len(ratings.users) else None

    def dump_user(self, user: str | int) -> Batch:
        """All that is stored of one user, as dated events."""
        name = parse_id(user, "user")
        with self._lock:
            return self._current().ratings.dump_user(name)

    def _events_of(self, user: str) -> Batch:
        return self.dump_user(user)

    def _merge(self, guest: str, into: str) -> None:
        forget = Batch.of([Event.parse({"type": "forget", "user": guest}, time.time())])
        with self._lock:  # so that no other thread's event of the guest falls in between
            copies = self._current().ratings.dump_user(guest).merged_into(into)
            self._buffer.add_batch(Batch.join([copies, forget]))

    def dump_catalog(self) -> list[CatalogEvent]:
        """Events that restore the catalog."""
        with self._lock:
            dumps = [catalog.dump() for catalog in self._current().ratings.catalogs.values()]
        return [event for dump in dumps for event in dump]

    def expire(self, before: float) -> None:
        """Drop the ratings and behaviour from before this time, now and when they arrive later."""
        with self._lock:
            self._answers.release_arrays()
            self._current().expire(before)
            self._schedule.tend()

    def set_scale(self, scale: tuple[float, float] | None) -> None:
        """Declare the scale or, with None, infer it. Stored ratings stay as they are."""
        scale = _checked(scale=scale).scale
        with self._lock:
            self._current().declare(scale)

    def set_event_types(self, event_types: Mapping[str, float]) -> None:
        """Set the strengths of later behaviour. Stored behaviour keeps its own."""
        self._behaviors = BEHAVIORS | _checked(event_types=event_types).event_types
        self._event_types[:] = self._behaviors

    def set_pipelines(
        self,
        pipelines: Mapping[str, PipelineSpec | Mapping[str, Any]],
        experiments: Mapping[str, ExperimentSpec | Mapping[str, Any]] | None = None,
    ) -> None:
        """Replace the configured pipelines, and the experiments if given, unless one is invalid."""
        with self._configuring:
            experiments = self.experiments if experiments is None else experiments
            new = _checked(pipelines=pipelines, experiments=experiments)
            check_experiments(new.experiments, with_built_ins(new.pipelines))
            self._configure(new.pipelines, self._weights)
            self._settings = self._settings.model_copy(update={"experiments": new.experiments})

    @property
    def experiments(self) -> Mapping[str, ExperimentSpec]:
        return self._settings.experiments

    def _report_readers(self) -> list[Reader]:
        return [self.report_part]

    def report_part(self, start: int, since: float | None) -> tuple[Any, int | None]:
        """One step of a report, which a front also asks of each shard."""
        with self._lock:
            return read_part(self._current().ratings, start, since)

    def _configure(
        self, named: dict[str, PipelineSpec], weights: dict[str, dict[str, Any]]
    ) -> None:
        checked = Pipelines(self._registry, named, self._vet, weights=weights)
        with self._lock:
            self._settings = self._settings.model_copy(update={"pipelines": named})
            self._pipelines, self._weights, self._warm_after = checked, weights, 0.0
            fits = Fits(self._store, self._schedule)
            self._answers = Answers(self._store, fits, checked, event_types=self._event_types)
            self._consulting = Consulting(self._store, fits, checked)
            self._store.consult(self._consulting)
            self._schedule.configure(model for each in checked.configured for model in each.models)

    def weights(self) -> dict[str, dict[str, Any]]:
        """What `learn` has found, by pipeline."""
        return deepcopy(self._weights)

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Replace all learned weights."""
        own = {name: deepcopy(dict(document)) for name, document in weights.items()}
        with self._configuring:
            if own != self._weights:
                self._configure(self._settings.pipelines, own)

    def fit_in_background(self) -> None:
        """From now on, fit models in a subprocess, and fall back until a first fit is ready."""
        self._schedule.in_background = True

    def warm(self) -> bool:
        """Do a few milliseconds of work that speeds up later queries. False when none is left."""
        if self._lock.is_held():  # waiting would keep the worker from reading the log
            return False
        with self._lock:
            store = self._current()
            self._schedule.start_configured()
            if time.monotonic() < self._warm_after or not store.ratings.size:
                return False
            # A faulty component is for a query to report.
            with suppress(StreamrecError):
                pipelines = self._pipelines.suited_to(scale := store.data.scale)
                if store.warm(pipelines.resolve("recommend", {}).stages(scale)):
                    return True
            self._warm_after = time.monotonic() + WARM_REST_SECONDS
            return False

    def close(self) -> None:
        """End any fit that runs in the background."""
        with self._lock:
            self._schedule.close()

    @contextmanager
    def paused(self) -> Iterator[Store]:
        """The store, with all other use of this engine held up meanwhile."""
        with self._lock:
            yield self._current()

    def _rules(self) -> tuple[tuple[float, float] | None, Mapping[str, float]]:
        return self._store.ratings.scale_tracker.declared, self._behaviors

    def _write_event(self, event: Event) -> None:
        with self._lock:
            if self._buffer.add_event(event):
                self._current()

    def _write_batch(self, batch: Batch) -> None:
        if len(batch) >= MAX_BUFFERED:
            self.apply(batch)
            return
        with self._lock:
            if self._buffer.add_batch(batch):
                self._current()

    def _current(self) -> Store:
        """The store, with the buffered writes applied. The caller holds the lock."""
        self._lock.holder = get_ident()
        if self._expire_after:
            self._expire_by_clock(self._expire_after)
        if self._buffer.weight:
            self._answers.release_arrays()
            self._store.apply(self._buffer.joined())
            self._buffer = WriteBuffer()
        return self._store

    def _expire_by_clock(self, period: float) -> None:
        if (cutoff := expiry.cutoff(period, time.time())) > self._store.ratings.cutoff:
            self._answers.release_arrays()
            self._store.expire(cutoff)

    @staticmethod
    def _vet(pipeline: Pipeline) -> None:
        """Refuse a pipeline that this kind of engine cannot run."""


def _checked(**settings: Any) -> EngineSettings:
    try:
        return EngineSettings(**settings)
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None
