"""Batches become a file that `read_ratings` turns back into the same state."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import FileError
from streamrec.events import Batch, Kind
from streamrec.files import spreadsheet
from streamrec.files.backup import Recorded, extra_lines
from streamrec.files.scratch import Scratch, blaming, open_scratch

_FORMATS = {
    ".csv": "FORMAT csv, HEADER",
    ".parquet": "FORMAT parquet, COMPRESSION zstd",
    ".jsonl": "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t'",
}
_TYPE = f"{list(fields.STATEMENT_TYPES)!r}[kind + 1]"
_IS_SIGNAL = f"kind = {Kind.BEHAVIOR:d}"


def write_ratings(
    path: str | os.PathLike[str],
    batches: Iterable[Batch],
    catalog: Sequence[CatalogEvent] = (),
    settings: Recorded | None = None,
    format: str | None = None,
) -> int:
    """Write a state's events, and return how many rows that took. The file appears whole or not
    at all, in the `format` given or else the one that its name ends in.

    JSON Lines holds everything. CSV and Parquet hold only what counts now, a row for each user and
    item, and have the columns `type` and `strength` only if some row needs them.
    """
    with blaming(os.fspath(path)):
        suffix = f".{format}" if format else Path(path).suffix.lower()
        if suffix not in _FORMATS:
            raise FileError(f"cannot tell the format; end the name in {', '.join(_FORMATS)}")
        if Path(path).exists() and not Path(path).is_file():
            raise FileError("this is a folder, a pipe or a device; name a file, or - for a pipe")
        target = Path(path).resolve()
        partial = target.with_name(f".streamrec-{secrets.token_hex(8)}.partial")
        try:
            # Created first, so that a folder that cannot be written fails before the work.
            with partial.open("xb") as file, open_scratch() as scratch:
                if target.exists():
                    shutil.copymode(target, partial)
                count, written = _write(scratch, suffix, batches)
                if suffix == ".jsonl":
                    file.writelines(map(str.encode, extra_lines(settings or Recorded(), catalog)))
                    count += len(catalog)
                with written.open("rb") as finished:
                    shutil.copyfileobj(finished, file, 1 << 20)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return count


def _write(scratch: Scratch, suffix: str, batches: Iterable[Batch]) -> tuple[int, Path]:
    scratch.db.execute(
        """CREATE TABLE events (kind UTINYINT, "user" VARCHAR, item VARCHAR,
        rating DOUBLE, "timestamp" DOUBLE, strength DOUBLE)"""
    )
    for batch in batches:
        kept = np.isin(batch.kinds, [Kind.RATE, Kind.LIKE, Kind.BEHAVIOR]) | (suffix == ".jsonl")
        spell = spreadsheet.protect if suffix == ".csv" else str
        _insert(scratch, batch if kept.all() else batch.take(kept), spell)
    typed, signals = scratch.row(
        f"SELECT bool_or(kind <> {Kind.RATE:d}), bool_or({_IS_SIGNAL}) FROM events"
    )
    if signals and suffix != ".jsonl":
        _drop_waiting_signals(scratch)
    (count,) = scratch.row("SELECT count(*) FROM events")
    written = scratch.folder / "output"
    query = _json_lines() if suffix == ".jsonl" else _table(suffix == ".csv", typed, signals)
    scratch.db.execute(f"COPY ({query} FROM events) TO ? ({_FORMATS[suffix]})", [str(written)])
    return count, written


def _drop_waiting_signals(scratch: Scratch) -> None:
    """A rating or a like counts before any signal, and else the strongest, at its earliest."""
    scratch.db.execute(
        f"""DELETE FROM events WHERE {_IS_SIGNAL} AND rowid IN (
            SELECT rowid FROM events QUALIFY 1 < row_number() OVER (
                PARTITION BY "user", item ORDER BY {_IS_SIGNAL}, strength DESC, "timestamp"))"""
    )


def _insert(scratch: Scratch, batch: Batch, spell: Callable[[str], str]) -> None:
    users, items = (
        np.array(list(map(spell, ids.names)), object)[ids.codes]
        for ids in (batch.users, batch.items)
    )
    columns = {
        "kind": batch.kinds,
        "user": users,
        "item": items,
        "rating": batch.ratings,
        "time": batch.times,
    }
    scratch.db.register("batch", {name: np.ascontiguousarray(c) for name, c in columns.items()})
    scratch.db.execute(
        f"""INSERT INTO events
        SELECT kind, "user", item, if(kind = {Kind.RATE:d}, rating, NULL), time,
            if({_IS_SIGNAL}, rating, NULL) FROM batch"""
    )


def _table(as_text: bool, typed: bool, signals: bool) -> str:
    def number(name: str) -> str:
        return f'{_shortest(name)} AS "{name}"' if as_text else f'"{name}"'

    columns = ['"user"', "item", number("rating"), number("timestamp")]
    columns += [f"{_TYPE} AS type"] if typed else []
    columns += [number("strength")] if signals else []
    return f"SELECT {', '.join(columns)}"


def _json_lines() -> str:
    """Each line is an event as producers send it. `concat` passes over a NULL."""
    return f"""SELECT concat(
        '{{', CASE WHEN kind <> {Kind.RATE:d} THEN '"type":"' || {_TYPE} || '",' END,
        '"user":', to_json("user"), ',"item":', to_json(item),
        ',"rating":' || {_shortest("rating")}, ',"strength":' || {_shortest("strength")},
        ',"timestamp":', {_shortest("timestamp")}, '}}')"""


def _shortest(column: str) -> str:
    """SQL for a number as exact text. Of whole ones, only 20210314 and the like keep `.0`."""
    value = f'"{column}"'
    # Bare, eight digits could be read as a date.
    bare = f"{value} = trunc({value}) AND {value} NOT BETWEEN 19700101 AND 21000101"
    return f"if({bare}, {value}::BIGINT::VARCHAR, {value}::VARCHAR)"
