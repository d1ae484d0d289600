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

from streamrec import fields as event_fields
from streamrec.catalog import CATALOG_TYPES, CatalogEvent
from streamrec.errors import EventError
from streamrec.events import Batch, Event, Ids
from streamrec.log import frames, keys
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log
from streamrec.log.records import Rules
from streamrec.log.types import Fields
from streamrec.threads import map_ahead

AnyEvent = Event | CatalogEvent

# The first field of an entry that holds a frame. Its value is Base64, so that other programs
# can read the stream with a client that expects text.
PACKED = b"streamrec:packed"
# The writer's clock, on an event that has no timestamp. It stands in for the time of arrival.
SENT = b"streamrec:sent"
EVENTS_PER_ENTRY = 50_000
_ENTRIES_PER_WRITE = 25
_WORTH_PACKING = 16
_OUR_FIELDS = SENT.decode(), keys.KEY.decode()


def checked(given: Mapping[str, object], arrival: float, rules: Rules, now: float = 0) -> AnyEvent:
    """The event of any type that a producer's fields mean, if `rules` accept it then or `now`."""
    if str(given.get("type")) in CATALOG_TYPES:
        return CatalogEvent.parse({k: v for k, v in given.items() if k not in _OUR_FIELDS})
    sent = given.get("timestamp") is None and given.get(SENT.decode())
    event = Event.parse(given, event_fields.parse_time(sent) if sent else arrival, rules.behaviors)
    if fault := event.fault(rules.scale, max(arrival, now)):
        raise EventError(fault)
    return event


def as_before_format_3(given: Mapping[str, str]) -> dict[str, str]:
    """Without the fields that earlier releases ignored, and that may now be refused."""
    if given.get("type") in ("hide", "unhide"):
        return {name: given[name] for name in ("type", "item") if name in given}
    if given.get("type") in CATALOG_TYPES:
        return dict(given)
    added = "order", "value", "recommendation", "behavior"
    return {name: value for name, value in given.items() if name not in added}


def as_mapping(given: Fields) -> dict[str, str]:
    """Bytes that are not UTF-8 go on to fail the rule of the field that they are in."""
    texts = map(as_text, given)
    return dict(zip(texts, texts, strict=False))


def as_fields(given: Mapping[str, str]) -> Fields:
    return [text.encode(errors="surrogateescape") for field in given.items() for text in field]


def as_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def encode(events: Iterable[AnyEvent]) -> Iterator[Fields]:
    """Entries that hold `events` in order."""
    for kind, run in groupby(events, type):
        if kind is CatalogEvent:
            yield from packed_catalog(cast(list[CatalogEvent], list(run)))
            continue
        some = cast(list[Event], list(run))
        yield from packed(Batch.of(some)) if len(some) >= _WORTH_PACKING else map(plain, some)


def plain(event: Event) -> Fields:
    """The entry that any producer would send for `event`."""
    given = event.fields() | ({} if event.dated else {SENT.decode(): event.time})
    return [str(part).encode() for field in given.items() for part in field]


def packed(
    batch: Batch, restored_at: EntryId | None = None, replaces: bool = False
) -> Iterator[Fields]:
    """Entries that hold `batch`, with each user's events in their order."""

    def pack(rows: NDArray[np.int64]) -> list[Fields]:
        payloads = frames.serialize_batch(batch.take(rows), restored_at, replaces)
        return [_wrap(payload, frames.version_of(batch)) for payload in payloads]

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
    version = 3 if any(event.action == "update" for event in events) else 2
    return [_wrap(payload, version) for payload in frames.serialize_catalog(events, restored_at)]


def append(log: Log, entries: Iterable[Fields], key: str | None = None) -> None:
    """Add entries that may be large, a few at a time, each with an idempotency key."""
    waiting = keys.keyed(entries, key)
    while some := list(islice(waiting, _ENTRIES_PER_WRITE)):
        log.append(some)


def control(header: frames.Configuration | frames.ControlEntry) -> Fields:
    return _wrap(frames.serialize(header), frames.version_of(header))


def _wrap(payload: bytes, version: int) -> Fields:
    return [PACKED, base64.b64encode(frames.seal(payload, version))]


def unwrap(entry: EntryId, fields: Fields) -> frames.Frame:
    try:
        frame = base64.b64decode(fields[1])
    except binascii.Error:
        raise frames.DamageError("it is not Base64") from None
    return frames.parse(frames.unseal(frame, f"entry {entry} of the log"))
