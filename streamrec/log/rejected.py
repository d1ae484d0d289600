"""The dead-letter list: each rejected event is kept once, however many processes read it.

`worker.replay` stores them, and `Client` and the server list, resend and clear them.
"""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from streamrec.catalog import CATEGORY_SEPARATOR, CatalogEvent, RecordLengthError
from streamrec.errors import EventError
from streamrec.log import append, entries
from streamrec.log.entries import AnyEvent, as_text
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import MAX_REJECTIONS, Change, Log, partition_of
from streamrec.log.records import Record, Rules
from streamrec.log.types import Entry, Fields

_MAX_BYTES = 16_384
_MAX_FIELDS = 128
# Stored before the event's own fields, and told apart from them by place.
_LABELS = b"streamrec:entry", b"streamrec:reason", b"streamrec:whole"


class Refusal(NamedTuple):
    """A rejected event as raw bytes. `Rejection` is the form that users see."""

    entry: EntryId
    fields: Fields
    reason: str


@dataclass(slots=True)
class Rejection:
    entry: str
    """The id of the log entry that held the event."""
    time: float
    """When that entry arrived."""
    reason: str
    fields: dict[str, str]


class RejectionCount(Record):
    name = "rejections"

    identity: str | None = None
    through: EntryId = START
    """The rejections of every entry up to this one, in the log of that identity, are stored."""
    count: int = 0
    """Those rejected and not dismissed since, which may be more than are kept."""


class _StoredRejection(NamedTuple):
    key: bytes
    refusal: Refusal
    whole: bool


def count(log: Log) -> int:
    return (RejectionCount.read(log) or RejectionCount()).count


def listed(log: Log) -> list[Rejection]:
    """The kept rejections, oldest first."""
    rejections = []
    for _, (entry, fields, reason), _ in _kept(log):
        texts = (field.decode(errors="backslashreplace") for field in fields)
        given = dict(zip(texts, texts, strict=False))
        rejections.append(Rejection(str(entry), entry.time, reason, given))
    return rejections


def of_updates(
    too_long: Sequence[CatalogEvent], changes: Sequence[tuple[EntryId, CatalogEvent]]
) -> list[Refusal]:
    """The refusals of those among `changes` that the engine has found `too_long`."""
    # By identity, as an equal update may have fitted at another time.
    entry_of = {id(event): entry for entry, event in changes}
    refusals = []
    for event in too_long:
        given = event.fields()
        if isinstance(categories := given.get("categories"), list):
            given["categories"] = CATEGORY_SEPARATOR.join(categories)
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in given.items()}
        reason = str(RecordLengthError([event]))
        refusals.append(Refusal(entry_of[id(event)], entries.as_fields(texts), reason))
    return refusals


def store(
    log: Log, identity: str | None, refusals: Sequence[Refusal], forgotten: Mapping[str, EntryId]
) -> None:
    """Keep the refusals that no other process has kept, and drop those of forgotten users."""

    def decide(stored: RejectionCount | None) -> Change | None:
        counter = stored or RejectionCount()
        through = counter.through if counter.identity == identity else START
        fresh = sorted((r for r in refusals if r.entry > through), key=lambda r: r.entry)
        forgets = {user: entry for user, entry in forgotten.items() if entry > through}
        added = [refusal for refusal in fresh if not _is_forgotten(refusal, forgets)]
        older = _kept(log) if forgets else []
        dismissed = [kept.key for kept in older if _is_forgotten(kept.refusal, forgets)]
        if not fresh and not dismissed:
            return None
        return RejectionCount(
            identity=identity,
            through=fresh[-1].entry if fresh else through,
            count=max(counter.count - len(dismissed), 0) + len(added),
        ).change(
            rejections=[_encode(refusal) for refusal in added[-MAX_REJECTIONS:]],
            dismissed_rejections=dismissed,
        )

    RejectionCount.update(log, decide)


def resend(logs: Sequence[Log], rules: Rules) -> int:
    """Append again, with their first times, the events that pass now. Say how many did."""
    return sum(_resend(log, [other for other in logs if other is not log], rules) for log in logs)


def _resend(log: Log, others: Sequence[Log], rules: Rules) -> int:
    sent: dict[bytes, AnyEvent] = {}
    now = time.time()

    def decide(counter: RejectionCount | None) -> Change | None:
        sent.clear()
        for key, (entry, fields, _), whole in _kept(log):
            with suppress(EventError):
                if whole:
                    sent[key] = entries.checked(entries.as_mapping(fields), entry.time, rules, now)
        if not sent:
            return None
        events = list(sent.values())
        # No transaction spans partitions. These go first, since a repeat is better than a loss.
        append.append_events(others, events)
        counter = counter or RejectionCount()
        return counter.model_copy(update={"count": max(counter.count - len(sent), 0)}).change(
            entries=list(append.encode(events, log)), dismissed_rejections=list(sent)
        )

    RejectionCount.update(log, decide)
    return len(sent)


def clear(log: Log) -> None:
    def decide(counter: RejectionCount | None) -> Change:
        emptied = (counter or RejectionCount()).model_copy(update={"count": 0})
        return emptied.change(dismissed_rejections=[key for key, _ in log.rejections()])

    RejectionCount.update(log, decide)


def hand_over(log: Log, successors: Sequence[Log]) -> None:
    """Move the rejections of a log that is going out of use."""
    if kept := _kept(log):
        _distribute(
            successors, [(each.refusal, _encode(each.refusal, each.whole)) for each in kept]
        )
        clear(log)


def adopt(logs: Sequence[Log], refusals: Sequence[Refusal]) -> None:
    """Keep refusals of another log's entries."""
    _distribute(logs, [(refusal, _encode(refusal)) for refusal in refusals])


def _distribute(logs: Sequence[Log], encoded: Sequence[tuple[Refusal, Fields]]) -> None:
    """Each goes to its user's partition, where a forget will find it."""
    shares: dict[int, list[Fields]] = {}
    for refusal, fields in encoded:
        user = entries.as_mapping(refusal.fields).get("user", "")
        shares.setdefault(partition_of(user, len(logs)), []).append(fields)
    for partition, share in shares.items():
        _keep_once(logs[partition], share)


def _keep_once(log: Log, encoded: Sequence[Fields]) -> None:
    def decide(stored: RejectionCount | None) -> Change | None:
        there = {tuple(fields) for _, fields in log.rejections()}
        if not (added := [fields for fields in encoded if tuple(fields) not in there]):
            return None
        counter = stored or RejectionCount()
        return counter.model_copy(update={"count": counter.count + len(added)}).change(
            rejections=added
        )

    RejectionCount.update(log, decide)


def _is_forgotten(refusal: Refusal, forgets: Mapping[str, EntryId]) -> bool:
    if not forgets:
        return False
    given = dict(zip(refusal.fields[::2], refusal.fields[1::2], strict=False))
    if user := given.get(b"user"):
        return forgets.get(as_text(user), START) >= refusal.entry
    # It does not say whose it is, so drop it if it might be theirs.
    text = as_text(b" ".join(refusal.fields))
    return any(
        entry >= refusal.entry and (user in text or entries.PACKED in given)
        for user, entry in forgets.items()
    )


def _encode(refusal: Refusal, is_whole: bool = True) -> Fields:
    fields, room = [], _MAX_BYTES
    for field in refusal.fields[:_MAX_FIELDS]:
        # Short fields are always kept, so that one long value cannot hide the user.
        fields.append(field[: max(room, 128)])
        room -= len(fields[-1])
    whole = b"1" if is_whole and fields == list(refusal.fields) else b"0"
    notes = str(refusal.entry).encode(), refusal.reason.encode(errors="backslashreplace"), whole
    return [*(part for pair in zip(_LABELS, notes, strict=True) for part in pair), *fields]


def _kept(log: Log) -> list[_StoredRejection]:
    return [_decode(entry) for entry in log.rejections() if tuple(entry[1][:6:2]) == _LABELS]


def _decode(entry: Entry) -> _StoredRejection:
    key, (_, source, _, reason, _, whole, *fields) = entry
    return _StoredRejection(
        key, Refusal(EntryId.parse(source), fields, as_text(reason)), whole == b"1"
    )
