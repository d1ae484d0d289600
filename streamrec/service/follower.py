"""What the HTTP app needs of whoever follows the log: one worker, or the front of many shards."""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from streamrec.engine import Recommender
from streamrec.results import Summary
from streamrec.settings import PipelineSpec, Settings
from streamrec.stream.freshness import Staleness
from streamrec.stream.log import EntryId, Log
from streamrec.stream.worker import Worker


class Freshness(Protocol):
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
    def freshness(self) -> Freshness: ...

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
