"""Log entries, whoever wrote them, as batches of checked events and as rejections."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from typing import TypeVar, cast

import numpy as np

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import EventError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.stream import entries, frames
from streamrec.stream.log import Entry, EntryId, Fields
from streamrec.stream.records import Rules
from streamrec.stream.rejected import Refusal

T = TypeVar("T")


@dataclass(slots=True)
class Step:
    """What one packed entry, or a run of plain ones, asks of the fold."""

    entry: EntryId
    """The last of the entries."""
    header: frames.Header | None = None
    batch: Batch | None = None
    forgotten: dict[str, EntryId] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    entries: int = 1
    catalog: list[tuple[EntryId, CatalogEvent]] = field(default_factory=list)


def size_of(page: Sequence[Entry]) -> int:
    return sum(map(len, chain.from_iterable([given for _, given in page])))


def decode(page: Sequence[Entry], rules: Rules) -> Iterator[Step]:
    """Decode entries that begin under `rules`. Only a frame of a later release raises."""
    for alone, run in groupby(page, _stands_alone if size_of(page) > frames.MAX_BYTES else _packed):
        if not alone:
            yield _decode_plain(list(run), rules)
            continue
        for entry in run:
            step = _decode_packed(entry, rules)
            if isinstance(step.header, frames.Configuration):
                rules = Rules.of(step.header)
            yield step


def _packed(entry: Entry) -> bool:
    return entry[1][0] == entries.PACKED


def _stands_alone(entry: Entry) -> bool:
    return _packed(entry) or size_of([entry]) > frames.MAX_BYTES


def _decode_packed(entry: Entry, rules: Rules) -> Step:
    source, given = EntryId.parse(entry[0]), entry[1]
    if size_of([entry]) > frames.MAX_BYTES:
        reason = f"the entry is larger than the limit of {frames.MAX_BYTES >> 20} MiB"
        return Step(source, refusals=[Refusal(source, given, reason)])
    try:
        header, batch, catalog = entries.unwrap(source, given)
    except frames.DamageError as error:
        reason = f"the packed entry is damaged: {error}"
        return Step(source, refusals=[Refusal(source, given, reason)])
    if batch is None or not isinstance(header, frames.Events):
        return Step(source, header, catalog=[(source, event) for event in catalog])
    # Restored ratings were accepted once, perhaps under another scale.
    faults = {} if header.restored_at else batch.faults(rules.scale, source.time)
    refusals = [
        Refusal(source, entries.plain(batch.event(row)), reason) for row, reason in faults.items()
    ]
    if faults:
        batch = batch.take(np.delete(np.arange(len(batch)), list(faults)))
    return Step(source, header, batch, dict.fromkeys(_forgets(batch).values(), source), refusals)


def _forgets(batch: Batch) -> dict[int, str]:
    rows = np.flatnonzero(batch.kinds == Kind.FORGET).tolist()
    return {row: batch.users.names[batch.users.codes[row]] for row in rows}


def _decode_plain(run: Sequence[Entry], rules: Rules) -> Step:
    """Read well-formed ratings by the column, and leave every other entry to `Event.parse`."""
    arrivals = np.array([int(entry[: entry.index(b"-")]) for entry, _ in run], np.float64) / 1000
    batch, usual = _read_as_ratings([given for _, given in run], arrivals)
    # Each event is held against its own arrival, so measure times from there.
    usual[list(replace(batch, times=batch.times - arrivals).faults(rules.scale, 0))] = False
    step = Step(EntryId.parse(run[-1][0]), batch=batch, entries=len(run))
    if usual.all():
        return step
    others: dict[int, Event] = {}
    for row in np.flatnonzero(~usual).tolist():
        source, given = EntryId.parse(run[row][0]), run[row][1]
        try:
            event = entries.checked(entries.as_mapping(given), source.time, rules)
        except EventError as error:
            step.refusals.append(Refusal(source, given, str(error)))
            continue
        if isinstance(event, CatalogEvent):
            step.catalog.append((source, event))
            continue
        others[row] = event
        if event.kind is Kind.FORGET:
            step.forgotten[event.user] = source
    rows = np.where(usual, np.arange(len(run)), -1)
    rows[list(others)] = len(run) + np.arange(len(others))
    step.batch = Batch.join([batch, Batch.of(list(others.values()))]).take(rows[rows >= 0])
    return step


def _read_as_ratings(run: list[Fields], arrivals: np.ndarray) -> tuple[Batch, np.ndarray]:
    """Every entry as if it were a rating, and a mask of those that are one."""
    column = _columns(run)
    users = Ids(*_parse_distinct(column(b"user"), fields.parse_id, ""))
    items = Ids(*_parse_distinct(column(b"item"), fields.parse_id, ""))
    numbers = partial(_parse_distinct, failed=math.nan)
    ratings = np.take(*numbers(column(b"rating"), fields.parse_rating))
    stamps = _whole_seconds(column(b"timestamp"))
    if stamps is None:
        stamps = np.take(*numbers(column(b"timestamp"), fields.parse_time, absent=math.inf))
    usual = np.take(*_parse_distinct(column(b"type"), "rate".__eq__, False, absent=True))
    usual &= ~np.isnan(ratings + stamps)
    for ids in users, items:
        if "" in ids.names:
            usual &= np.take([bool(name) for name in ids.names], ids.codes)
    dated = np.isfinite(stamps)
    kinds = np.full(len(run), Kind.RATE, np.uint8)
    return Batch(kinds, users, items, ratings, np.where(dated, stamps, arrivals), dated), usual


def _whole_seconds(column: Sequence[bytes | None]) -> np.ndarray | None:
    """Times seldom repeat, so read them at once where `parse_time` would leave them as they are."""
    if not all(column) or not b"".join(texts := cast(Sequence[bytes], column)).isdigit():
        return None
    seconds = np.fromiter(map(float, texts), np.float64, len(texts))
    return seconds if seconds.max() < fields.MILLISECONDS_FROM else None


def _columns(run: list[Fields]) -> Callable[[bytes], Sequence[bytes | None]]:
    """A way to get one field of every entry, with None where an entry lacks it."""
    names, width = run[0][::2], len(run[0])
    flat = list(chain.from_iterable(run))
    if len(set(map(len, run))) == 1 and flat[::2] == [*names] * len(run) and not width % 2:
        places = {name: 2 * place + 1 for place, name in enumerate(names)}
        return lambda name: flat[places[name] :: width] if name in places else [None] * len(run)
    rows = [dict(zip(given[::2], given[1::2], strict=False)) for given in run]
    return lambda name: [row.get(name) for row in rows]


def _parse_distinct(
    column: Sequence[bytes | None], parse: Callable[[str], T], failed: T, absent: T | None = None
) -> tuple[list[T], np.ndarray]:
    """Parse each distinct value once. Return the results, and each row's place among them."""
    if column.count(column[0]) == len(column) > 1:
        return _parse_distinct(column[:1], parse, failed, absent)[0], np.zeros(
            len(column), np.int32
        )
    places = {raw: place for place, raw in enumerate(dict.fromkeys(column))}
    values = []
    for raw in places:
        try:
            values.append((absent or failed) if raw is None else parse(raw.decode()))
        except (EventError, UnicodeDecodeError):
            values.append(failed)
    return values, np.fromiter(map(places.get, column), np.int32, len(column))
