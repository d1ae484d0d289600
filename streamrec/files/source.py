"""A user's file, opened for reading as batches."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamrec.errors import FileError
from streamrec.events import Batch
from streamrec.files import layouts, spool, typed
from streamrec.files.chunks import KINDS, Chunk
from streamrec.files.delimited import load_long
from streamrec.files.numbers import Reading, rating_reading
from streamrec.files.options import ReadOptions
from streamrec.files.scratch import Scratch, blaming, open_scratch
from streamrec.files.table import BadRow, BadRows, Table
from streamrec.files.times import time_reading

_CHUNK_ROWS = 1_000_000


@contextmanager
def read_ratings(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    scale: tuple[float, float] | None = None,
) -> Iterator["Source"]:
    """Open a file, or standard input for `-`. A file that is ambiguous anywhere fails here."""
    with open_scratch() as scratch:
        yield Source(scratch, os.fspath(path), options or ReadOptions(), scale)


class Source:
    """The events of one file. Its bad rows are all known once `batches` has run out."""

    def __init__(
        self, scratch: Scratch, path: str, options: ReadOptions, scale: tuple[float, float] | None
    ) -> None:
        self.name = "standard input" if path == spool.STANDARD_INPUT else path
        self._scratch, self._options, self._scale = scratch, options, scale
        self._bad = BadRows()
        with blaming(self.name):
            self._table = self._load(path)
            self._ignore_other_types()
            self._readings = self._choose_readings()
            self.rows: int = scratch.row("SELECT count(*) FROM cells")[0]
        self.rows_read = 0

    @property
    def columns(self) -> dict[str, str]:
        """Which column was taken for each role."""
        roles = ("user", "item", "rating", "timestamp", "type")
        return {role: self._table.columns[role] for role in roles if role in self._table.columns}

    @property
    def ignored(self) -> list[str]:
        """The columns that were not read."""
        return self._table.ignored

    @property
    def unit(self) -> str:
        """What `BadRow.line` counts: a `line`, a Parquet `row` or a JSON array's `record`."""
        return self._table.unit

    @property
    def bad(self) -> list[BadRow]:
        """The earliest bad rows."""
        return self._bad.earliest()

    @property
    def bad_count(self) -> int:
        return self._bad.count

    def batches(self, size: int = _CHUNK_ROWS) -> Iterator[Batch]:
        """The good rows in file order, all dated. A file is read once."""
        while self.rows_read < self.rows:
            stop = min(self.rows_read + size, self.rows)
            with blaming(self.name):
                batch = self._good_rows(Chunk(self._scratch, self._table, self.rows_read, stop))
            self.rows_read = stop
            if len(batch):
                yield batch

    def _load(self, given: str) -> Table:
        scratch, options, bad = self._scratch, self._options, self._bad
        path = spool.spool(given, scratch.folder)
        parquet = spool.is_parquet(path)
        if not parquet:
            path = spool.as_utf8(path)
        shape = None if parquet else typed.json_shape(path)
        if (parquet or shape) and options.layout != "long":
            raise FileError(f"--layout {options.layout} reads text tables only; save this as CSV")
        if parquet:
            table = typed.load_parquet(scratch, path, options)
        elif shape:
            table = typed.load_json(scratch, path, shape, options, bad)
        elif options.layout == "long":
            table = load_long(scratch, path, options, bad)
        else:
            load = layouts.load_wide if options.layout == "wide" else layouts.load_baskets
            table = load(scratch, path, options, bad, layouts.row_prefix(given, path))
        path.unlink()
        return table

    def _ignore_other_types(self) -> None:
        """Beside ratings, a column called `type` may as well say `movie` or `series`."""
        taken = self._table.columns
        if {"type", "rating"} <= taken.keys() and not self._options.type_column:
            (events,) = self._scratch.row(
                "SELECT bool_or(list_contains(?, lower(trim(type)))) FROM cells", list(KINDS)
            )
            if not events:
                self._table.ignored.append(taken.pop("type"))

    def _choose_readings(self) -> dict[str, Reading]:
        choosers = {"rating": rating_reading, "timestamp": time_reading}
        return {
            role: choose(self._scratch, self._table, self._options)
            for role, choose in choosers.items()
            if role in self._table.columns
        }

    def _good_rows(self, chunk: Chunk) -> Batch:
        batch = chunk.batch(self._readings)
        faults = batch.faults(self._scale, time.time()) | chunk.faults
        skipped = np.zeros(len(batch), np.bool_)
        # A repeated header is a fault wherever it stands in the place of a number.
        if self._table.delimiter and (faults or (self._table.header and not self._readings)):
            skipped |= chunk.fillers()
        if self._options.missing is not None and "rating" in self._readings:
            skipped |= chunk.gaps(self._options.is_missing)
        if faults:
            lines = chunk.lines()
            for row, reason in faults.items():
                if not skipped[row]:
                    self._bad.add(int(lines[row]), reason)
            skipped[list(faults)] = True
        return batch.take(~skipped) if skipped.any() else batch
