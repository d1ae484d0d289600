"""The state of a log and of the worker or client that replays it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields

from streamrec.log import clock, partitions
from streamrec.log.protocol import Log
from streamrec.log.records import Heartbeat, heartbeats
from streamrec.results import Summary
from streamrec.settings import Settings


@dataclass(slots=True, kw_only=True)
class Status(Summary):
    store: str
    """Where the log is. It never holds a password."""
    worker: str | None = None
    """The address of the worker that answered; None if this process read the log itself."""
    stale: bool = False
    lag: int = 0
    """How many entries of the log are not applied yet."""
    rejected: int = 0
    """How many events were set aside, and not sent again or cleared since."""
    entries: int | None = None
    """How many entries the log holds now; None if it cannot be reached."""
    snapshot_age: float | None = None
    """Seconds since the newest snapshot was taken; of several partitions', the oldest."""
    problems: list[str] = field(default_factory=list)
    """What needs an operator now, because events are missing, at risk or not being read."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, summary: Summary, logs: Sequence[Log]) -> "Status":
        held = {f.name: getattr(summary, f.name) for f in fields(Summary)}
        return cls(**held, store=partitions.name_of(logs))

    def add_store(
        self, logs: Sequence[Log], settings: Settings, own_workers: Collection[str] = ()
    ) -> None:
        """Fill in what the store knows, the problems of other workers included."""
        for log in logs:
            self._add_partition(log, own_workers)
        self.problems += partitions.unread_streams(settings)
        states = [log.state() for log in logs]
        self.problems += dict.fromkeys(each for state in states for each in clock.problems(state))
        self.entries = sum(state.length for state in states)

    def _add_partition(self, log: Log, own_workers: Collection[str]) -> None:
        from streamrec.log import (
            rejected,  # a worker's client needs no numpy
            snapshots,  # a worker's client needs no numpy
        )

        self.rejected += rejected.count(log)
        for newest in snapshots.kept(log)[:1]:
            self.snapshot_age = max(time.time() - newest.taken, self.snapshot_age or 0)
        self.warnings += [warning for warning in log.warnings() if warning not in self.warnings]
        self.problems += [problem for problem in log.problems() if problem not in self.problems]
        self.problems += [
            f"{_name(beat, log)}: {problem}"
            for beat in heartbeats(log)
            for problem in beat.problems
            if beat.worker not in own_workers and problem not in self.problems
        ]


def _name(beat: Heartbeat, log: Log) -> str:
    where = f"at {beat.host}:{beat.port}" if beat.port else f"of partition {log.partition}"
    return f"worker {beat.worker} {where}"
