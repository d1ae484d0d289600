"""Snapshots in the log's own store: written in chunks, then switched in by one atomic change."""

import secrets
import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from streamrec.errors import LogError
from streamrec.events import Batch
from streamrec.stream import frames
from streamrec.stream.frames import DamageError, Manifest
from streamrec.stream.log import Change, EntryId, Log, Position
from streamrec.stream.records import Record, Scale, Stored

KEPT = 2


class Snapshot(Stored):
    name: str
    position: Position
    taken: float


class Shelf(Record):
    name = "snapshots"

    kept: list[Snapshot]


@dataclass(frozen=True, slots=True)
class Capture:
    """An engine's state, ready for another thread to compress and store."""

    position: Position
    scale: Scale
    payloads: list[bytes]

    @classmethod
    def of(cls, position: Position, scale: Scale, batches: Iterable[Batch]) -> "Capture":
        return cls(position, scale, [p for batch in batches for p in frames.serialize_batch(batch)])


def kept(log: Log) -> list[Snapshot]:
    """Newest first."""
    shelf = Shelf.read(log)
    return shelf.kept if shelf else []


def manifest(log: Log, snapshot: Snapshot) -> Manifest:
    header = frames.parse(_payload(log, snapshot, 0)).header
    if not isinstance(header, Manifest) or header.position != snapshot.position:
        raise DamageError("its manifest is not its own")
    return header


def batches(log: Log, snapshot: Snapshot, contents: Manifest) -> Iterator[Batch]:
    for index, checksum in enumerate(contents.checksums, start=1):
        payload = _payload(log, snapshot, index)
        batch = frames.parse(payload).batch
        if batch is None or zlib.crc32(payload) != checksum:
            raise DamageError(f"its chunk {index} is not its own")
        yield batch


def _payload(log: Log, snapshot: Snapshot, index: int) -> bytes:
    chunk = log.chunk(snapshot.name, index)
    if chunk is None:
        raise DamageError(f"its chunk {index} is missing")
    return frames.unseal(chunk, f"snapshot {snapshot.name}")


def save(
    log: Log, capture: Capture, unfit: Collection[str] = (), replacing: EntryId | None = None
) -> bool:
    """Store `capture` beside the newest other snapshot that is not `unfit`.

    With `replacing`, none from before that entry is kept. Return False if another process got
    there first, or the log no longer leads up to the capture.
    """
    new = Snapshot(name=secrets.token_hex(8), position=capture.position, taken=time.time())
    checksums = [zlib.crc32(payload) for payload in capture.payloads]
    contents = Manifest(position=capture.position, scale=capture.scale, checksums=checksums)

    def decide(shelf: Shelf | None) -> Change | None:
        others = [
            other
            for other in (shelf.kept if shelf else [])
            if other.name not in unfit
            and other.position.identity == new.position.identity
            and (replacing is None or other.position.entry >= replacing)
        ]
        if not replacing and any(other.position.count >= new.position.count for other in others):
            return None
        blobs = log.blobs()
        if blobs.get(new.name) != 1 + len(checksums) or not _continues(log, new.position):
            return None
        chosen = sorted([new, *others], key=lambda each: -each.position.count)[:KEPT]
        # This also clears what killed writers left. A live one notices by its blob's length.
        dropped = blobs.keys() - {snapshot.name for snapshot in chosen}
        return Shelf(kept=chosen).change(dropped_blobs=list(dropped))

    try:
        for payload in frames.serialize(contents), *capture.payloads:
            log.extend_blob(new.name, frames.seal(payload))
        return Shelf.update(log, decide) or new in kept(log)
    finally:
        # An error does not mean that the switch failed, so ask the store.
        with suppress(LogError):
            if new not in kept(log):
                log.drop_blob(new.name)


def _continues(log: Log, position: Position) -> bool:
    """Whether the log goes on from `position`, with nothing between lost."""
    page, state = log.inspect(position.entry, 1)
    return state.identity == position.identity and (
        page.anchored or state.removed == position.count or state.last_deleted >= position.entry
    )
