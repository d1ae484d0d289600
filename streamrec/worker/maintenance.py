"""`compact` and `repair`, which `Client` calls. A worker does its part of the second itself."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from streamrec.errors import LogError
from streamrec.log import entries, frames, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log, of_partitions
from streamrec.log.records import Rules, heartbeats
from streamrec.settings import Settings
from streamrec.worker.replay import Progress, Replay
from streamrec.worker.restore import Restore

# How long a live reader gets to reach an entry that has just been appended.
_GRACE_SECONDS = 2.0
_ATTEMPTS = 5


@dataclass(slots=True)
class Compaction:
    ratings: int
    """How many the new snapshots hold."""
    trimmed: int
    """How many entries were removed."""
    warnings: list[str] = field(default_factory=list)
    """Why the store's files still hold what was removed, if they do."""

    @classmethod
    def total(cls, parts: Sequence["Compaction"]) -> "Compaction":
        return cls(
            sum(part.ratings for part in parts),
            sum(part.trimmed for part in parts),
            list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        )


@dataclass(slots=True)
class Repair:
    problems: list[str]
    """What was wrong. Empty if there was nothing to repair."""
    restored: int = 0
    """How many events were appended again."""
    missing: int = 0
    """How many entries are gone that no snapshot covers."""

    @classmethod
    def total(cls, parts: Sequence["Repair"]) -> "Repair":
        return cls(
            of_partitions([part.problems for part in parts]),
            sum(part.restored for part in parts),
            sum(part.missing for part in parts),
        )


def compact(log: Log, settings: Settings, progress: Progress | None = None) -> Compaction:
    """Replace every snapshot and trim the whole log, so that only the current state remains."""
    cutoff = log.append_boundary(entries.control(frames.ControlEntry(purpose="compact")))

    def behind() -> list[str]:
        return [name for name, needed in log.groups().items() if needed < cutoff]

    if not _wait_until(lambda: not behind(), min(_GRACE_SECONDS, settings.wait)):
        raise LogError(
            f"cannot compact: consumer group {', '.join(map(repr, behind()))} has not read and "
            "acknowledged the whole log; let it catch up, or remove it with XGROUP DESTROY"
        )
    replay = caught_up(log, settings, progress)
    if replay.losses:
        raise LogError(f"cannot compact: {replay.losses.describe()[0]}")
    _replace_snapshots(log, replay, cutoff)
    # A worker that is further behind recovers from the new snapshots.
    _wait_until(
        lambda: all(not b.position or b.position.entry >= cutoff for b in heartbeats(log)),
        min(_GRACE_SECONDS, settings.wait),
    )
    trimmed = log.trim(min([cutoff, *log.groups().values()]))
    log.scrub()
    warning = log.rewrite_files(settings.wait)
    return Compaction(replay.engine.summary().ratings, trimmed, [warning] if warning else [])


def repair(
    log: Log, settings: Settings, progress: Progress | None = None, restored: int = 0
) -> Repair:
    """Have every worker append what only it holds, and make the outcome the new snapshots.

    `restored` is how many events the caller has just appended of its own.
    """
    problems = [problem for beat in heartbeats(log) for problem in beat.problems]
    request = log.append([entries.control(frames.ControlEntry(purpose="repair"))])
    if not _wait_until(lambda: all(b.repaired >= request for b in heartbeats(log)), settings.wait):
        raise LogError(
            f"a worker has not finished its part of the repair within {settings.wait:g} s; "
            "see its log, and run `streamrec repair` again with a longer --wait"
        )
    restored += sum(beat.restored for beat in heartbeats(log))
    replay = caught_up(log, settings, progress)
    problems = list(dict.fromkeys(problems + replay.losses.describe()))
    if not problems and not restored and not replay.damaged:
        return Repair([])
    if replay.losses.rollbacks:
        restored += restore(log, replay, settings)
    # The entry that recorded the settings may be among those that are gone.
    end = log.append([log_settings.entry(log_settings.agreed(log, Rules()))])
    _replace_snapshots(log, replay, end)
    if not _wait_until(lambda: not any(beat.problems for beat in heartbeats(log)), settings.wait):
        raise LogError("a worker still has a problem; see `streamrec status`, and repair again")
    return Repair(problems + list(replay.damaged.values()), restored, replay.losses.missed)


def restore(log: Log, replay: Replay, settings: Settings | None = None) -> int:
    """Append again what the log has lost and `replay` holds. Say how many events that took."""
    attempt = Restore(log, replay, settings)
    attempt.run(everything=bool(replay.losses.missed))
    return attempt.events


def caught_up(log: Log, settings: Settings, progress: Progress | None) -> Replay:
    replay = Replay(log, settings, progress)
    replay.load()
    replay.catch_up()
    return replay.recovered() or replay


def _replace_snapshots(log: Log, replay: Replay, before: EntryId) -> None:
    """Store the same state twice, so that a damaged copy still has a fallback."""
    unusable = [*replay.damaged, *([replay.origin.name] if replay.origin else [])]
    for _ in range(_ATTEMPTS):
        replay.catch_up()
        if all(
            snapshots.save(log, replay.capture(), unusable, before) for _ in range(snapshots.KEPT)
        ):
            return
    raise LogError("other processes keep replacing the snapshots or trimming the log; try again")


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True
