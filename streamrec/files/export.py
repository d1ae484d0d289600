"""Batches become a file that `read_ratings` turns back into the same state."""

import os
import secrets
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import FileError
from streamrec.events import Batch, Ids, Kind
from streamrec.files import spreadsheet
from streamrec.files.backup import Recorded, extra_lines
from streamrec.files.scratch import Scratch, blaming, open_scratch
from streamrec.log.append import rows_of, user_of

_FORMATS = {
    ".csv": "FORMAT csv, HEADER",
    ".parquet": "FORMAT parquet, COMPRESSION zstd",
    ".jsonl": "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t'",
}
_ALWAYS = "user", "item", "rating", "timestamp"
_COLUMNS = *_ALWAYS, "type", "behavior", "strength", "order", "value", "recommendation"
_NUMBERS = "rating", "timestamp", "strength", "value"


def write_ratings(
    path: str | os.PathLike[str],
    batches: Iterable[Batch],
    catalog: Sequence[CatalogEvent] = (),
    settings: Recorded | None = None,
    format: str | None = None,
    user: str | None = None,
) -> int:
    """Write a state's events, and return how many rows that took. The file appears whole or not
    at all, in the `format` given or else the one that its name ends in.

    JSON Lines holds everything. CSV and Parquet hold the ratings and interactions, with only the
    columns that some row needs. With `user`, the file has only that user's events and record.
    """
    settings = settings or Recorded()
    if user is not None:
        batches = (batch.take(rows_of(batch, [user])) for batch in batches)
        catalog = [event for event in catalog if user_of(event) == user]
        settings = Recorded(settings.scale, settings.event_types)
    with blaming(os.fspath(path)):
        suffix = f".{format}" if format else Path(path).suffix.lower()
        if suffix not in _FORMATS:
            raise FileError(f"cannot tell the format; end the name in {', '.join(_FORMATS)}")
        if Path(path).exists() and not Path(path).is_file():
            raise FileError("this is a folder, a pipe or a device; name a file, or - for a pipe")
        if suffix != ".jsonl":
            batches = (batch.take(batch.kinds != Kind.UNRATE) for batch in batches)
        behaviors = {**fields.BEHAVIORS, **settings.event_types}
        parts = (_columns(batch, suffix, behaviors) for batch in batches if len(batch))
        target = Path(path).resolve()
        partial = target.with_name(f".streamrec-{secrets.token_hex(8)}.partial")
        try:
            # Created first, so that a folder that cannot be written fails before the work.
            with partial.open("xb") as file, open_scratch() as scratch:
                if target.exists():
                    shutil.copymode(target, partial)
                count, written = _write(scratch, suffix, parts)
                if suffix == ".jsonl":
                    file.writelines(map(str.encode, extra_lines(settings, catalog)))
                    count += len(catalog)
                with written.open("rb") as finished:
                    shutil.copyfileobj(finished, file, 1 << 20)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return count


def _write(scratch: Scratch, suffix: str, parts: Iterable[dict[str, Any]]) -> tuple[int, Path]:
    declared = (f'"{name}" {"DOUBLE" if name in _NUMBERS else "VARCHAR"}' for name in _COLUMNS)
    scratch.db.execute(f"CREATE TABLE events (kind UTINYINT, {', '.join(declared)})")
    for columns in parts:
        scratch.db.register("batch", {name: np.ascontiguousarray(c) for name, c in columns.items()})
        texts = [name for name, cells in columns.items() if cells.dtype == object]
        nulls = ", ".join(f"""nullif("{name}", '') AS "{name}" """ for name in texts)
        scratch.db.execute(f"INSERT INTO events BY NAME SELECT * REPLACE ({nulls}) FROM batch")
    counted = ", ".join(f'count("{name}")' for name in _COLUMNS)
    count, *filled = scratch.row(f"SELECT count(*), {counted} FROM events")
    used = [name for name, cells in zip(_COLUMNS, filled, strict=True) if cells or name in _ALWAYS]
    cells = _json_line(used) if suffix == ".jsonl" else _table(used, suffix == ".csv")
    # By content alone, so that one state gives one file. What is stored beside a tombstone of the
    # same time came after it, as behaviour did after a rating.
    rest = ", ".join(f'events."{name}"' for name in used[1:])
    order = f'events."user", events."timestamp", kind <> {Kind.UNRATE:d}, kind, {rest}'
    query, written = f"SELECT {cells} FROM events ORDER BY {order}", scratch.folder / "output"
    scratch.db.execute(f"COPY ({query}) TO ? ({_FORMATS[suffix]})", [str(written)])
    return count, written


def _columns(batch: Batch, suffix: str, behaviors: Mapping[str, float]) -> dict[str, Any]:
    """The cells of a batch's rows. An empty text or NaN is a field that the row lacks."""

    def texts(ids: Ids) -> NDArray[Any]:
        names = map(spreadsheet.protect, ids.names) if suffix == ".csv" else ids.names
        return np.where(list(map(bool, ids.names)), np.array(list(names), object), "")[ids.codes]

    is_rating, is_behavior = batch.kinds == Kind.RATE, batch.kinds == Kind.BEHAVIOR
    columns = {"user": texts(batch.users), "item": texts(batch.items), "timestamp": batch.times}
    columns |= {"kind": batch.kinds, "rating": np.where(is_rating, batch.ratings, np.nan)}
    if not is_rating.all():
        columns["type"] = np.array(["", *fields.STATEMENT_TYPES[1:]], object)[batch.kinds]
    if is_behavior.any():
        # A row names its type outright only if every reader will give that the stored strength.
        types = batch.column("types")
        usual = {n: s for n, s in fields.BEHAVIORS.items() if behaviors[n] == s and n != "dwell"}
        plain = np.take([usual.get(n, np.nan) for n in types.names], types.codes) == batch.ratings
        columns["type"] = np.where(plain, names := texts(types), columns["type"])
        columns["behavior"] = np.where(plain, "", names)
        columns["strength"] = np.where(is_behavior & ~plain, batch.ratings, np.nan)
    details = {"order": batch.orders, "recommendation": batch.recommendations}
    columns |= {name: texts(ids) for name, ids in details.items() if ids is not None}
    return columns if batch.values is None else columns | {"value": batch.values}


def _table(names: Sequence[str], as_text: bool) -> str:
    cells = {
        name: _shortest(name) if as_text and name in _NUMBERS else f'"{name}"' for name in names
    }
    cells |= {"type": "coalesce(type, 'rate')"} if "type" in cells else {}
    return ", ".join(f'{cell} AS "{name}"' for name, cell in cells.items())


def _json_line(names: Sequence[str]) -> str:
    """An event as producers send it. `concat_ws` passes over a NULL."""
    cells = (
        f"""'"{name}":' || {_shortest(name) if name in _NUMBERS else f'to_json("{name}")'}"""
        for name in sorted(names, key=lambda name: name != "type")
    )
    return f"'{{' || concat_ws(',', {', '.join(cells)}) || '}}'"


def _shortest(column: str) -> str:
    """SQL for a number as exact text. Of whole ones, only 20210314 and the like keep `.0`."""
    value = f'"{column}"'
    # Bare, eight digits could be read as a date.
    bare = f"{value} = trunc({value}) AND {value} NOT BETWEEN 19700101 AND 21000101"
    return f"if({bare}, {value}::BIGINT::VARCHAR, {value}::VARCHAR)"
