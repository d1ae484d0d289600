"""The stored binary format of packed entries and of snapshots.

`entries` and `snapshots` write and read frames here.

    frame   = "SREC", version (u16), CRC-32 of all the rest (u32), zlib(payload)
    payload = the header's length (u32), the header as JSON, the columns that it lists

Numbers are little-endian. A release that adds a kind of header or of event writes a higher
version on the frames that hold one, so that older releases stop instead of skipping it.
Version 2 brought the catalog and recorded types of behaviour. Version 3 brought the type, order,
value and recommendation of an interaction, refunds, impressions, `update-item`, expiry, learned
weights and idempotency keys.
"""

import struct
from collections.abc import Iterator, Sequence, Sized
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from isal import isal_zlib as zlib
from numpy.typing import NDArray
from pydantic import (
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from streamrec import fields
from streamrec.catalog import (
    CatalogEvent,
)
from streamrec.errors import EventError
from streamrec.events import COLUMNS, UNTYPED, Batch, Ids, Kind
from streamrec.log.catalog_rows import Row, as_events, as_row
from streamrec.log.position import START, EntryId, Position
from streamrec.log.protocol import NewerFormatError
from streamrec.log.records import Rules, Stored, StoredRules

VERSION = 3
MAX_BYTES = 16 * 2**20

# Few enough that reading or writing them holds the GIL for only a few milliseconds.
_RECORDS_PER_FRAME = 1000
_PREFIX = struct.Struct("<4sHI")
_MAGIC = b"SREC"
_Type = Literal["<u1", "<u2", "<u4", "<f4", "<f8"]
_REQUIRED_COLUMNS = "kinds", "users", "items", "ratings", "times", "dated"
# An interaction's columns. Each is left out unless some event has that field.
_DETAILS = "types", "orders", "values", "recommendations"
_OptionalIds = list[Annotated[str, Field(max_length=fields.MAX_ID_LENGTH)]]


class Events(Stored):
    """Heads the columns of a `Batch`. A column of text holds places in the list of its name."""

    kind: Literal["events"] = "events"
    size: Annotated[int, Field(ge=1, le=2**20)]
    users: list[str]
    items: list[str]
    types: _OptionalIds = Field(default_factory=list)
    orders: _OptionalIds = Field(default_factory=list)
    recommendations: _OptionalIds = Field(default_factory=list)
    columns: dict[str, _Type]
    restored_at: EntryId | None = None
    """For ratings that a repair appends again, the entry at which they were held."""
    replaces: bool = False
    """Whether its forgets only make room for its other events, and nobody has asked for them."""


class Catalog(Stored):
    """Changes to the catalog, in order."""

    model_config = ConfigDict(defer_build=True)

    kind: Literal["catalog"] = "catalog"
    rows: list[Row]
    restored_at: EntryId | None = None


class Configuration(StoredRules):
    """The recorded settings from here on."""

    kind: Literal["configuration"] = "configuration"
    restored_at: EntryId | None = None
    """For settings that a repair records again, the last entry known to have changed them."""


class ControlEntry(Stored):
    """An entry without events. `repair` asks every worker to append what only it holds.

    A `clock` entry is appended for its id, which tells the store's time. A `keys` entry ends a
    repair, and brings back the idempotency keys.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal["marker"] = "marker"
    purpose: Literal["compact", "repair", "clock", "keys"]
    keys: bytes = b""


class Forgets(Stored):
    """The latest forgets that a snapshot includes. No id is stored."""

    salt: str
    by_hash: dict[str, tuple[EntryId, EntryId, bool]]
    """The first and the latest entry that held each, and its `Events.replaces`."""


class Versions(Stored):
    """Which of the latest changes a snapshot includes. A restore goes by that."""

    recent: list[tuple[int, EntryId, EntryId]]
    """A record's place in the catalog, and the entries that last replaced and last updated it."""
    others: EntryId
    """No other record has changed since this entry."""
    removals: list[EntryId] = Field(default_factory=list)
    """The catalog begins with a deletion or an unhiding for each of these entries."""
    forgets: Forgets | None = None
    compacted: EntryId = START
    """The entry of the latest compaction."""


class Manifest(StoredRules):
    """The first chunk of a snapshot."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal["manifest"] = "manifest"
    position: Position
    keys: bytes = b""
    """The latest idempotency keys, as `RecentKeys` stores them."""
    versions: Versions | None = None
    checksums: list[int]
    """The CRC-32 of each later chunk's payload, which fixes their number and order."""


Header = Events | Catalog | Configuration | ControlEntry | Manifest


class Frame(NamedTuple):
    header: Header
    batch: Batch | None = None
    catalog: Sequence[CatalogEvent] = ()


class DamageError(EventError):
    """Bytes that are not what streamrec wrote."""


def version_of(content: Batch | Configuration | ControlEntry) -> int:
    """The lowest that can hold it."""
    if isinstance(content, Batch):
        return 3 if any(getattr(content, name) is not None for name in _DETAILS) else 1
    if isinstance(content, Configuration):
        return Rules.of(content).version
    return 3 if content.purpose in ("clock", "keys") else 1


def serialize(header: Header, *columns: NDArray[Any]) -> bytes:
    text = header.model_dump_json().encode()
    return b"".join([len(text).to_bytes(4, "little"), text, *(c.tobytes() for c in columns)])


def serialize_batch(
    batch: Batch, restored_at: EntryId | None = None, replaces: bool = False
) -> Iterator[bytes]:
    """Payloads that hold `batch` between them: one, unless its ids are very long."""
    if not len(batch):
        return
    present = {name: column for name in COLUMNS if (column := getattr(batch, name)) is not None}
    columns = {name: _narrow(getattr(column, "codes", column)) for name, column in present.items()}
    # All are given, since pydantic is slow to look up a default's factory.
    tables: dict[str, Any] = {name: [] for name in _DETAILS if name != "values"}
    tables |= {name: list(each.names) for name, each in present.items() if isinstance(each, Ids)}
    header = Events.model_construct(
        size=len(batch),
        columns={name: kind for name, (kind, _) in columns.items()},
        restored_at=restored_at,
        replaces=replaces,
        **tables,
    )
    payload = serialize(header, *(column for _, column in columns.values()))
    if len(payload) <= MAX_BYTES // 2:
        yield payload
        return
    middle = (len(batch) + 1) // 2
    for half in slice(middle), slice(middle, None):
        yield from serialize_batch(batch.take(half), restored_at, replaces)


def serialize_catalog(
    events: Sequence[CatalogEvent], restored_at: EntryId | None = None
) -> Iterator[bytes]:
    """Payloads that hold `events` between them."""
    for start in range(0, len(events), _RECORDS_PER_FRAME):
        some = events[start : start + _RECORDS_PER_FRAME]
        try:
            rows = list(map(as_row, some))
            payload = serialize(Catalog(rows=rows, restored_at=restored_at))
        except EventError:
            raise
        except (KeyError, TypeError, ValueError):
            raise EventError("a catalog event is not valid; build it with `parse`") from None
        if len(payload) <= MAX_BYTES // 2:
            yield payload
        else:
            yield from serialize_catalog(some[: len(some) // 2], restored_at)
            yield from serialize_catalog(some[len(some) // 2 :], restored_at)


def _narrow(column: NDArray[Any]) -> tuple[_Type, NDArray[Any]]:
    """The column in the smallest type that holds it exactly."""
    with np.errstate(invalid="ignore", over="ignore"):
        for kind in get_args(_Type)[:-1]:
            narrow = column.astype(kind)
            if np.array_equal(narrow, column, equal_nan=kind == "<f4"):
                return kind, narrow
    return "<f8", column.astype("<f8")


def seal(payload: bytes, version: int = 1) -> bytes:
    """Compress and checksum. This is the slow half of writing, and runs without the GIL."""
    body = zlib.compress(payload, 1)
    return _PREFIX.pack(_MAGIC, version, _checksum(version, body)) + body


def _checksum(version: int, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(_MAGIC + version.to_bytes(2, "little")))


def unseal(frame: bytes, what: str) -> bytes:
    """The payload of `frame`, which an error about its version calls `what`."""
    magic, version, checksum = _PREFIX.unpack_from(frame.ljust(_PREFIX.size))
    body = frame[_PREFIX.size :]
    if magic != _MAGIC or checksum != _checksum(version, body):
        raise DamageError("its checksum does not match")
    if version > VERSION:
        raise NewerFormatError(what, version)
    inflater = zlib.decompressobj()
    try:
        payload = inflater.decompress(body, MAX_BYTES + 1)
    except zlib.error:  # type: ignore[misc]  # its stub declares an instance
        raise DamageError("it cannot be decompressed") from None
    if len(payload) > MAX_BYTES:
        raise DamageError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MiB")
    if not inflater.eof:
        raise DamageError("it is cut short")
    return payload


@cache
def _headers() -> TypeAdapter[Header]:
    return TypeAdapter(Annotated[Header, Field(discriminator="kind")])


def parse(payload: bytes) -> Frame:
    """Read a payload, trusting nothing in it."""
    end = 4 + int.from_bytes(payload[:4], "little")
    try:
        header = _headers().validate_json(payload[4:end])
    except ValidationError:
        raise DamageError("its header is not valid") from None
    try:
        if isinstance(header, Catalog):
            return Frame(header, catalog=as_events(header.rows))
        if isinstance(header, Events):
            with np.errstate(invalid="ignore"):
                return Frame(header, _as_batch(header, _columns(header, payload, end)))
    except EventError as error:
        raise DamageError(str(error)) from None
    return Frame(header)


def _columns(header: Events, payload: bytes, end: int) -> dict[str, NDArray[Any]]:
    expected = [*_REQUIRED_COLUMNS, *(name for name in _DETAILS if name in header.columns)]
    widths = [np.dtype(kind).itemsize for kind in header.columns.values()]
    if list(header.columns) != expected or end + header.size * sum(widths) != len(payload):
        raise DamageError("its columns do not match its header")
    columns = {}
    for name, kind in header.columns.items():
        columns[name] = np.frombuffer(payload, kind, header.size, end)
        end += columns[name].nbytes
    return columns


def _as_batch(header: Events, columns: dict[str, NDArray[Any]]) -> Batch:
    def codes(name: str, choices: Sized) -> NDArray[Any]:
        if columns[name].dtype.kind != "u" or columns[name].max() >= len(choices):
            raise EventError("a column points outside its table")
        return columns[name]

    def ids(name: str) -> Ids:
        table = getattr(header, name)
        return Ids(table, codes(name, table).astype(np.int32))

    kinds, ratings = codes("kinds", Kind), columns["ratings"]
    valued = (kinds == Kind.RATE.value) | (kinds == Kind.BEHAVIOR.value)
    times = columns["times"].astype(np.float64)
    details: dict[str, Any] = {
        name: columns[name].astype(np.float64) if name == "values" else ids(name)
        for name in _DETAILS
        if name in columns
    }
    # Each rule is a range, so a column whose extremes keep it keeps it throughout.
    fields.parse_rating(float(np.abs(ratings).max(initial=0, where=valued)))
    fields.parse_time(float(times.min()))
    fields.parse_time(latest := float(times.max()))
    batch = Batch(
        kinds.astype(np.uint8),
        ids("users"),
        ids("items"),
        np.where(valued, ratings, np.float64("nan")),
        # Before version 3, an entry id in microseconds could leave times in milliseconds.
        times if latest < fields.MILLISECONDS_FROM else fields.in_seconds(times),
        columns["dated"].astype(np.bool_),
        **details,
    )
    _check_ids(batch.users, slice(None), "user")
    _check_ids(batch.items, kinds != Kind.FORGET.value, "item")
    if batch.values is not None:
        fields.parse_rating(float(np.fmax.reduce(np.abs(batch.values), initial=0)), "value")
    for name in set(header.types) & set(fields.STATEMENT_TYPES) - {UNTYPED}:
        raise EventError(f"{name!r} is not a type of behavior")
    return batch


def _check_ids(ids: Ids, rows: slice | NDArray[np.bool_], role: str) -> None:
    lengths = set(map(len, ids.names))
    if 0 in lengths:
        lengths = set(map(len, ids.take(rows).names))
    for length in lengths:
        fields.parse_id("x" * length, role)
