"""Batches become a file that `read_ratings` turns back into the same state."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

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
_COLUMNS = (
    *("user", "item", "rating", "timestamp", "type", "strength"),
    *("behavior", "order", "value", "recommendation"),
)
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
    with replacing(path, format) as partial, open_scratch() as scratch, partial.open("wb") as file:
        suffix = partial.suffix
        events = _sorted(Batch.join(list(batches)), suffix == ".jsonl")
        if suffix == ".jsonl":
            file.writelines(map(str.encode, extra_lines(settings, catalog)))
        columns = _columns(events, suffix, {**fields.BEHAVIORS, **settings.event_types})
        used = [name for name in _COLUMNS if name in columns]
        # Every column of objects is text. Before 2.0, DuckDB fails on one whose sample is all None.
        scratch.db.execute("SET pandas_analyze_sample = 0")
        scratch.db.register("batch", {name: np.ascontiguousarray(columns[name]) for name in used})
        cells = _json_line(used) if suffix == ".jsonl" else _table(used, suffix == ".csv")
        copy_out(scratch, f"SELECT {cells} FROM batch", suffix, file)
    return len(events) + (len(catalog) if suffix == ".jsonl" else 0)


@contextmanager
def replacing(path: str | os.PathLike[str], format: str | None = None) -> Iterator[Path]:
    """A file with its format's suffix, which takes the place of `path` once it is whole."""
    with blaming(os.fspath(path)):
        suffix, target = f".{format}" if format else Path(path).suffix.lower(), Path(path).resolve()
        if suffix not in _FORMATS:
            raise FileError(f"cannot tell the format; end the name in {', '.join(_FORMATS)}")
        if Path(path).exists() and not Path(path).is_file():
            raise FileError("this is a folder, a pipe or a device; name a file")
        # Created first, so that a folder that cannot be written fails before the work.
        with TemporaryDirectory(prefix=".streamrec-", dir=target.parent) as folder:
            yield (partial := Path(folder, f"partial{suffix}"))
            with partial.open("ab") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)


def copy_out(scratch: Scratch, query: str, suffix: str, file: IO[bytes]) -> None:
    written = scratch.folder / "output"
    scratch.db.execute(f"COPY ({query}) TO ? ({_FORMATS[suffix]})", [str(written)])
    with written.open("rb") as finished:
        shutil.copyfileobj(finished, file, 1 << 20)


def _sorted(batch: Batch, with_tombstones: bool) -> Batch:
    """By user, time and the other fields, so that one state always gives the same bytes."""
    # What is stored beside a tombstone of the same time came after it, as behaviour did a rating.
    kinds = np.where(batch.kinds == Kind.UNRATE.value, 0, batch.kinds + 1)
    keys = batch.users, batch.times, batch.items, kinds, batch.types, batch.orders
    order, groups = np.arange(len(batch)), np.zeros(len(batch))
    for key in (key for key in (*keys, batch.recommendations) if key is not None):
        if isinstance(key, Ids):
            key = np.unique(np.array(key.names, object), return_inverse=True)[1][key.codes]
        # Complex numbers sort as pairs. On rows nearly in order that is far quicker than lexsort.
        pairs = np.empty(len(batch), complex)
        pairs.real, pairs.imag = groups, key[order]
        moves = np.argsort(pairs, kind="stable")
        order, pairs = order[moves], pairs[moves]
        if (differs := pairs[1:] != pairs[:-1]).all():
            break
        np.cumsum(differs, out=groups[1:])
    return batch.take(order if with_tombstones else order[kinds[order] > 0])


def _columns(batch: Batch, suffix: str, behaviors: Mapping[str, float]) -> dict[str, Any]:
    """The columns that some row needs. None or NaN is a field that a row lacks."""
    spell = spreadsheet.protect if suffix == ".csv" else str

    def texts(ids: Ids) -> NDArray[Any]:
        return np.array([spell(name) if name else None for name in ids.names], object)[ids.codes]

    is_rating, is_behavior = batch.kinds == Kind.RATE.value, batch.kinds == Kind.BEHAVIOR.value
    columns = {"user": texts(batch.users), "item": texts(batch.items), "timestamp": batch.times}
    columns["rating"] = np.where(is_rating, batch.ratings, np.nan)
    if not is_rating.all():
        default = None if suffix == ".jsonl" else "rate"
        columns["type"] = np.array([default, *fields.STATEMENT_TYPES[1:]], object)[batch.kinds]
    if is_behavior.any():
        # A row names its type outright only if every reader will give that the stored strength.
        types = batch.column("types")
        usual = {n: s for n, s in fields.BEHAVIORS.items() if behaviors[n] == s and n != "dwell"}
        plain = np.take([usual.get(n, np.nan) for n in types.names], types.codes) == batch.ratings
        columns["type"] = np.where(plain, names := texts(types), columns["type"])
        if (own := is_behavior & ~plain).any():
            columns["strength"] = np.where(own, batch.ratings, np.nan)
        if any(names[own]):
            columns["behavior"] = np.where(own, names, np.array(None))
    details = {"order": batch.orders, "recommendation": batch.recommendations}
    columns |= {name: texts(ids) for name, ids in details.items() if ids and any(ids.names)}
    if batch.values is not None and not np.isnan(batch.values).all():
        columns["value"] = batch.values
    return columns


def _table(names: Sequence[str], as_text: bool) -> str:
    def cell(name: str) -> str:
        if name not in _NUMBERS:
            return f'"{name}"::VARCHAR'
        return _shortest(name) if as_text else f'"{name}"'

    return ", ".join(f'{cell(name)} AS "{name}"' for name in names)


def _json_line(names: Sequence[str]) -> str:
    """An event as producers send it. `concat_ws` passes over a NULL."""
    cells = (
        f"""'"{name}":' || {_shortest(name) if name in _NUMBERS else f'to_json("{name}")'}"""
        for name in sorted(names, key=lambda name: (name != "type", name == "timestamp"))
    )
    return f"'{{' || concat_ws(',', {', '.join(cells)}) || '}}'"


def _shortest(column: str) -> str:
    """SQL for a number as exact text. Of whole ones, only 20210314 and the like keep `.0`."""
    value = f'"{column}"'
    # Bare, eight digits could be read as a date.
    bare = f"{value} = trunc({value}) AND {value} NOT BETWEEN 19700101 AND 21000101"
    return f"if({bare}, {value}::BIGINT::VARCHAR, {value}::VARCHAR)"
