"""A `Client`'s own replays of the logs, for when no worker runs."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from streamrec.engine import Recommender
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.engine.shards.shard import LocalLink, Shard
from streamrec.errors import LogError
from streamrec.log import partitions
from streamrec.log import settings as recorded
from streamrec.log.protocol import Log, of_partitions, partition_of
from streamrec.log.records import Rules
from streamrec.settings import Settings
from streamrec.worker import maintenance
from streamrec.worker.replay import Progress, Replay
from streamrec.worker.snapshotter import Snapshotter


class Replayed(NamedTuple):
    """Each partition's replay, and the engine that answers for all."""

    replays: Sequence[Replay]
    engine: Recommender

    @property
    def is_empty(self) -> bool:
        return not any(replay.position.count or replay.events for replay in self.replays)

    @property
    def is_stale(self) -> bool:
        return any(replay.losses.missed for replay in self.replays)

    def problems(self) -> list[str]:
        return of_partitions([replay.losses.describe() for replay in self.replays])


class LocalReplays:
    """A `LocalReplay` of each partition, as the shards of one engine."""

    def __init__(self, logs: Sequence[Log], settings: Settings, progress: Progress | None) -> None:
        self.logs, self._settings = logs, settings
        self.each = [LocalReplay(log, settings, progress) for log in logs]
        self._lock = threading.Lock()
        self._latest: Replayed | None = None

    def current(self) -> Replayed:
        with self._lock:
            self._establish()
            replays = [own.current() for own in self.each]
            if not self._latest or list(self._latest.replays) != replays:
                self._latest = self._joined(replays)
            return self._latest

    def detached(self) -> Replayed:
        with self._lock:
            self._establish()
            self._latest = None
            return self._joined([own.detached() for own in self.each])

    def _establish(self) -> None:
        """Producers may have begun on a namespace that has yet to record its count."""
        if len(self.logs) > 1 and not self._latest and any(log.state().added for log in self.logs):
            with suppress(LogError):  # a reader may have no right to write
                partitions.establish(self.logs, self._settings, Rules.of(self._settings))

    def _joined(self, replays: Sequence[Replay]) -> Replayed:
        if len(replays) == 1:
            return Replayed(replays, replays[0].engine)
        links = [LocalLink(Shard(partial(getattr, replay, "engine"))) for replay in replays]
        home = partial(partition_of, partitions=len(replays))
        return Replayed(replays, ShardedRecommender(self._settings, links, home))

    def close(self) -> None:
        self._latest = None
        for own in self.each:
            own.close()


class LocalReplay:
    """Kept between queries, so that each reads only what is new. Threads may share it."""

    def __init__(self, log: Log, settings: Settings, progress: Progress | None) -> None:
        self._log, self._settings, self._progress = log, settings, progress
        # A shared Redis is trimmed by its workers alone, whose retention is the operator's.
        keep_all = {"retention": math.inf} if settings.redis_url else {}
        self._snapshotter = Snapshotter(log, settings.model_copy(update=keep_all))
        self._lock = threading.RLock()
        self._replay: Replay | None = None

    def current(self) -> Replay:
        """The replay of all that has been appended so far."""
        with self._lock:
            replay = self._replay
            if replay and replay.position.identity is None and not replay.losses:
                replay = None  # it began before the log had its first settings
            try:
                self._replay = replay = replay or self._load()
                replay.catch_up()
            except BaseException as error:
                if not isinstance(error, LogError):
                    self._replay = None  # it may have stopped in the middle of a batch
                raise
            self._replay = replay = replay.recovered() or replay
            self._snapshotter.save_if_it_pays(replay)
            return replay

    def detached(self) -> Replay:
        """As `current`, but no later query will advance it."""
        with self._lock:
            replay = self.current()
            if not replay.losses.rollbacks:
                self._replay = None
            return replay

    def restore(self) -> int:
        """Append again whatever the log has lost and this process still holds."""
        with self._lock:
            if self._replay is None or not (replay := self.current()).losses.rollbacks:
                return 0
            return maintenance.restore(self._log, replay, self._settings)

    def _load(self) -> Replay:
        if self._log.state().added:
            with suppress(LogError):  # a reader may have no right to write
                recorded.establish(self._log, Rules.of(self._settings))
        replay = Replay(self._log, self._settings, self._progress)
        replay.load()
        return replay

    def close(self) -> None:
        with self._lock:
            self._snapshotter.close()
            self._replay = None
