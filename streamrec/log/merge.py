"""Gives a guest's events to a user, for `Client.merge` and the server's route.

The two may lie in different partitions, so a merge is no event of its own. It appends dated copies
of the guest's events as the user's, and only then a `forget` of the guest. Dated events count once
however often they come, so an interrupted merge can simply be run again.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from streamrec.errors import EventError
from streamrec.events import Batch, Event, Kind
from streamrec.fields import parse_id
from streamrec.log import append, entries, keys
from streamrec.log import settings as log_settings
from streamrec.log.position import EntryId
from streamrec.log.protocol import Change, Log, partition_of
from streamrec.log.records import Record, Rules

_PAGE_ENTRIES = 256
_REMEMBERED = 100


class _Attempt(NamedTuple):
    """A merge that is about to forget its guest."""

    users: str
    """A digest of both ids, so that the record names nobody."""
    key: str
    """The idempotency key of its forget."""
    copied_through: EntryId
    target_began: EntryId


class Merges(Record):
    """A forget also takes what the guest sent in the moment before it. That is still in the log,
    and this tells a retry where."""

    name = "merges"

    unfinished: list[_Attempt] = []  # noqa: RUF012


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

    def copy(events: Batch, held_at: EntryId = target_began) -> int:
        # As restored events, they pass a scale that has narrowed, and yield to a newer forget.
        entries.append(target, entries.packed(copies := events.merged_into(into), held_at))
        return len(copies)

    def copy_between(after: EntryId, end: EntryId, held_at: EntryId = target_began) -> int:
        late = _sent_between(source, after, end, guest, rules)
        return copy(Batch.of(late), held_at) if late else 0

    users = blake2b(ascii((guest, into)).encode(), digest_size=8).hexdigest()
    copied, unfinished = 0, (Merges.read(source) or Merges()).unfinished
    for earlier in (interrupted := [each for each in unfinished if each.users == users]):
        if forgot_at := _entry_with_key(source, earlier.key, earlier.copied_through):
            copied += copy_between(earlier.copied_through, forgot_at, earlier.target_began)
    copied += copy(read(guest))
    # `read` may take long. What came meanwhile is copied before the forget, so no crash loses it.
    last = source.state().last
    copied += copy_between(began, EntryId(last.milliseconds, last.sequence + 1))
    forget = Event.parse({"type": "forget", "user": guest}, time.time())
    attempt = _Attempt(users, secrets.token_hex(8), last, target_began)
    _note(source, begun=[attempt], finished=interrupted)
    position = append.send(logs, [forget], attempt.key)
    ends = [EntryId.parse(end.encode()) for end in position.split(",")]
    if late_copies := copy_between(last, ends[source.partition]):
        copied += late_copies
        ends[target.partition] = target.state().last
    _note(source, begun=[], finished=[attempt])
    return Merged(copied, ",".join(map(str, ends)))


def _note(log: Log, begun: list[_Attempt], finished: list[_Attempt]) -> None:
    def decide(found: Merges | None) -> Change:
        left = [each for each in (found or Merges()).unfinished if each not in finished]
        return Merges(unfinished=[*left, *begun][-_REMEMBERED:]).change()

    Merges.update(log, decide)


def _entry_with_key(log: Log, key: str, after: EntryId) -> EntryId | None:
    """The entry that a write of one event with this key has appended, if it has."""
    wanted = next(keys.keyed([[]], key))
    while page := log.read(after, _PAGE_ENTRIES).entries:
        for id, fields in page:
            if list(fields[-len(wanted) :]) == wanted:
                return EntryId.parse(id)
        after = EntryId.parse(page[-1][0])
    return None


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
