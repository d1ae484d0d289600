"""Decides when each model is fitted and which fit answers. `Recommender` has one `Fits`."""

import logging
import time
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
from streamrec.plugin import Fit, Floats, Ints, Model, Profile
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
        if self.model.live:
            return profile
        seen = profile.items < self.moment.items
        user = profile.user if profile.user < self.moment.users else -1
        return Profile._make((user, *(readonly(column[seen]) for column in profile[1:])))

    def score(self, profile: Profile, items: Ints) -> Floats:
        """NaN for the items that the fit cannot score."""
        profile, size = self.shielded(profile), self.moment.items
        known = (items >= 0) & (items < size)
        scores, items = np.full(len(items), np.nan), readonly(items[known])
        if len(items):
            result = guarded(self.model, self.fit.score, profile, items)
            scores[known] = checked_values(self.model, result, len(items))
        return scores


@dataclass
class _Slot:
    fitted: Fitted | None = None
    attempt: RatingsState | None = None
    error: StreamrecError | None = None
    rest_until: float = 0.0
    is_wanted: bool = True
    """Whether a query has asked for it since its latest fit ended."""


class Fits:
    """Live models follow each version. Others are fitted on first use, and again when due."""

    def __init__(self, store: Store, settings: EngineSettings, progress: Progress | None) -> None:
        self._store, self._settings = store, settings
        self._progress = progress or (lambda description, done, total: None)
        self.in_background = False
        self._configured: list[Model] = []
        self._live: dict[Model, Fitted] = {}
        self._slots: dict[Model, _Slot] = {}
        self._running: tuple[Model, FitProcess] | None = None
        self._is_frozen = False
        after_fork(self)

    def _after_fork(self) -> None:
        """A fit under way is the parent's to collect, and to end."""
        if self._running:
            self._slots[self._running[0]].attempt, self._running = None, None

    def finished(self) -> dict[Model, _Slot]:
        return {model: replace(slot) for model, slot in self._slots.items()}

    def answer_only_from(self, finished: dict[Model, _Slot]) -> None:
        """Use another engine's fits of the same ratings, and make none."""
        self._slots, self._is_frozen = finished, True

    def configure(self, models: Iterable[Model]) -> None:
        """Name the models to keep fitted. Of any others, only the latest used are kept."""
        retired, self._live = self._configured, {}
        self._configured = [model for model in models if not model.live]
        for model in set(retired) - set(self._configured):
            self._drop(model)

    def get(self, model: Model) -> Fitted | None:
        """The fit that answers now; None while a first one is under way in the background."""
        if model.live:
            return self._get_live(model)
        slot = self._slots[model] = self._slots.pop(model, _Slot())
        for spare in [m for m in self._slots if m not in self._configured][:-MAX_UNCONFIGURED]:
            self._drop(spare)
        slot.is_wanted = True
        if self.in_background:
            self.tend()
        elif not self._is_frozen and self._is_due(slot):
            self._fit_here(model, slot)
        if slot.error and not slot.fitted:
            raise type(slot.error)(str(slot.error))
        return slot.fitted

    def so_far(self, models: Iterable[Model]) -> dict[Model, Fitted | None]:
        """The fits of those that are fitted or await their first fit. This starts none."""
        return {model: self._slots[model].fitted for model in models if model in self._slots}

    def start_configured(self) -> None:
        for model in self._configured:
            self._slots.setdefault(model, _Slot())
        self.tend()

    def tend(self) -> None:
        """Swap in a finished background fit, and start the one that has waited longest.

        Configured models come first: a fit that only a query has asked for makes way for them.
        """
        if not self.in_background or not self._slots:
            return
        if self._running and self._running[1].outcome is not None:
            (model, process), self._running = self._running, None
            self._record_outcome(model, self._slots[model], process.outcome)
        due = [model for model, slot in self._slots.items() if self._is_due(slot)]
        if configured := [model for model in due if model in self._configured]:
            due = configured
            if self._running and self._running[0] not in self._configured:
                self._cancel()
        else:  # one that failed is tried again only for a new query
            due = [m for m in due if self._slots[m].is_wanted or not self._slots[m].error]
        if due and not self._running and self._store.ratings.size:
            model = min(due, key=lambda each: self._slots[each].rest_until)
            copy = self._copy_ratings(self._slots[model])
            self._running = model, FitProcess(model, copy, self._settings.fit_timeout)

    def status(self) -> list[FitStatus]:
        self.tend()
        running = self._running and self._running[0]
        return [
            FitStatus(
                str(model),
                slot.fitted.age if slot.fitted else None,
                model == running,
                str(slot.error) if slot.error else None,
                model in self._configured,
            )
            for model, slot in (dict.fromkeys(self._configured, _Slot()) | self._slots).items()
        ]

    def close(self) -> None:
        self.in_background = False
        self._cancel()

    def _cancel(self) -> None:
        if self._running:
            (model, process), self._running = self._running, None
            process.cancel()
            self._slots[model].attempt = None

    def _drop(self, model: Model) -> None:
        if self._running and self._running[0] == model:
            self._cancel()
        self._slots.pop(model, None)

    def _get_live(self, model: Model) -> Fitted:
        fitted, ratings = self._live.get(model), self._store.ratings
        if fitted is None or fitted.moment.version != ratings.version:
            if len(self._live) > MAX_UNCONFIGURED:
                self._live.clear()
            fit = checked_fit(model, self._store.data)
            fitted = self._live[model] = Fitted(model, fit, RatingsState.of(ratings))
        return fitted

    def _is_due(self, slot: _Slot) -> bool:
        then, ratings, now = slot.attempt, self._store.ratings, time.monotonic()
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

    def _copy_ratings(self, slot: _Slot) -> RatingsCopy:
        slot.attempt = RatingsState.of(self._store.ratings)
        return RatingsCopy.of(self._store.ratings, self._store.data)

    def _fit_here(self, model: Model, slot: _Slot) -> None:
        report, before = partial(self._progress, f"Fitting {model.name}"), slot.attempt
        report(0, None)
        try:
            fit = self._copy_ratings(slot).fit(model, self._settings.fit_timeout, report)
            self._record_outcome(model, slot, fit)
        except StreamrecError as error:
            self._record_outcome(model, slot, error)
        except BaseException:
            slot.attempt = before
            raise
        report(1, 1)

    def _record_outcome(
        self, model: Model, slot: _Slot, outcome: Fit | StreamrecError | None
    ) -> None:
        assert slot.attempt and outcome is not None
        took = time.monotonic() - slot.attempt.clock
        # Resting as long as the fit took leaves at least half of a core to the rest.
        slot.rest_until, slot.is_wanted = time.monotonic() + took, False
        if isinstance(outcome, StreamrecError):
            slot.error = outcome
            if slot.fitted or self.in_background:
                log.warning("%s%s", outcome, "; the last fit stays in use" if slot.fitted else "")
        else:
            slot.fitted, slot.error = Fitted(model, outcome, slot.attempt), None
            log.info("fitted %s on %d ratings in %.1f s", model, slot.attempt.size, took)
