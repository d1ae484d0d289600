"""Saves and loads snapshots, and trims the entries that they cover.

A snapshot is written to the log's own store in chunks, and then listed by one atomic change.
`worker.snapshotter` decides when to take one, and `worker.replay` loads it.
"""

import secrets
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from streamrec.catalog import CatalogEvent
from streamrec.errors import LogError
from streamrec.events import Batch
from streamrec.log import clock, frames
from streamrec.log.frames import DamageError, Manifest
from streamrec.log.position import EntryId, Position
from streamrec.log.protocol import Change, Log
from streamrec.log.records import Record, Rules, Stored, heartbeats

KEPT = 2


class Snapshot(Stored):
    name: str
    position: Position
    taken: float


class SnapshotIndex(Record):
    name = "snapshots"

    kept: list[Snapshot]


@dataclass(frozen=True, slots=True)
class Capture:
    """An engine's state, ready for another thread to compress and store."""

    position: Position
    rules: Rules
    ratings: Iterable[Batch]
    catalog: Sequence[CatalogEvent]
    keys: bytes = b""
    """Of `RecentKeys`."""
    versions: frames.Versions | None = None


def kept(log: Log) -> list[Snapshot]:
    """Newest first."""
    index = SnapshotIndex.read(log)
    return index.kept if index else []


def manifest(log: Log, snapshot: Snapshot) -> Manifest:
    header = frames.parse(_payload(log, snapshot, 0)).header
    if not isinstance(header, Manifest) or header.position != snapshot.position:
        raise DamageError("its manifest is not its own")
    return header


def chunks(log: Log, snapshot: Snapshot, contents: Manifest) -> Iterator[frames.Frame]:
    for index, checksum in enumerate(contents.checksums, start=1):
        payload = _payload(log, snapshot, index)
        frame = frames.parse(payload)
        if not (frame.batch or frame.catalog) or zlib.crc32(payload) != checksum:
            raise DamageError(f"its chunk {index} is not its own")
        yield frame


def _payload(log: Log, snapshot: Snapshot, index: int) -> bytes:
    chunk = log.chunk(snapshot.name, index)
    if chunk is None:
        raise DamageError(f"its chunk {index} is missing")
    return frames.unseal(chunk, f"snapshot {snapshot.name}")


def save(
    log: Log, capture: Capture, unusable: Collection[str] = (), replacing: EntryId | None = None
) -> bool:
    """Store `capture` beside the newest other snapshot that is not `unusable`.

    With `replacing`, none from before that entry is kept. Return False if another process got
    there first, or the log no longer leads up to the capture.
    """
    new = Snapshot(name=secrets.token_hex(8), position=capture.position, taken=time.time())
    stored = sealed(capture)

    def decide(index: SnapshotIndex | None) -> Change | None:
        others = [
            other
            for other in (index.kept if index else [])
            if other.name not in unusable
            and other.position.identity == new.position.identity
            and (replacing is None or other.position.entry >= replacing)
        ]
        if not replacing and any(other.position.count >= new.position.count for other in others):
            return None
        blobs = log.blobs()
        if blobs.get(new.name) != len(stored) or not _continues(log, new.position):
            return None
        chosen = sorted([new, *others], key=lambda each: -each.position.count)[:KEPT]
        # This also clears what killed writers left. A live one notices by its blob's length.
        dropped = blobs.keys() - {snapshot.name for snapshot in chosen}
        return SnapshotIndex(kept=chosen).change(dropped_blobs=list(dropped))

    try:
        for chunk in stored:
            log.extend_blob(new.name, chunk)
        return SnapshotIndex.update(log, decide) or new in kept(log)
    finally:
        # An error does not mean that the switch failed, so ask the store.
        with suppress(LogError):
            if new not in kept(log):
                log.drop_blob(new.name)


def sealed(capture: Capture) -> list[bytes]:
    """All chunks. The manifest goes first and is known last, so they wait for it, compressed."""
    ratings = chain.from_iterable(map(frames.serialize_batch, capture.ratings))
    checksums, later = [], []
    for payload in chain(ratings, frames.serialize_catalog(capture.catalog)):
        checksums.append(zlib.crc32(payload))
        later.append(frames.seal(payload, frames.VERSION))
    contents = Manifest(
        position=capture.position,
        checksums=checksums,
        keys=capture.keys,
        versions=capture.versions,
        **capture.rules._asdict(),
    )
    return [frames.seal(frames.serialize(contents), frames.VERSION), *later]


def _continues(log: Log, position: Position) -> bool:
    """Whether the log goes on from `position`, with nothing between lost."""
    page, state = log.inspect(position.entry, 1)
    return state.identity == position.identity and (
        page.anchored or state.removed == position.count or state.last_deleted >= position.entry
    )


def trim(log: Log, retention: float) -> int:
    """Trim what every snapshot covers, every reader has read, and is `retention` seconds old."""
    saved, state = kept(log), log.state()
    # Until there is a second snapshot, the fallback for a damaged one is the whole log.
    if len(saved) < KEPT or any(each.position.identity != state.identity for each in saved):
        return 0
    # A position's own entry stays, since its absence is what shows a lost tail.
    positions = [each.position for each in saved] + [beat.position for beat in heartbeats(log)]
    aged = EntryId(int(max(time.time() - retention, 0) * 1000), 0)
    if clock.is_stuck(state):
        aged = state.last  # no entry would ever seem old, and the log would grow without end
    return log.trim(min(aged, *(p.entry for p in positions if p), *log.groups().values()))
