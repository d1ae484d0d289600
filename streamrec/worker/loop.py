"""The long-running loop that keeps an engine up to date with the log, through any outage.

`server.run` runs one for an unpartitioned log, and `shard` one for each partition. `Follower` is
the protocol through which the server uses a worker.
"""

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
from streamrec.log import settings as log_settings
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log, NewerFormatError
from streamrec.log.reader import OUT_OF_ORDER
from streamrec.log.records import Rules
from streamrec.log.rejected import Refusal
from streamrec.log.time_limit import time_limit
from streamrec.results import Summary
from streamrec.settings import ExperimentSpec, PipelineSpec, Settings
from streamrec.worker import self_repair
from streamrec.worker.freshness import Freshness, Staleness
from streamrec.worker.memory import release_free_memory
from streamrec.worker.pacing import Pacer
from streamrec.worker.replay import Replay
from streamrec.worker.restore import Restore
from streamrec.worker.snapshotter import Snapshotter

logger = logging.getLogger(__name__)

_BLOCK_SECONDS = 0.1
# A turn costs much the same for one event as for ten, and queries wait meanwhile.
_GATHER_SECONDS = 0.008
_REPORT_SECONDS = 60.0
_IN_USE_SECONDS = 5.0
# With less time than this left to stop in, it restores the log without waiting for its turn.
_LAST_TURN_SECONDS = 10.0
_BACKOFF_SECONDS = 0.05, 2.0


class FreshnessView(Protocol):
    @property
    def outage(self) -> str | None:
        """Why the log cannot be read, while it cannot."""

    def current(self) -> Staleness:
        """What is known without asking anyone."""

    def wait(self, seconds: float) -> Staleness:
        """Wait until all that was appended before this call is applied, or the time is up."""


class Follower(Protocol):
    """What the server needs of a worker: a `SoleWorker`, or the `Front` of several shards.

    `run` blocks its thread until `stop`. Members without a docstring are as in `Worker`.
    """

    id: str
    ready: threading.Event
    logs: Sequence[Log]
    """One for each partition."""

    unsaved: str | None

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

    def set_pipelines(
        self,
        pipelines: Mapping[str, PipelineSpec],
        experiments: Mapping[str, ExperimentSpec] | None = None,
    ) -> None: ...

    def run(self) -> None: ...

    def stop(self, patience: float = 0) -> None: ...


class Worker:
    """Follows one log. `run` blocks its thread until `stop`, while others query `engine`."""

    def __init__(self, log: Log, settings: Settings, address: tuple[str, int]) -> None:
        self._settings, self._address = settings, address
        self._replay = Replay(log, settings)
        self.engine.fit_in_background()  # a query may come while the snapshot still loads
        log_settings.establish(log, Rules.of(settings))
        log_settings.agreed(log, Rules.of(settings))
        self._snapshotter = Snapshotter(log, settings)
        self._stopping, self._changed = threading.Event(), threading.Event()
        self._announced = threading.Event()
        self._has_ended = self._store_is_risky = False
        self._swapping = threading.Lock()
        self._loaded = self._busy = False
        self._backoff = 0.0
        self._losses: list[str] = []
        self._write_failure: str | None = None
        self._stop_by = 0.0
        self._refusals_logged = -1.0
        self._in_use_until = time.monotonic() + _IN_USE_SECONDS
        self._reported = time.monotonic(), 0
        # Requests from before this start were meant for other workers.
        self._repaired, self._restored = log.state().last, 0
        self.id = secrets.token_hex(8)
        self.log = log
        self.rejections = 0
        self.freshness = Freshness(log)
        self._pacer = Pacer(self.freshness.all_queries_wait)
        self._self_repair = self_repair.SelfRepair(log, settings, self.id, self._pacer)
        self.ready = threading.Event()
        """Set from the first catch-up on."""
        self.unsaved: str | None = None
        """Once `run` has ended: what the store lacks, or may lack, of what the worker held."""

    @property
    def engine(self) -> Recommender:
        return self._replay.engine

    @property
    def events(self) -> int:
        """How many were applied, the snapshot's too."""
        return self._replay.events

    @property
    def pipelines(self) -> Mapping[str, PipelineSpec]:
        return self._settings.pipelines

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def problems(self) -> list[str]:
        if outage := self.freshness.outage:
            return [*self._losses, f"the worker is behind: {outage}"]
        failure = self._write_failure
        return self._losses + ([f"the store takes no writes: {failure}"] if failure else [])

    def warnings(self) -> list[str]:
        return [self._snapshotter.failure] if self._snapshotter.failure else []

    def set_pipelines(
        self,
        pipelines: Mapping[str, PipelineSpec],
        experiments: Mapping[str, ExperimentSpec] | None = None,
    ) -> None:
        with self._swapping:
            self.engine.set_pipelines(pipelines, experiments)
            new = {"pipelines": dict(pipelines), "experiments": self.engine.experiments}
            self._settings = self._settings.model_copy(update=new)

    def stop(self, patience: float = 0) -> None:
        """For so many seconds, or `wait` if less, it waits for a store that may need its events."""
        self._stop_by = max(self._stop_by, time.monotonic() + min(patience, self._settings.wait))
        self._stopping.set()

    def run(self) -> None:
        logger.info("following %s", self.log.name)
        for warning in self.log.warnings():
            logger.warning(warning)
            self._store_is_risky = True
        heartbeat_thread = threading.Thread(
            target=self._send_heartbeats, name="streamrec-heartbeat"
        )
        heartbeat_thread.start()
        try:
            compile_kernels()
            decode.compile_kernels()
            self._announced.wait(records.HEARTBEAT_LIFETIME)  # clients find a worker by it
            while not self._stopping.is_set():
                self._try_turn()
            self._shut_down()
        finally:
            self._stopping.set()
            self._has_ended = True
            self._changed.set()
            self.freshness.close()
            heartbeat_thread.join()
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
            self._replay.reader.inspect_next()
            self._backoff = min(max(2 * self._backoff, _BACKOFF_SECONDS[0]), _BACKOFF_SECONDS[1])
            self._stopping.wait(self._backoff)

    def _turn(self) -> None:
        """One pass of the loop: apply new entries, publish the position, and snapshot if due."""
        if time.monotonic() >= self._in_use_until:
            # `repartition` cannot see a worker that is cut off from the store. This ends one.
            log_settings.agreed(self.log, Rules())
            self._reclaim()
            self._in_use_until = time.monotonic() + _IN_USE_SECONDS
        if not self._loaded:
            self._replay.load()
            self._adopt(self._replay)
        replay, before = self._replay, self._replay.position
        if self.freshness.take_mismatch():
            replay.reader.inspect_next()
        paced = self.ready.is_set()
        wait = _BLOCK_SECONDS if paced and not self._busy else 0
        drained = replay.advance(wait, self._pacer if paced else None)
        if fresh := replay.recovered():
            logger.warning("the log had lost entries; recovered from a snapshot that covers them")
            self._adopt(replay := fresh)
        self._publish(drained)
        if replay.position.identity is None:
            # A Redis that is full refuses this, and reading goes on regardless.
            with suppress(LogError):
                replay.establish()
                replay.reader.inspect_next()
                self._reclaim()
        self._tend_log(replay, drained)
        self._snapshotter.save_if_due(replay, drained)
        self._log_progress(replay)
        self._busy = replay.position != before or replay.engine.warm()
        if drained and replay.position != before:
            self._stopping.wait(_GATHER_SECONDS)

    def _tend_log(self, replay: Replay, drained: bool) -> None:
        if drained and replay.repair_request > self._repaired:
            self._repair(replay)
        elif self._self_repair.run_if_due(replay):
            self._snapshotter.save_soon()
            self._publish(drained)
        if self._self_repair.take_compaction():
            self._snapshotter.compact()

    def _reclaim(self) -> None:
        if self.log.partitions > 1 and not self.log.partition:
            with suppress(LogError):  # in a cluster the record may be on a node that is down
                partitions.reclaim(self._settings, self.log.partitions)

    def _adopt(self, replay: Replay) -> None:
        if replay.origin:
            logger.info("loaded the snapshot at %s", replay.origin.position.entry)
        replay.on_refusals = self._log_refusals
        replay.engine.fit_in_background()
        with self._swapping:
            old, self._replay, self._loaded = self._replay, replay, True
            if old is not replay:
                replay.engine.set_pipelines(self._settings.pipelines, self._settings.experiments)
                old.engine.close()

    def _publish(self, drained: bool) -> None:
        replay = self._replay
        failure = self._self_repair.failure if self_repair.is_needed(replay) else None
        if (losses := replay.losses.describe() + ([failure] if failure else [])) != self._losses:
            for loss in losses:
                if loss not in self._losses:
                    logger.error(loss)
            self._losses = losses
            self._changed.set()
        if self.freshness.outage:
            logger.info("the log can be read again")
            self._backoff, self._write_failure = 0.0, None
            self._changed.set()
        self.freshness.publish(replay.position, replay.reader.state, drained, replay.losses.missed)
        if drained and not self.ready.is_set():
            held = replay.engine.summary()
            logger.info(
                "ready: %d ratings by %d users of %d items", held.ratings, held.users, held.items
            )
            self.ready.set()
            release_free_memory()

    def _repair(self, replay: Replay) -> None:
        request = replay.repair_request
        if replay.losses:
            restore = Restore(self.log, replay, self._settings, self._pacer)
            restore.run(everything=bool(replay.losses.missed))
            self._self_repair.note(restore)
            self._snapshotter.save_soon()
            self._restored = restore.events
            logger.warning("appended %d events again for a repair", self._restored)
        else:
            self._restored = 0
            self._snapshotter.save_now(replay)  # it may cover what another worker has missed
        self._publish(drained=True)
        self._repaired = request
        self._changed.set()

    def _log_progress(self, replay: Replay) -> None:
        since, events = self._reported
        if (seconds := time.monotonic() - since) >= _REPORT_SECONDS:
            self._reported = time.monotonic(), replay.events
            if replay.events > events:
                applied, lag = replay.events - events, self.freshness.current().lag
                logger.info("applied %d events in %.0f s; lag %d", applied, seconds, lag)

    def _log_refusals(self, refusals: list[Refusal]) -> None:
        self.rejections += len(refusals)
        # One line a second at most, so that a faulty producer cannot flood the log.
        if time.monotonic() >= self._refusals_logged + 1:
            self._refusals_logged = time.monotonic()
            entry, _, reason = refusals[0]
            more = f" (and {len(refusals) - 1} more)" if len(refusals) > 1 else ""
            logger.warning("rejected entry %s%s: %s; see `streamrec rejected`", entry, more, reason)

    def _shut_down(self) -> None:
        if self.ready.is_set():
            while (unsaved := self._hand_over(self._replay)) and time.monotonic() < self._stop_by:
                time.sleep(_BLOCK_SECONDS)
            if unsaved:
                logger.error(unsaved)
            self.unsaved = unsaved
        if self._self_repair.take_compaction(at_once=True):
            self._snapshotter.compact()
        if self._loaded and not self.unsaved:
            self._snapshotter.save_now(self._replay)
        logger.info("stopped at %s", self._replay.position.entry)

    def _hand_over(self, replay: Replay) -> str | None:
        """Make sure that the store has all that is held here, or else say what it lacks."""
        cause = OUT_OF_ORDER
        try:
            replay.reader.inspect_next()
            with time_limit(self._stop_by - time.monotonic()):
                replay.reader.peek(1, 0)
            while self_repair.is_needed(replay):
                replay.catch_up()
                take_turns = time.monotonic() < self._stop_by - _LAST_TURN_SECONDS
                if not self._self_repair.run(replay, take_turns):
                    if replay.losses.needs_a_person:
                        break
                    self._publish(drained=True)
                    time.sleep(_GATHER_SECONDS)
        except LogError as error:
            cause = str(error)
            if not replay.losses.rollbacks and replay.events and self._store_is_risky:
                return (
                    f"stopped with {replay.engine.summary().ratings:,} ratings, which a store "
                    f"that is set up to lose events may no longer have: {cause}"
                )
        if not replay.losses.rollbacks:
            return None
        return (
            f"{'; '.join(replay.losses.rollbacks)}; of its {replay.engine.summary().ratings:,} "
            f"ratings, the worker could not put back those that were lost: {cause}"
        )

    def _send_heartbeats(self) -> None:
        while True:
            self._changed.clear()
            stopping = self._has_ended
            beat = records.Heartbeat(
                worker=self.id,
                host=self._address[0],
                port=self._address[1],
                position=self.freshness.position,
                problems=self._losses,
                repaired=self._repaired,
                restored=self._restored,
            )
            try:
                lifetime = 0 if stopping else records.HEARTBEAT_LIFETIME
                self.log.announce(self.id, beat.model_dump_json().encode(), lifetime)
                self._write_failure = None
            except LogError as error:
                self._write_failure = str(error)
            self._announced.set()
            if stopping:
                return
            self._changed.wait(records.HEARTBEAT_INTERVAL)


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
