"""The long-running loop that keeps an engine level with the log, through any outage."""

import logging
import secrets
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from streamrec.engine import Recommender, compile_kernels
from streamrec.errors import LogError
from streamrec.log import decode, partitions, records
from streamrec.log import settings as recorded
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log, NewerFormatError
from streamrec.log.records import Rules
from streamrec.log.rejected import Refusal
from streamrec.results import Summary
from streamrec.settings import PipelineSpec, Settings
from streamrec.worker import maintenance
from streamrec.worker.freshness import Freshness, Staleness
from streamrec.worker.memory import release_free_memory
from streamrec.worker.pacing import Pacer
from streamrec.worker.replay import Replay
from streamrec.worker.snapshotter import Snapshotter

logger = logging.getLogger(__name__)

_BLOCK_SECONDS = 0.1
# A turn costs much the same for one event as for ten, and queries wait meanwhile.
_GATHER_SECONDS = 0.008
_REPORT_SECONDS = 60.0
_IN_USE_SECONDS = 5.0
_BACKOFF_SECONDS = 0.05, 2.0


class Worker:
    """`run` takes a thread until `stop`. Meanwhile others query `engine`."""

    def __init__(self, log: Log, settings: Settings, address: tuple[str, int]) -> None:
        self._settings, self._address = settings, address
        self._fold = Replay(log, settings)
        self.engine.fit_in_background()  # a query may come while the snapshot still loads
        recorded.establish(log, Rules.of(settings))
        recorded.agreed(log, Rules.of(settings))
        self._snapshotter = Snapshotter(log, settings)
        self._stopping, self._changed = threading.Event(), threading.Event()
        self._swapping = threading.Lock()
        self._loaded = self._busy = False
        self._backoff = 0.0
        self._losses: list[str] = []
        self._refusals_logged = -1.0
        self._in_use_until = time.monotonic() + _IN_USE_SECONDS
        self._reported = time.monotonic(), 0
        # Requests from before this start were meant for other workers.
        self._repaired, self._restored = log.state().last, 0
        self.id = secrets.token_hex(8)
        self.log = log
        self.rejections = 0
        self.freshness = Freshness(log)
        self._pacer = Pacer(self.freshness.is_only_awaited)
        self.ready = threading.Event()
        """Set from the first catch-up on."""

    @property
    def engine(self) -> Recommender:
        return self._fold.engine

    @property
    def events(self) -> int:
        """How many were applied, the snapshot's too."""
        return self._fold.events

    @property
    def pipelines(self) -> Mapping[str, PipelineSpec]:
        return self._settings.pipelines

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def problems(self) -> list[str]:
        outage = self.freshness.outage
        return self._losses + ([f"the worker is behind: {outage}"] if outage else [])

    def warnings(self) -> list[str]:
        return [self._snapshotter.failure] if self._snapshotter.failure else []

    def set_pipelines(self, pipelines: Mapping[str, PipelineSpec]) -> None:
        with self._swapping:
            self.engine.set_pipelines(pipelines)
            self._settings = self._settings.model_copy(update={"pipelines": dict(pipelines)})

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        logger.info("following %s", self.log.name)
        for warning in self.log.warnings():
            logger.warning(warning)
        beating = threading.Thread(target=self._beat, name="streamrec-heartbeat")
        beating.start()
        try:
            compile_kernels()
            decode.compile_kernels()
            while not self._stopping.is_set():
                self._try_turn()
            self._leave()
        finally:
            self._stopping.set()
            self._changed.set()
            self.freshness.close()
            beating.join()
            self._snapshotter.close()
            self.engine.close()

    def _try_turn(self) -> None:
        try:
            self._turn()
        except LogError as error:
            if isinstance(error, NewerFormatError) and not self._loaded:
                raise
            if not self.freshness.outage:
                logger.warning("answering from memory, and falling behind: %s", error)
            self.freshness.outage = str(error)
            self._fold.reader.inspect_next()
            self._backoff = min(max(2 * self._backoff, _BACKOFF_SECONDS[0]), _BACKOFF_SECONDS[1])
            self._stopping.wait(self._backoff)

    def _turn(self) -> None:
        if time.monotonic() >= self._in_use_until:
            # `repartition` cannot see a worker that is cut off from the store. This ends one.
            recorded.agreed(self.log, Rules())
            self._reclaim()
            self._in_use_until = time.monotonic() + _IN_USE_SECONDS
        if not self._loaded:
            self._fold.load()
            self._adopt(self._fold)
        fold, before = self._fold, self._fold.position
        if self.freshness.take_doubt():
            fold.reader.inspect_next()
        paced = self.ready.is_set()
        wait = _BLOCK_SECONDS if paced and not self._busy else 0
        drained = fold.advance(wait, self._pacer if paced else None)
        if fresh := fold.recovered():
            logger.warning("the log had lost entries; recovered from a snapshot that covers them")
            self._adopt(fold := fresh)
        self._publish(drained)
        if fold.position.identity is None:
            # A Redis that is full refuses this, and reading goes on regardless.
            with suppress(LogError):
                recorded.establish(self.log, fold.rules)
                fold.reader.inspect_next()
                self._reclaim()
        if drained and fold.repair_request > self._repaired:
            self._repair(fold)
        self._snapshotter.tend(fold, drained)
        self._log_progress(fold)
        self._busy = fold.position != before or fold.engine.warm()
        if drained and fold.position != before:
            self._stopping.wait(_GATHER_SECONDS)

    def _reclaim(self) -> None:
        if self.log.partitions > 1 and not self.log.partition:
            with suppress(LogError):  # in a cluster the record may be on a node that is down
                partitions.reclaim(self._settings, self.log.partitions)

    def _adopt(self, fold: Replay) -> None:
        if fold.origin:
            logger.info("loaded the snapshot at %s", fold.origin.position.entry)
        fold.on_refusals = self._log_refusals
        fold.engine.fit_in_background()
        with self._swapping:
            old, self._fold, self._loaded = self._fold, fold, True
            if old is not fold:
                fold.engine.set_pipelines(self._settings.pipelines)
                old.engine.close()

    def _publish(self, drained: bool) -> None:
        fold = self._fold
        if (losses := fold.losses.describe()) != self._losses:
            for loss in losses:
                if loss not in self._losses:
                    logger.error(loss)
            self._losses = losses
            self._changed.set()
        if self.freshness.outage:
            logger.info("the log can be read again")
            self._backoff = 0.0
        if drained and not self.ready.is_set():
            held = fold.engine.summary()
            logger.info(
                "ready: %d ratings by %d users of %d items", held.ratings, held.users, held.items
            )
            self.ready.set()
            release_free_memory()
        self.freshness.publish(fold.position, fold.reader.state, drained, fold.losses.missed)

    def _repair(self, fold: Replay) -> None:
        if fold.losses:
            self._restored = maintenance.restore(self.log, fold)
            logger.warning("appended %d events again for a repair", self._restored)
        else:
            self._restored = 0
            self._snapshotter.save_now(fold)  # it may cover what another worker has missed
        self._repaired = fold.repair_request
        self._changed.set()

    def _log_progress(self, fold: Replay) -> None:
        since, events = self._reported
        if (seconds := time.monotonic() - since) >= _REPORT_SECONDS:
            self._reported = time.monotonic(), fold.events
            if fold.events > events:
                applied, lag = fold.events - events, self.freshness.current().lag
                logger.info("applied %d events in %.0f s; lag %d", applied, seconds, lag)

    def _log_refusals(self, refusals: list[Refusal]) -> None:
        self.rejections += len(refusals)
        # One line a second at most, so that a faulty producer cannot flood the log.
        if time.monotonic() >= self._refusals_logged + 1:
            self._refusals_logged = time.monotonic()
            entry, _, reason = refusals[0]
            more = f" (and {len(refusals) - 1} more)" if len(refusals) > 1 else ""
            logger.warning("rejected entry %s%s: %s; see `streamrec rejected`", entry, more, reason)

    def _leave(self) -> None:
        if self._fold.losses.withdrawals and self._fold.losses.healed_at is None:
            logger.error("stopping without a repair: what only this worker held is now lost")
        if self._loaded:
            self._snapshotter.save_now(self._fold)
        logger.info("stopped at %s", self._fold.position.entry)

    def _beat(self) -> None:
        while True:
            self._changed.clear()
            stopping = self._stopping.is_set()
            beat = records.Heartbeat(
                worker=self.id,
                host=self._address[0],
                port=self._address[1],
                position=self.freshness.position,
                problems=self._losses,
                repaired=self._repaired,
                restored=self._restored,
            )
            with suppress(LogError):  # the loop reports outages
                lifetime = 0 if stopping else records.LIFETIME
                self.log.announce(self.id, beat.model_dump_json().encode(), lifetime)
            if stopping:
                return
            self._changed.wait(records.INTERVAL)


class FreshnessView(Protocol):
    @property
    def outage(self) -> str | None:
        """Why the log cannot be read, while it cannot."""

    def current(self) -> Staleness:
        """What is known without asking anyone."""

    def wait(self, seconds: float) -> Staleness:
        """Wait until all that was appended before this call is applied, or the time is up."""


class Follower(Protocol):
    """`run` takes a thread until `stop`. The rest is as `Worker` has it, unless it says more."""

    id: str
    ready: threading.Event
    logs: Sequence[Log]
    """One for each partition."""

    @property
    def engine(self) -> Recommender: ...

    @property
    def freshness(self) -> FreshnessView: ...

    @property
    def events(self) -> int: ...

    @property
    def rejections(self) -> int: ...

    @property
    def pipelines(self) -> Mapping[str, PipelineSpec]: ...

    @property
    def stopping(self) -> bool: ...

    def loops(self) -> Collection[str]:
        """The ids in the heartbeats whose problems `problems` has already."""

    def has_applied(self, entries: Sequence[EntryId]) -> bool:
        """Whether each partition is known to have come as far as its entry. It never waits."""

    def summary(self) -> Summary:
        """The engine's, or the last known while the engine cannot answer."""

    def absences(self) -> list[str]:
        """Why each shard that cannot answer cannot."""

    def problems(self) -> list[str]: ...

    def warnings(self) -> list[str]: ...

    def set_pipelines(self, pipelines: Mapping[str, PipelineSpec]) -> None: ...

    def run(self) -> None: ...

    def stop(self) -> None: ...


class SoleWorker(Worker):
    """The `Follower` of a log that has one partition."""

    def __init__(self, log: Log, settings: Settings, address: tuple[str, int]) -> None:
        super().__init__(log, settings, address)
        self.logs: Sequence[Log] = [log]

    def loops(self) -> Collection[str]:
        return [self.id]

    def has_applied(self, entries: Sequence[EntryId]) -> bool:
        here = self.freshness.position
        return here is not None and here.entry >= entries[0]

    def summary(self) -> Summary:
        return self.engine.summary()

    def absences(self) -> list[str]:
        return []
