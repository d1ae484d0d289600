"""Decides when to take a snapshot and trim the log, and does both on a background thread.

The worker loop calls it on each turn, and a `Client` without a worker when it closes.
"""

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
from streamrec.worker import maintenance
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
        self._is_urgent = False
        self.failure: str | None = None
        """Why the latest snapshot or trim failed, if it did."""

    def save_if_due(self, replay: Replay, drained: bool) -> None:
        """Start a snapshot in the background, if one is due and none is being written."""
        if self._job and not self._job.done():
            return
        self._finish()
        if time.monotonic() >= self._due or (drained and self._replay_is_long(replay)):
            # Replicas need not all write one: whichever comes first does it for the others.
            lately = time.time() - self._settings.snapshot_interval / 2
            job = self._prepare(replay, math.inf if self._is_urgent else lately)
            self._is_urgent = False
            self._job = self._thread.submit(job) if job else None

    def save_soon(self) -> None:
        """After a restore, when the snapshots may be gone or of another log.

        A recent one is not enough either: the log has lost the keys of its lost entries, so a
        replay from there would count a retried write beside its restored copy.
        """
        self._due, self._attempted, self._is_urgent = 0.0, 0, True

    def compact(self) -> None:
        """In the background, after any snapshot that is being written."""

        def job() -> None:
            try:
                for warning in maintenance.compact(self._log, self._settings).warnings:
                    logger.warning(warning)
                logger.info("compacted the log again, since the store had undone that")
            except LogError as error:
                logger.error("the store has undone a compaction; run it again (%s)", error)

        self._job = self._thread.submit(job)

    def save_now(self, replay: Replay) -> None:
        self._finish()
        if job := self._prepare(replay):
            job()

    def save_if_it_pays(self, replay: Replay) -> None:
        """For a process that is about to end: save if the next would start much sooner for it."""
        events = replay.events - max(self._attempted_events, replay.loaded_events)
        superseded = min(events, replay.events - 2 * replay.engine.summary().ratings)
        wasteful = superseded > _LONG_REPLAY and self._unsaved(replay) > 10
        if wasteful or self._replay_is_long(replay) or replay.damaged.keys() - self._replaced:
            self.save_now(replay)

    def _unsaved(self, replay: Replay) -> int:
        saved = max(self._attempted, replay.origin.position.count if replay.origin else 0)
        return replay.position.count - saved

    def _replay_is_long(self, replay: Replay) -> bool:
        entries = self._unsaved(replay)
        return entries > _LONG_REPLAY and entries > replay.engine.summary().ratings / 10

    def _prepare(self, replay: Replay, unless_since: float = math.inf) -> Callable[[], None] | None:
        """The job that saves the replay as it is now, unless a snapshot is as new, and trims."""
        self._due = time.monotonic() + self._settings.snapshot_interval
        self._attempted, self._attempted_events = replay.position.count, replay.events
        self._replaced = set(replay.damaged)
        if replay.losses or not replay.position.identity:
            return None
        try:
            kept, blobs = snapshots.kept(self._log), self._log.blobs()
            unusable = [*replay.damaged, *(each.name for each in kept if not blobs.get(each.name))]
            ours = [each for each in kept if each.position.identity == replay.position.identity]
            usable = [each for each in ours if each.name not in unusable]
            saved, taken = (usable[0].position.count, usable[0].taken) if usable else (0, 0)
            wanted = replay.position.count > saved and taken < unless_since
            capture = replay.capture() if wanted else None
        except LogError as error:
            self._fail(error)
            return None
        return partial(self._store, capture, unusable)

    def _store(self, capture: snapshots.Capture | None, unusable: list[str]) -> None:
        began = time.perf_counter()
        try:
            if capture and snapshots.save(self._log, capture, unusable):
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
