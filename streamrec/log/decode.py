"""Turns log entries, whoever wrote them, into batches of checked events and rejections.

`worker.replay` calls it on each page that it reads. A plain entry is one event as text fields, and
a packed entry is a binary frame of many.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import EventError
from streamrec.events import UNTYPED, Batch, Event, Ids, Kind
from streamrec.log import append, entries, frames
from streamrec.log.backends.resp import PageReplies
from streamrec.log.keys import KEY, RecentKeys
from streamrec.log.page import Column, Entries
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Place
from streamrec.log.records import Rules
from streamrec.log.rejected import Refusal
from streamrec.log.types import Entry
from streamrec.threads import map_ahead

T = TypeVar("T")


class _Meaning(NamedTuple):
    """What a value of the field `type` says of an event."""

    kind: Kind
    strength: float = math.nan
    type: str = ""


_RATING = _Meaning(Kind.RATE)
# A forget is read singly, as is an entry whose type alone does not say what it is worth.
_NOT_SIMPLE = _Meaning(Kind.FORGET)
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
    retried_changes: list[CatalogEvent] = field(default_factory=list)
    """The changes to the catalog that were passed over for their keys."""
    retried_users: set[str] = field(default_factory=set)
    """The users of the events that were."""
    retried_undated: set[str] = field(default_factory=set)
    """Those of them with a forget or an undated event, which would count twice."""

    @property
    def replaces(self) -> bool:
        return isinstance(self.header, frames.Events) and self.header.replaces


def decode(
    page: Entries,
    rules: Rules,
    place: Place = _UNPARTITIONED,
    keys: RecentKeys | None = None,
    upgraded_at: EntryId = START,
) -> Iterator[Step]:
    """Decode entries that begin under `rules`, refusing users who do not belong in `place`.

    An entry whose key is in `keys` is passed over, and each step adds its own as it is yielded.
    Entries up to `upgraded_at` were sent to an earlier release, and what that accepted is accepted.
    Only a frame of a later release raises.
    """
    if not len(page):
        return
    keys = keys or RecentKeys()

    def plain(start: int, end: int) -> Step:
        run = page.part(start, end)
        return _decode_plain(run, _repeats(run, keys), rules, place, upgraded_at)

    start, too_large = 0, page.sizes() > frames.MAX_BYTES
    rows = np.flatnonzero(too_large | page.begin_with(entries.PACKED)).tolist()
    unpacked = map_ahead(lambda row: _unpack(page.entry(row), too_large[row]), rows)
    for row in rows:
        if start < row:
            yield plain(start, row)
        (source, frame), start = next(unpacked), row + 1
        is_restored = isinstance(frame, frames.Frame) and getattr(frame.header, "restored_at", None)
        is_repeat = not is_restored and _repeats(page.part(row, start), keys)
        step = _retry(source, frame) if is_repeat else _decode_packed(source, frame, rules, place)
        if isinstance(step.header, frames.Configuration):
            rules = Rules.of(step.header)
        yield step
    if start < len(page):
        yield plain(start, len(page))


def _repeats(run: Entries, keys: RecentKeys) -> list[int]:
    """The rows whose keys have come before."""
    if (column := run.column(KEY)).is_absent():
        return []
    return [row for row, key in column.present().items() if not keys.add(key)]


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


def _retry(source: EntryId, frame: frames.Frame | Refusal) -> Step:
    if isinstance(frame, Refusal):
        return Step(source)
    step = Step(source, retried_changes=list(frame.catalog))
    if batch := frame.batch:
        step.retried_users = set(batch.users.names)
        step.retried_undated = set(batch.users.take(~batch.dated).names)
    return step


def _decode_packed(
    source: EntryId, frame: frames.Frame | Refusal, rules: Rules, place: Place
) -> Step:
    if isinstance(frame, Refusal):
        return Step(source, refusals=[frame])
    header, batch, catalog = frame
    if batch is None or not isinstance(header, frames.Events):
        return Step(source, header, catalog=[(source, event) for event in catalog])
    # Restored ratings were accepted once, perhaps under another scale.
    faults = {} if header.restored_at else batch.faults(rules.scale, source.latest_time)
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


def _decode_plain(
    run: Entries, repeats: list[int], rules: Rules, place: Place, upgraded_at: EntryId
) -> Step:
    """Read well-formed events by the column, and leave every other entry to `entries.checked`."""
    arrivals, latest = run.arrivals()
    batch, simple = _read_columns(run, arrivals, rules)
    # Each event is held against its own arrival, so measure times from there.
    simple[list(replace(batch, times=batch.times - latest).faults(rules.scale, 0))] = False
    if place.partitions > 1:
        simple &= ~_misrouted(batch, place)
    step = Step(run.last, batch=batch, entries=len(run))
    if simple.all() and not repeats:
        return step
    others: dict[int, Event] = {}
    simple[repeats], retried = False, set(repeats)
    for row in np.flatnonzero(~simple).tolist():
        entry, given = run.entry(row)
        source = EntryId.parse(entry)
        try:
            event = _checked(entries.as_mapping(given), source, rules, upgraded_at)
            if fault := place.fault(append.user_of(event)):
                raise EventError(fault)
        except EventError as error:
            if row not in retried:
                step.refusals.append(Refusal(source, given, str(error)))
            continue
        if row in retried:
            if isinstance(event, CatalogEvent):
                step.retried_changes.append(event)
            else:
                step.retried_users.add(event.user)
                if not event.dated or event.kind is Kind.FORGET:
                    step.retried_undated.add(event.user)
        elif isinstance(event, CatalogEvent):
            step.catalog.append((source, event))
        else:
            others[row] = event
            if event.kind is Kind.FORGET:
                step.forgotten[event.user] = source
    rows = np.where(simple, np.arange(len(run)), -1)
    rows[list(others)] = len(run) + np.arange(len(others))
    step.batch = Batch.join([batch, Batch.of(list(others.values()))]).take(rows[rows >= 0])
    return step


def _checked(
    given: dict[str, str], source: EntryId, rules: Rules, upgraded_at: EntryId
) -> entries.AnyEvent:
    try:
        return entries.checked(given, source.time, rules, source.latest_time)
    except EventError:
        if source > upgraded_at:
            raise
    return entries.checked(
        entries.as_before_format_3(given), source.time, rules, source.latest_time
    )


def _read_columns(run: Entries, arrivals: np.ndarray, rules: Rules) -> tuple[Batch, np.ndarray]:
    """Every entry as if its commonest fields said all, and a mask of where they do."""
    users, items = _ids(run.column(b"user")), _ids(run.column(b"item"))
    meanings, types = _parse_distinct(
        run.column(b"type"), lambda name: _meaning(name, rules), _NOT_SIMPLE, _RATING
    )
    kinds, values = np.array([meaning[:2] for meaning in meanings], np.float64).T[:, types]
    stated, is_rating = _numbers(run.column(b"rating")), kinds == Kind.RATE.value
    times = _times(run.column(b"timestamp"))
    if not (dated := times != math.inf).all():
        sent = _times(run.column(entries.SENT))
        times = np.where(dated, times, np.where(sent == math.inf, arrivals, sent))
    simple = (kinds != _NOT_SIMPLE.kind.value) & ~np.isnan(times)
    simple &= np.isfinite(stated) | ~is_rating
    for ids in users, items:
        if "" in ids.names:
            simple &= np.take([bool(name) for name in ids.names], ids.codes)
    values = np.where(is_rating, stated, values)
    batch = Batch(kinds.astype(np.uint8), users, items, values, times, dated)
    if any(meaning.kind is Kind.BEHAVIOR for meaning in meanings):
        names = Ids([meaning.type for meaning in meanings], types)
        batch, well_formed = _with_details(run, replace(batch, types=names))
        simple &= well_formed
    return batch, simple


def _with_details(run: Entries, batch: Batch) -> tuple[Batch, np.ndarray]:
    """Add the fields that only interactions have, and say where they are well formed."""
    is_behavior, well_formed = batch.kinds == Kind.BEHAVIOR.value, np.ones(len(run), np.bool_)

    def optional_ids(column: Column) -> Ids | None:
        if column.is_absent():
            return None
        names, codes = _parse_distinct(
            column, lambda text: text and fields.parse_id(text), None, ""
        )
        if None in names:
            well_formed[np.take([name is None for name in names], codes)] = False
        return Ids([name or "" for name in names], codes)

    orders = optional_ids(run.column(b"order").only(is_behavior))
    recommendations = optional_ids(run.column(b"recommendation").only(is_behavior))
    batch = replace(batch, orders=orders, recommendations=recommendations)
    if not (column := run.column(b"value").only(is_behavior)).is_absent():
        values = _numbers(column)
        well_formed &= ~np.isnan(values)
        batch = replace(batch, values=np.where(np.isfinite(values), values, math.nan))
    # The type `behavior` brings its own strength, and may name the type that it stands for.
    if (own := is_behavior & np.isnan(batch.ratings)).any():
        strengths = np.where(own, _numbers(run.column(b"strength")), batch.ratings)
        names, codes = _parse_distinct(run.column(b"behavior").only(own), _named_type, None, "")
        well_formed &= np.take([name is not None for name in names], codes)
        well_formed &= np.isfinite(strengths) | ~own
        types = batch.column("types")
        codes = np.where(own, codes + len(types.names), types.codes)
        types = Ids([*types.names, *(name or "" for name in names)], codes)
        batch = replace(batch, ratings=strengths, types=types)
    return batch, well_formed


def _meaning(name: str, rules: Rules) -> _Meaning:
    """It fails for a type that needs more fields than the columns hold."""
    if name == UNTYPED:
        return _Meaning(Kind.BEHAVIOR)
    event = Event.parse({"type": name, "user": "u", "item": "i", "rating": 0}, 0, rules.behaviors)
    return _Meaning(event.kind, event.rating, event.type)


def _named_type(name: str) -> str:
    given = {"type": UNTYPED, "behavior": name, "user": "u", "item": "i", "strength": 0}
    return Event.parse(given, 0).type


def _ids(column: Column) -> Ids:
    """The empty text where there is none, or a bad one."""
    distinct, codes = column.distinct()
    with suppress(EventError, UnicodeDecodeError):
        return Ids(fields.parse_ids([(raw or b"").decode() for raw in distinct], "id"), codes)
    return Ids(*_parse_distinct(column, fields.parse_id, "", ""))


def _numbers(column: Column) -> np.ndarray:
    """Infinite where there is none, and NaN where it is bad."""
    return np.take(*_parse_distinct(column, fields.parse_rating, math.nan, math.inf))


def _times(column: Column) -> np.ndarray:
    """As `_numbers`. Times seldom repeat, so plain digits are read all at once."""
    if column.is_absent():
        return np.full(len(column.spans), math.inf)
    times = column.whole_numbers()
    # A column of epoch seconds, which lie above dates such as 20240301, needs no closer look.
    if not 1e8 <= times.min() <= times.max() < fields.MILLISECONDS_FROM:
        times[fields.may_be_date(times)] = math.nan
        times = fields.in_seconds(times)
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
