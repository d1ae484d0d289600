"""A user's file, opened for reading as batches."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import FileError
from streamrec.events import Batch, Kind
from streamrec.files import layouts, typed
from streamrec.files.backup import parse_extras
from streamrec.files.chunks import Chunk, TooManyCellsError
from streamrec.files.delimited import load_long
from streamrec.files.event_types import NUMBER_OF, settle_types
from streamrec.files.numbers import Reading, number_reading
from streamrec.files.options import ReadOptions
from streamrec.files.scratch import Scratch, blaming, open_scratch
from streamrec.files.table import Report, Table
from streamrec.files.times import time_reading
from streamrec.threads import begin

_CHUNK_ROWS = 2**21
_ROLES = ("user", "item", "rating", "timestamp", "type", "seconds", "strength")

# The line and the fault of each bad row.
_Faults = Iterable[tuple[int, str]]


@contextmanager
def read_ratings(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    scale: tuple[float, float] | None = None,
    event_types: Mapping[str, float] | None = None,
) -> Iterator["Source"]:
    """Open a file, or standard input for `-`. A file that is ambiguous anywhere fails here."""
    options = options or ReadOptions()
    with open_scratch() as scratch, ThreadPoolExecutor(1, "streamrec-files") as ahead:
        yield Source(scratch, ahead, os.fspath(path), options, scale, event_types or {})


class Source(Report):
    """The events of one file. Its bad rows are all known once `batches` has run out.

    A JSON file may also hold `settings` and a `catalog`, to be applied after the batches.
    """

    def __init__(
        self,
        scratch: Scratch,
        ahead: ThreadPoolExecutor,
        path: str,
        options: ReadOptions,
        scale: tuple[float, float] | None,
        event_types: Mapping[str, float],
    ) -> None:
        super().__init__(path)
        self._scratch, self._ahead, self._options, self._scale = scratch, ahead, options, scale
        with blaming(self.name):
            with typed.open_table(path, scratch.folder) as (file, shape):
                self._table = table = self._load(path, file, shape)
            self.settings, catalog = parse_extras(table.extras, self._bad)
            self._behaviors = {**fields.BEHAVIORS, **self.settings.event_types, **event_types}
            self._usual_type = settle_types(scratch, table, options, self._behaviors)
            self._readings = self._choose_readings()
            self.catalog = self._unforgotten(catalog)
            self.rows: int = scratch.row("SELECT count(*) FROM cells")[0]
        self.columns = {role: table.columns[role] for role in _ROLES if role in table.columns}
        self.ignored, self.unit = table.ignored, table.unit
        self.rows_read = 0

    def batches(self, size: int = _CHUNK_ROWS) -> Iterator[Batch]:
        """The good rows in file order, all dated. A file is read once."""
        if self.rows_read == self.rows:
            return
        # Each chunk is made while the caller deals with the one before.
        coming = begin(self._ahead, partial(self._read_chunk, self.rows_read, size))
        while self.rows_read < self.rows:
            with blaming(self.name):
                size, batch, bad = coming()
            self.rows_read += size
            if self.rows_read < self.rows:
                coming = begin(self._ahead, partial(self._read_chunk, self.rows_read, size))
            for line, reason in bad:
                self._bad.add(line, reason)
            if len(batch):
                yield batch

    def _load(self, given: str, path: Path, shape: str | None) -> Table:
        scratch, options, bad = self._scratch, self._options, self._bad
        if shape and options.layout != "long":
            raise FileError(f"--layout {options.layout} reads text tables only; save this as CSV")
        if shape == "parquet":
            table = typed.load_parquet(scratch, path, options)
        elif shape:
            table = typed.load_json(scratch, path, shape, options, bad)
        elif options.layout == "long":
            table = load_long(scratch, path, options, bad)
        elif options.layout == "wide":
            table = layouts.load_wide(scratch, path, options, bad, layouts.row_prefix(given, path))
        else:
            prefix = layouts.row_prefix(given, path)
            table = layouts.load_lists(scratch, path, options, bad, prefix, self._scale)
            # The numbers of a list are ours, so the flags on the file's own do not concern them.
            self._options = replace(options, decimal="point", time_format="epoch", missing=None)
        return table

    def _choose_readings(self) -> dict[str, Reading]:
        given, taken = (self._scratch, self._table, self._options), self._table.columns
        readings = {r: number_reading(*given, r) for r in NUMBER_OF.values() if r in taken}
        return readings | ({"timestamp": time_reading(*given)} if "timestamp" in taken else {})

    def _unforgotten(self, catalog: dict[int, CatalogEvent]) -> list[CatalogEvent]:
        """Without the users' records that a `forget` further down removes."""
        forgotten = {}
        if catalog and "type" in self._table.columns:
            found = self._scratch.db.execute(
                """SELECT "user" ->> '$', max(line) FROM cells
                WHERE lower(trim(type)) = 'forget' GROUP BY ALL"""
            )
            forgotten = {("user", user): line for user, line in found.fetchall()}
        return [e for line, e in catalog.items() if line > forgotten.get((e.subject, e.id), 0)]

    def _read_chunk(self, start: int, size: int) -> tuple[int, Batch, _Faults]:
        """How many rows were read, which is at most `size`, and what they hold."""
        size = min(size, self.rows - start)
        while True:
            try:
                return size, *self._sift(Chunk(self._scratch, self._table, start, start + size))
            except TooManyCellsError:
                size //= 2

    def _sift(self, chunk: Chunk) -> tuple[Batch, _Faults]:
        batch = chunk.batch(self._readings, self._usual_type, self._behaviors)
        faults = batch.faults(self._scale, time.time()) | chunk.faults
        skipped = np.zeros(len(batch), np.bool_)
        # A repeated header is a fault wherever it stands in the place of a number.
        if self._table.delimiter and (faults or (self._table.header and not self._readings)):
            skipped |= chunk.fillers()
        if self._options.missing is not None and "rating" in self._readings:
            skipped |= chunk.gaps(self._options.is_missing) & (batch.kinds == Kind.RATE)
        bad = np.array([row for row in faults if not skipped[row]], np.intp)
        lines = chunk.lines()[bad] if len(bad) else bad
        skipped[bad] = True
        good = batch.take(~skipped) if skipped.any() else batch
        return good, zip(map(int, lines), map(faults.__getitem__, bad), strict=True)
