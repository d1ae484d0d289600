"""Each partition's share of some events, as entries.

An event goes to its user's partition, and a change to an item to all of them. So does a `forget`,
since another partition may have set aside an event of that user.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog import CatalogEvent
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.stream import entries
from streamrec.stream.entries import AnyEvent
from streamrec.stream.log import EntryId, Fields, Log
from streamrec.stream.placement import partition_of


def partitions_of(users: Ids, partitions: int) -> NDArray[np.int32]:
    """`partition_of` for each row."""
    return np.array([partition_of(name, partitions) for name in users.names], np.int32)[users.codes]


def user_of(event: AnyEvent) -> str | None:
    if isinstance(event, Event):
        return event.user
    return event.id if event.subject == "user" else None


def belongs(event: AnyEvent, log: Log) -> bool:
    user = user_of(event)
    return user is None or log.place.holds(user)


def encode(events: Sequence[AnyEvent], log: Log) -> Iterator[Fields]:
    """`entries.encode` of the share of `log`."""
    if log.partitions == 1:
        yield from entries.encode(events)
        return
    yield from entries.encode(event for event in events if belongs(event, log))
    forgets = [e for e in events if isinstance(e, Event) and e.kind is Kind.FORGET]
    # Packed, since a plain one in the wrong partition is a producer's mistake.
    yield from entries.packed(Batch.of([event for event in forgets if not belongs(event, log)]))


def append_events(logs: Sequence[Log], events: Sequence[AnyEvent]) -> None:
    for log in logs:
        entries.append(log, encode(events, log))


def append_batch(logs: Sequence[Log], batch: Batch, restored_at: EntryId | None = None) -> None:
    for log, share in zip(logs, _shares(batch, len(logs)), strict=True):
        entries.append(log, entries.packed(share, restored_at))


def _shares(batch: Batch, partitions: int) -> Iterable[Batch]:
    if partitions == 1:
        return [batch]
    homes, forgets = partitions_of(batch.users, partitions), batch.kinds == Kind.FORGET
    return (batch.take((homes == partition) | forgets) for partition in range(partitions))


def append_catalog(
    logs: Sequence[Log], events: Sequence[CatalogEvent], restored_at: EntryId | None = None
) -> None:
    """If one event is not valid, none is appended."""
    for log, share in zip(logs, pack_catalog(logs, events, restored_at), strict=True):
        entries.append(log, share)


def pack_catalog(
    logs: Sequence[Log], events: Sequence[CatalogEvent], restored_at: EntryId | None = None
) -> list[list[Fields]]:
    if len(logs) == 1:
        return [entries.packed_catalog(events, restored_at)]
    return [
        entries.packed_catalog([event for event in events if belongs(event, log)], restored_at)
        for log in logs
    ]
