"""`compact` and `repair`, which `Client` calls. A worker does its part of one in `restore`."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamrec.catalog import CatalogEvent, Record
from streamrec.errors import LogError
from streamrec.events import Batch, Event
from streamrec.log import entries, frames, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.decode import decode
from streamrec.log.page import Entries
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Log, of_partitions
from streamrec.log.records import Rules, heartbeats
from streamrec.log.types import Entry
from streamrec.settings import Settings
from streamrec.worker.replay import Progress, Replay, rows_of

# How long a live reader gets to reach an entry that has just been appended.
_GRACE_SECONDS = 2.0
_ATTEMPTS = 5
# What is restored as of this entry yields to no other.
_LAST_POSSIBLE = EntryId(2**64 - 1, 2**64 - 1)


@dataclass(slots=True)
class Compaction:
    ratings: int
    """How many the new snapshots hold."""
    trimmed: int
    """How many entries were removed."""

    @classmethod
    def total(cls, parts: Sequence["Compaction"]) -> "Compaction":
        return cls(sum(part.ratings for part in parts), sum(part.trimmed for part in parts))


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
    cutoff = log.append([entries.control(frames.ControlEntry(purpose="compact"))])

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
    return Compaction(replay.engine.summary().ratings, trimmed)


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
    if replay.losses.rollbacks and not restored:
        restored = restore(log, replay)
    # The entry that recorded the settings may be among those that are gone.
    end = log.append([log_settings.entry(log_settings.agreed(log, Rules()))])
    _replace_snapshots(log, replay, end)
    if not _wait_until(lambda: not any(beat.problems for beat in heartbeats(log)), settings.wait):
        raise LogError("a worker still has a problem; see `streamrec status`, and repair again")
    return Repair(problems + list(replay.damaged.values()), restored, replay.losses.missed)


def restore(log: Log, replay: Replay) -> int:
    """Append all that `replay` holds, each event with its own time. Say how many there were."""
    held_at, lost_after = replay.position.entry, replay.losses.rolled_back_after
    if lost_after is not None:
        log_settings.configure(log, **replay.rules._asdict())
        _forget_again(log, replay, replay.recent.forgotten_after(lost_after))
    catalog = replay.recent.removals_after(lost_after or START) + replay.engine.dump_catalog()
    entries.append(log, entries.packed_catalog(catalog, held_at))
    restored = len(catalog)
    for batch in replay.engine.dump():
        entries.append(log, entries.packed(batch, held_at))
        restored += len(batch)
    replay.losses.recoverable_at = log.state().added
    return restored


def _forget_again(log: Log, replay: Replay, users: list[str]) -> None:
    """Repeat forgets that the log lost, together with what those users have sent since."""
    if not users:
        return
    forgets = Batch.of([Event.parse({"type": "forget", "user": user}, 0) for user in users])
    since = [batch.take(rows_of(batch, users)) for batch in replay.engine.dump()]
    held = {user: replay.engine.record(user, "user") for user in users}
    upserts = [_record(user, held) for user in users if held[user]]
    # In one write, so that another worker never holds the forgets without what follows them.
    end = log.append(
        [
            *entries.packed(Batch.join([forgets, *since]), replay.position.entry),
            *entries.packed_catalog(upserts, _LAST_POSSIBLE),
        ]
    )
    # The forgets also hit what these users sent just now, so that goes in once more.
    staying, records = set(users), dict(held)
    for step in decode(_between(log, replay.position.entry, end), replay.rules, log.place):
        if getattr(step.header, "restored_at", None):
            continue
        since += [step.batch.take(rows_of(step.batch, users))] if step.batch else []
        records |= {event.id: event.record for _, event in step.catalog if event.subject == "user"}
        records |= dict.fromkeys(step.forgotten)
        staying -= step.forgotten.keys()
    theirs = Batch.join(since)
    theirs = replace(theirs, dated=np.ones_like(theirs.dated))
    entries.append(log, entries.packed(theirs.take(rows_of(theirs, staying)), end))
    changed = [_record(user, records) for user in users if records[user] != held[user]]
    entries.append(log, entries.packed_catalog(changed, end))


def _record(user: str, records: Mapping[str, Record | None]) -> CatalogEvent:
    return CatalogEvent("upsert" if records[user] else "delete", "user", user, records[user])


def _between(log: Log, after: EntryId, end: EntryId) -> Entries:
    found: list[Entry] = []
    while after < end and (page := log.read(after, 100).entries):
        found += [entry for entry in page if EntryId.parse(entry[0]) < end]
        after = EntryId.parse(page[-1][0])
    return Entries.of(found)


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
