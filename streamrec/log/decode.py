"""Turns log entries, whoever wrote them, into batches of checked events and rejections.

`worker.replay` calls it on each page that it reads. A plain entry is one event as text fields, and
a packed entry is a binary frame of many.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import EventError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.log import append, entries, frames
from streamrec.log.backends.resp import PageReplies
from streamrec.log.page import Column, Entries
from streamrec.log.position import EntryId
from streamrec.log.protocol import Place
from streamrec.log.records import Rules
from streamrec.log.rejected import Refusal
from streamrec.log.types import Entry
from streamrec.threads import map_ahead

T = TypeVar("T")

# A forget is read singly, as is an entry whose type alone does not say what it is worth.
_NOT_SIMPLE = Kind.FORGET, math.nan
_UNPARTITIONED = Place("")


@dataclass(slots=True)
class Step:
    """What one packed entry, or a run of plain ones, asks of the replay."""

    entry: EntryId
    """The last of the entries."""
    header: frames.Header | None = None
    batch: Batch | None = None
    forgotten: dict[str, EntryId] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    entries: int = 1
    catalog: list[tuple[EntryId, CatalogEvent]] = field(default_factory=list)


def decode(page: Entries, rules: Rules, place: Place = _UNPARTITIONED) -> Iterator[Step]:
    """Decode entries that begin under `rules`, refusing users who do not belong in `place`.

    Only a frame of a later release raises.
    """
    if not len(page):
        return
    start, too_large = 0, page.sizes() > frames.MAX_BYTES
    rows = np.flatnonzero(too_large | page.begin_with(entries.PACKED)).tolist()
    unpacked = map_ahead(lambda row: _unpack(page.entry(row), too_large[row]), rows)
    for row in rows:
        if start < row:
            yield _decode_plain(page.part(start, row), rules, place)
        step, start = _decode_packed(*next(unpacked), rules, place), row + 1
        if isinstance(step.header, frames.Configuration):
            rules = Rules.of(step.header)
        yield step
    if start < len(page):
        yield _decode_plain(page.part(start, len(page)), rules, place)


def compile_kernels() -> None:
    """Compile or load those that reading the log needs, by using each once."""
    reply = b"*1 *2 $1 k *1 *2 $3 1-0 *2 $4 user $1 u *0 ".replace(b" ", b"\r\n")
    replies = PageReplies()
    replies.are_complete(bytearray(reply))
    list(decode(replies.read(reply)[0], Rules()))


def _unpack(entry: Entry, too_large: bool) -> tuple[EntryId, frames.Frame | Refusal]:
    source, given = EntryId.parse(entry[0]), entry[1]
    if too_large:
        reason = f"the entry is larger than the limit of {frames.MAX_BYTES >> 20} MiB"
        return source, Refusal(source, given, reason)
    try:
        return source, entries.unwrap(source, given)
    except frames.DamageError as error:
        return source, Refusal(source, given, f"the packed entry is damaged: {error}")


def _decode_packed(
    source: EntryId, frame: frames.Frame | Refusal, rules: Rules, place: Place
) -> Step:
    if isinstance(frame, Refusal):
        return Step(source, refusals=[frame])
    header, batch, catalog = frame
    if batch is None or not isinstance(header, frames.Events):
        return Step(source, header, catalog=[(source, event) for event in catalog])
    # Restored ratings were accepted once, perhaps under another scale.
    faults = {} if header.restored_at else batch.faults(rules.scale, source.time)
    if place.partitions > 1:
        misrouted = _misrouted(batch, place) & (batch.kinds != Kind.FORGET)
        for row in np.flatnonzero(misrouted).tolist():
            faults[row] = str(place.fault(batch.event(row).user))
    refusals = [
        Refusal(source, entries.plain(batch.event(row)), reason) for row, reason in faults.items()
    ]
    if faults:
        batch = batch.take(np.delete(np.arange(len(batch)), list(faults)))
    return Step(source, header, batch, dict.fromkeys(_forgets(batch).values(), source), refusals)


def _misrouted(batch: Batch, place: Place) -> np.ndarray:
    return np.not_equal(append.partitions_of(batch.users, place.partitions), place.partition)


def _forgets(batch: Batch) -> dict[int, str]:
    rows = np.flatnonzero(batch.kinds == Kind.FORGET.value).tolist()
    return {row: batch.users.names[batch.users.codes[row]] for row in rows}


def _decode_plain(run: Entries, rules: Rules, place: Place) -> Step:
    """Read well-formed events by the column, and leave every other entry to `entries.checked`."""
    arrivals = run.arrivals()
    batch, simple = _read_columns(run, arrivals, rules)
    # Each event is held against its own arrival, so measure times from there.
    simple[list(replace(batch, times=batch.times - arrivals).faults(rules.scale, 0))] = False
    if place.partitions > 1:
        simple &= ~_misrouted(batch, place)
    step = Step(run.last, batch=batch, entries=len(run))
    if simple.all():
        return step
    others: dict[int, Event] = {}
    for row in np.flatnonzero(~simple).tolist():
        entry, given = run.entry(row)
        source = EntryId.parse(entry)
        try:
            event = entries.checked(entries.as_mapping(given), source.time, rules)
            if fault := place.fault(append.user_of(event)):
                raise EventError(fault)
        except EventError as error:
            step.refusals.append(Refusal(source, given, str(error)))
            continue
        if isinstance(event, CatalogEvent):
            step.catalog.append((source, event))
            continue
        others[row] = event
        if event.kind is Kind.FORGET:
            step.forgotten[event.user] = source
    rows = np.where(simple, np.arange(len(run)), -1)
    rows[list(others)] = len(run) + np.arange(len(others))
    step.batch = Batch.join([batch, Batch.of(list(others.values()))]).take(rows[rows >= 0])
    return step


def _read_columns(run: Entries, arrivals: np.ndarray, rules: Rules) -> tuple[Batch, np.ndarray]:
    """Every entry as if its type, ids, rating and time said all, and a mask of where they do."""
    users = Ids(*_parse_distinct(run.column(b"user"), fields.parse_id, "", ""))
    items = Ids(*_parse_distinct(run.column(b"item"), fields.parse_id, "", ""))
    meanings, types = _parse_distinct(
        run.column(b"type"), lambda name: _meaning(name, rules), _NOT_SIMPLE, (Kind.RATE, math.nan)
    )
    kinds, values = np.array(meanings, np.float64).T[:, types]
    stated = np.take(
        *_parse_distinct(run.column(b"rating"), fields.parse_rating, math.nan, math.nan)
    )
    stamps, is_rating = _times(run.column(b"timestamp")), kinds == Kind.RATE.value
    simple = (kinds != _NOT_SIMPLE[0]) & ~np.isnan(stamps) & ~(is_rating & np.isnan(stated))
    for ids in users, items:
        if "" in ids.names:
            simple &= np.take([bool(name) for name in ids.names], ids.codes)
    dated = np.isfinite(stamps)
    values, times = np.where(is_rating, stated, values), np.where(dated, stamps, arrivals)
    return Batch(kinds.astype(np.uint8), users, items, values, times, dated), simple


def _meaning(name: str, rules: Rules) -> tuple[Kind, float]:
    """The kind and strength of a type. It fails for one that needs more fields than these."""
    event = Event.parse({"type": name, "user": "u", "item": "i", "rating": 0}, 0, rules.behaviors)
    return event.kind, event.rating


def _times(column: Column) -> np.ndarray:
    """Infinite where there is none. They seldom repeat, so plain digits are read all at once."""
    times = column.whole_numbers()
    np.divide(times, 1000, out=times, where=times >= fields.MILLISECONDS_FROM)
    if (rest := np.isnan(times)).any():
        others = column._replace(spans=column.spans[rest])
        times[rest] = np.take(*_parse_distinct(others, fields.parse_time, math.nan, math.inf))
    return times


def _parse_distinct(
    column: Column, parse: Callable[[str], T], failed: T, absent: T
) -> tuple[list[T], np.ndarray]:
    """Parse each distinct value once. Return the results, and each row's place among them."""
    distinct, codes = column.distinct()
    values = []
    for raw in distinct:
        try:
            values.append(absent if raw is None else parse(raw.decode()))
        except (EventError, UnicodeDecodeError):
            values.append(failed)
    return values, codes
