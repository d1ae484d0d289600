"""Encodes events as log entries, for `append` and repairs. `decode` reads them back.

A plain entry is one event as text fields, as any producer sends it. A packed entry is a binary
frame of many events: see `frames`.
"""

import base64
import binascii
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import cast

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog import CATALOG_TYPES, CatalogEvent
from streamrec.errors import EventError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.log import frames
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log
from streamrec.log.records import Rules
from streamrec.log.types import Fields
from streamrec.threads import map_ahead

AnyEvent = Event | CatalogEvent

# The only field of an entry that holds a frame. Its value is Base64, so that other programs
# can read the stream with a client that expects text.
PACKED = b"streamrec:packed"
EVENTS_PER_ENTRY = 50_000
_ENTRIES_PER_WRITE = 25
_WORTH_PACKING = 16


def checked(given: Mapping[str, object], arrival: float, rules: Rules, now: float = 0) -> AnyEvent:
    """The event of any type that a producer's fields mean, if `rules` accept it then or `now`."""
    if str(given.get("type")) in CATALOG_TYPES:
        return CatalogEvent.parse(given)
    event = Event.parse(given, arrival, rules.behaviors)
    if fault := event.fault(rules.scale, max(arrival, now)):
        raise EventError(fault)
    return event


def as_mapping(given: Fields) -> dict[str, str]:
    """Bytes that are not UTF-8 go on to fail the rule of the field that they are in."""
    texts = map(as_text, given)
    return dict(zip(texts, texts, strict=False))


def as_fields(given: Mapping[str, str]) -> Fields:
    return [text.encode(errors="surrogateescape") for field in given.items() for text in field]


def as_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def encode(events: Iterable[AnyEvent]) -> Iterator[Fields]:
    """Entries that hold `events` in order, each dated so that a retry cannot beat a later one."""
    for kind, run in groupby(events, type):
        if kind is CatalogEvent:
            yield from packed_catalog(cast(list[CatalogEvent], list(run)))
            continue
        dated = [cast(Event, event)._replace(dated=True) for event in run]
        yield from packed(Batch.of(dated)) if len(dated) >= _WORTH_PACKING else map(plain, dated)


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
    """Entries that hold `batch`, with each user's events in their order."""

    def pack(rows: NDArray[np.int64]) -> list[Fields]:
        return list(map(_wrap, frames.serialize_batch(batch.take(rows), restored_at)))

    order = _by_user(batch.users) if len(batch) > EVENTS_PER_ENTRY else np.arange(len(batch))
    parts = np.split(order, range(EVENTS_PER_ENTRY, len(order), EVENTS_PER_ENTRY))
    return chain.from_iterable(map_ahead(pack, parts))


def _by_user(users: Ids) -> NDArray[np.int64]:
    """The rows, a user at a time. Each entry lists its ids, which is most of its cost.

    No event concerns another user's ratings, so the replay comes out the same.
    """
    who = Ids.of(users.names).codes.take(users.codes)  # a name may have several codes
    keys = (who.astype(np.int64) << 32) | np.arange(len(who))
    keys.sort()
    return keys & 0xFFFFFFFF


def packed_catalog(
    events: Sequence[CatalogEvent], restored_at: EntryId | None = None
) -> list[Fields]:
    """Even one event is packed, since a reader of version 1 would set a plain one aside."""
    return [_wrap(payload, 2) for payload in frames.serialize_catalog(events, restored_at)]


def append(log: Log, entries: Iterable[Fields]) -> None:
    """Add large entries, a few at a time."""
    waiting = iter(entries)
    while some := list(islice(waiting, _ENTRIES_PER_WRITE)):
        log.append(some)


def control(header: frames.Configuration | frames.ControlEntry) -> Fields:
    has_types = isinstance(header, frames.Configuration) and header.event_types
    return _wrap(frames.serialize(header), 2 if has_types else 1)


def _wrap(payload: bytes, version: int = 1) -> Fields:
    return [PACKED, base64.b64encode(frames.seal(payload, version))]


def unwrap(entry: EntryId, fields: Fields) -> frames.Frame:
    try:
        frame = base64.b64decode(fields[1])
    except binascii.Error:
        raise frames.DamageError("it is not Base64") from None
    return frames.parse(frames.unseal(frame, f"entry {entry} of the log"))
