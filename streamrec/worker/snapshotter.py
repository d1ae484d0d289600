"""When to take a snapshot and trim, and doing so without holding up the fold."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from streamrec.errors import LogError
from streamrec.log import snapshots
from streamrec.log.protocol import Log
from streamrec.log.snapshots import trim
from streamrec.settings import Settings
from streamrec.worker.memory import release_free_memory
from streamrec.worker.replay import Replay

logger = logging.getLogger(__name__)

# A replay shorter than this is too quick for a snapshot to be worth writing early.
_LONG_REPLAY = 10_000


class Snapshotter:
    def __init__(self, log: Log, settings: Settings) -> None:
        self._log, self._settings = log, settings
        self._thread = ThreadPoolExecutor(1, "streamrec-snapshots")
        self._job: Future[None] | None = None
        self._due = time.monotonic() + settings.snapshot_interval
        self._attempted = self._attempted_events = 0
        self._replaced: set[str] = set()
        self.failure: str | None = None
        """Why the latest snapshot or trim failed, if it did."""

    def tend(self, fold: Replay, drained: bool) -> None:
        """Start a snapshot in the background, if one is due and none is being written."""
        if self._job and not self._job.done():
            return
        self._finish()
        if time.monotonic() >= self._due or (drained and self._replay_is_long(fold)):
            # Replicas need not all write one: whichever comes first does it for the others.
            job = self._prepare(fold, time.time() - self._settings.snapshot_interval / 2)
            self._job = self._thread.submit(job) if job else None

    def save_now(self, fold: Replay) -> None:
        self._finish()
        if job := self._prepare(fold):
            job()

    def save_if_it_pays(self, fold: Replay) -> None:
        """For a process that is about to end: save if the next would start much sooner for it."""
        events = fold.events - max(self._attempted_events, fold.loaded_events)
        superseded = min(events, fold.events - 2 * fold.engine.summary().ratings)
        wasteful = superseded > _LONG_REPLAY and self._unsaved(fold) > 10
        if wasteful or self._replay_is_long(fold) or fold.damaged.keys() - self._replaced:
            self.save_now(fold)

    def _unsaved(self, fold: Replay) -> int:
        saved = max(self._attempted, fold.origin.position.count if fold.origin else 0)
        return fold.position.count - saved

    def _replay_is_long(self, fold: Replay) -> bool:
        entries = self._unsaved(fold)
        return entries > _LONG_REPLAY and entries > fold.engine.summary().ratings / 10

    def _prepare(self, fold: Replay, unless_since: float = math.inf) -> Callable[[], None] | None:
        """The job that saves the fold as it is now, unless a snapshot is as new, and trims."""
        self._due = time.monotonic() + self._settings.snapshot_interval
        self._attempted, self._attempted_events = fold.position.count, fold.events
        self._replaced = set(fold.damaged)
        if fold.losses or not fold.position.identity:
            return None
        try:
            fit = [each for each in snapshots.kept(self._log) if each.name not in fold.damaged]
            saved, taken = (fit[0].position.count, fit[0].taken) if fit else (0, 0)
            wanted = fold.position.count > saved and taken < unless_since
            capture = fold.capture() if wanted else None
        except LogError as error:
            self._fail(error)
            return None
        return partial(self._store, capture, list(fold.damaged))

    def _store(self, capture: snapshots.Capture | None, unfit: list[str]) -> None:
        began = time.perf_counter()
        try:
            if capture and snapshots.save(self._log, capture, unfit):
                seconds = time.perf_counter() - began
                logger.info("wrote a snapshot at %s in %.2f s", capture.position.entry, seconds)
            if trimmed := trim(self._log, self._settings.retention):
                logger.info("trimmed %d entries", trimmed)
            self.failure = None
        except LogError as error:
            self._fail(error)
        release_free_memory()

    def _fail(self, error: LogError) -> None:
        self.failure = f"the latest snapshot could not be written: {error}"
        logger.warning(self.failure)

    def _finish(self) -> None:
        job, self._job = self._job, None
        if job:
            job.result()

    def close(self) -> None:
        self._thread.shutdown()
