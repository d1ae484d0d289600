"""Events and markers as log entries. `decoding` reads them back."""

import base64
import binascii
from collections.abc import Iterator
from itertools import islice

from streamrec.events import Batch, Event, Kind
from streamrec.stream import frames
from streamrec.stream.log import EntryId, Fields, Log

# The only field of an entry that holds a frame. Its value is Base64, so that other programs
# can read the stream with a client that expects text.
PACKED = b"streamrec:packed"
EVENTS_PER_ENTRY = 10_000
_ENTRIES_PER_WRITE = 25


def plain(event: Event) -> Fields:
    """The entry that any producer would send for `event`."""
    given = {
        "type": "" if event.kind is Kind.RATE else event.kind.name.lower(),
        "user": event.user,
        "item": event.item,
        "rating": repr(event.rating) if event.kind is Kind.RATE else "",
        "strength": repr(event.rating) if event.kind is Kind.BEHAVIOR else "",
        "timestamp": repr(event.time) if event.dated else "",
    }
    return [text.encode() for field in given.items() if field[1] for text in field]


def packed(batch: Batch, restored_at: EntryId | None = None) -> Iterator[Fields]:
    for start in range(0, len(batch), EVENTS_PER_ENTRY):
        part = batch.take(slice(start, start + EVENTS_PER_ENTRY))
        yield from map(_wrap, frames.serialize_batch(part, restored_at))


def append_packed(log: Log, batch: Batch, restored_at: EntryId | None = None) -> None:
    waiting = packed(batch, restored_at)
    while some := list(islice(waiting, _ENTRIES_PER_WRITE)):
        log.append(some)


def control(header: frames.Configuration | frames.Marker) -> Fields:
    return _wrap(frames.serialize(header))


def _wrap(payload: bytes) -> Fields:
    return [PACKED, base64.b64encode(frames.seal(payload))]


def unwrap(entry: EntryId, fields: Fields) -> frames.Frame:
    try:
        frame = base64.b64decode(fields[1])
    except binascii.Error:
        raise frames.DamageError("it is not Base64") from None
    return frames.parse(frames.unseal(frame, f"entry {entry} of the log"))
