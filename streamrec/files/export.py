"""Batches become a file that `read_ratings` turns back into the same ratings."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from streamrec.errors import FileError
from streamrec.events import Batch, Kind
from streamrec.files import spreadsheet
from streamrec.files.scratch import Scratch, blaming, open_scratch

_FORMATS = {
    ".csv": "FORMAT csv, HEADER",
    ".parquet": "FORMAT parquet, COMPRESSION zstd",
    ".jsonl": "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\t'",
}
_TYPE = f"{[kind.name.lower() for kind in Kind]!r}[kind + 1]"


def write_ratings(path: str | os.PathLike[str], batches: Iterable[Batch]) -> int:
    """Write a state's events, and return how many. The file appears whole or not at all.

    JSON Lines holds every event. CSV and Parquet hold the ratings and likes, without the markers
    of deleted ones, and have a `type` column only if there are likes.
    """
    with blaming(os.fspath(path)):
        suffix = Path(path).suffix.lower()
        if suffix not in _FORMATS:
            raise FileError(f"cannot tell the format; end the name in {', '.join(_FORMATS)}")
        target = Path(path).resolve()
        partial = target.with_name(f".streamrec-{secrets.token_hex(8)}.partial")
        try:
            # Created first, so that a folder that cannot be written fails before the work.
            with partial.open("xb") as file, open_scratch() as scratch:
                if target.exists():
                    shutil.copymode(target, partial)
                count, written = _write(scratch, suffix, batches)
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
        """CREATE TABLE events
        (kind UTINYINT, "user" VARCHAR, item VARCHAR, rating DOUBLE, "timestamp" DOUBLE)"""
    )
    for batch in batches:
        kept = np.isin(batch.kinds, [Kind.RATE, Kind.LIKE]) | (suffix == ".jsonl")
        spell = spreadsheet.protect if suffix == ".csv" else str
        _insert(scratch, batch if kept.all() else batch.take(kept), spell)
    count, likes = scratch.row(f"SELECT count(*), bool_or(kind = {Kind.LIKE:d}) FROM events")
    written = scratch.folder / "output"
    query = _json_lines() if suffix == ".jsonl" else _table(as_text=suffix == ".csv", likes=likes)
    scratch.db.execute(f"COPY ({query} FROM events) TO ? ({_FORMATS[suffix]})", [str(written)])
    return count, written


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
        SELECT kind, "user", item, if(kind = {Kind.RATE:d}, rating, NULL), time FROM batch"""
    )


def _table(as_text: bool, likes: bool) -> str:
    numbers = [_shortest(name) if as_text else f'"{name}"' for name in ("rating", "timestamp")]
    columns = f'"user", item, {numbers[0]} AS rating, {numbers[1]} AS "timestamp"'
    return f"SELECT {columns}, {_TYPE} AS type" if likes else f"SELECT {columns}"


def _json_lines() -> str:
    """Each line is an event as producers send it. `concat` passes over a NULL."""
    return f"""SELECT concat(
        '{{', CASE WHEN kind <> {Kind.RATE:d} THEN '"type":"' || {_TYPE} || '",' END,
        '"user":', to_json("user"), ',"item":', to_json(item),
        ',"rating":' || {_shortest("rating")}, ',"timestamp":', {_shortest("timestamp")}, '}}')"""


def _shortest(column: str) -> str:
    """SQL for a number as exact text. Of whole ones, only 20210314 and the like keep `.0`."""
    value = f'"{column}"'
    # Bare, eight digits could be read as a date.
    bare = f"{value} = trunc({value}) AND {value} NOT BETWEEN 19700101 AND 21000101"
    return f"if({bare}, {value}::BIGINT::VARCHAR, {value}::VARCHAR)"
