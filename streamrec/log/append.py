"""Routes events to their partitions and appends them.

`Client`, the server and the bridge write through it.

An event goes to its user's partition, and a change to an item to all of them. So does a `forget`,
since another partition may have set aside an event of that user.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog import CatalogEvent
from streamrec.errors import EventError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.log import entries, keys
from streamrec.log import settings as log_settings
from streamrec.log.entries import AnyEvent
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Log, partition_of
from streamrec.log.records import Rules
from streamrec.log.types import Fields


def partitions_of(users: Ids, partitions: int) -> NDArray[np.int32]:
    """`partition_of` for each row."""
    return np.array([partition_of(name, partitions) for name in users.names], np.int32)[users.codes]


def rows_of(batch: Batch, users: Iterable[str]) -> NDArray[np.bool_]:
    """A mask of the events of `users`."""
    wanted = set(users)
    return np.array([name in wanted for name in batch.users.names], np.bool_)[batch.users.codes]


def user_of(event: AnyEvent) -> str | None:
    if isinstance(event, Event):
        return event.user
    return event.id if event.subject == "user" else None


def belongs(event: AnyEvent, log: Log) -> bool:
    user = user_of(event)
    return user is None or log.place.holds(user)


def encode(events: Sequence[AnyEvent], log: Log) -> Iterator[Fields]:
    """Entries for events that come late, each dated so that it cannot beat a newer one."""
    dated = [event._replace(dated=True) if isinstance(event, Event) else event for event in events]
    return encode_share(dated, log)


def encode_share(events: Sequence[AnyEvent], log: Log) -> Iterator[Fields]:
    """`entries.encode` of the share of `log`."""
    if log.partitions == 1:
        yield from entries.encode(events)
        return
    yield from entries.encode(event for event in events if belongs(event, log))
    forgets = [e for e in events if isinstance(e, Event) and e.kind is Kind.FORGET]
    # Packed, since a plain one in the wrong partition is a producer's mistake.
    yield from entries.packed(Batch.of([event for event in forgets if not belongs(event, log)]))


def send(logs: Sequence[Log], events: Sequence[AnyEvent], key: str | None = None) -> str:
    """Append events that happen now. One without a timestamp wins over all that is stored.

    A second call with the same `key` changes nothing. Return what a query can wait for: the id of
    the last entry in each partition, joined by commas, and 0-0 for one that got none.
    """
    shares = [(log, list(keys.keyed(encode_share(events, log), key))) for log in logs]
    return ",".join(str(log.append(share) if share else START) for log, share in shares)


def append_events(logs: Sequence[Log], events: Sequence[AnyEvent]) -> None:
    """Append events that come late: see `encode`."""
    for log in logs:
        entries.append(log, encode(events, log))


def append_batch(
    logs: Sequence[Log], batch: Batch, restored_at: EntryId | None = None, key: str | None = None
) -> None:
    """A second call with the same `key` changes nothing."""
    for log, share in zip(logs, _shares(batch, len(logs)), strict=True):
        entries.append(log, entries.packed(share, restored_at), key)


def _shares(batch: Batch, partitions: int) -> Iterable[Batch]:
    if partitions == 1:
        return [batch]
    owners, forgets = partitions_of(batch.users, partitions), batch.kinds == Kind.FORGET
    return (batch.take((owners == partition) | forgets) for partition in range(partitions))


def append_catalog(
    logs: Sequence[Log],
    events: Sequence[CatalogEvent],
    restored_at: EntryId | None = None,
    key: str | None = None,
) -> None:
    """If one event is not valid, none is appended. `key` is as in `append_batch`."""
    for log, share in zip(logs, pack_catalog(logs, events, restored_at), strict=True):
        entries.append(log, share, key)


def pack_catalog(
    logs: Sequence[Log], events: Sequence[CatalogEvent], restored_at: EntryId | None = None
) -> list[list[Fields]]:
    if len(logs) == 1:
        return [entries.packed_catalog(events, restored_at)]
    return [
        entries.packed_catalog([event for event in events if belongs(event, log)], restored_at)
        for log in logs
    ]


def submit(
    logs: Sequence[Log], events: Sequence[Mapping[str, object]], key: str | None = None
) -> str:
    """Check events of any type, and `send` them: all, or none if one is bad."""
    rules, now = log_settings.agreed(logs[0], Rules()), time.time()
    accepted = []
    for index, given in enumerate(events):
        try:
            if not isinstance(given, Mapping):
                raise EventError("it must be an object with fields such as user and item")
            accepted.append(entries.checked(given, now, rules))
        except EventError as error:
            raise EventError(f"event {index}: {error}") from None
    if not accepted:
        return ",".join(str(log.state().last) for log in logs)
    # With the events in it, a key that a caller reuses by mistake loses nothing.
    return send(logs, accepted, key and ascii((key, events)))
