"""Decides when each model is fitted and which fit answers. `Recommender` has one schedule."""

import logging
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamrec.engine.models.process import FitProcess, RatingsCopy, checked_fit
from streamrec.engine.plugin_calls import checked_values, guarded
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.store import Store
from streamrec.errors import StreamrecError
from streamrec.jit.arrays import readonly
from streamrec.plugin import Fit, Floats, Ints, Model, Profile, Scope
from streamrec.results import FitStatus
from streamrec.settings import EngineSettings
from streamrec.threads import after_fork

log = logging.getLogger("streamrec")

Progress = Callable[[str, int, int | None], None]
MAX_UNCONFIGURED = 8
RETRY_SECONDS = 60.0


@dataclass(frozen=True)
class RatingsState:
    """The state of the ratings when a fit took its view of them."""

    clock: float
    version: int
    changes: int
    forgotten: int
    size: int
    users: int
    items: int

    @classmethod
    def of(cls, ratings: Ratings) -> "RatingsState":
        counters = ratings.version, ratings.changes, ratings.forgotten, ratings.size
        return cls(time.monotonic(), *counters, len(ratings.users), len(ratings.items))


@dataclass
class Fitted:
    """A fit, which is never shown the users and items that came after it."""

    model: Model
    fit: Fit
    moment: RatingsState

    @property
    def age(self) -> float | None:
        return None if self.model.live else round(time.monotonic() - self.moment.clock, 3)

    def shielded(self, profile: Profile) -> Profile:
        """The profile without what the fit has never seen."""
        return profile if self.model.live else profile.among(self.moment.users, self.moment.items)

    def score(self, profile: Profile, items: Ints) -> Floats:
        """NaN for the items that the fit cannot score."""
        profile, size = self.shielded(profile), self.moment.items
        known = (items >= 0) & (items < size)
        scores, items = np.full(len(items), np.nan), readonly(items[known])
        if len(items):
            result = guarded(self.model, self.fit.score, profile, items)
            scores[known] = checked_values(self.model, result, len(items))
        return scores


@dataclass(eq=False)
class _Slot:
    """One model on one store: that of all events, or a view of some types."""

    model: Model
    store: weakref.ref[Store]
    fitted: Fitted | None = None
    attempt: RatingsState | None = None
    error: StreamrecError | None = None
    rest_until: float = 0.0
    is_wanted: bool = True
    """Whether a query has asked for it since its latest fit ended."""


Slots = dict[tuple[Model, Scope | None], _Slot]


class Fits:
    """One store's fits. Live models follow each version, and others are the schedule's."""

    def __init__(self, store: Store, schedule: "FitSchedule") -> None:
        self._store, self._schedule = store, schedule
        self._live: dict[Model, Fitted] = {}

    def within(self, view: Store) -> "Fits":
        """The fits of a view, on the same schedule."""
        return self if view is self._store else Fits(view, self._schedule)

    def get(self, model: Model) -> Fitted | None:
        """The fit that answers now; None while a first one is under way in the background."""
        if not model.live:
            return self._schedule.get(model, self._store)
        fitted, ratings = self._live.get(model), self._store.ratings
        if fitted is None or fitted.moment.version != ratings.version:
            if len(self._live) > MAX_UNCONFIGURED:
                self._live.clear()
            fit = checked_fit(model, self._store.data)
            fitted = self._live[model] = Fitted(model, fit, RatingsState.of(ratings))
        return fitted

    def so_far(self, models: Iterable[Model]) -> dict[Model, Fitted | None]:
        """The fits of those that are fitted or await their first fit. This starts none."""
        slots, scope = self._schedule.slots, self._store.scope
        return {model: slots[model, scope].fitted for model in models if (model, scope) in slots}


class FitSchedule:
    """Fits a model on first use, and again when due: in the query, or one at a time beside it."""

    def __init__(self, store: Store, settings: EngineSettings, progress: Progress | None) -> None:
        self._store, self._settings = store, settings
        self.progress = progress or (lambda description, done, total: None)
        self.in_background = False
        self.slots: Slots = {}
        self._configured: list[Model] = []
        self._running: tuple[_Slot, FitProcess] | None = None
        self._is_frozen = False
        after_fork(self)

    def _after_fork(self) -> None:
        """A fit under way is the parent's to collect, and to end."""
        if self._running:
            self._running[0].attempt, self._running = None, None

    def finished(self) -> Slots:
        return {key: replace(slot) for key, slot in self.slots.items()}

    def answer_only_from(self, finished: Slots) -> None:
        """Use another engine's fits of the same ratings, and make none."""
        self.slots, self._is_frozen = finished, True

    def configure(self, models: Iterable[Model]) -> None:
        """Name the models to keep fitted. Of any others, only the latest used are kept."""
        before, self._configured = self._configured, [model for model in models if not model.live]
        retired = set(before) - set(self._configured)
        self._drop(key for key in self.slots if key[0] in retired)

    def get(self, model: Model, store: Store) -> Fitted | None:
        key = model, store.scope
        if key in self.slots and self.slots[key].store() is not store and not self._is_frozen:
            self._drop([key])  # the view has been built anew
        slot = self.slots[key] = self.slots.pop(key, _Slot(model, weakref.ref(store)))
        spare = [key for key in self.slots if key[1] or key[0] not in self._configured]
        self._drop(spare[:-MAX_UNCONFIGURED])
        slot.is_wanted = True
        if self.in_background:
            self.tend()
        elif not self._is_frozen and self._is_due(slot, store.ratings):
            self._fit_here(slot, store)
        if slot.error and not slot.fitted:
            raise type(slot.error)(str(slot.error))
        return slot.fitted

    def start_configured(self) -> None:
        self.slots |= self._unstarted()
        self.tend()

    def _unstarted(self) -> Slots:
        absent = (model for model in self._configured if (model, None) not in self.slots)
        return {(model, None): _Slot(model, weakref.ref(self._store)) for model in absent}

    def tend(self) -> None:
        """Swap in a finished background fit, and start the one that has waited longest.

        Configured models come first: a fit that only a query has asked for makes way for them.
        """
        if not self.in_background or not self.slots:
            return
        if self._running and self._running[1].outcome is not None:
            (slot, process), self._running = self._running, None
            self._record_outcome(slot, process.outcome)
        self._drop(key for key, slot in self.slots.items() if not slot.store())
        due = {
            slot: store
            for slot in self.slots.values()
            if (store := slot.store()) and store.ratings.size and self._is_due(slot, store.ratings)
        }
        if ready := [slot for slot in due if slot.model in self._configured]:
            if self._running and self._running[0].model not in self._configured:
                self._cancel()
        else:  # one that failed is tried again only for a new query
            ready = [slot for slot in due if slot.is_wanted or not slot.error]
        if ready and not self._running:
            slot = min(ready, key=lambda each: each.rest_until)
            copy = _copy_ratings(slot, due[slot])
            self._running = slot, FitProcess(slot.model, copy, self._settings.fit_timeout)

    def status(self) -> list[FitStatus]:
        self.tend()
        running = self._running and self._running[0]
        slots = sorted(
            (self._unstarted() | self.slots).items(),
            key=lambda pair: (pair[0][0] not in self._configured, str(pair[0])),
        )
        return [
            FitStatus(
                f"{model} on {', '.join(scope.events)}" if scope else str(model),
                slot.fitted.age if slot.fitted else None,
                slot is running,
                str(slot.error) if slot.error else None,
                model in self._configured,
            )
            for (model, scope), slot in slots
        ]

    def close(self) -> None:
        self.in_background = False
        self._cancel()

    def _cancel(self) -> None:
        if self._running:
            (slot, process), self._running = self._running, None
            process.cancel()
            slot.attempt = None

    def _drop(self, keys: Iterable[tuple[Model, Scope | None]]) -> None:
        for key in list(keys):
            slot = self.slots.pop(key)
            if self._running and self._running[0] is slot:
                self._cancel()

    def _is_due(self, slot: _Slot, ratings: Ratings) -> bool:
        then, now = slot.attempt, time.monotonic()
        if then is None:
            return True
        changes, waited = ratings.changes - then.changes, now - then.clock
        if ratings.forgotten > then.forgotten:
            return not self.in_background or now >= slot.rest_until
        enough = changes > 0 and changes >= self._settings.refit_share * then.size
        if not self.in_background:
            return enough or (changes > 0 and not slot.fitted)
        overdue = changes > 0 and waited >= self._settings.refit_interval
        retry = slot.error is not None and waited >= RETRY_SECONDS
        return now >= slot.rest_until and (enough or overdue or retry)

    def _fit_here(self, slot: _Slot, store: Store) -> None:
        report, before = partial(self.progress, f"Fitting {slot.model.name}"), slot.attempt
        report(0, None)
        try:
            fit = _copy_ratings(slot, store).fit(slot.model, self._settings.fit_timeout, report)
            self._record_outcome(slot, fit)
        except StreamrecError as error:
            self._record_outcome(slot, error)
        except BaseException:
            slot.attempt = before
            raise
        report(1, 1)

    def _record_outcome(self, slot: _Slot, outcome: Fit | StreamrecError | None) -> None:
        assert slot.attempt and outcome is not None
        took = time.monotonic() - slot.attempt.clock
        # Resting as long as the fit took leaves at least half of a core to the rest.
        slot.rest_until, slot.is_wanted = time.monotonic() + took, False
        if isinstance(outcome, StreamrecError):
            slot.error = outcome
            if slot.fitted or self.in_background:
                log.warning("%s%s", outcome, "; the last fit stays in use" if slot.fitted else "")
        else:
            slot.fitted, slot.error = Fitted(slot.model, outcome, slot.attempt), None
            log.info("fitted %s on %d ratings in %.1f s", slot.model, slot.attempt.size, took)


def _copy_ratings(slot: _Slot, store: Store) -> RatingsCopy:
    slot.attempt = RatingsState.of(store.ratings)
    return RatingsCopy.of(store.ratings, store.data)
