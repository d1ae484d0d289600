"""Gives a guest's events to a user, for `Client.merge` and the server's route.

The two may lie in different partitions, so a merge is no event of its own. It appends dated copies
of the guest's events as the user's, and only then a `forget` of the guest. Dated events count once
however often they come, so an interrupted merge can simply be run again.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamrec.errors import EventError
from streamrec.events import Batch, Event, Kind
from streamrec.fields import parse_id
from streamrec.log import append, entries
from streamrec.log import settings as log_settings
from streamrec.log.position import EntryId
from streamrec.log.protocol import Log, partition_of
from streamrec.log.records import Rules

_PAGE_ENTRIES = 256


@dataclass(slots=True)
class Merged:
    events: int
    """How many were copied. One that came during the merge may count twice here."""
    position: str
    """What a query can wait for, as from `append.send`."""


def merge(logs: Sequence[Log], guest: object, into: object, read: Callable[[str], Batch]) -> Merged:
    """`read` gives a user's stored events, from every entry that was appended before its call."""
    guest, into = parse_id(guest, "guest"), parse_id(into, "user")
    if guest == into:
        raise EventError(f"user {guest[:40]!r} cannot be merged into itself")
    source, target = (logs[partition_of(user, len(logs))] for user in (guest, into))
    rules = log_settings.agreed(source, Rules())
    began, target_began = source.state().last, target.state().last

    def copy(events: Batch) -> int:
        # As restored events, they pass a scale that has narrowed, and yield to a newer forget.
        entries.append(target, entries.packed(copies := events.merged_into(into), target_began))
        return len(copies)

    def copy_between(after: EntryId, end: EntryId) -> int:
        late = _sent_between(source, after, end, guest, rules)
        return copy(Batch.of(late)) if late else 0

    copied = copy(read(guest))
    # `read` may take long. What came meanwhile is copied before the forget, so no crash loses it.
    last = source.state().last
    copied += copy_between(began, EntryId(last.milliseconds, last.sequence + 1))
    forget = Event.parse({"type": "forget", "user": guest}, time.time())
    ends = [EntryId.parse(end.encode()) for end in append.send(logs, [forget]).split(",")]
    # The forget also takes what the guest has sent in the moment since, which is still in the log.
    if late_copies := copy_between(last, ends[source.partition]):
        copied += late_copies
        ends[target.partition] = target.state().last
    return Merged(copied, ",".join(map(str, ends)))


def _sent_between(log: Log, after: EntryId, end: EntryId, user: str, rules: Rules) -> list[Event]:
    """The user's events between these two entries, but for those that they have taken back."""
    from streamrec.log.decode import decode  # it needs numba, which a `Client` loads late
    from streamrec.log.page import Entries

    found: list[Event] = []
    while after < end and (page := log.read(after, _PAGE_ENTRIES).entries):
        after = EntryId.parse(page[-1][0])
        between = Entries.of([entry for entry in page if EntryId.parse(entry[0]) < end])
        for batch in filter(None, (step.batch for step in decode(between, rules, log.place))):
            dated = replace(batch, dated=np.ones_like(batch.dated))
            for event in map(dated.event, np.flatnonzero(append.rows_of(batch, [user])).tolist()):
                if event.kind is Kind.FORGET:
                    found.clear()
                elif event.kind is Kind.UNRATE:
                    found = [e for e in found if e.item != event.item or e.time > event.time]
                else:
                    found.append(event)
    return found
