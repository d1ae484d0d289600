"""The coordinator of a partitioned log: it holds no ratings, and adds up its shards' answers.

`server.run` starts it in place of a `SoleWorker`.
"""

import logging
import secrets
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from streamrec.engine import compile_kernels
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.errors import LogError
from streamrec.log import records
from streamrec.log import settings as log_settings
from streamrec.log.partitions import describe
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log, of_partitions, partition_of
from streamrec.log.records import Rules
from streamrec.results import Summary
from streamrec.settings import ExperimentSpec, PipelineSpec, Settings
from streamrec.worker.freshness import Staleness
from streamrec.worker.shard import StartShard
from streamrec.worker.supervisor import Supervisor

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
# The shards do the repairs, so none need wait for the front.
_EVERY_REPAIR = EntryId(2**64 - 1, 2**64 - 1)


class JointFreshness:
    """How far all shards have come. Their lags add."""

    def __init__(self, supervisors: Sequence[Supervisor], stopping: threading.Event) -> None:
        self._supervisors, self._stopping = supervisors, stopping

    @property
    def outage(self) -> str | None:
        return next(
            filter(None, (supervisor.report.outage for supervisor in self._supervisors)), None
        )

    def current(self) -> Staleness:
        joint = _joined([supervisor.report.staleness for supervisor in self._supervisors])
        return (
            Staleness(True, joint.lag) if any(each.absence for each in self._supervisors) else joint
        )

    def wait(self, seconds: float) -> Staleness:
        """It also waits for a lost shard to be back."""
        deadline = time.monotonic() + seconds
        while True:
            left = max(deadline - time.monotonic(), 0)
            if not any(supervisor.absence for supervisor in self._supervisors):
                with suppress(LogError):
                    waits = [supervisor.start("wait", left) for supervisor in self._supervisors]
                    return _joined([outcome() for outcome in waits])
            if not left or self._stopping.wait(min(left, _POLL_SECONDS)):
                return Staleness(True, self.current().lag)


class Front:
    """A `Follower`. `start_shard` starts each partition, and starts it again if it is lost."""

    def __init__(
        self,
        logs: Sequence[Log],
        settings: Settings,
        address: tuple[str, int],
        start_shard: StartShard,
    ) -> None:
        settings = settings.model_copy(update={"partitions": len(logs)})
        self._settings, self._address = settings, address
        self._stopping = threading.Event()
        self._supervisors = [
            Supervisor(n, _for_shards(settings), start_shard) for n in range(len(logs))
        ]
        self._summary = Summary(0, 0, 0, None, 0, int(settings.memory))
        self.engine = ShardedRecommender(
            settings, self._supervisors, partial(partition_of, partitions=len(logs))
        )
        for log in logs:
            log_settings.establish(log, Rules.of(settings))
            log_settings.agreed(log, Rules.of(settings))
        self.id, self.logs = secrets.token_hex(8), logs
        self.freshness = JointFreshness(self._supervisors, self._stopping)
        self.ready = threading.Event()
        self.unsaved: str | None = None
        self._patience = 0.0

    @property
    def events(self) -> int:
        return sum(supervisor.report.events for supervisor in self._supervisors)

    @property
    def rejections(self) -> int:
        return sum(supervisor.report.rejections for supervisor in self._supervisors)

    @property
    def pipelines(self) -> Mapping[str, PipelineSpec]:
        return self._settings.pipelines

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def loops(self) -> Collection[str]:
        return [supervisor.report.loop for supervisor in self._supervisors]

    def has_applied(self, entries: Sequence[EntryId]) -> bool:
        behind = [
            supervisor
            for supervisor, entry in zip(self._supervisors, entries, strict=True)
            if supervisor.absence or (here := supervisor.report.entry) is None or here < entry
        ]
        for supervisor in behind:
            if not supervisor.absence:
                supervisor.poll_soon()
        return not behind

    def summary(self) -> Summary:
        with suppress(LogError):
            self._summary = self.engine.summary()
        return self._summary

    def absences(self) -> list[str]:
        return list(filter(None, (supervisor.absence for supervisor in self._supervisors)))

    def problems(self) -> list[str]:
        return of_partitions([supervisor.report.problems for supervisor in self._supervisors])

    def warnings(self) -> list[str]:
        return of_partitions([supervisor.report.warnings for supervisor in self._supervisors])

    def set_pipelines(
        self,
        pipelines: Mapping[str, PipelineSpec],
        experiments: Mapping[str, ExperimentSpec] | None = None,
    ) -> None:
        self.engine.set_pipelines(pipelines, experiments)
        self._settings = self._settings.model_copy(update={"pipelines": dict(pipelines)})
        for supervisor in self._supervisors:
            supervisor.settings = _for_shards(self._settings)

    def stop(self, patience: float = 0) -> None:
        self._patience = max(self._patience, patience)
        self._stopping.set()

    def run(self) -> None:
        with ThreadPoolExecutor(len(self._supervisors) + 1, "streamrec-supervisors") as threads:
            jobs = [threads.submit(supervisor.run) for supervisor in self._supervisors]
            jobs.append(threads.submit(self._send_heartbeats))
            try:
                compile_kernels()
                while not any(job.done() for job in jobs) and not self._stopping.is_set():
                    if not self.ready.is_set() and not self.absences():
                        self._get_ready()
                    self._stopping.wait(_POLL_SECONDS)
            finally:
                self._stopping.set()
                for supervisor in self._supervisors:
                    supervisor.stop(self._patience)
        unsaved = [[each.unsaved] if each.unsaved else [] for each in self._supervisors]
        self.unsaved = "; ".join(of_partitions(unsaved)) or None
        self.engine.close()
        for job in jobs:
            job.result()

    def _get_ready(self) -> None:
        with suppress(LogError):  # the supervisors report a lost shard
            held = self._summary = self.engine.summary()
            logger.info("ready: %d ratings in %s", held.ratings, describe(len(self._supervisors)))
            self.ready.set()

    def _send_heartbeats(self) -> None:
        host, port = self._address
        beat = records.Heartbeat(
            worker=self.id, host=host, port=port, position=None, problems=[], repaired=_EVERY_REPAIR
        )
        while True:
            stopping = self._stopping.is_set()
            with suppress(LogError):  # the shards report outages
                lifetime = 0 if stopping else records.HEARTBEAT_LIFETIME
                self.logs[0].announce(self.id, beat.model_dump_json().encode(), lifetime)
            if stopping:
                return
            self._stopping.wait(records.HEARTBEAT_INTERVAL)


def _for_shards(settings: Settings) -> Settings:
    """The keys to HTTP need not leave this process, and only the front assigns variants."""
    return settings.model_copy(update={"api_key": None, "read_key": None, "experiments": {}})


def _joined(parts: Sequence[Staleness]) -> Staleness:
    return Staleness(any(part.stale for part in parts), sum(part.lag for part in parts))
